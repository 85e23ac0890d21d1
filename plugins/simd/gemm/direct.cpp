#include "simd/gemm/direct.hpp"

namespace opdock::simd {

// One thread's share of a run.
template <class T>
class DirectGemm::Task {
 public:
  Task(const DirectGemm& gemm, const Frame& frame, int index)
      : gemm_(gemm),
        frame_(frame),
        scratch_(frame.scratch<T>() + index * gemm.task_scratch_bytes_ / sizeof(T)),
        position_part_(index % strategy_.position_parts),
        filter_part_(index / strategy_.position_parts % strategy_.filter_parts),
        product_part_(index / strategy_.position_parts / strategy_.filter_parts) {}

  void run() {
    const int64_t groups = std::ssize(gemm_.groups_);
    const Interval products =
        Interval{0, gemm_.batch_.size() * groups}.share(product_part_, strategy_.product_parts);
    for (int64_t product = products.begin; product < products.end; ++product) {
      const Offsets base = gemm_.batch_.at(product / groups);
      const Group& group = gemm_.groups_[product % groups];
      const Interval columns =
          Interval{0, std::ssize(group.w_columns)}.share(filter_part_, strategy_.filter_parts);
      for (int64_t first = columns.begin; first < columns.end; first += strategy_.cached_columns) {
        run_regions(group, base, {first, std::min(first + strategy_.cached_columns, columns.end)});
      }
    }
  }

 private:
  static constexpr int64_t kMostColumns = 4;

  void run_regions(const Group& group, const Offsets& base, Interval columns) {
    const int parts = strategy_.position_parts;
    const Interval filters{group.columns[columns.begin].first_filter,
                           group.columns[columns.end].first_filter};
    for (size_t i = 0; i < gemm_.regions_.size(); ++i) {
      const Region& region = gemm_.regions_[i];
      if (strategy_.across[i]) {
        const Grid& vectors = gemm_.vectors_[i];
        const Interval mine = Interval{0, vectors.size()}.share(position_part_, parts);
        in_pieces(filters, strategy_.block_filters, [&](Interval rows) {
          multiply_across(group, base + region.origin, region, vectors, rows, mine);
        });
      } else {
        const Interval mine = Interval{0, region.positions.size()}.share(position_part_, parts);
        in_pieces(mine, strategy_.block_rows, [&](Interval rows) {
          multiply_down(group, base + region.origin, region, rows, columns);
          run_program(group, {y_rows_}, {0, rows.size()}, filters);
        });
      }
    }
  }

  // The rows are positions, and the lanes filters.
  void multiply_down(const Group& group, const Offsets& origin, const Region& region, Interval rows,
                     Interval columns) {
    const MicroKernels<T>& kernels = strategy_.dots ? kernels_.dot : kernels_.outer;
    region.positions.list(origin, rows, x_rows_, y_rows_);
    const bool gathers = strategy_.gather_pitch != 0;
    if (gathers) gather(group.down.of(region), rows.size());
    const Sum sum = (gathers ? group.gathered : group.down).of(region);
    Tile tile{.a_rows = gathers ? Spacing{.step = strategy_.gather_pitch} : Spacing{x_rows_},
              .b = origin.w};
    in_pieces(columns, kernels.vectors_for(rows.size()), [&](Interval piece) {
      tile.b_vectors = &group.w_columns[piece.begin];
      const Segment* segments = group.segments.data();
      multiply(kernels, tile, sum, gathers ? scratch_ : x_, w_,
               {.width = piece.size() * kernels.lanes,
                .first_lane = piece.begin * kernels.lanes,
                .y_rows = {y_rows_},
                .rows = {0, rows.size()},
                .segments = {segments + group.columns[piece.begin].first_segment,
                             segments + group.columns[piece.end].first_segment}});
    });
  }

  // The rows are filters, and the lanes positions. A line's last vector overlaps the one before.
  void multiply_across(const Group& group, const Offsets& origin, const Region& region,
                       const Grid& vectors, Interval rows, Interval columns) {
    const int64_t lanes = kernels_.outer.lanes;
    const Sum sum = group.across.of(region);
    const Tile tile{.a = origin.w, .a_rows = {&group.w_filters[rows.begin]}, .b_vectors = x_rows_};
    const int64_t per_line = vectors.inner().extent;
    const int64_t last_overlap = per_line * lanes - region.positions.inner().extent;
    int64_t in_line = columns.begin % per_line;
    Interval pending;  // results side by side, which the program has yet to see
    const auto flush = [&] { run_program(group, {.step = 1}, pending, rows); };

    in_pieces(columns, kernels_.outer.vectors_for(rows.size()), [&](Interval piece) {
      vectors.list(origin, piece, x_rows_, y_rows_);
      Segment segments[kMostColumns];
      for (int64_t c = 0; c < piece.size(); ++c) {
        if (++in_line == per_line) in_line = 0;
        const int64_t overlap = in_line == 0 ? last_overlap : 0;
        x_rows_[c] -= overlap;
        segments[c] = {c * lanes + overlap, lanes - overlap, y_rows_[c], 0};
      }
      const std::span stored(segments, piece.size());
      multiply(kernels_.outer, tile, sum, w_, x_,
               {.width = piece.size() * lanes,
                .first_lane = 0,
                .y_rows = {&group.y_filters[rows.begin]},
                .rows = {0, rows.size()},
                .segments = stored,
                .first_transposed = group.first_filter + rows.begin});
      for (const Segment& segment : stored) {
        if (segment.y != pending.end || pending.size() >= kLongestRun) {
          flush();
          pending = {segment.y, segment.y};
        }
        pending.end += segment.count;
      }
    });
    flush();
  }

  void multiply(const MicroKernels<T>& kernels, Tile tile, const Sum& sum, const T* a, const T* b,
                const Spill& spill) {
    if (strategy_.prefetch_results) prefetch(spill);
    tile.y_rows = {.step = spill.width};
    tile.columns = spill.width;
    tile.terms = sum.terms;
    multiply_sum(kernels, tile, sum.planes, {a, b, sums_}, spill.rows, strategy_.longest_part);
    kernels_.finish(spill, sums_, y_, finish_);
  }

  // Lets the output's cache misses pass while the tiles compute.
  [[gnu::always_inline]] void prefetch(const Spill& spill) const {
    for (const Segment& segment : spill.segments) {
      for (int64_t r = 0; r < spill.rows.end; r += segment.count == 1 ? kMostTileRows : 1)
        __builtin_prefetch(y_ + spill.y_rows[r] + segment.y + segment.count - 1, 1);
    }
  }

  void run_program(const Group& group, Spacing rows, Interval range, Interval filters) const {
    if constexpr (std::is_same_v<T, float>) {
      if (range.size() == 0) return;
      gemm_.epilogue_.apply(
          frame_, {y_,
                   rows,
                   range,
                   {group.first_filter + filters.begin, group.first_filter + filters.end}});
    }
  }

  // Copies the taps of each row to scratch. Their cache misses are then paid once and many at a
  // time, rather than again for every few filters.
  void gather(const Sum& sum, int64_t rows) {
    const Terms& terms = sum.terms;
    for (int64_t r = 0; r < rows; ++r) {
      T* copy = scratch_ + r * strategy_.gather_pitch;
      for (int64_t line = 0; line < sum.planes.count * terms.lines; ++line) {
        const T* start = x_ + x_rows_[r] + line / terms.lines * sum.planes.a_step +
                         line % terms.lines * terms.a_line;
        const Run* run = terms.runs;
        for (int64_t left = terms.count; left > 0; left -= run->count, ++run) {
          for (int64_t i = 0; i < std::min(left, run->count); ++i)
            *copy++ = start[run->a + i * terms.a_step];
        }
      }
    }
  }

  const DirectGemm& gemm_;
  const Frame& frame_;
  const Strategy& strategy_ = gemm_.strategy_;
  const InPlaceKernels<T>& kernels_ = gemm_.target_.template in_place<T>();
  const T* const x_ = frame_.input<T>(gemm_.x_);
  const T* const w_ = frame_.input<T>(gemm_.x_ + 1);
  T* const y_ = frame_.output<T>();
  const Finish<T> finish_ = gemm_.epilogue_.template finish<T>(frame_);
  T* const scratch_;
  const int position_part_;
  const int filter_part_;
  const int product_part_;

  int64_t x_rows_[kBlockRows];
  int64_t y_rows_[kBlockRows];
  alignas(kCacheLine) T sums_[kBlockRows * kMostColumns * kMostVectorBytes / sizeof(T)];
};

DirectGemm::DirectGemm(const Signature& call, int x, const Product& product, Epilogue epilogue)
    : x_(x),
      dtype_(product.dtype()),
      epilogue_(std::move(epilogue)),
      strategy_(choose_strategy(product, call.machine(), epilogue_.serial_ns(call))),
      batch_(product.batch),
      regions_(product.windows.regions),
      vectors_(regions_.size()),
      groups_(product.groups),
      task_scratch_bytes_(strategy_.block_rows * strategy_.gather_pitch * size_of(dtype_)) {
  epilogue_.prepare(call, Epilogue::Registers::kAll);
  const int lanes = lanes_of(dtype_);
  for (size_t i = 0; i < vectors_.size(); ++i) {
    if (strategy_.across[i]) vectors_[i] = regions_[i].positions.in_vectors(lanes);
  }
  for (int64_t index = 0; index < product.groups; ++index) {
    Group& group = groups_[index];
    group.first_filter = index * product.filters();
    group.down = Runs(product, index);
    if (strategy_.gather_pitch != 0) group.gathered = group.down.gathered();
    if (std::ranges::count(strategy_.across, true) > 0) group.across = group.down.transposed();
    list_columns(product, strategy_.dots ? 1 : lanes, group);
  }
}

int64_t DirectGemm::prepared_bytes() const {
  const auto bytes_of = [](const auto&... tables) {
    return static_cast<int64_t>((std::span(tables).size_bytes() + ...));
  };
  int64_t bytes = bytes_of(regions_, vectors_, groups_);
  for (const Group& group : groups_) {
    bytes +=
        group.down.bytes() + group.gathered.bytes() + group.across.bytes() +
        bytes_of(group.columns, group.w_columns, group.segments, group.w_filters, group.y_filters);
  }
  return bytes;
}

// A vector of weights may hold other groups' filters, or repeat some. Its segments leave those out.
void DirectGemm::list_columns(const Product& product, int lanes, Group& group) {
  const int64_t first_weight = product.is_transposed ? 0 : group.first_filter;
  for (int64_t i = 0; i < product.filters();) {
    const int64_t weight = first_weight + i;
    const int64_t start = product.w_filter.is_blocked()
                              ? weight / lanes * lanes
                              : std::min(weight, product.w_filter.extent() - lanes);
    const int64_t end = std::min(start + lanes - first_weight, product.filters());
    group.columns.push_back({i, std::ssize(group.segments)});
    list_segments(product.y_filter, {group.first_filter + i, group.first_filter + end},
                  std::ssize(group.w_columns) * lanes + weight - start, lanes, group.segments);
    group.w_columns.push_back(product.w_filter(start));
    for (; i < end; ++i) {
      group.w_filters.push_back(product.w_filter(first_weight + i));
      group.y_filters.push_back(product.y_filter(group.first_filter + i));
    }
  }
  group.columns.push_back({product.filters(), std::ssize(group.segments)});
}

void DirectGemm::run(const Frame& frame) const {
  frame.parallel_for(strategy_.tasks(), [&](int index) {
    dtype_ == DType::kFloat32 ? Task<float>(*this, frame, index).run()
                              : Task<double>(*this, frame, index).run();
  });
}

}  // namespace opdock::simd
