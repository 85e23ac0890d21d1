// Writing a block as an ONNX file.
#pragma once

#include "opdock/cpp/definitions.hpp"

namespace opdock::onnx::writer {

// See Format::save.
void save_model(const Block& block, const Value& arguments, const Value& options,
                const Format::Write& write);

}  // namespace opdock::onnx::writer
