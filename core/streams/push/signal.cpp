#include "core/streams/push/signal.hpp"

namespace opdock::core {
namespace {

// Calls copy(offset among the frames, offset in the plain tensor, bytes) for each piece.
template <class Copy>
void for_each_piece(const Signal& signal, int64_t count, int64_t first, int64_t total,
                    const Copy& copy) {
  const int64_t rows = element_count(Ints(signal.shape).first(signal.axis));
  if (rows == 0 || count == 0) return;
  const int64_t piece = signal.frame_bytes() / rows;
  if (rows == 1 || total == 1) return copy(0, first * piece, count * rows * piece);
  const auto transpose = [&](auto bytes) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t i = 0; i < count; ++i)
        copy((i * rows + row) * bytes, (row * total + first + i) * bytes, bytes);
    }
  };
  // With its size known, the commonest piece is one move.
  piece == sizeof(float) ? transpose(std::integral_constant<int64_t, sizeof(float)>())
                         : transpose(piece);
}

}  // namespace

Layout Signal::by_frames() const {
  Layout layout = Layout::plain(static_cast<int>(shape.size()));
  std::rotate(layout.order.begin(), layout.order.begin() + axis, layout.order.begin() + axis + 1);
  return layout;
}

void Signal::from_plain(std::byte* frames, int64_t count, const std::byte* plain, int64_t first,
                        int64_t total) const {
  for_each_piece(*this, count, first, total, [&](int64_t own, int64_t other, auto bytes) {
    std::memcpy(frames + own, plain + other, bytes);
  });
}

void Signal::to_plain(const std::byte* frames, int64_t count, std::byte* plain, int64_t first,
                      int64_t total) const {
  for_each_piece(*this, count, first, total, [&](int64_t own, int64_t other, auto bytes) {
    std::memcpy(plain + other, frames + own, bytes);
  });
}

void Signal::clear_plain(int64_t count, std::byte* plain, int64_t first, int64_t total) const {
  for_each_piece(*this, count, first, total, [&](int64_t /*own*/, int64_t other, auto bytes) {
    std::memset(plain + other, 0, bytes);
  });
}

}  // namespace opdock::core
