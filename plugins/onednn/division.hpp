// A call's pieces with their primitives described, and what they cost.
#pragma once

#include <functional>

#include "onednn/pieces.hpp"
#include "opdock/cpp/kernel.hpp"

namespace opdock::onednn {

// Among the operands of a product.
inline constexpr size_t kWeights = 1;
inline constexpr size_t kBias = 2;

// Whether there is an implementation, other than the reference ones: they are hundreds of times
// slower than the rest.
bool is_tuned(const PrimitiveDesc& desc);
bool is_named(const PrimitiveDesc& desc, std::string_view part);

// Declines, and returns true, if the call will run once and takes less than creating a primitive
// could repay. Even describing one would then be a loss.
bool decline_if_brief(Query& query, double serial_ns);

class Division {
 public:
  // Empty if oneDNN has no primitive for the piece that will do.
  using Describe = std::function<PrimitiveDesc(const Piece& piece)>;

  // None unless every piece has a primitive.
  static std::optional<Division> of(Pieces pieces, int threads, const Describe& describe);
  // The first of those ways that works.
  static std::optional<Division> first_of(std::vector<Pieces> ways, int threads,
                                          const Describe& describe);

  // With its two costs, for work that takes one thread `serial_ns`.
  Offer offer(const od_machine& machine, double serial_ns) const;
  // About what the primitives hold.
  int64_t bytes() const;

  // The indices of a thread's pieces: from the first up to the second.
  std::pair<size_t, size_t> share_of(int thread) const {
    return {pieces.size() * thread / threads, pieces.size() * (thread + 1) / threads};
  }

  Pieces pieces;
  std::vector<PrimitiveDesc> kinds;
  std::vector<size_t> kind_of;  // each piece
  int threads = 1;
};

}  // namespace opdock::onednn
