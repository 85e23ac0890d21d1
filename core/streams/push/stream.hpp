// One signal on its way through a model. See od_stream_*.
#pragma once

#include "core/streams/push/state.hpp"

struct od_stream {};

namespace opdock::core {

class Stream : public od_stream {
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
  void take_inputs(const Cursor& cursor);
  void run_stage(size_t index, const Context* caller);
  void give_outputs(const Buffers& buffers);

  std::shared_ptr<const StreamModel> model_;
  StreamState state_;
  mutable Progress next_;
  std::vector<int64_t> expected_;
  std::vector<int64_t> given_;  // to each output, so far in this push
  AlignedBytes work_;
  std::vector<std::byte*> bases_;
  std::vector<od_operand> operands_;
};

}  // namespace opdock::core
