#include "nn/parameter.hpp"

#include <numbers>
#include <random>

#include "opdock/cpp/half.hpp"

namespace opdock::nn {
namespace {

using Kind = Initializer::Kind;
using Fan = Initializer::Fan;

// None if there is no such initializer, or `numbers` do not suit it.
std::optional<Initializer> initializer_named(std::string_view name,
                                             const std::vector<double>& numbers) {
  const auto number = [&](size_t i, double fallback) {
    return i < numbers.size() ? numbers[i] : fallback;
  };
  if (numbers.empty() && (name == "zeros" || name == "ones")) {
    return Initializer::constant(name == "ones" ? 1 : 0);
  }
  if ((name == "uniform" || name == "normal") && (numbers.empty() || numbers.size() == 2)) {
    if (number(1, 1) < (name == "uniform" ? number(0, 0) : 0)) return std::nullopt;
    return Initializer{name == "uniform" ? Kind::kUniform : Kind::kNormal, number(0, 0),
                       number(1, 1)};
  }
  const Fan fan = name.starts_with("xavier") ? Fan::kMean : Fan::kIn;
  const double gain = number(0, fan == Fan::kMean ? 1 : std::numbers::sqrt2);
  if (numbers.size() > 1 || gain < 0) return std::nullopt;
  if (name == "xavier_normal" || name == "kaiming_normal") {
    return Initializer{Kind::kNormal, 0, gain, fan};
  }
  if (name != "xavier_uniform" && name != "kaiming_uniform") return std::nullopt;
  return Initializer{Kind::kUniform, -gain * std::numbers::sqrt3, gain * std::numbers::sqrt3, fan};
}

std::optional<Initializer> initializer_in(const Value& spelling) {
  const auto is_number = [](const Value& value) {
    return (value.kind() == OD_INT || value.kind() == OD_FLOAT) && std::isfinite(value.real());
  };
  if (is_number(spelling)) return Initializer::constant(spelling.real());
  if (spelling.kind() == OD_STRING) return initializer_named(spelling.string(), {});
  if (!spelling.is_container() || spelling.items().empty()) return std::nullopt;
  const std::span<const Value> items = spelling.items();
  if (items[0].kind() != OD_STRING || !std::ranges::all_of(items.subspan(1), is_number)) {
    return std::nullopt;
  }
  std::vector<double> numbers;
  for (const Value& item : items.subspan(1)) numbers.push_back(item.real());
  return initializer_named(items[0].string(), numbers);
}

double scale_of(Fan fan, Ints weight) {
  if (fan == Fan::kNone) return 1;
  const auto taps = static_cast<double>(element_count(weight.subspan(2)));
  const double in = taps * static_cast<double>(weight[1]);
  const double out = taps * static_cast<double>(weight[0]);
  return 1 / std::sqrt(fan == Fan::kIn ? in : (in + out) / 2);
}

// The standard fixes an engine's output, but not that of its distributions.
class Sampler {
 public:
  Sampler(const Initializer& initializer, double scale, uint64_t key)
      : initializer_(initializer), scale_(scale), engine_(key) {}

  double next() {
    const auto [kind, first, second, fan] = initializer_;
    if (kind == Kind::kConstant) return first;
    if (kind == Kind::kUniform) return scale_ * (first + (second - first) * uniform());
    return scale_ * (first + second * normal());
  }

 private:
  double uniform() { return static_cast<double>(engine_() >> 11U) * 0x1p-53; }

  // Box and Muller's method gives two at a time.
  double normal() {
    has_spare_ = !has_spare_;
    if (!has_spare_) return spare_;
    const double radius = std::sqrt(-2 * std::log(1 - uniform()));
    const double angle = 2 * std::numbers::pi * uniform();
    spare_ = radius * std::sin(angle);
    return radius * std::cos(angle);
  }

  Initializer initializer_;
  double scale_;
  std::mt19937_64 engine_;
  double spare_ = 0;
  bool has_spare_ = false;
};

Shape completed(Shape shape, int64_t inferred) {
  std::ranges::replace(shape, OD_UNKNOWN, inferred);
  return shape;
}

}  // namespace

Initializer Initializer::read(const Options& options, std::string_view name, Initializer fallback) {
  const Value* spelling = options.find(name);
  if (spelling == nullptr) return fallback;
  const std::optional<Initializer> initializer = initializer_in(*spelling);
  if (!initializer) {
    options.refuse(name,
                   "a number, zeros, ones, uniform, (uniform, low, high), normal, (normal, mean, "
                   "deviation), or xavier_uniform, xavier_normal, kaiming_uniform or "
                   "kaiming_normal, alone or with a gain");
  }
  return *initializer;
}

Parameter::Parameter(std::string name, Shape shape, DType dtype, Initializer initializer,
                     Shape weight_shape)
    : name_(std::move(name)),
      shape_(std::move(shape)),
      weight_shape_(weight_shape.empty() ? shape_ : std::move(weight_shape)),
      dtype_(dtype),
      initializer_(initializer),
      key_(ContextScope::current().random()) {}

Parameter::Parameter(const Options& options, const std::string& name, Shape shape,
                     Initializer fallback, Shape weight_shape)
    : Parameter(name, std::move(shape), options.dtype(),
                Initializer::read(options, name + "_init", fallback), std::move(weight_shape)) {
  if (initializer_.fan != Fan::kNone && weight_shape_.size() < 2) {
    options.refuse(name + "_init", "a constant, uniform or normal, since a vector has no fans");
  }
}

void Parameter::add_to(const Block& block) const {
  if (std::ranges::count(weight_shape_, OD_UNKNOWN) > 0) {
    block.defer_parameter({name_, dtype_, shape_});
  } else {
    block.set_parameter(name_, make(0));
  }
}

Tensor Parameter::of(const Block& block, int64_t inferred) const {
  return block.parameter(name_, [&] {
    if (inferred < 1) fail(OD_INVALID_ARGUMENT, "an empty axis gives no size for ", name_);
    return make(inferred);
  });
}

Tensor Parameter::make(int64_t inferred) const {
  const Shape shape = completed(shape_, inferred);
  Sampler sampler(initializer_, scale_of(initializer_.fan, completed(weight_shape_, inferred)),
                  key_);
  const auto filled = [&](auto convert) {
    std::vector<decltype(convert(0.0))> values(element_count(shape));
    for (auto& value : values) value = convert(sampler.next());
    return array(dtype_, shape, values.data());
  };
  if (dtype_ == DType::kFloat64) return filled([](double value) { return value; });
  if (dtype_ == DType::kFloat32) return filled([](float value) { return value; });
  return filled(dtype_ == DType::kFloat16 ? to_float16 : to_bfloat16);
}

std::optional<Parameter> bias_of(const Options& options, int64_t size, const Shape& weight_shape) {
  if (options.flag("bias", true)) {
    return Parameter(options, "bias", {size}, Initializer::linear(), weight_shape);
  }
  if (options.find("bias_init") != nullptr) options.refuse("bias_init", "left out, without a bias");
  return std::nullopt;
}

}  // namespace opdock::nn
