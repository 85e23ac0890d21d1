#include "simd/gemm/direct.hpp"

#include <hwy/cache_control.h>

namespace opdock::simd::linear {

// One thread's share of a run.
template <class T>
class Multiplier::Task {
 public:
  Task(const Multiplier& plan, const Frame& frame, int index)
      : plan_(plan),
        strategy_(plan.strategy_),
        data_{frame.input<T>(plan.roles_.x), frame.input<T>(plan.roles_.weight), frame.output<T>(),
              plan.roles_.bias >= 0 ? frame.input<T>(plan.roles_.bias) : nullptr},
        finish_{data_.y, plan.roles_.residual >= 0 ? frame.input<T>(plan.roles_.residual) : nullptr,
                plan.roles_.rectifies},
        scratch_(frame.scratch<T>() + index * plan.task_scratch_bytes_ / sizeof(T)),
        position_part_(index % strategy_.position_parts),
        filter_part_(index / strategy_.position_parts % strategy_.filter_parts),
        product_part_(index / strategy_.position_parts / strategy_.filter_parts) {}

  void run() {
    const int64_t groups = std::ssize(plan_.groups_);
    const Interval products =
        Interval{0, plan_.batch_.size() * groups}.share(product_part_, strategy_.product_parts);
    for (int64_t product = products.begin; product < products.end; ++product) {
      const Offsets base = plan_.batch_.at(product / groups);
      const Group& group = plan_.groups_[product % groups];
      const Interval columns =
          Interval{0, std::ssize(group.columns) - 1}.share(filter_part_, strategy_.filter_parts);
      for (int64_t first = columns.begin; first < columns.end; first += strategy_.cached_columns) {
        run_regions(group, base, {first, std::min(first + strategy_.cached_columns, columns.end)});
      }
    }
  }

 private:
  static constexpr int64_t kMaxLanes = kMaxVectorBytes / sizeof(T);

  void run_regions(const Group& group, const Offsets& base, Interval columns) {
    const int parts = strategy_.position_parts;
    for (size_t i = 0; i < plan_.windows_.regions.size(); ++i) {
      const Region& region = plan_.windows_.regions[i];
      if (strategy_.across[i]) {
        const Grid& vectors = plan_.vectors_[i];
        const Interval filters{group.columns[columns.begin].first_filter,
                               group.columns[columns.end].first_filter};
        const Interval mine = Interval{0, vectors.size()}.share(position_part_, parts);
        in_pieces(filters, strategy_.block_filters, [&](Interval rows) {
          multiply_across(group, base + region.origin, region, vectors, rows, mine);
        });
      } else {
        const Interval mine = Interval{0, region.positions.size()}.share(position_part_, parts);
        in_pieces(mine, strategy_.block_rows, [&](Interval rows) {
          multiply_down(group, base + region.origin, region, rows, columns);
        });
      }
    }
  }

  Terms terms_of(const Region& region, const std::vector<Term>& line, bool across) const {
    const auto term = [&](const Offsets& step) {
      return across ? Term{step.w, step.x} : Term{step.x, step.w};
    };
    return {.line = std::span(line).first(region.taps[2] * plan_.channels_),
            .lines = region.taps[1],
            .line_step = term(plan_.windows_.tap_step[1]),
            .planes = region.taps[0],
            .plane_step = term(plan_.windows_.tap_step[0]),
            .period = plan_.channels_,
            .adjacent = strategy_.adjacent};
  }

  // The rows are positions, and the lanes filters.
  void multiply_down(const Group& group, const Offsets& origin, const Region& region, Interval rows,
                     Interval columns) {
    const auto& tiles = *static_cast<const Tiles<T>*>(plan_.down_tiles_);
    region.positions.list(origin, rows, places_);
    for (int64_t r = 0; r < rows.size(); ++r) {
      sources_[r] = data_.x + places_[r].x;
      targets_[r] = data_.y + places_[r].y;
    }
    Terms terms = terms_of(region, group.down, false);
    if (strategy_.gather_pitch != 0) gather(terms, rows.size(), group.gathered);

    in_pieces(columns, tiles.shapes.columns_for(rows.size()), [&](Interval piece) {
      const Column* column = &group.columns[piece.begin];
      const T* weights[kMaxTileColumns];
      for (int64_t c = 0; c < piece.size(); ++c) weights[c] = data_.w + origin.w + column[c].w;
      multiply(tiles, terms, {weights, weights + piece.size()},
               {.sums = sums_,
                .width = piece.size() * tiles.shapes.lanes,
                .first_lane = piece.begin * tiles.shapes.lanes,
                .rows = {targets_, targets_ + rows.size()},
                .runs = {group.runs.data() + column[0].first_run,
                         group.runs.data() + column[piece.size()].first_run},
                .lane_bias = data_.bias});
    });
  }

  // The rows are filters, and the lanes positions. A line's last vector overlaps the one before.
  void multiply_across(const Group& group, const Offsets& origin, const Region& region,
                       const Grid& vectors, Interval rows, Interval columns) {
    const auto& tiles = *static_cast<const Tiles<T>*>(plan_.across_tiles_);
    const int64_t lanes = tiles.shapes.lanes;
    for (int64_t r = 0; r < rows.size(); ++r) {
      sources_[r] = data_.w + origin.w + group.filters[rows.begin + r].w;
      targets_[r] = data_.y + group.filters[rows.begin + r].y;
    }
    const Terms terms = terms_of(region, group.across, true);
    const T* bias = data_.bias == nullptr ? nullptr : data_.bias + group.first_filter + rows.begin;
    const int64_t per_line = vectors.inner().extent;
    const int64_t last_overlap = per_line * lanes - region.positions.inner().extent;
    int64_t in_line = columns.begin % per_line;

    in_pieces(columns, tiles.shapes.columns_for(rows.size()), [&](Interval piece) {
      vectors.list(origin, piece, places_);
      const T* inputs[kMaxTileColumns];
      Run runs[kMaxTileColumns];
      for (int64_t c = 0; c < piece.size(); ++c) {
        if (++in_line == per_line) in_line = 0;
        const int64_t overlap = in_line == 0 ? last_overlap : 0;
        inputs[c] = data_.x + places_[c].x - overlap;
        runs[c] = {c * lanes + overlap, lanes - overlap, places_[c].y, 0};
      }
      multiply(tiles, terms, {inputs, inputs + piece.size()},
               {.sums = sums_,
                .width = piece.size() * lanes,
                .first_lane = 0,
                .rows = {targets_, targets_ + rows.size()},
                .runs = {runs, runs + piece.size()},
                .row_bias = bias});
    });
  }

  // A long sum is taken in parts, so that each part of the columns is cached for all the rows, and
  // so that its error does not grow.
  void multiply(const Tiles<T>& tiles, const Terms& terms, std::span<const T* const> columns,
                const Results<T>& results) {
    const auto add = [&](const Terms& part, bool last) {
      in_pieces(
          {0, std::ssize(results.rows)}, tiles.shapes.max_rows[columns.size()], [&](Interval rows) {
            if (last && strategy_.prefetch_results) prefetch(results, rows);
            tiles.multiply[rows.size() - 1][columns.size() - 1](
                part, sources_ + rows.begin, columns.data(), sums_ + rows.begin * results.width);
          });
    };
    const int64_t length = std::ssize(terms.line);
    if (length <= strategy_.longest_line) {
      add(terms, true);
    } else {
      for (int64_t begin = 0; begin < length;) {
        const Terms part = part_of(terms, begin);
        begin += std::ssize(part.line);
        add(part, begin == length);
      }
    }
    tiles.store(results, finish_);
  }

  // Dot tiles take whole periods, or a part of one that starts on a vector.
  Terms part_of(Terms terms, int64_t begin) const {
    const int64_t left = std::ssize(terms.line) - begin;
    const int64_t longest = strategy_.longest_line;
    int64_t size = ceil_div(left, ceil_div(left, longest));
    if (strategy_.kind == TileKind::kDot && terms.period <= longest) {
      size = std::min(longest / terms.period * terms.period, left);
    } else if (strategy_.kind == TileKind::kDot) {
      const int64_t within = begin % terms.period;
      size = std::min(longest / kMaxLanes * kMaxLanes, terms.period - within);
      terms.adjacent = std::clamp<int64_t>(terms.adjacent - within, 0, size);
      terms.period = size;
    }
    terms.line = terms.line.subspan(begin, size);
    terms.continues = begin > 0;
    return terms;
  }

  // Lets the output's cache misses pass while a tile computes.
  static HWY_INLINE void prefetch(const Results<T>& results, Interval rows) {
    for (const Run& run : results.runs) {
      const int64_t last = run.target + run.count - 1;
      for (int64_t r = rows.begin; r < rows.end; r += run.count == 1 ? rows.size() : 1) {
        hwy::Prefetch(results.rows[r] + last);
      }
    }
  }

  // Copies the taps of each row to scratch, and points the rows and `terms` at the copies. Their
  // cache misses are then paid once and many at a time, rather than again for every few filters.
  void gather(Terms& terms, int64_t rows, const std::vector<Term>& gathered) {
    const int64_t run = strategy_.gather_run;
    for (int64_t r = 0; r < rows; ++r) {
      const T* source = sources_[r];
      T* copy = scratch_ + r * strategy_.gather_pitch;
      sources_[r] = copy;
      for (int64_t plane = 0; plane < terms.planes; ++plane) {
        for (int64_t line = 0; line < terms.lines; ++line) {
          const T* start = source + plane * terms.plane_step.row + line * terms.line_step.row;
          // Copying alone would keep too few misses in flight when a line holds several taps.
          for (size_t k = 0; run > 1 && k < terms.line.size(); k += run) {
            hwy::Prefetch(start + terms.line[k].row);
          }
          for (const Term& term : terms.line) *copy++ = start[term.row];
        }
      }
    }
    terms.line = std::span(gathered).first(terms.line.size());
    terms.line_step.row = std::ssize(terms.line);
    terms.plane_step.row = terms.lines * terms.line_step.row;
  }

  const Multiplier& plan_;
  const Strategy& strategy_;
  const Operands<T> data_;
  const Finish<T> finish_;
  T* const scratch_;
  const int position_part_;
  const int filter_part_;
  const int product_part_;

  Offsets places_[kBlockRows];
  const T* sources_[kBlockRows];
  T* targets_[kBlockRows];
  // A block of several rows has at most half the columns of the widest tile.
  alignas(kCacheLine) T sums_[kBlockRows * kMaxTileColumns / 2 * kMaxLanes];
};

Multiplier::Multiplier(const Product& product, const Signature& call)
    : roles_(call),
      dtype_(product.dtype()),
      strategy_(choose_strategy(product, call.machine())),
      batch_(product.batch),
      windows_(product.windows),
      vectors_(windows_.regions.size()),
      groups_(product.groups),
      channels_(product.channels()),
      task_scratch_bytes_(strategy_.block_rows * strategy_.gather_pitch * size_of(dtype_)) {
  const auto find_tiles = [&](TileKind kind) -> const void* {
    if (dtype_ == DType::kFloat32) return &tiles_of<float>(kind);
    return &tiles_of<double>(kind);
  };
  down_tiles_ = find_tiles(strategy_.kind);
  across_tiles_ = find_tiles(TileKind::kOuter);
  const int lanes = lanes_of(dtype_);
  for (size_t i = 0; i < vectors_.size(); ++i) {
    if (strategy_.across[i]) vectors_[i] = windows_.regions[i].positions.in_vectors(lanes);
  }
  for (int64_t index = 0; index < product.groups; ++index) {
    Group& group = groups_[index];
    group.first_filter = index * product.filters();
    list_terms(product, index, group);
    list_columns(product, strategy_.kind == TileKind::kOuter ? lanes : 1, group);
  }
}

int64_t Multiplier::prepared_bytes() const {
  const auto bytes_of = [](const auto&... tables) {
    return (std::span(tables).size_bytes() + ...);
  };
  size_t bytes = bytes_of(windows_.regions, vectors_, groups_);
  for (const Group& group : groups_) {
    bytes += bytes_of(group.down, group.gathered, group.across, group.columns, group.runs,
                      group.filters);
  }
  return static_cast<int64_t>(bytes);
}

void Multiplier::list_terms(const Product& product, int64_t index, Group& group) const {
  int64_t taps = 0;
  for (const Region& region : windows_.regions) taps = std::max(taps, region.taps[2]);
  const bool any_across = std::ranges::find(strategy_.across, true) != strategy_.across.end();
  const int64_t first_channel = product.is_transposed ? index * channels_ : 0;
  for (int64_t tap = 0; tap < taps; ++tap) {
    const Offsets start = windows_.tap_step[2] * tap;
    for (int64_t channel = 0; channel < channels_; ++channel) {
      const int64_t x = start.x + product.x_channel(index * channels_ + channel);
      const int64_t w = start.w + product.w_channel(first_channel + channel);
      if (strategy_.gather_pitch != 0) group.gathered.push_back({std::ssize(group.down), w});
      if (any_across) group.across.push_back({w, x});
      group.down.push_back({x, w});
    }
  }
}

// A vector of weights may hold other groups' filters, or repeat some. Its runs leave those out.
void Multiplier::list_columns(const Product& product, int lanes, Group& group) const {
  int64_t start = -lanes;
  for (int64_t i = 0; i < product.filters(); ++i) {
    const int64_t filter = group.first_filter + i;
    const int64_t weight = product.is_transposed ? i : filter;
    const int64_t y = product.y_filter(filter);
    group.filters.push_back({.w = product.w_filter(weight), .y = y});
    const bool fresh = weight >= start + lanes;
    if (fresh) {
      start = product.w_filter.is_blocked() ? weight / lanes * lanes
                                            : std::min(weight, product.w_filter.extent() - lanes);
      group.columns.push_back({product.w_filter(start), i, std::ssize(group.runs)});
    }
    if (fresh || group.runs.back().target + group.runs.back().count != y) {
      const int64_t lane = (std::ssize(group.columns) - 1) * lanes + weight - start;
      group.runs.push_back({lane, 0, y, filter});
    }
    ++group.runs.back().count;
  }
  group.columns.push_back({0, product.filters(), std::ssize(group.runs)});
}

template <class T>
void Multiplier::run_as(const Frame& frame) const {
  frame.parallel_for(strategy_.tasks(), [&](int index) { Task<T>(*this, frame, index).run(); });
}

void Multiplier::run(const Frame& frame) const {
  dtype_ == DType::kFloat32 ? run_as<float>(frame) : run_as<double>(frame);
}

}  // namespace opdock::simd::linear
