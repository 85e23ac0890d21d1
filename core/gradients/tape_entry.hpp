// The tape. Each tracked tensor links to the entry that gave it, and each entry to those of its
// inputs, so an entry lives just as long as something that follows from it.
#pragma once

#include "core/eager/selection.hpp"

namespace opdock::core {

using Saved = Few<TensorRef, 3>;

// The gradient of what a gather took from one of an entry's inputs.
struct Rows {
  size_t input;
  int64_t axis;
  TensorRef indices;
  TensorRef gradient;
};

// What one entry is asked for in a backward pass.
struct Demand {
  std::span<const TensorRef> saved;
  std::span<const TensorRef> upstream;  // for each output; null for zeros
  std::span<const uint8_t> wanted;      // for each input
  std::vector<Rows>* rows = nullptr;    // may get those in place of an input's whole gradient
};

class TapeEntry {
 public:
  enum class Kind {
    kLeaf,     // an attached tensor
    kGate,     // where a tracked tensor enters a trace
    kCall,     // of an operator
    kPlanned,  // a call of a hybridized block
  };

  TapeEntry(Runtime& runtime, Kind its_kind) : kind(its_kind), order(runtime.next_id()) {}
  TapeEntry(const TapeEntry&) = delete;
  TapeEntry& operator=(const TapeEntry&) = delete;
  virtual ~TapeEntry() = default;

  virtual std::string name() const = 0;
  // Throws what is sure to stop `derive`, before a pass has used anything up.
  virtual void check() const;
  // Fills in the wanted gradients, or leaves null for zeros.
  virtual void derive(Context& context, const Demand& demand, Outputs gradients) const = 0;
  // An output's own `upstream`, and what comes through the other outputs that follow from it.
  virtual TensorRef whole_gradient(Context& /*context*/, std::span<const TensorRef> upstream,
                                   int32_t output) {
    return upstream[output];
  }

  // Without `keep`, the entry lets go of them. Thread-safe.
  Saved take_saved(bool keep);

  const Kind kind;
  const uint64_t order;  // above those of its inputs
  // These change only until the entry is shared.
  Few<Link, 2> inputs;  // null where one is not tracked
  Few<DescriptorRef, 1> outputs;
  Saved saved;  // never tracked, or the tape would have cycles; null for what is not needed

 protected:
  mutable std::mutex mutex_;

 private:
  friend void intrusive_ptr_add_ref(TapeEntry* entry);
  friend void intrusive_ptr_release(TapeEntry* entry) noexcept;

  void refuse_if_spent() const;

  std::atomic<uint32_t> references_{1};
  bool is_spent_ = false;
  TapeEntry* next_to_free_ = nullptr;
};

class Leaf final : public TapeEntry {
 public:
  Leaf(Runtime& runtime, const Descriptor& desc, od_grad_mode its_mode);

  std::string name() const override { return "an attached tensor"; }
  void derive(Context& /*context*/, const Demand& /*demand*/, Outputs /*out*/) const override {}

  TensorRef gradient() const;
  // Returns the old one.
  TensorRef exchange(TensorRef gradient);
  // False if the gradient is no longer `expected`.
  bool replace(const TensorRef& expected, TensorRef gradient);

  const od_grad_mode mode;

 private:
  TensorRef gradient_;
};

class Gate final : public TapeEntry {
 public:
  Gate(Runtime& runtime, const Tensor& outside);
  // With nothing outside.
  Gate(Runtime& runtime, DescriptorRef desc) : TapeEntry(runtime, Kind::kGate) {
    outputs.push_back(std::move(desc));
  }

  std::string name() const override { return "a block's operand"; }
  void derive(Context& /*context*/, const Demand& demand, Outputs gradients) const override {
    gradients[0] = demand.upstream[0];
  }
};

inline bool is_gate(const TapeEntry& entry) { return entry.kind == TapeEntry::Kind::kGate; }

// The link itself, or the one outside the trace that it stands for.
Link through_gates(Link link);

inline const Descriptor& desc_of(const Link& link) { return *link.entry->outputs[link.output]; }

}  // namespace opdock::core
