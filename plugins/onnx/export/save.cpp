#include "onnx/export/save.hpp"

#include "onnx/export/batch_axis.hpp"
#include "onnx/export/encode.hpp"

namespace opdock::onnx::writer {

void save_model(const Block& block, const Value& arguments, const Format::Write& write) {
  const std::string type = block.report()["type"].string();
  Draft draft = translate(block, arguments.items());
  if (draft.outputs.empty())
    fail(OD_INVALID_ARGUMENT, type, ": it gives no tensor, so there is nothing to export");
  check_size(draft);
  open_batch_axis(draft, block, arguments.items());
  draft.name = type.empty() ? "block" : type;
  encode(std::move(draft), write);
}

}  // namespace opdock::onnx::writer
