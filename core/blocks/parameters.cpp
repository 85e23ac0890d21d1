#include "core/blocks/parameters.hpp"

#include <map>
#include <set>

#include "core/base/json.hpp"
#include "core/eager/call.hpp"
#include "core/eager/host_data.hpp"
#include "core/eager/numbers.hpp"
#include "core/gradients/tape.hpp"
#include "core/runtime/tracer.hpp"
#include "opdock/cpp/call.hpp"
#include "registry/spelling.hpp"

namespace opdock::core {
namespace {

void add_slots(Block& block, const std::string& prefix, std::vector<ParameterSlot>& slots,
               bool is_in_container = false) {
  is_in_container = is_in_container || block.type() == "python.container";
  for (auto& [port, value] : block.own_parameters()) {
    std::string path = prefix + port.name;
    slots.push_back({std::move(path), &block, std::move(port), std::move(value), is_in_container});
  }
  for (const auto& [name, child] : block.children())
    add_slots(*child, text(prefix, name, '.'), slots, is_in_container);
}

bool can_take(const Port& port, const Descriptor& desc) {
  const DType dtype = port.dtype.value_or(desc.dtype());
  return port.fits(desc.shape()) &&
         (dtype == desc.dtype() || (is_float(dtype) && is_float(desc.dtype())));
}

TensorRef fitted(Context& context, const ParameterSlot& slot, TensorRef tensor) {
  const DType dtype = slot.port.dtype.value_or(tensor->desc().dtype());
  if (dtype != tensor->desc().dtype()) {
    const od_value attribute = Attribute("dtype", dtype);
    tensor = call_eagerly(context, *context.runtime().ops().cast, *tensor, {&attribute, 1});
  }
  return to(context, *tensor, slot.value ? &slot.value->device() : nullptr, nullptr);
}

using Change = std::pair<const ParameterSlot*, TensorRef>;

// The tensors of a map, by the paths that they are for.
class Offers {
 public:
  explicit Offers(const Value& map) : map_(map) {
    for (const Value& item : map.items()) {
      if (item.kind() == OD_STRING) {
        aliases_[item.key()] = item.string();
      } else {
        static_cast<void>(item.tensor());  // for its error
        tensors_[item.key()] = &item;
      }
    }
  }

  // The slots that get a tensor, in the map's order, which deferred parameters then keep.
  std::vector<Change> take(Context& context, std::span<const ParameterSlot> slots) {
    std::multimap<const Value*, const ParameterSlot*> takers;
    for (const ParameterSlot& slot : slots) {
      if (const Value* item = find(slot.path)) takers.emplace(item, &slot);
    }
    std::vector<Change> changes;
    for (const auto& [item, slot] : takers) {
      taken_.insert(item->key());
      changes.emplace_back(slot, &real(context, *static_cast<Tensor*>(item->tensor().get())));
    }
    return changes;
  }

  std::vector<std::string> left() const {
    std::vector<std::string> names;
    for (const Value& item : map_.items()) {
      if (item.is_tensor() && !taken_.contains(item.key())) names.push_back(escaped(item.key()));
    }
    return names;
  }

 private:
  // Null if there is none. Of tied weights, safetensors keeps one, and names it in the metadata
  // under the paths of the others.
  const Value* find(std::string_view path) const {
    auto found = tensors_.find(path);
    if (const auto alias = aliases_.find(path); found == tensors_.end() && alias != aliases_.end())
      found = tensors_.find(alias->second);
    return found != tensors_.end() ? found->second : nullptr;
  }

  const Value& map_;
  std::unordered_map<std::string_view, const Value*> tensors_;
  std::unordered_map<std::string_view, std::string_view> aliases_;
  std::set<std::string_view> taken_;
};

// Whether another slot that holds the same tensor is tied to it. Freezing keeps a tie.
bool can_be_tied(const ParameterSlot& slot) {
  return slot.value &&
         (slot.value->is_tracked() || (is_float(slot.value->desc().dtype()) &&
                                       slot.owner->mode_of(slot.port.name) != OD_GRAD_NEVER));
}

// Equal for the slots of one parameter: those that are tied, or whose block is there twice.
using Identity = std::pair<const void*, std::string_view>;
Identity identity_of(const ParameterSlot& slot) {
  if (can_be_tied(slot)) return {slot.value.get(), ""};
  return {slot.owner.get(), slot.port.name};
}

// The tensors are attached anew, all before any is set, since attaching takes memory. Parameters
// that held one tensor hold one afterwards too.
void set_keeping_ties(std::span<const ParameterSlot> slots, std::span<Change> changes) {
  std::unordered_map<const Tensor*, TensorRef> successors;
  for (auto& [slot, tensor] : changes) {
    Block& owner = *slot->owner;
    const bool has_gradient = is_float(tensor->desc().dtype());
    tensor = attached(owner.runtime(), std::move(tensor),
                      has_gradient ? owner.mode_of(slot->port.name) : OD_GRAD_NONE);
    // A tensor that is given for two frozen parameters does not tie them.
    if (!tensor->is_unique()) {
      tensor = make_ref<Tensor>(&tensor->desc(), &tensor->storage(), tensor->offset());
    }
    if (can_be_tied(*slot)) successors[slot->value.get()] = tensor;
  }
  for (const auto& [slot, tensor] : changes) slot->owner->set_parameter(slot->port.name, tensor);
  for (const ParameterSlot& slot : slots) {
    if (const auto successor = successors.find(slot.value.get()); successor != successors.end())
      slot.owner->set_parameter(slot.port.name, successor->second);
  }
}

}  // namespace

std::vector<ParameterSlot> parameter_slots(Block& block) {
  std::vector<ParameterSlot> slots;
  add_slots(block, "", slots);
  return slots;
}

Value complete_parameters(Block& block) {
  Value map = Value::map();
  std::vector<std::string> deferred;
  for (ParameterSlot& slot : parameter_slots(block)) {
    if (!slot.value) deferred.push_back(slot.path);
    map.push_back(named(slot.path, opdock::Tensor(od_get_api(), slot.value.detach())));
  }
  if (!deferred.empty()) {
    fail(OD_INVALID_ARGUMENT, block.type(),
         " must be called once, since these have no shape yet: ", registry::listed(deferred));
  }
  return map;
}

void attach_parameters(Block& block, std::string_view path, od_grad_mode mode) {
  std::string_view name = path;
  const BlockRef owner = path.empty() ? &block : block.owner_of(name);
  std::vector<ParameterSlot> slots;
  if (auto own = owner->own_parameter_named(name)) {
    slots.push_back({"", owner, std::move(own->first), std::move(own->second)});
  } else {
    const auto children = owner->children();
    if (!path.empty() &&
        std::ranges::count(children, name, &NamedList<BlockRef>::Entry::first) == 0)
      owner->parameter(name);  // for its error
    slots = parameter_slots(path.empty() ? block : *owner->child(name));
    std::erase_if(slots, [](const ParameterSlot& slot) {
      return slot.owner->mode_of(slot.port.name) == OD_GRAD_NEVER;
    });
  }

  std::vector<Change> changes;
  for (const ParameterSlot& slot : slots) {
    const Leaf* leaf = slot.value ? leaf_of(*slot.value) : nullptr;
    slot.owner->set_mode(slot.port.name, mode);
    if (slot.value && (leaf == nullptr || leaf->mode != mode))
      changes.emplace_back(&slot, slot.value);
  }
  set_keeping_ties(slots, changes);
}

void set_parameters(Context& context, Block& block, const Value& map, uint32_t flags,
                    std::string_view source) {
  registry::check_flags(flags, OD_ALLOW_MISSING | OD_ALLOW_EXTRA, "setting parameters");
  if (map.kind() != OD_MAP) {
    fail(OD_WRONG_TYPE, "the parameters must be a map, not ", Value::name_of_kind(map.kind()));
  }
  const std::vector<ParameterSlot> slots = parameter_slots(block);
  Offers offers(map);
  std::vector<Change> changes = offers.take(context, slots);
  std::map<Identity, Change> firsts;
  std::vector<std::string> misshapen;
  std::vector<std::string> too_large;
  std::vector<std::string> untied;
  for (const Change& change : changes) {
    const ParameterSlot& slot = *change.first;
    const TensorRef& tensor = change.second;
    const Descriptor& desc = tensor->desc();
    const Change& first = firsts.try_emplace(identity_of(slot), change).first->second;
    if (!can_take(slot.port, desc)) {
      misshapen.push_back(text(slot.path, " is ", name_of(desc.dtype()), ' ', desc.shape(),
                               " but must be ", slot.port.expectation()));
    } else if (const std::string why =
                   overflow_in(context, *tensor, slot.port.dtype.value_or(desc.dtype()));
               !why.empty()) {
      too_large.push_back(text(slot.path, ' ', why));
    } else if (first.second != tensor &&
               Numbers(context, *first.second).count_unlike(Numbers(context, *tensor), 0) > 0) {
      untied.push_back(text(first.first->path, " and ", slot.path));
    }
  }
  // Files of 1.0 have nothing of what containers hold.
  const bool has_containers = std::ranges::any_of(
      changes, [](const Change& change) { return change.first->is_in_container; });
  std::vector<std::string> missing;
  for (const ParameterSlot& slot : slots) {
    if (slot.is_in_container && !has_containers) continue;
    if ((flags & OD_ALLOW_MISSING) == 0 && !firsts.contains(identity_of(slot)))
      missing.push_back(slot.path);
  }
  const auto line = [](const char* heading, const std::vector<std::string>& names) {
    return names.empty() ? "" : text("\n  ", heading, ": ", registry::listed(names));
  };
  const std::string faults = line("missing", missing) +
                             ((flags & OD_ALLOW_EXTRA) == 0 ? line("extra", offers.left()) : "") +
                             line("misshapen", misshapen) +
                             line("too large, without a wider dtype", too_large) +
                             line("tied, but given different values", untied);
  if (!faults.empty())
    fail(OD_INVALID_ARGUMENT, source, " does not fit ", block.type(), ':', faults);

  for (auto& [slot, tensor] : changes) tensor = fitted(context, *slot, tensor);
  set_keeping_ties(slots, changes);
}

}  // namespace opdock::core
