// Fusions, partitions and block types: hybridized in the subject, against eager in the oracle.
#include "cli/check/lab.hpp"
#include "cli/check/models.hpp"
#include "cli/check/probes.hpp"

namespace opdock::cli::checker {
namespace {

// Several operators' errors add up, and a fusion may use another algorithm, such as Winograd's.
constexpr Tolerance kGraphTolerance{4096, true};

struct GraphCase {
  const SpiedKernel* kernel;  // without one, the plugin's estimates decide which claims are taken
  const std::string& device;
  const Graph& graph;
  const char* tail;
  DType dtype;
  const Form& form;
  std::string mode;  // see docs/plugins.md
  const SpiedKernel* companion = nullptr;
};

class GraphTrial {
 public:
  GraphTrial(const Lab& lab, GraphCase trial, Random random)
      : lab_(lab), case_(std::move(trial)), random_(random), model_(another_model()), x_(input()) {
    if (case_.mode == "special") add_specials(x_, 3, random_);
  }

  Marks run() {
    const std::string& mode = case_.mode;
    const Orders orders{.kernel = case_.kernel,
                        .inspects = mode != "concurrent" && mode != "leaks",
                        .seeks_leaks = mode == "leaks",
                        .decoys = mode == "weights",
                        .reloads = mode == "cached",
                        .companion = case_.companion};
    Marks marks = lab_.for_each_offer(orders, case_.graph.is_large ? lab_.threads : 1, false,
                                      [&] { attempt(); });
    if (!expected_) return {};
    const bool is_own_property = mode == "concurrent" || mode == "sizes" || mode == "cached";
    marks.insert(
        {text("dtype ", name_of(case_.dtype)), "property " + (is_own_property ? mode : "fused")});
    return marks;
  }

 private:
  Model another_model() { return {case_.graph, case_.tail, case_.dtype, random_}; }
  Array input(int64_t longer = 0) {
    Shape shape = case_.graph.x;
    (shape.size() > 2 && case_.graph.weight.size() != 2 ? shape.back() : shape[0]) += longer;
    return draw(case_.dtype, shape, {}, random_);
  }

  static Block hybridized(const Model& model) {
    Block block = model.make();
    block.hybridize();
    return block;
  }
  Array result_of(const Block& block, Array& x) const {
    return Array::of(block(lay_out(x, case_.form, case_.device)).tensor());
  }
  Array expected_of(const Model& model, const Array& x) const {
    const Context context(lab_.oracle);
    return Array::of(model.make()(x.tensor()).tensor());
  }
  void compare(const Block& block, const Model& model, Array& x, const std::string& when) const {
    const Array got = result_of(block, x);
    demand_equal(got, expected_of(model, x), kGraphTolerance, when);
  }

  void attempt() {
    const Block block = hybridized(model_);
    const Array got = result_of(block, x_);
    const Sightings seen = lab_.spy.sightings();
    if ((case_.kernel != nullptr ? seen.runs : seen.claims) == 0) return;
    if (!expected_) expected_ = expected_of(model_, x_);
    const std::string group = case_.kernel != nullptr ? group_of(*case_.kernel) : "fusions";
    if (case_.mode == "special" && lab_.excuses(group, got, *expected_, kGraphTolerance)) return;
    demand_equal(got, *expected_, kGraphTolerance,
                 case_.mode == "cached" ? "restored from what it saved" : "hybridized");
    if (case_.mode == "concurrent") race(block);
    if (case_.mode == "weights") change_weights(block);
    if (case_.mode == "sizes") change_sizes(block);
    if (case_.mode == "leaks") seek_leaks();
  }

  void race(const Block& block) {
    std::vector<std::pair<Array, Array>> samples;
    for (int caller = 0; caller < Lab::kCallers; ++caller) {
      const Array x = input();
      samples.emplace_back(x, expected_of(model_, x));
    }
    lab_.race([&](int caller) {
      return [&, caller] {
        demand_equal(result_of(block, samples[caller].first), samples[caller].second,
                     kGraphTolerance, "when called from several threads, hybridized");
      };
    });
  }

  void change_weights(const Block& block) {
    const Model other = another_model();
    const Block second = hybridized(other);
    compare(second, other, x_, "in a second model, of the same shapes and other weights");
    compare(block, model_, x_, "in the first model, after a second has run");
    block.set_parameters(second.parameters(), {.allow_missing = true});
    compare(block, other, x_, "after its weights were replaced");
  }

  // The second size makes a template, which the later ones are bound to.
  void change_sizes(const Block& block) {
    for (const int64_t longer : {1, 3, 18, 2}) {
      Array x = input(longer);
      compare(block, model_, x, text("at the new size ", x.shape));
    }
  }

  void seek_leaks() {
    lab_.spy.give({.kernel = case_.kernel, .inspects = false, .companion = case_.companion}, true);
    const int64_t bytes = bytes_leaked_by([&] {
      const Context context(lab_.subject);
      const Model other = another_model();
      result_of(hybridized(other), x_);
      context.wait();
      lab_.subject.trim();
    });
    if (bytes > 0)
      fail(OD_FAILED, "each model that is made, run and released leaks about ", bytes, " bytes");
  }

  const Lab& lab_;
  GraphCase case_;
  Random random_;
  Model model_;
  Array x_;
  std::optional<Array> expected_;
};

void check_graphs(const Lab& lab, const SpiedKernel* kernel, const std::string& group,
                  const std::string& device) {
  const bool is_partitioner = kernel != nullptr && kernel->is_partitioner();
  std::vector<std::string_view> tails(kTails.begin(), kTails.end());
  if (is_partitioner) tails.insert(tails.end(), kBranchingTails.begin(), kBranchingTails.end());
  for (const Graph& graph : heads()) {
    for (const std::string_view tail : tails) {
      const auto run = [&](DType dtype, const Form& form, const char* mode) {
        const std::string name =
            text(name_of(dtype), '/', graph.name, '-', tail, '/', form.name, '/', mode);
        lab.runner.run(group, name, [&] {
          return GraphTrial(lab, {kernel, device, graph, tail.data(), dtype, form, mode},
                            random_for(name, lab.options.seed))
              .run();
        });
      };
      const Form& plain = forms()[0];
      const Form& other = forms()[1 + hash_of(text(graph.name, tail), 0) % (forms().size() - 1)];
      run(DType::kFloat32, plain, "fused");
      run(DType::kFloat32, plain, "special");
      if (!graph.is_large) run(DType::kFloat32, other, "fused");
      if (!graph.is_large && graph.weights == Weights::kFloat32)
        run(DType::kFloat64, plain, "fused");
      if (kernel == nullptr) continue;
      const bool is_typical = tail == "relu" || tail == "bias-relu" || tail == "residual-relu";
      if (is_typical && tail != "relu") run(DType::kFloat32, plain, "concurrent");
      if (is_typical) run(DType::kFloat32, plain, "weights");
      if (is_typical && !graph.is_large && graph.weights == Weights::kFloat32)
        run(DType::kFloat32, plain, "leaks");
      // A parameter has one size: a residual's is the result's, and a line's bias is as long as it.
      const auto has = [&](const char* step) { return tail.find(step) != std::string_view::npos; };
      const bool is_pinned =
          has("residual") || (graph.weight.size() == 3 && (has("bias") || has("scale")));
      if ((is_typical || is_partitioner) && !is_pinned) run(DType::kFloat32, plain, "sizes");
      if (is_partitioner && lab.spy.saves_partitions()) run(DType::kFloat32, plain, "cached");
    }
  }
}

// A copy to an opaque layout is asked for only by the kernel that reads it, which then shows
// whether the copy was right.
void check_packer(const Lab& lab, const SpiedKernel& packer, const std::string& device) {
  for (const SpiedKernel& reader : lab.spy.kernels) {
    const bool may_read =
        reader.op.find('.') != std::string::npos || reader.op == "matmul" || reader.op == "conv";
    if (!may_read || reader.space != packer.space) continue;
    for (const Graph& graph : heads()) {
      if (graph.weight.empty()) continue;
      const std::string name =
          text("float32/", graph.name, "-relu/", reader.op, '-', reader.name, "/packs");
      lab.runner.run(group_of(packer), name, [&] {
        return GraphTrial(
                   lab,
                   {&packer, device, graph, "relu", DType::kFloat32, forms()[0], "fused", &reader},
                   random_for(name, lab.options.seed))
            .run();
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

void check_partitions(const Lab& lab) {
  if (const auto& partitioner = lab.spy.partitioner)
    check_graphs(lab, &*partitioner, group_of(*partitioner), "cpu");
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
