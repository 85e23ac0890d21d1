#include "onnx/export/encode.hpp"

#include <map>
#include <protozero/pbf_writer.hpp>
#include <set>
#include <unordered_set>

#include "onnx/file/schema.hpp"

namespace opdock::onnx::writer {
namespace {

using protozero::pbf_writer;

// The fields that only a writer uses.
constexpr uint32_t kModelProducer = 2;
constexpr uint32_t kModelNote = 6;
constexpr uint32_t kGraphName = 2;
constexpr uint32_t kDimensionName = 2;

constexpr int64_t kIrVersionWithOverloads = 10;

// Readers work out shapes from the small tensors before they open another file, and map the rest.
constexpr int64_t kLeastExternalBytes = 1024;
constexpr int64_t kExternalAlignment = 4096;
// With more, the nodes might not fit beside them.
constexpr int64_t kMostInlineBytes = INT32_MAX - (64 << 20);

void require_fit(int64_t bytes) {
  if (bytes <= INT32_MAX) return;
  fail(OD_UNSUPPORTED, "the model takes ", bytes,
       " bytes, but an ONNX file without external data holds less than 2 GiB");
}

int64_t size_in_bytes(const Tensor& tensor) { return tensor.elements() * size_of(tensor.dtype()); }

// protozero drops a nested message that is empty, so these are built apart and added as bytes.
template <class Fill>
std::string message(const Fill& fill) {
  std::string bytes;
  pbf_writer writer(bytes);
  fill(writer);
  return bytes;
}

// What comes before the contents of a field of that length.
std::string field_header(uint32_t field, int64_t length) {
  std::string bytes;
  protozero::add_varint_to_buffer(
      &bytes, field << 3U | static_cast<uint32_t>(protozero::pbf_wire_type::length_delimited));
  protozero::add_varint_to_buffer(&bytes, length);
  return bytes;
}

// Decides where the elements of tensors go.
class Placement {
 public:
  // Without a name, all stay in the model's own file.
  explicit Placement(std::string file) : file_(std::move(file)) {}

  bool is_inline(const Tensor& tensor) const {
    return file_.empty() || size_in_bytes(tensor) < kLeastExternalBytes;
  }

  // A TensorProto, up to its elements if it is inline.
  std::string header(const Tensor& tensor, const std::string& name) {
    const std::string start = message([&](pbf_writer& out) {
      for (const int64_t extent : tensor.shape()) out.add_int64(TensorField::kDims, extent);
      out.add_int64(TensorField::kType, element_type_of(tensor.dtype()));
      out.add_string(TensorField::kName, name);
      if (!is_inline(tensor)) add_reference(tensor, out);
    });
    return is_inline(tensor) ? start + field_header(TensorField::kRaw, size_in_bytes(tensor))
                             : start;
  }

  void write_data(const Format::Write& write) const {
    for (int64_t end = 0; const auto& [offset, tensor] : external_) {
      write.data(std::string(offset - end, '\0'));
      write.data(bytes_of(tensor));
      end = offset + size_in_bytes(tensor);
    }
  }

 private:
  void add_reference(const Tensor& tensor, pbf_writer& out) {
    const auto add = [&](const char* key, const std::string& value) {
      pbf_writer entry(out, TensorField::kExternal);
      entry.add_string(EntryField::kKey, key);
      entry.add_string(EntryField::kValue, value);
    };
    const int64_t offset = ceil_div(end_, kExternalAlignment) * kExternalAlignment;
    add("location", file_);
    add("offset", text(offset));
    add("length", text(size_in_bytes(tensor)));
    out.add_int64(TensorField::kLocation, 1);
    external_.emplace_back(offset, tensor);
    end_ = offset + size_in_bytes(tensor);
  }

  std::string file_;
  std::vector<std::pair<int64_t, Tensor>> external_;
  int64_t end_ = 0;
};

void set_type(pbf_writer& attribute, AttributeType type) {
  attribute.add_int64(AttributeField::kType, static_cast<int64_t>(type));
}

std::string encoded(const DraftAttribute& attribute) {
  return message([&](pbf_writer& out) {
    out.add_string(AttributeField::kName, attribute.name);
    if (attribute.kind == OD_FLOAT) {
      out.add_float(AttributeField::kFloat, attribute.real);
      set_type(out, AttributeType::kFloat);
    } else if (attribute.kind == OD_FLOATS) {
      for (const float value : attribute.reals) out.add_float(AttributeField::kFloats, value);
      set_type(out, AttributeType::kFloats);
    } else if (attribute.kind == OD_STRING) {
      out.add_string(AttributeField::kString, attribute.string);
      set_type(out, AttributeType::kString);
    } else {
      const bool is_list = attribute.kind == OD_INTS;
      for (const int64_t value : attribute.integers)
        out.add_int64(is_list ? AttributeField::kInts : AttributeField::kInt, value);
      set_type(out, is_list ? AttributeType::kInts : AttributeType::kInt);
    }
  });
}

std::string encoded(const DraftPort& port, const std::string& name) {
  const std::string shape = message([&](pbf_writer& out) {
    for (size_t axis = 0; axis < port.shape.size(); ++axis) {
      out.add_message(ShapeField::kDimension, message([&](pbf_writer& dimension) {
                        if (port.shape[axis] >= 0)
                          dimension.add_int64(DimensionField::kValue, port.shape[axis]);
                        if (!port.axes[axis].empty())
                          dimension.add_string(kDimensionName, port.axes[axis]);
                      }));
    }
  });
  return message([&](pbf_writer& out) {
    out.add_string(ValueInfoField::kName, name);
    pbf_writer type(out, ValueInfoField::kType);
    pbf_writer tensor(type, TypeField::kTensor);
    tensor.add_int64(TensorTypeField::kElement, element_type_of(port.wire.dtype));
    tensor.add_message(TensorTypeField::kShape, shape);
  });
}

// A value has one name, so an output that is also something else needs a node of its own.
void separate_outputs(Draft& draft) {
  std::unordered_set<int> unnamed;
  for (const DraftNode& node : draft.nodes) {
    for (const Wire output : node.outputs) unnamed.insert(output.id);
  }
  draft.site = draft.name;
  for (DraftPort& output : draft.outputs) {
    if (unnamed.erase(output.wire.id) == 0) output.wire = draft.apply("Identity", {output.wire});
  }
}

// Each value gets the name that it asks for, with a number if an earlier one has taken that.
class Names {
 public:
  explicit Names(const Draft& draft) : names_(draft.wire_count) {
    for (const DraftPort& port : draft.inputs) give(port.wire, port.name);
    for (const DraftPort& port : draft.outputs) give(port.wire, port.name);
    for (const DraftConstant& constant : draft.constants) {
      if (!constant.parameter.empty()) give(constant.wire, constant.parameter);
    }
    for (int id = 0; id < draft.wire_count; ++id) {
      if (names_[id].empty()) give({id}, text('t', id));
    }
  }

  std::string operator[](Wire wire) const { return wire.id < 0 ? "" : names_[wire.id]; }

 private:
  void give(Wire wire, const std::string& wanted) {
    std::string& name = names_[wire.id] = wanted;
    for (int number = 2; name.empty() || !taken_.insert(name).second; ++number)
      name = text(wanted, '_', number);
  }

  std::vector<std::string> names_;
  std::unordered_set<std::string> taken_;
};

std::string constant_node(const DraftConstant& constant, const Names& names, Placement& placement) {
  return message([&](pbf_writer& node) {
    node.add_string(NodeField::kOutput, names[constant.wire]);
    node.add_string(NodeField::kType, "Constant");
    pbf_writer value(node, NodeField::kAttribute);
    value.add_string(AttributeField::kName, "value");
    value.add_message(AttributeField::kTensor,
                      placement.header(constant.data, "") +
                          (placement.is_inline(constant.data) ? bytes_of(constant.data) : ""));
    set_type(value, AttributeType::kTensor);
  });
}

// The calls of one operator may decompose in several ways. Those are then overloads.
class Overloads {
 public:
  explicit Overloads(const Draft& draft) {
    for (const DraftNode& node : draft.nodes) {
      if (node.domain.empty()) continue;
      std::vector<std::string>& known = bodies_[{node.domain, node.type}];
      if (std::ranges::count(known, node.body) == 0) known.push_back(node.body);
    }
  }

  bool any() const {
    return std::ranges::any_of(bodies_, [](const auto& entry) { return entry.second.size() > 1; });
  }
  // Empty for the first.
  std::string of(const DraftNode& node) const {
    const std::vector<std::string>& known = bodies_.at({node.domain, node.type});
    return name(std::ranges::find(known, node.body) - known.begin());
  }

  void add_functions(pbf_writer& model) const {
    for (const auto& [op, bodies] : bodies_) {
      for (size_t i = 0; i < bodies.size(); ++i) {
        if (bodies[i].empty()) continue;
        std::string function = bodies[i];
        pbf_writer out(function);
        out.add_string(FunctionField::kName, op.second);
        out.add_string(FunctionField::kDomain, op.first);
        if (i > 0) out.add_string(FunctionField::kOverload, name(i));
        model.add_message(ModelField::kFunction, function);
      }
    }
  }

 private:
  static std::string name(size_t index) { return index > 0 ? text(index + 1) : ""; }

  std::map<std::pair<std::string, std::string>, std::vector<std::string>> bodies_;
};

void add_opsets(pbf_writer& out, uint32_t field, const Draft& draft) {
  std::set<std::string> domains{""};
  for (const DraftNode& node : draft.nodes) domains.insert(node.domain);
  for (const std::string& domain : domains) {
    pbf_writer opset(out, field);
    opset.add_string(OpsetField::kDomain, domain);
    opset.add_int64(OpsetField::kVersion, domain.empty() ? kOpset : 1);
  }
}

void add_nodes(pbf_writer& out, uint32_t field, const Draft& draft, const Names& names,
               Placement& placement) {
  for (const DraftConstant& constant : draft.constants) {
    if (constant.parameter.empty())
      out.add_message(field, constant_node(constant, names, placement));
  }
  const Overloads overloads(draft);
  for (int number = 0; const DraftNode& node : draft.nodes) {
    pbf_writer entry(out, field);
    for (const Wire input : node.inputs) entry.add_string(NodeField::kInput, names[input]);
    for (const Wire output : node.outputs) entry.add_string(NodeField::kOutput, names[output]);
    entry.add_string(NodeField::kName, text(node.site, '/', node.type, '_', number++));
    entry.add_string(NodeField::kType, node.type);
    for (const DraftAttribute& attribute : node.attributes)
      entry.add_message(NodeField::kAttribute, encoded(attribute));
    if (node.domain.empty()) continue;
    entry.add_string(NodeField::kDomain, node.domain);
    if (const std::string overload = overloads.of(node); !overload.empty())
      entry.add_string(NodeField::kOverload, overload);
  }
}

std::string graph_without_parameters(const Draft& draft, const Names& names, Placement& placement) {
  return message([&](pbf_writer& out) {
    add_nodes(out, GraphField::kNode, draft, names, placement);
    out.add_string(kGraphName, draft.name);
    for (const DraftPort& port : draft.inputs)
      out.add_message(GraphField::kInput, encoded(port, names[port.wire]));
    for (const DraftPort& port : draft.outputs)
      out.add_message(GraphField::kOutput, encoded(port, names[port.wire]));
  });
}

std::string model_without_graph(const Draft& draft) {
  return message([&](pbf_writer& out) {
    const Overloads overloads(draft);
    out.add_int64(ModelField::kIrVersion, overloads.any() ? kIrVersionWithOverloads : kIrVersion);
    out.add_string(kModelProducer, "opdock");
    if (!draft.note.empty()) out.add_string(kModelNote, draft.note);
    add_opsets(out, ModelField::kOpset, draft);
    overloads.add_functions(out);
  });
}

int64_t tensor_bytes(const Draft& draft) {
  int64_t bytes = 0;
  for (const DraftConstant& constant : draft.constants)
    bytes += std::min(size_in_bytes(constant.data), INT64_MAX - bytes);
  return bytes;
}

}  // namespace

void check_size(const Draft& draft) { require_fit(tensor_bytes(draft)); }

std::string encode_function_body(Draft body, const DraftAttributes& attributes) {
  separate_outputs(body);
  const Names names(body);
  Placement placement("");
  return message([&](pbf_writer& out) {
    for (const DraftPort& port : body.inputs)
      out.add_string(FunctionField::kInput, names[port.wire]);
    for (const DraftPort& port : body.outputs)
      out.add_string(FunctionField::kOutput, names[port.wire]);
    for (const DraftAttribute& attribute : attributes)
      out.add_string(FunctionField::kAttribute, attribute.name);
    add_nodes(out, FunctionField::kNode, body, names, placement);
    add_opsets(out, FunctionField::kOpset, body);
  });
}

void encode(Draft draft, std::optional<bool> is_external, const Format::Write& write) {
  separate_outputs(draft);
  const Names names(draft);
  if (tensor_bytes(draft) > INT64_MAX / 2) check_size(draft);  // no offset may overflow
  Placement placement(is_external.value_or(tensor_bytes(draft) > kMostInlineBytes) ? write.data_name
                                                                                   : "");
  const std::string graph = graph_without_parameters(draft, names, placement);
  int64_t graph_size = std::ssize(graph);
  std::vector<std::pair<std::string, Tensor>> initializers;
  for (const DraftConstant& constant : draft.constants) {
    if (constant.parameter.empty()) continue;
    const int64_t bytes = placement.is_inline(constant.data) ? size_in_bytes(constant.data) : 0;
    std::string header = placement.header(constant.data, names[constant.wire]);
    header.insert(0, field_header(GraphField::kInitializer, std::ssize(header) + bytes));
    graph_size += std::ssize(header) + bytes;
    initializers.emplace_back(std::move(header), constant.data);
  }
  const std::string head =
      model_without_graph(draft) + field_header(ModelField::kGraph, graph_size);
  require_fit(std::ssize(head) + graph_size);

  write(head);
  write(graph);
  for (const auto& [header, tensor] : initializers) {
    write(header);
    if (placement.is_inline(tensor)) write(bytes_of(tensor));
  }
  placement.write_data(write);
}

}  // namespace opdock::onnx::writer
