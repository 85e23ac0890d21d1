#include "simd/fusion/epilogues.hpp"

#include "simd/gemm/epilogue.hpp"

namespace opdock::simd {

Shape steps_of(const Fusion& fusion, std::span<const int32_t> nodes, std::vector<int32_t> values) {
  Shape attribute;
  for (const int32_t index : nodes) {
    const GraphNode node = fusion.node(index);
    Step step{find_step(function_name(node))};
    std::ranges::transform(node.input_edges(), step.values.begin(), [&](int32_t edge) {
      return static_cast<int>(std::ranges::find(values, edge) - values.begin());
    });
    step.append_to(attribute);
    values.push_back(node.output_edge());
  }
  return attribute;
}

void for_each_epilogue(const common::Matcher& matcher, const Claim& head, int32_t from,
                       const std::function<bool(const DescView& operand)>& takes,
                       const std::function<void(Claim claim, int32_t last)>& visit,
                       const char* attribute) {
  std::vector<int32_t> nodes;
  std::vector<int32_t> operands{matcher.node(from).output_edge()};
  const auto offer = [&](int32_t last) {
    Claim claim = head;
    claim.nodes.insert(claim.nodes.end(), nodes.begin(), nodes.end());
    claim.inputs.insert(claim.inputs.end(), operands.begin() + 1, operands.end());
    claim.attributes.push_back(named(attribute, steps_of(matcher.fusion(), nodes, operands)));
    visit(std::move(claim), last);
  };
  offer(from);
  matcher.follow(from, [&](int32_t index) {
    const GraphNode node = matcher.node(index);
    if (nodes.size() == Epilogue::kMostSteps || find_step(node.op()) == nullptr) return false;
    for (int i = 0; i < node.input_count(); ++i) {
      const int32_t edge = node.input_edges()[i];
      if (std::ranges::count(nodes, matcher.fusion().edge(edge).producer) > 0 ||
          std::ranges::count(operands, edge) > 0) {
        continue;
      }
      if (operands.size() > Epilogue::kMostOperands || !takes(node.input(i))) return false;
      operands.push_back(edge);
    }
    nodes.push_back(index);
    offer(index);
    return true;
  });
}

}  // namespace opdock::simd
