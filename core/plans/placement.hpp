// Where the buffers of a plan are during one call.
#pragma once

#include "core/plans/plan.hpp"

namespace opdock::core {

class Placement {
 public:
  struct Spot {
    Storage* storage;  // null for a temporary of a plan that has no arena
    int64_t offset;
  };

  // Without `outputs`, the results get new storage, or room that an append claims.
  Placement(Context& context, const Plan& plan, std::span<const TensorRef> constants,
            Inputs arguments, Outputs outputs);

  Spot spot(int id) const {
    const Buffer& buffer = plan_.buffers[id];
    if (buffer.kind == Buffer::Kind::kTemporary) return {arena_, buffer.offset};
    if (buffer.kind == Buffer::Kind::kArgument) return spot_of(*arguments_[buffer.index]);
    if (buffer.kind == Buffer::Kind::kConstant) return spot_of(*constants_[buffer.index]);
    return {results_[buffer.index].storage.get(), results_[buffer.index].offset};
  }
  Address address(int id) const {
    const auto [storage, offset] = spot(id);
    return {storage != nullptr ? storage->buffer() : nullptr, offset};
  }
  TensorRef tensor(const Place& place) const;
  bool is_arena(const Storage* storage) const { return storage == arena_; }

  // Whether its first operand is in place already, so that only the rest is to be written.
  bool appends(const Instruction& instruction) const {
    return instruction.append &&
           results_[plan_.buffers[instruction.operands.back().buffer].index].is_claimed;
  }

  // Calls visit(spot, is_written) for the arena and all that lies outside it.
  template <class Visit>
  void for_each_spot(const Visit& visit) const {
    for (const Tensor* argument : arguments_) visit(spot_of(*argument), false);
    for (const TensorRef& constant : constants_) visit(spot_of(*constant), false);
    for (const Result& result : results_.span())
      visit(Spot{result.storage.get(), result.offset}, true);
    if (arena_ != nullptr) visit(Spot{arena_, 0}, true);
  }

 private:
  struct Result {
    StorageRef storage;
    int64_t offset = 0;
    bool is_claimed = false;
  };

  static Spot spot_of(const Tensor& tensor) { return {&tensor.storage(), tensor.offset()}; }

  Result allocate(const Buffer& buffer) const;
  Result claim_room(const Instruction& instruction) const;
  void use(Outputs outputs);

  Context& context_;
  const Plan& plan_;
  std::span<const TensorRef> constants_;
  Inputs arguments_;
  StackArray<Result, 2> results_;
  Storage* arena_ = nullptr;  // the context's
};

}  // namespace opdock::core
