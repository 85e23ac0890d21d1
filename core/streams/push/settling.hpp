// Bringing a model with recurrent or explicit state to its level in silence. All of it is safe for
// real time.
#pragma once

#include <atomic>

#include "core/streams/push/state.hpp"

namespace opdock::core {

class Stream;

// Pushes more silence until the state stands still. What never comes to rest, as a counter or a
// running sum, is not waited for. The stream has had the model's own silence, and nothing else.
void settle(Stream& stream);

// The first stream of a model to settle leaves its state here for the others.
class SettledState {
 public:
  explicit SettledState(size_t bytes) : memory_(bytes) {}

  // The silence behind it; none until it is there.
  std::optional<int64_t> frames() const;
  void offer(const StreamState& state);
  // False if it is not there yet.
  bool give(StreamState& state) const;

 private:
  static constexpr int64_t kAbsent = -1;
  static constexpr int64_t kBeingWritten = -2;

  std::atomic<int64_t> frames_{kAbsent};
  std::vector<std::byte> memory_;
};

}  // namespace opdock::core
