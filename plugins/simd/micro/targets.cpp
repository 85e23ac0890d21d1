#include "simd/micro/targets.hpp"

#include <hwy/targets.h>

#include <cstdio>
#include <cstdlib>

#include "opdock/cpp/error.hpp"
#include "os/os.hpp"

// With these three of its functions, Highway needs no library.
namespace hwy {

// NOLINTBEGIN(readability-identifier-naming)
int64_t SupportedTargets() {
  int64_t targets = HWY_STATIC_TARGET;
  if (opdock::os::processor().has_avx2) targets |= HWY_AVX2;
  if (opdock::os::processor().has_avx512) targets |= HWY_AVX3;
  return targets & HWY_TARGETS;
}

ChosenTarget& GetChosenTarget() {
  static ChosenTarget chosen;
  return chosen;
}

// Only the assertions of a debugging build call it.
void Abort(const char* file, int line, const char* /*format*/, ...) {  // NOLINT(cert-dcl50-cpp)
  static_cast<void>(std::fprintf(stderr, "%s:%d: an assertion of Highway failed\n", file, line));
  std::abort();
}
// NOLINTEND(readability-identifier-naming)

}  // namespace hwy

namespace opdock::simd {

void choose_target() {
  const char* asked = os::environment("OPDOCK_SIMD_TARGET");
  std::string others;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    if (asked == nullptr || std::string_view(asked) == hwy::TargetName(target))
      return hwy::GetChosenTarget().Update(target);
    others += text(' ', hwy::TargetName(target));
  }
  fail(OD_UNSUPPORTED, "OPDOCK_SIMD_TARGET is ", asked, ", but this processor has:", others);
}

}  // namespace opdock::simd
