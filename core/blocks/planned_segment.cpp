#include "core/blocks/planned_segment.hpp"

#include "core/blocks/planned_backward.hpp"
#include "core/memory/leaves.hpp"
#include "core/memory/room.hpp"
#include "registry/limits.hpp"

namespace opdock::core {
namespace {

// A size that an open template has served is quick to bind again, so few of those are kept.
constexpr int64_t kLeastBindingBytes = registry::kMaxCachedBindingBytes / 16;

Few<Tensor*, 16> tensors_in(const Carried& carried, const Slots& slots) {
  Few<Tensor*, 16> tensors;
  for (const int slot : slots) tensors.push_back(carried.tensors[slot].get());
  return tensors;
}

}  // namespace

PlannedSegment::PlannedSegment(Segment segment, std::shared_ptr<Templates> templates,
                               std::shared_ptr<const PlannedBackward> backward)
    : segment_(std::move(segment)),
      templates_(std::move(templates)),
      backward_(std::move(backward)) {
  const TracedGraph& traced = *segment_.traced;
  const auto note = [&](SizeId size) {
    if (size != kNone && size < traced.first_size) given_.push_back(size);
  };
  for (SizeId size = traced.first_size; const SizeTerm& term : traced.terms) {
    if (term.kind == SizeTerm::Kind::kElement) given_.push_back(size);
    note(term.a.id);
    note(term.b.id);
    ++size;
  }
  for (const Node& node : traced.graph.nodes) {
    for (const SizeUse& use : node.sizes) note(use.size);
  }
  std::ranges::sort(given_);
  given_.erase(std::unique(given_.begin(), given_.end()), given_.end());
}

// A tensor of another length leaves zeros, and then fails the guard on its extents.
void PlannedSegment::read_elements(Context& context, Inputs arguments, Shape& sizes) const {
  const TracedGraph& traced = *segment_.traced;
  Shape elements;
  for (const SizeId size : given_) {
    if (size < traced.first_size) continue;
    const SizeTerm& term = traced.terms[size - traced.first_size];
    if (term.index == 0) {
      const Edge& edge = traced.graph.edges[term.edge];
      Tensor& tensor = *arguments[edge.index];
      const bool fits = tensor.desc().dtype() == edge.desc->dtype() &&
                        tensor.desc().elements() == edge.desc->elements();
      elements = fits ? read_integers(context, tensor) : Shape(edge.desc->elements());
    }
    sizes[size] = elements[term.index];
  }
}

std::shared_ptr<const Bound> PlannedSegment::find(Inputs arguments, Shape& sizes) const {
  const auto is_same = [&](const Known& known) {
    const auto& appendable = known.bound->binding.source->compiled().appendable_arguments();
    return std::ranges::equal(known.descs, arguments,
                              [](const DescriptorRef& desc, const Tensor* tensor) {
                                return desc->equals(tensor->desc());
                              }) &&
           std::ranges::equal(known.given, given_, {}, {}, [&](SizeId id) { return sizes[id]; }) &&
           std::ranges::equal(known.room_axes, appendable, {}, {},
                              [&](int index) { return room_axis_of(*arguments[index]); });
  };
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find_if(known_, is_same);
  if (found == known_.end()) return nullptr;
  known_.splice(known_.begin(), known_, found);
  std::ranges::copy(found->sizes, sizes.begin() + segment_.traced->first_size);
  return found->bound;
}

void PlannedSegment::remember(Inputs arguments, const Shape& sizes,
                              std::shared_ptr<const Bound> bound) const {
  const Compiled& compiled = bound->binding.source->compiled();
  std::list<Known> outside(1);  // what goes, goes after the lock
  Known& fresh = outside.front();
  for (const Tensor* argument : arguments) fresh.descs.emplace_back(&argument->desc());
  for (const int index : compiled.appendable_arguments())
    fresh.room_axes.push_back(room_axis_of(*arguments[index]));
  for (const SizeId size : given_) fresh.given.push_back(sizes[size]);
  fresh.sizes.assign(sizes.begin() + segment_.traced->first_size, sizes.end());
  // A backward is about twice its forward.
  fresh.bytes = bound->binding.bytes() * (backward_ ? 3 : 1);
  if (compiled.is_open()) fresh.bytes = std::max(fresh.bytes * 4, kLeastBindingBytes);
  fresh.bound = std::move(bound);

  const std::lock_guard lock(mutex_);
  bytes_ += fresh.bytes;
  known_.splice(known_.begin(), outside);
  while (known_.size() > registry::kMaxCachedBindings ||
         (bytes_ > registry::kMaxCachedBindingBytes && known_.size() > 2)) {
    bytes_ -= known_.back().bytes;
    outside.splice(outside.begin(), known_, std::prev(known_.end()));
  }
}

std::shared_ptr<const Bound> PlannedSegment::bind(Context& context, Inputs arguments, Shape& sizes,
                                                  std::span<const TensorRef> parameters,
                                                  Folds& folds) const {
  const TracedGraph& traced = *segment_.traced;
  parameters = parameters.first(segment_.parameter_count);
  sizes.resize(traced.first_size + traced.terms.size());
  read_elements(context, arguments, sizes);
  std::shared_ptr<const Bound> known = find(arguments, sizes);
  if (known &&
      known->binding.source->constants(context, parameters, folds) == known->binding.constants)
    return known;

  std::unique_lock lock(mutex_);
  std::unique_ptr<Instance> instance = std::move(instance_);
  lock.unlock();
  if (!instance) instance = std::make_unique<Instance>(segment_.traced);
  std::shared_ptr<Bound> bound;
  if (instance->resize(context, arguments, sizes)) {
    bound = std::make_shared<Bound>(Bound{
        templates_->bind({context, *instance, arguments, segment_.live_count, parameters, folds})});
    if (backward_) bound->backward = backward_->at_size_of(*instance, bound->binding);
    remember(arguments, sizes, bound);
  }
  lock.lock();
  instance_.swap(instance);
  return bound;
}

std::optional<OwnedValue> PlannedSegment::run(Context& context, Carried& carried,
                                              std::span<const TensorRef> parameters,
                                              Folds& folds) const {
  const auto arguments = tensors_in(carried, segment_.arguments);
  const auto bound = bind(context, span_of(arguments), carried.sizes, parameters, folds);
  if (!bound) return std::nullopt;
  std::vector<TensorRef>& tensors = carried.tensors;
  const size_t first = tensors.size();
  try {
    tensors.resize(first + segment_.traced->graph.results.size());
    bound->binding.run(context, span_of(arguments), std::span(tensors).subspan(first));
    OwnedValue given =
        segment_.cut->run(context, span_of(tensors_in(carried, segment_.cut->operands)));
    const Leaves leaves({&given.get(), 1});
    tensors.insert(tensors.end(), leaves.tensors().begin(), leaves.tensors().end());
    for (const int slot : segment_.dying) tensors[slot].reset();
    return given;
  } catch (...) {
    tensors.resize(first);
    throw;
  }
}

void PlannedSegment::follow(std::span<const TensorRef> parameters) const {
  std::list<Known> outside;
  {
    const std::lock_guard lock(mutex_);
    outside.swap(known_);
    bytes_ = 0;
  }
  templates_->forget_constants_unless_of(parameters.first(segment_.parameter_count));
}

}  // namespace opdock::core
