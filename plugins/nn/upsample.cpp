// Upsample, as `resize` with the options that give PyTorch's samples.
#include <cmath>

#include "nn/layer.hpp"
#include "opdock/cpp/layers.hpp"

namespace opdock::nn {
namespace {

constexpr double kMostFactor = 1 << 20;

// Empty if it is left out.
std::vector<double> factors_of(const Options& options) {
  const Value* given = options.find("scale_factor");
  std::vector<double> factors;
  if (given == nullptr) return factors;
  if (given->kind() == OD_FLOATS) factors.assign(given->reals().begin(), given->reals().end());
  if (given->kind() == OD_INTS) factors.assign(given->ints().begin(), given->ints().end());
  for (const Value& item : given->is_container() ? given->items() : std::vector{*given}) {
    if (item.kind() == OD_INT || item.kind() == OD_FLOAT) {
      factors.push_back(item.real());
    } else if (given->is_container()) {
      factors.push_back(0);
    }
  }
  if (factors.empty() ||
      !std::ranges::all_of(factors, [](double one) { return one > 0 && one <= kMostFactor; }))
    options.refuse("scale_factor",
                   text("a number above 0 and up to ", int64_t{1} << 20U, ", or a list of them"));
  return factors;
}

ResizeOptions sampling_of(const Options& options) {
  const std::string_view mode = options.choice(
      "mode", {"nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic"});
  const bool aligns_corners = options.flag("align_corners", false);
  if (!mode.starts_with("nearest")) {
    return {.mode = mode == "bicubic" ? "cubic" : "linear",
            .coordinates = aligns_corners ? "align_corners" : "half_pixel"};
  }
  if (aligns_corners) options.refuse("align_corners", "left out, with the nearest sample");
  return {.coordinates = mode == "nearest" ? "asymmetric" : "tf_half_pixel_for_nn",
          .rounding = "floor"};
}

Block upsample(const Options& options) {
  const Shape sizes = options.integers("size", 1, Shape());
  const std::vector<double> factors = factors_of(options);
  if (sizes.empty() == factors.empty())
    options.refuse("size", "given if scale_factor is not, and only then");
  const bool keeps_factors = !factors.empty() && !options.flag("recompute_scale_factor", false);
  return layer(options,
               [=, sampling = sampling_of(options)](const Block& /*self*/, const Tensor& x) {
                 const size_t count = std::max(sizes.size(), factors.size());
                 if (x.rank() < 3 || (count > 1 && count != static_cast<size_t>(x.rank() - 2))) {
                   fail(OD_INVALID_ARGUMENT, "the input has shape ", x.shape(),
                        ", but must have a batch, channels and ", count > 1 ? text(count) : "some",
                        " spatial axes");
                 }
                 ResizeOptions own = sampling;
                 if (keeps_factors) own.scales.emplace();
                 Sizes extents;
                 for (int axis = 2; axis < x.rank(); ++axis) {
                   const size_t entry = count > 1 ? axis - 2 : 0;
                   const double factor = factors.empty() ? 0 : factors[entry];
                   // A whole factor leaves a trace open.
                   extents.push_back(factors.empty() ? Size(sizes[entry])
                                     : factor == std::floor(factor)
                                         ? x.size(axis) * static_cast<int64_t>(factor)
                                         : Size(static_cast<int64_t>(x.extent(axis) * factor)));
                   if (own.scales) own.scales->push_back(factor);
                 }
                 return resize(x, extents, axes_from(2, x), own);
               });
}

}  // namespace

void add_upsampling(Registrar& registrar) {
  add_type(registrar, "Upsample",
           {"size", "scale_factor", "mode", "align_corners", "recompute_scale_factor"}, upsample);
}

}  // namespace opdock::nn
