// One signal on its way through a model. See od_stream_*.
#pragma once

#include "core/streams/push/state.hpp"

namespace opdock::core {

// While it lives, this thread takes denormal numbers for zeros. A decaying signal ends in those,
// and arithmetic on them can be a hundred times slower.
class FlushToZero {
 public:
  FlushToZero();
  FlushToZero(const FlushToZero&) = delete;
  FlushToZero& operator=(const FlushToZero&) = delete;
  ~FlushToZero();

 private:
  uint64_t old_;
};

class Stream {
 public:
  // The host's side of one push or flush.
  struct Buffers {
    std::span<const void* const> inputs;
    std::span<void* const> outputs;
    std::span<int64_t> output_frames;
  };

  explicit Stream(std::shared_ptr<const StreamModel> model);

  const StreamModel& model() const { return *model_; }
  const StreamState& state() const { return state_; }
  void set_state(StreamState state) { state_ = std::move(state); }
  std::span<const std::byte> controls() const {
    return {controls_.data(), static_cast<size_t>(model_->control_bytes)};
  }
  void set_controls(std::span<const std::byte> values);

  // What each output will get from that many frames, or with none from a flush. It holds until the
  // stream is next used.
  std::span<const int64_t> expect(std::optional<int64_t> frames);
  // With none it flushes.
  void push(std::optional<int64_t> frames, const Buffers& buffers, const Context* caller = nullptr);
  // The host may cancel it, which leaves the stream as it was. A long one allocates.
  void push_for(const Context& caller, std::optional<int64_t> frames, const Buffers& buffers);
  void push_silence(int64_t frames);
  void prime();
  void reset() { state_.reset(); }
  int64_t delay() const;

 private:
  friend class Crowd;

  // Where in the host's buffers one piece of a push lies. Without buffers, silence goes in and
  // nothing comes out.
  struct Cursor {
    const Buffers* buffers;
    int64_t first_frame;
    int64_t frames;
    const Context* caller;  // if its host may cancel
  };

  void check(const Buffers& buffers, int64_t frames) const;
  void run(const Cursor& cursor, bool has_ended);
  // The steps of that, for each piece up to the largest push.
  void start_piece(const Cursor& cursor, bool has_ended);
  void run_stage(size_t index, int64_t done, const Context* caller);
  void end_stage(size_t index, bool has_ended);
  void end_piece(const Cursor& cursor);
  // Gives how many units it has done, of those that are `due` after `done`.
  int64_t run_units(const Stage& stage, int64_t done, int64_t due, const Context* caller);
  void derive(const SizedStage& size);

  std::shared_ptr<const StreamModel> model_;
  StreamState state_;
  mutable Progress next_;
  std::vector<int64_t> expected_;
  std::vector<int64_t> given_;  // to each output, so far in this push
  AlignedBytes work_;
  AlignedBytes controls_;         // and what follows from them
  std::vector<bool> is_derived_;  // for each sized stage
  bool has_first_controls_ = true;
  std::vector<std::byte*> bases_;
  std::vector<od_operand> operands_;
};

}  // namespace opdock::core
