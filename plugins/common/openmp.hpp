// For kernels that call a library which would start OpenMP threads, such as oneDNN.
// Each task of the runtime's pool calls it for one thread instead: two pools would steal each
// other's cores, and such a library goes wrong when OpenMP gives it fewer threads than it
// expects. Link OpenMP::OpenMP_CXX.
#pragma once

#include <omp.h>

namespace opdock::common {

// Makes the calling thread's OpenMP thread count 1 while it lives. The host shares that count, so
// it is put back.
class WithoutOpenMp {
 public:
  WithoutOpenMp() {
    if (hosts_ != 1) omp_set_num_threads(1);
  }
  WithoutOpenMp(const WithoutOpenMp&) = delete;
  WithoutOpenMp& operator=(const WithoutOpenMp&) = delete;
  ~WithoutOpenMp() {
    if (hosts_ != 1) omp_set_num_threads(hosts_);
  }

 private:
  int hosts_ = omp_get_max_threads();
};

}  // namespace opdock::common
