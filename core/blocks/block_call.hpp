// Block::call. It is inline, because a planned call of a small block is little else.
#pragma once

#include "core/blocks/hybrid.hpp"

namespace opdock::core {

[[gnu::always_inline]] inline od_value Block::call(Context& context,
                                                   std::span<const od_value> arguments,
                                                   const Outputs* outputs) {
  Context::BlockFrame frame{this, context.block_frame, nullptr};
  const Override inside(context.block_frame, &frame);
  try {
    od_value result;
    if (hybridized_.load(std::memory_order_relaxed) && !is_watched(context) &&
        hybrid_->run_if_planned(context, arguments, outputs, result)) {
      return result;
    }
    return check_and_run(context, arguments, outputs);
  } catch (const Error& error) {
    throw_located(context, error);
  }
}

}  // namespace opdock::core
