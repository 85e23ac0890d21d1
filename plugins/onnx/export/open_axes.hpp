// Which axes of the inputs a file leaves open.
#pragma once

#include "onnx/export/table.hpp"

namespace opdock::onnx::writer {

// `draft` is the translation for `arguments`. The block is translated again at other sizes, and an
// axis is opened if one graph serves them all. The draft's note says why another is not.
void open_axes(Draft& draft, const Block& block, std::span<const Value> arguments,
               const RegisteredOperators& registered);

}  // namespace opdock::onnx::writer
