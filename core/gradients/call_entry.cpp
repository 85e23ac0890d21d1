#include "core/gradients/call_entry.hpp"

#include "core/gradients/host_call.hpp"
#include "core/gradients/tape.hpp"
#include "core/runtime/tracer.hpp"

namespace opdock::core {
namespace {

// Whether it is a small view of a tensor that is being filled, as y[t - 1] in a loop over y[t].
bool is_piece_of_update(const Tensor& tensor) {
  constexpr int kMostViews = 8;
  const TapeEntry* entry = tensor.entry().get();
  for (int i = 0; i < kMostViews && entry != nullptr && entry->kind == TapeEntry::Kind::kCall;
       ++i) {
    const auto& call = static_cast<const CallEntry&>(*entry);
    if (!call.is_view()) {
      return i > 0 && 2 * tensor.desc().elements() <= call.outputs[0]->elements() &&
             (call_of(call, "slice_update") != nullptr || call_of(call, "scatter") != nullptr);
    }
    entry = call.inputs[0].entry.get();
  }
  return false;
}

TensorRef saved_operand(Context& context, Tensor& operand) {
  return for_saving(context, is_piece_of_update(operand) ? *set_apart(context, operand) : operand);
}

}  // namespace

TensorRef set_apart(Context& context, Tensor& view) {
  Tensor* input = &view;
  TensorRef copy;
  call_or_record(context, *context.runtime().ops().copy, {&input, 1}, {}, {&copy, 1});
  return copy;
}

CallEntry::CallEntry(Context& context, const Operator& op, Inputs operands, Attributes attributes)
    : TapeEntry(context.runtime(), Kind::kCall), op_(op) {
  for (const od_value& attribute : attributes) attributes_.emplace_back(od_get_api(), attribute);
  for (size_t i = 0; i < operands.size(); ++i) {
    inputs.push_back(operands[i]->link());
    operands_.emplace_back(&operands[i]->desc());
    if (operands[i]->is_tracked()) saves_ |= op.saves_for(i);
    note_edges(context, *operands[i]);
  }
  // What an operator saves cannot depend on its attributes, but these need only their indices.
  if (operands.size() == 3 && (scatters_by("none") || scatters_by("add")))
    saves_ &= OD_SAVE_INPUT(1);
  for (size_t i = 0; i < operands.size(); ++i) {
    saved.push_back((saves_ & OD_SAVE_INPUT(i)) != 0 ? saved_operand(context, *operands[i])
                                                     : nullptr);
  }
  if (context.trace != nullptr) site_ = context.trace->site();
}

CallEntry::CallEntry(Runtime& runtime, const CallEntry& traced, const Instance& instance,
                     std::span<const int> producers, std::span<const DescriptorRef> planned)
    : TapeEntry(runtime, Kind::kCall),
      op_(traced.op_),
      attributes_(traced.attributes_),
      operands_(traced.operands_),
      saves_(traced.saves_),
      site_(traced.site_) {
  outputs = traced.outputs;
  saved = traced.saved;
  for (size_t i = 0; i < traced.edges_.size(); ++i) {
    DescriptorRef& desc = i < operands_.size() ? operands_[i] : outputs[i - operands_.size()];
    if (traced.edges_[i] != kNone) desc = planned[traced.edges_[i]];
  }
  const bool has_node = traced.edges_.size() > operands_.size() && traced.edges_.back() != kNone;
  const int index = has_node ? producers[traced.edges_.back()] : kNone;
  if (index == kNone || instance.traced()->graph.nodes[index].op != &op_) return;
  for (const SizeUse& use : instance.traced()->graph.nodes[index].sizes)
    attributes_[use.attribute] = Value(od_get_api(), instance.attributes()[index][use.attribute]);
}

void CallEntry::finish(Context& context, Outputs results) {
  for (size_t i = 0; i < results.size(); ++i) {
    const Descriptor& desc = *outputs.emplace_back(&results[i]->desc());
    note_edges(context, *results[i]);
    const Link link{is_float(desc.dtype()) ? this : nullptr, static_cast<int32_t>(i)};
    relink(results[i], link);
    saved.push_back((saves_ & OD_SAVE_OUTPUT(i)) != 0 ? for_saving(context, *results[i]) : nullptr);
  }
}

const Value* CallEntry::attribute(std::string_view name) const {
  const auto found = std::ranges::find(attributes_, name, &Value::key);
  return found != attributes_.end() && !found->is_none() ? &*found : nullptr;
}

int CallEntry::axis() const {
  const int64_t axis = attribute("axis") != nullptr ? attribute("axis")->integer() : 0;
  return static_cast<int>(axis < 0 ? axis + operand(0).rank() : axis);
}

bool CallEntry::is_view() const {
  return op_.has_flag(OD_OP_VIEW) && std::strchr(op_.name, '.') == nullptr;
}

bool CallEntry::scatters_by(std::string_view reduction) const {
  if (call_of(*this, "scatter") == nullptr) return false;
  const Value* given = attribute("reduction");
  return given != nullptr ? given->kind() == OD_STRING && given->string() == reduction
                          : reduction == "none";
}

bool CallEntry::replaces() const {
  return call_of(*this, "slice_update") != nullptr || scatters_by("none");
}

void CallEntry::note_edges(const Context& context, const Tensor& operand) {
  if (context.trace == nullptr) return;
  const Placeholder* placeholder = operand.placeholder();
  const bool has_edge = placeholder != nullptr && placeholder->trace == context.trace;
  edges_.push_back(has_edge ? placeholder->edge : kNone);
}

void CallEntry::check() const {
  TapeEntry::check();
  if (op_.gradient == nullptr) {
    fail(OD_UNSUPPORTED, "operator ", op_.name,
         " has no gradient rule; give it one, or detach its operands");
  }
}

void CallEntry::derive(Context& context, const Demand& demand, Outputs gradients) const {
  Few<const Descriptor*> descs;
  for (const DescriptorRef& desc : operands_) descs.push_back(desc.get());
  const LentValues lent(attributes_);
  const Call call{&op_, span_of(descs), {lent.data(), attributes_.size()}};
  const od_machine& machine = context.dispatcher().machine();
  const registry::Inference inference(od_get_api(), call, context.runtime().cpu(), machine);
  registry::LentSignature signature(op_, inference.attributes(), machine);

  Few<od_tensor*, 8> tensors;
  for (const auto some : {demand.saved, demand.upstream}) {
    for (const TensorRef& tensor : some) tensors.push_back(tensor.get());
  }
  const od_derivation derivation{sizeof(od_derivation),
                                 0,
                                 signature.with(operands_, outputs),
                                 tensors.data(),
                                 tensors.data() + inputs.size(),
                                 tensors.data() + demand.saved.size(),
                                 demand.wanted.data()};
  // A planned backward names the blocks of the forward in its errors and profiles.
  const Override located(context.traced_path, site_ ? &site_->block : context.traced_path);
  Few<od_tensor*> raw(inputs.size());
  od_error* error = op_.gradient(op_.state, &context, &derivation, raw.data());
  for (size_t i = 0; i < raw.size(); ++i) gradients[i] = {static_cast<Tensor*>(raw[i]), false};
  if (error != nullptr) registry::rethrow(od_get_api(), error, text("the gradient of ", op_.name));
}

}  // namespace opdock::core
