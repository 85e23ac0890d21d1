// Shape arithmetic: the operators that exporters apply to the result of Shape, done on the host.
#include "onnx/ops/families.hpp"

namespace opdock::onnx {
namespace {

using Result = std::optional<Small>;

const Small& small(const NodeCall& io, size_t input) { return *io.datum(input).small; }

// A list has one axis.
bool is_list_axis(int64_t axis) { return axis == 0 || axis == -1; }
bool is_list_axis(Ints axes) { return axes.size() == 1 && is_list_axis(axes[0]); }

Size is_true(const Size& value) { return 1 - equal(value, 0); }

// Wraps the values to `dtype`, as a kernel would.
Small converted(Small result, DType dtype) {
  for (Size& value : result.values) {
    if (dtype == DType::kInt32 && (value < INT32_MIN || value > INT32_MAX))
      value = static_cast<int32_t>(value.value());
    if (dtype == DType::kBool && result.dtype != dtype) value = is_true(value);
  }
  result.dtype = dtype;
  return result;
}

// Broadcasts the inputs. element(at) gives one result, where at(i) is the element of input i.
template <class Element>
Result elementwise(const NodeCall& io, DType dtype, const Element& element) {
  Small result{Sizes(1), true};
  for (size_t i = 0; i < io.input_count(); ++i) {
    const size_t size = small(io, i).values.size();
    if (size != 1 && result.values.size() != 1 && size != result.values.size()) return {};
    if (size != 1) result.values.resize(size);
    result.is_scalar = result.is_scalar && small(io, i).is_scalar;
  }
  for (size_t index = 0; index < result.values.size(); ++index) {
    result.values[index] = element([&](size_t input) {
      const Sizes& values = small(io, input).values;
      return values[values.size() == 1 ? 0 : index];
    });
  }
  return converted(std::move(result), dtype);
}

struct Binary {
  std::string_view op;
  Size (*apply)(Size a, Size b);
  bool gives_bool = false;
};

// clang-format off
constexpr auto kBinaries = std::to_array<Binary>({
    {"add",           [](Size a, Size b) { return a + b; }},
    {"subtract",      [](Size a, Size b) { return a - b; }},
    {"multiply",      [](Size a, Size b) { return a * b; }},
    {"divide",        [](Size a, Size b) { return a / b; }},
    {"remainder",     [](Size a, Size b) { return a % b + less(a % b, 0) * b; }},
    {"fmod",          [](Size a, Size b) { return a % b; }},
    {"maximum",       [](Size a, Size b) { return maximum(a, b); }},
    {"minimum",       [](Size a, Size b) { return minimum(a, b); }},
    {"equal",         [](Size a, Size b) { return equal(a, b); }, true},
    {"less",          [](Size a, Size b) { return less(a, b); }, true},
    {"less_equal",    [](Size a, Size b) { return 1 - less(b, a); }, true},
    {"greater",       [](Size a, Size b) { return less(b, a); }, true},
    {"greater_equal", [](Size a, Size b) { return 1 - less(a, b); }, true},
    {"logical_and",   [](Size a, Size b) { return minimum(is_true(a), is_true(b)); }, true},
    {"logical_or",    [](Size a, Size b) { return maximum(is_true(a), is_true(b)); }, true},
});
// clang-format on

}  // namespace

HostStep host_binary(NodeReader& /*node*/, const char* op) {
  const Binary& binary = *std::ranges::find(kBinaries, std::string_view(op), &Binary::op);
  const bool divides = binary.op == "divide" || binary.op == "remainder" || binary.op == "fmod";
  return [binary, divides](NodeCall& io) -> Result {
    if (io.input_count() != 2 || small(io, 0).dtype != small(io, 1).dtype) return {};
    // Dividing by 0 or -1 can trap.
    if (divides && std::ranges::any_of(io.sizes(1), [](const Size& b) { return b <= 0; }))
      return {};
    return elementwise(io, binary.gives_bool ? DType::kBool : small(io, 0).dtype,
                       [&](const auto& at) { return binary.apply(at(0), at(1)); });
  };
}

HostStep host_mod(NodeReader& node, const char* op) {
  return host_binary(node, node.flag("fmod") ? "fmod" : op);
}

HostStep host_not(NodeReader& /*node*/, const char* /*op*/) {
  return [](NodeCall& io) {
    return elementwise(io, DType::kBool, [](const auto& at) { return equal(at(0), 0); });
  };
}

HostStep host_sign(NodeReader& /*node*/, const char* op) {
  return [negates = std::string_view(op) == "negative"](NodeCall& io) -> Result {
    if (small(io, 0).dtype == DType::kBool) return {};
    return elementwise(io, small(io, 0).dtype,
                       [&](const auto& at) { return negates ? -at(0) : maximum(at(0), -at(0)); });
  };
}

HostStep host_where(NodeReader& /*node*/, const char* /*op*/) {
  return [](NodeCall& io) -> Result {
    if (small(io, 1).dtype != small(io, 2).dtype) return {};
    return elementwise(io, small(io, 1).dtype,
                       [](const auto& at) { return where(is_true(at(0)), at(1), at(2)); });
  };
}

HostStep host_cast(NodeReader& node, const char* /*op*/) {
  const DType dtype = cast_target(node);
  if (!Small::holds(dtype)) return nullptr;
  return [dtype](NodeCall& io) { return converted(small(io, 0), dtype); };
}

HostStep host_reduce(NodeReader& node, const char* op) {
  if (node.flag("noop_with_empty_axes")) return nullptr;
  const std::string_view name = op;
  const std::string_view step = name == "prod" ? "multiply" : name == "max" ? "maximum" : "minimum";
  return [apply = std::ranges::find(kBinaries, step, &Binary::op)->apply,
          keepdims = node.flag("keepdims", true)](NodeCall& io) -> Result {
    const Small& x = small(io, 0);
    if (x.is_scalar || x.values.empty() || (io.has(1) && !is_list_axis(io.ints(1)))) return {};
    const Size total = std::accumulate(x.values.begin() + 1, x.values.end(), x.values[0], apply);
    return converted({{total}, !keepdims}, x.dtype);
  };
}

HostStep host_expand(NodeReader& /*node*/, const char* /*op*/) {
  return [](NodeCall& io) -> Result {
    const Small& x = small(io, 0);
    const Small& shape = small(io, 1);
    if (shape.values.size() != 1 || shape.is_traced() || x.values.size() != 1) return {};
    const int64_t count = shape.values[0].example;
    if (count < 0 || count > Small::kLongest) return {};
    return Small{Sizes(count, x.values[0]), false, x.dtype};
  };
}

HostStep host_concat(NodeReader& node, const char* /*op*/) {
  if (!is_list_axis(node.required_integer("axis"))) return nullptr;
  return [](NodeCall& io) -> Result {
    Small result{{}, false, small(io, 0).dtype};
    for (size_t i = 0; i < io.input_count(); ++i) {
      const Small& part = small(io, i);
      result.values.insert(result.values.end(), part.values.begin(), part.values.end());
      if (part.is_scalar || part.dtype != result.dtype) return {};
      if (std::ssize(result.values) > Small::kLongest) return {};
    }
    return result;
  };
}

HostStep host_slice(NodeReader& /*node*/, const char* /*op*/) {
  return [](NodeCall& io) -> Result {
    const Small& x = small(io, 0);
    for (size_t i = 1; i < io.input_count(); ++i) {
      if (io.has(i) && io.ints(i).size() != 1) return {};
    }
    const int64_t step = io.has(4) ? io.ints(4)[0] : 1;
    if (x.is_scalar || (io.has(3) && !is_list_axis(io.ints(3))) || (step != 1 && step != -1)) {
      return {};
    }
    const int64_t size = std::ssize(x.values);
    const auto bound = [&](size_t input, int64_t least) {
      const int64_t given = io.ints(input)[0];
      return std::min(std::max(given < 0 ? given + size : given, least),
                      step < 0 ? size - 1 : size);
    };
    Small result{{}, false, x.dtype};
    const int64_t end = bound(2, step < 0 ? -1 : 0);
    for (int64_t i = bound(1, 0); (end - i) * step > 0; i += step) {
      result.values.push_back(x.values[i]);
    }
    return result;
  };
}

HostStep host_gather(NodeReader& node, const char* /*op*/) {
  if (!is_list_axis(node.integer("axis").value_or(0))) return nullptr;
  return [](NodeCall& io) -> Result {
    const Small& x = small(io, 0);
    if (x.is_scalar) return {};
    const int64_t size = std::ssize(x.values);
    if (small(io, 1).is_traced()) return {};
    Small result{{}, small(io, 1).is_scalar, x.dtype};
    for (const int64_t index : io.ints(1)) {
      if (index < -size || index >= size) return {};
      result.values.push_back(x.values[index < 0 ? index + size : index]);
    }
    return result;
  };
}

HostStep host_reshape(NodeReader& /*node*/, const char* /*op*/) {
  return [](NodeCall& io) -> Result {
    const Small& x = small(io, 0);
    const Ints shape = io.ints(1);
    const int64_t size = std::ssize(x.values);
    const bool fits =
        shape.empty() ? size == 1 : shape.size() == 1 && (shape[0] == -1 || shape[0] == size);
    return fits ? Result({x.values, shape.empty(), x.dtype}) : std::nullopt;
  };
}

HostStep host_squeeze(NodeReader& /*node*/, const char* /*op*/) {
  return [](NodeCall& io) -> Result {
    const Small& x = small(io, 0);
    if (x.is_scalar || x.values.size() != 1 || (io.has(1) && !is_list_axis(io.ints(1)))) return {};
    return Small{x.values, true, x.dtype};
  };
}

HostStep host_unsqueeze(NodeReader& /*node*/, const char* /*op*/) {
  return [](NodeCall& io) -> Result {
    const Small& x = small(io, 0);
    if (!x.is_scalar || !is_list_axis(io.ints(1))) return {};
    return Small{x.values, false, x.dtype};
  };
}

}  // namespace opdock::onnx
