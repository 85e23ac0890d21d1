#include "registry/inference.hpp"

#include "registry/spelling.hpp"

namespace opdock::registry {

LentSignature::LentSignature(const Operator& op, std::span<const od_value> attributes,
                             const od_machine& machine)
    : raw_(sized<od_signature>()) {
  raw_.op = op.name;
  raw_.attributes = attributes.data();
  raw_.attribute_count = static_cast<int32_t>(attributes.size());
  raw_.machine = &machine;
}

Inference::Inference(const od_api* api, const Call& call, const Device& cpu,
                     const od_machine& machine)
    : api_(api), call_(call), machine_(machine) {
  const Operator& op = *call.op;
  try {
    check_inputs(cpu);
    bind_attributes();
    const Few<od_value, 6> bound = attributes_;  // the rule may replace those
    LentSignature signature(op, span_of(bound), machine);
    const std::unique_ptr<od_error, void (*)(od_error*)> error(
        op.infer(op.state, signature.with(call.inputs, Descriptors()), this), api->error_release);
    throw_mistake();  // which may be what the rule gave up on
    if (error) fail(api->error_code(error.get()), api->error_message(error.get()));
    if (views_ != 0 && (views_ != results_.size() || !op.has_flag(OD_OP_VIEW))) {
      fail(OD_FAILED, "a shape rule that gives views needs OD_OP_VIEW, and gives nothing else");
    }
  } catch (const Error& error) {
    fail(error.code(), op.name, ": ", error.what());
  }
}

void Inference::check_inputs(const Device& cpu) {
  const Operator& op = *call_.op;
  const int64_t count = std::ssize(call_.inputs);
  if (count < op.min_inputs || count > op.max_inputs) {
    fail(OD_INVALID_ARGUMENT, "got ", count, " operands, but takes ",
         op.max_inputs == OD_VARIADIC     ? text("at least ", op.min_inputs)
         : op.max_inputs == op.min_inputs ? text(op.min_inputs)
                                          : text(op.min_inputs, " to ", op.max_inputs));
  }
  device_ = count == 0 ? &cpu : call_.inputs[0]->device()->processor();
  for (int64_t i = 0; i < count; ++i) {
    const Device* device = call_.inputs[i]->device();
    if (device->cpu != &cpu)
      fail(OD_INVALID_ARGUMENT, "operand ", i, " belongs to another runtime");
    if (device->processor() != device_) {
      fail(OD_INVALID_ARGUMENT, "operand ", i, " is on ", device->name, ", but operand 0 is on ",
           call_.inputs[0]->device()->name, "; move one of them");
    }
  }
}

void Inference::bind_attributes() {
  const Operator& op = *call_.op;
  attributes_.assign(op.defaults.begin(), op.defaults.end());
  Few<bool, 8> seen(op.schema.size());
  for (const od_value& value : call_.attributes) {
    const size_t index = index_of(value.key);
    if (std::exchange(seen[index], true)) {
      fail(OD_INVALID_ARGUMENT, "attribute \"", value.key, "\" is given twice");
    }
    if (value.kind == OD_NONE) continue;
    attributes_[index] = converted(value, op.schema[index], false);
    const od_value& fallback = op.defaults[index];
    if (op.schema[index].since > schema_version_ &&
        (fallback.kind == OD_NONE || !same_content(attributes_[index], fallback))) {
      schema_version_ = op.schema[index].since;
    }
  }
  for (size_t i = 0; i < op.schema.size(); ++i) {
    if ((op.schema[i].flags & OD_ATTRIBUTE_REQUIRED) != 0 && attributes_[i].kind == OD_NONE) {
      fail(OD_INVALID_ARGUMENT, "attribute \"", op.schema[i].name, "\" is required");
    }
  }
}

size_t Inference::index_of(const char* attribute) const {
  const std::vector<od_attribute_def>& schema = call_.op->schema;
  for (size_t i = 0; i < schema.size(); ++i) {
    if (std::strcmp(schema[i].name, attribute) == 0) return i;
  }
  std::vector<std::string> known(schema.size());
  std::ranges::transform(schema, known.begin(), &od_attribute_def::name);
  fail(OD_INVALID_ARGUMENT, "unknown attribute \"", attribute, '"', suggestion(attribute, known));
}

od_value Inference::converted(const od_value& value, const od_attribute_def& definition,
                              bool copy) {
  const bool widens = definition.kind == OD_FLOATS
                          ? value.kind == OD_INT || value.kind == OD_INTS || value.kind == OD_FLOAT
                          : value.kind == OD_INT && definition.kind != OD_STRING;
  if (value.kind != definition.kind && !widens) {
    fail(OD_WRONG_TYPE, "attribute \"", definition.name, "\" takes ",
         Value::name_of_kind(definition.kind), ", not ", Value::name_of_kind(value.kind));
  }
  od_value result{definition.name, definition.kind, 0, value.as};
  if (definition.kind == OD_FLAG) result.as.integer = value.as.integer != 0 ? 1 : 0;
  if (definition.kind == OD_FLOAT && value.kind == OD_INT) {
    result.as.real = static_cast<double>(value.as.integer);
  }
  if (definition.kind == OD_STRING && copy) {
    result.as.string = strings_.emplace_front(value.as.string).c_str();
  }
  if (definition.kind == OD_INTS) {
    result.count = value.kind == OD_INT ? 1 : value.count;
    const int64_t* list = value.kind == OD_INT ? &value.as.integer : value.as.integers;
    result.as.integers = copy ? lists_.emplace_front(list, list + result.count).data() : list;
  }
  if (definition.kind == OD_FLOATS) {
    std::vector<double>& reals = real_lists_.emplace_front();
    if (value.kind == OD_INT) reals.push_back(static_cast<double>(value.as.integer));
    if (value.kind == OD_FLOAT) reals.push_back(value.as.real);
    if (value.kind == OD_INTS) reals.assign(value.as.integers, value.as.integers + value.count);
    if (value.kind == OD_FLOATS) reals.assign(value.as.reals, value.as.reals + value.count);
    result.count = static_cast<int32_t>(reals.size());
    result.as.reals = reals.data();
  }
  return result;
}

void Inference::add_output(const od_desc* desc) {
  results_.push_back({make_ref<const Descriptor>(desc, device_), 0});
}

void Inference::add_view(const od_desc* desc, int64_t offset) {
  if (call_.inputs.empty()) fail(OD_FAILED, "the shape rule gave a view, but there is no input");
  const Descriptor& base = *call_.inputs[0];
  DescriptorRef view = make_ref<const Descriptor>(desc, base.device());
  const int64_t bytes = view->is_empty() ? 0 : checked_product(offset, size_of(base.dtype()));
  const bool inside = view->is_empty() || (bytes >= base.span_begin() - view->span_begin() &&
                                           bytes <= base.span_end() - view->span_end());
  if (!view->has_layout() || !inside || view->opaque() != base.opaque()) {
    fail(OD_FAILED, "the shape rule gave a view that does not lie within its input");
  }
  results_.push_back({std::move(view), bytes});
  ++views_;
}

void Inference::cast(int32_t index, od_dtype dtype) {
  if (index < 0 || index >= std::ssize(call_.inputs)) {
    fail(OD_FAILED, "the shape rule cast input ", index, ", which is not there");
  }
  if (name_of(static_cast<DType>(dtype)) == "unknown") {
    fail(OD_FAILED, "the shape rule cast input ", index, " to the unknown dtype ", dtype);
  }
  for (size_t i = casts_.size(); i < call_.inputs.size(); ++i) {
    casts_.push_back(call_.inputs[i]->dtype());
  }
  casts_[index] = static_cast<DType>(dtype);
}

const od_desc* Inference::reuse(const char* name, std::span<const int32_t> inputs) {
  const std::deque<Operator>& standard = call_.op->standard->operators;
  const auto op = std::ranges::find(standard, std::string_view(name), &Operator::name);
  if (op == standard.end() || op->has_flag(OD_OP_VIEW))
    fail(OD_FAILED, "the shape rule reuses \"", name, "\", which is a view or not standard");
  Few<const Descriptor*> operands;
  for (const int32_t index : inputs) {
    if (index < 0 || index >= std::ssize(call_.inputs))
      fail(OD_FAILED, "the shape rule passes on input ", index, ", which is not there");
    operands.push_back(call_.inputs[index]);
  }
  Few<od_value, 6> shared;
  for (const od_value& attribute : attributes_) {
    if (std::ranges::count(op->schema, std::string_view(attribute.key), &od_attribute_def::name) >
        0)
      shared.push_back(attribute);
  }
  const Call call{&*op, span_of(operands), span_of(shared)};
  const Inference inner(api_, call, *device_->cpu, machine_);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inner.input_dtype(i) != operands[i]->dtype()) cast(inputs[i], raw(inner.input_dtype(i)));
  }
  for (const od_value& attribute : inner.attributes()) {
    if (attribute.kind != OD_NONE &&
        std::ranges::count(shared, std::string_view(attribute.key), &od_value::key) > 0) {
      set_attribute(&attribute);
    }
  }
  results_.insert(results_.end(), inner.results().begin(), inner.results().end());
  return inner.results()[0].desc->get();
}

void Inference::set_attribute(const od_value* value) {
  check_attributes(*call_.op, {given(value, "the attribute"), 1});
  const size_t index = index_of(value->key);
  attributes_[index] = converted(*value, call_.op->schema[index], true);
}

}  // namespace opdock::registry
