#include "core/runtime/context.hpp"

#include "core/runtime/site.hpp"
#include "os/os.hpp"
#include "registry/limits.hpp"

namespace opdock::core {

Context::Context(Runtime& runtime) : runtime_(&runtime) {}

Context::~Context() = default;

void Context::prepare_entry() {
  if (depth_ >= registry::kMaxCallNesting) {
    fail(OD_INVALID_ARGUMENT, "blocks and decompositions are nested more than ",
         registry::kMaxCallNesting, " deep; does one call itself?");
  }
  if (depth_ != 0) return;
  epoch_ = runtime_->epoch();
  recent_selections_.fill(nullptr);
  dispatcher_ = runtime_->dispatcher();
}

// A selection that holds much memory is left to the runtime's cache, which is bounded and can be
// trimmed. So is one that depends on where the call is made, which the quick lookups do not ask.
const SelectionRef& Context::fetch_selection(const Call& call, SelectionRef& recent) {
  constexpr int64_t kMostLightBytes = 16 << 10;
  announce_long_work();
  Call whole = in_context(call);
  const bool is_scoped = dispatcher_->policy().has_scoped_rule_for(call.op->name);
  if (is_scoped && whole.scope == registry::kNoScope) whole.scope = rule_scope(*this);
  SelectionRef selection = dispatcher_->select(whole);
  const bool is_kept = !is_scoped && selection->prepared_bytes <= kMostLightBytes;
  return (is_kept ? recent : latest_selection_) = std::move(selection);
}

SelectionRef Context::select_if_any(const Call& call) {
  try {
    return select(call);
  } catch (const Error& error) {
    if (error.code() != OD_UNSUPPORTED) throw;
    return nullptr;
  }
}

DescriptorRef Context::intern(DescriptorRef desc) {
  DescriptorRef& recent = recent_descriptors_[desc->hash() % recent_descriptors_.size()];
  if (!recent || !recent->equals(*desc)) recent = std::move(desc);
  return recent;
}

StorageRef Context::allocate_beside_queues(const Device& device, int64_t bytes) {
  for (const auto& queue : queues_) {
    if (&queue->device() != &device) continue;
    if (StorageRef reused = queue->reuse(bytes)) return reused;
  }
  try {
    return Storage::allocate(*runtime_, device, bytes);
  } catch (const Error& error) {
    if (error.code() != OD_OUT_OF_MEMORY) throw;
  }
  // Pending work may be all that holds some buffers.
  for (const auto& queue : queues_) queue->drain();
  return Storage::allocate(*runtime_, device, bytes);
}

Storage& Context::at_least(StorageRef& kept, const Device& device, int64_t bytes) {
  if (kept && kept->bytes() >= bytes) return *kept;
  // Fresh pages are slow to touch, and cost nothing until then. So one that has had to grow leaves
  // room to grow again, and its old pages do not wait in the cache for a size that will not return.
  const int64_t outgrown = kept && device.is_host() ? kept->bytes() : 0;
  kept.reset();
  if (outgrown >= os::kHugePageBytes) {
    runtime_->allocator().trim();
    try {
      kept = allocate_storage(device, std::max(bytes, outgrown + outgrown / 2));
    } catch (const Error& error) {
      if (error.code() != OD_OUT_OF_MEMORY) throw;
    }
  }
  if (!kept) kept = allocate_storage(device, bytes);
  return *kept;
}

Queue& Context::queue(const Device& device) {
  for (const auto& queue : queues_) {
    if (&queue->device() == &device) return *queue;
  }
  return *queues_.emplace_back(std::make_unique<Queue>(device, runtime_->next_id(), nullptr));
}

void Context::set_queue(const Device& device, void* native) {
  if (!device.has_queues()) fail(OD_INVALID_ARGUMENT, "device ", device.name, " has no queues");
  auto fresh = std::make_unique<Queue>(device, runtime_->next_id(), native);
  for (auto& queue : queues_) {
    if (&queue->device() == &device) {
      queue->finish();
      queue = std::move(fresh);
      return;
    }
  }
  queues_.push_back(std::move(fresh));
}

void Context::wait() {
  if (!queues_.empty()) announce_long_work();
  for (const auto& queue : queues_) queue->drain();
  for (const auto& queue : queues_) queue->finish();
}

}  // namespace opdock::core
