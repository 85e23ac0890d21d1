// Which of a model's float initializers are weights. A file does not say, so their uses decide.
#pragma once

#include <string_view>

namespace opdock::onnx {

// Whether that input of the operator is a statistic, a bound, a table or another setting.
bool is_never_trained(std::string_view type, size_t input);

// Whether the name is one that frameworks give to a running statistic, which shows no other way
// once an exporter has spelled the normalization out.
bool names_a_statistic(std::string_view name);

// Whether the operator's result is its first input, converted or rearranged.
bool hands_input_on(std::string_view type);

}  // namespace opdock::onnx
