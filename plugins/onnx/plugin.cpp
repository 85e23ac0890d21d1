// The onnx plugin: loads an ONNX file as a block, and saves a block as one.
#include "onnx/compile.hpp"
#include "onnx/errors.hpp"
#include "onnx/export/save.hpp"
#include "onnx/file/mapped_file.hpp"
#include "onnx/ops/table.hpp"
#include "opdock/cpp/definitions.hpp"

namespace opdock::onnx {
namespace {

// A model's forward. It keeps only the parameters' names: they are read from the block on each
// call, so one that is set takes effect and the old tensor is freed.
class Forward {
 public:
  explicit Forward(Compiled& compiled)
      : program_(std::move(compiled.program)), has_inputs_(!compiled.inputs.empty()) {
    for (size_t i = 0; i < compiled.parameters.size(); ++i) {
      parameters_.emplace_back(compiled.parameters[i].name, compiled.parameter_slots[i]);
    }
  }

  Value operator()(const Block& self, const Value& inputs) const {
    // The runtime checks a call against the ports, but only if there are some.
    if (!has_inputs_ && !inputs.items().empty())
      fail(OD_INVALID_ARGUMENT, "the model takes no inputs");
    std::vector<Datum> slots(program_.slot_count);
    for (size_t i = 0; i < inputs.items().size(); ++i) slots[i].tensor = inputs[i].tensor();
    for (const auto& [name, slot] : parameters_) slots[slot].tensor = self.parameter(name);
    std::vector<Tensor> results = program_.run(slots);
    if (results.size() == 1) return std::move(results[0]);
    return Value::tuple({results.begin(), results.end()});
  }

 private:
  Program program_;
  bool has_inputs_;
  std::vector<std::pair<std::string, int>> parameters_;
};

Block load_model(const std::string& path) {
  const MappedFile file(path);
  Allowance allowance;
  Compiled compiled = compile(parse_model(file.bytes()), Weights(path, file, allowance));
  make_names_paths(compiled.parameters);
  Block block = Block::define("onnx", Forward(compiled), compiled.inputs, compiled.outputs);
  add_parameters(block, compiled.parameters);
  block.hybridize();
  return block;
}

void add_all(Registrar& registrar) {
  const auto load = [](const std::string& path, const Value& options) {
    if (!options.items().empty()) {
      fail(OD_INVALID_ARGUMENT, "ONNX has no option \"", options[0].key(), "\" for loading");
    }
    return within([&] { return path; }, [&] { return load_model(path); });
  };
  add_format(registrar, "onnx", ".onnx", {.load = load, .save = writer::save_model});
  registrar.add_note(
      text(mappings().size(), " operators of opsets ", kOldestOpset, " to ", kNewestOpset));
}

}  // namespace
}  // namespace opdock::onnx

OPDOCK_PLUGIN(opdock::onnx::add_all, "onnx", "Loads ONNX models as blocks, and saves blocks")
