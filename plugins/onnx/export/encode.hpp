// A graph as the bytes of an ONNX file.
#pragma once

#include <functional>

#include "onnx/export/draft.hpp"

namespace opdock::onnx::writer {

// Throws if the constants alone would not fit a file. It reads none.
void check_size(const Draft& draft);

// Parameters are initializers, and only one at a time is in memory a second time. Other constants
// are nodes, so that a reader does not take them for parameters.
void encode(Draft draft, const std::function<void(std::string_view bytes)>& write);

}  // namespace opdock::onnx::writer
