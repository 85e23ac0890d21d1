// Streams, for a host that links libopdock. See stream.h.
#pragma once

#include "opdock/opdock.hpp"
#include "opdock/stream.h"

namespace opdock {

struct StreamOptions {
  Value time_axis;  // an integer, or a map of them by name
  Value state{};    // a map from inputs to outputs; none for automatic state
  bool real_time = true;
};

// Copying one copies its state.
class Stream {
 public:
  // `examples` is a tensor, a tuple of the block's arguments, or a map of them.
  Stream(const Block& block, const Value& examples, const StreamOptions& options) {
    const Value all = examples.is_container() ? examples : Value::tuple({examples});
    const LentValues lent_examples(all);
    const LentValues time_axis(options.time_axis);
    const LentValues state(options.state);
    const od_stream_def definition{
        sizeof(od_stream_def), options.real_time ? 0 : OD_STREAM_ANY_KERNEL, lent_examples.data(),
        time_axis.data(), options.state.is_none() ? nullptr : state.data()};
    ok(od_stream_create(ContextScope::current().get(), block.get(), &definition, &stream_));
  }
  Stream(const Stream& other) { ok(od_stream_copy(other.stream_, &stream_)); }
  Stream(Stream&& other) noexcept : stream_(std::exchange(other.stream_, nullptr)) {}
  Stream& operator=(Stream other) noexcept {
    std::swap(stream_, other.stream_);
    return *this;
  }
  ~Stream() { od_stream_release(stream_); }

  od_stream* get() const { return stream_; }

  Value call(std::span<const Value> chunks) {
    const LentValues lent(chunks);
    const od_value none{};
    return result_of(chunks.empty() ? &none : lent.data(), lent.size());
  }
  template <class... Chunks>
  Value operator()(const Chunks&... chunks) {
    return call(std::array<Value, sizeof...(Chunks)>{Value(chunks)...});
  }
  Value flush() { return result_of(nullptr, 0); }

  // Safe for real time, with one input and one output. Returns how many frames `output` got.
  int64_t push(const void* input, int64_t frames, void* output, int64_t room) {
    ok(od_stream_push(stream_, &input, 1, frames, &output, &room, 1));
    return room;
  }

  int64_t delay() const { return od_stream_delay(stream_); }
  void prime() { ok(od_stream_prime(stream_)); }
  void reset() { od_stream_reset(stream_); }

  Value report() const {
    return Value::made_by(od_get_api(),
                          [&](od_value* map) { return od_stream_report(stream_, map); });
  }
  Value state() const {
    return Value::made_by(od_get_api(), [&](od_value* map) {
      return od_stream_state(ContextScope::current().get(), stream_, map);
    });
  }
  void set_state(const Value& state) {
    ok(od_stream_set_state(ContextScope::current().get(), stream_, LentValues(state).data()));
  }
  void save(const std::string& path) const { save_tensors(path, state()); }
  void load(const std::string& path) { set_state(load_tensors(path)); }

 private:
  static void ok(od_error* error) { check(od_get_api(), error); }

  Value result_of(const od_value* arguments, int32_t count) {
    return Value::made_by(od_get_api(), [&](od_value* result) {
      return od_stream_call(ContextScope::current().get(), stream_, arguments, count, result);
    });
  }

  od_stream* stream_ = nullptr;
};

}  // namespace opdock
