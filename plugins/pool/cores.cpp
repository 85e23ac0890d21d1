#include "pool/cores.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <vector>

namespace opdock::pool {
namespace {

// Version 2 of cgroups has both numbers in one file, and version 1 a file for each. For no quota
// they say "max" and -1.
std::optional<int> quota_in(const std::string& folder, bool is_unified) {
  int64_t quota = 0;
  int64_t period = 0;
  if (is_unified) {
    std::ifstream(folder + "/cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min<int64_t>((quota - 1) / period + 1, INT_MAX));
}

int allowed_cores() {
  std::optional<cpu_set_t> cores = cores_before_pinning();
  // That fails on a machine with more cores than the set has bits.
  if (!cores && sched_getaffinity(0, sizeof(cpu_set_t), &cores.emplace()) != 0) {
    return static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
  }
  return CPU_COUNT(&*cores);
}

}  // namespace

std::optional<cpu_set_t> cores_before_pinning() {
  const std::unique_ptr<void, int (*)(void*)> openmp(
      dlopen("libgomp.so.1", RTLD_LAZY | RTLD_NOLOAD), dlclose);
  // LLVM's library may go by that name too. It pins nothing until it is asked such questions.
  if (!openmp || dlsym(openmp.get(), "kmp_get_stacksize") != nullptr) return std::nullopt;
  const auto places = reinterpret_cast<int (*)()>(dlsym(openmp.get(), "omp_get_num_places"));
  const auto size = reinterpret_cast<int (*)(int)>(dlsym(openmp.get(), "omp_get_place_num_procs"));
  const auto list =
      reinterpret_cast<void (*)(int, int*)>(dlsym(openmp.get(), "omp_get_place_proc_ids"));
  if (places == nullptr || size == nullptr || list == nullptr || places() == 0) return std::nullopt;
  cpu_set_t cores{};
  for (int place = 0; place < places(); ++place) {
    std::vector<int> ids(size(place));
    list(place, ids.data());
    for (const int id : ids) CPU_SET(id, &cores);
  }
  return cores;
}

std::optional<int> quota_in_cores(const std::string& root) {
  std::optional<int> tightest;
  std::ifstream memberships(root + "/proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string path;
  while (std::getline(memberships, id, ':') && std::getline(memberships, controllers, ':') &&
         std::getline(memberships, path)) {
    const bool is_unified = controllers.empty();
    if (!is_unified && (',' + controllers + ',').find(",cpu,") == std::string::npos) continue;
    const std::string mount = root + (is_unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
    // A container may see its own cgroup as the root, which the way up ends at.
    for (path += '/'; path.find('/') != std::string::npos;) {
      path.erase(path.rfind('/'));
      if (const std::optional<int> quota = quota_in(mount + path, is_unified)) {
        tightest = std::min(*quota, tightest.value_or(INT_MAX));
      }
    }
  }
  return tightest;
}

int default_threads() {
  // Launchers and schedulers set it to share a machine among processes.
  const char* variable = std::getenv("OMP_NUM_THREADS");  // NOLINT(concurrency-mt-unsafe)
  const int64_t asked = variable != nullptr ? std::strtol(variable, nullptr, 10) : 0;
  const int allowed = std::clamp(allowed_cores(), 1, quota_in_cores().value_or(INT_MAX));
  return asked > 0 && asked < allowed ? static_cast<int>(asked) : allowed;
}

}  // namespace opdock::pool
