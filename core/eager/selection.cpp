#include "core/eager/selection.hpp"

#include "core/eager/launch.hpp"

namespace opdock::core {
namespace {

using registry::Conversion;
using registry::Route;

// Enough for the views of one weight that a model uses, in a layout or two each.
constexpr size_t kMostPackings = 32;

void launch_copy(Context& context, const Selection& selection, Tensor* input, TensorRef& output) {
  launch(context, selection, {&input, 1}, {&output, 1});
}

// The object dies with the tensor that holds it, even if the call fails once it is made.
void launch_packer(Context& context, const Selection& selection, Tensor* input, TensorRef& output) {
  Annex& annex = output->storage().annex();
  annex.release_state = new (output->data()) od_object{};
  annex.release = [](void* held) {
    const auto [object, destroy] = *static_cast<od_object*>(held);
    if (destroy != nullptr) destroy(object);
  };
  launch_copy(context, selection, input, output);
}

// The last conversion writes into `target`, if there is one.
TensorRef convert(Context& context, const Route& route, TensorRef current,
                  const TensorRef& target = nullptr) {
  for (const Conversion& conversion : route) {
    TensorRef next =
        target && &conversion == &route.back() ? target : context.allocate(conversion.to);
    if (conversion.kind == Conversion::Kind::kTransfer) {
      transfer(context, *current, *next);
    } else if (conversion.selection->how == Selection::How::kKernel) {
      Tensor* input = current.get();
      const bool makes_object = (conversion.selection->flags & OD_OFFER_MAKES_OBJECT) != 0;
      (makes_object ? launch_packer : launch_copy)(context, *conversion.selection, input, next);
    }
    if (conversion.kind == Conversion::Kind::kReorder) count_reorder(context, *conversion.from);
    current = std::move(next);
  }
  return current;
}

void launch_with_conversions(Context& context, const Selection& selection, Inputs inputs,
                             Outputs outputs) {
  Few<TensorRef> converted;
  Few<Tensor*> operands(inputs.begin(), inputs.end());
  for (size_t i = 0; i < selection.before.size(); ++i) {
    if (selection.before[i].empty()) continue;
    converted.push_back(selection.op().is_weight(i)
                            ? convert_weight(context, selection.before[i], *inputs[i])
                            : convert(context, selection.before[i], inputs[i]));
    operands[i] = converted.back().get();
  }

  const auto is_converted = [&](size_t i) {
    return !selection.after.empty() && !selection.after[i].empty();
  };
  Few<TensorRef> written(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!is_converted(i)) written[i] = outputs[i];
  }
  launch(context, selection, span_of(operands), {written.data(), written.size()});
  converted.clear();

  const Device& home = *selection.inference.device();
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (is_converted(i)) {
      outputs[i] = convert(context, selection.after[i], std::move(written[i]), outputs[i]);
    } else {
      // A result whose shape depends on data has no planned way back from a fallback.
      const bool away = written[i]->device().processor() != &home;
      outputs[i] = away ? transferred(context, *written[i], home) : written[i];
    }
  }
}

// It takes its own reference, because the calls that it makes may push the selection out of the
// caches.
void run_decomposition(Context& context,
                       SelectionRef selection,  // NOLINT(performance-unnecessary-value-param)
                       Inputs inputs, Outputs outputs) {
  const Override paused(context.recording, false);
  Few<TensorRef> results(outputs.size());
  decompose(context, selection->key.call(), selection->inference, inputs,
            {results.data(), results.size()});
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Descriptor& promised = *selection->results[i];
    if (!outputs[i] && (!promised.has_layout() || promised.same_format(results[i]->desc()))) {
      outputs[i] = std::move(results[i]);
      continue;
    }
    if (!outputs[i]) outputs[i] = context.allocate(&promised);
    copy_into(context, *results[i], outputs[i], registry::Origin::kDispatcher);
  }
}

}  // namespace

TensorRef convert_weight(Context& context, const Route& route, Tensor& weight) {
  Storage& storage = weight.storage();
  Annex& annex = storage.annex();
  const uint64_t version = storage.version();
  {
    const std::lock_guard lock(annex.mutex);
    for (const Packing& packing : annex.packings) {
      if (packing.version == version && packing.offset == weight.offset() &&
          packing.view->equals(weight.desc()) && packing.packed->desc().equals(*route.back().to)) {
        return packing.packed;
      }
    }
    // Freed first, so that the new packing can have their memory.
    std::erase_if(annex.packings, [&](const Packing& old) { return old.version != version; });
  }
  TensorRef packed = convert(context, route, &weight);
  count(context.counters().packs);
  const std::lock_guard lock(annex.mutex);
  if (!storage.is_exposed()) {
    if (annex.packings.size() == kMostPackings) annex.packings.erase(annex.packings.begin());
    annex.packings.push_back({version, weight.offset(), &weight.desc(), packed});
  }
  return packed;
}

void decompose(Context& context, const Call& call, const registry::Inference& inference,
               Inputs inputs, Outputs outputs) {
  const Operator& op = *call.op;
  Few<const Descriptor*> promised;
  for (const auto& result : inference.results()) promised.push_back(result.desc.get());
  registry::LentSignature signature(op, inference.attributes(), context.dispatcher().machine());
  const Few<od_tensor*> operands(inputs.begin(), inputs.end());
  Few<od_tensor*> raw(outputs.size());
  od_error* error = op.decompose(op.state, &context, signature.with(call.inputs, promised),
                                 operands.data(), raw.data());
  for (size_t i = 0; i < raw.size(); ++i) outputs[i] = {static_cast<Tensor*>(raw[i]), false};
  if (error != nullptr) registry::rethrow(od_get_api(), error, op.name);
  for (size_t i = 0; i < raw.size(); ++i) {
    const Descriptor* desc = outputs[i] ? &outputs[i]->desc() : nullptr;
    if (desc == nullptr || desc->dtype() != promised[i]->dtype() ||
        (!promised[i]->is_dynamic() && !std::ranges::equal(desc->shape(), promised[i]->shape()))) {
      fail(OD_FAILED, op.name, ": its decomposition gave ",
           desc != nullptr ? desc->summary() : "nothing", " for ", promised[i]->summary());
    }
  }
}

void run_selection(Context& context, const SelectionRef& selection, Inputs inputs,
                   Outputs outputs) {
  check_result_count(selection->op(), selection->results.size(), outputs.size());
  if (selection->how == Selection::How::kKernel) [[likely]] {
    const bool direct = selection->before.empty() && selection->after.empty();
    direct ? launch(context, *selection, inputs, outputs)
           : launch_with_conversions(context, *selection, inputs, outputs);
  } else if (selection->how == Selection::How::kDecomposition) {
    run_decomposition(context, selection, inputs, outputs);
  } else {
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!outputs[i]) outputs[i] = context.allocate(selection->results[i]);
    }
  }
}

void copy_into(Context& context, Tensor& source, TensorRef target, registry::Origin origin) {
  Tensor* input = &source;
  const Request request(*context.runtime().ops().copy, {&input, 1}, {}, {&target, 1}, origin);
  run_selection(context, context.select(request.call), {&input, 1}, {&target, 1});
}

void count_reorder(Context& context, const Descriptor& desc) {
  count(context.counters().reorders);
  count(context.counters().reorder_bytes, desc.bytes());
}

}  // namespace opdock::core
