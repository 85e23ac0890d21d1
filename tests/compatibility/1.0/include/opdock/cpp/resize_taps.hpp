// Where the samples of `resize` come from, for those who write a kernel for it.
#pragma once

#include <cmath>

#include "opdock/cpp/signature.hpp"

namespace opdock {

// Along one axis, each index of the result is a weighted sum of `taps` neighbours in the input.
class ResizeTaps {
 public:
  // Leaves an axis of one element as it is.
  ResizeTaps() = default;

  ResizeTaps(const Signature& call, int axis)
      : from_(call.input(0).extent(axis)),
        to_(call.output().extent(axis)),
        resized_(scale_of(call, axis) > 0 ? scale_of(call, axis) * from_ : to_) {
    const std::string_view mode = call.string("mode");
    const double stretch = call.flag("antialias") ? std::max(from_ / resized_, 1.0) : 1;
    const auto reach = static_cast<int64_t>(std::ceil((mode == "cubic" ? 2 : 1) * stretch));
    taps_ = mode == "nearest" ? 1 : 2 * reach;
    indices_.resize(checked_product(taps_, to_));
    weights_.assign(indices_.size(), 1);
    for (int64_t i = 0; i < to_; ++i) {
      const double place = place_of(i, call.string("coordinates"));
      if (mode == "nearest") {
        indices_[i] = clamped(nearest(place, call.string("rounding")));
      } else {
        weigh(call, i, place, stretch);
      }
    }
  }

  int64_t taps() const { return taps_; }
  int64_t size() const { return to_; }
  // For one tap, at each index of the result.
  Ints indices(int64_t tap) const { return Ints(indices_).subspan(tap * to_, to_); }
  std::span<const double> weights(int64_t tap) const {
    return std::span(weights_).subspan(tap * to_, to_);
  }

 private:
  static double scale_of(const Signature& call, int axis) {
    const Ints axes = call.ints("axes");
    const auto place = std::ranges::find(axes, axis);
    return call.has("scales") && place != axes.end() ? call.reals("scales")[place - axes.begin()]
                                                     : 0;
  }

  int64_t clamped(double index) const {
    return static_cast<int64_t>(std::clamp<double>(index, 0, from_ - 1));
  }

  double place_of(double i, std::string_view coordinates) const {
    if (coordinates == "asymmetric") return i * from_ / resized_;
    if (coordinates == "align_corners") return to_ == 1 ? 0 : i * (from_ - 1) / (resized_ - 1);
    const double center = (i + 0.5) * from_ / resized_;
    if (coordinates == "tf_half_pixel_for_nn") return center;
    if (coordinates == "pytorch_half_pixel" && to_ == 1) return 0;
    const bool is_symmetric = coordinates == "half_pixel_symmetric";
    return center - 0.5 + (is_symmetric ? from_ * (1 - to_ / resized_) / 2 : 0);
  }

  // A scale is a float32 in models, so 3 / 0.6 is 5 only at that precision.
  double nearest(double place, std::string_view rounding) const {
    if (resized_ != to_) place = static_cast<float>(place);
    if (rounding == "floor") return std::floor(place);
    if (rounding == "ceil") return std::ceil(place);
    return rounding == "round_prefer_ceil" ? std::floor(place + 0.5) : std::ceil(place - 0.5);
  }

  // Keys's cubic convolution.
  static double cubic(double x, double a) {
    if (x <= 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
    return x < 2 ? a * (((x - 5) * x + 8) * x - 4) : 0;
  }

  void weigh(const Signature& call, int64_t i, double place, double stretch) {
    const int64_t before = taps_ / 2 - 1;
    double total = 0;
    for (int64_t tap = 0; tap < taps_; ++tap) {
      const double index = std::floor(place) - before + tap;
      const double distance = std::abs(index - place) / stretch;
      double weight = call.string("mode") == "cubic" ? cubic(distance, call.real("cubic_a"))
                                                     : std::max(1 - distance, 0.0);
      if (call.flag("exclude_outside") && (index < 0 || index >= from_)) weight = 0;
      indices_[tap * to_ + i] = clamped(index);
      weights_[tap * to_ + i] = weight;
      total += weight;
    }
    for (int64_t tap = 0; tap < taps_ && total != 0; ++tap) weights_[tap * to_ + i] /= total;
  }

  int64_t from_ = 1;
  int64_t to_ = 1;
  double resized_ = 1;  // `to_` before it was rounded
  int64_t taps_ = 1;
  Shape indices_{0};
  std::vector<double> weights_{1.0};
};

}  // namespace opdock
