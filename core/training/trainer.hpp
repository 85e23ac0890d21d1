// A trainer: an optimizer, and its state for each parameter of a block. See od_trainer_*.
#pragma once

#include <map>
#include <set>

#include "core/runtime/world.hpp"
#include "core/training/optimizer.hpp"
#include "core/training/weights.hpp"

struct od_trainer {};

namespace opdock::core {

// What a checkpoint keeps of a trainer.
struct TrainerProgress {
  struct State {
    // Gives it `count` moments that suit a parameter, which may be new, replaced or moved.
    void fit(Context& context, const Descriptor& parameter, size_t count);

    int64_t steps = 0;  // in which the parameter had a gradient
    std::vector<TensorRef> moments;
  };

  Optimizer optimizer;
  int64_t steps = 0;
  std::map<std::string, State, std::less<>> states{};  // by Weight::path
};

class Trainer : public od_trainer, public registry::Counted<Trainer> {
 public:
  Trainer(Context& context, Block& block, Optimizer optimizer);

  // As Optimizer::configure.
  void configure(const Value& settings);
  void step(Context& context);
  // Of the last step's gradients, if they were to be clipped by it.
  std::optional<double> gradient_norm() const { return gradient_norm_; }

  Block& block() const { return *block_; }
  TrainerProgress& progress() { return progress_; }

 private:
  void descend(Context& context, const Weight& weight, TensorRef gradient);
  TensorRef settings_on(Context& context, const Device& device, const std::vector<double>& values);

  BlockRef block_;
  TrainerProgress progress_;
  std::optional<double> gradient_norm_;
  TensorRef settings_;               // on the CPU, and rewritten in place
  TensorRef remote_settings_;        // the same values on a device, if one has needed them
  std::set<std::string> in_common_;  // the parameters that every rank has had from rank 0
};

}  // namespace opdock::core
