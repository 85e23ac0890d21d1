#include "subgraph.hpp"

#include <limits>

namespace xnnpack {
namespace {

using namespace opdock;

constexpr float kHighest = std::numeric_limits<float>::infinity();
constexpr float kLowest = -kHighest;

bool is_binary(std::string_view op) { return op == "add" || op == "subtract" || op == "multiply"; }
bool is_pooling(std::string_view op) { return op == "max_pool" || op == "avg_pool"; }

std::vector<size_t> dimensions_of(Ints shape) {
  std::vector<size_t> dimensions(shape.begin(), shape.end());
  if (shape.size() == 4) std::rotate(&dimensions[1], &dimensions[2], dimensions.data() + 4);
  return dimensions;
}

// Whether its elements are in the same order with the channels first or last.
bool has_one_order(const DescView& x) {
  return x.rank() != 4 || x.extent(1) == 1 || x.extent(2) * x.extent(3) == 1;
}

std::string objection_to_window(const GraphNode& node) {
  if (node.input(0).rank() != 4) return "it takes only two spatial axes";
  if (!is_pooling(node.op())) return "";
  const Ints window = node.ints("window");
  if (node.flag("ceil_mode") || window[0] * window[1] == 1) return "it lacks this kind of window";
  const auto all_are = [&](const char* name, int64_t value) {
    return std::ranges::count(node.ints(name), value) == std::ssize(node.ints(name));
  };
  const bool is_bare = all_are("padding", 0) && all_are("dilation", 1);
  return node.op() == "max_pool" || is_bare ? "" : "it averages only without padding or dilation";
}

}  // namespace

void check(xnn_status status, const char* doing) {
  if (status == xnn_status_success) return;
  fail(status == xnn_status_out_of_memory ? OD_OUT_OF_MEMORY : OD_UNSUPPORTED, doing,
       " gave XNNPACK's status ", static_cast<int>(status));
}

std::string objection_to(const GraphView& graph, const GraphNode& node) {
  const std::string_view op = node.op();
  const auto is_constant = [&](int input) { return graph.is_constant(node.input_edges()[input]); };
  for (int i = 0; i <= node.input_count(); ++i) {
    const DescView x = i < node.input_count() ? node.input(i) : node.output();
    if (x.dtype() != DType::kFloat32 || x.rank() > 4 || x.elements() == 0)
      return "it takes only float32 of up to four axes";
    const bool is_weight = i > 0 && i < node.input_count() && (op == "conv" || op == "matmul");
    if (is_weight && !is_constant(i)) return "its weights must be constant";
    if (is_binary(op) && i < 2 && !is_constant(i) && x.rank() != node.output().rank())
      return "it broadcasts only constants to more axes";
  }
  if (op == "conv" || is_pooling(op)) return objection_to_window(node);
  if (op == "matmul")
    return node.input(0).rank() == 2 && node.input(1).rank() == 2 ? "" : "it takes only matrices";
  if (op == "mean") {
    const bool is_global =
        node.output().rank() == 4 && std::ranges::equal(node.ints("axes"), Shape{2, 3});
    return is_global ? "" : "it takes only the mean of each channel";
  }
  if (op == "reshape")
    return has_one_order(node.input(0)) && has_one_order(node.output()) ? "" : "it would transpose";
  return is_binary(op) || op == "relu" || op == "sigmoid" ? "" : "it has no such operator";
}

Subgraph::Subgraph(const Partition& partition)
    : values_(partition.edge_count(), XNN_INVALID_VALUE_ID) {
  xnn_subgraph_t made = nullptr;
  check(xnn_create_subgraph(partition.inputs().size() + partition.outputs().size(), 0, &made),
        "creating a subgraph");
  raw_.reset(made);
  for (int32_t index = 0; index < partition.node_count(); ++index)
    add_node(partition, partition.node(index));
}

// A constant is given that rank, so that it broadcasts along the same axes with the channels last.
uint32_t Subgraph::value_of(const Partition& partition, int32_t edge, const DescView& desc,
                            int rank) {
  if (partition.is_constant(edge)) {
    Shape shape(desc.shape().begin(), desc.shape().end());
    shape.insert(shape.begin(), std::max(rank - desc.rank(), 0), 1);
    return add_constant(shape, partition.constant<float>(edge));
  }
  if (values_[edge] != XNN_INVALID_VALUE_ID) return values_[edge];
  uint32_t external = XNN_INVALID_VALUE_ID;
  uint32_t flags = 0;
  const auto inputs = partition.inputs();
  const auto outputs = partition.outputs();
  if (const auto input = std::ranges::find(inputs, edge); input != inputs.end()) {
    external = input - inputs.begin();
    flags = XNN_VALUE_FLAG_EXTERNAL_INPUT;
  } else if (const auto output = std::ranges::find(outputs, edge); output != outputs.end()) {
    external = inputs.size() + (output - outputs.begin());
    flags = XNN_VALUE_FLAG_EXTERNAL_OUTPUT;
  }
  const std::vector<size_t> dimensions = dimensions_of(desc.shape());
  check(xnn_define_tensor_value(get(), xnn_datatype_fp32, dimensions.size(), dimensions.data(),
                                nullptr, external, flags, &values_[edge]),
        "defining a value");
  return values_[edge];
}

// Filters go from OIHW to OHWI just as images go from NCHW to NHWC.
uint32_t Subgraph::add_constant(Shape shape, std::span<const float> plain) {
  std::vector<float>& own = constants_.emplace_back(plain.size() + XNN_EXTRA_BYTES / sizeof(float));
  const size_t channels = shape.size() == 4 ? shape[1] : 1;
  const size_t places = shape.size() == 4 ? shape[2] * shape[3] : 1;
  for (size_t i = 0; i < plain.size(); ++i) {
    const size_t image = i / (channels * places);
    own[(image * places + i % places) * channels + i / places % channels] = plain[i];
  }
  const std::vector<size_t> dimensions = dimensions_of(shape);
  uint32_t value = 0;
  check(xnn_define_tensor_value(get(), xnn_datatype_fp32, dimensions.size(), dimensions.data(),
                                own.data(), XNN_INVALID_VALUE_ID, 0, &value),
        "defining a constant");
  return value;
}

void Subgraph::add_node(const Partition& partition, const GraphNode& node) {
  const std::string_view op = node.op();
  const DescView result = node.output();
  std::vector<uint32_t> in(node.input_count());
  for (int i = 0; i < node.input_count(); ++i)
    in[i] = value_of(partition, node.input_edges()[i], node.input(i),
                     is_binary(op) ? result.rank() : 0);
  if (in.size() == 2 && (op == "conv" || op == "matmul"))
    in.push_back(add_constant({result.extent(1)}, std::vector<float>(result.extent(1))));
  const uint32_t out = value_of(partition, node.output_edge(), result, 0);

  const bool has_window = op == "conv" || is_pooling(op);
  const Ints pad = has_window ? node.ints("padding") : Ints();  // top, left, bottom, right
  const Ints stride = has_window ? node.ints("stride") : Ints();
  const Ints dilation = has_window ? node.ints("dilation") : Ints();
  const Ints window = is_pooling(op) ? node.ints("window") : Ints();
  const auto define = [&] {
    if (op == "conv") {
      const Ints filters = node.input(1).shape();
      const int64_t groups = node.integer("groups");
      return xnn_define_convolution_2d(get(), pad[0], pad[3], pad[2], pad[1], filters[2],
                                       filters[3], stride[0], stride[1], dilation[0], dilation[1],
                                       groups, filters[1], filters[0] / groups, kLowest, kHighest,
                                       in[0], in[1], in[2], out, 0);
    }
    if (op == "max_pool") {
      return xnn_define_max_pooling_2d(get(), pad[0], pad[3], pad[2], pad[1], window[0], window[1],
                                       stride[0], stride[1], dilation[0], dilation[1], kLowest,
                                       kHighest, in[0], out, 0);
    }
    if (op == "avg_pool") {
      return xnn_define_average_pooling_2d(get(), 0, 0, 0, 0, window[0], window[1], stride[0],
                                           stride[1], kLowest, kHighest, in[0], out, 0);
    }
    if (op == "mean")
      return xnn_define_global_average_pooling_2d(get(), kLowest, kHighest, in[0], out, 0);
    if (op == "matmul") {
      return xnn_define_fully_connected(get(), kLowest, kHighest, in[0], in[1], in[2], out,
                                        XNN_FLAG_TRANSPOSE_WEIGHTS);
    }
    if (op == "reshape") {
      const std::vector<size_t> dimensions = dimensions_of(result.shape());
      return xnn_define_static_reshape(get(), dimensions.size(), dimensions.data(), in[0], out, 0);
    }
    if (op == "relu") return xnn_define_clamp(get(), 0, kHighest, in[0], out, 0);
    if (op == "sigmoid") return xnn_define_sigmoid(get(), in[0], out, 0);
    const auto binary = op == "add"        ? xnn_define_add2
                        : op == "subtract" ? xnn_define_subtract
                                           : xnn_define_multiply2;
    return binary(get(), kLowest, kHighest, in[0], in[1], out, 0);
  };
  check(define(), node.get()->op);
}

}  // namespace xnnpack
