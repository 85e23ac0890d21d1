#include "onnx/ops/integer_products.hpp"

#include "onnx/ops/parts.hpp"

namespace opdock::onnx {
namespace {

// float32 holds any sum of this many products of two numbers from -255 to 255.
constexpr int64_t kExactTerms = 256;

void add_part(Tensor& total, const Tensor& part) {
  const Tensor whole = cast(part, DType::kInt32);
  total = total ? total + whole : whole;
}

// What each tap of a filter reads, as a view of (samples, groups, channels, positions...).
class TapViews {
 public:
  TapViews(const Tensor& x, const Tensor& weight, const Window& window, int64_t groups)
      : window_(window), taps_(window.taps_of(weight)) {
    const Shape given = values_of(window.padding(x, taps_));
    Shape widths(given.begin(), given.end());
    widths.resize(2 * taps_.size());
    Shape before(2);
    Shape after(2);
    before.insert(before.end(), widths.begin(), widths.begin() + std::ssize(taps_));
    after.insert(after.end(), widths.begin() + std::ssize(taps_), widths.end());
    const bool is_padded = std::ranges::count(widths, 0) != std::ssize(widths);
    const Tensor padded = is_padded ? pad(x, before, after) : x;
    Shape shape = padded.shape();
    for (size_t i = 0; i < taps_.size(); ++i) {
      spans_.push_back(shape[i + 2] - checked_product(taps_[i] - 1, window.dilation_of(i)));
      if (spans_.back() < 1) {
        fail(OD_INVALID_ARGUMENT, "window ", taps_, " does not fit in shape ", x.shape());
      }
    }
    shape[1] = weight.extent(1);
    shape.insert(shape.begin() + 1, groups);
    grouped_ = reshape(padded, shape);
  }

  Tensor at(int64_t tap, const Range& channels) const {
    std::vector<Range> ranges(grouped_.rank());
    ranges[2] = channels;
    for (size_t i = taps_.size(); i-- > 0; tap /= taps_[i]) {
      const int64_t first = tap % taps_[i] * window_.dilation_of(i);
      ranges[i + 3] = {first, first + spans_[i], window_.stride_of(i)};
    }
    return slice(grouped_, ranges);
  }

 private:
  const Window& window_;
  Ints taps_;
  Shape spans_;  // of the places where a window may start
  Tensor grouped_;
};

// The convolution of views that are joined as channels with (filters, taps, channels).
Tensor pointwise_conv(const std::vector<Tensor>& views, const Tensor& weight) {
  const Tensor joined = views.size() == 1 ? views[0] : concat(views, 2);
  Shape image = joined.shape();
  const int64_t groups = image[1];
  Shape filters(image.size() - 1, 1);
  filters[0] = weight.extent(0);
  filters[1] = image[2];
  image[2] *= groups;
  image.erase(image.begin() + 1);
  return conv(reshape(joined, image), reshape(weight, filters), {}, {.groups = groups});
}

}  // namespace

Tensor exact_matmul(const Tensor& a, const Tensor& b) {
  const int inner = b.rank() > 1 ? -2 : 0;
  if (a.extent(-1) != b.extent(inner)) {
    fail(OD_INVALID_ARGUMENT, "shapes ", a.shape(), " and ", b.shape(), " have no product");
  }
  Tensor total;
  for (int64_t begin = 0; begin == 0 || begin < a.extent(-1); begin += kExactTerms) {
    const Range part{begin, begin + kExactTerms};
    add_part(total, matmul(slice(a, -1, part), slice(b, inner, part)));
  }
  return total;
}

// A kernel may transform a filter of several taps, as Winograd's does, and so round. Where it could
// gain by that, the taps become channels of a filter that has only one.
Tensor exact_conv(const Tensor& x, const Tensor& weight, const Window& window, int64_t groups) {
  const int64_t channels = weight.extent(1);
  const int64_t taps = element_count(window.taps_of(weight));
  const bool is_depthwise = channels == 1 && groups > 1 && groups == weight.extent(0);
  if (weight.elements() == 0 || ((is_depthwise || taps == 1) && channels * taps <= kExactTerms)) {
    return cast(call("conv", {x, weight},
                     {{"stride", window.strides()},
                      {"padding", window.padding(x, window.taps_of(weight))},
                      {"dilation", window.dilations()},
                      {"groups", groups}}),
                DType::kInt32);
  }
  if (groups < 1 || x.extent(1) != checked_product(groups, channels)) {
    fail(OD_INVALID_ARGUMENT, "shape ", x.shape(), " does not go with ", groups,
         " groups of weights of shape ", weight.shape());
  }
  const TapViews views(x, weight, window, groups);
  const Tensor by_tap = transpose(reshape(weight, {weight.extent(0), channels, taps}), {0, 2, 1});
  const int64_t taps_at_once = std::max<int64_t>(kExactTerms / channels, 1);
  Tensor total;
  for (int64_t channel = 0; channel < channels; channel += kExactTerms) {
    const Range some{channel, channel + kExactTerms};
    for (int64_t first = 0; first < taps; first += taps_at_once) {
      const int64_t end = std::min(first + taps_at_once, taps);
      std::vector<Tensor> read;
      for (int64_t tap = first; tap < end; ++tap) read.push_back(views.at(tap, some));
      add_part(total, pointwise_conv(read, slice(by_tap, {{}, {first, end}, some})));
    }
  }
  return total;
}

}  // namespace opdock::onnx
