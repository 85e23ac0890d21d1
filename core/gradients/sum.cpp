#include "core/gradients/sum.hpp"

#include "core/eager/host_data.hpp"
#include "core/gradients/host_call.hpp"
#include "opdock/cpp/call.hpp"

namespace opdock::core {
namespace {

TensorRef scalar_for(Context& context, const Descriptor& like, double value) {
  const Tensor example(&like, nullptr);
  return scalar(context, {nullptr, OD_FLOAT, 0, {.real = value}}, &example);
}

TensorRef writable_zeros(Context& context, const Descriptor& like) {
  const std::string layout = like.is_opaque() || like.may_repeat() ? "plain" : like.tag();
  return call_or_record(context, "copy", *filled(context, like, 0),
                        Attribute("layout", layout.c_str()));
}

}  // namespace

TensorRef filled(Context& context, const Descriptor& like, double value) {
  return call_or_record(context, "broadcast_to", *scalar_for(context, like, value),
                        Attribute("shape", like.shape()));
}

void add_whole(Context& context, TensorRef& sum, TensorRef gradient) {
  if (!sum) {
    sum = std::move(gradient);
    return;
  }
  if (gradient->placeholder() == nullptr && gradient->is_writable()) sum.swap(gradient);
  Tensor* other = gradient.get();
  update_or_record(context, context.runtime().op("add"), {&sum, 1}, {&other, 1}, {});
}

void add_part(Context& context, TensorRef& sum, const Descriptor& desc, const Part& part,
              TensorRef gradient) {
  if (part.elements() == 0) {
    if (!sum) sum = filled(context, desc, 0);
    return;
  }
  if (part.elements() == desc.elements() && std::ranges::count(part.step, 1) == desc.rank())
    return add_whole(context, sum, std::move(gradient));

  const CoreOperators& ops = context.runtime().ops();
  const std::vector<Value> values = part.attributes();
  const LentValues lent(values);
  const Attributes range(lent.data(), values.size());
  if (sum) {
    Tensor* whole = sum.get();
    TensorRef old;
    call_or_record(context, *ops.slice, {&whole, 1}, range, {&old, 1});
    const std::array terms{gradient.get(), old.get()};
    TensorRef total;
    call_or_record(context, context.runtime().op("add"), terms, {}, {&total, 1});
    gradient = std::move(total);
  } else {
    sum = writable_zeros(context, desc);
  }
  Tensor* value = gradient.get();
  update_or_record(context, *ops.slice_update, {&sum, 1}, {&value, 1}, range);
}

void add_rows(Context& context, TensorRef& sum, const Descriptor& desc, const Rows& rows) {
  if (!sum) sum = writable_zeros(context, desc);
  const std::array others{rows.indices.get(), rows.gradient.get()};
  const std::array<od_value, 2> attributes{Attribute("axis", rows.axis),
                                           Attribute("reduction", "add")};
  update_or_record(context, context.runtime().op("scatter"), {&sum, 1}, others, attributes);
}

void clear_replaced(Context& context, TensorRef& sum, const CallEntry& update, Tensor* indices) {
  const TensorRef zero = scalar_for(context, sum->desc(), 0);
  const std::array others{indices, zero.get()};
  const LentValues attributes(update.attributes());
  update_or_record(context, update.op(), {&sum, 1}, Inputs(others).last(indices != nullptr ? 2 : 1),
                   {attributes.data(), update.attributes().size()});
}

}  // namespace opdock::core
