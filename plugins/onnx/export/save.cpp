#include "onnx/export/save.hpp"

#include "onnx/export/batch_axis.hpp"
#include "onnx/export/encode.hpp"

namespace opdock::onnx::writer {

void save_model(const Block& block, const Value& arguments, const Value& options,
                const Format::Write& write) {
  bool opens_batch = true;
  for (const Value& option : options.items()) {
    if (option.key() != "open_batch") {
      fail(OD_INVALID_ARGUMENT, "ONNX has no option \"", option.key(),
           "\" for saving; it has \"open_batch\"");
    }
    opens_batch = option.flag();
  }
  const std::string type = block.report()["type"].string();
  Draft draft = translate(block, arguments.items());
  if (draft.outputs.empty())
    fail(OD_INVALID_ARGUMENT, type, ": it gives no tensor, so there is nothing to export");
  check_size(draft);
  if (opens_batch) open_batch_axis(draft, block, arguments.items());
  draft.name = type.empty() ? "block" : type;
  encode(std::move(draft), write);
}

}  // namespace opdock::onnx::writer
