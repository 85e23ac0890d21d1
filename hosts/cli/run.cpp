// opdock run
#include "cli/inputs.hpp"
#include "cli/npy.hpp"
#include "cli/output_dir.hpp"
#include "cli/words.hpp"

namespace opdock::cli {
namespace {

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
  const std::vector<Tensor> results = model(make_inputs(model, arguments, Filling::kNone));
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
