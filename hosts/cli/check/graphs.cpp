// Fusions and block types: hybridized in the subject, against eager in the oracle.
#include <sstream>

#include "cli/check/lab.hpp"
#include "opdock/cpp/block.hpp"
#include "opdock/cpp/movement.hpp"
#include "opdock/cpp/quantized.hpp"

namespace opdock::cli::checker {
namespace {

// Several operators' errors add up, and a fusion may use another algorithm, such as Winograd's.
constexpr Tolerance kGraphTolerance{4096, true};

enum class Weights {
  kFloat32,
  kBFloat16,
  kFloat16,
  kInt8,
  kInt4,
  kWithBytes,
  kWithRounding,
  kNoneButBytes
};

// A head, if any, and then steps, each on the result so far.
struct Graph {
  const char* name;
  Shape x;
  Shape weight{};  // of a product or a convolution
  int64_t padding = 0;
  int64_t stride = 1;
  int64_t groups = 1;
  bool is_large = false;
  Weights weights = Weights::kFloat32;
};

std::vector<Graph> heads() {
  return {
      {"conv", {2, 19, 5, 6}, {11, 19, 3, 3}, 1},
      {"conv_wide", {1, 32, 10, 9}, {32, 32, 3, 3}, 1, 1, 1, true},
      {"conv_many_places", {1, 16, 22, 23}, {16, 16, 3, 3}, 1, 1, 1, true},
      {"conv_one_window", {9, 67, 3, 3}, {227, 67, 3, 3}, 0, 1, 1, true},
      {"conv_strided", {1, 3, 9, 9}, {16, 3, 3, 3}, 0, 2},
      {"conv_pointwise", {2, 16, 3, 5}, {21, 16, 1, 1}},
      {"conv_expanding", {2, 8, 4, 9}, {32, 8, 1, 1}},
      {"conv_depthwise", {1, 19, 6, 7}, {19, 1, 3, 3}, 1, 1, 19},
      {"conv_thin_line", {2, 3, 77}, {5, 3, 4}},
      {"matmul", {13, 19}, {19, 21}},
      {"matmul_few_rows", {3, 19}, {19, 21}},
      {"matmul_batched", {2, 16, 32}, {32, 48}},
      {"matmul_wide", {13, 19}, {19, 83}},  // more than four vectors of 512 bits
      {.name = "bfloat16", .x = {13, 19}, .weight = {21, 19}, .weights = Weights::kBFloat16},
      {.name = "float16", .x = {1, 19}, .weight = {21, 19}, .weights = Weights::kFloat16},
      {.name = "int8", .x = {2, 3, 19}, .weight = {21, 19}, .weights = Weights::kInt8},
      {.name = "int4", .x = {3, 64}, .weight = {21, 64}, .weights = Weights::kInt4},
      {.name = "matmul_bytes", .x = {13, 19}, .weight = {21, 19}, .weights = Weights::kWithBytes},
      {.name = "conv_bytes",
       .x = {2, 19, 5, 6},
       .weight = {11, 19, 3, 3},
       .weights = Weights::kWithBytes},
      {.name = "matmul_rounded",
       .x = {13, 19},
       .weight = {21, 19},
       .weights = Weights::kWithRounding},
      {.name = "conv_rounded",
       .x = {2, 19, 5, 6},
       .weight = {11, 19, 3, 3},
       .weights = Weights::kWithRounding},
      {.name = "between_bytes", .x = {2, 19, 5, 6}, .weights = Weights::kNoneButBytes},
      {"map", {2, 19, 3, 5}},
      {"map_matrix", {7, 33}}};
}

// "bias", "scale" and "residual" take a second operand, and "gate" is x * sigmoid(x).
// "depthwise" and "project" are further convolutions, of images only.
constexpr std::array kTails{"relu",
                            "bias",
                            "bias-relu",
                            "bias-tanh",
                            "sigmoid",
                            "residual",
                            "residual-relu",
                            "scale-bias-relu",
                            "bias-residual-relu",
                            "clip",
                            "bias-gate",
                            "erf-scale-residual",
                            "scale-softmax",
                            "abs-sqrt-negative-exp",
                            "relu-sum",
                            "clip-depthwise-gate",
                            "relu-depthwise-relu-project"};

// A residual sum and a pooling, as a quantized network has them. Nothing in it is inexact.
Tensor between_bytes(const Tensor& x) {
  const auto through = [&](const Tensor& y, double scale, int zero, DType dtype) {
    Quantized bytes{{}, scalar(scale, x), cast(scalar(zero, x), dtype)};
    bytes.values = quantize(y, bytes.scale, bytes.zero, dtype);
    return dequantize(bytes);
  };
  const Tensor sum =
      through(x, 1.0 / 64, 120, DType::kUInt8) + through(-x, 1.0 / 8, -3, DType::kInt8);
  const Tensor pooled = call("max_pool", {through(call("relu", {sum}), 1.0 / 32, 9, DType::kUInt8)},
                             {{"window", 3}, {"stride", 2}, {"padding", 1}});
  return through(pooled, 1.0 / 16, -100, DType::kInt8);
}

Tensor quantized_layer(Weights format, const Tensor& x, const Tensor& weight) {
  if (format == Weights::kWithRounding) {
    const Tensor rounded = cast(cast(x, DType::kBFloat16), DType::kFloat32);
    const Quantized narrow{cast(weight, DType::kBFloat16)};
    return weight.rank() > 2 ? quantized_conv(rounded, narrow, {.padding = {1}}, "bfloat16")
                             : quantized_matmul(rounded, narrow, "bfloat16");
  }
  if (format == Weights::kBFloat16 || format == Weights::kFloat16) {
    const DType dtype = format == Weights::kFloat16 ? DType::kFloat16 : DType::kBFloat16;
    return quantized_matmul(x, {cast(weight, dtype)});
  }
  const Tensor rows = reshape(weight, {weight.extent(0), -1});
  if (format == Weights::kInt4) return quantized_matmul(x, quantize_rows(rows, 4, 32));
  Quantized bytes = quantize_rows(rows, 8);
  if (format == Weights::kInt8) return quantized_matmul(x, bytes);
  bytes.values = reshape(bytes.values, weight.shape());
  Quantized input{{}, scalar(1.0 / 64, x), cast(scalar(120, x), DType::kUInt8)};
  input.values = quantize(x, input.scale, input.zero, DType::kUInt8);
  return weight.rank() > 2 ? quantized_conv(input, bytes, {.padding = {1}})
                           : quantized_matmul(input, bytes);
}

class Model {
 public:
  Model(Graph graph, const char* tail, DType dtype, Random& random)
      : graph_(std::move(graph)), tail_(tail), dtype_(dtype), seed_(random()) {}

  // The same block, with the same parameters, in whichever runtime is current.
  Block make() const {
    Block block =
        Block::define("Model", [this](const Block& self, const Value& arguments) -> Value {
          return forward(self, arguments[size_t{0}].tensor());
        });
    for (const char* name :
         {"weight", "filter_bias", "bias", "scale", "residual", "depthwise", "project"}) {
      block.defer_parameter({name});
    }
    return block;
  }

 private:
  Tensor forward(const Block& self, const Tensor& x) const {
    const auto parameter = [&](const char* name, const Shape& shape, double bound) {
      return self.parameter(name, [&] {
        Random random = random_for(name, seed_);
        return draw(dtype_, shape, {-bound, bound}, random).tensor();
      });
    };
    const bool convolves = graph_.weight.size() > 2;
    Tensor y = x;
    if (graph_.weights == Weights::kNoneButBytes) {
      y = between_bytes(x);
    } else if (graph_.weights != Weights::kFloat32) {
      y = quantized_layer(graph_.weights, x, parameter("weight", graph_.weight, 0.125));
    } else if (convolves) {
      y = call("conv",
               {x, parameter("weight", graph_.weight, 0.125),
                parameter("filter_bias", {graph_.weight[0]}, 1)},
               {{"padding", graph_.padding}, {"stride", graph_.stride}, {"groups", graph_.groups}});
    } else if (!graph_.weight.empty()) {
      y = call("matmul", {x, parameter("weight", graph_.weight, 0.25)});
    }
    const Shape channels = y.rank() == 4 ? Shape{y.extent(1), 1, 1} : Shape{y.extent(-1)};
    std::istringstream steps(tail_);
    for (std::string step; std::getline(steps, step, '-');) {
      if (step == "bias" || step == "residual") {
        y = call("add", {y, parameter(step.c_str(), step == "bias" ? channels : y.shape(), 1)});
      } else if (step == "scale") {
        y = call("multiply", {y, parameter("scale", channels, 1)});
      } else if (step == "depthwise" || step == "project") {
        if (y.rank() != 4) continue;
        const int64_t count = y.extent(1);
        y = step == "project" ? call("conv", {y, parameter("project", {count, count, 1, 1}, 0.125)})
                              : call("conv", {y, parameter("depthwise", {count, 1, 3, 3}, 0.25)},
                                     {{"padding", 1}, {"groups", count}});
      } else if (step == "clip") {
        y = call("minimum", {call("maximum", {y, scalar(0, y)}), scalar(1, y)});
      } else if (step == "gate") {
        y = call("multiply", {y, call("sigmoid", {y})});
      } else if (step == "sqrt") {  // away from 0, where it would magnify errors
        y = call("sqrt", {call("add", {y, scalar(1, y)})});
      } else {
        y = call(step.c_str(), {y});
      }
    }
    return y;
  }

  Graph graph_;
  const char* tail_;
  DType dtype_;
  uint64_t seed_;
};

struct GraphCase {
  const SpiedKernel* kernel;  // without one, the plugin's estimates decide which claims are taken
  const std::string& device;
  const Graph& graph;
  const char* tail;
  DType dtype;
  const Form& form;
  std::string mode;  // "fused", "special", "concurrent" or "leaks"
  const SpiedKernel* companion = nullptr;
};

Marks try_graph(const Lab& lab, const GraphCase& trial, Random random) {
  const Model model(trial.graph, trial.tail, trial.dtype, random);
  const bool races = trial.mode == "concurrent";
  std::vector<Array> inputs;
  while (std::ssize(inputs) < (races ? Lab::kCallers : 1)) {
    inputs.push_back(draw(trial.dtype, trial.graph.x, {}, random));
  }
  const bool is_special = trial.mode == "special";
  if (is_special) add_specials(inputs[0], 3, random);
  const std::string group = trial.kernel != nullptr ? group_of(*trial.kernel) : "fusions";
  std::vector<Array> expected;
  const auto attempt = [&] {
    const Block block = model.make();
    block.hybridize();
    const auto result_for = [&](int caller) {
      return Array::of(block(lay_out(inputs[caller], trial.form, trial.device)).tensor());
    };
    const Array got = result_for(0);
    const Sightings seen = lab.spy.sightings();
    if ((trial.kernel != nullptr ? seen.runs : seen.claims) == 0) return;
    for (size_t i = expected.size(); i < inputs.size(); ++i) {
      const Context context(lab.oracle);
      expected.push_back(Array::of(model.make()(inputs[i].tensor()).tensor()));
    }
    if (is_special && lab.excuses(group, got, expected[0], kGraphTolerance)) return;
    demand_equal(got, expected[0], kGraphTolerance, "hybridized");
    if (!races) return;
    lab.race([&](int caller) {
      return [&, caller] {
        demand_equal(result_for(caller), expected[caller], kGraphTolerance,
                     "when called from several threads, hybridized");
      };
    });
  };
  const Orders orders{.kernel = trial.kernel,
                      .inspects = !races,
                      .seeks_leaks = trial.mode == "leaks",
                      .companion = trial.companion};
  Marks marks = lab.for_each_offer(orders, trial.graph.is_large ? lab.threads : 1, false, attempt);
  if (expected.empty()) return {};
  marks.insert(
      {text("dtype ", name_of(trial.dtype)), races ? "property concurrent" : "property fused"});
  return marks;
}

void check_graphs(const Lab& lab, const SpiedKernel* kernel, const std::string& group,
                  const std::string& device) {
  for (const Graph& graph : heads()) {
    for (const char* tail : kTails) {
      const auto run = [&](DType dtype, const Form& form, const char* mode) {
        const std::string name =
            text(name_of(dtype), '/', graph.name, '-', tail, '/', form.name, '/', mode);
        lab.runner.run(group, name, [&] {
          return try_graph(lab, {kernel, device, graph, tail, dtype, form, mode},
                           random_for(name, lab.options.seed));
        });
      };
      const Form& plain = forms()[0];
      const Form& other = forms()[1 + hash_of(text(graph.name, tail), 0) % (forms().size() - 1)];
      run(DType::kFloat32, plain, "fused");
      run(DType::kFloat32, plain, "special");
      if (!graph.is_large) run(DType::kFloat32, other, "fused");
      if (!graph.is_large && graph.weights == Weights::kFloat32)
        run(DType::kFloat64, plain, "fused");
      if (kernel != nullptr &&
          (tail == std::string_view("bias-relu") || tail == std::string_view("residual-relu"))) {
        run(DType::kFloat32, plain, "concurrent");
        run(DType::kFloat32, plain, "leaks");
      }
    }
  }
}

// A copy to an opaque layout is asked for only by the kernel that reads it, which then shows
// whether the copy was right.
void check_packer(const Lab& lab, const SpiedKernel& packer, const std::string& device) {
  for (const SpiedKernel& reader : lab.spy.kernels) {
    if (reader.op.find('.') == std::string::npos || reader.space != packer.space) continue;
    for (const Graph& graph : heads()) {
      if (graph.weight.empty()) continue;
      const std::string name =
          text("float32/", graph.name, "-relu/", reader.op, '-', reader.name, "/packs");
      lab.runner.run(group_of(packer), name, [&] {
        return try_graph(
            lab, {&packer, device, graph, "relu", DType::kFloat32, forms()[0], "fused", &reader},
            random_for(name, lab.options.seed));
      });
    }
  }
}

void append_tensors(const Value& result, std::vector<Array>& arrays) {
  if (result.is_tensor()) arrays.push_back(Array::of(result.tensor()));
  if (!result.is_container()) return;
  for (const Value& item : result.items()) append_tensors(item, arrays);
}

// Only a type that takes one float32 tensor can be tried.
Marks try_block(const Lab& lab, const std::string& type, const Shape& shape, Random random) {
  const Array x = draw(DType::kFloat32, shape, {}, random);
  const std::vector<Value> options = lab.settings_of(type);
  const auto results_of = [](const Value& result) {
    std::vector<Array> arrays;
    append_tensors(result, arrays);
    return arrays;
  };
  std::vector<Array> expected;
  std::vector<std::pair<std::string, Array>> parameters;
  try {
    const Context context(lab.oracle);
    const Block block = Block::make(type, options);
    expected = results_of(block(x.tensor()));
    const Value all = block.parameters();
    for (const Value& one : all.items())
      parameters.emplace_back(one.key(), Array::of(one.tensor()));
  } catch (const Error& error) {
    if (error.code() == OD_FAILED) throw;
    return {};
  }
  lab.for_each_offer({}, 1, false, [&] {
    const Block block = Block::make(type, options);
    Value map = Value::map();
    for (const auto& [name, array] : parameters) map.push_back(named(name, array.tensor()));
    block.set_parameters(map);
    for (const bool hybridized : {false, true}) {
      block.hybridize(hybridized);
      // A first call on other data, so that the one that counts runs a plan that it did not trace.
      block(draw(x.dtype, shape, {}, random).tensor());
      const std::vector<Array> got = results_of(block(x.tensor()));
      if (got.size() != expected.size()) fail(OD_FAILED, "its number of results changes");
      for (size_t i = 0; i < got.size(); ++i) {
        demand_equal(got[i], expected[i], kGraphTolerance, hybridized ? "hybridized" : "eager");
      }
    }
  });
  return {"dtype float32", "property hybridized"};
}

}  // namespace

void check_fusions(const Lab& lab) {
  if (lab.plugin["fusers"].items().empty()) return;
  std::set<std::string> spaces;
  for (const SpiedKernel& kernel : lab.spy.kernels) {
    const std::vector<std::string> devices = lab.devices_of(kernel.space);
    if (devices.empty()) continue;
    spaces.insert(kernel.space);
    if (kernel.op.find('.') != std::string::npos) {
      check_graphs(lab, &kernel, group_of(kernel), devices[0]);
    }
    if (kernel.op == "copy") check_packer(lab, kernel, devices[0]);
  }
  if (spaces.empty()) spaces.insert("cpu");
  for (const std::string& space : spaces) {
    check_graphs(lab, nullptr, "fusions/" + space, lab.devices_of(space)[0]);
  }
}

void check_block_types(const Lab& lab) {
  for (const Value& type : lab.plugin["block_types"].items()) {
    for (const Shape& shape : {Shape{7, 19}, Shape{2, 5, 19}, Shape{2, 19, 6, 8}}) {
      const std::string name = text("rank", shape.size());
      lab.runner.run("block/" + type.string(), name, [&] {
        return try_block(lab, type.string(), shape, random_for(name, lab.options.seed));
      });
    }
  }
}

}  // namespace opdock::cli::checker
