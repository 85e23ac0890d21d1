// The memory of one stream's rings and cells, and how far it has come.
#pragma once

#include "core/streams/push/model.hpp"

namespace opdock::core {

// Zeroed, and so mapped, and aligned as a kernel's scratch must be.
class AlignedBytes {
 public:
  explicit AlignedBytes(int64_t bytes) : lines_(ceil_div(bytes, int64_t{sizeof(Line)}) + 1) {}
  std::byte* data() const { return const_cast<std::byte*>(lines_.front().bytes.data()); }

 private:
  struct alignas(64) Line {
    std::array<std::byte, 64> bytes{};
  };
  std::vector<Line> lines_;
};

// In a saved state, before the name of a control.
inline constexpr std::string_view kControlPrefix = "control.";

class StreamState {
 public:
  explicit StreamState(const StreamModel& model);

  // Gives each ring and cell its place, and the model its first state.
  static void lay_out(StreamModel& model);
  void reset() { start_from(model_->first_state, 0); }
  // `memory` is what some frames of silence have left.
  void start_from(std::span<const std::byte> memory, int64_t frames);
  std::span<const std::byte> memory() const { return {memory_.data(), model_->first_state.size()}; }

  // Where `frame` is, with those after it behind it. In a transient ring, `progress` is still that
  // of the last push.
  std::byte* frames(int ring, int64_t frame) const;
  // Makes the second copy of frames that have just been written.
  void repeat(int ring, const std::byte* written, int64_t count) const;
  // Between the ring and the first `count` of `room` frames in its dense layout.
  void write(int ring, int64_t frame, int64_t count, const std::byte* dense, int64_t room) const;
  void read(int ring, int64_t frame, int64_t count, std::byte* dense, int64_t room) const;
  // The same, with those from `first` on of a plain tensor of `total`. Null gives zeros.
  void from_plain(int ring, int64_t frame, int64_t count, const std::byte* plain, int64_t first,
                  int64_t total) const;
  void to_plain(int ring, int64_t frame, int64_t count, std::byte* plain, int64_t first,
                int64_t total) const;
  // Makes the padding that has become due, now that the ring has `written` frames.
  void complete(int ring, int64_t written, bool has_ended) const {
    if (has_ended || model_->rings[ring].border != Border::kConstant)
      make_borders(ring, written, has_ended);
  }
  std::byte* cell(int index) const { return memory_.data() + model_->cells[index].offset; }

  // See od_stream_state.
  Value to_map(Context& context) const;
  static StreamState from_map(Context& context, const StreamModel& model, const Value& map);

  Progress progress;
  int64_t silence = 0;  // how many of the frames pushed were prime's

 private:
  // Between a plain tensor and the cell.
  void move_cell(int index, std::byte* plain, bool is_into_state) const;
  void make_borders(int ring, int64_t written, bool has_ended) const;
  // `length` frames have been written.
  void pad(int ring, int64_t frame, int64_t count, int64_t length) const;

  const StreamModel* model_;
  AlignedBytes memory_;
};

inline std::byte* StreamState::frames(int ring, int64_t frame) const {
  const Ring& own = model_->rings[ring];
  const int64_t slot =
      own.is_transient ? frame - progress.written[ring] : (frame + own.capacity) % own.capacity;
  return memory_.data() + own.offset + slot * own.step();
}

}  // namespace opdock::core
