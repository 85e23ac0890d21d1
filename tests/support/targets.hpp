// Running tests on each Highway target that the CPU has.
#pragma once

#include <hwy/targets.h>

#include "support/support.hpp"

namespace opdock::test {

// The plugin has no code for the targets between AVX2 and the baseline.
inline std::vector<int64_t> simd_targets() {
  std::vector<int64_t> all = hwy::SupportedAndGeneratedTargets();
  std::erase_if(all, [](int64_t target) { return target == HWY_SSSE3 || target == HWY_SSE4; });
  return all;
}

// While it lives, simd uses that target; 0 is the best. The test fails unless the plugin says that
// it has followed.
class UsingTarget {
 public:
  explicit UsingTarget(int64_t target) {
    if (target == 0) return;
    setenv(kVariable, hwy::TargetName(target), 1);  // NOLINT(concurrency-mt-unsafe)
    std::string note;
    const Value report =
        Session("[plugins]\ndisable = ['onednn', 'cuda']").runtime.report("plugins");
    for (const Value& plugin : report.items()) {
      if (plugin["name"].string() == "simd") note = plugin["notes"][0].string();
    }
    EXPECT_EQ(note, text("Highway target ", hwy::TargetName(target)));
  }
  UsingTarget(const UsingTarget&) = delete;
  UsingTarget& operator=(const UsingTarget&) = delete;
  ~UsingTarget() { unsetenv(kVariable); }  // NOLINT(concurrency-mt-unsafe)

 private:
  static constexpr const char* kVariable = "OPDOCK_SIMD_TARGET";
};

class OnEachTarget : public ::testing::TestWithParam<int64_t> {
 protected:
  // Everything runs on simd, without a reorder.
  static std::string only_simd(int threads = 2) {
    return text(strict(), "threads = ", threads, "\n[plugins]\ndisable = ['onednn']\n");
  }

  // `work` gives on simd what it gives on the reference backend, and leaves padding zero.
  ::testing::AssertionResult agrees(const std::function<Tensor()>& work, double tolerance = 0) {
    Tensor expected;
    {
      const ContextScope scope(reference_.context.api(), reference_.context.get());
      const Tensor result = work();
      std::vector<std::byte> bytes(result.desc().bytes());
      result.read(bytes);
      const ContextScope back(session_.context.api(), session_.context.get());
      expected = array(result.dtype(), result.shape(), bytes.data());
    }
    const Tensor got = work();
    const ::testing::AssertionResult same = close(got, expected, tolerance);
    return same ? padding_is_zero(got) : same;
  }

 public:
  static auto all_targets() { return ::testing::ValuesIn(simd_targets()); }
  static std::string name(const ::testing::TestParamInfo<int64_t>& target) {
    return hwy::TargetName(target.param);
  }

 private:
  UsingTarget target_{GetParam()};
  Session reference_{only_reference()};
  Session session_{only_simd()};
};

}  // namespace opdock::test
