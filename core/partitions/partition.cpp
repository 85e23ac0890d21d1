#include "core/partitions/partition.hpp"

#include "core/eager/launch.hpp"
#include "core/graph/lent_graph.hpp"
#include "core/partitions/disk_cache.hpp"

namespace opdock::core {
namespace {

struct PartitionTable {
  std::mutex mutex;
  std::unordered_map<std::string, int64_t> ids;  // by recipe
  std::unordered_map<int64_t, std::weak_ptr<Partition>> alive;
};

PartitionTable& table_of(const Partitioner& partitioner) {
  return *static_cast<PartitionTable*>(partitioner.partitions.get());
}

std::string whole_recipe(const Context& context, const Partitioner& partitioner,
                         const Subgraph& subgraph, const EdgeValues& constants) {
  std::string recipe = text(partitioner.version, '\n', partitioner.device, ' ', partitioner.layout,
                            ' ', context.dispatcher().machine().threads);
  for (const Value& option : partitioner.plugin->options.values()) {
    // A cache may be built in one place and used in another.
    const bool is_cache = partitioner.cache != nullptr && option.kind() == OD_STRING &&
                          option.string() == partitioner.cache;
    if (!is_cache) recipe += recipe_of(option);
  }
  recipe += '\n' + recipe_of(context, subgraph, (partitioner.flags & OD_PARTITIONER_ANY_SIZE) != 0);
  for (const EdgeId edge : subgraph.constants) {
    const Tensor& tensor = *constants[edge];
    const std::string_view bytes(reinterpret_cast<const char*>(tensor.data()),
                                 tensor.desc().bytes());
    recipe += text(' ', std::hash<std::string_view>()(bytes));
  }
  return recipe;
}

std::string saved_by(const Partitioner& partitioner, const void* compiled) {
  const auto append = [](void* sink, const void* bytes, int64_t count) {
    return guard(od_get_api(), [&] {
      const auto piece = given(static_cast<const char*>(bytes), count, "the bytes");
      static_cast<std::string*>(sink)->append(piece.begin(), piece.end());
    });
  };
  std::string bytes;
  check(od_get_api(), partitioner.save(compiled, append, &bytes));
  return bytes;
}

TensorRef tensor_over(Runtime& runtime, const od_operand& operand) {
  return make_ref<Tensor>(make_ref<const Descriptor>(operand.desc, &runtime.cpu()),
                          Storage::wrap(runtime, operand.buffer), operand.offset);
}

}  // namespace

void Partition::enroll(Partitioner& partitioner) {
  partitioner.partitions = std::make_shared<PartitionTable>();
}

std::shared_ptr<Partition> Partition::share(Context& context, const Partitioner& partitioner,
                                            Subgraph subgraph, const EdgeValues& constants) {
  auto fresh = [&] {
    std::string recipe = whole_recipe(context, partitioner, subgraph, constants);
    return std::make_shared<Partition>(context, partitioner, std::move(subgraph),
                                       std::move(recipe));
  }();
  PartitionTable& table = table_of(partitioner);
  const std::lock_guard lock(table.mutex);
  std::erase_if(table.alive, [](const auto& entry) { return entry.second.expired(); });
  std::erase_if(table.ids, [&](const auto& entry) { return !table.alive.contains(entry.second); });
  if (const auto known = table.ids.find(fresh->recipe_); known != table.ids.end()) {
    if (auto partition = table.alive[known->second].lock()) return partition;
  }
  table.alive[fresh->id_] = fresh;
  table.ids[fresh->recipe_] = fresh->id_;
  return fresh;
}

std::shared_ptr<const Partition> Partition::find(const Partitioner& partitioner, int64_t id) {
  PartitionTable& table = table_of(partitioner);
  const std::lock_guard lock(table.mutex);
  const auto found = table.alive.find(id);
  return found != table.alive.end() ? found->second.lock() : nullptr;
}

Partition::Partition(Context& context, const Partitioner& partitioner, Subgraph subgraph,
                     std::string recipe)
    : runtime_(&context.runtime()),
      partitioner_(partitioner),
      device_(context.dispatcher().catalog().device(partitioner.device)),
      id_(static_cast<int64_t>(context.runtime().next_id())),
      subgraph_(std::move(subgraph)),
      recipe_(std::move(recipe)) {}

Partition::~Partition() {
  idle_contexts_.clear();
  if (compiled_ && partitioner_.destroy != nullptr) partitioner_.destroy(*compiled_);
}

void Partition::compile(Context& context, const EdgeValues& constants) {
  const std::lock_guard lock(compiling_);
  if (!compiled_) build(context, constants);
}

void Partition::build(Context& context, const EdgeValues& constants) {
  const LentGraph lent(context, subgraph_.graph);
  std::vector<od_operand> operands(constants.size());
  for (const EdgeId edge : subgraph_.constants) operands[edge] = constants[edge]->operand();
  const auto attempt = [&](const std::string* cached) {
    const od_partition partition{
        .struct_size = sizeof partition,
        .reserved = 0,
        .graph = lent.get(),
        .input_count = static_cast<int32_t>(subgraph_.inputs.size()),
        .output_count = static_cast<int32_t>(subgraph_.graph.results.size()),
        .inputs = subgraph_.inputs.data(),
        .outputs = subgraph_.graph.results.data(),
        .constants = operands.data(),
        .cached = cached != nullptr ? cached->data() : nullptr,
        .cached_bytes = cached != nullptr ? std::ssize(*cached) : 0};
    void* compiled = nullptr;
    od_error* error = partitioner_.compile(partitioner_.state, &partition, &compiled);
    if (error == nullptr) compiled_ = compiled;
    return error;
  };

  const std::string& plugin = partitioner_.plugin->name;
  std::optional<CacheEntry> entry;
  if (partitioner_.cache != nullptr) entry.emplace(partitioner_.cache, plugin, recipe_);
  if (const std::optional<std::string> cached = entry ? entry->read() : std::nullopt) {
    od_error_release(attempt(&*cached));
    is_from_cache_ = compiled_.has_value();
    if (is_from_cache_) return count(context.counters().partitions_restored);
  }
  if (od_error* error = attempt(nullptr))
    registry::rethrow(od_get_api(), error, plugin + " cannot compile the partition");
  count(context.counters().partitions_compiled);
  try {
    if (entry) entry->write(saved_by(partitioner_, *compiled_));
  } catch (const Error& error) {
    context.dispatcher().warn_once(
        "cache " + plugin, text("a partition of ", plugin, " is not cached: ", error.what()));
  }
}

void Partition::run(const od_frame& frame) const {
  if (device_.driver == nullptr) return check(od_get_api(), partitioner_.run(*compiled_, &frame));
  std::unique_ptr<Context> context;
  std::unique_lock lock(idle_mutex_);
  if (!idle_contexts_.empty()) {
    context = std::move(idle_contexts_.back());
    idle_contexts_.pop_back();
  }
  lock.unlock();
  if (!context) context = std::make_unique<Context>(*runtime_);
  run_on_device(*context, frame);
  lock.lock();
  idle_contexts_.push_back(std::move(context));
}

void Partition::run_on_device(Context& context, od_frame frame) const {
  const auto copy = [&](const Tensor& source, const Tensor& target) {
    if (!device_.is_host()) return transfer(context, source, target);
    std::memcpy(target.data(), source.data(), source.desc().span_bytes());
  };
  Few<TensorRef> here;
  Few<TensorRef> there;
  Few<od_operand> operands;
  Queue::Work work{.name = partitioner_.op.name};
  for (int i = 0; i < frame.input_count + frame.output_count; ++i) {
    const bool is_input = i < frame.input_count;
    here.push_back(
        tensor_over(*runtime_, is_input ? frame.inputs[i] : frame.outputs[i - frame.input_count]));
    there.push_back(context.allocate(Descriptor::make(here[i]->desc(), &device_)));
    if (is_input) copy(*here[i], *there[i]);
    operands.push_back(there[i]->operand());
    (is_input ? work.reads : work.writes).push_back(&there[i]->storage());
  }
  frame.inputs = operands.data();
  frame.outputs = operands.data() + frame.input_count;
  const auto enqueue = [&](void* queue) {
    frame.queue = queue;
    check(od_get_api(), partitioner_.run(*compiled_, &frame));
  };
  device_.has_queues() ? context.queue(device_).submit(std::move(work), enqueue) : enqueue(nullptr);
  for (size_t i = frame.input_count; i < here.size(); ++i) copy(*there[i], *here[i]);
  context.wait();
}

}  // namespace opdock::core
