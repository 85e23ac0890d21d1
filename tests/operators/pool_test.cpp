// The `openmp` plugin's pool, as a kernel sees it.
#include <omp.h>
#include <sched.h>

#include <filesystem>
#include <set>
#include <thread>

#include "opdock/plugin.hpp"
#include "support/support.hpp"

namespace opdock::test {
namespace {

// Runs a task for each thread. A task writes its kernel thread's id into its element.
struct ThreadIds {
  static void query(Query& query) { query.offer({}); }
  void run(const Frame& frame) const {
    frame.parallel_for(frame.threads(), [&](int i) { frame.output<int32_t>()[i] = gettid(); });
  }
};

void add_probe(Registrar& registrar) { registrar.add_kernel<ThreadIds>("negative", "ids"); }

std::set<int32_t> threads_of_a_loop(int threads) {
  static constexpr od_plugin_def kProbe = plugin_def<add_probe>("probe", "Reports its threads");
  const Session session(only_reference());
  session.runtime.add_plugin(kProbe);
  session.runtime.set_threads(threads);
  Tensor ids = zeros(threads, DType::kInt32);
  ids.expose();
  call_into({ids}, "negative", {zeros(threads, DType::kInt32)});
  const std::vector<int32_t> found = ids.to_vector<int32_t>();
  return {found.begin(), found.end()};
}

int64_t threads_in_process() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

int64_t default_threads() { return Session().runtime.report("machine")["threads"].integer(); }

TEST(Pool, RunsEachTaskOnAThreadOfItsOwn) {
  const std::set<int32_t> threads = threads_of_a_loop(3);
  EXPECT_EQ(threads.size(), 3);
  EXPECT_EQ(threads.count(0), 0);
}

TEST(Pool, RunsAllTasksWhenItIsGivenFewerThreads) {
  const int levels = omp_get_max_active_levels();
  omp_set_max_active_levels(0);
  EXPECT_EQ(threads_of_a_loop(3), std::set{gettid()});
  omp_set_max_active_levels(levels);
}

TEST(Pool, StaysOnTheCallersThreadInsideAParallelRegion) {
#pragma omp parallel num_threads(2)
  EXPECT_EQ(threads_of_a_loop(3), std::set{gettid()});
}

TEST(Pool, OneThreadStartsNoOther) {
  std::thread([] {  // a new thread has no OpenMP workers yet
    const int64_t before = threads_in_process();
    const Session session(only_reference() + "[dispatch]\nthreads = 1\n");
    exp(matmul(random({300, 300}, 1), random({300, 300}, 2)));
    EXPECT_LE(threads_in_process(), before);
  })
      .join();
}

TEST(Pool, LeavesTheHostsThreadCountAlone) {
  std::thread([] {
    omp_set_num_threads(5);
    threads_of_a_loop(3);
    const Session session(only_reference() + "[dispatch]\nthreads = 2\n");
    matmul(random({300, 300}, 1), random({300, 300}, 2));
    EXPECT_EQ(omp_get_max_threads(), 5);
  }).join();
}

TEST(Pool, DefaultsToWhatOpenMpIsTold) {
  std::thread([] {
    omp_set_num_threads(1);  // as OMP_NUM_THREADS does
    EXPECT_EQ(default_threads(), 1);
  }).join();
}

TEST(Pool, DefaultsToTheCoresThatItMayUse) {
  std::thread([] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_EQ(default_threads(), 1);
  }).join();
}

}  // namespace
}  // namespace opdock::test
