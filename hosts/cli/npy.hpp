// NumPy's .npy files.
#pragma once

#include "opdock/cpp/tensor.hpp"

namespace opdock::npy {

// Reads versions 1 to 3, in either order of axes and of bytes, as a plain CPU tensor. Errors start
// with the path.
Tensor read(const std::string& path);

// The contents of a file that holds `tensor`.
std::string encode(const Tensor& tensor);

}  // namespace opdock::npy
