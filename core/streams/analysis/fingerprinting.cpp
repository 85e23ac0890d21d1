#include "core/streams/analysis/fingerprinting.hpp"

#include <bit>
#include <cmath>

#include "core/eager/numbers.hpp"
#include "core/streams/analysis/parameter_book.hpp"

namespace opdock::core {
namespace {

// The same on every machine and in every process, which std::hash need not be.
uint64_t digest(std::span<const std::byte> bytes) {
  uint64_t hash = bytes.size();
  for (size_t at = 0; at < bytes.size(); at += sizeof(uint64_t)) {
    uint64_t word = 0;
    std::memcpy(&word, &bytes[at], std::min(sizeof(word), bytes.size() - at));
    hash = registry::mix(hash, word);
  }
  return hash;
}

uint64_t digest(std::string_view string) { return digest(std::as_bytes(std::span(string))); }

struct Checksum {
  void add(uint64_t word) { print.exact = registry::mix(print.exact, word); }

  void add(const Value& attribute) {
    add(digest(attribute.key()));
    if (attribute.kind() == OD_FLAG) add(attribute.flag() ? 1 : 0);
    if (attribute.kind() == OD_INT) add(static_cast<uint64_t>(attribute.integer()));
    if (attribute.kind() == OD_FLOAT) add(std::bit_cast<uint64_t>(attribute.real()));
    if (attribute.kind() == OD_STRING) add(digest(attribute.string()));
    if (attribute.kind() == OD_INTS) add(digest(std::as_bytes(Ints(attribute.ints()))));
    if (attribute.kind() == OD_FLOATS) add(digest(std::as_bytes(Reals(attribute.reals()))));
  }

  void add_literal(Context& context, Tensor& literal, bool is_parameter) {
    const Numbers numbers(context, literal);
    add(digest(std::as_bytes(literal.desc().shape())));
    if (is_parameter) return add(digest(numbers.bytes()));
    const DType dtype = literal.desc().dtype();
    const double rounding = !is_float(dtype) ? 0 : size_of(dtype) == 2 ? 1e-2 : 1e-5;
    for (int64_t i = 0, size = numbers.size(); i < size; ++i) {
      weighting = registry::mix(weighting, i);
      if (!std::isfinite(numbers[i])) continue;
      const double term = std::asinh(numbers[i]);  // so that no large constant drowns the others
      print.constants += term * static_cast<double>(static_cast<int64_t>(weighting)) * 0x1p-63;
      print.variance += std::pow(rounding * std::min(std::abs(term), 1.0), 2);
    }
  }

  Fingerprint print;
  uint64_t weighting = 1;
};

}  // namespace

Fingerprint fingerprint_of(Context& context, const StreamRequest& request, const Printed& printed) {
  const Graph& graph = printed.graph;
  const std::vector<TimedNode>& timed = printed.timed;
  Checksum sum{{.fixed_inputs = digest(request.fixed_inputs())}};
  // Edges are numbered as they are met, since their ids count dead nodes too.
  std::vector<int> numbers(graph.edges.size());
  int count = 0;
  const auto add_edge = [&](EdgeId id) {
    const Edge& edge = graph.edges[id];
    if (numbers[id] == 0) {
      numbers[id] = ++count;
      sum.add(raw(edge.desc->dtype()));
      if (edge.source == Edge::Source::kArgument) sum.add(edge.index);
      if (edge.source == Edge::Source::kLiteral) {
        sum.add_literal(context, *graph.literals[edge.index],
                        !parameter_name(graph, printed.literal_names, id).empty());
      }
    }
    sum.add(numbers[id]);
  };
  for (const StreamRequest::Input& input : request.signals()) sum.add(input.signal->axis);
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const Node& node = graph.nodes[i];
    sum.add(digest(node.op->name));
    for (const Value& attribute : (timed.empty() ? node : timed[i].node).attributes)
      sum.add(attribute);
    if (!timed.empty()) {
      const Timing& timing = timed[i].timing;
      sum.add(Value(Shape{timing.stride, timing.span, timing.before, timing.after}));
    }
    std::ranges::for_each(node.inputs, add_edge);
    std::ranges::for_each(node.outputs, add_edge);
  }
  std::ranges::for_each(graph.results, add_edge);
  return sum.print;
}

}  // namespace opdock::core
