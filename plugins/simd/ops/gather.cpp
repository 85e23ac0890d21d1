// gather copies one slab, which is all of the other axes, for each index.
#include <cstring>

#include "simd/loops/copy.hpp"
#include "simd/micro/rows.hpp"
#include "simd/ops/indexing.hpp"

namespace opdock::simd {
namespace {

// Where a slab lies, in bytes.
struct Pick {
  int64_t to;
  int64_t from;
};

constexpr int64_t kBatch = 256;

template <class T>
void copy_picked(std::byte* to, const std::byte* from, std::span<const Pick> picks) {
  for (const Pick& pick : picks) std::memcpy(to + pick.to, from + pick.from, sizeof(T));
}

class Gather {
 public:
  static void query(Query& query) {
    offer_pass(query, 2.0 * query.output().bytes() + query.input(1).bytes(), 0, 0, [&] {
      return query.input(1).rank() == 1 ? query.input(0).layout()
                                        : Layout::plain(query.output().rank());
    });
  }

  explicit Gather(const Signature& call)
      : source_(call.input(0)),
        axis_(call.integer("axis")),
        size_(size_of(source_.dtype())),
        wide_indices_(call.input(1).dtype() == DType::kInt64) {
    const DescView indices = call.input(1);
    const View output = View::whole(call.output());
    Shape index_axes(indices.rank());
    std::iota(index_axes.begin(), index_axes.end(), axis_);
    const std::array views{output.select(index_axes), View::whole(indices)};
    for (const Nest& nest : cover(indices.shape(), views)) {
      const int64_t columns = std::min(nest.loop(0).count, batch_for(call));
      walks_.emplace_back(nest, RectangleSize{1, batch_for(call) / columns, columns});
    }

    Shape shape;
    Shape source_axes;
    Shape output_axes;
    for (int axis = 0; axis < source_.rank(); ++axis) {
      if (axis == axis_) continue;
      shape.push_back(source_.extent(axis));
      source_axes.push_back(axis);
      output_axes.push_back(axis < axis_ ? axis : axis + indices.rank() - 1);
    }
    slab_ = Copy(shape, output.select(output_axes), View::whole(source_).select(source_axes));
    single_elements_ = element_count(shape) == 1;
    padding_.zero_padding(call.output());

    const double bytes = static_cast<double>(slab_.footprint()) * indices.elements();
    threads_ = common::threads_for(call.machine(), common::traffic_ns(call.machine(), bytes) +
                                                       cost::kIndexNs * indices.elements());
    // Slabs that are strided across the output share its cache lines, as do their sources.
    slabs_interleave_ = slab_.footprint() > 4 * size_ * element_count(shape);
    shares_slabs_ = slab_.footprint() >= threads_ * kLargeSlab;
  }

  void run(const Frame& frame) const {
    share_out(frame, threads_, [&](Share share, int /*thread*/) {
      for (const Walk& walk : walks_) {
        walk.for_each_rectangle(shares_slabs_ ? Share{} : share, [&](const Rectangle& tile) {
          std::array<Pick, kBatch> picks;
          resolve(frame.input(1), walk, tile, picks.data());
          copy(frame, std::span(picks).first(tile.rows * tile.columns),
               shares_slabs_ ? share : Share{});
        });
      }
      padding_.run(frame.output(), nullptr, share);
    });
  }

 private:
  static constexpr int64_t kLargeSlab = 256 << 10;

  // Small enough that every thread gets a few.
  static int64_t batch_for(const Signature& call) {
    const int64_t batches = call.threads() == 1 ? 1 : 4 * call.threads();
    return std::clamp<int64_t>(call.input(1).elements() / batches, 1, kBatch);
  }

  void resolve(const std::byte* indices, const Walk& walk, const Rectangle& tile,
               Pick* picks) const {
    for (int64_t row = 0; row < tile.rows; ++row) {
      OperandOffsets at = tile.at;
      at.add(walk.row_strides(), row);
      for (int64_t column = 0; column < tile.columns; ++column, at.add(walk.column_strides())) {
        const int64_t position =
            read_position(indices + at[1], wide_indices_, axis_, source_.shape());
        *picks++ = {at[0], source_.offset(axis_, position) * size_};
      }
    }
  }

  void copy(const Frame& frame, std::span<const Pick> picks, Share share) const {
    std::byte* to = frame.output();
    const std::byte* from = frame.input(0);
    if (single_elements_) {
      return with_bits(size_, [&]<class T>(T) { copy_picked<T>(to, from, picks); });
    }
    share.for_each_band(slabs_interleave_ ? slab_.footprint() : 0, [&](Share band) {
      constexpr size_t kAhead = 4;
      for (size_t i = 0; i < picks.size(); ++i) {
        if (i + kAhead < picks.size()) __builtin_prefetch(from + picks[i + kAhead].from);
        slab_.run(to + picks[i].to, from + picks[i].from, band);
      }
    });
  }

  Desc source_;
  int axis_;
  int64_t size_;
  bool wide_indices_;
  std::vector<Walk> walks_;  // over the output and the indices
  Copy slab_;
  Copy padding_;
  int threads_ = 1;
  bool single_elements_ = false;
  bool slabs_interleave_ = false;
  bool shares_slabs_ = false;  // threads divide each slab, rather than the indices
};

}  // namespace

void add_gather_kernel(Registrar& registrar) { registrar.add_kernel<Gather>("gather", "tiles"); }

}  // namespace opdock::simd
