#include "onnx/ops/table.hpp"

#include <map>
#include <set>

#include "onnx/errors.hpp"
#include "onnx/functions.hpp"
#include "onnx/ops/families.hpp"
#include "onnx/ops/registered.hpp"

namespace opdock::onnx {
namespace {

constexpr size_t kAny = Arity::kAny;

// clang-format off
constexpr auto kMappings = std::to_array<Mapping>({
    {"Abs",                7, {1},          unary_step,             "abs",         host_sign},
    {"Acos",               7, {1},          float_unary_step,       "acos"},
    {"Acosh",              9, {1},          formula_step,           "acosh"},
    {"Add",                7, {2},          commutative_step,       "add",           host_binary},
    {"AffineGrid",        20, {2},          affine_grid_step},
    {"And",                7, {2},          commutative_step,       "logical_and",   host_binary},
    {"ArgMax",             7, {1},          arg_reduce_step,        "argmax"},
    {"ArgMin",             7, {1},          arg_reduce_step,        "argmin"},
    {"Asin",               7, {1},          float_unary_step,       "asin"},
    {"Asinh",              9, {1},          formula_step,           "asinh"},
    {"Atan",               7, {1},          float_unary_step,       "atan"},
    {"Atanh",              9, {1},          formula_step,           "atanh"},
    {"Attention",         23, {3, 7, 4},    attention_step},
    {"AveragePool",        7, {1},          pool_step,              "avg_pool"},
    {"BatchNormalization", 7, {5},          batch_norm_step},
    {"Bernoulli",         15, {1},          bernoulli_step},
    {"BitShift",          11, {2},          bit_shift_step},
    {"BitwiseAnd",        18, {2},          commutative_step,       "bitwise_and"},
    {"BitwiseNot",        18, {1},          unary_step,             "bitwise_invert"},
    {"BitwiseOr",         18, {2},          commutative_step,       "bitwise_or"},
    {"BitwiseXor",        18, {2},          commutative_step,       "bitwise_xor"},
    {"BlackmanWindow",    17, {1},          cosine_window_step,     "blackman"},
    {"Cast",               7, {1},          cast_step,              "cast",          host_cast},
    {"CastLike",          15, {2},          cast_like_step,         "cast"},
    {"CausalConvWithState", 27, {2, 4, 2},    causal_conv_step},
    {"Ceil",               7, {1},          unary_step,             "ceil"},
    {"Celu",              12, {1},          celu_step},
    {"CenterCropPad",     18, {2},          center_crop_pad_step},
    {"Clip",               7, {1, 3},       clip_step},
    {"Col2Im",            18, {3},          col2im_step},
    {"Compress",           9, {2},          compress_step},
    {"Concat",             7, {1, kAny},    concat_step,            "concat",        host_concat},
    {"ConcatFromSequence", 11, {1},          concat_from_sequence_step},
    {"Constant",           7, {0},          constant_step},
    {"ConstantOfShape",    9, {1},          constant_of_shape_step},
    {"Conv",               7, {2, 3},       conv_step,              "conv"},
    {"ConvInteger",       10, {2, 4},       conv_integer_step},
    {"ConvTranspose",      7, {2, 3},       conv_transpose_step,    "conv_transpose"},
    {"Cos",                7, {1},          float_unary_step,       "cos"},
    {"Cosh",               9, {1},          float_unary_step,       "cosh"},
    {"CumProd",           26, {2},          cumulative_step},
    {"CumSum",            11, {2},          cumulative_step,        "cumsum"},
    {"DFT",               17, {1, 3},       dft_step},
    {"DepthToSpace",       7, {1},          depth_to_space_step},
    {"DequantizeLinear",  10, {2, 3},       dequantize_step},
    {"Div",                7, {2},          div_step,               "divide",        host_binary},
    {"Dropout",            7, {1, 3, 2},    dropout_step},
    {"DynamicQuantizeLinear", 11, {1, 1, 3},    dynamic_quantize_step},
    {"Einsum",            12, {1, kAny},    einsum_step},
    {"Elu",                7, {1},          elu_step},
    {"Equal",              7, {2},          comparison_step,        "equal",         host_binary},
    {"Erf",                9, {1},          float_unary_step,       "erf"},
    {"Exp",                7, {1},          float_unary_step,       "exp"},
    {"Expand",             8, {2},          expand_step,            "broadcast_to",host_expand},
    {"EyeLike",            9, {1},          eye_like_step},
    {"Flatten",            7, {1},          flatten_step,           "reshape"},
    {"Floor",              7, {1},          unary_step,             "floor"},
    {"GRU",                7, {3, 6, 2},    recurrent_step,         "gru"},
    {"Gather",             7, {2},          gather_step,            "gather",        host_gather},
    {"GatherElements",    11, {2},          gather_elements_step},
    {"GatherND",          11, {2},          gather_nd_step},
    {"Gelu",              20, {1},          gelu_step,              "gelu"},
    {"Gemm",               7, {2, 3},       gemm_step},
    {"GlobalAveragePool",  7, {1},          global_pool_step,       "mean"},
    {"GlobalLpPool",       7, {1},          global_lp_pool_step},
    {"GlobalMaxPool",      7, {1},          global_pool_step,       "max"},
    {"Greater",            7, {2},          comparison_step,        "greater",       host_binary},
    {"GreaterOrEqual",    12, {2},          comparison_step,        "greater_equal", host_binary},
    {"GridSample",        16, {2},          grid_sample_step},
    {"GroupNormalization", 18, {3},         group_norm_step,        "layer_norm"},
    {"HammingWindow",     17, {1},          cosine_window_step,     "hamming"},
    {"HannWindow",        17, {1},          cosine_window_step,     "hann"},
    {"HardSigmoid",        7, {1},          hard_sigmoid_step},
    {"HardSwish",         14, {1},          hard_swish_step},
    {"Hardmax",            7, {1},          hardmax_step},
    {"Identity",           7, {1},          identity_step},
    {"If",                 7, {1, 1, kAny}, if_step},
    {"InstanceNormalization",  7, {3},      instance_norm_step,     "layer_norm"},
    {"IsInf",             10, {1},          is_inf_step},
    {"IsNaN",              9, {1},          test_step,              "isnan"},
    {"LRN",                7, {1},          lrn_step},
    {"LSTM",               7, {3, 8, 3},    recurrent_step,         "lstm"},
    {"LayerNormalization", 17, {2, 3, 3},   layer_norm_step,        "layer_norm"},
    {"LeakyRelu",          7, {1},          leaky_relu_step,        "prelu"},
    {"Less",               7, {2},          comparison_step,        "less",          host_binary},
    {"LessOrEqual",       12, {2},          comparison_step,        "less_equal",    host_binary},
    {"Log",                7, {1},          float_unary_step,       "log"},
    {"LogSoftmax",         7, {1},          log_softmax_step},
    {"Loop",               7, {0, kAny, kAny, 2}, loop_step},
    {"LpNormalization",    7, {1},          lp_norm_step},
    {"LpPool",             7, {1},          lp_pool_step,           "avg_pool"},
    {"MatMul",             7, {2},          matmul_step,            "matmul"},
    {"MatMulInteger",     10, {2, 4},       matmul_integer_step},
    {"Max",                7, {1, kAny},    commutative_step,       "maximum",       host_binary},
    {"MaxPool",            7, {1, 1, 2},    pool_step,              "max_pool"},
    {"MaxUnpool",          9, {2, 3},       max_unpool_step},
    {"Mean",               7, {1, kAny},    mean_step},
    {"MeanVarianceNormalization",  9, {1},  mean_variance_norm_step},
    {"Min",                7, {1, kAny},    commutative_step,       "minimum",       host_binary},
    {"Mish",              18, {1},          formula_step,           "mish"},
    {"Mod",               10, {2},          mod_step,               "remainder",     host_mod},
    {"Mul",                7, {2},          commutative_step,       "multiply",      host_binary},
    {"Multinomial",        7, {1},          multinomial_step},
    {"Neg",                7, {1},          unary_step,             "negative",    host_sign},
    {"NegativeLogLikelihoodLoss", 12, {2, 3},       likelihood_loss_step},
    {"NonMaxSuppression", 10, {2, 5},       non_max_suppression_step},
    {"NonZero",            9, {1},          nonzero_step,           "nonzero"},
    {"Not",                7, {1},          unary_step,             "logical_not",   host_not},
    {"OneHot",             9, {3},          one_hot_step},
    {"Or",                 7, {2},          commutative_step,       "logical_or",    host_binary},
    {"PRelu",              7, {2},          prelu_step,             "prelu"},
    {"Pad",                7, {2, 4},       pad_step,               "pad"},
    {"Pow",                7, {2},          pow_step,               "pow"},
    {"QLinearConv",       10, {8, 9},       qlinear_conv_step},
    {"QLinearMatMul",     10, {8},          qlinear_matmul_step},
    {"QuantizeLinear",    10, {2, 3},       quantize_step},
    {"RMSNormalization",  23, {2},          rms_norm_step},
    {"RNN",                7, {3, 6, 2},    recurrent_step,         "rnn"},
    {"RandomNormal",       7, {0},          random_normal_step},
    {"RandomNormalLike",   7, {1},          random_normal_step},
    {"RandomUniform",      7, {0},          random_uniform_step},
    {"RandomUniformLike",  7, {1},          random_uniform_step},
    {"Range",             11, {3},          range_step,             "arange"},
    {"Reciprocal",         7, {1},          reciprocal_step,        "divide"},
    {"ReduceL1",           7, {1, 2},       reduce_l1_step},
    {"ReduceL2",           7, {1, 2},       reduce_l2_step},
    {"ReduceLogSum",       7, {1, 2},       reduce_log_sum_step},
    {"ReduceLogSumExp",    7, {1, 2},       reduce_step,            "logsumexp"},
    {"ReduceMax",          7, {1, 2},       reduce_extreme_step,    "max",         host_reduce},
    {"ReduceMean",         7, {1, 2},       reduce_mean_step,       "mean"},
    {"ReduceMin",          7, {1, 2},       reduce_extreme_step,    "min",         host_reduce},
    {"ReduceProd",         7, {1, 2},       reduce_step,            "prod",          host_reduce},
    {"ReduceSum",          7, {1, 2},       reduce_sum_step,        "sum"},
    {"ReduceSumSquare",    7, {1, 2},       reduce_sum_square_step},
    {"Relu",               7, {1},          unary_step,             "relu"},
    {"Reshape",            7, {2},          reshape_step,           "reshape",       host_reshape},
    {"Resize",            10, {1, 4},       resize_step,            "resize"},
    {"ReverseSequence",   10, {2},          reverse_sequence_step},
    {"RoiAlign",          10, {3},          roi_align_step},
    {"RotaryEmbedding",   23, {3, 4},       rotary_embedding_step},
    {"Round",             11, {1},          unary_step,             "round"},
    {"STFT",              17, {2, 4},       stft_step},
    {"Scan",               8, {1, kAny, kAny}, scan_step},
    {"Scatter",            9, {3},          scatter_elements_step},
    {"ScatterElements",   11, {3},          scatter_elements_step},
    {"ScatterND",         11, {3},          scatter_nd_step},
    {"Selu",               7, {1},          selu_step},
    {"SequenceAt",        11, {2},          sequence_at_step},
    {"SequenceConstruct", 11, {1, kAny},    sequence_construct_step},
    {"SequenceEmpty",     11, {0},          sequence_empty_step},
    {"SequenceErase",     11, {1, 2},       sequence_erase_step},
    {"SequenceInsert",    11, {2, 3},       sequence_insert_step},
    {"SequenceLength",    11, {1},          sequence_length_step},
    {"Shape",              7, {1},          shape_step},
    {"Shrink",             9, {1},          shrink_step},
    {"Sigmoid",            7, {1},          float_unary_step,       "sigmoid"},
    {"Sign",               9, {1},          unary_step,             "sign"},
    {"SimplifiedLayerNormalization", 7, {2}, rms_norm_step},  // ONNX Runtime's, in this domain
    {"Sin",                7, {1},          float_unary_step,       "sin"},
    {"Sinh",               9, {1},          float_unary_step,       "sinh"},
    {"Size",               7, {1},          size_step},
    {"Slice",              7, {3, 5},       slice_step,             "slice",         host_slice},
    {"Softmax",            7, {1},          softmax_step,           "softmax"},
    {"SoftmaxCrossEntropyLoss", 12, {2, 3, 2},    cross_entropy_step},
    {"Softplus",           7, {1},          formula_step,           "softplus"},
    {"Softsign",           7, {1},          formula_step,           "softsign"},
    {"SpaceToDepth",       7, {1},          space_to_depth_step},
    {"Split",              7, {1, 2, kAny}, split_step,             "split"},
    {"SplitToSequence",   11, {1, 2},       split_to_sequence_step},
    {"Sqrt",               7, {1},          float_unary_step,       "sqrt"},
    {"Squeeze",            7, {1, 2},       squeeze_step,           "squeeze",       host_squeeze},
    {"Sub",                7, {2},          binary_step,            "subtract",      host_binary},
    {"Sum",                7, {1, kAny},    commutative_step,       "add"},
    {"Swish",             24, {1},          swish_step},
    {"Tan",                7, {1},          float_unary_step,       "tan"},
    {"Tanh",               7, {1},          float_unary_step,       "tanh"},
    {"TensorScatter",     24, {2, 3},       tensor_scatter_step},
    {"ThresholdedRelu",   10, {1},          thresholded_relu_step},
    {"Tile",               7, {2},          tile_step,              "tile"},
    {"TopK",               7, {1, 2, 2},    top_k_step},
    {"Transpose",          7, {1},          transpose_step,         "transpose"},
    {"Trilu",             14, {1, 2},       trilu_step},
    {"Unique",            11, {1, 1, 4},    unique_step},
    {"Unsqueeze",          7, {2},          unsqueeze_step,         "expand_dims",   host_unsqueeze},
    {"Upsample",           7, {1, 2},       upsample_step,          "resize"},
    {"Where",              9, {3},          where_step,             "where",         host_where},
    {"Xor",                7, {2},          commutative_step,       "logical_xor"},
});

// The domain com.microsoft, which has one version.
constexpr auto kRuntimeMappings = std::to_array<Mapping>({
    {"Attention",                        7, {2, 7, 2},  projected_attention_step},
    {"BiasGelu",                         7, {2},        biased_gelu_step,     "none"},
    {"DequantizeLinear",                 7, {2, 3},     dequantize_step},
    {"DynamicQuantizeLSTM",              7, {3, 12, 3}, quantized_lstm_step,  "lstm"},
    {"DynamicQuantizeMatMul",            7, {3, 5},     dynamic_matmul_step},
    {"EmbedLayerNormalization",          7, {1, 9, 3},  embed_norm_step},
    {"FastGelu",                         7, {1, 2},     biased_gelu_step,     "tanh"},
    {"FusedConv",                        7, {2, 4},     fused_conv_step},
    {"FusedGemm",                        7, {2, 3},     fused_gemm_step},
    {"FusedMatMul",                      7, {2},        fused_matmul_step},
    {"GatherBlockQuantized",             7, {3, 4},     gather_blocks_step},
    {"Gelu",                             7, {1},        biased_gelu_step,     "none"},
    {"GroupQueryAttention",              7, {1, 17, 3}, group_query_attention_step},
    {"MatMulIntegerToFloat",             7, {4, 7},     matmul_to_float_step},
    {"MatMulNBits",                      7, {3, 6},     matmul_nbits_step},
    {"MultiHeadAttention",               7, {1, 10, 3}, multi_head_attention_step},
    {"QAttention",                       7, {5, 9, 2},  quantized_attention_step},
    {"QGemm",                            7, {6, 9},     qgemm_step},
    {"QLinearAdd",                       7, {2, 8},     qlinear_binary_step,  "add"},
    {"QLinearAveragePool",               7, {2, 5},     qlinear_unary_step,   "avg_pool"},
    {"QLinearConcat",                    7, {5, kAny},  qlinear_concat_step},
    {"QLinearGlobalAveragePool",         7, {5},        qlinear_unary_step,   "mean"},
    {"QLinearLeakyRelu",                 7, {2, 5},     qlinear_unary_step,   "prelu"},
    {"QLinearMul",                       7, {2, 8},     qlinear_binary_step,  "multiply"},
    {"QLinearReduceMean",                7, {2, 5},     qlinear_mean_step},
    {"QLinearSigmoid",                   7, {2, 5},     qlinear_unary_step,   "sigmoid"},
    {"QLinearSoftmax",                   7, {2, 5},     qlinear_softmax_step},
    {"QLinearWhere",                     7, {9},        qlinear_where_step},
    {"QuantizeLinear",                   7, {2, 3},     quantize_step},
    {"QuickGelu",                        7, {1},        quick_gelu_step},
    {"RotaryEmbedding",                  7, {4},        positioned_rotary_step},
    {"SkipLayerNormalization",           7, {3, 5, 4},  skip_norm_step,       "layer_norm"},
    {"SkipSimplifiedLayerNormalization", 7, {3, 4, 4},  skip_norm_step},
});
// clang-format on

static_assert(std::ranges::is_sorted(kMappings, {}, &Mapping::type));
static_assert(std::ranges::is_sorted(kRuntimeMappings, {}, &Mapping::type));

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

size_t mapping_count() { return kMappings.size() + kRuntimeMappings.size(); }

const Mapping* find_mapping(const Node& node) {
  std::span<const Mapping> rows;
  if (node.domain.empty()) rows = kMappings;
  if (node.domain == "com.microsoft") rows = kRuntimeMappings;
  const auto found = std::ranges::lower_bound(rows, node.type, {}, &Mapping::type);
  return found != rows.end() && found->type == node.type ? &*found : registered_mapping(node);
}

NodesByType nodes_by_type(const Graph& graph, const Functions& functions) {
  NodesByType nodes;
  std::set<const Function*> called;
  // Calls may chain further than the stack would hold.
  for (std::vector<const Graph*> open{&graph}; !open.empty();) {
    const Graph& next = *open.back();
    open.pop_back();
    for (const Node& node : next.nodes) {
      for (const NodeAttribute& attribute : node.attributes) {
        for (const Graph& nested : attribute.graphs) open.push_back(&nested);
      }
      const Function* function = functions.find(node);
      if (function == nullptr || find_mapping(node) != nullptr) {
        nodes[text(node.domain, node.domain.empty() ? "" : ".", node.type)].push_back(&node);
      } else if (called.insert(function).second) {
        open.push_back(&function->body);
      }
    }
  }
  return nodes;
}

void refuse_unmapped_operators(const Graph& graph, const Functions& functions) {
  NodesByType unmapped = nodes_by_type(graph, functions);
  std::erase_if(unmapped,
                [](const auto& entry) { return find_mapping(*entry.second[0]) != nullptr; });
  if (unmapped.empty()) return;
  std::string list;
  for (const auto& [type, nodes] : unmapped) {
    list += text(list.empty() ? "" : ", ", printable(type), " (node ", quote(nodes[0]->label()),
                 nodes.size() > 1 ? text(" and ", nodes.size() - 1, " more") : "", ')');
  }
  fail(OD_UNSUPPORTED, "unsupported operators: ", list);
}

}  // namespace opdock::onnx
