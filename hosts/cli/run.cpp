// opdock run
#include "cli/commands.hpp"
#include "cli/model.hpp"
#include "cli/npy.hpp"
#include "cli/output_dir.hpp"
#include "cli/words.hpp"

namespace opdock::cli {
namespace {

std::vector<Tensor> read_inputs(const Model& model, const std::vector<std::string>& pairs) {
  const std::vector<std::optional<std::string>> files = model.match(pairs);
  std::string missing;
  for (size_t i = 0; i < files.size(); ++i) {
    if (!files[i]) missing += text(missing.empty() ? "" : ", ", port_words(model.inputs()[i]));
  }
  if (!missing.empty()) fail(OD_INVALID_ARGUMENT, "the model needs an --input for ", missing);
  std::vector<Tensor> inputs(files.size());
  for (size_t i = 0; i < files.size(); ++i) {
    inputs[i] = npy::read(*files[i]);
    check_fits(model.inputs()[i], inputs[i].dtype(), inputs[i].shape(), *files[i]);
  }
  return inputs;
}

std::string encode_output(const Port& port, const Tensor& tensor) {
  try {
    return npy::encode(tensor);
  } catch (const Error& error) {
    fail(error.code(), "output \"", port.name, "\": ", error.what());
  }
}

}  // namespace

Value run_report(const Runtime& runtime, const Arguments& arguments) {
  if (arguments.output_dir.empty()) throw UsageError("--output-dir is empty");
  const Model model(arguments.model);
  const std::vector<Tensor> results = model(read_inputs(model, arguments.inputs));
  // Before the results are read, which may copy them but is no part of the model.
  const Value counters = runtime.counters();
  OutputDir folder(arguments.output_dir);
  Value outputs = Value::list();
  for (size_t i = 0; i < results.size(); ++i) {
    const Port& port = model.outputs()[i];
    const std::string file = folder.add(port.name, ".npy", encode_output(port, results[i]));
    Value output = describe(port, results[i]);
    output.push_back(named("file", file));
    outputs.push_back(std::move(output));
  }
  folder.commit();
  return Value::map({named("outputs", outputs), named("counters", counters)});
}

void print_run(const Value& report) {
  for (const Value& output : report["outputs"].items()) {
    print_line(text(tensor_words(output), " -> ", output["file"].string()));
  }
}

}  // namespace opdock::cli
