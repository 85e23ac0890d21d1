#include "onnx/ops/table.hpp"

#include <map>
#include <set>

#include "onnx/errors.hpp"
#include "onnx/functions.hpp"
#include "onnx/ops/families.hpp"

namespace opdock::onnx {
namespace {

constexpr size_t kAny = Arity::kAny;

// clang-format off
constexpr auto kMappings = std::to_array<Mapping>({
    {"Abs",                7, {1},          unary_step,             "abs"},
    {"Add",                7, {2},          commutative_step,       "add",           host_binary},
    {"And",                7, {2},          commutative_step,       "logical_and",   host_binary},
    {"ArgMax",             7, {1},          arg_reduce_step,        "argmax"},
    {"ArgMin",             7, {1},          arg_reduce_step,        "argmin"},
    {"AveragePool",        7, {1},          pool_step,              "avg_pool"},
    {"BatchNormalization", 7, {5},          batch_norm_step},
    {"Cast",               7, {1},          cast_step,              "cast",          host_cast},
    {"CastLike",          15, {2},          cast_like_step,         "cast"},
    {"Ceil",               7, {1},          unary_step,             "ceil"},
    {"Clip",               7, {1, 3},       clip_step},
    {"Concat",             7, {1, kAny},    concat_step,            "concat",        host_concat},
    {"Constant",           7, {0},          constant_step},
    {"ConstantOfShape",    9, {1},          constant_of_shape_step},
    {"Conv",               7, {2, 3},       conv_step,              "conv"},
    {"ConvTranspose",      7, {2, 3},       conv_transpose_step,    "conv_transpose"},
    {"Cos",                7, {1},          float_unary_step,       "cos"},
    {"Div",                7, {2},          div_step,               "divide",        host_binary},
    {"Dropout",            7, {1, 3, 2},    dropout_step},
    {"Equal",              7, {2},          comparison_step,        "equal",         host_binary},
    {"Erf",                9, {1},          float_unary_step,       "erf"},
    {"Exp",                7, {1},          float_unary_step,       "exp"},
    {"Expand",             8, {2},          expand_step,            "broadcast_to"},
    {"Flatten",            7, {1},          flatten_step,           "reshape"},
    {"Floor",              7, {1},          unary_step,             "floor"},
    {"GRU",                7, {3, 6, 2},    recurrent_step,         "gru"},
    {"Gather",             7, {2},          gather_step,            "gather",        host_gather},
    {"GatherElements",    11, {2},          gather_elements_step},
    {"GatherND",          11, {2},          gather_nd_step},
    {"Gemm",               7, {2, 3},       gemm_step},
    {"GlobalAveragePool",  7, {1},          global_pool_step,       "mean"},
    {"GlobalMaxPool",      7, {1},          global_pool_step,       "max"},
    {"Greater",            7, {2},          comparison_step,        "greater",       host_binary},
    {"GreaterOrEqual",    12, {2},          comparison_step,        "greater_equal", host_binary},
    {"Identity",           7, {1},          identity_step},
    {"If",                 7, {1, 1, kAny}, if_step},
    {"IsNaN",              9, {1},          test_step,              "isnan"},
    {"LRN",                7, {1},          lrn_step},
    {"LSTM",               7, {3, 8, 3},    recurrent_step,         "lstm"},
    {"LeakyRelu",          7, {1},          leaky_relu_step,        "prelu"},
    {"Less",               7, {2},          comparison_step,        "less",          host_binary},
    {"LessOrEqual",       12, {2},          comparison_step,        "less_equal",    host_binary},
    {"Log",                7, {1},          float_unary_step,       "log"},
    {"LogSoftmax",         7, {1},          log_softmax_step},
    {"Loop",               7, {0, kAny, kAny, 2}, loop_step},
    {"MatMul",             7, {2},          matmul_step,            "matmul"},
    {"Max",                7, {1, kAny},    commutative_step,       "maximum",       host_binary},
    {"MaxPool",            7, {1},          pool_step,              "max_pool"},
    {"Mean",               7, {1, kAny},    mean_step},
    {"Min",                7, {1, kAny},    commutative_step,       "minimum",       host_binary},
    {"Mod",               10, {2},          mod_step,               "remainder",     host_mod},
    {"Mul",                7, {2},          commutative_step,       "multiply",      host_binary},
    {"Neg",                7, {1},          unary_step,             "negative"},
    {"Not",                7, {1},          unary_step,             "logical_not",   host_not},
    {"Or",                 7, {2},          commutative_step,       "logical_or",    host_binary},
    {"PRelu",              7, {2},          prelu_step,             "prelu"},
    {"Pad",                7, {2, 4},       pad_step,               "pad"},
    {"Pow",                7, {2},          pow_step,               "pow"},
    {"RNN",                7, {3, 6, 2},    recurrent_step,         "rnn"},
    {"Reciprocal",         7, {1},          reciprocal_step,        "divide"},
    {"ReduceL1",           7, {1, 2},       reduce_l1_step},
    {"ReduceL2",           7, {1, 2},       reduce_l2_step},
    {"ReduceMax",          7, {1, 2},       reduce_step,            "max"},
    {"ReduceMean",         7, {1, 2},       reduce_step,            "mean"},
    {"ReduceMin",          7, {1, 2},       reduce_step,            "min"},
    {"ReduceProd",         7, {1, 2},       reduce_step,            "prod",          host_prod},
    {"ReduceSum",          7, {1, 2},       reduce_sum_step,        "sum"},
    {"ReduceSumSquare",    7, {1, 2},       reduce_sum_square_step},
    {"Relu",               7, {1},          unary_step,             "relu"},
    {"Reshape",            7, {2},          reshape_step,           "reshape",       host_reshape},
    {"Round",             11, {1},          unary_step,             "round"},
    {"Scan",               8, {1, kAny, kAny}, scan_step},
    {"Scatter",            9, {3},          scatter_elements_step},
    {"ScatterElements",   11, {3},          scatter_elements_step},
    {"ScatterND",         11, {3},          scatter_nd_step},
    {"Shape",              7, {1},          shape_step},
    {"Sigmoid",            7, {1},          float_unary_step,       "sigmoid"},
    {"Sign",               9, {1},          unary_step,             "sign"},
    {"Sin",                7, {1},          float_unary_step,       "sin"},
    {"Size",               7, {1},          size_step},
    {"Slice",              7, {3, 5},       slice_step,             "slice",         host_slice},
    {"Softmax",            7, {1},          softmax_step,           "softmax"},
    {"Split",              7, {1, 2, kAny}, split_step,             "split"},
    {"Sqrt",               7, {1},          float_unary_step,       "sqrt"},
    {"Squeeze",            7, {1, 2},       squeeze_step,           "squeeze",       host_squeeze},
    {"Sub",                7, {2},          binary_step,            "subtract",      host_binary},
    {"Sum",                7, {1, kAny},    commutative_step,       "add"},
    {"Tanh",               7, {1},          float_unary_step,       "tanh"},
    {"Transpose",          7, {1},          transpose_step,         "transpose"},
    {"Unsqueeze",          7, {2},          unsqueeze_step,         "expand_dims",   host_unsqueeze},
    {"Where",              9, {3},          where_step,             "where",         host_where},
    {"Xor",                7, {2},          commutative_step,       "logical_xor"},
});
// clang-format on

static_assert(std::ranges::is_sorted(kMappings, {}, &Mapping::type));

// Finds the nodes that use each unsupported operator.
class Unmapped {
 public:
  Unmapped(const Graph& graph, const Functions& functions) {
    // Calls may chain further than the stack would hold.
    for (std::vector<const Graph*> open{&graph}; !open.empty();) {
      const Graph& next = *open.back();
      open.pop_back();
      for (const Node& node : next.nodes) visit(node, functions, open);
    }
  }

  std::map<std::string, std::vector<const Node*>> nodes;

 private:
  void visit(const Node& node, const Functions& functions, std::vector<const Graph*>& open) {
    for (const NodeAttribute& attribute : node.attributes) {
      for (const Graph& nested : attribute.graphs) open.push_back(&nested);
    }
    if (find_mapping(node) != nullptr) return;
    if (const Function* function = functions.find(node)) {
      if (called_.insert(function).second) open.push_back(&function->body);
    } else {
      nodes[text(node.domain, node.domain.empty() ? "" : ".", node.type)].push_back(&node);
    }
  }

  std::set<const Function*> called_;
};

}  // namespace

void Arity::check(std::span<const Source> given, size_t output_count) const {
  if (given.size() > inputs) {
    fail(OD_BAD_FILE, "it has ", given.size(), " inputs, but takes at most ", inputs);
  }
  const size_t required = std::max(required_inputs, inputs == kAny ? given.size() : 0);
  for (size_t i = optional_inputs; i < required; ++i) {
    if (i >= given.size() || !given[i]) fail(OD_BAD_FILE, "input ", i, " is missing");
  }
  if (output_count == 0) fail(OD_BAD_FILE, "it has no outputs");
  if (output_count > outputs) {
    fail(OD_UNSUPPORTED, "it has ", output_count, " outputs, but at most ", outputs,
         " can be given");
  }
}

std::span<const Mapping> mappings() { return kMappings; }

const Mapping* find_mapping(const Node& node) {
  const auto* found = std::ranges::lower_bound(kMappings, node.type, {}, &Mapping::type);
  const bool known = node.domain.empty() && found != kMappings.end() && found->type == node.type;
  return known ? found : nullptr;
}

void refuse_unmapped_operators(const Graph& graph, const Functions& functions) {
  const auto unmapped = Unmapped(graph, functions).nodes;
  if (unmapped.empty()) return;
  std::string list;
  for (const auto& [type, nodes] : unmapped) {
    list += text(list.empty() ? "" : ", ", type, " (node ", quote(nodes[0]->label()),
                 nodes.size() > 1 ? text(" and ", nodes.size() - 1, " more") : "", ')');
  }
  fail(OD_UNSUPPORTED, "unsupported operators: ", list);
}

}  // namespace opdock::onnx
