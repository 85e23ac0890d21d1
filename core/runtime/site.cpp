#include "core/runtime/site.hpp"

namespace opdock::core {

// An error passes through every enclosing forward, but only the innermost block adds its path.
void throw_located(Context& context, const Error& error) {
  const std::string_view message = error.what();
  if (context.located_error.empty() ||
      message.find(context.located_error) == std::string_view::npos) {
    context.located_error = text(block_path(context), ": ", message);
    throw Error(error.code(), context.located_error);
  }
  throw Error(error);
}

const Device& call_device(const Context& context) {
  const Context::BlockFrame& frame = *context.block_frame;
  const Device* device = frame.device != nullptr ? frame.device : frame.block->parameter_device();
  return device != nullptr ? *device : context.runtime().cpu();
}

std::string block_path(const Context& context) {
  if (context.traced_path != nullptr) return *context.traced_path;
  std::string path;
  for (const auto* frame = context.block_frame; frame != nullptr; frame = frame->caller) {
    const std::string name =
        frame->caller != nullptr ? frame->caller->block->name_of_child(*frame->block) : "";
    path = text(name.empty() ? frame->block->type() : name, path.empty() ? "" : ".", path);
  }
  return path;
}

// The model is the innermost block that came from a file, or else the outermost.
registry::ScopeId rule_scope(const Context& context) {
  const registry::Policy& policy = context.dispatcher().policy();
  if (!policy.scopes) return registry::kNoScope;
  if (context.site != nullptr) return context.site->scope;
  std::string_view model;
  for (const auto* frame = context.block_frame; frame != nullptr; frame = frame->caller) {
    model = frame->block->file();
    if (!model.empty()) break;
    model = frame->block->type();
  }
  return policy.scope_at({model, block_path(context), registry::or_empty(context.label)});
}

void AtSite::rethrow(const Error& error) const {
  const std::string_view label = context_.label;
  throw_located(context_,
                Error(error.code(), text(label, label.empty() ? "" : ": ", error.what())));
}

}  // namespace opdock::core
