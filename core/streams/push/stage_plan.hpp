// A planned graph as a stream runs it: on bare addresses, with nothing counted, allocated or
// locked.
#pragma once

#include "core/plans/compiled.hpp"
#include "core/runtime/own_policy.hpp"

namespace opdock::core {

class StagePlan {
 public:
  // How the memory of one result relates to that of an argument.
  struct Alias {
    enum class Kind {
      kApart,
      kEnd,   // it is the end of the argument, so it must be there before that is read
      kSame,  // it replaces the argument
    };
    Kind kind = Kind::kApart;
    int argument = kNone;
  };

  // The graph's results are dense in the layouts that are wanted. Throws, naming the operator, if
  // one is not fit for a stream.
  StagePlan(Context& context, const Graph& graph, size_t argument_count, std::vector<Alias> aliases,
            std::span<const TensorRef> parameters, Folds& folds);

  // It cannot run then, until it gets others with the same descriptors. False if those do not suit
  // it.
  void drop_parameters();
  bool take_parameters(Context& context, std::span<const TensorRef> parameters, Folds& folds);

  int64_t constant_bytes() const;
  // Whether no elements of its operands can make a kernel fail.
  bool takes_any_elements() const;
  int64_t work_bytes() const { return work_bytes_; }
  size_t most_operands() const { return most_operands_; }
  double cost_ns() const { return cost_ns_; }
  bool is_real_time() const { return is_real_time_; }
  size_t kernel_count() const { return plan_->instructions.size(); }

  // `bases` has the address of the work memory, then those of the arguments, then of the results.
  // The host of `caller`, if there is one, may cancel between the kernels.
  void run(std::byte* const* bases, od_operand* operands, const Dispatcher& dispatcher,
           const Context* caller) const;

 private:
  class Builder;

  std::shared_ptr<const Compiled> compiled_;
  const Plan* plan_ = nullptr;
  std::vector<Alias> aliases_;
  int argument_count_;
  Constants constants_;
  std::vector<Launch> launches_;
  int64_t scratch_offset_ = 0;
  int64_t work_bytes_ = 0;
  size_t most_operands_ = 2;
  double cost_ns_ = 0;
  bool is_real_time_ = true;
};

// While it lives, the context plans for inference, with a stream's dispatcher.
class Planning {
 public:
  Planning(Context& context, std::shared_ptr<Dispatcher> dispatcher)
      : under_(context, std::move(dispatcher)),
        inferring_(context.training, false),
        paused_(context.recording, false) {}

 private:
  UnderDispatcher under_;
  Override<bool> inferring_;
  Override<bool> paused_;
};

// A node that gives `edge` in that layout, which costs nothing if its producer can write it so.
Node in_layout(Context& context, EdgeId edge, const Layout& layout,
               std::shared_ptr<const Site> site);

// Whether it says nothing about the model, so that no search may go on after it.
inline bool is_interruption(const Error& error) {
  return error.code() == OD_OUT_OF_MEMORY || error.code() == OD_CANCELLED;
}

// An error that names the node's operator and where it came from.
[[noreturn]] void refuse_node(const Site& site, std::string_view op, std::string_view why);

}  // namespace opdock::core
