// Streams: one signal's state over a shared block. See od_stream_*.
#pragma once

#include "opdock/opdock.hpp"

namespace opdock {

struct StreamOptions {
  Value time_axis;  // an integer, or a map of them by name
  Value state{};    // a map from inputs to outputs; none for automatic state
  bool real_time = true;
  std::vector<std::string> controls{};  // the inputs that can be set between pushes
  bool fixed_latency = false;
};

// Copying one copies its state.
class Stream {
 public:
  // `examples` is a tensor, a tuple of the block's arguments, or a map of them.
  Stream(const Block& block, const Value& examples, const StreamOptions& options)
      : api_(ContextScope::current().api()) {
    const Value all = examples.is_container() ? examples : Value::tuple({examples});
    const LentValues lent_examples(all);
    const LentValues time_axis(options.time_axis);
    const LentValues state(options.state);
    auto definition = sized<od_stream_def>();
    const Value names = Value::list({options.controls.begin(), options.controls.end()});
    const LentValues controls(names);
    definition.flags = (options.real_time ? 0 : OD_STREAM_ANY_KERNEL) |
                       (options.fixed_latency ? OD_STREAM_FIXED_LATENCY : 0);
    definition.controls = controls.data();
    definition.examples = lent_examples.data();
    definition.time_axis = time_axis.data();
    definition.state = options.state.is_none() ? nullptr : state.data();
    check(api_, api_->stream_create(context(), block.get(), &definition, &stream_));
  }
  Stream(const Stream& other) : api_(other.api_) {
    check(api_, api_->stream_copy(other.stream_, &stream_));
  }
  Stream(Stream&& other) noexcept
      : api_(other.api_), stream_(std::exchange(other.stream_, nullptr)) {}
  Stream& operator=(Stream other) noexcept {
    std::swap(api_, other.api_);
    std::swap(stream_, other.stream_);
    return *this;
  }
  ~Stream() { api_->stream_release(stream_); }

  od_stream* get() const { return stream_; }

  Value call(std::span<const Value> chunks) {
    const LentValues lent(chunks);
    return Value::made_by(api_, [&](od_value* result) {
      return api_->stream_push_tensors(context(), stream_, lent.data(), lent.size(), result);
    });
  }
  template <class... Chunks>
  Value operator()(const Chunks&... chunks) {
    return call(std::array<Value, sizeof...(Chunks)>{Value(chunks)...});
  }
  Value flush() {
    return Value::made_by(api_, [&](od_value* result) {
      return api_->stream_flush_tensors(context(), stream_, result);
    });
  }

  // Safe for real time, with one input and one output. Returns how many frames `output` got.
  int64_t push(const void* input, int64_t frames, void* output, int64_t room) {
    check(api_, api_->stream_push(stream_, &input, 1, frames, &output, &room, 1));
    return room;
  }

  // These two are for any thread, and the first is safe for real time.
  template <class T>
  requires std::is_trivially_copyable_v<T>
  void set(const char* control, const T& elements) {
    check(api_, api_->stream_set_control(stream_, control, &elements, sizeof elements));
  }
  void set(const Value& controls) {
    check(api_, api_->stream_set_controls(context(), stream_, LentValues(controls).data()));
  }
  // For any one thread, while another pushes.
  void replace(const Stream& next) { check(api_, api_->stream_replace(stream_, next.stream_)); }

  int64_t latency(int output = 0) const { return api_->stream_latency(stream_, output); }
  int64_t delay() const { return api_->stream_delay(stream_); }
  void prime() { check(api_, api_->stream_prime(stream_)); }
  void reset() { api_->stream_reset(stream_); }

  Value report() const {
    return Value::made_by(api_, [&](od_value* map) { return api_->stream_report(stream_, map); });
  }
  Value state() const {
    return Value::made_by(
        api_, [&](od_value* map) { return api_->stream_state(context(), stream_, map); });
  }
  void set_state(const Value& state) {
    check(api_, api_->stream_set_state(context(), stream_, LentValues(state).data()));
  }
  void save(const std::string& path) const { save_tensors(path, state()); }
  void load(const std::string& path) { set_state(load_tensors(path)); }
  std::vector<std::byte> save() const { return save_tensors(state()); }
  void load(std::span<const std::byte> file) { set_state(load_tensors(file)); }

 private:
  static od_context* context() { return ContextScope::current().get(); }

  const od_api* api_;
  od_stream* stream_ = nullptr;
};

// A list of what each push would give.
inline Value push_many(std::span<Stream> streams, std::span<const Value> chunks) {
  if (streams.size() != chunks.size())
    fail(OD_INVALID_ARGUMENT, "there are ", streams.size(), " streams, but ", chunks.size(),
         " chunks");
  const ContextScope& context = ContextScope::current();
  std::vector<od_stream*> handles(streams.size());
  std::ranges::transform(streams, handles.begin(), &Stream::get);
  const LentValues lent(chunks);
  return Value::made_by(context.api(), [&](od_value* result) {
    return context.api()->stream_push_many(context.get(), handles.data(), lent.data(), lent.size(),
                                           result);
  });
}

}  // namespace opdock
