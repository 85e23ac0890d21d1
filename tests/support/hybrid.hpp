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

// Those of `function` hybridized, whose result is checked against the reference's. The session has
// `policy`, before and after.
inline std::string fused_kernels(const Session& session, const std::string& policy,
                                 const std::function<Tensor(const Tensor&)>& function,
                                 const Tensor& x) {
  const Block net = hybrid(function);
  const Tensor got = net(x).tensor();
  std::string kernels = kernels_of(net, x);
  session.runtime.configure_text(only_reference());
  EXPECT_TRUE(close(got, function(x), 1e-5));
  EXPECT_TRUE(padding_is_zero(got));
  session.runtime.configure_text(policy);
  return kernels;
}

inline std::string without(std::string_view passes) {
  return text("[planner]\ndisable = [", passes, "]\n");
}

}  // namespace opdock::test
