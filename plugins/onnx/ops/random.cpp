// Noise. It comes from the context's random state, unless the node has a seed of its own.
#include <bit>
#include <cmath>
#include <numbers>

#include "onnx/ops/parts.hpp"

namespace opdock::onnx {
namespace {

Tensor constant_bits(uint64_t bits, const Tensor& x) {
  return beside(x, array(DType::kUInt64, {}, &bits));
}

Tensor shifted_right(const Tensor& x, uint64_t count) {
  return call("bitwise_right_shift", {x, constant_bits(count, x)});
}

// Element `index` of the SplitMix64 sequence that starts from `key`.
Tensor split_mix(const Tensor& key, const Tensor& index) {
  const auto stirred = [](const Tensor& z, uint64_t count) {
    return call("bitwise_xor", {z, shifted_right(z, count)});
  };
  Tensor z = key + (index + constant_bits(1, key)) * constant_bits(0x9E3779B97F4A7C15, key);
  z = stirred(z, 30) * constant_bits(0xBF58476D1CE4E5B9, key);
  z = stirred(z, 27) * constant_bits(0x94D049BB133111EB, key);
  return stirred(z, 31);
}

uint64_t significant_bits(DType dtype) {
  if (dtype == DType::kFloat64) return 53;
  return dtype == DType::kFloat32 ? 24 : dtype == DType::kFloat16 ? 11 : 8;
}

class Noise {
 public:
  explicit Noise(NodeReader& node) : seed_(node.seed()) {}

  // From [0, 1), in the shape and dtype of `like`.
  Tensor uniform(const Tensor& like, NodeCall& io) const {
    if (!seed_) return random_like(like);
    ModelCall& model_call = io.model_call();
    const Tensor calls = cast(model_call.seeded_calls, DType::kUInt64);
    const Tensor of_call = split_mix(constant_bits(std::bit_cast<uint32_t>(*seed_), calls), calls);
    const Tensor key = split_mix(of_call, constant_bits(model_call.draws++, calls));
    const Tensor places = cast(counting(calls, count_of(like)), DType::kUInt64);
    const uint64_t bits = significant_bits(like.dtype());
    const Tensor whole = cast(shifted_right(split_mix(key, places), 64 - bits), like.dtype());
    return reshape(whole * std::ldexp(1.0, -static_cast<int>(bits)), like.sizes());
  }

  // Box and Muller's transform.
  Tensor normal(const Tensor& like, NodeCall& io) const {
    if (!seed_) return normal_like(like);
    const Tensor wide = widened(like);
    const Tensor radius = sqrt(-2 * log(1 - uniform(wide, io)));
    return radius * cos(2 * std::numbers::pi * uniform(wide, io));
  }

 private:
  std::optional<float> seed_;
};

std::optional<DType> dtype_attribute(NodeReader& node) {
  const std::optional<int64_t> type = node.integer("dtype");
  return type ? std::optional(dtype_for(*type)) : std::nullopt;
}

// Zeros that take no memory, on the device of `x`.
Tensor blank(const Tensor& x, const Sizes& shape, DType dtype) {
  return broadcast_to(beside(x, zeros({}, dtype)), shape);
}

// draw(like, io) gives the result in any float dtype.
template <class Draw>
Step noise_step(NodeReader& node, const Draw& draw) {
  const std::optional<Shape> shape = node.input_count() == 0 ? node.integers("shape") : Shape();
  if (!shape) fail(OD_BAD_FILE, "attribute \"shape\" is missing");
  return [draw, shape = *shape, stated = dtype_attribute(node)](NodeCall& io) {
    const DType dtype = stated.value_or(io.has(0) ? io.dtype(0) : DType::kFloat32);
    if (!is_float(dtype)) {
      fail(OD_WRONG_TYPE, "its result would be ", name_of(dtype),
           "; attribute \"dtype\" must name a float");
    }
    const Tensor like = io.has(0) ? blank(io.tensor(0), io.tensor(0).sizes(), dtype)
                                  : blank(brought(io.model_call().device, {scalar(0)}).tensor,
                                          sizes_of(shape), dtype);
    io.give_as(dtype, draw(like, io));
  };
}

}  // namespace

Step random_normal_step(NodeReader& node, const char* /*op*/) {
  return noise_step(node,
                    [noise = Noise(node), center = node.real("mean").value_or(0),
                     scale = node.real("scale").value_or(1)](const Tensor& like, NodeCall& io) {
                      return widened(noise.normal(like, io)) * scale + center;
                    });
}

Step random_uniform_step(NodeReader& node, const char* /*op*/) {
  const double low = node.real("low").value_or(0);
  const double high = node.real("high").value_or(1);
  return noise_step(node, [=, noise = Noise(node)](const Tensor& like, NodeCall& io) {
    const Tensor unit = noise.uniform(like, io);
    return low == 0 && high == 1 ? unit : widened(unit) * (high - low) + low;
  });
}

Step bernoulli_step(NodeReader& node, const char* /*op*/) {
  return [noise = Noise(node), stated = dtype_attribute(node)](NodeCall& io) {
    const Tensor& chances = floats_of(io, 0);
    io.give_as(stated.value_or(io.dtype(0)), noise.uniform(chances, io) < chances);
  };
}

// A binary search of each sample among the running totals of its row's chances.
Step multinomial_step(NodeReader& node, const char* /*op*/) {
  const int64_t samples = node.integer("sample_size").value_or(1);
  if (samples < 0) fail(OD_BAD_FILE, "attribute \"sample_size\" is negative");
  return [samples, noise = Noise(node),
          dtype = dtype_attribute(node).value_or(DType::kInt32)](NodeCall& io) {
    floats_of(io, 0);
    const Tensor& scores = ranked(io, 0, 2, 2);
    const int64_t last = scores.extent(1) - 1;
    if (last < 0) fail(OD_INVALID_ARGUMENT, "shape ", scores.shape(), " has no class to draw");
    const Sizes shape{scores.size(0), samples};
    const Tensor totals = cumsum(cast(softmax(scores), DType::kFloat64), 1);
    const Tensor drawn =
        noise.uniform(blank(scores, shape, DType::kFloat64), io) * slice_axis(totals, 1, last);
    Tensor found = blank(scores, shape, DType::kInt64);
    for (uint64_t step = std::bit_floor(static_cast<uint64_t>(last)); step > 0; step /= 2) {
      const Tensor further = minimum(found + step, last);
      found = where(take_along_axis(totals, further - 1, 1) <= drawn, further, found);
    }
    io.give(cast(found, dtype));
  };
}

}  // namespace opdock::onnx
