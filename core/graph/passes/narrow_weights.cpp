// A product with few rows takes as long as reading its weights does.
#include <map>

#include "core/graph/evaluate.hpp"
#include "core/graph/exactness.hpp"
#include "core/graph/passes/idioms.hpp"
#include "core/graph/passes/passes.hpp"

namespace opdock::core {
namespace {

using registry::Precision;

// Smaller weights stay in a cache, where widening them only costs time. The rows have no say, so
// that a prompt and a token share one packing.
constexpr int64_t kLeastNarrowedElements = 1 << 16;
constexpr int64_t kNibbleBlock = 32;

class WeightNarrower : IdiomFinder {
 public:
  WeightNarrower(Context& context, Graph& graph, std::span<const TensorRef> parameters)
      : IdiomFinder(context, graph), parameters_(parameters) {}

  void run() {
    old_ = std::exchange(graph_.nodes, {});
    for (Node node : old_) {
      const size_t first = graph_.nodes.size();
      if (std::optional<Node> narrow = narrowed(node)) {
        narrow->outputs = node.outputs;
        node = std::move(*narrow);
      } else {
        graph_.nodes.resize(first);
      }
      graph_.nodes.push_back(std::move(node));
    }
  }

 private:
  std::optional<Node> narrowed(const Node& node) {
    if (node.is("matmul") && has_large_weight(node, 1)) return narrowed_product(node);
    if (node.is("conv")) return narrowed_convolution(node);
    if (node.is("gather") && has_large_weight(node, 0)) return narrowed_lookup(node);
    return std::nullopt;
  }

  bool has_large_weight(const Node& node, int operand) const {
    const Edge& edge = graph_.edges[node.inputs[operand]];
    const Descriptor& weight = *edge.desc;
    return edge.is_constant && !graph_.edges[node.outputs[0]].is_constant && weight.rank() == 2 &&
           weight.elements() >= kLeastNarrowedElements && is_float(weight.dtype()) &&
           graph_.desc(node.outputs[0]).dtype() == DType::kFloat32;
  }

  // To look at a device's weights would take a download of each.
  std::optional<DType> exact_dtype_of(EdgeId weight) const {
    if (!graph_.desc(weight).device()->is_host()) return std::nullopt;
    return exact_16_bit_dtype(
        *evaluate_constants(context_, graph_, old_, parameters_, {weight})[weight]);
  }

  // What a matrix is the transpose of, or kNone.
  EdgeId transposed_in(EdgeId matrix) const {
    const int producer = producers_[matrix];
    if (producer == kNone || !old_[producer].is("transpose")) return kNone;
    const registry::Inference inference = NodeCall(graph_, old_[producer]).infer(context_);
    const od_value& axes = canonical(inference, "axes");
    return axes.kind == OD_NONE || axes.as.integers[0] % 2 != 0 ? old_[producer].inputs[0] : kNone;
  }

  EdgeId emit_cast(const Node& user, EdgeId x, DType dtype) {
    if (const auto known = casts_.find(x); known != casts_.end()) return known->second;
    return emit_for(user, "cast", {x}, {named("dtype", int64_t{raw(dtype)})});
  }

  EdgeId emit_rounding(const Node& user, EdgeId x) {
    return emit_for(user, "cast", {x}, {named("dtype", int64_t{OD_BFLOAT16})});
  }

  void note_exact(EdgeId weight, EdgeId cast) {
    if (casts_.emplace(weight, cast).second) graph_.narrowed.emplace_back(weight, cast);
  }

  // It takes no less time, but lets the wide table go. Rounding it would save neither.
  std::optional<Node> narrowed_lookup(const Node& gather) {
    const EdgeId table = gather.inputs[0];
    const std::optional<DType> exact = exact_dtype_of(table);
    if (!exact || gather.is_open()) return std::nullopt;
    const EdgeId narrow = emit_cast(gather, table, *exact);
    const Node rows = node_for(gather, "gather", {narrow, gather.inputs[1]}, gather.attributes);
    if (!may_replace(gather, rows)) return std::nullopt;
    note_exact(table, narrow);
    return node_for(gather, "cast", {graph_.emit(context_, rows)},
                    {named("dtype", int64_t{OD_FLOAT32})});
  }

  std::optional<Node> narrowed_product(const Node& product) {
    const registry::Policy& policy = context_.dispatcher().policy();
    const Precision asked = std::max(policy.weights, policy.compute);
    // The weight as it lies, which a lookup may share.
    const EdgeId by_rows = transposed_in(product.inputs[1]);
    const EdgeId weight = by_rows != kNone ? by_rows : product.inputs[1];
    const auto rows_of = [&](EdgeId matrix) {
      return by_rows != kNone ? matrix : emit_for(product, "transpose", {matrix});
    };
    Node fresh = node_for(product, "quantized_matmul", {product.inputs[0]});
    EdgeId exact_cast = kNone;
    if (asked >= Precision::kInt8) {
      // No later layer evens out the errors of the last.
      if (asked == Precision::kInt4 &&
          graph_.desc(product.inputs[1]).extent(0) % kNibbleBlock == 0 &&
          std::ranges::count(graph_.results, product.outputs[0]) == 0)
        fresh.attributes = {named("bits", 4), named("block", kNibbleBlock)};
      emit_for(product, "quantize_rows", {rows_of(weight)}, fresh.attributes);
      std::ranges::copy(graph_.nodes.back().outputs, std::back_inserter(fresh.inputs));
      if (policy.compute == Precision::kInt8) fresh.attributes.push_back(named("compute", "int8"));
    } else {
      const DType own = graph_.desc(weight).dtype();
      std::optional<DType> exact = own == DType::kFloat32 ? exact_dtype_of(weight) : own;
      if (policy.compute == Precision::kBFloat16) {
        fresh.attributes = {named("compute", "bfloat16")};
        if (exact != DType::kBFloat16) exact.reset();
      }
      if (!exact && asked == Precision::kExact) return std::nullopt;
      const EdgeId narrow = exact == own ? weight
                            : exact      ? emit_cast(product, weight, *exact)
                                         : emit_rounding(product, weight);
      if (exact && exact != own) exact_cast = narrow;
      fresh.inputs.push_back(rows_of(narrow));
    }
    if (!may_replace(product, fresh)) return std::nullopt;
    if (exact_cast != kNone) note_exact(weight, exact_cast);
    return fresh;
  }

  // A convolution reads each weight many times, so only narrower arithmetic can speed it up.
  std::optional<Node> narrowed_convolution(const Node& conv) {
    const auto is_constant = [&](EdgeId edge) { return graph_.edges[edge].is_constant; };
    if (context_.dispatcher().policy().compute == Precision::kExact || conv.is_open() ||
        is_constant(conv.inputs[0]) ||
        !std::all_of(conv.inputs.begin() + 1, conv.inputs.end(), is_constant) ||
        graph_.desc(conv.outputs[0]).dtype() != DType::kFloat32) {
      return std::nullopt;
    }
    const EdgeId weight = emit_rounding(conv, conv.inputs[1]);
    Node fresh = node_for(conv, "quantized_conv", {conv.inputs[0], weight}, conv.attributes);
    fresh.attributes.push_back(named("compute", "bfloat16"));
    if (!has_kernel(conv) || !may_replace(conv, fresh) || kernel_ns(fresh) >= kernel_ns(conv))
      return std::nullopt;
    if (conv.inputs.size() < 3) return fresh;
    return bias_added(conv, graph_.emit(context_, std::move(fresh)));
  }

  std::vector<Node> old_;
  std::map<EdgeId, EdgeId> casts_;  // the exact ones
  std::span<const TensorRef> parameters_;
};

}  // namespace

void narrow_weights(Context& context, Graph& graph, std::span<const TensorRef> parameters) {
  WeightNarrower(context, graph, parameters).run();
}

}  // namespace opdock::core
