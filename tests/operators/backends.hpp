// Running one test on every backend.
#pragma once

#include "support/support.hpp"

namespace opdock::test {

struct Backend {
  std::string name;
  std::string policy;
  int64_t highway_target = 0;  // 0 for the best

  friend void PrintTo(const Backend& backend, std::ostream* out) { *out << backend.name; }
};

// Each backend that was built, with `reference` behind it for what it declines.
std::vector<Backend> backends();
// The same, with `simd` once for each Highway target that the CPU has.
std::vector<Backend> backends_and_targets();

class BackendTest : public ::testing::TestWithParam<Backend> {
 public:
  static std::string name(const ::testing::TestParamInfo<Backend>& info) { return info.param.name; }

 protected:
  BackendTest();

  std::shared_ptr<void> target;
  Session session;
};

}  // namespace opdock::test

// Declares the fixture `Suite`, whose TEST_Ps run on each of `list`.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define OPDOCK_BACKEND_SUITE(Suite, list) \
  class Suite : public BackendTest {};    \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::ValuesIn(list), BackendTest::name)
// NOLINTEND(bugprone-macro-parentheses)
