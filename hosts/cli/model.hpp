// A model as the command line sees it: named tensors in, named tensors out.
#pragma once

#include "opdock/cpp/block.hpp"

namespace opdock::cli {

class Model {
 public:
  explicit Model(const std::string& path)
      : block_(load(path)), inputs_(block_.inputs()), outputs_(block_.outputs()) {}

  const Block& block() const { return block_; }
  const std::vector<Port>& inputs() const { return inputs_; }
  const std::vector<Port>& outputs() const { return outputs_; }

  // The VALUE that NAME=VALUE `pairs` give each input, if any. An unknown name is an error.
  std::vector<std::optional<std::string>> match(const std::vector<std::string>& pairs) const;
  // One tensor for each input, and one for each output.
  std::vector<Tensor> operator()(const std::vector<Tensor>& tensors) const;

 private:
  Block block_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
};

// "\"feat\" (float32 1x?x80)".
std::string port_words(const Port& port);
// Refuses what the port does not take. `source` says where it came from.
void check_fits(const Port& port, DType dtype, Ints shape, std::string_view source);
// A map of the port's "name" and the tensor's "dtype" and "shape".
Value describe(const Port& port, const Tensor& tensor);
// That map in words.
std::string tensor_words(const Value& description);

}  // namespace opdock::cli
