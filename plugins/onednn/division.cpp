#include "onednn/division.hpp"

#include "common/openmp.hpp"

namespace opdock::onednn {
namespace {

// Making the stream and the memory objects, and oneDNN's own bookkeeping.
constexpr double kCallNs = 1500;

// Measured with oneDNN 2.6. A convolution by batches of products generates many kernels, and has
// tables for each position of a line.
constexpr double kCreatingNs = 100e3;
constexpr double kCreatingBatchedNs = 700e3;
constexpr double kCreatingNsPerPosition = 3e3;
constexpr int64_t kPrimitiveBytes = 32 << 10;
constexpr int64_t kBatchedBytes = 128 << 10;
constexpr int64_t kBytesPerPosition = 1 << 10;

// 0 for a primitive that has no such tables.
int64_t tabled_positions(const PrimitiveDesc& desc) {
  return is_named(desc, "brgconv") ? blocking_of(desc.dst_desc(0)).dims.back() : 0;
}

}  // namespace

bool is_named(const PrimitiveDesc& desc, std::string_view part) {
  return std::string_view(desc.impl_info_str()).find(part) != std::string_view::npos;
}

bool is_tuned(const PrimitiveDesc& desc) { return desc && !is_named(desc, "ref"); }

bool decline_if_brief(Query& query, double serial_ns) {
  // A call has up to three kinds of pieces, and other backends are seldom a fifth slower.
  constexpr double kLeastRepayingNs = 5 * 3 * kCreatingBatchedNs;
  if (query.expected_runs() != 1 || serial_ns / query.threads() >= kLeastRepayingNs) return false;
  query.decline("its sizes vary, and one run would not repay creating a primitive");
  return true;
}

std::optional<Division> Division::of(Pieces pieces, int threads, const Describe& describe) {
  const common::WithoutOpenMp one_thread;
  Division division;
  std::vector<const Piece*> examples;
  for (const Piece& piece : pieces) {
    const auto like =
        std::ranges::find_if(examples, [&](auto* other) { return piece.is_like(*other); });
    division.kind_of.push_back(like - examples.begin());
    if (like != examples.end()) continue;
    examples.push_back(&piece);
    if (!division.kinds.emplace_back(describe(piece))) return std::nullopt;
  }
  division.threads = static_cast<int>(std::min<size_t>(threads, pieces.size()));
  division.pieces = std::move(pieces);
  return division;
}

std::optional<Division> Division::first_of(std::vector<Pieces> ways, int threads,
                                           const Describe& describe) {
  for (Pieces& pieces : ways) {
    if (std::optional<Division> division = of(std::move(pieces), threads, describe))
      return division;
  }
  return std::nullopt;
}

Offer Division::offer(const od_machine& machine, double serial_ns) const {
  double all = 0;
  double most = 0;
  for (int thread = 0; thread < threads; ++thread) {
    double own = 0;
    for (auto [i, end] = share_of(thread); i < end; ++i) {
      own += static_cast<double>(element_count(pieces[i].boxes.back().shape));
    }
    all += own;
    most = std::max(most, own);
  }
  Offer made{.cost_ns = serial_ns * most / all + (threads > 1 ? machine.fork_ns : 0) +
                        kCallNs * static_cast<double>(ceil_div(std::ssize(pieces), threads))};
  for (const PrimitiveDesc& kind : kinds) {
    made.prepare_ns += (is_named(kind, "brg") ? kCreatingBatchedNs : kCreatingNs) +
                       kCreatingNsPerPosition * static_cast<double>(tabled_positions(kind));
  }
  return made;
}

int64_t Division::bytes() const {
  int64_t total = 0;
  for (const PrimitiveDesc& kind : kinds) {
    total += (is_named(kind, "brg") ? kBatchedBytes : kPrimitiveBytes) +
             kBytesPerPosition * tabled_positions(kind);
  }
  return total;
}

}  // namespace opdock::onednn
