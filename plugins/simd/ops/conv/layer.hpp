// One call of conv, conv_transpose or their fused forms: which input is which, and its geometry.
//
// simd.conv takes x and the weights; then a bias, a scale and a shift, each if its flag says so;
// then the operands of its `steps`. simd.conv_add takes a residual before all of those. They
// compute steps(conv(prologue(x)) + bias + residual).
#pragma once

#include "simd/gemm/packed.hpp"
#include "simd/ops/ops.hpp"

namespace opdock::simd {

inline constexpr std::array kFusedConvolutions{"simd.conv", "simd.conv_add"};
// Of two and of three layers, and the attributes that hold each layer's steps.
inline constexpr std::array kSeparableConvolutions{"simd.separable", "simd.bottleneck"};
inline constexpr std::array kSeparableSteps{"first_steps", "second_steps", "third_steps"};

// An absent input is negative.
struct Roles {
  explicit Roles(const Signature& call);

  bool is_fused;
  int x = 0;
  int weight = 1;
  Prologue prologue;
  Epilogue::Inputs epilogue{};
};

// Throws if the steps do not fit a result of that shape.
Epilogue epilogue_of(const Signature& call, const Roles& roles, Ints shape);

// It borrows the call.
class Layer : public Roles {
 public:
  explicit Layer(const Signature& call);

  Epilogue make_epilogue() const { return epilogue_of(call_, *this, call_.output().shape()); }
  // With the operands in these layouts.
  Product product(const DescView& input, const DescView& weights, const DescView& y) const;
  // With those of the call.
  Product product() const { return product(call_.input(x), call_.input(weight), call_.output()); }
  // Of all the operands, given those three. It has no cost yet.
  Offer offer(const Epilogue& steps, const Desc& input, const Desc& weights, const Desc& y) const;

  // Declines, and returns false, unless it is float32, has at most two spatial axes, and fills a
  // vector with the filters of each group.
  bool accept_for_panels(Query& query, bool takes_groups = false) const;
  // A 1-D layer is an image of one line.
  common::WindowAxis down() const { return window.size() == 2 ? window[0] : common::WindowAxis(); }
  common::WindowAxis across() const { return window.back(); }

  int64_t images;
  int64_t channels;
  int64_t filters;
  int64_t groups;
  std::vector<common::WindowAxis> window;

 private:
  const Signature& call_;
};

// As it is if its channels lie in vectors, and otherwise blocked.
Desc in_channel_vectors(const DescView& desc);
// Whether each vector of channels is contiguous and can be read whole.
bool has_whole_vectors(const DescView& desc);
// The same as in_channel_vectors, for a kernel that needs that.
Desc in_whole_vectors(const DescView& desc);

struct ImageStrides {
  explicit ImageStrides(const DescView& desc)
      : image(desc.stride(0)),
        line(desc.rank() == 4 ? desc.stride(2) : 0),
        column(desc.strides().back()) {}

  int64_t image, line, column;
};

}  // namespace opdock::simd
