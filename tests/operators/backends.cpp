#include "operators/backends.hpp"

#ifdef OPDOCK_HAS_SIMD
#include "support/targets.hpp"
#endif

namespace opdock::test {
namespace {

Backend backend(const std::string& name, std::string_view disabled) {
  return {name, text("[plugins]\ndisable = [", disabled,
                     "]\n[dispatch]\nfallback = 'allow'\nreorder = 'allow'\nthreads = 2\n",
                     name == "reference" ? "" : text("prefer = ['", name, "']\n"))};
}

std::shared_ptr<void> use_target([[maybe_unused]] int64_t target) {
#ifdef OPDOCK_HAS_SIMD
  return std::make_shared<UsingTarget>(target);
#else
  return nullptr;
#endif
}

}  // namespace

std::vector<Backend> backends() {
  std::vector<Backend> all{backend("reference", "'simd', 'onednn'")};
#ifdef OPDOCK_HAS_ONEDNN
  all.push_back(backend("onednn", "'simd'"));
#endif
#ifdef OPDOCK_HAS_SIMD
  all.push_back(backend("simd", "'onednn'"));
#endif
  return all;
}

std::vector<Backend> backends_and_targets() {
  std::vector<Backend> all = backends();
#ifdef OPDOCK_HAS_SIMD
  const Backend simd = all.back();
  all.pop_back();
  for (const int64_t target : simd_targets()) {
    all.push_back({text(simd.name, '_', hwy::TargetName(target)), simd.policy, target});
  }
#endif
  return all;
}

BackendTest::BackendTest()
    : target(use_target(GetParam().highway_target)), session(GetParam().policy) {}

}  // namespace opdock::test
