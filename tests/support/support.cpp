#include "support/support.hpp"

#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <random>

#include "opdock/cpp/half.hpp"

namespace opdock::test {
namespace {

using ::testing::AssertionFailure;
using ::testing::AssertionResult;
using ::testing::AssertionSuccess;

template <float (*Decode)(uint16_t), uint16_t (*Encode)(float)>
struct Short {
  Short() = default;
  explicit Short(double value) : bits(Encode(static_cast<float>(value))) {}
  explicit operator double() const { return Decode(bits); }
  uint16_t bits;
};

template <class Body>
void with_type(DType dtype, const Body& body) {
  const auto try_types = [&](auto... zero) {
    static_cast<void>(((dtype == dtype_of<decltype(zero)>() && (body(zero), true)) || ...));
  };
  try_types(bool{}, int8_t{}, int16_t{}, int32_t{}, int64_t{}, uint8_t{}, uint16_t{}, uint32_t{},
            uint64_t{}, float{}, double{});
  if (dtype == DType::kFloat16) body(Short<from_float16, to_float16>{});
  if (dtype == DType::kBFloat16) body(Short<from_bfloat16, to_bfloat16>{});
}

void collect(void* warnings, const char* message) {
  static_cast<std::vector<std::string>*>(warnings)->emplace_back(message);
}

}  // namespace

Session::Session(const std::string& policy, uint32_t flags)
    : runtime({.policy_text = policy,
               .flags = flags | OD_RUNTIME_NO_ENVIRONMENT,
               .warn = collect,
               .warn_state = &warnings}),
      context(runtime),
      marked(runtime.counters()) {}

int64_t Session::counted(std::string_view name) const {
  const Value* before = marked.find(name);
  return runtime.counter(name) - (before != nullptr ? before->integer() : 0);
}

std::string only_reference() { return "[plugins]\ndisable = ['simd', 'onednn']\n"; }

std::string pinned(std::string_view op, std::string_view backend, std::string_view kernel) {
  return text("[[rule]]\nop = '", op, "'\nbackend = '", backend, "'\n",
              kernel.empty() ? "" : text("kernel = '", kernel, "'\n"));
}

std::string strict() { return "[dispatch]\nreorder = 'error'\nfallback = 'error'\n"; }

Tensor from_values(const std::vector<double>& values, const IntList& shape, DType dtype) {
  if (std::ssize(values) != element_count(shape.span())) {
    fail(OD_INVALID_ARGUMENT, values.size(), " values do not fill shape ", shape.span());
  }
  std::vector<std::byte> bytes(values.size() * size_of(dtype));
  with_type(dtype, [&](auto element) {
    for (size_t i = 0; i < values.size(); ++i) {
      element = static_cast<decltype(element)>(values[i]);
      std::memcpy(&bytes[i * sizeof element], &element, sizeof element);
    }
  });
  return array(dtype, shape, bytes.data());
}

std::vector<double> values(const Tensor& tensor) {
  std::vector<std::byte> bytes(tensor.desc().bytes());
  tensor.read(bytes);
  std::vector<double> result(tensor.elements());
  with_type(tensor.dtype(), [&](auto element) {
    for (size_t i = 0; i < result.size(); ++i) {
      std::memcpy(&element, &bytes[i * sizeof element], sizeof element);
      result[i] = static_cast<double>(element);
    }
  });
  return result;
}

Tensor random(const IntList& shape, uint64_t seed, DType dtype) {
  std::mt19937_64 engine(seed);
  std::vector<double> drawn(element_count(shape.span()));
  for (double& value : drawn) {
    const double unit = static_cast<double>(engine() >> 11U) * 0x1p-53;
    value = is_float(dtype)            ? 2 * unit - 1
            : dtype == DType::kBool    ? std::floor(2 * unit)
            : is_signed_integer(dtype) ? std::floor(19 * unit) - 9
                                       : std::floor(10 * unit);
  }
  return from_values(drawn, shape, dtype);
}

Tensor iota(const IntList& shape, DType dtype) {
  std::vector<double> counted(element_count(shape.span()));
  std::iota(counted.begin(), counted.end(), 0.0);
  return from_values(counted, shape, dtype);
}

AssertionResult close(const Tensor& got, const Tensor& expected, double tolerance) {
  if (got.shape() != expected.shape() || got.dtype() != expected.dtype()) {
    return AssertionFailure() << text("got ", name_of(got.dtype()), ' ', got.shape(), ", expected ",
                                      name_of(expected.dtype()), ' ', expected.shape());
  }
  const std::vector<double> a = values(got);
  const std::vector<double> b = values(expected);
  double largest = 0;
  for (const double value : b)
    largest = std::max(largest, std::isfinite(value) ? std::abs(value) : 0);
  for (size_t i = 0; i < a.size(); ++i) {
    const bool same = a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i]));
    if (!same && !(std::abs(a[i] - b[i]) <= tolerance * largest)) {
      return AssertionFailure() << "element " << i << " of " << text(got.shape()) << " is " << a[i]
                                << ", expected " << b[i];
    }
  }
  return AssertionSuccess();
}

AssertionResult padding_is_zero(const Tensor& tensor) {
  const DescView desc = tensor.desc();
  if (!desc.has_padding()) return AssertionSuccess();
  const od_operand memory = tensor.expose();
  const auto* first = static_cast<const char*>(memory.buffer) + memory.offset;
  const int64_t size = size_of(desc.dtype());
  Shape padded(desc.rank());
  for (int axis = 0; axis < desc.rank(); ++axis) {
    padded[axis] = desc.outer_extent(axis) * desc.block(axis);
  }
  for (int64_t lane = 0, lanes = element_count(padded); lane < lanes; ++lane) {
    int64_t offset = 0;
    int64_t rest = lane;
    bool padding = false;
    for (int axis = desc.rank() - 1; axis >= 0; rest /= padded[axis--]) {
      padding = padding || rest % padded[axis] >= desc.extent(axis);
      offset += desc.offset(axis, rest % padded[axis]);
    }
    const char* element = first + offset * size;
    if (padding && std::any_of(element, element + size, [](char byte) { return byte != 0; })) {
      return AssertionFailure() << "lane " << lane << " of " << desc.tag() << " is not zero";
    }
  }
  return AssertionSuccess();
}

AssertionResult fails(const std::function<void()>& work, od_code code,
                      const std::vector<std::string>& parts) {
  try {
    work();
  } catch (const Error& error) {
    const std::string_view message = error.what();
    if (error.code() != code)
      return AssertionFailure() << "code " << error.code() << ": " << message;
    for (const std::string& part : parts) {
      if (message.find(part) == std::string_view::npos) {
        return AssertionFailure() << '"' << part << "\" is not in: " << message;
      }
    }
    return AssertionSuccess();
  }
  return AssertionFailure() << "there was no error";
}

TempDir::TempDir() : path_(std::filesystem::temp_directory_path() / "opdock-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) fail(OD_FAILED, "cannot create ", path_);
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string TempDir::write(std::string_view name, std::string_view contents) const {
  std::string path = *this / name;
  std::ofstream(path, std::ios::binary) << contents;
  return path;
}

}  // namespace opdock::test
