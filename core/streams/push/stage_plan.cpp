#include "core/streams/push/stage_plan.hpp"

#include "registry/offers.hpp"
#include "registry/selector.hpp"

namespace opdock::core {
namespace {

using Kind = Buffer::Kind;

// With its share of finding its operands in their rings.
constexpr double kLaunchNs = 100;

struct PushDriver {
  Address address(int base) const { return {bases[base], 0}; }

  void run(const Launch& launch, const od_frame& frame) const {
    if (caller != nullptr) caller->stop_if_cancelled();
    const Selection& selection = *launch.selection;
    if (od_error* error = selection.kernel->run(selection.prepared.get(), &frame)) {
      const Site& site = *launch.instruction->site;
      registry::rethrow(
          od_get_api(), error,
          text(site.label.empty() ? site.block : site.label, ": ", selection.op().name));
    }
  }

  std::byte* const* bases;
  const Context* caller;
};

// The planner gives no reason, but the dispatcher does for a single call.
[[noreturn]] void explain_missing_plan(Context& context, const Graph& graph) {
  for (const Node& node : graph.nodes) {
    if (node.op->has_flag(OD_OP_VIEW) || graph.edges[node.outputs[0]].is_constant) continue;
    try {
      const SelectionRef selection = context.select(NodeCall(graph, node).get());
      if (selection->how == Selection::How::kDecomposition)
        fail(OD_UNSUPPORTED, "no kernel takes it in the layout of a stream");
    } catch (const Error& error) {
      if (is_interruption(error)) throw;
      refuse_node(*node.site, node.op->name, error.what());
    }
  }
  fail(OD_UNSUPPORTED, "it has no plan on the CPU under this policy");
}

}  // namespace

// Gives each buffer of the plan its base, and adds the moves that the results need.
class StagePlan::Builder {
 public:
  explicit Builder(StagePlan& plan)
      : stage_(plan),
        plan_(*plan.plan_),
        aliases_(plan.aliases_),
        first_result_(1 + plan.argument_count_),
        end_(std::ssize(plan_.instructions)),
        homes_(plan_.buffers.size()),
        moves_(end_ + 1) {
    plan.work_bytes_ = plan_.arena_bytes;
  }

  void build() {
    std::vector<bool> is_direct(aliases_.size());
    for (size_t i = 0; i < aliases_.size(); ++i) is_direct[i] = place_directly(i);
    for (const int id : plan_.result_buffers) {
      if (!homes_[id]) homes_[id] = work(plan_.buffers[id].bytes);
    }
    std::vector<size_t> moved;
    for (size_t i = 0; i < aliases_.size(); ++i) {
      if (!is_direct[i]) moved.push_back(i);
    }
    // Those that read a window come first, since they decide when its end must be there.
    std::ranges::stable_sort(moved, std::greater(), [&](size_t i) { return windows_behind(i); });
    for (const size_t i : moved) add_move(i);
    for (int64_t i = 0; i <= end_; ++i) {
      std::ranges::move(moves_[i], std::back_inserter(stage_.launches_));
      if (i == end_) break;
      const Instruction& instruction = plan_.instructions[i];
      Launch& launch =
          stage_.launches_.emplace_back(Launch{&instruction, instruction.selection.get()});
      for (const Place& place : instruction.operands) launch.operands.push_back(at(place));
    }
    stage_.scratch_offset_ = work(plan_.scratch_bytes).fixed.offset;
  }

 private:
  BasedOperand work(int64_t bytes) {
    const int64_t offset = Allocator::aligned(stage_.work_bytes_);
    stage_.work_bytes_ = Allocator::end_of(offset, bytes);
    return {{nullptr, nullptr, offset}, 0};
  }

  BasedOperand at(const Place& place) const {
    const Buffer& buffer = plan_.buffers[place.buffer];
    BasedOperand operand =
        homes_[place.buffer].value_or(BasedOperand{{nullptr, nullptr, buffer.offset}, 0});
    if (buffer.kind == Kind::kArgument) operand = {{}, 1 + buffer.index};
    if (buffer.kind == Kind::kConstant)
      operand = {stage_.constants_.tensors[buffer.index]->operand(), BasedOperand::kFixed};
    operand.fixed.desc = place.desc->get();
    operand.fixed.offset += place.offset;
    return operand;
  }

  bool is_in_argument(const Place& place, int argument) const {
    const Buffer& buffer = plan_.buffers[place.buffer];
    return buffer.kind == Kind::kArgument && buffer.index == argument;
  }

  // The first instruction from `start` on with such an operand; the end if there is none.
  template <class Test>
  int64_t first_with(int64_t start, const Test& test) const {
    while (start < end_ && std::ranges::none_of(plan_.instructions[start].operands, test)) ++start;
    return start;
  }

  bool place_directly(size_t result) {
    const Place& place = plan_.results[result];
    const Buffer& buffer = plan_.buffers[place.buffer];
    if (buffer.kind != Kind::kResult || homes_[place.buffer] ||
        place.desc->span_bytes() != buffer.bytes) {
      return false;
    }
    const Alias alias = aliases_[result];
    const int64_t first_write =
        first_with(0, [&](const Place& other) { return other.buffer == place.buffer; });
    if (alias.kind == Alias::Kind::kSame && first_with(first_write, [&](const Place& other) {
                                              return is_in_argument(other, alias.argument);
                                            }) < end_) {
      return false;
    }
    homes_[place.buffer] = {{}, first_result_ + static_cast<int>(result)};
    return true;
  }

  // How many windows it has passed through as a mere view, as in a chain of delays.
  int windows_behind(size_t result) const {
    for (size_t i = 0; i < aliases_.size(); ++i) {
      if (aliases_[i].kind == Alias::Kind::kEnd &&
          is_in_argument(plan_.results[result], aliases_[i].argument))
        return 1 + windows_behind(i);
    }
    return 0;
  }

  // Before which instruction an argument is first read, by that or by a move.
  int64_t first_read(int argument) const {
    const int64_t last =
        first_with(0, [&](const Place& place) { return is_in_argument(place, argument); });
    const auto reads = [&](const Launch& move) { return move.operands[0].base == 1 + argument; };
    int64_t when = 0;
    while (when < last && std::ranges::none_of(moves_[when], reads)) ++when;
    return when;
  }

  void add_move(size_t result) {
    const Place& place = plan_.results[result];
    const Alias alias = aliases_[result];
    BasedOperand source = at(place);
    const auto is_overwritten = [&](const Alias& other) {
      return other.kind == Alias::Kind::kSame && is_in_argument(place, other.argument);
    };
    if (std::ranges::any_of(aliases_, is_overwritten)) {
      BasedOperand spare = work(place.desc->span_bytes());
      spare.fixed.desc = source.fixed.desc;
      stage_.launches_.push_back({.operands = {std::exchange(source, spare), spare}});
    }
    const int64_t when = alias.kind == Alias::Kind::kEnd ? first_read(alias.argument) : end_;
    const BasedOperand target{{source.fixed.desc, nullptr, 0},
                              first_result_ + static_cast<int>(result)};
    moves_[when].insert(moves_[when].begin(), {.operands = {source, target}});
  }

  StagePlan& stage_;
  const Plan& plan_;
  std::span<const Alias> aliases_;
  int first_result_;
  int64_t end_;
  std::vector<std::optional<BasedOperand>> homes_;  // of the buffers that hold results
  std::vector<std::vector<Launch>> moves_;          // before each instruction, and after the last
};

StagePlan::StagePlan(Context& context, const Graph& graph, size_t argument_count,
                     std::vector<Alias> aliases, std::span<const TensorRef> parameters,
                     Folds& folds)
    : aliases_(std::move(aliases)), argument_count_(static_cast<int>(argument_count)) {
  for (const Node& node : graph.nodes) {
    if (!node.is_pure()) refuse_node(*node.site, node.op->name, "it is random or has effects");
  }
  compiled_ =
      std::make_shared<const Compiled>(context, graph, Inputs(), parameters, folds, constants_);
  plan_ = compiled_->plan().get();
  if (plan_ == nullptr) explain_missing_plan(context, graph);
  if (!plan_->device->is_host())
    fail(OD_UNSUPPORTED, "a stream runs on the CPU, not on ", plan_->device->name);
  for (const Instruction& instruction : plan_->instructions) {
    const Selection& selection = *instruction.selection;
    cost_ns_ += kLaunchNs + selection.cost_ns;
    if ((selection.flags & OD_OFFER_REAL_TIME) != 0) continue;
    is_real_time_ = false;
    if (context.dispatcher().wants_real_time()) {
      refuse_node(*instruction.site, selection.op().name,
                  text("its kernel, ", registry::full_name(*selection.kernel),
                       ", is not safe for real time; the host may waive that"));
    }
  }
  most_operands_ = std::max(most_operands_, plan_->most_operands);
  Builder(*this).build();
}

void StagePlan::drop_parameters() {
  constants_ = {};
  launches_.clear();
}

bool StagePlan::take_parameters(Context& context, std::span<const TensorRef> parameters,
                                Folds& folds) {
  if (!compiled_->suits(context, parameters)) return false;
  constants_ = compiled_->constants_for(context, parameters, folds);
  Builder(*this).build();
  return true;
}

int64_t StagePlan::constant_bytes() const {
  int64_t bytes = 0;
  for (const TensorRef& constant : constants_.tensors) bytes += constant->desc().span_bytes();
  return bytes;
}

// An index may be out of range.
bool StagePlan::takes_any_elements() const {
  return std::ranges::all_of(plan_->instructions, [&](const Instruction& instruction) {
    const std::string_view op = instruction.selection->op().name;
    return (op != "gather" && op != "scatter") ||
           plan_->buffers[instruction.operands[1].buffer].kind == Kind::kConstant;
  });
}

void StagePlan::run(std::byte* const* bases, od_operand* operands, const Dispatcher& dispatcher,
                    const Context* caller) const {
  execute(launches_, empty_frame(dispatcher, bases[0] + scratch_offset_, nullptr), operands,
          PushDriver{bases, caller});
}

Node in_layout(Context& context, EdgeId edge, const Layout& layout,
               std::shared_ptr<const Site> site) {
  return {.op = context.runtime().ops().copy,
          .inputs = {edge},
          .attributes = {named("layout", layout.rank() > 0 ? layout.tag() : "plain")},
          .site = std::move(site),
          .wanted_layout = layout};
}

void refuse_node(const Site& site, std::string_view op, std::string_view why) {
  fail(OD_UNSUPPORTED, site.label.empty() ? site.block : site.label, ": ", op, ": ", why);
}

}  // namespace opdock::core
