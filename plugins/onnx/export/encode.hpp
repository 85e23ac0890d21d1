// A graph as the bytes of an ONNX file.
#pragma once

#include "onnx/export/draft.hpp"
#include "opdock/cpp/definitions.hpp"

namespace opdock::onnx::writer {

// Throws if the constants alone would not fit a file. It reads none.
void check_size(const Draft& draft);

// A FunctionProto without its name, domain and overload. It declares the attributes, but has their
// values built in.
std::string encode_function_body(Draft body, const DraftAttributes& attributes);

// Parameters are initializers, and only one at a time is in memory a second time. Other constants
// are nodes, so that a reader does not take them for parameters. Unless `is_external` says, large
// tensors go to the second file only if they must.
void encode(Draft draft, std::optional<bool> is_external, const Format::Write& write);

}  // namespace opdock::onnx::writer
