#include "core/blocks/summary.hpp"

#include <unordered_set>

#include "core/base/text_table.hpp"
#include "core/blocks/block_call.hpp"
#include "core/blocks/parameters.hpp"

namespace opdock::core {
namespace {

std::string describe(const Value& value) {
  if (value.is_tensor()) return text(name_of(value.tensor().dtype()), ' ', value.tensor().shape());
  if (!value.is_container()) return std::string(Value::name_of_kind(value.kind()));
  std::string items;
  for (const Value& item : value.items()) {
    items +=
        text(items.empty() ? "" : ", ", item.key(), item.key().empty() ? "" : ": ", describe(item));
  }
  return '[' + items + ']';
}

// A tensor that is there under two names counts once.
struct Size {
  explicit Size(Block& block) {
    std::unordered_set<const Tensor*> seen;
    for (const ParameterSlot& slot : parameter_slots(block)) {
      is_partial = is_partial || !slot.value;
      if (slot.value && seen.insert(slot.value.get()).second) {
        elements += slot.value->desc().elements();
        bytes += slot.value->desc().bytes();
      }
    }
  }

  std::string count() const {
    if (is_partial) return elements > 0 ? with_commas(elements) + " + ?" : "?";
    return elements > 0 ? with_commas(elements) : "";
  }

  int64_t elements = 0;
  int64_t bytes = 0;
  bool is_partial = false;
};

}  // namespace

void Summary::add(Block& block, const od_value& result) {
  results_.try_emplace(&block, &block, describe(Value(od_get_api(), result)));
}

std::string Summary::table(Block& root) const {
  std::vector<TableRow> rows{{"Name", "Type", results_.empty() ? "" : "Result", "Parameters"}};
  const auto add_rows = [&](const auto& self, Block& block, const std::string& name,
                            size_t depth) -> void {
    const auto result = results_.find(&block);
    rows.push_back({std::string(2 * depth, ' ') + name, block.type(),
                    result != results_.end() ? result->second.second : "", Size(block).count()});
    for (const auto& child : block.children()) self(self, *child.second, child.first, depth + 1);
  };
  add_rows(add_rows, root, root.type(), 0);
  const Size size(root);
  return text(format_table(rows, 3), with_commas(size.elements), " parameters in ",
              with_commas(size.bytes), " bytes",
              size.is_partial ? ", and more once the first call shows their shapes\n" : "\n");
}

std::string summarize(Context& context, Block& block,
                      std::optional<std::span<const od_value>> arguments) {
  Summary summary;
  if (arguments) {
    const Override collecting(context.summary, &summary);
    const OwnedValue result(block.call(context, *arguments));
  }
  return summary.table(block);
}

}  // namespace opdock::core
