// The loop that runs every plan, for a block's call and for a stream's push alike. It allocates
// nothing, counts nothing and takes no lock; what a caller wants of that, its driver does.
#pragma once

#include <cstring>

#include "core/eager/launch.hpp"

namespace opdock::core {

struct Instruction;

struct Address {
  void* buffer;
  int64_t offset;
};

// An operand that lies at a fixed offset from one of a run's base addresses.
struct BasedOperand {
  static constexpr int kFixed = -1;

  od_operand fixed;
  int base;  // kFixed if `fixed` has the whole address
};

// One kernel to run, or else bytes to move from the first operand to the second.
struct Launch {
  const Instruction* instruction = nullptr;  // null for a move
  const Selection* selection = nullptr;
  std::vector<BasedOperand> operands{};  // the inputs, then the outputs
};

// `driver.address(base)` gives a base address, and `driver.run(launch, frame)` runs a kernel.
// `operands` has room for those of any launch.
template <class Driver>
void execute(std::span<const Launch> launches, od_frame frame, od_operand* operands,
             const Driver& driver) {
  frame.inputs = operands;
  for (const Launch& launch : launches) {
    // Large weights push a plan out of the caches on every call.
    if (&launch != &launches.back()) {
      __builtin_prefetch((&launch + 1)->operands.data());
      __builtin_prefetch((&launch + 1)->selection);
      __builtin_prefetch((&launch + 1)->instruction);
    }
    od_operand* next = operands;
    for (const auto& [fixed, base] : launch.operands) {
      const Address start =
          base == BasedOperand::kFixed ? Address{fixed.buffer, 0} : driver.address(base);
      *next++ = {fixed.desc, start.buffer, start.offset + fixed.offset};
    }
    if (launch.instruction == nullptr) {
      const auto data = [&](int i) {
        return static_cast<std::byte*>(operands[i].buffer) + operands[i].offset;
      };
      const DescView desc(operands[0].desc);
      std::memmove(data(1), data(0), desc.elements() * size_of(desc.dtype()));
      continue;
    }
    frame.output_count = static_cast<int32_t>(launch.selection->outputs.size());
    frame.input_count = static_cast<int32_t>(next - operands) - frame.output_count;
    frame.outputs = next - frame.output_count;
    driver.run(launch, frame);
  }
}

}  // namespace opdock::core
