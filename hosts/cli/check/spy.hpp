// Stands between a runtime and the plugin, to steer its offers and to watch its callbacks.
#pragma once

#include <deque>
#include <mutex>

#include "cli/check/inspect.hpp"

namespace opdock::cli::checker {

// A partitioner passes for one that has no operator.
struct SpiedKernel {
  bool is_partitioner() const { return op.empty(); }

  od_kernel_def definition;  // its strings are these
  std::string op;
  std::string name;
  std::string space;
};

// Its line in the coverage table.
inline std::string group_of(const SpiedKernel& kernel) {
  if (kernel.is_partitioner()) return "partitions";
  return text("kernel/", kernel.op, '/', kernel.name,
              kernel.space == "cpu" ? "" : "@" + kernel.space);
}

// What the spy does to the calls that follow.
struct Orders {
  const SpiedKernel* kernel = nullptr;  // it wins every call that it accepts...
  int offer = 0;                        // ...with this offer
  bool inspects = true;                 // otherwise kernels run on the runtime's own frames
  bool seeks_leaks = false;
  bool decoys = false;   // an inspection starts with a run on other elements, in the same memory
  bool reloads = false;  // a partition is saved, destroyed, and compiled again from those bytes
  const SpiedKernel* companion = nullptr;  // it wins its calls too, so that `kernel` gets work
};

// What it has seen since.
struct Sightings {
  int offers = 0;  // the most that the kernel made for one call
  int runs = 0;    // of that kernel
  int claims = 0;
  Marks marks{};
  std::string breach{};  // the first
};

// A process has one, because the functions of od_api take no state.
class Spy {
 public:
  static Spy& get();

  // Definitions to add to runtimes: the whole plugin, or just its operators and block types.
  od_plugin_def whole(const od_plugin_def& plugin);
  od_plugin_def without_backend(const od_plugin_def& plugin);

  // No call may be in flight. With `goes_on`, the ordered offer and the sightings stay.
  void give(const Orders& orders, bool goes_on = false);
  Sightings sightings();

  // What the whole plugin registered.
  std::deque<SpiedKernel> kernels;
  std::deque<std::pair<std::string, od_space_def>> spaces;
  std::vector<od_thread_pool> pools;
  std::optional<SpiedKernel> partitioner;
  bool saves_partitions() const { return partitioner_.save != nullptr; }

 private:
  Spy();
  od_plugin_def wrap(const od_plugin_def& plugin, od_api& api);
  static od_error* query(void* state, const od_signature* call, od_query* answers);
  static od_error* prepare(void* state, const od_signature* call, void** prepared,
                           int64_t* scratch_bytes);
  static od_error* rebind(const void* earlier, const od_signature* call, void** prepared,
                          int64_t* scratch_bytes);
  od_error* build(const SpiedKernel& kernel, const void* earlier, const od_signature* call,
                  void** prepared, int64_t* scratch_bytes);
  static void add_partitioner(od_registrar* registrar, const od_partitioner_def* foreign);
  static od_error* compile(void* state, const od_partition* partition, void** compiled);
  static od_error* run(const void* prepared, const od_frame* frame);
  static void take_offer(od_query* answers, const od_offer* offer);
  od_error* watch(const SpiedKernel& kernel, const std::function<void()>& callback);

  od_plugin_def plugin_{};
  od_partitioner_def partitioner_{};
  od_api whole_api_;
  od_api narrow_api_;
  Orders orders_;
  std::mutex mutex_;  // for what follows
  Sightings sightings_;
  // The runtime's variant is an index here, so that prepare learns the offer's flags too.
  std::vector<std::pair<int64_t, uint32_t>> variants_;
};

}  // namespace opdock::cli::checker
