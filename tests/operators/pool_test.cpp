// The default thread pool.
#include <sched.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <latch>
#include <thread>

#include "operators/thread_probe.hpp"
#include "os/os.hpp"

namespace opdock::test {
namespace {

// The tasks wait for each other, which a kernel's must not, so each needs a thread of its own.
std::set<pid_t> threads_that_meet(int count) {
  std::vector<pid_t> ids(count);
  std::latch together(count);
  ThreadProbe::run([&](int i) {
    ids[i] = gettid();
    together.arrive_and_wait();
  });
  return {ids.begin(), ids.end()};
}

pid_t the_worker() {
  std::set<pid_t> threads = threads_that_meet(2);
  threads.erase(gettid());
  return *threads.begin();
}

TEST(Pool, IsTheDefault) {
  EXPECT_EQ(Session().runtime.report("machine")["pool"].string(), "pool");
}

TEST(Pool, RunsTasksAtOnceWithTheCallerAmongThem) {
  const ThreadProbe probe(3);
  const std::set<pid_t> threads = threads_that_meet(3);
  EXPECT_EQ(threads.size(), 3);
  EXPECT_TRUE(threads.contains(gettid()));
}

TEST(Pool, ItsWorkersFallAsleepAndWakeAgain) {
  const ThreadProbe probe(2);
  const pid_t worker = the_worker();
  for (std::string state; state != "S"; std::this_thread::yield()) {
    std::ifstream(text("/proc/self/task/", worker, "/stat")) >> state >> state >> state;
  }
  EXPECT_EQ(the_worker(), worker);
}

std::atomic<bool> is_held{false};

TEST(Pool, DoesNotWaitForAWorkerThatIsNotRunning) {
  const ThreadProbe probe(2);
  const pid_t worker = the_worker();
  const auto hosts = std::signal(SIGPROF, [](int /*signal*/) {
    for (is_held = true; is_held;) sched_yield();
  });
  ASSERT_EQ(tgkill(getpid(), worker, SIGPROF), 0);
  while (!is_held) std::this_thread::yield();
  std::array<pid_t, 2> ids{};
  ThreadProbe::run([&](int i) { ids[i] = gettid(); });
  is_held = false;
  EXPECT_EQ(ids, (std::array{gettid(), gettid()}));
  EXPECT_EQ(the_worker(), worker);
  std::signal(SIGPROF, hosts);
}

TEST(Pool, SeveralCallersShareItsWorkers) {
  const ThreadProbe probe(5);
  std::vector<std::jthread> callers;
  callers.reserve(4);
  for (int caller = 0; caller < 4; ++caller) {
    callers.emplace_back([&] {
      const Context context(probe.session.runtime);
      std::array<int, 5> runs{};
      for (int loop = 0; loop < 2000; ++loop) ThreadProbe::run([&](int i) { ++runs[i]; });
      EXPECT_EQ(runs, (std::array{2000, 2000, 2000, 2000, 2000}));
    });
  }
}

TEST(Pool, AForkedChildStartsWorkersOfItsOwn) {
  std::optional<ThreadProbe> probe(std::in_place, 3);
  threads_that_meet(3);
  const pid_t child = fork();
  if (child == 0) {
    const bool has_workers = threads_that_meet(3).size() == 3;
    probe.reset();
    _exit(has_workers ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(threads_that_meet(3).size(), 3);
}

TEST(Pool, ItsWorkersEndWithTheRuntime) {
  pid_t worker = 0;
  {
    const ThreadProbe probe(2);
    worker = the_worker();
  }
  // A thread that has been joined may be listed for a moment longer.
  while (tgkill(getpid(), worker, 0) == 0) std::this_thread::yield();
  EXPECT_EQ(errno, ESRCH);
}

TEST(Pool, OneThreadStartsNoOther) {
  const int64_t before = threads_in_process();
  const Session session(only_reference() + "[dispatch]\nthreads = 1\n");
  exp(matmul(random({300, 300}, 1), random({300, 300}, 2)));
  EXPECT_LE(threads_in_process(), before);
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

TEST(Pool, APolicyMustNameOneThatIsThere) {
  EXPECT_TRUE(
      fails([] { Session("dispatch.pool = 'tbb'"); }, OD_NOT_FOUND, {"\"tbb\" was not found"}));
  EXPECT_TRUE(
      fails([] { Session("dispatch.pool = 'reference'"); }, OD_NOT_FOUND, {"has no thread pool"}));
}

std::optional<int> quota_with(std::string_view memberships,
                              const std::vector<std::pair<std::string, std::string>>& files) {
  const TempDir root;
  const auto write = [&](const std::string& name, std::string_view contents) {
    std::filesystem::create_directories(std::filesystem::path(root / name).parent_path());
    root.write(name, contents);
  };
  write("proc/self/cgroup", memberships);
  for (const auto& [name, contents] : files) write("sys/fs/cgroup/" + name, contents);
  return os::quota_in_cores(root.path());
}

TEST(CpuQuota, IsTheTightestOnTheWayToTheRoot) {
  EXPECT_EQ(quota_with("0::/a/b\n", {{"a/b/cpu.max", "max 100000\n"}}), std::nullopt);
  EXPECT_EQ(quota_with("0::/a/b\n", {{"a/b/cpu.max", "800000 100000\n"},
                                     {"a/cpu.max", "250000 100000\n"},
                                     {"c/cpu.max", "100000 100000\n"}}),
            3);
  EXPECT_EQ(quota_with("0::/\n", {{"cpu.max", "5000 100000\n"}}), 1);
}

TEST(CpuQuota, IsFoundInAContainerUnderVersionOne) {
  const std::string_view memberships = "5:cpuset:/x\n4:cpu,cpuacct:/docker/abc\n";
  const std::pair<std::string, std::string> period{"cpu/cpu.cfs_period_us", "100000\n"};
  EXPECT_EQ(quota_with(memberships, {period, {"cpu/cpu.cfs_quota_us", "400000\n"}}), 4);
  EXPECT_EQ(quota_with(memberships, {period, {"cpu/cpu.cfs_quota_us", "-1\n"}}), std::nullopt);
}

}  // namespace
}  // namespace opdock::test
