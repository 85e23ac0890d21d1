#include "core/streams/push/stream.hpp"

#include "core/streams/push/settling.hpp"

#include "os/os.hpp"

namespace opdock::core {

FlushToZero::FlushToZero() : old_(os::flush_denormals()) {}

FlushToZero::~FlushToZero() { os::restore_float_mode(old_); }

Stream::Stream(std::shared_ptr<const StreamModel> model)
    : model_(std::move(model)),
      state_(*model_),
      next_(*model_),
      expected_(model_->outputs.size()),
      given_(model_->outputs.size()),
      work_(model_->work_bytes),
      controls_(model_->derived_end),
      is_derived_(model_->sized_count),
      bases_(model_->most_bases),
      operands_(model_->most_operands) {
  for (const Control& control : model_->controls)
    std::copy_n(control.first->data(), control.first->desc().bytes(),
                controls_.data() + control.offset);
}

void Stream::set_controls(std::span<const std::byte> values) {
  if (std::ranges::equal(values, controls())) return;
  std::ranges::copy(values, controls_.data());
  std::fill(is_derived_.begin(), is_derived_.end(), false);
  has_first_controls_ = std::ranges::all_of(model_->controls, [&](const Control& control) {
    return std::equal(&values[control.offset],
                      &values[control.offset] + control.first->desc().bytes(),
                      control.first->data());
  });
}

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
         " works in whole windows, or pads or cuts by the signal's length, so it must end on a "
         "multiple of ",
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
  if (settled != nullptr && has_first_controls_ && settled->give(state_)) return;
  reset();
  push_silence(model_->silence);
  if (settled == nullptr) return;
  settle(*this);
  if (has_first_controls_) settled->offer(state_);
}

void Stream::run(const Cursor& cursor, bool has_ended) {
  const FlushToZero flushing;
  try {
    do {
      if (cursor.caller != nullptr) cursor.caller->stop_if_cancelled();
      start_piece(cursor, has_ended);
      for (size_t i = 0; i < model_->stages.size(); ++i) {
        run_stage(i, state_.progress.done[i], cursor.caller);
        end_stage(i, has_ended);
      }
      end_piece(cursor);
    } while (state_.progress.pushed < cursor.first_frame + cursor.frames);
  } catch (const Error& error) {
    reset();
    if (error.code() == OD_CANCELLED) throw;
    throw Error(error.code(), text(error.what(), "; the stream has been reset"));
  } catch (...) {
    reset();
    throw;
  }
}

void Stream::start_piece(const Cursor& cursor, bool has_ended) {
  const StreamModel& model = *model_;
  const Progress& now = state_.progress;
  // With buffers, `expect` has worked out where the whole push leads.
  if (cursor.buffers == nullptr || cursor.frames > model.largest_push)
    next_.update(model,
                 std::min(cursor.first_frame + cursor.frames, now.pushed + model.largest_push),
                 has_ended);
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    const StreamPort& input = model.inputs[i];
    const auto own = [&](int64_t frames) { return frames / model.granule * input.frames; };
    const void* plain =
        cursor.buffers != nullptr && !has_ended ? cursor.buffers->inputs[i] : nullptr;
    for (const int ring : input.rings) {
      state_.from_plain(ring, now.written[ring], own(next_.pushed - now.pushed),
                        static_cast<const std::byte*>(plain), own(now.pushed - cursor.first_frame),
                        own(cursor.frames));
      state_.complete(ring, next_.written[ring], has_ended);
    }
  }
}

void Stream::run_stage(size_t index, int64_t done, const Context* caller) {
  while (done < next_.done[index])
    done += run_units(model_->stages[index], done, next_.done[index] - done, caller);
}

int64_t Stream::run_units(const Stage& stage, int64_t done, int64_t due, const Context* caller) {
  const SizedStage& size = stage.size_for(due);
  const int64_t units = std::min(due, size.units);
  if (size.prologue && !is_derived_[size.index]) derive(size);
  std::byte** base = bases_.data();
  *base++ = work_.data();
  for (const Source& source : stage.sources)
    *base++ = state_.frames(source.ring, done * source.stride + source.offset);
  for (const int cell : stage.cells) *base++ = state_.cell(cell);
  for (const Control& control : model_->controls) *base++ = controls_.data() + control.offset;
  for (const int64_t offset : size.derived) *base++ = controls_.data() + offset;
  std::byte* const* written = base;
  for (size_t i = 0; const auto& [ring, frames, history] : stage.sinks) {
    const int64_t staged = size.staged[i++];
    // Whole lines of a transient ring are as dense as a stage gives them.
    const Ring& own = model_->rings[ring];
    const bool fits = own.slots == size.units * frames &&
                      done * frames == state_.progress.written[ring] && own.is_transient;
    *base++ = staged != kNone && !fits
                  ? work_.data() + staged
                  : state_.frames(ring, done * frames - history) + history * own.step();
  }
  for (const int cell : stage.cells) *base++ = state_.cell(cell);
  size.plan.run(bases_.data(), operands_.data(), *model_->dispatcher, caller);
  for (size_t i = 0; i < stage.sinks.size(); ++i) {
    const Sink& sink = stage.sinks[i];
    if (size.staged[i] != kNone && written[i] == work_.data() + size.staged[i]) {
      state_.write(sink.ring, done * sink.frames, units * sink.frames, written[i],
                   size.units * sink.frames);
    } else {
      state_.repeat(sink.ring, written[i], units * sink.frames);
    }
  }
  return units;
}

void Stream::derive(const SizedStage& size) {
  std::byte** base = bases_.data();
  *base++ = work_.data();
  for (const Control& control : model_->controls) *base++ = controls_.data() + control.offset;
  for (const int64_t offset : size.derived) *base++ = controls_.data() + offset;
  size.prologue->run(bases_.data(), operands_.data(), *model_->dispatcher, nullptr);
  is_derived_[size.index] = true;
}

void Stream::end_stage(size_t index, bool has_ended) {
  for (const Sink& sink : model_->stages[index].sinks)
    state_.complete(sink.ring, next_.written[sink.ring], has_ended);
}

void Stream::end_piece(const Cursor& cursor) {
  for (size_t i = 0; cursor.buffers != nullptr && i < given_.size(); ++i) {
    const StreamPort& output = model_->outputs[i];
    auto* plain = static_cast<std::byte*>(cursor.buffers->outputs[i]);
    const int64_t first = state_.progress.emitted[i];
    const int64_t count = next_.emitted[i] - first;
    const int64_t zeros = std::clamp<int64_t>(-first, 0, count);
    if (zeros > 0) output.signal.clear_plain(zeros, plain, given_[i], expected_[i]);
    state_.to_plain(output.rings[0], first + zeros, count - zeros, plain, given_[i] + zeros,
                    expected_[i]);
    given_[i] += count;
  }
  std::swap(state_.progress, next_);
}

int64_t Stream::delay() const {
  const Progress& now = state_.progress;
  if (const StreamPort& first = model_->outputs[0]; model_->has_fixed_latency)
    return std::min(now.pushed - state_.silence, first.latency * model_->period / first.frames);
  next_.update(*model_, state_.silence, false);
  int64_t answered = INT64_MAX;
  for (size_t i = 0; i < now.emitted.size(); ++i) {
    const int64_t frames = now.emitted[i] - next_.emitted[i];
    answered = std::min(answered, frames * model_->period / model_->outputs[i].frames);
  }
  return std::max<int64_t>(now.pushed - state_.silence - answered, 0);
}

}  // namespace opdock::core
