// What a block holds: its parameters and its children.
#include "core/blocks/block.hpp"
#include "core/blocks/block_trace.hpp"
#include "core/blocks/hybrid.hpp"
#include "core/blocks/parameters.hpp"
#include "core/eager/call.hpp"
#include "core/gradients/tape.hpp"
#include "registry/limits.hpp"
#include "registry/route.hpp"
#include "registry/spelling.hpp"

namespace opdock::core {

BlockRef Block::own_child(std::string_view name) const {
  const std::lock_guard lock(mutex_);
  BlockRef found = children_.find(name);
  if (!found) {
    fail(OD_NOT_FOUND, type_, " has no child \"", name, '"',
         registry::suggestion(name, children_.names()));
  }
  return found;
}

BlockRef Block::owner_of(std::string_view& path) {
  BlockRef owner = this;
  for (size_t dot = path.find('.'); dot != std::string_view::npos; dot = path.find('.')) {
    owner = owner->own_child(path.substr(0, dot));
    path.remove_prefix(dot + 1);
  }
  if (path.empty()) fail(OD_INVALID_ARGUMENT, "the name of a parameter or child is empty");
  return owner;
}

TensorRef Block::parameter(std::string_view path) {
  const BlockRef owner = owner_of(path);
  const std::lock_guard lock(owner->mutex_);
  TensorRef found = owner->parameters_.find(path);
  if (!found && std::ranges::find(owner->deferred_, path, &Port::name) != owner->deferred_.end()) {
    fail(OD_NOT_FOUND, "parameter \"", path, "\" of ", owner->type_,
         " has no value until the first call");
  }
  if (!found) {
    fail(OD_NOT_FOUND, owner->type_, " has no parameter \"", path, '"',
         registry::suggestion(path, owner->parameters_.names()));
  }
  return found;
}

TensorRef Block::parameter_on(Context& context, std::string_view path, const Device* device) {
  TensorRef tensor = parameter(path);
  if (tensor->placeholder() != nullptr) tensor = &real(context, *tensor);
  tensor->storage().mark_planned_on();
  const Link link = context.recording ? tensor->link() : Link();
  // One that is being trained changes on each step, so packing it is not paid for just once.
  if (tensor->is_tracked()) tensor->storage().mark_constant(!context.recording);
  if (device == nullptr || tensor->device().processor() == device) return tensor;
  // Two devices meet on the CPU.
  if (!tensor->device().is_host() && !device->is_host()) {
    tensor = parameter_on(context, path, device->cpu);
  }
  const DescriptorRef there = registry::arriving(&tensor->desc(), tensor->desc().dtype(), device);
  registry::Route route = registry::sketch_route(&tensor->desc(), there, true);
  registry::complete_route(route, context.dispatcher(), context.sizes_vary);
  tensor = convert_weight(context, route, *tensor);
  tensor->storage().mark_constant(!link.entry);
  return relinked(std::move(tensor), link);
}

TensorRef Block::own_parameter(std::string_view name) const {
  const std::lock_guard lock(mutex_);
  return parameters_.find(name);
}

od_grad_mode Block::mode_of(std::string_view name) const {
  const std::lock_guard lock(mutex_);
  const auto found = modes_.find(name);
  return found != modes_.end() ? found->second : OD_GRAD_REPLACE;
}

void Block::set_mode(std::string_view name, od_grad_mode mode) {
  const std::lock_guard lock(mutex_);
  modes_.insert_or_assign(std::string(name), mode);
}

TensorRef Block::in_mode_of(std::string_view name, TensorRef tensor) const {
  const Placeholder* placeholder = tensor->placeholder();
  if (placeholder != nullptr && !placeholder->value) return tensor;
  if (placeholder != nullptr) tensor = placeholder->value;
  const od_grad_mode mode = is_float(tensor->desc().dtype()) ? mode_of(name) : OD_GRAD_NONE;
  if (wants_gradient(mode) && tensor->is_tracked()) return tensor;
  return attached(*runtime_, std::move(tensor), mode);
}

void Block::update_parameter(std::string_view path, const std::function<void(TensorRef&)>& change) {
  const BlockRef owner = owner_of(path);
  const std::lock_guard lock(owner->mutex_);
  TensorRef* tensor = owner->parameters_.place_of(path);
  if (tensor == nullptr) fail(OD_NOT_FOUND, owner->type_, " has no parameter \"", path, '"');
  change(*tensor);
  (*tensor)->storage().mark_constant();
  runtime_->raise_block_epoch();
}

const Device* Block::parameter_device() const {
  {
    const std::lock_guard lock(mutex_);
    if (!parameters_.entries().empty())
      return parameters_.entries().front().second->device().processor();
  }
  for (const auto& entry : children()) {
    if (const Device* device = entry.second->parameter_device()) return device;
  }
  return nullptr;
}

void Block::check_parameter(std::string_view path, const Tensor& tensor) const {
  if (tensor.device().cpu != &runtime_->cpu()) {
    fail(OD_INVALID_ARGUMENT, "parameter \"", path, "\" belongs to another runtime");
  }
  if (tensor.placeholder() == nullptr) tensor.storage().mark_constant();
}

void Block::set_parameter(std::string_view path, TensorRef tensor) {
  if (tensor) check_parameter(path, *tensor);
  const BlockRef owner = owner_of(path);
  if (tensor) tensor = owner->in_mode_of(path, std::move(tensor));
  // The old one outlives the lock, since releasing it may call the host.
  const std::lock_guard lock(owner->mutex_);
  const bool removes = !tensor;
  tensor = owner->parameters_.set(path, tensor);
  std::erase_if(owner->deferred_, [&](const Port& port) { return port.name == path; });
  if (removes) owner->modes_.erase(std::string(path));
  removes || !tensor ? owner->change_structure() : runtime_->raise_block_epoch();
}

void Block::defer_parameter(Port port) {
  const std::lock_guard lock(mutex_);
  if (port.name.empty() || port.name.find('.') != std::string::npos) {
    fail(OD_INVALID_ARGUMENT, "a deferred parameter cannot be named \"", port.name, '"');
  }
  if (parameters_.find(port.name) ||
      std::ranges::find(deferred_, port.name, &Port::name) != deferred_.end()) {
    fail(OD_INVALID_ARGUMENT, type_, " has a parameter \"", port.name, "\" already");
  }
  deferred_.push_back(std::move(port));
}

void Block::init_parameter(Context& context, std::string_view name, Tensor& tensor) {
  check_parameter(name, tensor);
  const TensorRef own = in_mode_of(name, relinked(&tensor, {}));
  {
    const std::lock_guard lock(mutex_);
    if (parameters_.find(name)) return;
    const auto port = std::ranges::find(deferred_, name, &Port::name);
    if (port == deferred_.end()) {
      fail(OD_NOT_FOUND, type_, " has no parameter \"", name, "\", nor has it deferred one");
    }
    port->check("parameter", tensor.desc());
    parameters_.set(name, own);
    deferred_.erase(port);
    change_structure();
  }
  if (BlockTrace* trace = BlockTrace::of(context)) trace->accept_init(*this);
}

namespace {

Port port_of(std::string_view name, const Tensor& tensor) {
  const Ints shape = tensor.desc().shape();
  return {std::string(name), tensor.desc().dtype(), Shape(shape.begin(), shape.end())};
}

}  // namespace

std::vector<std::pair<Port, TensorRef>> Block::own_parameters() const {
  std::vector<std::pair<Port, TensorRef>> all;
  const std::lock_guard lock(mutex_);
  for (const auto& [name, tensor] : parameters_.entries())
    all.emplace_back(port_of(name, *tensor), tensor);
  for (const Port& port : deferred_) all.emplace_back(port, nullptr);
  return all;
}

std::optional<std::pair<Port, TensorRef>> Block::own_parameter_named(std::string_view name) const {
  const std::lock_guard lock(mutex_);
  if (TensorRef tensor = parameters_.find(name)) return {{port_of(name, *tensor), tensor}};
  const auto deferred = std::ranges::find(deferred_, name, &Port::name);
  if (deferred == deferred_.end()) return std::nullopt;
  return {{*deferred, nullptr}};
}

BlockRef Block::child(std::string_view path) {
  const BlockRef owner = owner_of(path);
  return owner->own_child(path);
}

void Block::set_child(std::string_view path, BlockRef child) {
  const BlockRef owner = owner_of(path);
  if (child && child->runtime_ != runtime_) {
    fail(OD_INVALID_ARGUMENT, "child \"", path, "\" belongs to another runtime");
  }
  if (child && child->contains(*owner)) {
    fail(OD_INVALID_ARGUMENT, "as child \"", path, "\", ", child->type_, " would contain itself");
  }
  const std::lock_guard lock(owner->mutex_);
  if (owner->children_.find(path) == child) return;
  child = owner->children_.set(path, child);
  owner->change_structure();
}

std::vector<NamedList<BlockRef>::Entry> Block::children() const {
  const std::lock_guard lock(mutex_);
  return {children_.entries().begin(), children_.entries().end()};
}

int32_t Block::child_count() const {
  const std::lock_guard lock(mutex_);
  return static_cast<int32_t>(children_.entries().size());
}

bool Block::contains(const Block& block, int depth) const {
  if (depth >= registry::kMaxCallNesting) {
    fail(OD_INVALID_ARGUMENT, "blocks are nested more than ", registry::kMaxCallNesting, " deep");
  }
  return this == &block || std::ranges::any_of(children(), [&](const auto& entry) {
           return entry.second->contains(block, depth + 1);
         });
}

std::string Block::name_of_child(const Scope& child) const {
  for (const auto& [name, block] : children()) {
    if (block == &child) return name;
  }
  return "";
}

Value Block::report() {
  Value names = Value::list();
  for (const auto& entry : children()) names.push_back(entry.first);
  Value parameters = Value::map();
  Value deferred = Value::list();
  Value modes = Value::map();
  for (ParameterSlot& slot : parameter_slots(*this)) {
    modes.push_back(named(slot.path, int64_t{slot.owner->mode_of(slot.port.name)}));
    if (slot.value) {
      parameters.push_back(named(slot.path, opdock::Tensor(od_get_api(), slot.value.detach())));
    } else {
      deferred.push_back(Port{slot.path, slot.port.dtype, slot.port.shape}.report());
    }
  }
  return Value::map({named("type", type_), named("inputs", inputs_.report()),
                     named("outputs", outputs_.report()), named("children", std::move(names)),
                     named("parameters", std::move(parameters)),
                     named("deferred", std::move(deferred)), named("modes", std::move(modes))});
}

}  // namespace opdock::core
