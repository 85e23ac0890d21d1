// What the tests of hybridized blocks share.
#pragma once

#include "support/support.hpp"

namespace opdock::test {

inline Block hybrid(Block::Forward forward) {
  Block block = Block::define("Net", std::move(forward));
  block.hybridize();
  return block;
}

// Of one tensor. What `function` captures is constant.
inline Block hybrid(std::function<Tensor(const Tensor&)> function) {
  return hybrid(
      [body = std::move(function)](const Block&, const Value& in) { return body(in[0].tensor()); });
}

// The operators whose kernels one call runs, as in "conv relu".
inline std::string kernels_of(const Block& block, const Tensor& x) {
  std::string names;
  for (const Value& record : explain([&] { block(x); })) {
    names += (names.empty() ? "" : " ") + record["op"].string();
  }
  return names;
}

inline std::string without(std::string_view passes) {
  return text("[planner]\ndisable = [", passes, "]\n");
}

}  // namespace opdock::test
