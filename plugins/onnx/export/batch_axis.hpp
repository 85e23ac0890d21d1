// Leaving the batch size open, although a trace knows only one.
#pragma once

#include "onnx/export/table.hpp"

namespace opdock::onnx::writer {

// `draft` is the translation for `arguments`. The block is translated again for other batch sizes,
// and the axis is opened if one graph serves them all. If not, the draft's note says why.
void open_batch_axis(Draft& draft, const Block& block, std::span<const Value> arguments);

}  // namespace opdock::onnx::writer
