// Quantizing, and the product with narrow weights. The convolution is in window.cpp.
#include <cmath>

#include "reference/kernel.hpp"

namespace opdock::reference {
namespace {

// Reads a tensor of packed numbers, and the scales and zero points that go with it.
class Packing {
 public:
  explicit Packing(const Signature& call)
      : has_nibbles_(call.integer("bits") == 4), block_(call.integer("block")) {}

  // `in` has the numbers, and then perhaps their scales and their zero points.
  double centered(Inputs in, const Index& index) const {
    Index byte = index;
    if (has_nibbles_) byte.back() /= 2;
    const double value =
        has_nibbles_ ? static_cast<double>(in[0].get<int64_t>(byte) >> index.back() % 2 * 4 & 15)
                     : in[0].get<double>(byte);
    return in.size() > 1 ? value - factor(in[2], index) : value;
  }
  double factor(const Operand& factors, Index index) const {
    if (block_ > 0) index.back() /= block_;
    return factors.get<double>(index);
  }

 private:
  bool has_nibbles_;
  int64_t block_;
};

void quantize(Inputs in, const Operand& out) {
  for_each_index(out.shape(), [&](Ints at) {
    out.set(at, std::nearbyint(in[0].get<float>(at) / in[1].get<float>(at)) + in[2].get<float>(at));
  });
}

Loop dequantize(const Signature& call) {
  return [packing = Packing(call)](Inputs in, const Operand& out) {
    for_each_index(out.shape(), [&](const Index& at) {
      out.set(at, static_cast<float>(packing.centered(in, at)) * packing.factor(in[1], at));
    });
  };
}

Loop quantized_matmul(const Signature& call) {
  return [packing = Packing(call), is_scaled = call.flag("scaled")](Inputs in, const Operand& out) {
    const Operand& x = in[0];
    const Inputs weights = in.subspan(1, in.size() > 2 ? 3 : 1);
    const double x_scale = in.size() > 4 && is_scaled ? in[4].get<double>(int64_t{0}) : 1;
    const double x_zero = in.size() > 4 ? in[5].get<double>(int64_t{0}) : 0;
    const int last = x.rank() - 1;
    std::vector<double> row(x.extent(last));
    for (int64_t column = 0; column < out.extent(last); ++column) {
      for (Index at{column, 0}; at[1] < std::ssize(row); ++at[1]) {
        row[at[1]] = packing.centered(weights, at) *
                     (in.size() > 2 && is_scaled ? packing.factor(in[2], at) : 1);
      }
      for_each_line(out.shape(), last, [&](Index index) {
        const int64_t start = row.empty() ? 0 : x.offset(index);
        double sum = 0;
        for (int64_t term = 0; term < std::ssize(row); ++term)
          sum += (x.get<double>(start + x.offset(last, term)) - x_zero) * row[term];
        index[last] = column;
        out.set(index, sum * x_scale);
      });
    }
  };
}

}  // namespace

void add_quantized(Registrar& registrar) {
  add_loop(registrar, "quantize", {}, quantize);
  add_kernel(registrar, "dequantize", {}, dequantize);
  add_kernel(registrar, "quantized_matmul", {Follow::kNone}, quantized_matmul);
}

}  // namespace opdock::reference
