// Sequences of tensors inside a graph. They live on the host, so a trace sees only their tensors.
#include "onnx/ops/parts.hpp"

namespace opdock::onnx {
namespace {

using Sequence = std::vector<Tensor>;

const Sequence& sequence_of(const NodeCall& io) {
  if (!io.datum(0).sequence) fail(OD_WRONG_TYPE, "input 0 is a tensor, not a sequence");
  return *io.datum(0).sequence;
}

void give(NodeCall& io, Sequence tensors) {
  io.give(Datum{.sequence = std::make_shared<const Sequence>(std::move(tensors))});
}

// From 0 to `last`, which it is when the input is left out.
int64_t position(NodeCall& io, size_t input, int64_t last) {
  const int64_t length = std::ssize(sequence_of(io));
  const int64_t given = io.has(input) ? io.integer(input) : last;
  if (given < -length || given > last || last < 0) {
    fail(OD_OUT_OF_RANGE, "position ", given, " is outside a sequence of ", length);
  }
  return given < 0 ? given + length : given;
}

}  // namespace

Step sequence_empty_step(NodeReader& node, const char* /*op*/) {
  node.accept("dtype", AttributeType::kInt);  // its tensors will bring their own
  return [](NodeCall& io) { give(io, {}); };
}

Step sequence_construct_step(NodeReader& /*node*/, const char* /*op*/) {
  return [](NodeCall& io) {
    Sequence tensors(io.input_count());
    for (size_t i = 0; i < tensors.size(); ++i) tensors[i] = io.tensor(i);
    give(io, std::move(tensors));
  };
}

Step sequence_at_step(NodeReader& /*node*/, const char* /*op*/) {
  return [](NodeCall& io) {
    const Sequence& tensors = sequence_of(io);
    io.give(tensors[position(io, 1, std::ssize(tensors) - 1)]);
  };
}

Step sequence_insert_step(NodeReader& /*node*/, const char* /*op*/) {
  return [](NodeCall& io) {
    Sequence tensors = sequence_of(io);
    tensors.insert(tensors.begin() + position(io, 2, std::ssize(tensors)), io.tensor(1));
    give(io, std::move(tensors));
  };
}

Step sequence_erase_step(NodeReader& /*node*/, const char* /*op*/) {
  return [](NodeCall& io) {
    Sequence tensors = sequence_of(io);
    tensors.erase(tensors.begin() + position(io, 1, std::ssize(tensors) - 1));
    give(io, std::move(tensors));
  };
}

Step sequence_length_step(NodeReader& /*node*/, const char* /*op*/) {
  return [](NodeCall& io) { io.give(Small{{std::ssize(sequence_of(io))}, true}); };
}

Step split_to_sequence_step(NodeReader& node, const char* /*op*/) {
  return [axis = node.integer("axis").value_or(0),
          keepdims = node.flag("keepdims", true)](NodeCall& io) {
    const Tensor& x = io.tensor(0);
    if (io.has(1) && io.tensor(1).rank() > 0) return give(io, split(x, io.ints(1), axis));
    const int64_t size = io.has(1) ? io.integer(1) : 1;
    if (size < 1) fail(OD_INVALID_ARGUMENT, "parts of ", size, " never add up");
    Sequence parts;
    for (int64_t begin = 0, left = x.extent(axis_in(axis, x)); left > 0; left -= size) {
      const int64_t end = begin + std::min(size, left);
      const Tensor part = slice_axis(x, axis, std::exchange(begin, end), end);
      parts.push_back(keepdims || io.has(1) ? part : squeeze(part, axis));
    }
    give(io, std::move(parts));
  };
}

Step concat_from_sequence_step(NodeReader& node, const char* /*op*/) {
  return [axis = node.required_integer("axis"), stacks = node.flag("new_axis")](NodeCall& io) {
    io.give(stacks ? stack(sequence_of(io), axis) : concat(sequence_of(io), axis));
  };
}

}  // namespace opdock::onnx
