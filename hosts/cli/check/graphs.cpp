// Fusions and block types: hybridized in the subject, against eager in the oracle.
#include <sstream>

#include "cli/check/lab.hpp"
#include "opdock/cpp/block.hpp"

namespace opdock::cli::checker {
namespace {

// Several operators' errors add up, and a fusion may use another algorithm, such as Winograd's.
constexpr Tolerance kGraphTolerance{4096, true};

// A head, if any, and then steps, each on the result so far.
struct Graph {
  const char* name;
  Shape x;
  Shape weight{};  // of a product or a convolution
  int64_t padding = 0;
  int64_t stride = 1;
  int64_t groups = 1;
  bool is_large = false;
};

std::vector<Graph> heads() {
  return {{"conv", {2, 19, 5, 6}, {11, 19, 3, 3}, 1},
          {"conv_wide", {1, 32, 14, 13}, {32, 32, 3, 3}, 1, 1, 1, true},
          {"conv_strided", {1, 3, 9, 9}, {16, 3, 3, 3}, 0, 2},
          {"conv_pointwise", {2, 16, 3, 5}, {21, 16, 1, 1}},
          {"conv_depthwise", {1, 19, 6, 7}, {19, 1, 3, 3}, 1, 1, 19},
          {"matmul", {13, 19}, {19, 21}},
          {"matmul_batched", {2, 16, 32}, {32, 48}},
          {"map", {2, 19, 3, 5}},
          {"map_matrix", {7, 33}}};
}

// "bias", "scale" and "residual" take a second operand, and "gate" is x * sigmoid(x).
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
                            "relu-sum"};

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
    for (const char* name : {"weight", "filter_bias", "bias", "scale", "residual"}) {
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
    if (convolves) {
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

Marks try_graph(const Lab& lab, const SpiedKernel* kernel, const Graph& graph, const char* tail,
                DType dtype, const Form& form, const std::string& device, Random random) {
  const Model model(graph, tail, dtype, random);
  Array x = draw(dtype, graph.x, {}, random);
  std::optional<Array> expected;
  bool is_claimed = false;
  Marks marks =
      lab.for_each_offer({.kernel = kernel}, graph.is_large ? lab.threads : 1, false, [&] {
        const Block block = model.make();
        block.hybridize();
        const Array got = Array::of(block(lay_out(x, form, device)).tensor());
        const Sightings seen = lab.spy.sightings();
        is_claimed = seen.claims > 0;
        if (kernel != nullptr ? seen.runs == 0 : !is_claimed) return;
        if (!expected) {
          const Context context(lab.oracle);
          expected = Array::of(model.make()(x.tensor()).tensor());
        }
        demand_equal(got, *expected, kGraphTolerance, "hybridized");
      });
  if (kernel == nullptr && is_claimed) marks.insert(text("dtype ", name_of(dtype)));
  if (!marks.empty()) marks.insert("property fused");
  return marks;
}

// Without a kernel, the plugin's own estimates decide which claims are taken.
void check_graphs(const Lab& lab, const SpiedKernel* kernel, const std::string& group,
                  const std::string& device) {
  for (const Graph& graph : heads()) {
    for (const char* tail : kTails) {
      const auto run = [&](DType dtype, const Form& form) {
        const std::string name = text(name_of(dtype), '/', graph.name, '-', tail, '/', form.name);
        lab.runner.run(group, name + "/fused", [&] {
          return try_graph(lab, kernel, graph, tail, dtype, form, device,
                           random_for(name, lab.options.seed));
        });
      };
      const size_t other = 1 + random_for(text(graph.name, tail), 0)() % (forms().size() - 1);
      run(DType::kFloat32, forms()[0]);
      run(DType::kFloat32, forms()[other]);
      if (!graph.is_large) run(DType::kFloat64, forms()[0]);
    }
  }
}

void append_tensors(const Value& result, std::vector<Array>& arrays) {
  if (result.is_tensor()) arrays.push_back(Array::of(result.tensor()));
  if (!result.is_container()) return;
  for (const Value& item : result.items()) append_tensors(item, arrays);
}

// Only a type that needs no options and takes one float32 tensor can be tried.
Marks try_block(const Lab& lab, const std::string& type, const Shape& shape, Random random) {
  const Array x = draw(DType::kFloat32, shape, {}, random);
  const auto results_of = [](const Value& result) {
    std::vector<Array> arrays;
    append_tensors(result, arrays);
    return arrays;
  };
  std::vector<Array> expected;
  std::vector<std::pair<std::string, Array>> parameters;
  try {
    const Context context(lab.oracle);
    const Block block = Block::make(type);
    expected = results_of(block(x.tensor()));
    const Value all = block.parameters();
    for (const Value& one : all.items())
      parameters.emplace_back(one.key(), Array::of(one.tensor()));
  } catch (const Error& error) {
    if (error.code() == OD_FAILED) throw;
    return {};
  }
  lab.for_each_offer({}, 1, false, [&] {
    const Block block = Block::make(type);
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
