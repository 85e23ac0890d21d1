// What loading a model may take. It follows the size of the files, so a small one cannot ask for
// much.
#pragma once

#include <array>
#include <cstdint>

namespace opdock::onnx {

class Allowance {
 public:
  // Each has the whole allowance, so that folding, which can wait, never starves the others.
  enum Use { kDecoding, kInlining, kFolding };

  static constexpr const char* kWords = "64 MiB and 16 times the size of the model's files";

  void add_file(uint64_t bytes) { whole_ += 16 * static_cast<double>(bytes); }

  // Takes nothing if it gives false. In a double, a claimed size cannot overflow.
  bool take(Use use, double bytes) {
    const bool fits = taken_[use] + bytes <= whole_;
    if (fits) taken_[use] += bytes;
    return fits;
  }

 private:
  double whole_ = 64 << 20;
  std::array<double, 3> taken_{};
};

}  // namespace opdock::onnx
