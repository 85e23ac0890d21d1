// What a file holds, for od_model_describe.
#pragma once

#include "onnx/file/model.hpp"
#include "opdock/cpp/value.hpp"

namespace opdock::onnx {

Value describe(const Model& model);

}  // namespace opdock::onnx
