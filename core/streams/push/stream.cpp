#include "core/streams/push/stream.hpp"

#include "core/streams/push/settling.hpp"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace opdock::core {
namespace {

// While it lives, this thread takes denormal numbers for zeros. A decaying signal ends in those,
// and arithmetic on them can be a hundred times slower.
class FlushToZero {
 public:
  FlushToZero() { set(old_ | kBits); }
  FlushToZero(const FlushToZero&) = delete;
  FlushToZero& operator=(const FlushToZero&) = delete;
  ~FlushToZero() { set(old_); }

 private:
#if defined(__x86_64__)
  static constexpr uint64_t kBits = 0x8040;
  static uint64_t get() { return _mm_getcsr(); }
  static void set(uint64_t bits) { _mm_setcsr(bits); }
#elif defined(__aarch64__)
  static constexpr uint64_t kBits = 1U << 24U;
  static uint64_t get() {
    uint64_t bits = 0;
    asm volatile("mrs %0, fpcr" : "=r"(bits));
    return bits;
  }
  static void set(uint64_t bits) { asm volatile("msr fpcr, %0" : : "r"(bits)); }
#else
  static constexpr uint64_t kBits = 0;
  static uint64_t get() { return 0; }
  static void set(uint64_t /*bits*/) {}
#endif

  uint64_t old_ = get();
};

}  // namespace

Stream::Stream(std::shared_ptr<const StreamModel> model)
    : model_(std::move(model)),
      state_(*model_),
      next_(*model_),
      expected_(model_->outputs.size()),
      given_(model_->outputs.size()),
      work_(model_->work_bytes),
      bases_(model_->most_bases),
      operands_(model_->most_operands) {}

std::span<const int64_t> Stream::expect(std::optional<int64_t> frames) {
  const StreamModel& model = *model_;
  const int64_t pushed = state_.progress.pushed;
  if (frames && (*frames < 0 || *frames > INT32_MAX)) {
    fail(OD_INVALID_ARGUMENT, "a push has ", *frames, " frames, but may have from 0 to ",
         INT32_MAX);
  }
  if (frames && *frames % model.granule != 0) {
    fail(OD_INVALID_ARGUMENT, "a push has ", *frames, " frames, but ", model.type,
         " takes a whole multiple of ", model.granule);
  }
  if (!frames && pushed % model.whole_multiple != 0) {
    fail(OD_INVALID_ARGUMENT, "the signal has ", pushed, " frames, but ", model.type,
         " pads or cuts by the signal's length, so it must end on a multiple of ",
         model.whole_multiple);
  }
  next_.update(model, pushed + frames.value_or(0), !frames);
  std::ranges::transform(next_.emitted, state_.progress.emitted, expected_.begin(), std::minus());
  return expected_;
}

void Stream::check(const Buffers& buffers, int64_t frames) const {
  if (buffers.outputs.size() != expected_.size()) {
    fail(OD_INVALID_ARGUMENT, "the stream has ", expected_.size(), " outputs, not ",
         buffers.outputs.size());
  }
  for (size_t i = 0; i < expected_.size(); ++i) {
    const int64_t room = buffers.outputs[i] != nullptr ? buffers.output_frames[i] : 0;
    if (room < expected_[i]) {
      fail(OD_INVALID_ARGUMENT, "output \"", model_->outputs[i].name, "\" gets ", expected_[i],
           " frames, but there is room for ", room);
    }
  }
  for (size_t i = 0; frames > 0 && i < buffers.inputs.size(); ++i)
    given(buffers.inputs[i], "an input's buffer");
}

void Stream::push(std::optional<int64_t> frames, const Buffers& buffers, const Context* caller) {
  if (frames && buffers.inputs.size() != model_->inputs.size()) {
    fail(OD_INVALID_ARGUMENT, "the stream has ", model_->inputs.size(), " inputs, not ",
         buffers.inputs.size());
  }
  expect(frames);
  check(buffers, frames.value_or(0));
  std::ranges::fill(given_, 0);
  run({&buffers, state_.progress.pushed, frames.value_or(0), caller}, !frames);
  std::ranges::copy(expected_, buffers.output_frames.begin());
  if (!frames) reset();
}

void Stream::push_for(const Context& caller, std::optional<int64_t> frames,
                      const Buffers& buffers) {
  caller.stop_if_cancelled();
  // A push that is over soon runs to its end, since the way back costs a copy of the state.
  constexpr double kBriefNs = 1e6;
  constexpr double kLeastPieceNs = 16e3;
  const int64_t pieces = ceil_div(frames.value_or(0), model_->largest_push);
  const double ns = static_cast<double>(pieces) * std::max(model_->push_ns, kLeastPieceNs);
  const bool is_long = (pieces > 1 || ns > kBriefNs) && ns > std::ssize(model_->first_state);
  if (caller.is_cancelled == nullptr || !is_long) return push(frames, buffers);
  StreamState before = state_;
  try {
    push(frames, buffers, &caller);
  } catch (const Error& error) {
    if (error.code() == OD_CANCELLED) state_ = std::move(before);
    throw;
  }
}

void Stream::push_silence(int64_t frames) {
  run({nullptr, state_.progress.pushed, frames, nullptr}, false);
  state_.silence += frames;
}

void Stream::prime() {
  SettledState* settled = model_->settled.get();
  if (settled != nullptr && settled->give(state_)) return;
  reset();
  push_silence(model_->silence);
  if (settled == nullptr) return;
  settle(*this);
  settled->offer(state_);
}

void Stream::run(const Cursor& cursor, bool has_ended) {
  const StreamModel& model = *model_;
  const FlushToZero flushing;
  const auto end_rings = [&](auto ring) {
    if (has_ended && model.rings[ring].after > 0)
      state_.pad(ring, next_.written[ring], model.rings[ring].after);
  };
  const int64_t end = cursor.first_frame + cursor.frames;
  try {
    do {
      if (cursor.caller != nullptr) cursor.caller->stop_if_cancelled();
      next_.update(model, std::min(end, state_.progress.pushed + model.largest_push), has_ended);
      take_inputs(cursor);
      for (const StreamPort& input : model.inputs) std::ranges::for_each(input.rings, end_rings);
      for (size_t i = 0; i < model.stages.size(); ++i) {
        run_stage(i, cursor.caller);
        std::ranges::for_each(model.stages[i].sinks, end_rings, &Sink::ring);
      }
      if (cursor.buffers != nullptr) give_outputs(*cursor.buffers);
      std::swap(state_.progress, next_);
    } while (state_.progress.pushed < end);
  } catch (const Error& error) {
    reset();
    if (error.code() == OD_CANCELLED) throw;
    throw Error(error.code(), text(error.what(), "; the stream has been reset"));
  } catch (...) {
    reset();
    throw;
  }
}

void Stream::take_inputs(const Cursor& cursor) {
  const Progress& now = state_.progress;
  for (size_t i = 0; i < model_->inputs.size(); ++i) {
    const StreamPort& input = model_->inputs[i];
    const auto own = [&](int64_t frames) { return frames / model_->granule * input.frames; };
    const int64_t count = own(next_.pushed - now.pushed);
    for (const int ring : input.rings) {
      std::byte* target = state_.frames(ring, now.written[ring]);
      if (cursor.buffers == nullptr) {
        std::memset(target, 0, count * input.signal.frame_bytes());
      } else if (count > 0) {
        input.signal.from_plain(target, count,
                                static_cast<const std::byte*>(cursor.buffers->inputs[i]),
                                own(now.pushed - cursor.first_frame), own(cursor.frames));
      }
      state_.repeat(ring, target, count);
    }
  }
}

void Stream::run_stage(size_t index, const Context* caller) {
  const Stage& stage = model_->stages[index];
  int64_t done = state_.progress.done[index];
  for (const auto& [units, plan] : stage.plans) {
    for (; next_.done[index] - done >= units; done += units) {
      std::byte** base = bases_.data();
      *base++ = work_.data();
      for (const Source& source : stage.sources)
        *base++ = state_.frames(source.ring, done * source.stride + source.offset);
      for (const int cell : stage.cells) *base++ = state_.cell(cell);
      std::byte* const* written = base;
      for (const auto& [ring, frames, history] : stage.sinks) {
        *base++ = state_.frames(ring, done * frames - history) +
                  history * model_->rings[ring].signal.frame_bytes();
      }
      for (const int cell : stage.cells) *base++ = state_.cell(cell);
      plan.run(bases_.data(), operands_.data(), *model_->dispatcher, caller);
      for (const Sink& sink : stage.sinks)
        state_.repeat(sink.ring, *written++, units * sink.frames);
    }
  }
}

void Stream::give_outputs(const Buffers& buffers) {
  for (size_t i = 0; i < given_.size(); ++i) {
    const StreamPort& output = model_->outputs[i];
    const int64_t first = state_.progress.emitted[i];
    const int64_t count = next_.emitted[i] - first;
    output.signal.to_plain(state_.frames(output.rings[0], first), count,
                           static_cast<std::byte*>(buffers.outputs[i]), given_[i], expected_[i]);
    given_[i] += count;
  }
}

int64_t Stream::delay() const {
  const Progress& now = state_.progress;
  next_.update(*model_, state_.silence, false);
  int64_t answered = INT64_MAX;
  for (size_t i = 0; i < now.emitted.size(); ++i) {
    const int64_t frames = now.emitted[i] - next_.emitted[i];
    answered = std::min(answered, frames * model_->period / model_->outputs[i].frames);
  }
  return std::max<int64_t>(now.pushed - state_.silence - answered, 0);
}

}  // namespace opdock::core
