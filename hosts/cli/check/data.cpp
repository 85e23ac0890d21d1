#include "cli/check/data.hpp"

#include <fmt/format.h>

#include <cfloat>
#include <cstring>

#include "opdock/cpp/half.hpp"

namespace opdock::cli::checker {
namespace {

using View = Form::View;

template <class T>
T get(const Array& array, int64_t index) {
  T value;
  std::memcpy(&value, &array.bytes[index * sizeof value], sizeof value);
  return value;
}

// The low bytes come first, so this also narrows an integer.
template <class T>
void put(Array& array, int64_t index, T value) {
  static_assert(std::endian::native == std::endian::little);
  const size_t size = std::min<size_t>(size_of(array.dtype), sizeof value);
  std::memcpy(&array.bytes[index * size], &value, size);
}

std::string words_at(const Array& array, int64_t index) {
  if (array.dtype == DType::kFloat64) return fmt::format("{}", real_at(array, index));
  if (is_float(array.dtype)) return fmt::format("{}", static_cast<float>(real_at(array, index)));
  const int64_t size = size_of(array.dtype);
  uint64_t bits = 0;
  std::memcpy(&bits, &array.bytes[index * size], size);
  const int64_t unused = 64 - 8 * size;
  return is_signed_integer(array.dtype) ? text(static_cast<int64_t>(bits << unused) >> unused)
                                        : text(bits);
}

// The descriptor of a view of some larger dense tensor.
Desc desc_of(const Array& array, const Form& form) {
  const int rank = static_cast<int>(array.shape.size());
  Layout layout = form.channels_last           ? Layout::channels_last(rank)
                  : form.block > 0 && rank > 1 ? Layout::channel_blocked(rank, form.block)
                                               : Layout::plain(rank);
  if (form.view == View::kTransposed) std::ranges::reverse(layout.order);
  Shape whole = array.shape;
  if (rank > 0 && form.view == View::kStepped) whole.back() *= 2;
  if (rank > 0 && form.view == View::kWindow) whole.back() += 3 + form.block;
  const Desc dense = Desc::dense(array.dtype, whole, layout);
  Shape strides(dense.strides().begin(), dense.strides().end());
  if (rank > 0 && form.view == View::kStepped) strides.back() *= 2;
  if (rank > 0 && form.view == View::kReversed) strides.back() *= -1;
  if (rank > 1 && form.view == View::kReversed) strides.front() *= -1;
  if (rank > 0 && form.view == View::kBroadcast) strides[rank / 2] = 0;
  return {array.dtype, array.shape, strides, layout.tiles};
}

}  // namespace

uint64_t hash_of(std::string_view name, uint64_t seed) {
  uint64_t hash = seed ^ 0xcbf29ce484222325U;  // FNV-1a
  for (const unsigned char c : name) hash = (hash ^ c) * 0x100000001b3U;
  return hash ^ hash >> 32U;
}

Array Array::of(const Tensor& tensor) {
  Array array{tensor.dtype(), tensor.shape(), Bytes(tensor.desc().bytes())};
  tensor.read(array.bytes);
  return array;
}

double real_at(const Array& array, int64_t index) {
  if (array.dtype == DType::kFloat32) return get<float>(array, index);
  if (array.dtype == DType::kFloat64) return get<double>(array, index);
  const auto bits = get<uint16_t>(array, index);
  return array.dtype == DType::kFloat16 ? from_float16(bits) : from_bfloat16(bits);
}

void put_real(Array& array, int64_t index, double value) {
  const auto single = static_cast<float>(value);
  if (array.dtype == DType::kFloat64) return put(array, index, value);
  if (array.dtype == DType::kFloat32) return put(array, index, single);
  put(array, index, array.dtype == DType::kFloat16 ? to_float16(single) : to_bfloat16(single));
}

Array draw(DType dtype, const Shape& shape, Range range, Random& random, bool is_exact) {
  const int64_t count = element_count(shape);
  Array array{dtype, shape, Bytes(count * size_of(dtype))};
  for (int64_t i = 0; i < count; ++i) {
    const double unit = static_cast<double>(random() >> 11U) * 0x1p-53;
    const double value = range.low + unit * (range.high - range.low);
    if (is_float(dtype)) {
      put_real(array, i, value);
    } else {
      const double whole = dtype == DType::kBool ? 2 * unit : is_exact ? value : 8 * value;
      put(array, i, static_cast<int64_t>(std::floor(whole)));
    }
  }
  return array;
}

void add_specials(Array& array, int64_t count, Random& random) {
  static constexpr std::array<double, 12> kReals{NAN, -INFINITY, INFINITY, 0.0, -0.0, 1,
                                                 -1,  0.5,       -1.5,     2.5, 30,   -30};
  const int64_t elements = element_count(array.shape);
  if (elements == 0) return;
  const uint64_t top = uint64_t{1} << (8 * size_of(array.dtype) - 1);
  const std::array<uint64_t, 5> integers{top, top - 1, UINT64_MAX, 0, 1};
  for (int64_t i = 0; i < count; ++i) {
    const auto index = static_cast<int64_t>(random() % elements);
    if (is_float(array.dtype)) {
      put_real(array, index, kReals.at(i % kReals.size()));
    } else {
      put(array, index, integers.at(i % integers.size()));
    }
  }
}

std::span<const Form> forms() {
  static constexpr std::array<Form, 12> kForms{{
      {"plain"},
      {"channels_last", 0, true},
      {"blocked4", 4},
      {"blocked8", 8},
      {"blocked16", 16},
      {"offset", 0, false, View::kOffset},
      {"stepped", 0, false, View::kStepped},
      {"reversed", 0, false, View::kReversed},
      {"broadcast", 0, false, View::kBroadcast},
      {"transposed", 0, false, View::kTransposed},
      {"window", 0, false, View::kWindow},
      {"blocked8_window", 8, false, View::kWindow},
  }};
  return kForms;
}

Span::Span(const DescView& desc) {
  if (desc.elements() == 0) return;
  end = desc.block_elements();
  for (int axis = 0; axis < desc.rank(); ++axis) {
    const int64_t reach = (desc.outer_extent(axis) - 1) * desc.stride(axis);
    (reach < 0 ? begin : end) += reach;
  }
}

std::vector<int64_t> offsets_of(const DescView& desc, bool padded) {
  std::vector<int64_t> offsets{0};
  for (int axis = 0; axis < desc.rank(); ++axis) {
    Shape shares(padded ? desc.outer_extent(axis) * desc.block(axis) : desc.extent(axis));
    for (int64_t i = 0; i < std::ssize(shares); ++i) shares[i] = desc.offset(axis, i);
    std::vector<int64_t> longer;
    longer.reserve(offsets.size() * shares.size());
    for (const int64_t outer : offsets) {
      for (const int64_t share : shares) longer.push_back(outer + share);
    }
    offsets = std::move(longer);
  }
  return offsets;
}

Tensor lay_out(Array& array, const Form& form, const std::string& device) {
  const Desc desc = desc_of(array, form);
  const Span span(desc);
  const int64_t size = size_of(array.dtype);
  const int64_t first = (form.view == View::kOffset ? 1 : 0) - span.begin;
  const Shape length{std::max<int64_t>(first + span.end, 1)};
  Array storage{array.dtype == DType::kBool ? DType::kUInt8 : array.dtype, length,
                Bytes(length[0] * size, kGarbage)};
  const auto place = [&](int64_t offset) { return &storage.bytes[(first + offset) * size]; };
  if (desc.has_padding()) {
    for (const int64_t offset : offsets_of(desc, true)) std::memset(place(offset), 0, size);
  }
  const std::vector<int64_t> offsets = offsets_of(desc);
  for (size_t i = 0; i < offsets.size(); ++i) {
    std::memcpy(place(offsets[i]), &array.bytes[i * size], size);
  }
  for (size_t i = 0; form.view == View::kBroadcast && i < offsets.size(); ++i) {
    std::memcpy(&array.bytes[i * size], place(offsets[i]), size);
  }

  auto owner = std::make_unique<Tensor>(storage.tensor().to_device(device));
  const Desc placed = desc.on(owner->desc().device());
  od_operand memory = owner->expose();
  memory.desc = placed.get();
  memory.offset += first * size;
  Tensor view = Tensor::made_by([&](const od_api* api, od_context* context, od_tensor** result) {
    const auto drop = [](void* kept) { std::default_delete<Tensor>()(static_cast<Tensor*>(kept)); };
    return api->tensor_wrap(context, &memory, drop, owner.get(), result);
  });
  static_cast<void>(owner.release());  // NOLINT(bugprone-unused-return-value): the view has it
  return view;
}

std::string difference(const Array& got, const Array& expected, Tolerance tolerance) {
  if (got.dtype != expected.dtype || got.shape != expected.shape) {
    return text("it is ", name_of(got.dtype), ' ', Ints(got.shape), ", but should be ",
                name_of(expected.dtype), ' ', Ints(expected.shape));
  }
  if (same(got.bytes, expected.bytes)) return "";
  const DType dtype = got.dtype;
  const int64_t count = element_count(got.shape);
  const int64_t size = size_of(dtype);
  const bool is_double = dtype == DType::kFloat64;
  const double rounding = dtype == DType::kFloat16    ? 0x1p-10
                          : dtype == DType::kBFloat16 ? 0x1p-7
                                                      : 0;
  const double tiny = dtype == DType::kFloat16 ? 0x1p-14 : is_double ? DBL_MIN : FLT_MIN;
  constexpr int64_t kMostTerms = 1 << 14;  // beyond which an error may not go on growing
  const double noise = 16 * std::sqrt(std::min(tolerance.terms, kMostTerms)) *
                       (is_double ? DBL_EPSILON : FLT_EPSILON);
  double largest = 1;
  for (int64_t i = 0; tolerance.cancels && is_float(dtype) && i < count; ++i) {
    const double magnitude = std::abs(real_at(expected, i));
    if (std::isfinite(magnitude)) largest = std::max(largest, magnitude);
  }
  const auto agrees = [&](int64_t i) {
    if (dtype == DType::kBool)
      return (got.bytes[i] == std::byte{0}) == (expected.bytes[i] == std::byte{0});
    if (!is_float(dtype)) {
      return std::memcmp(&got.bytes[i * size], &expected.bytes[i * size], size) == 0;
    }
    const double value = real_at(got, i);
    const double right = real_at(expected, i);
    if (value == right || (std::isnan(value) && std::isnan(right))) return true;
    const double scale = tolerance.cancels ? largest : std::abs(right);
    return tolerance.terms > 0 && std::isfinite(right) &&
           std::abs(value - right) <= rounding * std::abs(right) + noise * scale + tiny;
  };

  int64_t wrong = 0;
  int64_t first = 0;
  for (int64_t i = 0; i < count; ++i) {
    if (!agrees(i) && wrong++ == 0) first = i;
  }
  if (wrong == 0) return "";
  Shape index(got.shape.size());
  for (int64_t axis = std::ssize(index) - 1, rest = first; axis >= 0; rest /= got.shape[axis--]) {
    index[axis] = rest % got.shape[axis];
  }
  return text("element ", Ints(index), " is ", words_at(got, first), ", but should be ",
              words_at(expected, first), " (", wrong, " of ", count, " are wrong)");
}

}  // namespace opdock::cli::checker
