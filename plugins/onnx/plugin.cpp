// The onnx plugin: loads an ONNX file as a block, and saves a block as one.
#include "onnx/compile.hpp"
#include "onnx/describe.hpp"
#include "onnx/errors.hpp"
#include "onnx/export/save.hpp"
#include "onnx/ops/table.hpp"
#include "onnx/section.hpp"
#include "opdock/cpp/definitions.hpp"
#include "opdock/cpp/elementwise.hpp"

namespace opdock::onnx {
namespace {

// A model's forward. It keeps only the parameters' names: they are read from the block on each
// call, so one that is set takes effect and the old tensor is freed.
class Forward {
 public:
  explicit Forward(Compiled& compiled)
      : program_(std::move(compiled.program)),
        has_inputs_(!compiled.inputs.empty()),
        calls_slot_(compiled.calls_slot) {
    for (const Parameter& parameter : compiled.parameters)
      parameters_.emplace_back(parameter.name, parameter.slot);
    for (const Port& port : compiled.outputs) output_dtypes_.push_back(port.dtype);
  }

  Value operator()(const Block& self, const Value& inputs) const {
    // The runtime checks a call against the ports, but only if there are some.
    if (!has_inputs_ && !inputs.items().empty())
      fail(OD_INVALID_ARGUMENT, "the model takes no inputs");
    std::vector<Datum> slots(program_.slot_count);
    for (size_t i = 0; i < inputs.items().size(); ++i) slots[i].tensor = inputs[i].tensor();
    ModelCall model_call{&self};
    for (const auto& [name, slot] : parameters_) {
      slots[slot] = {.tensor = self.parameter(name), .parameter = &name};
      if (slot != calls_slot_) continue;
      model_call.seeded_calls = slots[slot].tensor;
      self.set_parameter(name, model_call.seeded_calls + 1);
    }
    model_call.device = device_of(slots);
    std::vector<Datum> results = program_.run(slots, model_call);
    for (Datum& result : results) result = brought(model_call.device, std::move(result));
    if (results.size() == 1) return tensor_for_port(results[0], output_dtypes_[0]);
    Value tuple = Value::tuple();
    for (size_t i = 0; i < results.size(); ++i)
      tuple.push_back(tensor_for_port(results[i], output_dtypes_[i]));
    return tuple;
  }

 private:
  Program program_;
  bool has_inputs_;
  int calls_slot_;
  std::vector<std::pair<std::string, int>> parameters_;
  std::vector<std::optional<DType>> output_dtypes_;
};

// `origin` is as for Weights.
template <class Origin>
Compiled compile_file(const ModelFile& file, const Origin& origin, const Section& section) {
  Allowance allowance;
  const Weights weights(origin, file, allowance);
  Model model = parse_model(file.view());
  section.cut(model.graph);
  Compiled compiled = compile(model, weights);
  weights.require_files_unchanged();
  return compiled;
}

Block block_of(Compiled compiled) {
  make_names_paths(compiled.parameters);
  Block block = Block::define("onnx", Forward(compiled), compiled.inputs, compiled.outputs);
  add_parameters(block, compiled.parameters);
  block.hybridize();
  return block;
}

void add_all(Registrar& registrar) {
  const auto load = [](const std::string& path, const Value& options) {
    const Section section(options);
    return within([&] { return path; },
                  [&] {
                    Compiled compiled =
                        compile_file(ModelFile(std::filesystem::path(path)), path, section);
                    return block_of(std::move(compiled));
                  });
  };
  const auto load_bytes = [](std::span<const od_bytes> files, const Value& options) {
    const Section section(options);
    const od_bytes& model = files[0];
    return within(
        [&] { return text(model.name != nullptr ? model.name : "the model in memory"); },
        [&] {
          const ModelFile file(std::string_view(static_cast<const char*>(model.data), model.size));
          return block_of(compile_file(file, files.subspan(1), section));
        });
  };
  const auto describe_file = [](const std::string& path) {
    return within(
        [&] { return path; },
        [&] { return describe(parse_model(ModelFile(std::filesystem::path(path)).view())); });
  };
  add_format(registrar, "onnx", ".onnx",
             {.load = load,
              .save = writer::save_model,
              .load_bytes = load_bytes,
              .describe = describe_file});
  registrar.add_note(
      text(mapping_count(), " operators of opsets ", kOldestOpset, " to ", kNewestOpset));
}

}  // namespace
}  // namespace opdock::onnx

OPDOCK_PLUGIN(opdock::onnx::add_all, "onnx", "Loads ONNX models as blocks, and saves blocks")
