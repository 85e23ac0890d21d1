// A plan has two halves. The template is what the passes decide: fusion, layouts, kernels and
// packed weights. The binding is one size's extents, offsets and prepared kernels.
#pragma once

#include "core/plans/compiled.hpp"

namespace opdock::core {

// What a call brings to a template.
struct Occasion {
  Context& context;
  const Instance& instance;
  Inputs arguments;
  size_t live_count;  // so many of the last are parameters, which no concat appends to
  std::span<const TensorRef> parameters;
  Folds& folds;
};

// Thread-safe.
class Template {
 public:
  // Where traces of one structure differ. An open template takes those anew at each size.
  struct Differences {
    std::vector<bool> attributes;  // of each node
    std::vector<bool> literals;
  };

  // It is open if there are `differences`.
  Template(const Occasion& occasion, const Differences* differences,
           std::shared_ptr<const Constants>& constants);

  const Compiled& compiled() const { return *compiled_; }

  // Whether the passes would see just what they saw for this one.
  bool is_made_for(const Occasion& occasion) const;
  // Whether it is open, the graph differs only where it is, and no size differs in kind.
  bool may_serve(const Occasion& occasion) const;
  // Adds to them. Returns whether any size differs, too.
  bool note_differences(const Occasion& occasion, Differences& differences) const;

  // The literals that it takes as further arguments.
  std::vector<TensorRef> open_literals(const Graph& graph) const;

  // Null if it does not hold for these parameters, or the host has got the address of a constant.
  std::shared_ptr<const Constants> constants(Context& context,
                                             std::span<const TensorRef> parameters,
                                             Folds& folds) const;
  void forget_constants_unless_of(std::span<const TensorRef> parameters) const;

 private:
  struct Argument {
    DescriptorRef desc;
    int room_axis;
  };
  struct Folded {
    std::vector<TensorRef> parameters;
    Constants constants;
    std::atomic<uint64_t> checked_at{0};  // the runtime's block epoch
  };

  bool differs_in_node(const Instance& instance, size_t node) const;
  bool differs_in_literal(const Instance& instance, size_t literal) const;

  std::shared_ptr<const TracedGraph> traced_;
  AttributeTable attributes_;
  std::vector<Argument> arguments_;
  Differences open_;
  std::optional<Compiled> compiled_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<Folded> folded_;
};

struct Binding {
  // Null results are made; otherwise all are written into.
  [[gnu::always_inline]] void run(Context& context, Inputs arguments, Outputs results) const {
    if (!literals.empty()) return run_with_literals(context, arguments, results);
    source->compiled().run(context, plan.get(), *constants, arguments, results);
  }
  // About how much memory it holds that its template does not.
  int64_t bytes() const;

  std::shared_ptr<const Template> source;
  std::shared_ptr<const Plan> plan;  // null if the nodes run as eager calls
  std::shared_ptr<const Constants> constants;
  std::vector<TensorRef> literals;

 private:
  void run_with_literals(Context& context, Inputs arguments, Outputs results) const;
};

// The templates for all traces that have one structure. Thread-safe.
class Templates {
 public:
  explicit Templates(std::shared_ptr<const TracedGraph> first);

  // Whether it differs from the first only in extents, attributes and the elements of literals.
  bool takes(const Graph& graph) const;
  // It runs the passes only if no template serves.
  Binding bind(const Occasion& occasion);
  void forget_constants_unless_of(std::span<const TensorRef> parameters) const;

 private:
  using TemplateRef = std::shared_ptr<const Template>;

  std::vector<TemplateRef> latest_first() const;
  Binding make(const Occasion& occasion, std::span<const TemplateRef> others);

  std::shared_ptr<const TracedGraph> first_;
  mutable std::mutex mutex_;
  std::vector<TemplateRef> templates_;
  Template::Differences differences_;
};

}  // namespace opdock::core
