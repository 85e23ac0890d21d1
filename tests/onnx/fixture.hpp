// What the tests of the onnx plugin share.
#pragma once

#include "onnx/writer.hpp"

namespace opdock::test {

inline Tensor ints(const Shape& list) { return array(list); }
inline Tensor floats(const std::vector<double>& list) {
  return from_values(list, std::ssize(list));
}

class OnnxTest : public ::testing::Test {
 protected:
  Block load_bytes(const Bytes& file) const { return load(folder.write("model.onnx", file)); }
  Block load_model(const OnnxWriter& model) const { return load_bytes(model.file()); }

  // A model with the input "x", two floats, and the output "y".
  static OnnxWriter x_to_y(int64_t opset = 18) {
    return OnnxWriter(opset).input("x", {2}).output("y");
  }

  Session session;
  TempDir folder;
};

}  // namespace opdock::test
