// OpenMP's threads as the pool, for a host that shares them with its own parallel regions.
#include <omp.h>
#include <pthread.h>

#include "opdock/cpp/registrar.hpp"

// What g++ makes of `#pragma omp parallel`. Every OpenMP library has it, whereas what clang makes
// of the pragma needs clang's own.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" void GOMP_parallel(void (*body)(void*), void* data, unsigned threads, unsigned flags);

namespace opdock::openmp {
namespace {

struct Loop {
  int32_t count;
  void (*task)(void*, int32_t);
  void* argument;
};

// The team may be smaller than was asked.
void run_share(void* shared) {
  const Loop loop = *static_cast<const Loop*>(shared);
  for (int32_t index = omp_get_thread_num(); index < loop.count; index += omp_get_num_threads()) {
    loop.task(loop.argument, index);
  }
}

void parallel_for(void* /*state*/, int32_t count, void (*task)(void*, int32_t), void* argument) {
  if (count <= 1 || omp_in_parallel() != 0) {
    for (int32_t index = 0; index < count; ++index) task(argument, index);
    return;
  }
  Loop loop{count, task, argument};
  GOMP_parallel(run_share, &loop, count, 0);
}

// The first of these follows OMP_NUM_THREADS, and the second the affinity mask as it is now.
int default_threads() {
  return std::min({omp_get_max_threads(), omp_get_num_procs(), omp_get_thread_limit()});
}

// A forked child would wait forever for workers that only its parent has. So they are dismissed
// before a fork, and each process starts new ones when it next needs them.
void dismiss_workers() { omp_pause_resource_all(omp_pause_soft); }

void add_pool(Registrar& registrar) {
  // A fork handler belongs to the process and cannot be removed, so all runtimes share one.
  static const int status = pthread_atfork(dismiss_workers, nullptr, nullptr);
  if (status != 0) fail(OD_OUT_OF_MEMORY, "cannot install the fork handler");

  auto pool = sized<od_thread_pool>();
  pool.name = "openmp";
  pool.default_threads = default_threads();
  pool.parallel_for = parallel_for;
  registrar.api()->register_thread_pool(registrar.get(), &pool);
}

}  // namespace
}  // namespace opdock::openmp

OPDOCK_PLUGIN(opdock::openmp::add_pool, "openmp", "OpenMP's threads as the thread pool",
              OD_PLUGIN_FALLBACK)
