// Telling what a file is, when it is named .onnx but is something else.
#pragma once

#include <string_view>

namespace opdock::onnx {

inline constexpr size_t kTellingBytes = 512;

// `head` is the file's first kTellingBytes, or all of a shorter one.
void refuse_other_formats(std::string_view head);

}  // namespace opdock::onnx
