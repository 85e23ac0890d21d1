// The two runtimes that a child process works with, and the suites that use them.
#pragma once

#include "cli/check/spy.hpp"
#include "opdock/cpp/runtime.hpp"

namespace opdock::cli::checker {

struct Lab {
  const Options& options;
  Runner& runner;
  Spy& spy;
  Value plugin;     // its entry in the "plugins" report
  Runtime subject;  // the plugin behind the spy, with `reference` for what it declines
  Runtime oracle;   // `reference`, with the plugin's operators and block types but not its kernels
  int threads;      // for large cases; the others have one
  std::string option_table{};  // the part of a policy that has the plugin's options
  mutable int64_t policies = 0;

  const std::string& name() const { return plugin["name"].string(); }
  // The user's options for a block type, or attributes for an operator.
  std::vector<Value> settings_of(const std::string& owner) const;
  // The names of the devices of a space.
  std::vector<std::string> devices_of(const std::string& space) const;

  // Whether these differ in a plugin that has declared loose numerics. That is then noted.
  bool excuses(const std::string& group, const Array& got, const Array& expected,
               Tolerance tolerance) const;

  // Gives the spy its orders, and has the subject forget its plans. With `is_only_choice`, a call
  // that the ordered kernel declines fails at once.
  void arm(const Orders& orders, int thread_count, bool is_only_choice) const;

  // Runs `attempt` in a new context of the subject, once for each offer of the ordered kernel, or
  // just once if there is none. Returns the marks of those in which that kernel ran.
  Marks for_each_offer(Orders orders, int thread_count, bool is_only_choice,
                       const std::function<void()>& attempt) const;

  // Each of several threads gets a context of the subject and its work, and all then do that
  // together, several times over.
  static constexpr int kCallers = 3;
  void race(const std::function<std::function<void()>(int caller)>& work_of) const;
};

// Runs body(i) on `count` threads at once, and throws again what any of them threw.
void in_parallel(int count, const std::function<void(int)>& body);
void demand_equal(const Array& got, const Array& expected, Tolerance tolerance,
                  const std::string& what);

void check_operators(const Lab& lab);
void check_gradients(const Lab& lab);
void check_fusions(const Lab& lab);
void check_partitions(const Lab& lab);
void check_block_types(const Lab& lab);
void check_spaces(const Lab& lab);
void check_pools(const Lab& lab);

// Loads the plugin and runs all of those.
void check_plugin(const Options& options, Runner& runner);

}  // namespace opdock::cli::checker
