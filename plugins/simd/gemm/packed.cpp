#include "simd/gemm/packed.hpp"

namespace opdock::simd {
namespace {

// Where the weights stay in the cache anyway, so few rows keep their inputs and results nearer.
constexpr int64_t kFewRows = 96;
// Where columns lie side by side, the row program waits for so many of them.
constexpr int64_t kProgramColumns = 384;
constexpr int kMostPairs = 32;

int64_t width_of_panels(const Product& product) {
  const int64_t block = product.w_filter.desc.block(product.w_filter.axis);
  return product.groups == 1
             ? block
             : std::min(block, panel_width(gemm_target().panels, product.filters()));
}

}  // namespace

Blocking::Blocking(const Product& product, const Prologue& prologue, const od_machine& machine,
                   double epilogue_ns) {
  const TileShapes& shapes = gemm_target().panels;
  const int64_t rows = product.positions();
  const int64_t width = width_of_panels(product);
  const int64_t panels = product.groups * ceil_div(product.filters(), width);
  double cycles = 0;
  int64_t terms = 0;
  for (const Region& region : product.windows.regions) {
    terms = std::max(terms, region.tap_count() * product.channels());
    const auto cycles_of = [&](int64_t columns) {
      return tile_cycles(shapes, region.positions.size(), shapes.vectors_of(columns),
                         region.tap_count() * product.channels());
    };
    const int64_t whole_panels = product.filters() / width;
    cycles += cost::kRegionCycles + product.groups * (whole_panels * cycles_of(width) +
                                                      cycles_of(product.filters() % width));
  }
  if (product.x_channel.run() < shapes.lanes / 2 && product.channels() >= shapes.lanes)
    cycles *= cost::kStridedChannelsSlowdown;
  cycles += product.scattered_cycles() * static_cast<double>(panels);
  if (prologue.exists()) staged_pitch = padded_pitch(terms + shapes.lanes);
  const double staging_ns =
      cycles_ns(machine, cost::kStagingCycles * rows * staged_pitch / shapes.lanes);
  const auto weight_bytes = static_cast<double>(product.w_filter.desc.bytes());
  const double shared_ns =
      std::max(cycles_ns(machine, cycles), common::traffic_ns(machine, weight_bytes)) +
      common::traffic_ns(machine, product.y_filter.desc.bytes()) + epilogue_ns;
  threads = std::min(common::threads_for(machine, shared_ns + staging_ns), 2 * kMostPairs);

  const int64_t row_bytes =
      std::max<int64_t>(prologue.exists() ? terms : product.channels(), 1) * kFloatBytes;
  const int64_t most_rows = 4 * weight_bytes <= machine.l2_bytes
                                ? kFewRows
                                : std::clamp(machine.l2_bytes / 2 / row_bytes, kFewRows, kMostRows);
  // With few blocks the threads share out the panels, and each reads all the rows; with a block for
  // each it is the other way round.
  const auto sharers = [&](int64_t count) {
    return std::max(1.0, threads / static_cast<double>(count));
  };
  const auto working_ns = [&](int64_t count) {
    const auto units = static_cast<double>(count * panels);
    return shared_ns * std::ceil(units / threads) / units + staging_ns * sharers(count) / threads;
  };
  const auto with_fetching_ns = [&](int64_t count) {
    return working_ns(count) + weight_bytes / sharers(count) / machine.memory_bytes_per_ns / 2 +
           common::traffic_ns(machine, static_cast<double>(rows * row_bytes)) * sharers(count) /
               threads;
  };
  blocks = ceil_div(rows, most_rows);
  const int64_t by_rows = std::min(ceil_div(blocks, threads) * threads, rows);
  if (blocks >= threads || with_fetching_ns(by_rows) < with_fetching_ns(blocks)) blocks = by_rows;
  threads = static_cast<int>(std::min<int64_t>(threads, blocks * panels));
  cost_ns = cost::kLayerCallNs + working_ns(blocks) + (threads > 1 ? machine.fork_ns : 0);
}

// One thread's share of a run.
class PackedGemm::Task {
 public:
  Task(const PackedGemm& gemm, const Frame& frame, float* staged)
      : gemm_(gemm), frame_(frame), staged_(staged) {}

  // Takes units from one end of the range, for as long as there are some. Only those in the middle
  // are counted in `taken`, since that is slow to share.
  void sweep(Interval units, int64_t step, bool is_alone, std::atomic<int64_t>& taken) {
    const int64_t own = is_alone ? units.size() : units.size() * 3 / 8;
    int64_t unit = step > 0 ? units.begin : units.end - 1;
    for (int64_t done = 0;
         done < own || taken.fetch_add(1, std::memory_order_relaxed) < units.size() - 2 * own;
         ++done, unit += step) {
      if (unit / panels_ != block_) enter(unit / panels_);
      const int64_t panel = unit % panels_;
      multiply(gemm_.panels_[panel], gemm_.panels_[(panel + step + panels_) % panels_]);
    }
    run_program();
  }

 private:
  // Calls visit(region, its rows in the block).
  template <class Visit>
  void for_each_region(const Visit& visit) const {
    for (size_t i = first_region_; gemm_.first_rows_[i] < rows_.end; ++i) {
      visit(i, Interval{std::max(gemm_.first_rows_[i], rows_.begin) - rows_.begin,
                        std::min(gemm_.first_rows_[i + 1], rows_.end) - rows_.begin});
    }
  }

  void enter(int64_t block) {
    run_program();
    block_ = block;
    const std::vector<int64_t>& firsts = gemm_.first_rows_;
    rows_ = Interval{0, firsts.back()}.share(block, gemm_.blocking_.blocks);
    first_region_ = std::ranges::upper_bound(firsts, rows_.begin) - firsts.begin() - 1;
    for_each_region([&](size_t i, Interval rows) {
      const Region& region = gemm_.regions_[i];
      const int64_t first = rows_.begin + rows.begin - firsts[i];
      region.positions.list(region.origin, {first, first + rows.size()}, &x_rows_[rows.begin],
                            &y_rows_[rows.begin]);
      if (gemm_.prologue_.exists()) stage(region, rows);
    });
  }

  void stage(const Region& region, Interval rows) const {
    const auto& [scale, shift, rectifies] = gemm_.prologue_;
    const int64_t pitch = gemm_.blocking_.staged_pitch;
    Staging staging{.rows = {&x_rows_[rows.begin], static_cast<size_t>(rows.size())},
                    .pitch = pitch,
                    .rectifies = rectifies};
    for (int64_t tap = 0; tap < region.tap_count(); ++tap) {
      const int64_t start =
          tap / region.taps[2] * gemm_.tap_step_[1].x + tap % region.taps[2] * gemm_.tap_step_[2].x;
      for (int64_t first = 0; const int64_t vector : gemm_.x_vectors_) {
        staging.x = data_.a + start + vector;
        staging.channels = gemm_.channels_ - first;
        staging.copy = staged_ + rows.begin * pitch + tap * gemm_.channels_ + first;
        staging.scale = frame_.input<float>(scale) + first;
        if (shift >= 0) staging.shift = frame_.input<float>(shift) + first;
        gemm_.target_.stage(staging);
        first += kernels_.lanes;
      }
    }
  }

  void multiply(const Panel& panel, const Panel& next_panel) {
    const Interval columns = panel.columns;
    Tile tile{.a = panel.x,
              .a_rows = {x_rows_.data()},
              .y_rows = {y_rows_.data()},
              .first_column = columns.begin,
              .columns = columns.size(),
              .pads = gemm_.pads_};
    if (gemm_.pads_) {
      tile.y_vectors = &gemm_.y_vectors_[kernels_.vectors_of(columns.begin)];
    } else {
      tile.y = columns.begin;
    }
    TileData<float> data = data_;
    if (gemm_.prologue_.exists()) {
      data.a = staged_;
      tile.a_rows = {.step = gemm_.blocking_.staged_pitch};
    }
    Prefetch next =
        weights_ahead(kernels_, columns.size(), rows_.size(), data.b + next_panel.weights);
    data.prefetch = &next_panel != &panel ? &next : nullptr;
    for_each_region([&](size_t i, Interval rows) {
      const Region& region = gemm_.regions_[i];
      const Sum sum = gemm_.runs_.of(region);
      tile.terms = sum.terms;
      tile.b = panel.weights + region.origin.w;
      multiply_sum(kernels_, tile, sum.planes, data, rows);
    });
    pending_ = pending_.size() == 0 ? columns
                                    : Interval{std::min(pending_.begin, columns.begin),
                                               std::max(pending_.end, columns.end)};
    if (!gemm_.epilogue_.wants_long_rows() || pending_.size() >= kProgramColumns) run_program();
  }

  void run_program() {
    if (pending_.size() == 0) return;
    gemm_.epilogue_.apply(
        frame_,
        {data_.y, {y_rows_.data()}, {0, rows_.size()}, std::exchange(pending_, {}), rows_.begin});
  }

  const PackedGemm& gemm_;
  const Frame& frame_;
  float* const staged_;
  const MicroKernels<float>& kernels_ = gemm_.target_.panels;
  const int64_t panels_ = std::ssize(gemm_.panels_);
  const TileData<float> data_{frame_.input<float>(gemm_.x_), frame_.input<float>(gemm_.x_ + 1),
                              frame_.output<float>(), gemm_.epilogue_.finish<float>(frame_)};
  int64_t block_ = -1;
  Interval rows_;
  size_t first_region_ = 0;
  Interval pending_;  // columns of the block that the program has yet to see
  std::array<int64_t, Blocking::kMostRows> x_rows_;
  std::array<int64_t, Blocking::kMostRows> y_rows_;
};

PackedGemm::PackedGemm(const Signature& call, int x, const Product& product,
                       const Prologue& prologue, Epilogue epilogue)
    : x_(x),
      prologue_(prologue),
      epilogue_(std::move(epilogue)),
      blocking_(product, prologue, call.machine(), epilogue_.serial_ns(call)),
      regions_(product.windows.regions),
      first_rows_{0},
      tap_step_(product.windows.tap_step),
      runs_(product, 0, true),
      channels_(product.channels()),
      pads_(product.y_filter.is_blocked()) {
  epilogue_.prepare(call, Epilogue::Registers::kAll);
  std::ranges::stable_sort(regions_, std::greater(),
                           [](const Region& region) { return region.positions.size(); });
  for (const Region& region : regions_)
    first_rows_.push_back(first_rows_.back() + region.positions.size());
  const int64_t width = width_of_panels(product);
  for (int64_t group = 0; group < product.groups; ++group) {
    const int64_t end = (group + 1) * product.filters();
    for (int64_t first = group * product.filters(); first < end; first += width) {
      panels_.push_back({{first, std::min(first + width, end)},
                         product.x_channel(group * channels_),
                         product.w_filter(first)});
    }
  }
  if (pads_) y_vectors_ = product.y_filter.vectors(target_.panels.lanes);
  if (!prologue.exists()) return;
  x_vectors_ = product.x_channel.vectors(target_.panels.lanes);
  runs_ = runs_.gathered();
}

int64_t PackedGemm::prepared_bytes() const {
  return runs_.bytes() +
         static_cast<int64_t>(std::span(regions_).size_bytes() +
                              std::span(y_vectors_).size_bytes() + std::span(panels_).size_bytes());
}

void PackedGemm::run(const Frame& frame) const {
  const int threads = blocking_.threads;
  const Interval units{0, blocking_.blocks * std::ssize(panels_)};
  std::array<std::atomic<int64_t>, kMostPairs> taken{};
  frame.parallel_for(threads, [&](int thread) {
    const int first = thread - thread % 2;
    const bool is_alone = first + 1 == threads;
    const Interval range{units.share(first, threads).begin,
                         units.share(is_alone ? first : first + 1, threads).end};
    Task task(*this, frame, frame.scratch<float>() + thread * staged_floats());
    task.sweep(range, thread == first ? 1 : -1, is_alone, taken[thread / 2]);
  });
}

}  // namespace opdock::simd
