#include "core/blocks/planned_backward.hpp"

#include "core/blocks/block_call.hpp"
#include "core/gradients/backward.hpp"
#include "core/gradients/call_entry.hpp"
#include "core/gradients/tape.hpp"

namespace opdock::core {
namespace {

od_value lent(const TensorRef& tensor) {
  return tensor ? od_value{nullptr, OD_TENSOR, 0, {.tensor = tensor.get()}} : od_value{};
}

TensorRef tensor_in(const od_value& value) {
  return value.kind == OD_TENSOR ? static_cast<Tensor*>(value.as.tensor) : nullptr;
}

class PlannedEntry final : public TapeEntry {
 public:
  PlannedEntry(Runtime& runtime, std::shared_ptr<const PlannedBackward> plan)
      : TapeEntry(runtime, Kind::kPlanned), plan_(std::move(plan)) {}

  std::string name() const override { return plan_->name(); }
  void derive(Context& context, const Demand& demand, Outputs gradients) const override {
    plan_->derive(context, demand, gradients);
  }
  TensorRef whole_gradient(Context& context, std::span<const TensorRef> upstream,
                           int32_t output) override {
    return plan_->derive_result(context, *this, upstream, output);
  }

 private:
  std::shared_ptr<const PlannedBackward> plan_;
};

}  // namespace

PlannedBackward::PlannedBackward(Block& forward, Graph& graph, std::vector<Link> outputs,
                                 std::vector<Entrance> entrances)
    : runtime_(&forward.runtime()),
      name_(forward.type()),
      outputs_(std::move(outputs)),
      entrances_(std::move(entrances)),
      entries_(entries_behind(outputs_, is_gate)) {
  // An operand that no result follows from gets no gradient, as in an eager call.
  std::erase_if(entrances_, [&](const Entrance& entrance) {
    return !std::ranges::binary_search(entries_, entrance.gate->order, {}, &TapeEntry::order);
  });
  for (const Entrance& entrance : entrances_) entrance.gate->inputs.clear();
  for (const TapeEntry* entry : entries_) {
    for (const TensorRef& tensor : entry->saved) {
      const Placeholder* placeholder = tensor ? tensor->placeholder() : nullptr;
      if (placeholder != nullptr && slots_.try_emplace(placeholder->edge, slots_.size()).second)
        graph.results.push_back(placeholder->edge);
    }
  }
}

std::shared_ptr<const PlannedBackward> PlannedBackward::at_size_of(const Instance& instance,
                                                                   const Binding& binding) const {
  return std::make_shared<PlannedBackward>(*this, instance, binding);
}

PlannedBackward::PlannedBackward(const PlannedBackward& pattern, const Instance& instance,
                                 const Binding& binding)
    : runtime_(pattern.runtime_),
      name_(pattern.name_),
      outputs_(pattern.outputs_),
      entrances_(pattern.entrances_),
      slots_(pattern.slots_) {
  const std::vector<DescriptorRef> planned = binding.source->compiled().layouts();
  const std::vector<int> producers = instance.traced()->graph.producers();
  std::unordered_map<const TapeEntry*, Ref<TapeEntry>> copies;
  for (Entrance& entrance : entrances_) {
    Ref<TapeEntry>& gate = copies[entrance.gate.get()];
    entrance.gate = gate = make_ref<Gate>(*runtime_, instance.descs()[entrance.edge]);
  }
  const auto relink = [&](Link& link) {
    if (link.entry) link.entry = copies.at(link.entry.get());
  };
  for (const TapeEntry* entry : pattern.entries_) {
    if (is_gate(*entry)) continue;
    const Ref<TapeEntry>& copy = copies[entry] = make_ref<CallEntry>(
        *runtime_, static_cast<const CallEntry&>(*entry), instance, producers, planned);
    copy->inputs = entry->inputs;
    std::ranges::for_each(copy->inputs, relink);
  }
  std::ranges::for_each(outputs_, relink);
  entries_ = entries_behind(outputs_, is_gate);
  find_lookups();
  make_block(!pattern.has_sizes_.exchange(true));
}

void PlannedBackward::make_block(bool is_first) {
  const std::string type = name_ + " (backward)";
  auto definition = sized<od_block_def>();
  definition.type = type.c_str();
  definition.state = this;
  definition.forward = [](void* state, od_context* context, od_block* /*self*/,
                          const od_value* arguments, int32_t count, od_value* result) {
    return guard(od_get_api(), [&] {
      *result = static_cast<const PlannedBackward*>(state)->forward(
          *static_cast<Context*>(context), {arguments, static_cast<size_t>(count)});
    });
  };
  block_ = make_ref<Block>(*runtime_, definition);
  block_->hybridize(true);
  block_->hybrid().plan_one_size(is_first);
}

void PlannedBackward::find_lookups() {
  constexpr size_t kMostLookups = 16;
  std::unordered_map<const TapeEntry*, std::vector<TapeEntry*>> readers;  // null for the caller
  for (const Link& output : outputs_) readers[output.entry.get()].push_back(nullptr);
  for (TapeEntry* entry : entries_) {
    for (const Link& input : entry->inputs) {
      if (input.entry && is_gate(*input.entry)) readers[input.entry.get()].push_back(entry);
    }
  }
  for (size_t i = 0; i < entrances_.size(); ++i) {
    const std::vector<TapeEntry*>& own = readers[entrances_[i].gate.get()];
    int64_t spare = entrances_[i].gate->outputs[0]->elements() / 4;
    const bool is_table = std::ranges::all_of(own, [&](const TapeEntry* entry) {
      return entry != nullptr && call_of(*entry, "gather") != nullptr &&
             (spare -= entry->outputs[0]->elements()) >= 0;
    });
    if (!is_table || own.size() > kMostLookups) continue;
    for (TapeEntry* gather : own) lookups_.push_back({i, gather});
  }
}

void PlannedBackward::record(Context& context, Inputs operands, Outputs results) const {
  const Ref<TapeEntry> entry = make_ref<PlannedEntry>(context.runtime(), shared_from_this());
  for (const Entrance& entrance : entrances_)
    entry->inputs.push_back(operands[entrance.operand]->link());
  entry->saved.reserve(slots_.size());
  for (TensorRef& result : results.subspan(outputs_.size()))
    entry->saved.push_back(for_saving(context, *std::exchange(result, nullptr)));
  for (size_t i = 0; i < outputs_.size(); ++i) {
    entry->outputs.emplace_back(&results[i]->desc());
    results[i] = relinked(std::move(results[i]),
                          {outputs_[i].entry ? entry : nullptr, static_cast<int32_t>(i)});
  }
}

void PlannedBackward::derive(Context& context, const Demand& demand, Outputs gradients) const {
  std::vector<od_value> arguments;
  arguments.reserve(demand.saved.size() + demand.upstream.size() + 1);
  for (const auto some : {demand.saved, demand.upstream})
    std::ranges::transform(some, std::back_inserter(arguments), lent);
  std::string wanted;
  for (const uint8_t is_wanted : demand.wanted) wanted += is_wanted != 0 ? '1' : '0';
  arguments.push_back({nullptr, OD_STRING, 0, {.string = wanted.c_str()}});

  const OwnedValue result(block_->call(context, arguments));
  const od_value* item = result.get().as.items;
  for (TensorRef& gradient : gradients) gradient = tensor_in(*item++);
  for (size_t i = 0; i < lookups_.size(); ++i) {
    if (TensorRef gradient = tensor_in(item[i])) {
      demand.rows->push_back({lookups_[i].entrance, call_of(*lookups_[i].gather, "gather")->axis(),
                              tensor_in(item[lookups_.size() + i]), std::move(gradient)});
    }
  }
}

bool PlannedBackward::is_reached_through_another(std::span<const TensorRef> upstream,
                                                 int32_t result) const {
  std::vector<Link> others;
  for (int32_t i = 0; i < std::ssize(outputs_); ++i) {
    if (i != result && upstream[i]) others.push_back(outputs_[i]);
  }
  return std::ranges::binary_search(entries_behind(others, is_gate), outputs_[result].entry->order,
                                    {}, &TapeEntry::order);
}

TensorRef PlannedBackward::derive_result(Context& context, TapeEntry& call,
                                         std::span<const TensorRef> upstream,
                                         int32_t result) const {
  if (!is_reached_through_another(upstream, result)) return upstream[result];
  const Saved saved = call.take_saved(true);
  std::vector<uint8_t> wanted(entrances_.size() + result + 1);
  wanted.back() = 1;
  std::vector<TensorRef> gradients(wanted.size());
  derive(context, {span_of(saved), upstream, wanted}, gradients);
  return gradients.back();
}

od_value PlannedBackward::forward(Context& context, std::span<const od_value> arguments) const {
  std::vector<Seed> seeds;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (TensorRef upstream = tensor_in(arguments[slots_.size() + i]))
      seeds.push_back({outputs_[i], std::move(upstream)});
  }
  const std::string_view wanted = arguments.back().as.string;
  std::vector<Link> targets(wanted.size());
  for (size_t i = 0; i < targets.size(); ++i) {
    if (wanted[i] != '1') continue;
    targets[i] = i < entrances_.size() ? Link{entrances_[i].gate} : outputs_[i - entrances_.size()];
  }
  for (const auto& [entrance, gather] : lookups_) {
    targets[entrance] = {};
    targets.push_back({wanted[entrance] == '1' ? gather : nullptr});
  }
  const auto stand_in = [&](const TensorRef& saved) {
    const Placeholder* placeholder = saved->placeholder();
    return placeholder != nullptr ? tensor_in(arguments[slots_.at(placeholder->edge)]) : saved;
  };
  std::vector<TensorRef> found =
      propagate(context, seeds, targets, {.keeps_record = true, .stand_in = stand_in});
  for (const Lookup& lookup : lookups_) found.push_back(stand_in(lookup.gather->saved[1]));

  std::vector<od_value> items;
  for (size_t i = 0; i < found.size(); ++i) {
    // Asked for here, the layout weighs in the choice of kernels.
    if (found[i] && i < entrances_.size() && entrances_[i].is_parameter)
      found[i] = in_layout_of(context, std::move(found[i]), desc_of(targets[i]));
    items.push_back(lent(found[i]));
  }
  return copy_value(tuple_of(items));
}

}  // namespace opdock::core
