// What one thread needs to make calls. Its caches need no lock.
#pragma once

#include "core/base/override.hpp"
#include "core/runtime/queue.hpp"
#include "core/runtime/runtime.hpp"

struct od_context {};

namespace opdock::core {

using registry::Call;
using registry::Selection;
using registry::SelectionRef;

class Scope;
struct Site;
// Higher floors keep these here; the context never looks inside.
class Profiler;
class Summary;

class Context : public od_context {
 public:
  // Marks a call from the host or a callback. A new policy is taken up only between outermost
  // calls, so that one in flight finishes under the policy that it began with.
  class Entry {
   public:
    explicit Entry(Context& context) : context_(context) {
      if (context.depth_ != 0 || context.epoch_ != context.runtime_->epoch())
        context.prepare_entry();
      ++context.depth_;
    }
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    ~Entry() { --context_.depth_; }

   private:
    Context& context_;
  };

  explicit Context(Runtime& runtime);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  Runtime& runtime() const { return *runtime_; }
  Counters& counters() const { return runtime_->counters(); }
  // Within an Entry.
  Dispatcher& dispatcher() const { return *dispatcher_; }

  const std::shared_ptr<Dispatcher>& shared_dispatcher() const { return dispatcher_; }

  // Within an Entry, and for as long as that lives.
  void use(std::shared_ptr<Dispatcher> dispatcher) {
    recent_selections_.fill(nullptr);
    dispatcher_ = std::move(dispatcher);
    epoch_ = 0;
  }

  // As the dispatcher is to see it.
  Call in_context(Call call) const {
    call.sizes_vary = sizes_vary;
    return call;
  }

  // The reference holds until the next lookup.
  const SelectionRef& select(const Call& call) {
    const uint64_t hash = call.hash_if(sizes_vary);
    SelectionRef& recent = recent_selections_[hash % recent_selections_.size()];
    if (!recent || !recent->key.matches(call, hash)) [[unlikely]] {
      return fetch_selection(call, recent);
    }
    return recent;
  }
  // Null unless it is among this context's own.
  [[gnu::always_inline]] const Selection* recent_selection(const Call& call) const {
    const uint64_t hash = call.hash_if(sizes_vary);
    const Selection* recent = recent_selections_[hash % recent_selections_.size()].get();
    return recent != nullptr && recent->key.matches(call, hash) ? recent : nullptr;
  }
  // Null where `select` would throw OD_UNSUPPORTED.
  SelectionRef select_if_any(const Call& call);

  // An equal descriptor that was seen lately, if any: those compare by their address.
  DescriptorRef intern(DescriptorRef desc);

  StorageRef allocate_storage(const Device& device, int64_t bytes) {
    return queues_.empty() ? Storage::allocate(*runtime_, device, bytes)
                           : allocate_beside_queues(device, bytes);
  }
  // With undefined contents.
  TensorRef allocate(const DescriptorRef& desc) {
    return Tensor::seated(desc, allocate_storage(*desc->device(), desc->span_bytes()));
  }
  // For kernels, and for the temporaries of a planned call. Both hold until the next request; on a
  // device, the context's one queue keeps their uses in order.
  Storage& scratch(const Device& device, int64_t bytes) {
    return at_least(workspace(device).scratch, device, bytes);
  }
  Storage& arena(const Device& device, int64_t bytes) {
    return at_least(workspace(device).arena, device, bytes);
  }

  Queue& queue(const Device& device);
  void set_queue(const Device& device, void* native);
  void wait();

  bool is_observed() const { return observer != nullptr; }

  // See od_context_on_long_work.
  void announce_long_work() const {
    if (long_work_notice != nullptr) long_work_notice(long_work_state);
  }
  void announce_copy(int64_t bytes) const {
    constexpr int64_t kMostBriefBytes = 256 << 10;
    if (bytes > kMostBriefBytes) announce_long_work();
  }

  // Throws OD_CANCELLED if the host wants that; see od_context_cancel_when.
  void stop_if_cancelled() const {
    if (is_cancelled != nullptr && is_cancelled(cancel_state) != 0) [[unlikely]] {
      fail(OD_CANCELLED, "the call was cancelled");
    }
  }

  int32_t (*is_cancelled)(void* state) = nullptr;
  void* cancel_state = nullptr;
  void (*long_work_notice)(void* state) = nullptr;
  void* long_work_state = nullptr;
  void (*observer)(void* state, const od_value* record) = nullptr;
  void* observer_state = nullptr;
  const char* label = nullptr;
  bool training = false;
  bool recording = false;
  bool sizes_vary = false;  // within a block whose inputs say so
  uint64_t random_seed = 0;
  uint64_t random_counter = 0;

  // The blocks being called, innermost first, and the last error that was given their path.
  struct BlockFrame {
    const Scope* block;
    const BlockFrame* caller;
    const Device* device;  // the call's; null if no argument is a tensor
  };
  BlockFrame* block_frame = nullptr;
  std::string located_error;
  // While nodes of a graph run, the path of the block that each was traced in.
  const std::string* traced_path = nullptr;
  const Site* site = nullptr;  // likewise
  Tracer* trace = nullptr;
  Summary* summary = nullptr;
  std::shared_ptr<Profiler> profiler;

 private:
  void prepare_entry();
  const SelectionRef& fetch_selection(const Call& call, SelectionRef& recent);
  StorageRef allocate_beside_queues(const Device& device, int64_t bytes);

  struct Workspace {
    StorageRef scratch;
    StorageRef arena;
  };
  Workspace& workspace(const Device& device) {
    return device.is_host() ? host_workspace_ : device_workspaces_[&device];
  }
  Storage& at_least(StorageRef& kept, const Device& device, int64_t bytes);

  RuntimeRef runtime_;
  uint64_t epoch_ = 0;
  int depth_ = 0;
  std::shared_ptr<Dispatcher> dispatcher_;
  std::array<SelectionRef, 512> recent_selections_;
  SelectionRef latest_selection_;  // of those that are not kept
  std::array<DescriptorRef, 64> recent_descriptors_;
  Workspace host_workspace_;
  std::unordered_map<const Device*, Workspace> device_workspaces_;
  std::vector<std::unique_ptr<Queue>> queues_;
};

}  // namespace opdock::core
