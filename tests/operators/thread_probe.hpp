// Runs a test's own code as a kernel, to see a pool as kernels do.
#pragma once

#include <unistd.h>

#include <filesystem>
#include <set>

#include "opdock/plugin.hpp"
#include "support/support.hpp"

namespace opdock::test {

class ThreadProbe {
 public:
  using Task = std::function<void(int index)>;

  explicit ThreadProbe(int threads, const std::string& policy = "")
      : session(only_reference() + policy) {
    static constexpr od_plugin_def kProbe = plugin_def<add>("probe", "Runs a test's tasks");
    session.runtime.add_plugin(kProbe);
    session.runtime.set_threads(threads);
  }

  // One task for each thread, through the current context.
  static void run(const Task& task) {
    negative(array(Shape{static_cast<int64_t>(reinterpret_cast<intptr_t>(&task))}));
  }

  Session session;

 private:
  struct Kernel {
    static void query(Query& query) { query.offer({}); }
    static void run(const Frame& frame) {
      frame.parallel_for(frame.threads(), **frame.input<const Task*>(0));
      *frame.output<int64_t>() = 0;
    }
  };
  static void add(Registrar& registrar) { registrar.add_kernel<Kernel>("negative", "tasks"); }
};

inline int64_t threads_in_process() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

inline int64_t default_threads(const std::string& policy = "") {
  return Session(policy).runtime.report("machine")["threads"].integer();
}

}  // namespace opdock::test
