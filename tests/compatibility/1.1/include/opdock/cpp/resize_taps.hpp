// Where the samples of `resize` come from, for those who write a kernel for it.
#pragma once

#include <cmath>

#include "opdock/cpp/signature.hpp"

namespace opdock {

// Along one axis, each index of the result is a weighted sum of `taps` neighbours in the input.
// This computes them on demand, and allocates nothing.
class ResizeAxis {
 public:
  // The taps of one index of the result.
  struct Sample {
    double place = 0;
    double first = 0;  // the index of tap 0, before it is clamped
    double total = 1;  // of the weights, before they are normalized
  };

  // Leaves an axis of one element as it is.
  ResizeAxis() = default;

  ResizeAxis(const Signature& call, int axis)
      : from_(call.input(0).extent(axis)),
        to_(call.output().extent(axis)),
        resized_(scale_of(call, axis) > 0 ? scale_of(call, axis) * from_ : to_),
        stretch_(call.flag("antialias") && to_ > 0 ? std::max(from_ / resized_, 1.0) : 1),
        cubic_a_(call.real("cubic_a")),
        excludes_outside_(call.flag("exclude_outside")),
        mode_(choice<Mode>(call.string("mode"), {"nearest", "linear"})),
        coordinates_(choice<Coordinates>(call.string("coordinates"),
                                         {"asymmetric", "align_corners", "tf_half_pixel_for_nn",
                                          "pytorch_half_pixel", "half_pixel_symmetric"})),
        rounding_(
            choice<Rounding>(call.string("rounding"), {"floor", "ceil", "round_prefer_ceil"})) {
    const auto reach = static_cast<int64_t>(std::ceil((mode_ == Mode::kCubic ? 2 : 1) * stretch_));
    taps_ = mode_ == Mode::kNearest ? 1 : 2 * reach;
  }

  int64_t taps() const { return taps_; }
  int64_t size() const { return to_; }

  Sample sample(int64_t i) const {
    const double place = place_of(i);
    if (mode_ == Mode::kNearest) return {place, nearest(place)};
    const int64_t before = taps_ / 2 - 1;
    Sample sample{place, std::floor(place) - before};
    double total = 0;
    for (int64_t tap = 0; tap < taps_; ++tap) total += weight(sample, tap);
    if (total != 0) sample.total = total;
    return sample;
  }

  int64_t index(const Sample& sample, int64_t tap) const {
    return static_cast<int64_t>(std::clamp<double>(sample.first + tap, 0, from_ - 1));
  }

  double weight(const Sample& sample, int64_t tap) const {
    if (mode_ == Mode::kNearest) return 1;
    const double index = sample.first + tap;
    if (excludes_outside_ && (index < 0 || index >= from_)) return 0;
    const double distance = std::abs(index - sample.place) / stretch_;
    return (mode_ == Mode::kCubic ? cubic(distance) : std::max(1 - distance, 0.0)) / sample.total;
  }

 private:
  enum class Mode { kNearest, kLinear, kCubic };
  enum class Coordinates { kAsymmetric, kCorners, kCenter, kPyTorch, kSymmetric, kHalfPixel };
  enum class Rounding { kFloor, kCeil, kPreferCeil, kPreferFloor };

  // `names` are those of all values but the last.
  template <class Enum>
  static Enum choice(std::string_view name, std::initializer_list<std::string_view> names) {
    return static_cast<Enum>(std::ranges::find(names, name) - names.begin());
  }

  static double scale_of(const Signature& call, int axis) {
    const Ints axes = call.ints("axes");
    const auto place = std::ranges::find(axes, axis);
    return call.has("scales") && place != axes.end() ? call.reals("scales")[place - axes.begin()]
                                                     : 0;
  }

  double place_of(double i) const {
    using enum Coordinates;
    if (coordinates_ == kAsymmetric) return i * from_ / resized_;
    // The corners are those of the result as it is, whatever the scale.
    if (coordinates_ == kCorners) return to_ == 1 ? 0 : i * (from_ - 1) / (to_ - 1);
    const double center = (i + 0.5) * from_ / resized_;
    if (coordinates_ == kCenter) return center;
    if (coordinates_ == kPyTorch && to_ == 1) return 0;
    return center - 0.5 + (coordinates_ == kSymmetric ? from_ * (1 - to_ / resized_) / 2 : 0);
  }

  // A scale is a float32 in models, so 3 / 0.6 is 5 only at that precision.
  double nearest(double place) const {
    if (resized_ != to_ && coordinates_ != Coordinates::kCorners) place = static_cast<float>(place);
    if (rounding_ == Rounding::kFloor) return std::floor(place);
    if (rounding_ == Rounding::kCeil) return std::ceil(place);
    return rounding_ == Rounding::kPreferCeil ? std::floor(place + 0.5) : std::ceil(place - 0.5);
  }

  // Keys's cubic convolution.
  double cubic(double x) const {
    if (x <= 1) return ((cubic_a_ + 2) * x - (cubic_a_ + 3)) * x * x + 1;
    return x < 2 ? cubic_a_ * (((x - 5) * x + 8) * x - 4) : 0;
  }

  int64_t from_ = 1;
  int64_t to_ = 1;
  double resized_ = 1;  // `to_` before it was rounded
  double stretch_ = 1;
  double cubic_a_ = 0;
  bool excludes_outside_ = false;
  Mode mode_ = Mode::kNearest;
  Coordinates coordinates_ = Coordinates::kAsymmetric;
  Rounding rounding_ = Rounding::kFloor;
  int64_t taps_ = 1;
};

// The same as a table, of 16 bytes for each tap of each index. No limit on memory counts it, so a
// kernel for long axes should use ResizeAxis.
class ResizeTaps {
 public:
  // Leaves an axis of one element as it is.
  ResizeTaps() = default;

  ResizeTaps(const Signature& call, int axis) {
    const ResizeAxis samples(call, axis);
    to_ = samples.size();
    taps_ = samples.taps();
    indices_.resize(checked_product(taps_, to_));
    weights_.resize(indices_.size());
    for (int64_t i = 0; i < to_; ++i) {
      const ResizeAxis::Sample sample = samples.sample(i);
      for (int64_t tap = 0; tap < taps_; ++tap) {
        indices_[tap * to_ + i] = samples.index(sample, tap);
        weights_[tap * to_ + i] = samples.weight(sample, tap);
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
  int64_t to_ = 1;
  int64_t taps_ = 1;
  Shape indices_{0};
  std::vector<double> weights_{1.0};
};

}  // namespace opdock
