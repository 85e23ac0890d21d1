// A trainer's checkpoint, as a safetensors file. docs/training.md gives its keys.
#pragma once

#include "core/memory/values.hpp"
#include "core/training/trainer.hpp"

namespace opdock::core {

// See od_trainer_save and od_trainer_load. The extras are maps.
void save_checkpoint(Context& context, Trainer& trainer, const std::string& path,
                     const Value& extra);
OwnedValue load_checkpoint(Context& context, Trainer& trainer, const std::string& path);

}  // namespace opdock::core
