#include "core/gradients/tape.hpp"

#include "core/runtime/tracer.hpp"
#include "registry/route.hpp"

namespace opdock::core {

void relink(TensorRef& tensor, Link link) {
  if (tensor->entry() == link.entry && (!link.entry || tensor->link().output == link.output))
    return;
  if (const Placeholder* placeholder = tensor->placeholder()) {
    if (placeholder->trace != nullptr) {
      tensor = placeholder->trace->placeholder(placeholder->edge, std::move(link));
    } else if (placeholder->value) {
      tensor = relinked(placeholder->value, std::move(link));
    }
    return;
  }
  if (!tensor->is_unique())
    tensor = make_ref<Tensor>(&tensor->desc(), &tensor->storage(), tensor->offset());
  tensor->set_link(std::move(link));
}

TensorRef relinked(TensorRef tensor, Link link) {
  relink(tensor, std::move(link));
  return tensor;
}

TensorRef attached(Runtime& runtime, TensorRef tensor, od_grad_mode mode) {
  Link link;
  if (wants_gradient(mode)) link.entry = make_ref<Leaf>(runtime, tensor->desc(), mode);
  return relinked(std::move(tensor), std::move(link));
}

void attach_like(Runtime& runtime, TensorRef& updated, const Link& old) {
  if (!old.entry || old.entry->kind != TapeEntry::Kind::kLeaf || !is_float(updated->desc().dtype()))
    return relink(updated, {});
  if (updated->entry() == old.entry) return;
  const auto& leaf = static_cast<const Leaf&>(*old.entry);
  const bool is_alike = updated->desc().dtype() == desc_of(old).dtype() &&
                        std::ranges::equal(updated->desc().shape(), desc_of(old).shape());
  // Should there be no memory for a leaf of its own, a parameter must not end up frozen.
  if (is_alike) relink(updated, old);
  Link own;
  own.entry = make_ref<Leaf>(runtime, updated->desc(), leaf.mode);
  relink(updated, std::move(own));
  if (is_alike) leaf_of(*updated)->exchange(leaf.gradient());
}

od_grad_mode checked_mode(od_grad_mode mode) {
  if (mode > OD_GRAD_NEVER) fail(OD_INVALID_ARGUMENT, mode, " is no od_grad_mode");
  return mode;
}

Leaf* leaf_of(const Tensor& tensor) {
  TapeEntry* entry = through_gates(tensor.link()).entry.get();
  return entry != nullptr && entry->kind == TapeEntry::Kind::kLeaf ? static_cast<Leaf*>(entry)
                                                                   : nullptr;
}

TensorRef gradient_of(const Tensor& tensor) {
  const Leaf* leaf = leaf_of(tensor);
  return leaf != nullptr ? leaf->gradient() : nullptr;
}

TensorRef take_gradient(const Tensor& tensor) {
  Leaf* leaf = leaf_of(tensor);
  return leaf != nullptr ? leaf->exchange(nullptr) : nullptr;
}

TensorRef for_saving(Context& context, Tensor& tensor) {
  if (context.trace != nullptr && context.trace->is_traced(tensor))
    return context.trace->save(tensor);
  Tensor& source = real(context, tensor);
  if (!source.storage().is_exposed()) return relinked(&source, {});
  const Descriptor& desc = source.desc();
  TensorRef copy =
      context.allocate(registry::dense_like(desc, desc.dtype(), desc.device()->processor()));
  copy_into(context, source, copy, registry::Origin::kReadout);
  return copy;
}

}  // namespace opdock::core
