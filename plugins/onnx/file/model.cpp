#include "onnx/file/model.hpp"

#include "onnx/errors.hpp"
#include "onnx/file/message.hpp"

namespace opdock::onnx {
namespace {

// Graphs nest through attributes, and each level takes stack.
constexpr int kDeepestGraph = 32;

constexpr int64_t kMostNodes = 1 << 20;
// Two bytes of a file make a struct of two hundred, so its size alone is no bound.
constexpr int64_t kMostParts = 1 << 22;
// They are searched one by one.
constexpr size_t kMostAttributes = 256;

// What the file has held so far.
class Tally {
 public:
  void add_node() {
    if (++nodes_ > kMostNodes) fail(OD_UNSUPPORTED, "there are more than ", kMostNodes, " nodes");
  }
  void add_part() {
    if (++parts_ > kMostParts) {
      fail(OD_UNSUPPORTED, "there are more than ", kMostParts,
           " attributes, initializers, inputs, outputs, graphs and functions");
    }
  }
  // As the one after `earlier` others of a node or a function.
  void add_attribute(size_t earlier) {
    if (earlier >= kMostAttributes) {
      fail(OD_UNSUPPORTED, "a node or function has more than ", kMostAttributes, " attributes");
    }
    add_part();
  }

 private:
  int64_t nodes_ = 0;
  int64_t parts_ = 0;
};

Graph parse_graph(std::string_view bytes, int depth, Tally& tally);

std::string_view canonical_domain(std::string_view domain) {
  return domain == "ai.onnx" ? "" : domain;
}

StoredTensor parse_tensor(std::string_view bytes) {
  StoredTensor tensor{{}, bytes};
  Message message("tensor", bytes);
  message.for_each([&](uint32_t field) {
    if (field == TensorField::kName) tensor.name = message.name();
  });
  return tensor;
}

NodeAttribute parse_attribute(std::string_view bytes, int depth, Tally& tally) {
  using Field = AttributeField;
  NodeAttribute attribute;
  Message message("attribute", bytes);
  message.for_each([&](uint32_t field) {
    if (field == Field::kName) attribute.name = message.name();
    if (field == Field::kType) attribute.type = static_cast<AttributeType>(message.integer());
    if (field == Field::kInt) attribute.integer = message.integer();
    if (field == Field::kFloat) attribute.real = message.real();
    if (field == Field::kString) attribute.string = message.bytes();
    if (field == Field::kInts) message.append_to(attribute.integers);
    if (field == Field::kFloats) message.append_to(attribute.reals);
    if (field == Field::kStrings) attribute.strings.push_back(message.bytes());
    if (field == Field::kTensor) attribute.tensor = parse_tensor(message.bytes());
    if (field == Field::kGraph || field == Field::kGraphs) {
      attribute.graphs.push_back(parse_graph(message.bytes(), depth + 1, tally));
    }
    if (field == Field::kReference) attribute.reference = message.name();
  });
  return attribute;
}

Node parse_node(std::string_view bytes, int depth, Tally& tally) {
  tally.add_node();
  Node node;
  Message message("node", bytes);
  const auto read = [&] {
    message.for_each([&](uint32_t field) {
      if (field == NodeField::kInput) node.inputs.push_back(message.name());
      if (field == NodeField::kOutput) node.outputs.push_back(message.name());
      if (field == NodeField::kName) node.name = message.name();
      if (field == NodeField::kType) node.type = message.name();
      if (field == NodeField::kDomain) node.domain = canonical_domain(message.name());
      if (field == NodeField::kOverload) node.overload = message.name();
      if (field == NodeField::kAttribute) {
        tally.add_attribute(node.attributes.size());
        node.attributes.push_back(parse_attribute(message.bytes(), depth, tally));
      }
    });
    if (node.type.empty()) fail(OD_BAD_FILE, "it names no operator");
  };
  // Only the outermost node is named, so that the message stays short at any depth.
  depth == 0 ? within([&] { return node.description(); }, read) : read();
  for (auto* names : {&node.inputs, &node.outputs}) {
    while (!names->empty() && names->back().empty()) names->pop_back();
  }
  return node;
}

void parse_shape(std::string_view bytes, ValueInfo& info) {
  Shape& shape = info.shape.emplace();
  info.axes.clear();
  Message message("shape", bytes);
  message.for_each([&](uint32_t field) {
    if (field != ShapeField::kDimension) return;
    int64_t extent = OD_UNKNOWN;
    std::string_view& name = info.axes.emplace_back();
    Message dimension("dimension", message.bytes());
    dimension.for_each([&](uint32_t inner) {
      if (inner == DimensionField::kValue) extent = dimension.integer();
      if (inner == DimensionField::kName) name = dimension.bytes();
    });
    shape.push_back(extent < 0 ? OD_UNKNOWN : extent);
  });
}

void parse_type(std::string_view bytes, ValueInfo& info) {
  Message message("type", bytes);
  message.for_each([&](uint32_t field) {
    if (field == TypeField::kDenotation) return;
    info.is_tensor = field == TypeField::kTensor;
    if (!info.is_tensor) return;
    Message tensor("tensor type", message.bytes());
    tensor.for_each([&](uint32_t inner) {
      if (inner == TensorTypeField::kElement) info.element_type = tensor.integer();
      if (inner == TensorTypeField::kShape) parse_shape(tensor.bytes(), info);
    });
  });
}

ValueInfo parse_value_info(std::string_view bytes) {
  ValueInfo info;
  Message message("input or output", bytes);
  message.for_each([&](uint32_t field) {
    if (field == ValueInfoField::kName) info.name = message.name();
    if (field == ValueInfoField::kType) parse_type(message.bytes(), info);
  });
  return info;
}

Graph parse_graph(std::string_view bytes, int depth, Tally& tally) {
  tally.add_part();
  if (depth > kDeepestGraph) {
    fail(OD_BAD_FILE, "graphs are nested more than ", kDeepestGraph, " deep");
  }
  using Field = GraphField;
  Graph graph;
  graph.encoded = bytes;
  Message message("graph", bytes);
  message.for_each([&](uint32_t field) {
    if (field == Field::kNode) graph.nodes.push_back(parse_node(message.bytes(), depth, tally));
    if (field == Field::kInitializer || field == Field::kInput || field == Field::kOutput)
      tally.add_part();
    if (field == Field::kInitializer) graph.initializers.push_back(parse_tensor(message.bytes()));
    if (field == Field::kInput) graph.inputs.push_back(parse_value_info(message.bytes()));
    if (field == Field::kOutput) graph.outputs.push_back(parse_value_info(message.bytes()));
    if (field == Field::kSparseInitializer) {
      fail(OD_UNSUPPORTED, "sparse initializers are not supported");
    }
  });
  return graph;
}

void parse_opset(std::string_view bytes, std::optional<int64_t>& opset) {
  std::string_view domain;
  int64_t version = 0;
  Message message("opset", bytes);
  message.for_each([&](uint32_t field) {
    if (field == OpsetField::kDomain) domain = canonical_domain(message.name());
    if (field == OpsetField::kVersion) version = message.integer();
  });
  if (domain.empty()) opset = std::max(version, opset.value_or(version));
}

Function parse_function(std::string_view bytes, Tally& tally) {
  tally.add_part();
  using Field = FunctionField;
  Function function;
  Graph& body = function.body;
  Message message("function", bytes);
  message.for_each([&](uint32_t field) {
    if (field == Field::kName) function.name = message.name();
    if (field == Field::kDomain) function.domain = canonical_domain(message.name());
    if (field == Field::kOverload) function.overload = message.name();
    if (field == Field::kOpset) parse_opset(message.bytes(), function.opset);
    if (field == Field::kInput || field == Field::kOutput) tally.add_part();
    if (field == Field::kAttribute || field == Field::kDefault)
      tally.add_attribute(function.attributes.size() + function.defaults.size());
    if (field == Field::kAttribute) function.attributes.push_back(message.name());
    if (field == Field::kDefault)
      function.defaults.push_back(parse_attribute(message.bytes(), 0, tally));
    if (field == Field::kInput) body.inputs.emplace_back().name = message.name();
    if (field == Field::kOutput) body.outputs.emplace_back().name = message.name();
    if (field == Field::kNode) body.nodes.push_back(parse_node(message.bytes(), 0, tally));
  });
  return function;
}

// Those in a function, or handed to one, are decoded wherever it is inlined.
void mark_tensors_decoded_once(Graph& graph) {
  for (StoredTensor& stored : graph.initializers) stored.is_decoded_once = true;
  for (Node& node : graph.nodes) {
    for (NodeAttribute& attribute : node.attributes) {
      attribute.tensor.is_decoded_once = node.type == "Constant" && node.domain.empty();
      for (Graph& nested : attribute.graphs) mark_tensors_decoded_once(nested);
    }
  }
}

}  // namespace

std::string Node::description() const {
  const std::string kind = text(printable(type), type.empty() ? "node" : " node");
  if (label().empty()) return text("an unnamed ", kind);
  return name.empty() ? text("the ", kind, " that gives ", quote(label()))
                      : text(kind, ' ', quote(name));
}

std::vector<ValueInfo> inner_values(const Graph& graph) {
  std::vector<ValueInfo> values;
  Tally tally;
  Message message("graph", graph.encoded);
  message.for_each([&](uint32_t field) {
    if (field != GraphField::kValueInfo) return;
    tally.add_part();
    values.push_back(parse_value_info(message.bytes()));
  });
  return values;
}

Model parse_model(std::string_view bytes) {
  Model model;
  Tally tally;
  int graphs = 0;
  Message message("file", bytes);
  message.for_each([&](uint32_t field) {
    if (field == ModelField::kOpset) parse_opset(message.bytes(), model.opset);
    if (field == ModelField::kFunction)
      model.functions.push_back(parse_function(message.bytes(), tally));
    if (field == ModelField::kGraph) {
      model.graph = parse_graph(message.bytes(), 0, tally);
      ++graphs;
    }
  });
  if (graphs != 1) fail(OD_BAD_FILE, "the file holds ", graphs, " graphs; an ONNX model has one");
  mark_tensors_decoded_once(model.graph);
  return model;
}

}  // namespace opdock::onnx
