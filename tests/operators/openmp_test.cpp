// The `openmp` plugin's pool, and the backends that use OpenMP's libraries.
#include <omp.h>

#include <thread>

#include "operators/thread_probe.hpp"

namespace opdock::test {
namespace {

const std::string kOpenMp = "[dispatch]\npool = 'openmp'\n";

std::set<pid_t> threads_of_a_loop(int threads) {
  const ThreadProbe probe(threads, kOpenMp);
  std::vector<pid_t> ids(threads);
  ThreadProbe::run([&](int i) { ids[i] = gettid(); });
  return {ids.begin(), ids.end()};
}

TEST(OpenMp, RunsEachTaskOnAThreadOfItsOwn) {
  const std::set<pid_t> threads = threads_of_a_loop(3);
  EXPECT_EQ(threads.size(), 3);
  EXPECT_EQ(threads.count(0), 0);
}

TEST(OpenMp, RunsAllTasksWhenItIsGivenFewerThreads) {
  const int levels = omp_get_max_active_levels();
  omp_set_max_active_levels(0);
  EXPECT_EQ(threads_of_a_loop(3), std::set{gettid()});
  omp_set_max_active_levels(levels);
}

TEST(OpenMp, StaysOnTheCallersThreadInsideAParallelRegion) {
#pragma omp parallel num_threads(2)
  EXPECT_EQ(threads_of_a_loop(3), std::set{gettid()});
}

TEST(OpenMp, OneThreadStartsNoOther) {
  std::thread([] {  // a new thread has no OpenMP workers yet
    const int64_t before = threads_in_process();
    const Session session(only_reference() + kOpenMp + "threads = 1\n");
    exp(matmul(random({300, 300}, 1), random({300, 300}, 2)));
    EXPECT_LE(threads_in_process(), before);
  })
      .join();
}

TEST(OpenMp, LeavesTheHostsThreadCountAlone) {
  std::thread([] {
    omp_set_num_threads(5);
    threads_of_a_loop(3);
    const Session session(only_reference() + "[dispatch]\nthreads = 2\n");
    matmul(random({300, 300}, 1), random({300, 300}, 2));
    EXPECT_EQ(omp_get_max_threads(), 5);
  }).join();
}

TEST(OpenMp, DefaultsToWhatItIsTold) {
  std::thread([] {
    omp_set_num_threads(1);  // as OMP_NUM_THREADS does
    EXPECT_EQ(default_threads(kOpenMp), 1);
  }).join();
}

TEST(OpenMp, ServesWhereTheDefaultPoolIsDisabled) {
  const Session session("plugins.disable = ['pool']");
  EXPECT_EQ(session.runtime.report("machine")["pool"].string(), "openmp");
}

#ifdef OPDOCK_HAS_ONEDNN
TEST(OpenMp, OneDnnIsRightInsideTheHostsParallelRegion) {
  const auto gradient = [] {
    return call("conv_weight_gradient", {random({8, 3, 30, 30}, 1), random({8, 16, 28, 28}, 2)},
                {{"window", 3}});
  };
  for (const char* pool : {"pool", "openmp"}) {
    const Session session(text("[dispatch]\nthreads = 2\npool = '", pool, "'\n",
                               pinned("conv_weight_gradient", "onednn")));
    const Tensor outside = gradient();
#pragma omp parallel num_threads(2)
    {
      const Context context(session.runtime);
      EXPECT_TRUE(close(gradient(), outside)) << pool;
    }
    session.runtime.configure_text(only_reference());
    EXPECT_TRUE(close(outside, gradient(), 1e-5)) << pool;
  }
}
#endif

}  // namespace
}  // namespace opdock::test
