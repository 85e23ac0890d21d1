// From a traced graph to something that runs.
#pragma once

#include "core/graph/guard.hpp"
#include "core/graph/program.hpp"

namespace opdock::core {

// Immutable, and shared by threads.
class Compiled {
 public:
  // What follows from the parameters: a program's bound buffers, or else the constant edges.
  using Constants = std::vector<TensorRef>;

  // Plans the graph for arguments like these, and narrows `guard` to what the plan relies on.
  Compiled(Context& context, Graph graph, Inputs arguments, std::span<const TensorRef> parameters,
           Guard& guard, Constants& constants);

  // For other parameters with the same descriptors; none if the plan does not fit them after all.
  std::optional<Constants> constants_for(Context& context,
                                         std::span<const TensorRef> parameters) const;

  // False once the host has the address of a constant, such as one that it got as a result.
  bool is_intact(const Constants& constants) const;

  // Null results are made; otherwise all are written into.
  [[gnu::always_inline]] void run(Context& context, const Constants& constants, Inputs arguments,
                                  Outputs results) const {
    if (!results.empty() && results[0]) check_fit(results);
    program_ ? core::run(context, *program_, constants, arguments, results)
             : interpret(context, constants, arguments, results);
  }

  size_t result_count() const { return graph_.results.size(); }

 private:
  void check_fit(Outputs outputs) const;
  EdgeValues fold(Context& context, std::span<const TensorRef> parameters) const;
  static std::shared_ptr<const Program> plan(Context& context, Graph graph, Inputs arguments,
                                             Guard& guard);
  void interpret(Context& context, const Constants& constants, Inputs arguments,
                 Outputs results) const;

  Graph graph_;
  // Without one, the nodes run as eager calls: where one decomposes or leaves the device.
  std::shared_ptr<const Program> program_;
};

}  // namespace opdock::core
