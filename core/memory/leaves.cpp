#include "core/memory/leaves.hpp"

namespace opdock::core {
namespace {

// Counts `skip` down over the tensors, and gives the path of the one at which it is zero.
std::optional<std::string> path_of(std::span<const od_value> values, size_t& skip, bool nested) {
  for (size_t i = 0; i < values.size(); ++i) {
    const od_value& value = values[i];
    std::optional<std::string> rest;
    if (value.kind == OD_TENSOR && skip-- == 0) rest = "";
    if (is_container(value.kind)) rest = path_of({value.as.items, size_t(value.count)}, skip, true);
    if (!rest) continue;
    const std::string name = value.key != nullptr ? text('"', value.key, '"') : text(i);
    return (nested ? '[' + name + ']' : name) + *rest;
  }
  return std::nullopt;
}

}  // namespace

void Leaves::add_other(const od_value& value, int depth) {
  for (const od_value& item : checked_items(value, depth)) {
    item.kind == OD_TENSOR ? add_tensor(item) : add_other(item, depth + 1);
  }
}

void Leaves::refuse_device(size_t leaf) const {
  const auto describe = [&](size_t index) {
    const char* device = tensors_[index]->device().name;
    return text("argument ", path_of(values_, index, false).value_or("?"), " is on ", device);
  };
  fail(OD_INVALID_ARGUMENT, describe(leaf), ", but ", describe(0), "; move one of them");
}

}  // namespace opdock::core
