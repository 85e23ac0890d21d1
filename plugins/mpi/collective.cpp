#include "mpi/collective.hpp"

#include <cstring>

#include "common/cost.hpp"

namespace opdock::mpi {
namespace {

// From this size on, copying an operand costs more than a message of its own does.
constexpr int64_t kLargeBytes = 1 << 20;
constexpr int64_t kBucketBytes = 16 << 20;

template <class T>
void divide(std::byte* data, int64_t bytes, int32_t divisor) {
  for (T& value : std::span(reinterpret_cast<T*>(data), bytes / sizeof(T))) value /= divisor;
}

}  // namespace

// Plain operands, because ranks on different machines may have chosen different layouts.
void Collective::query(Query& query, Place /*place*/) {
  Offer offer{.flags = OD_OFFER_IN_PLACE | OD_OFFER_ALL_IN_PLACE};
  for (int i = 0; i < query.input_count(); ++i) {
    const DescView x = query.input(i);
    if (query.op() == "all_reduce" && is_float(x.dtype()) && size_of(x.dtype()) == 2) {
      return query.decline("MPI has no 16-bit floats");
    }
    offer.cost_ns += common::traffic_ns(query.machine(), 4.0 * x.bytes());
    offer.inputs.emplace_back(Desc::plain(x));
  }
  // It waits for the other ranks, so it is never brief.
  constexpr double kWaitNs = 1e6;
  offer.cost_ns += kWaitNs;
  offer.outputs = offer.inputs;
  query.offer(offer);
}

Collective::Collective(const Signature& call, Place place) : place_(place) {
  if (call.op() == "all_reduce") {
    reduction_ = call.string("reduction");
    description_ = text("calls all_reduce for the ", reduction_);
  } else {
    const int64_t root = call.integer("root");
    if (root < 0 || root >= place.size) {
      fail(OD_OUT_OF_RANGE, "the root is ", root, ", but the world has ranks 0 to ",
           place.size - 1);
    }
    root_ = static_cast<int>(root);
    description_ = text("calls broadcast_from with root ", root);
  }
  description_ += text("\ngives ", call.input_count(), " operands");
  for (int i = 0; i < call.input_count(); ++i) {
    const DescView x = call.input(i);
    description_ += text("\nhas ", name_of(x.dtype()), ' ', x.shape(), " as operand ", i);
    if (x.bytes() > 0) add_to_message(i, x);
  }
}

void Collective::add_to_message(int operand, const DescView& desc) {
  const auto has_room = [&](const Message& message) {
    const bool is_bucket = message.operands.size() > 1 || message.bytes < kLargeBytes;
    return is_bucket && message.dtype == desc.dtype() && desc.bytes() < kLargeBytes &&
           message.bytes + desc.bytes() <= kBucketBytes;
  };
  const auto bucket = std::ranges::find_if(messages_, has_room);
  if (bucket == messages_.end())
    return messages_.push_back({desc.dtype(), {operand}, desc.bytes()});
  bucket->operands.push_back(operand);
  bucket->bytes += desc.bytes();
  scratch_bytes_ = std::max(scratch_bytes_, bucket->bytes);
}

void Collective::run(const Frame& frame) const {
  const Group::Turn turn(place_, description_);
  for (const Message& message : messages_) {
    if (message.operands.size() == 1) {
      send(turn, message, frame.input(message.operands[0]), frame.output(message.operands[0]));
      continue;
    }
    std::byte* at = frame.scratch();
    for (const int i : message.operands) {
      at = std::copy_n(frame.input(i), frame.input_desc(i).bytes(), at);
    }
    send(turn, message, frame.scratch(), frame.scratch());
    at = frame.scratch();
    for (const int i : message.operands) {
      const int64_t bytes = frame.input_desc(i).bytes();
      std::memcpy(frame.output(i), std::exchange(at, at + bytes), bytes);
    }
  }
}

void Collective::send(const Group::Turn& turn, const Message& message, const std::byte* source,
                      std::byte* target) const {
  if (reduction_.empty()) {
    if (place_.rank == root_ && source != target) std::memcpy(target, source, message.bytes);
    return turn.broadcast(target, message.bytes, root_);
  }
  const bool is_mean = reduction_ == "mean";
  turn.all_reduce(source, target, message.bytes / size_of(message.dtype), message.dtype,
                  is_mean ? "sum" : reduction_);
  if (!is_mean) return;
  (message.dtype == DType::kFloat32 ? divide<float> : divide<double>)(target, message.bytes,
                                                                      place_.size);
}

}  // namespace opdock::mpi
