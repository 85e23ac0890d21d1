#include "onnx/export/save.hpp"

#include "onnx/export/encode.hpp"
#include "onnx/export/open_axes.hpp"

namespace opdock::onnx::writer {

void save_model(const Block& block, const Value& arguments, const Value& options,
                const Format::Write& write) {
  bool opens_axes = true;
  std::optional<bool> is_external;
  for (const Value& option : options.items()) {
    if (option.key() == "open_batch") {
      opens_axes = option.flag();
    } else if (option.key() == "external_data") {
      is_external = option.flag();
    } else {
      fail(OD_INVALID_ARGUMENT, "ONNX has no option \"", option.key(),
           "\" for saving; it has \"open_batch\" and \"external_data\"");
    }
  }
  const std::string type = block.report()["type"].string();
  const RegisteredOperators registered;
  Draft draft = translate(block, arguments.items(), registered);
  if (draft.outputs.empty())
    fail(OD_INVALID_ARGUMENT, type, ": it gives no tensor, so there is nothing to export");
  if (is_external == false) check_size(draft);
  if (opens_axes) open_axes(draft, block, arguments.items(), registered);
  draft.name = type.empty() ? "block" : type;
  encode(std::move(draft), is_external, write);
}

}  // namespace opdock::onnx::writer
