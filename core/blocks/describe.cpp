#include "core/blocks/describe.hpp"

#include "core/memory/leaves.hpp"

namespace opdock::core {
namespace {

using Names = std::vector<std::string>;

DescriptorRef plain(const Descriptor& desc) {
  return Descriptor::make(Desc::plain(desc), desc.device());
}

// One for each tensor in `values`, depth first.
void add_names(std::span<const od_value> values, const std::string& stem, bool is_nested,
               Names& names) {
  for (size_t i = 0; i < values.size(); ++i) {
    const od_value& value = values[i];
    std::string name = is_nested || values.size() > 1 ? text(stem, '_', i) : stem;
    if (value.key != nullptr) name = is_nested ? text(stem, '_', value.key) : value.key;
    if (value.kind == OD_TENSOR) names.push_back(name);
    if (is_container(value.kind))
      add_names({value.as.items, static_cast<size_t>(value.count)}, name, true, names);
  }
}

Names names_of(const Ports& ports) {
  Names names;
  for (const Port& port : ports.list()) names.push_back(port.name);
  return names;
}

Names input_names(const Block& block, std::span<const od_value> arguments) {
  if (!block.inputs().empty()) return names_of(block.inputs());
  const auto positional = static_cast<size_t>(
      std::ranges::find_if(arguments, [](const od_value& value) { return value.key != nullptr; }) -
      arguments.begin());
  Names names;
  add_names(arguments.first(positional), "input", false, names);
  add_names(arguments.subspan(positional), "input", false, names);
  return names;
}

Names output_names(const Block& block, const od_value& result) {
  Names names;
  add_names(is_container(result.kind)
                ? std::span(result.as.items, static_cast<size_t>(result.count))
                : std::span(&result, 1),
            "output", false, names);
  return block.outputs().list().size() == names.size() ? names_of(block.outputs()) : names;
}

// Numbers the edges that are used, in the order of their first use.
class Description {
 public:
  Description(Context& context, const Capture& capture)
      : context_(context), capture_(capture), ids_(capture.graph.edges.size(), kNone) {}

  Value ports(const Names& names, const EdgeIds& edges) {
    Value list = Value::list();
    for (size_t i = 0; i < edges.size(); ++i)
      list.push_back(Value::map({named("name", names[i]), named("tensor", id_of(edges[i]))}));
    return list;
  }

  Value nodes() {
    Value list = Value::list();
    for (const Node& node : capture_.graph.nodes) list.push_back(describe(node));
    return list;
  }

  Value take_tensors() { return std::move(tensors_); }
  Value take_sizes() { return std::move(sizes_); }

 private:
  Value describe(const Node& node) {
    const NodeCall call(capture_.graph, node);
    const registry::Inference inference = call.infer(context_);
    Value attributes = Value::map();
    for (const od_value& attribute : inference.attributes())
      attributes.push_back(Value(od_get_api(), attribute));
    Value dtypes = Value::list();
    for (size_t i = 0; i < node.inputs.size(); ++i)
      dtypes.push_back(name_of(inference.input_dtype(i)));
    Value entry = Value::map({named("op", node.op->name), named("inputs", ids_of(node.inputs)),
                              named("outputs", ids_of(node.outputs)),
                              named("input_dtypes", std::move(dtypes)),
                              named("attributes", std::move(attributes)),
                              named("block", node.site->block), named("label", node.site->label)});
    if (node.is_open()) add_sizes(node, entry);
    return entry;
  }

  // A traced size has its place among the attributes as they were given.
  void add_sizes(const Node& node, Value& entry) {
    Value uses = Value::list();
    for (const auto& [attribute, element, size] : node.sizes) {
      uses.push_back(Value::map({named("attribute", node.attributes[attribute].key()),
                                 named("element", element), named("size", id_of_size(size))}));
    }
    entry.push_back(named("given", Value::map(node.attributes)));
    entry.push_back(named("sizes", std::move(uses)));
  }

  // Without recursion, since a loop in forward may make a long chain.
  int64_t id_of_size(SizeId wanted) {
    std::set<SizeId> missing;
    for (std::vector<SizeId> open{wanted}; !open.empty();) {
      const SizeId size = open.back();
      open.pop_back();
      if (size == kNone || size_ids_.contains(size) || !missing.insert(size).second) continue;
      open.insert(open.end(), {capture_.sizes[size].a.id, capture_.sizes[size].b.id});
    }
    const auto operand = [&](const SizeRef& size) {
      return size.id == kNone ? Value(size.value) : Value::map({named("size", size_ids_[size.id])});
    };
    for (const SizeId size : missing) {
      const SizeTerm& term = capture_.sizes[size];
      size_ids_[size] = std::ssize(sizes_.items());
      sizes_.push_back(
          term.kind == SizeTerm::Kind::kExtent
              ? Value::map({named("tensor", id_of(term.edge)), named("axis", term.index)})
              : Value::map({named("op", int64_t{term.op}), named("a", operand(term.a)),
                            named("b", operand(term.b))}));
    }
    return size_ids_[wanted];
  }

  Shape ids_of(const EdgeIds& edges) {
    Shape ids;
    for (const EdgeId edge : edges) ids.push_back(id_of(edge));
    return ids;
  }

  int64_t id_of(EdgeId id) {
    if (ids_[id] != kNone) return ids_[id];
    const Edge& edge = capture_.graph.edges[id];
    ids_[id] = std::ssize(tensors_.items());
    Value data;
    Value path;
    if (edge.source == Edge::Source::kLiteral) {
      data = opdock::Tensor::retained(od_get_api(), capture_.graph.literals[edge.index].get());
      if (const std::string& name = capture_.literal_names[edge.index]; !name.empty()) {
        // A parameter that two blocks share has an edge for each.
        const auto [first, is_new] = parameters_.try_emplace(name, ids_[id]);
        if (!is_new) return ids_[id] = first->second;
        path = name;
      }
    }
    tensors_.push_back(
        Value::map({named("dtype", name_of(edge.desc->dtype())), named("shape", edge.desc->shape()),
                    named("data", std::move(data)), named("parameter", std::move(path))}));
    return ids_[id];
  }

  Context& context_;
  const Capture& capture_;
  std::vector<int64_t> ids_;
  std::map<std::string, int64_t> parameters_;
  Value tensors_ = Value::list();
  std::map<SizeId, int64_t> size_ids_;
  Value sizes_ = Value::list();
};

}  // namespace

Value describe_trace(Context& context, Block& block, std::span<const od_value> arguments,
                     const Capture::Options& options) {
  Few<od_value> bound;
  if (!block.inputs().empty()) {
    bound = block.inputs().bind(arguments);
    arguments = span_of(bound);
  }
  const Leaves leaves(arguments);
  std::vector<DescriptorRef> stand_ins;
  for (const Tensor* tensor : leaves.tensors()) stand_ins.push_back(plain(tensor->desc()));
  Capture captured = capture(context, block, arguments, stand_ins, options);

  EdgeIds inputs(stand_ins.size());
  for (EdgeId id = 0; id < std::ssize(captured.graph.edges); ++id) {
    Edge& edge = captured.graph.edges[id];
    edge.desc = plain(*edge.desc);  // so that no attribute depends on a layout
    if (edge.source == Edge::Source::kArgument) inputs[edge.index] = id;
  }
  Description description(context, captured);
  Value graph = Value::map();
  graph.push_back(named("inputs", description.ports(input_names(block, arguments), inputs)));
  graph.push_back(named("nodes", description.nodes()));
  graph.push_back(named("outputs", description.ports(output_names(block, captured.result.get()),
                                                     captured.graph.results)));
  graph.push_back(named("tensors", description.take_tensors()));
  if (options.follows_sizes) {
    graph.push_back(named("sizes", description.take_sizes()));
    graph.push_back(named("holds_at_any_size", captured.holds_at_any_size));
  }
  return graph;
}

}  // namespace opdock::core
