#include "onnx/export/table.hpp"

#include "onnx/export/registered.hpp"
#include "onnx/export/rules.hpp"

namespace opdock::onnx::writer {
namespace {

using enum DType;

// A set, with a bit for each of kDTypes.
using DTypes = uint32_t;

constexpr DTypes set_of(std::initializer_list<DType> dtypes) {
  DTypes set = 0;
  for (size_t i = 0; i < kDTypes.size(); ++i) {
    if (std::ranges::count(dtypes, kDTypes[i].dtype) > 0) set |= 1U << i;
  }
  return set;
}

constexpr DTypes kAny = (1U << kDTypes.size()) - 1;
constexpr DTypes kSingle = set_of({kFloat32});
constexpr DTypes kFloats = set_of({kFloat32, kFloat64});
constexpr DTypes kCommon = kFloats | set_of({kInt32, kInt64});
constexpr DTypes kOrdered = kCommon | set_of({kUInt32, kUInt64});
constexpr DTypes kNumbers = kAny & ~set_of({kBool, kFloat16, kBFloat16});
constexpr DTypes kExpandable = kAny & ~set_of({kBFloat16});
// With this, a uint64 is computed as the int64 that has its bits.
constexpr DTypes kWraps = kAny + 1;
constexpr DTypes kTotals = kFloats | set_of({kInt64}) | kWraps;

struct Row {
  const char* op;
  Rule* rule;
  const char* type;
  // What ONNX Runtime has kernels for. Any other dtype is computed in one of these that holds it.
  DTypes dtypes;
  uint32_t data_operands = ~0U;  // the others are conditions or indices
};

// clang-format off
constexpr Row kRows[] = {
    {"negative",            write_same,          "Neg",            kCommon | kWraps},
    {"abs",                 write_same,          "Abs",            kNumbers},
    {"sign",                write_same,          "Sign",           kNumbers},
    {"relu",                write_relu,          "Relu",           kOrdered},
    {"floor",               write_rounding,      "Floor",          kNumbers},
    {"ceil",                write_rounding,      "Ceil",           kNumbers},
    {"round",               write_rounding,      "Round",          kNumbers},
    {"sqrt",                write_same,          "Sqrt",           kFloats},
    {"reciprocal",          write_same,          "Reciprocal",     kFloats},
    {"exp",                 write_same,          "Exp",            kFloats},
    {"expm1",               write_expm1,         "",               kFloats},
    {"log",                 write_same,          "Log",            kFloats},
    {"log1p",               write_log1p,         "",               kFloats},
    {"sigmoid",             write_same,          "Sigmoid",        kFloats},
    {"erf",                 write_same,          "Erf",            kSingle},
    {"sin",                 write_same,          "Sin",            kFloats},
    {"cos",                 write_same,          "Cos",            kFloats},
    {"tan",                 write_same,          "Tan",            kSingle},
    {"asin",                write_same,          "Asin",           kSingle},
    {"acos",                write_same,          "Acos",           kSingle},
    {"atan",                write_same,          "Atan",           kSingle},
    {"sinh",                write_same,          "Sinh",           kSingle},
    {"cosh",                write_same,          "Cosh",           kSingle},
    {"tanh",                write_same,          "Tanh",           kFloats},
    {"isnan",               write_test,          "IsNaN",          kFloats},
    {"isinf",               write_test,          "IsInf",          kFloats},
    {"add",                 write_same,          "Add",            kNumbers},
    {"subtract",            write_same,          "Sub",            kNumbers},
    {"multiply",            write_same,          "Mul",            kNumbers},
    {"divide",              write_same,          "Div",            kFloats},
    {"atan2",               write_atan2,         "",               kSingle},
    {"floor_divide",        write_floor_divide,  "",               kCommon},
    {"remainder",           write_remainder,     "",               kCommon},
    {"pow",                 write_same,          "Pow",            kCommon},
    {"maximum",             write_same,          "Max",            kOrdered},
    {"minimum",             write_same,          "Min",            kOrdered},
    {"clip",                write_clip,          "Clip",           kOrdered},
    {"prelu",               write_prelu,         "PRelu",          kFloats},
    {"equal",               write_test,          "Equal",          kNumbers | set_of({kBool})},
    {"not_equal",           write_not_equal,     "Equal",          kNumbers | set_of({kBool})},
    {"less",                write_test,          "Less",           kNumbers},
    {"less_equal",          write_test,          "LessOrEqual",    kNumbers},
    {"greater",             write_test,          "Greater",        kNumbers},
    {"greater_equal",       write_test,          "GreaterOrEqual", kNumbers},
    {"logical_not",         write_same,          "Not",            kAny},
    {"logical_and",         write_same,          "And",            kAny},
    {"logical_or",          write_same,          "Or",             kAny},
    {"logical_xor",         write_same,          "Xor",            kAny},
    {"bitwise_invert",      write_same,          "BitwiseNot",     kAny},
    {"bitwise_and",         write_same,          "BitwiseAnd",     kAny},
    {"bitwise_or",          write_same,          "BitwiseOr",      kAny},
    {"bitwise_xor",         write_same,          "BitwiseXor",     kAny},
    {"bitwise_left_shift",  write_shift,         "LEFT",           kAny},
    {"bitwise_right_shift", write_shift,         "RIGHT",          kAny},
    {"where",               write_same,          "Where",          kCommon | kWraps, 0b110},
    {"cast",                write_nothing,       "",               kAny},
    {"random_like",         write_same,          "RandomUniformLike", kFloats},

    {"copy",                write_nothing,       "",               kAny},
    {"slice",               write_slice,         "",               kAny},
    {"split",               write_split,         "",               kAny},
    {"transpose",           write_transpose,     "",               kAny},
    {"broadcast_to",        write_broadcast_to,  "",               kExpandable},
    {"expand_dims",         write_expand_dims,   "",               kAny},
    {"squeeze",             write_squeeze,       "",               kAny},
    {"reshape",             write_reshape,       "",               kAny},
    {"concat",              write_concat,        "",               kAny},
    {"unfold",              write_unfold,        "",               kAny},
    {"gather",              write_gather,        "",               kAny},
    {"take_along_axis",     write_take_along_axis, "",             kExpandable},
    {"pad",                 write_pad,           "",               kOrdered},
    {"slice_update",        write_slice_update,  "",               kExpandable},
    {"scatter",             write_scatter,       "",               kOrdered, 0b101},
    {"integers",            write_integers,      "",               kAny},
    {"arange",              write_arange,        "",               kAny},

    {"sum",                 write_reduction,     "ReduceSum",      kTotals},
    {"prod",                write_reduction,     "ReduceProd",     kTotals},
    {"mean",                write_reduction,     "ReduceMean",     kFloats},
    {"max",                 write_reduction,     "ReduceMax",      kCommon},
    {"min",                 write_reduction,     "ReduceMin",      kCommon},
    {"argmax",              write_extreme_index, "ArgMax",         kCommon},
    {"argmin",              write_extreme_index, "ArgMin",         kCommon},
    {"softmax",             write_softmax,       "Softmax",        kFloats},
    {"log_softmax",         write_softmax,       "LogSoftmax",     kFloats},
    {"cumsum",              write_cumsum,        "",               kTotals},
    {"argsort",             write_argsort,       "",               kCommon},

    {"matmul",              write_same,          "MatMul",         kOrdered},
    {"conv",                write_conv,          "Conv",           kSingle},
    {"conv_transpose",      write_conv,          "ConvTranspose",  kSingle},
    {"max_pool",            write_max_pool,      "MaxPool",        kFloats},
    {"avg_pool",            write_avg_pool,      "AveragePool",    kSingle},
    {"gelu",                write_gelu,          "",               kSingle},
    {"layer_norm",          write_layer_norm,    "",               kSingle},
    {"resize",              write_resize,        "",               kSingle},
    {"lstm",                write_recurrent,     "LSTM",           kSingle},
    {"gru",                 write_recurrent,     "GRU",            kSingle},
    {"rnn",                 write_recurrent,     "RNN",            kSingle},
};
// clang-format on

// An operator's row could not write one of its nodes.
class Declined : public Error {
 public:
  Declined(const Error& error, std::string name) : Error(error), op(std::move(name)) {}

  std::string op;
};

bool holds(DType wide, DType narrow) {
  if (is_float(wide) != is_float(narrow)) return false;
  return size_of(wide) > size_of(narrow) && (is_float(wide) || is_signed_integer(wide));
}

DType working_dtype(const Row& row, DType dtype) {
  if ((row.dtypes & set_of({dtype})) != 0) return dtype;
  for (const DType wide : {kInt32, kInt64, kFloat32, kFloat64}) {
    if ((row.dtypes & set_of({wide})) != 0 && holds(wide, dtype)) return wide;
  }
  if (dtype == kUInt64 && (row.dtypes & kWraps) != 0) return kInt64;
  fail(OD_UNSUPPORTED, "ONNX Runtime cannot compute it in ", name_of(dtype),
       "; cast its operands to ", is_float(dtype) ? "float32" : "int64");
}

DType dtype_in(const Value& name) { return dtype_named(name.string()).value_or(DType()); }

class Translation {
 public:
  Translation(const Value& graph, const RegisteredOperators& registered)
      : registered_(registered),
        tensors_(graph["tensors"].items()),
        wires_(tensors_.size()),
        sizes_(graph["sizes"].items()) {
    draft_.reads_extents = !graph["holds_at_any_size"].flag();
    for (size_t id = 0; id < tensors_.size(); ++id) {
      const Value& data = tensors_[id]["data"];
      const Value& path = tensors_[id]["parameter"];
      draft_.most_elements =
          std::max(draft_.most_elements, element_count(tensors_[id]["shape"].ints()));
      if (data.is_tensor())
        wires_[id] = draft_.constant(data.tensor(), path.is_none() ? "" : path.string());
    }
    for (const Value& input : graph["inputs"].items()) {
      const int64_t id = input["tensor"].integer();
      wires_[id] = draft_.fresh(dtype_of(id));
      draft_.inputs.push_back(port(input));
    }
    for (const Value& node : graph["nodes"].items()) add(node);
    for (const Value& output : graph["outputs"].items()) draft_.outputs.push_back(port(output));
  }

  Draft take() { return std::move(draft_); }

 private:
  DType dtype_of(int64_t id) const { return dtype_in(tensors_[id]["dtype"]); }
  const Shape& shape_of(int64_t id) const { return tensors_[id]["shape"].ints(); }

  DraftPort port(const Value& traced) const {
    const int64_t id = traced["tensor"].integer();
    return {traced["name"].string(), wires_[id], shape_of(id),
            std::vector<std::string>(shape_of(id).size())};
  }

  // Sizes are numbered in the order of their first use, and each after its operands.
  Wire size_wire(int64_t id) {
    while (std::ssize(size_wires_) <= id)
      size_wires_.push_back(compute(sizes_[size_wires_.size()]));
    return size_wires_[id];
  }

  Wire compute(const Value& size) {
    static constexpr std::array kTypes{"Add", "Sub", "Mul", "Div", "Min", "Max", "Equal", "Less"};
    if (const Value* tensor = size.find("tensor"))
      return draft_.extent(wires_[tensor->integer()], size["axis"].integer());
    Wires operands;
    for (const Value& operand : {size["a"], size["b"]}) {
      operands.push_back(operand.kind() == OD_INT ? draft_.list({operand.integer()})
                                                  : size_wires_[operand["size"].integer()]);
    }
    const int64_t op = size["op"].integer();
    const DType result = op >= OD_SIZE_EQUAL ? kBool : kInt64;
    return draft_.cast(draft_.apply(kTypes.at(op), result, operands), kInt64);
  }

  // Where a shape rule has rewritten a list, the places in it no longer hold, and it stays numbers.
  void add_traced_attributes(const Value& node, Operation& op) {
    if (node.find("sizes") == nullptr) return;
    const auto numbers = [](const Value& value) {
      return value.kind() == OD_INT ? Shape{value.integer()} : value.ints();
    };
    for (const Value& given : node["given"].items()) {
      if (given.kind() == OD_INTS && given.ints() != numbers(op.attribute(given.key()))) return;
    }
    std::map<std::string, std::map<int64_t, Wire>> places;
    for (const Value& use : node["sizes"].items())
      places[use["attribute"].string()][use["element"].integer()] =
          size_wire(use["size"].integer());
    for (const auto& [name, known] : places) {
      Wires parts;
      for (const int64_t number : numbers(node["given"][name])) {
        const auto place = known.find(std::ssize(parts));
        parts.push_back(place != known.end() ? place->second : draft_.list({number}));
      }
      op.traced[name] = draft_.join(parts);
    }
  }

  void add(const Value& node) {
    const std::string& label = node["label"].string();
    draft_.site = label.empty() ? node["block"].string() : label;
    try {
      write(node);
    } catch (const Error& error) {
      const std::string& op = node["op"].string();
      throw Declined(
          {error.code(), text(draft_.site, ": ", op, " cannot be exported: ", error.what())}, op);
    }
  }

  void write_registered(const Value& node) {
    Wires inputs;
    for (const int64_t id : node["inputs"].ints()) inputs.push_back(wires_[id]);
    const Wires results = registered_.write(draft_, node, tensors_, inputs);
    for (size_t i = 0; i < results.size(); ++i) wires_[node["outputs"].ints()[i]] = results[i];
  }

  void write(const Value& node) {
    const std::string& name = node["op"].string();
    if (registered_.has(name)) return write_registered(node);
    const Row* row = std::ranges::find(kRows, name, &Row::op);
    if (row == std::end(kRows))
      fail(OD_UNSUPPORTED, "ONNX has no such operator, and it does not decompose");

    Operation op{row->type, node["attributes"]};
    add_traced_attributes(node, op);
    for (size_t i = 0; const int64_t id : node["inputs"].ints()) {
      const DType promoted = dtype_in(node["input_dtypes"][i]);
      const bool is_data = (row->data_operands >> std::min<size_t>(i++, 31) & 1U) != 0;
      const Wire operand = draft_.cast(wires_[id], promoted);
      op.inputs.push_back(is_data ? draft_.cast(operand, working_dtype(*row, promoted)) : operand);
      op.shapes.push_back(shape_of(id));
    }
    const Shape& outputs = node["outputs"].ints();
    for (const int64_t id : outputs) op.result_shapes.push_back(shape_of(id));
    const Wires results = row->rule(draft_, op);
    for (size_t i = 0; i < outputs.size(); ++i)
      wires_[outputs[i]] = draft_.cast(results[i], dtype_of(outputs[i]));
  }

  const RegisteredOperators& registered_;
  const std::vector<Value>& tensors_;
  Wires wires_;  // of each of those
  const std::vector<Value>& sizes_;
  Wires size_wires_;
  Draft draft_;
};

}  // namespace

Draft translate(const Block& block, std::span<const Value> arguments,
                const RegisteredOperators& registered) {
  std::vector<Value> kept = registered.names();
  for (const Row& row : kRows) kept.emplace_back(row.op);
  while (true) {
    try {
      return Translation(block.trace(arguments, Value::list(kept)), registered).take();
    } catch (const Declined& declined) {
      // Its decomposition may do. If it has none, it comes up again.
      const auto is_declined = [&](const Value& name) { return name.string() == declined.op; };
      if (declined.code() != OD_UNSUPPORTED || std::erase_if(kept, is_declined) == 0) throw;
    }
  }
}

}  // namespace opdock::onnx::writer
