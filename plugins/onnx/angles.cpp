#include "onnx/angles.hpp"

#include "onnx/ops/families.hpp"
#include "onnx/ops/parts.hpp"
#include "onnx/order.hpp"

namespace opdock::onnx {
namespace {

Step slope_step(NodeReader& node, const char* op) {
  return [divide = div_step(node, op)](NodeCall& io) {
    const Tensor& y = io.tensor(0);
    const Tensor& x = io.tensor(1);
    if (!is_float(x.dtype())) return divide(io);
    io.give(y / where(equal(abs(x) + abs(y), 0), 1, x));
  };
}

constexpr Mapping kSlope{"Div", kOldestOpset, {2}, slope_step, "divide"};
constexpr Mapping kAbove{"Greater", kOldestOpset, {2}, comparison_step, "greater_equal"};

}  // namespace

std::unordered_map<const Node*, const Mapping*> find_angles(const Graph& graph) {
  if (std::ranges::count(graph.nodes, "Atan", &Node::type) == 0) return {};
  std::unordered_map<std::string_view, const Node*> makers;
  std::unordered_map<std::string_view, int> uses;
  for (const ValueInfo& output : graph.outputs) ++uses[output.name];
  for (const Node& node : graph.nodes) {
    for (const std::string_view name : reads_of(node)) ++uses[name];
    if (node.domain.empty() && node.outputs.size() == 1) makers[node.outputs[0]] = &node;
  }
  const auto operand = [&](const Node* node, size_t index, std::string_view type) -> const Node* {
    if (node == nullptr || index >= node->inputs.size()) return nullptr;
    const Node* maker = makers[node->inputs[index]];
    return maker != nullptr && maker->type == type && !maker->inputs.empty() ? maker : nullptr;
  };
  std::unordered_map<const Node*, const Mapping*> found;
  for (const Node& node : graph.nodes) {
    if (node.type != "Where") continue;
    const Node* above = operand(&node, 0, "Greater");
    const Node* angle = operand(operand(&node, 1, "Add"), 0, "Atan");
    const Node* slope = operand(angle, 0, "Div");
    if (above != nullptr && slope != nullptr && above->inputs[0] == slope->inputs[0] &&
        angle == operand(operand(&node, 2, "Sub"), 0, "Atan") && uses[above->outputs[0]] == 1 &&
        uses[slope->outputs[0]] == 1) {
      found.insert({{above, &kAbove}, {slope, &kSlope}});
    }
  }
  return found;
}

}  // namespace opdock::onnx
