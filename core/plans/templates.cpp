#include "core/plans/templates.hpp"

#include "core/memory/room.hpp"
#include "registry/limits.hpp"

namespace opdock::core {
namespace {

// Each try that fails has cost part of a binding.
constexpr int kMostTries = 4;

bool same_elements(const Tensor& a, const Tensor& b) {
  if (!a.desc().equals(b.desc())) return false;
  if (&a.storage() == &b.storage() && a.offset() == b.offset()) return true;
  const Descriptor& desc = a.desc();
  return desc.is_empty() ||
         (a.device().is_host() && !a.storage().is_exposed() && !b.storage().is_exposed() &&
          std::memcmp(a.data() + desc.span_begin(), b.data() + desc.span_begin(),
                      desc.span_bytes()) == 0);
}

// An axis that is empty or has one index asks for other kernels and layouts than a longer one.
bool same_kind(const Descriptor& a, const Descriptor& b) {
  const auto kind = [](int64_t extent) { return std::min<int64_t>(extent, 2); };
  return std::ranges::equal(a.shape(), b.shape(), {}, kind, kind) && in_same_layout(a, b);
}

bool same_role(const Edge& a, const Edge& b) {
  if (a.source != b.source || a.index != b.index || a.desc->dtype() != b.desc->dtype() ||
      a.desc->rank() != b.desc->rank() || a.desc->device() != b.desc->device()) {
    return false;
  }
  return a.source == Edge::Source::kNode ||
         (a.is_constant == b.is_constant &&
          (a.source != Edge::Source::kParameter || a.desc->equals(*b.desc)));
}

bool same_place(const Node& a, const Node& b) {
  return a.op == b.op && a.inputs == b.inputs && a.outputs == b.outputs &&
         a.wanted_layout == b.wanted_layout && a.site->block == b.site->block &&
         a.site->label == b.site->label && a.site->scope == b.site->scope;
}

// Training resumes from a checkpoint to the same bits, so there a plan follows from its own size
// alone, and not from the size that happened to come first.
bool may_be_open(const Occasion& occasion) {
  const Context& context = occasion.context;
  return !context.training && !context.recording &&
         !context.dispatcher().policy().has_rule_on_sizes();
}

}  // namespace

Template::Template(const Occasion& occasion, const Differences* differences,
                   std::shared_ptr<const Constants>& constants)
    : traced_(occasion.instance.traced()), attributes_(occasion.instance.attributes()) {
  Context& context = occasion.context;
  count(context.counters().templates);
  for (const Tensor* argument : occasion.arguments)
    arguments_.push_back({&argument->desc(), room_axis_of(*argument)});

  Graph graph = occasion.instance.to_graph();
  open_ = {std::vector<bool>(graph.nodes.size()), std::vector<bool>(graph.literals.size())};
  if (differences != nullptr) open_ = *differences;
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    if (open_.attributes[index]) graph.nodes[index].origin = static_cast<int>(index);
  }
  // Edges come in the order of their literals.
  for (int next = static_cast<int>(arguments_.size()); Edge & edge : graph.edges) {
    if (edge.source != Edge::Source::kLiteral || !open_.literals[edge.index]) continue;
    graph.literals[edge.index].reset();
    edge = {edge.desc, Edge::Source::kArgument, next++};
  }
  graph.find_constants();

  folded_ = std::make_shared<Folded>();
  folded_->parameters.assign(occasion.parameters.begin(), occasion.parameters.end());
  folded_->checked_at = context.runtime().block_epoch();
  compiled_.emplace(
      context, std::move(graph), occasion.arguments.first(arguments_.size() - occasion.live_count),
      occasion.parameters, occasion.folds, folded_->constants, differences != nullptr);
  constants = {folded_, &folded_->constants};
}

bool Template::differs_in_node(const Instance& instance, size_t node) const {
  return !registry::same_attributes(attributes_[node], instance.attributes()[node]);
}

bool Template::differs_in_literal(const Instance& instance, size_t literal) const {
  return !same_elements(*traced_->graph.literals[literal],
                        *instance.traced()->graph.literals[literal]);
}

bool Template::is_made_for(const Occasion& occasion) const {
  for (size_t i = 0; i < arguments_.size(); ++i) {
    if (!arguments_[i].desc->equals(occasion.arguments[i]->desc())) return false;
  }
  for (const int i : compiled_->appendable_arguments()) {
    if (arguments_[i].room_axis != room_axis_of(*occasion.arguments[i])) return false;
  }
  for (size_t node = 0; node < open_.attributes.size(); ++node) {
    if (differs_in_node(occasion.instance, node)) return false;
  }
  for (size_t literal = 0; literal < open_.literals.size(); ++literal) {
    if (differs_in_literal(occasion.instance, literal)) return false;
  }
  return true;
}

bool Template::may_serve(const Occasion& occasion) const {
  if (!compiled_->is_open()) return false;
  for (size_t i = 0; i < arguments_.size(); ++i) {
    if (!same_kind(*arguments_[i].desc, occasion.arguments[i]->desc())) return false;
  }
  if (occasion.instance.traced() == traced_) return true;  // it is open wherever that has a size
  for (size_t node = 0; node < open_.attributes.size(); ++node) {
    if (!open_.attributes[node] && differs_in_node(occasion.instance, node)) return false;
  }
  for (size_t literal = 0; literal < open_.literals.size(); ++literal) {
    if (!open_.literals[literal] && differs_in_literal(occasion.instance, literal)) return false;
  }
  return true;
}

bool Template::note_differences(const Occasion& occasion, Differences& differences) const {
  bool differs = false;
  for (size_t i = 0; i < arguments_.size(); ++i) {
    differs = differs || !std::ranges::equal(arguments_[i].desc->shape(),
                                             occasion.arguments[i]->desc().shape());
  }
  for (size_t node = 0; node < open_.attributes.size(); ++node) {
    if (differs_in_node(occasion.instance, node)) differences.attributes[node] = differs = true;
  }
  for (size_t literal = 0; literal < open_.literals.size(); ++literal) {
    if (differs_in_literal(occasion.instance, literal)) differences.literals[literal] = true;
  }
  return differs;
}

std::vector<TensorRef> Template::open_literals(const Graph& graph) const {
  std::vector<TensorRef> literals;
  for (size_t i = 0; i < open_.literals.size(); ++i) {
    if (open_.literals[i]) literals.push_back(graph.literals[i]);
  }
  return literals;
}

std::shared_ptr<const Constants> Template::constants(Context& context,
                                                     std::span<const TensorRef> parameters,
                                                     Folds& folds) const {
  const uint64_t epoch = context.runtime().block_epoch();
  std::unique_lock lock(mutex_);
  std::shared_ptr<Folded> folded = folded_;
  lock.unlock();
  if (!folded || !std::ranges::equal(folded->parameters, parameters)) {
    if (!compiled_->suits(context, parameters)) return nullptr;
    folded = std::make_shared<Folded>();
    folded->parameters.assign(parameters.begin(), parameters.end());
    folded->constants = compiled_->constants_for(context, parameters, folds);
    std::shared_ptr<Folded> old = folded;  // it goes after the lock, since that may call the host
    const std::lock_guard again(mutex_);
    folded_.swap(old);
  }
  if (folded->checked_at != epoch) {
    if (!compiled_->is_intact(folded->constants) || has_exposed_literal(traced_->graph))
      return nullptr;
    folded->checked_at = epoch;
  }
  return {folded, &folded->constants};
}

void Template::forget_constants_unless_of(std::span<const TensorRef> parameters) const {
  std::shared_ptr<Folded> old;
  const std::lock_guard lock(mutex_);
  if (folded_ && !std::ranges::equal(folded_->parameters, parameters)) folded_.swap(old);
}

int64_t Binding::bytes() const {
  constexpr int64_t kInstructionBytes = 1024;
  int64_t total = kInstructionBytes;
  for (const TensorRef& literal : literals) total += literal->desc().span_bytes();
  if (!plan) return total;
  total += std::ssize(plan->buffers) * int64_t{sizeof(Buffer)};
  for (const Instruction& instruction : plan->instructions)
    total += kInstructionBytes + instruction.selection->prepared_bytes;
  return total;
}

void Binding::run_with_literals(Context& context, Inputs arguments, Outputs results) const {
  Few<Tensor*, 16> all(arguments.begin(), arguments.end());
  for (const TensorRef& literal : literals) all.push_back(literal.get());
  source->compiled().run(context, plan.get(), *constants, span_of(all), results);
}

Templates::Templates(std::shared_ptr<const TracedGraph> first)
    : first_(std::move(first)),
      differences_{std::vector<bool>(first_->graph.nodes.size()),
                   std::vector<bool>(first_->graph.literals.size())} {}

bool Templates::takes(const Graph& graph) const {
  const Graph& first = first_->graph;
  return first.results == graph.results &&
         std::ranges::equal(first.edges, graph.edges, same_role) &&
         std::ranges::equal(first.nodes, graph.nodes, same_place);
}

std::vector<Templates::TemplateRef> Templates::latest_first() const {
  const std::lock_guard lock(mutex_);
  return templates_;
}

Binding Templates::bind(const Occasion& occasion) {
  Context& context = occasion.context;
  context.announce_long_work();
  count(context.counters().bindings);
  Binding binding;
  const auto takes_plan = [&](const TemplateRef& source, std::shared_ptr<const Plan> plan) {
    binding.source = source;
    binding.plan = std::move(plan);
    binding.constants = source->constants(context, occasion.parameters, occasion.folds);
    binding.literals = source->open_literals(occasion.instance.traced()->graph);
    return binding.constants != nullptr;
  };

  const std::vector<TemplateRef> known = latest_first();
  for (const TemplateRef& source : known) {
    if (source->is_made_for(occasion) && takes_plan(source, source->compiled().plan()))
      return binding;
  }
  for (int tries = 0; const TemplateRef& source : known) {
    if (!source->may_serve(occasion)) continue;
    auto plan = source->compiled().plan_at(context, occasion.instance, occasion.arguments);
    if (plan && takes_plan(source, std::move(plan))) return binding;
    if (++tries == kMostTries) break;
  }
  return make(occasion, known);
}

// Unless sizes are known to vary, the first is planned exactly.
Binding Templates::make(const Occasion& occasion, std::span<const TemplateRef> others) {
  const TracedGraph& traced = *occasion.instance.traced();
  std::unique_lock lock(mutex_);
  Template::Differences differences = differences_;
  lock.unlock();
  bool is_open = occasion.context.sizes_vary || traced.follows_cut;
  if (!others.empty()) is_open = others[0]->note_differences(occasion, differences) || is_open;
  for (size_t index = 0; index < traced.graph.nodes.size(); ++index) {
    if (traced.graph.nodes[index].is_open()) differences.attributes[index] = true;
  }
  Binding binding;
  binding.source = std::make_shared<Template>(
      occasion, is_open && may_be_open(occasion) ? &differences : nullptr, binding.constants);
  binding.plan = binding.source->compiled().plan();
  binding.literals = binding.source->open_literals(traced.graph);

  TemplateRef oldest;  // it goes after the lock
  const std::lock_guard again(mutex_);
  differences_ = std::move(differences);
  templates_.insert(templates_.begin(), binding.source);
  if (templates_.size() > registry::kMaxCachedTemplates) {
    oldest = std::move(templates_.back());
    templates_.pop_back();
  }
  return binding;
}

void Templates::forget_constants_unless_of(std::span<const TensorRef> parameters) const {
  for (const TemplateRef& source : latest_first()) source->forget_constants_unless_of(parameters);
}

}  // namespace opdock::core
