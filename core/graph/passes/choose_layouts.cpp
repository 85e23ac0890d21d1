// A beam search along the nodes. Two partial plans whose live edges have the same layouts have the
// same future, so only the cheaper is kept: for chains and residual blocks the search is exact.
#include "core/eager/call.hpp"
#include "core/graph/appending.hpp"
#include "core/graph/passes/options.hpp"
#include "core/graph/passes/passes.hpp"
#include "core/memory/room.hpp"
#include "registry/route.hpp"

namespace opdock::core {
namespace {

constexpr size_t kBeamWidth = 8;
// With more edges than this in dispute the best plan is taken, which bounds the work for each node.
constexpr size_t kMostOpenEdges = 24;

using OpenEdge = std::pair<EdgeId, DescriptorRef>;

struct Partial {
  double cost_ns = 0;
  std::vector<OpenEdge> open{};  // the live edges on which the beam disagrees, alike in order
  int last_choice = kNone;
};

struct Choice {
  int previous;
  std::vector<DescriptorRef> outputs;
  std::optional<Room> room;
};

bool same_layout(const OpenEdge& a, const OpenEdge& b) { return a.second->equals(*b.second); }

class Search {
 public:
  Search(Context& context, Graph& graph, bool looks_ahead)
      : context_(context),
        graph_(graph),
        width_(looks_ahead ? kBeamWidth : 1),
        foresees_placing_(looks_ahead &&
                          context.dispatcher().policy().runs(registry::Pass::kPlaceConcats)),
        options_(context),
        producers_(graph.producers()),
        uses_(graph.uses()),
        remaining_uses_(uses_),
        appends_(graph.nodes.size(), kNone) {}

  // A concat may append if its first operand is a view of an argument that an earlier concat made,
  // and the caller gets a view of its result.
  void find_appends(Inputs arguments) {
    std::vector<EdgeId> base(graph_.edges.size());
    std::iota(base.begin(), base.end(), 0);
    for (const Node& node : graph_.nodes) {
      if (node.op->has_flag(OD_OP_VIEW)) {
        for (const EdgeId output : node.outputs) base[output] = base[node.inputs[0]];
      }
    }
    for (const EdgeId result : graph_.results) {
      const int index = producers_[base[result]];
      if (index == kNone || graph_.nodes[index].op != context_.runtime().ops().concat) continue;
      const Edge& first = graph_.edges[base[graph_.nodes[index].inputs[0]]];
      if (first.source != Edge::Source::kArgument || first.index >= std::ssize(arguments)) continue;
      graph_.appendable_arguments.push_back(first.index);
      graph_.nodes[index].appends_to = first.index;
      if (const Room* room = room_of(*arguments[first.index])) appends_[index] = room->axis;
    }
  }

  bool run() {
    std::vector<Partial> beam(1);
    choices_.reserve(graph_.nodes.size());
    for (size_t index = 0; index < graph_.nodes.size(); ++index) {
      const Node& node = graph_.nodes[index];
      for (const EdgeId input : node.inputs) --remaining_uses_[input];
      std::vector<Partial> next;
      for (const Partial& partial : beam) extend(partial, index, next);
      if (next.empty()) return false;
      beam = pruned(std::move(next));
    }
    int choice = beam[0].last_choice;
    for (auto node = graph_.nodes.rbegin(); node != graph_.nodes.rend(); ++node) {
      for (size_t i = 0; i < node->outputs.size(); ++i)
        graph_.edges[node->outputs[i]].desc = choices_[choice].outputs[i];
      node->room = choices_[choice].room;
      choice = choices_[choice].previous;
    }
    return true;
  }

 private:
  std::vector<Option> view_options(const Node& node, NodeCall& call, double cost_ns) {
    const registry::Inference inference = call.infer(context_);
    if (inference.gives_views()) {
      Option option{.results = {}, .cost_ns = cost_ns};
      for (const auto& result : inference.results()) option.results.push_back(result.desc);
      return {option};
    }
    if (!is_only_a_view(context_, *node.op)) return options_.of(call.get());
    const DescriptorRef input = call.get().inputs[0];
    if (input->is_plain() || context_.dispatcher().policy().reorder == registry::Permission::kError)
      return {};
    const DescriptorRef plain = Descriptor::make(Desc::plain(*input), input->device()->processor());
    call.set_input(0, *plain);
    return view_options(
        node, call,
        estimate_ns(registry::sketch_route(input, plain, false), context_.dispatcher().machine()));
  }

  std::optional<Room> room_to_append(size_t index, const NodeCall& call) const {
    if (appends_[index] == kNone) return std::nullopt;
    const Node& node = graph_.nodes[index];
    return planned_room(graph_, node, *call.get().inputs[0], graph_.desc(node.outputs[0]),
                        appends_[index]);
  }

  // Whether place_concats is likely to have `edge` written straight into `window`.
  bool lies_in(EdgeId edge, const Descriptor& desc, const Descriptor& window) const {
    if (producers_[edge] == kNone) return false;
    const auto& producer = *graph_.nodes[producers_[edge]].op;
    if (producer.has_flag(OD_OP_VIEW)) return false;
    return window.equals(desc) || (uses_[edge] == 1 && !producer.has_flag(OD_OP_MOVES_DATA) &&
                                   desc.is_dense(window.layout()));
  }

  // The fraction of a concat's result that would still be copied.
  double copied_share(const Node& concat, std::span<const Descriptor* const> inputs,
                      const Room& result) const {
    const int axis = result.axis;
    if (result.whole->is_opaque() || result.whole->is_empty()) return 1;
    int64_t start = 0;
    int64_t copied = 0;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const int64_t extent = inputs[i]->extent(axis);
      if (start % result.whole->block(axis) != 0) return 1;
      if (!lies_in(concat.inputs[i], *inputs[i], *window_desc(result, extent))) copied += extent;
      start += extent;
    }
    return static_cast<double>(copied) / static_cast<double>(start);
  }

  // A concat costs only what placing it leaves to do, which depends on the layout.
  void discount_concat(const Node& concat, NodeCall& call, std::vector<Option>& options) const {
    const auto axis = static_cast<int>(canonical(call.infer(context_), "axis").as.integer);
    for (Option& option : options) {
      const double copied = copied_share(concat, call.get().inputs, {axis, option.results[0]});
      option.cost_ns -= (1 - copied) * option.kernel_ns;
    }
  }

  void extend(const Partial& partial, size_t index, std::vector<Partial>& next) {
    const Node& node = graph_.nodes[index];
    NodeCall call(graph_, node);
    for (size_t i = 0; i < node.inputs.size() && !partial.open.empty(); ++i) {
      const auto open = std::ranges::find(partial.open, node.inputs[i], &OpenEdge::first);
      if (open != partial.open.end()) call.set_input(i, *open->second);
    }
    const std::optional<Room> room = room_to_append(index, call);
    const DescriptorRef window = room ? window_desc(*room, room->mark) : nullptr;
    if (room) call.require(*window);

    std::vector<Option> options;
    if (node.wanted_layout && call.get().inputs[0]->is_dense(*node.wanted_layout)) {
      options.push_back({{call.get().inputs[0]}});
    } else {
      options =
          node.op->has_flag(OD_OP_VIEW) ? view_options(node, call, 0) : options_.of(call.get());
    }
    if (foresees_placing_ && node.op == context_.runtime().ops().concat && !room) {
      discount_concat(node, call, options);
    }
    for (Option& option : options) {
      Partial longer{partial.cost_ns + option.cost_ns, partial.open,
                     static_cast<int>(choices_.size())};
      for (size_t i = 0; i < node.outputs.size(); ++i)
        longer.open.emplace_back(node.outputs[i], option.results[i]);
      std::erase_if(longer.open,
                    [&](const OpenEdge& open) { return remaining_uses_[open.first] == 0; });
      choices_.push_back({partial.last_choice, std::move(option.results), room});
      next.push_back(std::move(longer));
    }
  }

  std::vector<Partial> pruned(std::vector<Partial> all) {
    std::ranges::stable_sort(all, {}, &Partial::cost_ns);
    const size_t width = all[0].open.size() > kMostOpenEdges ? 1 : width_;
    std::vector<Partial> beam;
    for (Partial& partial : all) {
      const auto is_same = [&](const Partial& kept) {
        return std::ranges::equal(kept.open, partial.open, same_layout);
      };
      if (beam.size() < width && std::ranges::none_of(beam, is_same))
        beam.push_back(std::move(partial));
    }
    // An edge on which all agree is settled in the graph itself.
    for (size_t i = beam[0].open.size(); i-- > 0;) {
      const OpenEdge open = beam[0].open[i];
      if (std::ranges::all_of(
              beam, [&](const Partial& other) { return same_layout(other.open[i], open); })) {
        graph_.edges[open.first].desc = open.second;
        for (Partial& partial : beam) partial.open.erase(partial.open.begin() + i);
      }
    }
    return beam;
  }

  Context& context_;
  Graph& graph_;
  size_t width_;
  bool foresees_placing_;
  OptionCache options_;
  std::vector<int> producers_;
  std::vector<int> uses_;
  std::vector<int> remaining_uses_;
  std::vector<int> appends_;  // for each node, the axis along which its first operand has room
  std::vector<Choice> choices_;
};

}  // namespace

bool choose_layouts(Context& context, Graph& graph, Inputs arguments, bool looks_ahead) {
  Search search(context, graph, looks_ahead);
  search.find_appends(arguments);
  return search.run();
}

}  // namespace opdock::core
