#include "core/gradients/backward.hpp"

#include "core/eager/host_data.hpp"
#include "core/gradients/host_call.hpp"
#include "core/gradients/sum.hpp"
#include "core/gradients/tape.hpp"
#include "core/runtime/tracer.hpp"
#include "opdock/cpp/call.hpp"

namespace opdock::core {
namespace {

// Runs work() with its calls eager and unrecorded. Its errors start with `name`.
template <class Work>
auto as_pass(Context& context, const char* name, const Work& work) {
  stop_tracing(context, "it computes or sets gradients");
  const Override paused(context.recording, false);
  const Override inferring(context.training, false);
  try {
    return work();
  } catch (const Error& error) {
    throw Error(error.code(), text(name, ": ", error.what()));
  }
}

// `gradient` is the host's. `what` names it.
TensorRef fitted(Context& context, Tensor& gradient, const Descriptor& desc,
                 std::string_view what) {
  TensorRef own = relinked(&real(context, gradient), {});
  if (!std::ranges::equal(own->desc().shape(), desc.shape())) {
    fail(OD_INVALID_ARGUMENT, what, " has shape ", own->desc().shape(), ", but must have ",
         desc.shape(), ", like its tensor");
  }
  if (own->device().processor() != desc.device()->processor()) {
    fail(OD_INVALID_ARGUMENT, what, " is on ", own->device().name, ", but its tensor is on ",
         desc.device()->name);
  }
  if (own->desc().dtype() == desc.dtype()) return own;
  return call_or_record(context, "cast", *own, Attribute("dtype", desc.dtype()));
}

std::vector<Seed> seeds_of(Context& context, Inputs outputs, Inputs upstream) {
  std::vector<Seed> seeds;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& output = real(context, *outputs[i]);
    own_device(context, &output.device());
    if (!output.is_tracked()) {
      fail(OD_INVALID_ARGUMENT, "output ", i, ", ", output.desc().summary(),
           ", has no record; compute it while recording, from an attached tensor or a parameter");
    }
    const bool is_given = !upstream.empty() && upstream[i] != nullptr;
    seeds.push_back({output.link(), is_given ? fitted(context, *upstream[i], output.desc(),
                                                      text("upstream gradient ", i))
                                             : filled(context, output.desc(), 1)});
  }
  return seeds;
}

TensorRef sum_of(Context& context, Tensor& a, Tensor& b) {
  const std::array operands{&a, &b};
  TensorRef sum;
  call_or_record(context, context.runtime().op("add"), operands, {}, {&sum, 1});
  return sum;
}

struct Change {
  Leaf* leaf;
  TensorRef gradient;
  TensorRef old{};  // what it is added to
  TensorRef total{};

  void prepare(Context& context) {
    old = leaf->mode == OD_GRAD_ACCUMULATE ? leaf->gradient() : nullptr;
    total = old ? sum_of(context, *old, *gradient) : for_saving(context, *gradient);
    total = in_layout_of(context, std::move(total), *leaf->outputs[0]);
  }

  void commit(Context& context) {
    if (leaf->mode != OD_GRAD_ACCUMULATE) {
      leaf->exchange(std::move(total));
      return;
    }
    while (!leaf->replace(old, total)) prepare(context);  // another thread has added its own
  }
};

}  // namespace

TensorRef in_layout_of(Context& context, TensorRef gradient, const Descriptor& desc) {
  if (desc.rank() == 0 || desc.is_opaque() || desc.may_repeat()) return gradient;
  const bool is_known = gradient->placeholder() == nullptr;
  if (is_known && gradient->desc().matches(desc.layout())) return gradient;
  return convert_or_record(context, *gradient, nullptr, desc.tag().c_str());
}

void backward(Context& context, Inputs outputs, Inputs upstream, bool keeps_record) {
  as_pass(context, "backward", [&] {
    const std::vector<Seed> seeds = seeds_of(context, outputs, upstream);
    std::vector<Link> ends(seeds.size());
    std::ranges::transform(seeds, ends.begin(), &Seed::output);
    std::vector<Link> leaves;
    for (TapeEntry* entry : entries_behind(ends, [](const TapeEntry&) { return false; })) {
      if (entry->kind == TapeEntry::Kind::kLeaf) leaves.push_back({entry});
    }
    std::vector<TensorRef> found = propagate(context, seeds, leaves, {keeps_record});

    // A planned entry has the operands of all its results. Those of the unused ones are left alone,
    // as they are eagerly: zeros would let an optimizer decay them.
    std::vector<TapeEntry*> reached;
    if (std::ranges::count(found, nullptr) > 0) {
      reached = entries_behind(
          ends, [](const TapeEntry& entry) { return entry.kind == TapeEntry::Kind::kPlanned; });
    }
    std::vector<Change> changes;
    for (size_t i = 0; i < leaves.size(); ++i) {
      if (!found[i]) {
        if (!std::ranges::binary_search(reached, leaves[i].entry->order, {}, &TapeEntry::order))
          continue;
        found[i] = filled(context, desc_of(leaves[i]), 0);
      }
      changes.push_back({static_cast<Leaf*>(leaves[i].entry.get()), std::move(found[i])});
      changes.back().prepare(context);
    }
    const Override uninterrupted(context.is_cancelled, nullptr);  // all change, or none
    for (Change& change : changes) change.commit(context);
  });
}

std::vector<TensorRef> gradients(Context& context, Inputs outputs, Inputs upstream, Inputs inputs,
                                 bool keeps_record) {
  return as_pass(context, "grad", [&] {
    std::vector<Link> targets;
    for (Tensor* input : inputs) {
      if (!targets.emplace_back(real(context, *input).link()).entry) {
        fail(OD_INVALID_ARGUMENT, "input ", targets.size() - 1, ", ", input->desc().summary(),
             ", is not tracked; attach it before recording");
      }
    }
    std::vector<TensorRef> found =
        propagate(context, seeds_of(context, outputs, upstream), targets, {keeps_record});
    for (size_t i = 0; i < found.size(); ++i) {
      found[i] = found[i] ? for_saving(context, *found[i]) : filled(context, inputs[i]->desc(), 0);
      found[i] = in_layout_of(context, std::move(found[i]), inputs[i]->desc());
    }
    return found;
  });
}

void set_gradient(Context& context, const Tensor& tensor, Tensor* gradient) {
  as_pass(context, "setting a gradient", [&] {
    Leaf* leaf = leaf_of(tensor);
    if (leaf == nullptr) fail(OD_INVALID_ARGUMENT, "the tensor is not attached");
    TensorRef own;
    if (gradient != nullptr) {
      own = for_saving(context, *fitted(context, *gradient, *leaf->outputs[0], "the gradient"));
      own = in_layout_of(context, std::move(own), *leaf->outputs[0]);
    }
    leaf->exchange(std::move(own));
  });
}

}  // namespace opdock::core
