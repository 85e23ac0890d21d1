#include "simd/gemm/script.hpp"

#include "simd/gemm/panels.hpp"

namespace opdock::simd {
namespace {

// Beyond these the list of tiles grows long, and other drivers use the caches and threads better.
constexpr int64_t kMostThinPositions = 256;
constexpr int64_t kMostThinResults = 1 << 15;
constexpr int64_t kMostThinProducts = 1 << 22;

constexpr int64_t kFirstVector = 0;

bool stores_vectors(const Product& product, const Cut& cut) {
  return cut.width > 1 && product.y_filter.run() == product.y_filter.extent();
}

}  // namespace

std::optional<Cut> Cut::of(const DescView& weight, const DescView& y, int64_t rows, int64_t groups,
                           int64_t channels, int64_t filters) {
  const GemmTarget& target = gemm_target();
  const int64_t positions = y.elements() / filters;
  const int narrow = target.narrow_panels.lanes;
  if (y.dtype() != DType::kFloat32 || narrow < 4 || channels == 0 ||
      positions > kMostThinPositions || y.elements() > kMostThinResults ||
      weight.elements() > kMostThinProducts / positions ||
      weight.elements() / filters > common::kLongestPlainSum) {
    return std::nullopt;
  }
  if (filters / groups < narrow / 2 && channels / groups % narrow == 0)
    return Cut{&target.floats.dot, 1, true};
  const bool is_depthwise = groups > 1 && groups == channels && groups == filters;
  const int64_t together = is_depthwise ? filters : filters / groups;
  for (const MicroKernels<float>* kernels :
       is_depthwise ? std::array{&target.depthwise, &target.narrow_depthwise}
                    : std::array{&target.panels, &target.narrow_panels}) {
    if (together <= narrow && kernels->lanes > narrow) continue;
    for (int64_t width = panel_width(*kernels, together, rows); width > 0;
         width -= kernels->lanes) {
      if (kernels->most_rows[kernels->vectors_of(width)] > 0 &&
          (groups == 1 || together % width == 0))
        return Cut{kernels, width, is_depthwise};
    }
  }
  return std::nullopt;
}

double Cut::serial_ns(const Product& product, const od_machine& machine) const {
  const int64_t filters = product.y_filter.extent();
  const int64_t terms =
      width > 1 ? product.channels() : ceil_div(product.channels(), lanes_of(DType::kFloat32));
  double cycles =
      stores_vectors(product, *this) ? 0 : cost::kSpillCycles * product.y_filter.desc.elements();
  for (const Region& region : product.windows.regions) {
    cycles += tile_cycles(*kernels, region.positions.size(), kernels->vectors_of(width),
                          region.tap_count() * terms) *
              static_cast<double>(ceil_div(filters, width));
  }
  return std::max(cycles_ns(machine, cycles),
                  common::traffic_ns(machine, product.w_filter.desc.bytes())) +
         common::traffic_ns(machine, product.y_filter.desc.bytes());
}

Script::Script(const Signature& call, int x, const Product& product, const Cut& cut,
               Epilogue epilogue)
    : kernels_(*cut.kernels),
      x_(x),
      filters_(product.y_filter.extent()),
      plane_step_(product.windows.tap_step[0]),
      epilogue_(std::move(epilogue)),
      runs_(product, 0),
      x_rows_(product.positions()),
      y_rows_(x_rows_.size()) {
  epilogue_.prepare(call, Epilogue::Registers::kAll);
  for (int64_t first = 0; const Region& region : product.windows.regions) {
    region.positions.list(region.origin, {0, region.positions.size()}, &x_rows_[first],
                          &y_rows_[first]);
    first += region.positions.size();
  }
  // A panel of weights serves every position while it is in the cache.
  for (int64_t first = 0; first < filters_; first += cut.width)
    add_tiles(product, cut, {first, std::min(first + cut.width, filters_)});
}

void Script::add_tiles(const Product& product, const Cut& cut, Interval filters) {
  const int64_t vectors = kernels_.vectors_of(filters.size());
  if (kernels_.most_rows[vectors] == 0) {
    const int64_t middle = filters.begin + kernels_.usual_vectors * kernels_.lanes;
    add_tiles(product, cut, {filters.begin, middle});
    return add_tiles(product, cut, {middle, filters.end});
  }
  const bool spills = !stores_vectors(product, cut);
  Interval segments{std::ssize(segments_)};
  if (spills) list_segments(product.y_filter, filters, 0, 1, segments_);
  segments.end = std::ssize(segments_);
  for (int64_t first = 0; const Region& region : product.windows.regions) {
    const Sum sum = runs_.of(region);
    Tile tile{.terms = sum.terms,
              .a = product.x_channel(filters.begin / product.filters() * product.channels()),
              .a_rows = {x_rows_.data()},
              .b = region.origin.w + product.w_filter(filters.begin),
              .b_vectors = &kFirstVector,
              .y = product.y_filter(filters.begin),
              .y_rows = {y_rows_.data()},
              .first_column = filters.begin,
              .columns = spills ? vectors * kernels_.lanes : filters.size()};
    in_pieces(
        {first, first + region.positions.size()}, kernels_.most_rows[vectors], [&](Interval rows) {
          if (spills) {
            tile.y_rows = {.step = tile.columns};
            tile.y = -rows.begin * tile.columns;
          }
          entries_.push_back({sum.planes.count == 1 ? kernels_.of(rows.size(), vectors) : nullptr,
                              tile, rows, segments, sum.planes.count});
        });
    first += region.positions.size();
  }
}

inline void Script::multiply(const Entry& entry, const TileData<float>& data) const {
  if (entry.kernel != nullptr) [[likely]]
    return entry.kernel(entry.tile, data, entry.rows);
  multiply_sum(kernels_, entry.tile, {entry.planes, plane_step_.x, plane_step_.w}, data,
               entry.rows);
}

void Script::run(const Frame& frame) const {
  alignas(kCacheLine) float sums[kMostTileRows * kMostTileVectors * kMaxLanes];
  const TileData<float> data{frame.input<float>(x_), frame.input<float>(x_ + 1),
                             frame.output<float>(), epilogue_.finish<float>(frame)};
  for (const Entry& entry : entries_) {
    if (entry.segments.size() == 0) {
      multiply(entry, data);
      continue;
    }
    multiply(entry, {data.a, data.b, sums});
    const std::span segments =
        std::span(segments_).subspan(entry.segments.begin, entry.segments.size());
    in_place_.finish({entry.tile.columns, 0, {y_rows_.data()}, entry.rows, segments}, sums, data.y,
                     data.finish);
  }
  epilogue_.apply(frame, {data.y, {y_rows_.data()}, {0, std::ssize(y_rows_)}, {0, filters_}});
}

}  // namespace opdock::simd
