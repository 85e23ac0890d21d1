#include "core/gradients/part.hpp"

namespace opdock::core {

Part Part::within(const Part& outer) const {
  Part part = *this;
  for (size_t axis = 0; axis < begin.size(); ++axis) {
    part.begin[axis] = outer.begin[axis] + begin[axis] * outer.step[axis];
    part.step[axis] = count[axis] > 1 ? step[axis] * outer.step[axis] : 1;
  }
  return part;
}

std::vector<Value> Part::attributes() const {
  Shape end(begin.size());
  for (size_t axis = 0; axis < end.size(); ++axis) {
    const int64_t beyond = begin[axis] + count[axis] * step[axis];
    end[axis] = beyond < 0 ? INT64_MIN : beyond;
  }
  return {named("begin", begin), named("end", end), named("step", step)};
}

bool takes_parts(const TapeEntry& entry) {
  return call_of(entry, "slice") != nullptr || call_of(entry, "slice_axis") != nullptr ||
         call_of(entry, "split") != nullptr;
}

// Of a plain operand the rule always gives views, whose offsets and strides say where they lie.
std::vector<Part> parts_taken(const Context& context, const CallEntry& entry) {
  const DescriptorRef plain =
      Descriptor::make(Desc::plain(entry.operand(0)), entry.operand(0).device());
  const Descriptor* operand = plain.get();
  const LentValues attributes(entry.attributes());
  const Call call{&entry.op(), {&operand, 1}, {attributes.data(), entry.attributes().size()}};
  const registry::Inference inference(od_get_api(), call, context.runtime().cpu(),
                                      context.dispatcher().machine());
  std::vector<Part> parts;
  for (const auto& [view, bytes] : inference.results()) {
    Part part{Shape(plain->rank()), Shape(view->shape().begin(), view->shape().end()),
              Shape(plain->rank(), 1)};
    for (int axis = 0; axis < plain->rank() && !view->is_empty(); ++axis) {
      if (plain->extent(axis) == 1) continue;
      part.begin[axis] =
          bytes / size_of(plain->dtype()) / plain->stride(axis) % plain->extent(axis);
      if (part.count[axis] > 1) part.step[axis] = view->stride(axis) / plain->stride(axis);
    }
    parts.push_back(std::move(part));
  }
  return parts;
}

}  // namespace opdock::core
