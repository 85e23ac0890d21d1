#include "core/streams/push/settling.hpp"

#include <cmath>

#include "core/eager/numbers.hpp"
#include "core/streams/push/stream.hpp"

namespace opdock::core {
namespace {

// The search ends at whichever comes first. The time is the dispatcher's estimate.
constexpr int64_t kMostSettlingPeriods = int64_t{1} << 18;
constexpr double kMostSettlingNs = 5e8;

int64_t longest_search(const StreamModel& model) {
  int64_t delays = 0;
  for (const Ring& ring : model.rings) delays += ring.before;
  const int64_t periods = std::max(kMostSettlingPeriods, 4 * delays);
  const double pushes = kMostSettlingNs / std::max(model.push_ns, 1.0);
  return static_cast<int64_t>(std::min(static_cast<double>(periods) * model.period,
                                       pushes * static_cast<double>(model.largest_push)));
}

// The elements of the cells, dealt out to a fixed number of sums, so that no copy is needed.
class Levels {
 public:
  Levels(const StreamModel& model, const StreamState& state) {
    for (int i = 0; i < std::ssize(model.cells); ++i) {
      const Cell& cell = model.cells[i];
      if (cell.parts.empty()) add(cell.first->desc(), state.cell(i));
      for (const Cell::Part& part : cell.parts) {
        const int64_t count = part.view->extent(model.rings[part.ring].signal.axis);
        add(*part.view, state.frames(part.ring, state.progress.written[part.ring] - count));
      }
    }
  }

  int count_moved(const Levels& earlier) const {
    int moved = 0;
    for (size_t i = 0; i < kCount; ++i)
      moved += std::abs(sums_[i] - earlier.sums_[i]) > rounding_[i] ? 1 : 0;
    return moved;
  }

 private:
  static constexpr size_t kCount = 256;

  void add(const Descriptor& desc, const std::byte* data) {
    const auto finite = [&](int64_t index) {
      const double number = number_at(desc.dtype(), data, index);
      return std::isfinite(number) ? number : 0;
    };
    const int64_t count = desc.elements();
    double largest = 0;
    for (int64_t i = 0; i < count; ++i) largest = std::max(largest, std::abs(finite(i)));
    for (int64_t i = 0; i < count; ++i, ++dealt_) {
      sums_[dealt_ % kCount] += finite(i);
      rounding_[dealt_ % kCount] += 2e-6 * largest + 1e-12;
    }
  }

  std::array<double, kCount> sums_{};
  std::array<double, kCount> rounding_{};
  size_t dealt_ = 0;
};

}  // namespace

// The silence doubles each time. If the state never stands still, the stream goes back to the first
// point at which the least of it had moved.
void settle(Stream& stream) {
  const StreamModel& model = stream.model();
  int64_t best = model.silence;
  try {
    Levels levels(model, stream.state());
    std::optional<int> fewest;
    for (int64_t frames = model.silence; !fewest || 2 * frames <= longest_search(model);) {
      const int64_t more = std::max(frames, model.period);
      stream.push_silence(more);
      frames += more;
      const Levels earlier = std::exchange(levels, Levels(model, stream.state()));
      const int moved = levels.count_moved(earlier);
      if (moved == 0) return;
      if (fewest && moved < *fewest) best = frames;
      fewest = std::min(moved, fewest.value_or(moved));
    }
  } catch (const Error& error) {
    // A model may take only so many frames.
    if (is_interruption(error)) throw;
  }
  if (stream.state().progress.pushed == best && best > model.silence) return;
  stream.reset();
  stream.push_silence(best);
}

std::optional<int64_t> SettledState::frames() const {
  const int64_t frames = frames_.load(std::memory_order_acquire);
  return frames >= 0 ? std::optional(frames) : std::nullopt;
}

void SettledState::offer(const StreamState& state) {
  if (int64_t absent = kAbsent; !frames_.compare_exchange_strong(absent, kBeingWritten)) return;
  std::ranges::copy(state.memory(), memory_.begin());
  frames_.store(state.progress.pushed, std::memory_order_release);
}

bool SettledState::give(StreamState& state) const {
  const std::optional<int64_t> silence = frames();
  if (silence) state.start_from(memory_, *silence);
  return silence.has_value();
}

}  // namespace opdock::core
