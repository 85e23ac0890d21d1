#include "core/blocks/dependencies.hpp"

#include "core/runtime/tracer.hpp"

namespace opdock::core {

void Dependencies::watch(Block& block) {
  if (watched_.contains(&block)) return;
  watched_.emplace(&block, Watched{block.structure(), &block == root_ ? nullptr : &block});
  for (const auto& child : block.children()) watch(*child.second);
}

void Dependencies::accept_init(const Block& block) {
  if (const auto watched = watched_.find(&block); watched != watched_.end()) {
    ++watched->second.structure;
  }
  device_ = root_->parameter_device();
}

int Dependencies::add_parameter(Block& block, std::string_view name, const Device* device,
                                const Tensor& now) {
  parameters_.push_back({&block, std::string(name), device, &now.desc(), now.storage().is_exposed(),
                         now.is_tracked()});
  return static_cast<int>(parameters_.size() - 1);
}

std::optional<std::vector<TensorRef>> Dependencies::current_parameters(Context& context) const {
  if (root_->parameter_device() != device_) return std::nullopt;
  for (const auto& [block, watched] : watched_) {
    if (block->structure() != watched.structure) return std::nullopt;
  }
  std::vector<TensorRef> tensors(parameters_.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (parameters_[i].is_live) continue;
    tensors[i] = parameters_[i].read(context);
    const TensorRef source = parameters_[i].block->parameter(parameters_[i].name);
    if (!tensors[i] || real(context, *source).storage().is_exposed() != parameters_[i].is_exposed)
      return std::nullopt;
  }
  return tensors;
}

std::optional<std::vector<TensorRef>> Dependencies::live_parameters(Context& context) const {
  std::vector<TensorRef> tensors;
  tensors.reserve(parameters_.size());
  for (const Parameter& parameter : parameters_) {
    if (parameter.is_live && !tensors.emplace_back(parameter.read(context))) return std::nullopt;
  }
  return tensors;
}

TensorRef Dependencies::Parameter::read(Context& context) const {
  TensorRef now = block->parameter_on(context, name, device);
  const bool is_alike =
      now->desc().equals(*desc) && (!context.recording || now->is_tracked() == is_tracked);
  return is_alike ? now : nullptr;
}

}  // namespace opdock::core
