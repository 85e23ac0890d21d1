#include "onnx/node_reader.hpp"

#include "onnx/errors.hpp"

namespace opdock::onnx {
namespace {

std::string_view name_of(AttributeType type) {
  constexpr std::array<std::string_view, 9> kNames{
      "of no type", "a float",          "an integer",         "a string",         "a tensor",
      "a graph",    "a list of floats", "a list of integers", "a list of strings"};
  const auto index = static_cast<size_t>(type);
  return index < kNames.size() ? kNames[index] : "of another type";
}

template <class T>
std::optional<T> member(const NodeAttribute* attribute, T NodeAttribute::*field) {
  return attribute != nullptr ? std::optional(attribute->*field) : std::nullopt;
}

}  // namespace

NodeReader::NodeReader(const Node& node, std::vector<Source>& inputs, int64_t opset,
                       const Weights& weights, const GraphCompiler& compile_graph)
    : node_(node),
      inputs_(inputs),
      opset_(opset),
      weights_(weights),
      compile_graph_(compile_graph),
      read_(node.attributes.size()) {}

const Tensor* NodeReader::constant(size_t input) const {
  if (input >= inputs_.size() || !inputs_[input].constant) return nullptr;
  const Tensor& tensor = inputs_[input].constant->tensor;
  const double bytes = static_cast<double>(tensor.elements()) * sizeof(int64_t);
  return weights_.allowance().take(Allowance::kFolding, bytes) ? &tensor : nullptr;
}

const NodeAttribute* NodeReader::find(std::string_view name, AttributeType type) {
  const NodeAttribute* found = nullptr;
  for (size_t i = 0; i < node_.attributes.size(); ++i) {
    if (node_.attributes[i].name != name) continue;
    if (found != nullptr) fail(OD_BAD_FILE, "attribute ", quote(name), " is given twice");
    found = &node_.attributes[i];
    read_[i] = true;
  }
  if (found != nullptr && !found->reference.empty()) {
    fail(OD_BAD_FILE, "attribute ", quote(name),
         " refers to a function's, but is outside any function");
  }
  if (found != nullptr && found->type != type) {
    fail(OD_BAD_FILE, "attribute ", quote(name), " must be ", name_of(type), ", but is ",
         name_of(found->type));
  }
  return found;
}

std::optional<int64_t> NodeReader::integer(std::string_view name) {
  return member(find(name, AttributeType::kInt), &NodeAttribute::integer);
}

std::optional<float> NodeReader::real(std::string_view name) {
  return member(find(name, AttributeType::kFloat), &NodeAttribute::real);
}

std::optional<std::string_view> NodeReader::string(std::string_view name) {
  return member(find(name, AttributeType::kString), &NodeAttribute::string);
}

std::optional<Shape> NodeReader::integers(std::string_view name) {
  return member(find(name, AttributeType::kInts), &NodeAttribute::integers);
}

std::optional<std::vector<float>> NodeReader::reals(std::string_view name) {
  return member(find(name, AttributeType::kFloats), &NodeAttribute::reals);
}

std::optional<std::vector<std::string_view>> NodeReader::strings(std::string_view name) {
  return member(find(name, AttributeType::kStrings), &NodeAttribute::strings);
}

std::optional<Tensor> NodeReader::tensor(std::string_view name) {
  const NodeAttribute* attribute = find(name, AttributeType::kTensor);
  if (attribute == nullptr) return std::nullopt;
  return within([&] { return text("attribute ", quote(name)); },
                [&] { return weights_.decode(attribute->tensor).tensor; });
}

bool NodeReader::flag(std::string_view name, bool fallback) {
  return integer(name).value_or(fallback ? 1 : 0) != 0;
}

int64_t NodeReader::required_integer(std::string_view name) {
  const std::optional<int64_t> value = integer(name);
  if (!value) fail(OD_BAD_FILE, "attribute ", quote(name), " is missing");
  return *value;
}

std::shared_ptr<const Subgraph> NodeReader::graph(std::string_view name) {
  const NodeAttribute* attribute = find(name, AttributeType::kGraph);
  if (attribute == nullptr || attribute->graphs.size() != 1) {
    fail(OD_BAD_FILE, "attribute ", quote(name), " is missing");
  }
  return within([&] { return name; }, [&] { return compile_graph_(attribute->graphs[0]); });
}

size_t NodeReader::choice(std::string_view name, std::initializer_list<std::string_view> choices) {
  const std::string_view given = string(name).value_or(*choices.begin());
  const auto* found = std::ranges::find(choices, given);
  if (found != choices.end()) return found - choices.begin();
  std::string list;
  for (const std::string_view known : choices) list += text(list.empty() ? "" : ", ", known);
  fail(OD_UNSUPPORTED, "attribute ", quote(name), " is ", quote(given), ", but must be one of ",
       list);
}

std::optional<float> NodeReader::seed() {
  const std::optional<float> seed = real("seed");
  has_seed_ = seed.has_value();
  return seed;
}

void NodeReader::insist(std::string_view name, int64_t value) {
  const int64_t given = integer(name).value_or(value);
  if (given != value) {
    fail(OD_UNSUPPORTED, "attribute ", quote(name), " is ", given, ", but only ", value,
         " is supported");
  }
}

void NodeReader::promote(std::string_view name, AttributeType type, size_t input, int64_t since) {
  if (opset_ >= since) return;
  if (node_.inputs.size() > input) {
    fail(OD_BAD_FILE, quote(name), " is an attribute in opset ", opset_, "; it is an input from ",
         since);
  }
  const NodeAttribute* attribute = find(name, type);
  if (attribute == nullptr) return;
  inputs_.resize(std::max(inputs_.size(), input + 1));
  inputs_[input].constant = std::make_shared<Datum>(Datum::constant(
      type == AttributeType::kInts ? array(attribute->integers) : scalar(attribute->real)));
}

void NodeReader::refuse_unread_attributes() const {
  for (size_t i = 0; i < read_.size(); ++i) {
    if (!read_[i] && !node_.attributes[i].is_internal()) {
      fail(OD_UNSUPPORTED, "attribute ", quote(node_.attributes[i].name),
           " is not supported in opset ", opset_);
    }
  }
}

}  // namespace opdock::onnx
