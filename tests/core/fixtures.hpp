// What several of the core's test files use.
#pragma once

#include "support/support.hpp"

namespace opdock::test {

using Numbers = std::vector<double>;

inline const std::string kLoadLate = "[plugins]\npaths = ['" TEST_PLUGINS "/late.so']\n";

// Multiplies by its parameter "factor", of two elements.
inline Block scale(double factor) {
  Block block = Block::define("Scale", [](const Block& self, const Value& arguments) {
    return arguments[0].tensor() * self.parameter("factor");
  });
  block.set_parameter("factor", full(2, factor));
  return block;
}

// Calls its child "inner".
inline Block around(const Block& inner) {
  Block block = Block::define("Around", [](const Block& self, const Value& arguments) {
    return self.child("inner")(arguments[0]);
  });
  block.set_child("inner", inner);
  return block;
}

}  // namespace opdock::test
