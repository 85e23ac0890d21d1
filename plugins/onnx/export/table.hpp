// From our operators to ONNX's.
#pragma once

#include "onnx/export/registered.hpp"
#include "opdock/cpp/block.hpp"

namespace opdock::onnx::writer {

// Traces the block, and writes each node by its row of the table. What follows from traced sizes is
// computed, but the ports have the extents of `arguments`.
Draft translate(const Block& block, std::span<const Value> arguments,
                const RegisteredOperators& registered);

}  // namespace opdock::onnx::writer
