// Tracing a block at many sizes, to see whether one graph serves them all.
#pragma once

#include "onnx/export/registered.hpp"
#include "onnx/export/size_pattern.hpp"
#include "opdock/cpp/block.hpp"

namespace opdock::onnx::writer {

// It borrows all that it is given.
class Survey {
 public:
  // An axis of an input whose extent is the sum of those of the named axes.
  struct Sum {
    size_t input, axis;
    std::vector<std::string> terms;
  };

  // `example` is the translation for `arguments`.
  Survey(const Draft& example, const Block& block, std::span<const Value> arguments,
         const RegisteredOperators& registered, std::vector<Sum> sums);

  // Adds an axis to those that are open. False if the block takes no other extent there, and
  // OD_UNSUPPORTED if it does but needs another graph. A batch must take every extent.
  bool open(const OpenAxis& axis, bool is_batch);
  const SizePattern& pattern() const { return pattern_; }

 private:
  class Attempt;

  const Draft& example_;
  const Block& block_;
  std::span<const Value> arguments_;
  const RegisteredOperators& registered_;
  std::vector<Sum> sums_;
  SizePattern pattern_;
  std::vector<Shape> taken_;  // for each open axis, small extents that the block takes
};

}  // namespace opdock::onnx::writer
