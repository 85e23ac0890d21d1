// For kernels that call a library with OpenMP threads of its own, such as oneDNN or OpenBLAS.
// Link OpenMP::OpenMP_CXX, and call the library outside Frame::parallel_for.
#pragma once

#include <omp.h>

#include <string_view>

#include "opdock/cpp/signature.hpp"

namespace opdock::common {

// How many OpenMP threads a call may use. Beside any other pool it is one, because two pools steal
// each other's cores by spinning.
inline int openmp_threads(const Signature& call) {
  const char* pool = call.machine().pool;
  return pool != nullptr && std::string_view(pool) == "openmp" ? call.threads() : 1;
}

// Sets the calling thread's OpenMP thread count while it lives. The host shares that count, so it
// is put back.
class OpenMpScope {
 public:
  explicit OpenMpScope(int threads) : hosts_(omp_get_max_threads()), changed_(threads != hosts_) {
    if (changed_) omp_set_num_threads(threads);
  }
  OpenMpScope(const OpenMpScope&) = delete;
  OpenMpScope& operator=(const OpenMpScope&) = delete;
  ~OpenMpScope() {
    if (changed_) omp_set_num_threads(hosts_);
  }

 private:
  int hosts_;
  bool changed_;
};

}  // namespace opdock::common
