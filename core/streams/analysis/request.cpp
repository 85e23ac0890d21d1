#include "core/streams/analysis/request.hpp"

#include "core/blocks/parameters.hpp"
#include "core/eager/host_data.hpp"
#include "core/gradients/tape.hpp"
#include "core/graph/passes/passes.hpp"
#include "core/memory/leaves.hpp"
#include "registry/spelling.hpp"

namespace opdock::core {
namespace {

bool has(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

int resolved_axis(int64_t axis, const std::string& name, const Descriptor& desc) {
  if (axis < -desc.rank() || axis >= desc.rank()) {
    fail(OD_OUT_OF_RANGE, "the time axis is ", axis, ", but \"", name, "\" has shape ",
         desc.shape());
  }
  return static_cast<int>(axis < 0 ? axis + desc.rank() : axis);
}

size_t leaf_count(const Value& value) {
  const LentValues lent(value);
  return Leaves({lent.data(), 1}).tensors().size();
}

void spell(Context& context, const Value& value, bool with_elements, std::string& out) {
  out += text('(', value.key(), ' ', value.kind(), ' ');
  if (value.is_container()) {
    for (const Value& item : value.items()) spell(context, item, with_elements, out);
  } else if (value.is_tensor()) {
    Tensor& tensor = real(context, *static_cast<Tensor*>(value.tensor().get()));
    std::vector<std::byte> bytes(with_elements ? tensor.desc().bytes() : 0);
    if (with_elements) read(context, tensor, bytes);
    out += tensor.desc().summary();
    out.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  } else if (value.kind() == OD_STRING || value.kind() == OD_INTS) {
    out +=
        value.kind() == OD_INTS ? text(value.ints()) : text(value.string().size(), value.string());
  } else if (value.kind() == OD_FLOATS) {
    for (const double real : value.reals()) spell(context, real, with_elements, out);
  } else {
    out += text(LentValues(value).data()->as.integer);  // the bits of any other kind
  }
  out += ')';
}

}  // namespace

StreamRequest::StreamRequest(Context& context, Block& block, const od_stream_def& definition)
    : context_(context),
      block_(block),
      wants_real_time_((definition.flags & OD_STREAM_ANY_KERNEL) == 0),
      fixes_latency_((definition.flags & OD_STREAM_FIXED_LATENCY) != 0),
      time_axis_(checked_value(definition.time_axis, "the time axis")) {
  if (time_axis_.kind() != OD_INT && time_axis_.kind() != OD_MAP) {
    fail(OD_WRONG_TYPE, "the time axis must be an integer or a map of them, not ",
         Value::name_of_kind(time_axis_.kind()));
  }
  bind(checked_value(definition.examples, "the examples"));
  const Value names = definition.controls != nullptr
                          ? checked_value(definition.controls, "the controls")
                          : Value::list();
  std::vector<std::string> controls;
  for (const Value& name : names.items()) controls.push_back(name.string());
  sort_inputs(
      definition.state != nullptr ? checked_value(definition.state, "the state") : Value::map(),
      controls);
}

void StreamRequest::bind(const Value& examples) {
  const std::span<const Port> ports = block_.inputs().list();
  arguments_ = examples.items();
  for (size_t i = 0; i < arguments_.size(); ++i) {
    const std::string& key = arguments_[i].key();
    names_.push_back(!key.empty() ? key : i < ports.size() ? ports[i].name : text(i));
  }
  if (ports.empty()) return;

  std::vector<std::string> declared(ports.size());
  std::ranges::transform(ports, declared.begin(), &Port::name);
  if (!std::ranges::is_permutation(names_, declared)) {
    fail(OD_INVALID_ARGUMENT, "the examples are for ", registry::listed(names_),
         ", but its inputs are ", registry::listed(declared));
  }
  for (size_t i = 0; i < ports.size(); ++i) {
    const Value& example = examples[std::ranges::find(names_, declared[i]) - names_.begin()];
    arguments_[i] = example.tensor();
  }
  names_ = std::move(declared);
}

void StreamRequest::sort_inputs(const Value& state, const std::vector<std::string>& controls) {
  for (const std::string& name : controls) {
    if (!has(names_, name))
      fail(OD_NOT_FOUND, "the controls name the input \"", name, "\", but its inputs are ",
           registry::listed(names_));
  }
  for (const Value& pair : state.items()) {
    if (!has(names_, pair.key())) {
      fail(OD_NOT_FOUND, "the state names the input \"", pair.key(), "\", but its inputs are ",
           registry::listed(names_));
    }
  }
  int leaf = 0;
  for (size_t i = 0; i < arguments_.size(); leaf += static_cast<int>(leaf_count(arguments_[i++]))) {
    const Value* next = state.find(names_[i]);
    const bool is_control = has(controls, names_[i]);
    const Value* axis = time_axis_.kind() == OD_MAP ? time_axis_.find(names_[i])
                        : signals_.empty() && next == nullptr && !is_control ? &time_axis_
                                                                             : nullptr;
    if (is_control && (next != nullptr || axis != nullptr))
      fail(OD_INVALID_ARGUMENT, "input \"", names_[i],
           "\" is a control, so it is neither state nor has a time axis");
    if (is_control && (arguments_[i].kind() == OD_FLOAT || arguments_[i].kind() == OD_INT ||
                       arguments_[i].kind() == OD_FLAG)) {
      TensorRef number = scalar(context_, *LentValues(arguments_[i]).data(), nullptr);
      arguments_[i] = named(arguments_[i].key(), opdock::Tensor(od_get_api(), number.detach()));
    }
    if (next != nullptr && axis != nullptr)
      fail(OD_INVALID_ARGUMENT, "input \"", names_[i], "\" is state, so it has no time axis");
    if (!arguments_[i].is_tensor()) {
      if (next == nullptr && axis == nullptr && !is_control) continue;
      fail(OD_WRONG_TYPE, "the example for \"", names_[i], "\" must be a tensor, not ",
           Value::name_of_kind(arguments_[i].kind()));
    }
    Input input{names_[i], leaf,
                &real(context_, *static_cast<Tensor*>(arguments_[i].tensor().get()))};
    const Descriptor& desc = input.example->desc();
    if (!desc.device()->is_host())
      fail(OD_UNSUPPORTED, "a stream runs on the CPU, but \"", input.name, "\" is on ",
           desc.device()->name);
    if (axis != nullptr) {
      input.signal.emplace(desc, resolved_axis(axis->integer(), input.name, desc));
      if (desc.is_empty())
        fail(OD_INVALID_ARGUMENT, "the example for \"", input.name, "\" is empty");
    }
    check_port(i, input);
    if (axis != nullptr) {
      signals_.push_back(std::move(input));
    } else if (next != nullptr || is_control) {
      if (next != nullptr) input.next = next->string();
      input.example = for_saving(context_, *to(context_, *input.example, nullptr, "plain"));
      (is_control ? controls_ : states_).push_back(std::move(input));
    }
  }
  if (signals_.empty()) {
    fail(OD_INVALID_ARGUMENT, "no input has a time axis; its inputs are ",
         registry::listed(names_));
  }
}

// An example may have several times the frames that its port declares.
void StreamRequest::check_port(size_t index, const Input& input) {
  if (block_.inputs().empty()) return;
  Port port = block_.inputs().list()[index];
  if (input.signal && port.shape && port.shape->size() == input.signal->shape.size()) {
    const int64_t declared = std::exchange((*port.shape)[input.signal->axis], OD_UNKNOWN);
    if (signals_.empty() && declared > 0) fixed_frames_ = declared;
  }
  port.check("input", input.example->desc());
}

std::string StreamRequest::recipe() const {
  std::string recipe = text(context_.runtime().epoch(), ' ', int{wants_real_time_},
                            int{fixes_latency_}, block_.type());
  const registry::Policy& policy = context_.dispatcher().policy();
  if (policy.sources.size() > 1)
    recipe += text(policy.sources.back().folder, '\0', policy.sources.back().contents, '\0');
  if (policy.scopes) recipe += block_.file() + '\0';
  spell(context_, time_axis_, true, recipe);
  for (size_t i = 0; i < arguments_.size(); ++i) {
    const bool is_signal = std::ranges::count(signals_, names_[i], &Input::name) > 0;
    spell(context_, arguments_[i], !is_signal, recipe);
  }
  for (const Input& state : states_) recipe += text(state.leaf, '=', state.next, '\0');
  for (const Input& control : controls_) recipe += text(control.leaf, '~');
  for (const std::string& name : names_) recipe += text(name, '\0');
  return recipe;
}

std::string StreamRequest::weights_recipe() const {
  std::string recipe = text(context_.runtime().block_epoch());
  // The host may write to these without the block's knowing.
  for (ParameterSlot& slot : parameter_slots(block_)) {
    if (slot.value && real(context_, *slot.value).storage().is_exposed())
      spell(context_, opdock::Tensor(od_get_api(), slot.value.detach()), true, recipe);
  }
  return recipe;
}

std::string StreamRequest::fixed_inputs() const {
  std::string words;
  for (size_t i = 0; i < arguments_.size(); ++i) {
    if (std::ranges::count(signals_, names_[i], &Input::name) == 0 &&
        std::ranges::count(states_, names_[i], &Input::name) == 0) {
      spell(context_, named("", arguments_[i]), true, words);
    }
  }
  return words;
}

StreamTrace StreamRequest::trace(int64_t frames, const Tracing& how) const {
  const LentValues lent(arguments_);
  const std::span<const od_value> arguments(lent.data(), arguments_.size());
  const Device& cpu = context_.runtime().cpu();
  std::vector<DescriptorRef> stand_ins(Leaves(arguments).tensors().size());
  std::vector<int> places(stand_ins.size(), kNone);
  int count = 0;
  for (const Input& input : signals_) {
    const int64_t own = checked_product(frames, input.frames()) / signals_[0].frames();
    stand_ins[input.leaf] = input.signal->window(own, cpu);
    places[input.leaf] = count++;
  }
  for (const auto* inputs : {&states_, &controls_}) {
    if (inputs == &controls_ && how.fixes_controls) continue;
    for (const Input& input : *inputs) {
      stand_ins[input.leaf] = Descriptor::make(input.example->desc(), &cpu);
      places[input.leaf] = count++;
    }
  }
  StreamTrace made{capture(context_, block_, arguments, stand_ins, how.capture), {}};
  made.output_names = output_names(made);
  check_names(made.output_names);
  for (size_t i = made.output_names.size(); i-- > 0;) {
    if (std::ranges::count(frozen_, made.output_names[i], &Input::next) == 0) continue;
    made.output_names.erase(made.output_names.begin() + static_cast<int64_t>(i));
    made.graph.results.erase(made.graph.results.begin() + static_cast<int64_t>(i));
  }
  if (has_frozen_states()) drop_dead(made.graph);
  for (Edge& edge : made.graph.edges) {
    if (edge.source != Edge::Source::kArgument) continue;
    edge.index = places[edge.index];
    if (edge.index == kNone) edge = {edge.desc};  // forward got the constant itself instead
  }
  return made;
}

std::vector<std::string> StreamRequest::output_names(const Capture& capture) const {
  const std::span<const Port> ports = block_.outputs().list();
  const od_value& result = capture.result.get();
  const size_t count = capture.graph.results.size();
  const bool is_flat = is_container(result.kind) && static_cast<size_t>(result.count) == count;
  std::vector<std::string> names;
  for (size_t i = 0; i < count; ++i) {
    const char* key = is_flat ? result.as.items[i].key : nullptr;
    names.push_back(ports.size() == count ? ports[i].name : key != nullptr ? key : text(i));
  }
  return names;
}

std::optional<int> StreamRequest::output_axis(const std::string& name,
                                              const Descriptor& desc) const {
  // Outputs without names are numbered as inputs are, and there a number means the input.
  const Value* axis = time_axis_.kind() == OD_INT ? &time_axis_
                      : has(names_, name)         ? nullptr
                                                  : time_axis_.find(name);
  return axis != nullptr ? std::optional(resolved_axis(axis->integer(), name, desc)) : std::nullopt;
}

void StreamRequest::check_names(const std::vector<std::string>& outputs) const {
  for (const Input& state : states_) {
    if (!has(outputs, state.next)) {
      fail(OD_NOT_FOUND, "the state names the output \"", state.next, "\", but its outputs are ",
           registry::listed(outputs));
    }
  }
  if (time_axis_.kind() != OD_MAP) return;
  for (const Value& axis : time_axis_.items()) {
    if (!has(names_, axis.key()) && !has(outputs, axis.key())) {
      fail(OD_NOT_FOUND, "a time axis is given for \"", axis.key(), "\", but its inputs are ",
           registry::listed(names_), " and its outputs ", registry::listed(outputs));
    }
  }
}

}  // namespace opdock::core
