#include "simd/ops/matmul/panels.hpp"

#include "common/cost.hpp"
#include "simd/gemm/windows.hpp"

namespace opdock::simd::linear {
namespace {

// Measured on one core, in the cycles of cycles_ns.
constexpr double kTileCycles = 20;
constexpr double kPackCyclesPerFloat = 0.05;
constexpr int64_t kLongestSum = 1024;

// Of `count` things in `parts` nearly equal pieces.
int64_t start_of(int64_t part, int64_t parts, int64_t count) { return count * part / parts; }

// Of the fewest equal pieces that are no larger than `most`.
int64_t piece_size(int64_t count, int64_t most) { return ceil_div(count, ceil_div(count, most)); }

double serial_ns(const Signature& call) {
  const PanelTiles& tiles = panel_tiles();
  const int64_t rows = call.output().extent(0);
  const int64_t columns = call.output().extent(1);
  const auto terms = static_cast<double>(call.input(0).extent(1));
  const double vector_cycles = std::max(static_cast<double>(tiles.lanes) / 16, 0.5);
  const double cycles =
      terms * vector_cycles * rows * ceil_div(columns, tiles.lanes) +
      kTileCycles * ceil_div(rows, PanelTiles::kRows) * ceil_div(columns, tiles.width) +
      kPackCyclesPerFloat * terms * columns;
  // Neither packing nor storing overlaps with the arithmetic.
  const auto bytes = static_cast<double>(call.input(1).bytes() + call.output().bytes());
  return cycles_ns(call.machine(), cycles) + common::traffic_ns(call.machine(), bytes);
}

}  // namespace

void PanelMatmul::query(Query& query) {
  const DescView a = query.input(0);
  const DescView b = query.input(1);
  if (a.dtype() != DType::kFloat32 || a.rank() != 2 || b.rank() != 2 || a.extent(1) == 0) {
    return query.decline("it takes two float32 matrices that are not empty");
  }
  if (a.extent(0) < 2 * PanelTiles::kRows || b.extent(1) < panel_tiles().lanes) {
    return query.decline("the result is too narrow to pay for packing");
  }
  const Desc y = or_plain(query.output(), kNoAxis);
  query.offer({.cost_ns = common::threaded_ns(query.machine(), serial_ns(query)),
               .flags = OD_OFFER_REAL_TIME,
               .inputs = {or_plain(a, kNoAxis), or_plain(b, kNoAxis)},
               .outputs = {y.stride(1) == 1 ? y : Desc::plain(y)}});
}

PanelMatmul::PanelMatmul(const Signature& call)
    : rows_(call.output().extent(0)),
      columns_(call.output().extent(1)),
      terms_(call.input(0).extent(1)),
      a_{call.input(0).stride(0), call.input(0).stride(1)},
      b_{call.input(1).stride(0), call.input(1).stride(1)},
      y_row_step_(call.output().stride(0)),
      copies_a_(std::abs(a_.column) > kStripRows),
      copy_a_({kSize, {kStripRows * kSize, kSize}, {a_.column * kSize, a_.row * kSize}}),
      copy_b_({kSize, {tiles_.width * kSize, kSize}, {b_.row * kSize, b_.column * kSize}}),
      block_terms_(piece_size(terms_, copies_a_ ? kLongestSum / 4 : kLongestSum)) {
  const int64_t panels = ceil_div(columns_, tiles_.width);
  const int threads = common::threads_for(call.machine(), serial_ns(call));
  // Threads that share columns each pack them, and those that share rows each read them. Either
  // way, a thread takes whole rows of a dense layer's weights, and then updates the same ones.
  const bool is_gradient = std::abs(a_.column) > std::abs(a_.row);
  const bool cuts_rows = rows_ > columns_ || (is_gradient && rows_ >= threads * 2 * kStripRows);
  if (cuts_rows) row_parts_ = static_cast<int>(std::min<int64_t>(threads, rows_));
  column_parts_ = static_cast<int>(std::min<int64_t>(threads / row_parts_, panels));
  if (!cuts_rows) row_parts_ = threads / column_parts_;
  const int64_t room = call.machine().l2_bytes / 2 / (block_terms_ * tiles_.width * kSize);
  block_panels_ = piece_size(ceil_div(panels, column_parts_), std::max<int64_t>(room, 1));
}

void PanelMatmul::run(const Frame& frame) const {
  frame.parallel_for(row_parts_ * column_parts_, [&](int task) {
    float* scratch = frame.scratch<float>() + task * task_floats();
    const int64_t first_row = start_of(task % row_parts_, row_parts_, rows_);
    const int64_t rows = start_of(task % row_parts_ + 1, row_parts_, rows_) - first_row;
    const auto column_of = [&](int part) {
      const int64_t panel = start_of(part, column_parts_, ceil_div(columns_, tiles_.width));
      return std::min(panel * tiles_.width, columns_);
    };
    const int64_t end = column_of(task / row_parts_ + 1);
    const int64_t block_columns = block_panels_ * tiles_.width;
    for (int64_t column = column_of(task / row_parts_); column < end; column += block_columns) {
      for (int64_t term = 0; term < terms_ && rows > 0; term += block_terms_) {
        const Block block{column, std::min(block_columns, end - column), term,
                          std::min(block_terms_, terms_ - term)};
        pack(frame.input<float>(1), block, scratch);
        multiply(frame, block, first_row, rows, scratch);
      }
    }
  });
}

void PanelMatmul::pack(const float* b, const Block& block, float* panels) const {
  for (int64_t column = 0; column < block.columns; column += tiles_.width) {
    float* panel = panels + column * block.terms;
    const int64_t columns = std::min(tiles_.width, block.columns - column);
    // The spare lanes are never stored, but what is left in them might be slow to multiply.
    if (columns % tiles_.lanes != 0) std::fill_n(panel, block.terms * tiles_.width, 0.0F);
    const float* source = b + block.first_term * b_.row + (block.first_column + column) * b_.column;
    copy_b_(reinterpret_cast<std::byte*>(panel), reinterpret_cast<const std::byte*>(source),
            block.terms, columns);
  }
}

void PanelMatmul::multiply(const Frame& frame, const Block& block, int64_t first_row, int64_t rows,
                           float* scratch) const {
  PanelJob job{};
  job.a_row_step = copies_a_ ? 1 : a_.row;
  job.a_term_step = copies_a_ ? kStripRows : a_.column;
  job.terms = block.terms;
  job.y_row_step = y_row_step_;
  job.continues = block.first_term > 0;
  for (int64_t top = first_row; top < first_row + rows; top += kStripRows) {
    const int64_t height = std::min(kStripRows, first_row + rows - top);
    const float* strip = frame.input<float>(0) + top * a_.row + block.first_term * a_.column;
    if (copies_a_) {
      float* copy = scratch + panel_floats();
      copy_a_(reinterpret_cast<std::byte*>(copy), reinterpret_cast<const std::byte*>(strip),
              block.terms, height);
      strip = copy;
    }
    const int64_t tile_rows = piece_size(height, PanelTiles::kRows);
    for (int64_t row = 0; row < height; row += tile_rows) {
      const auto& by_vectors = tiles_.multiply[std::min(tile_rows, height - row) - 1];
      const PanelTiles::Multiply whole = by_vectors[tiles_.width / tiles_.lanes - 1];
      job.a = strip + row * job.a_row_step;
      for (int64_t column = 0; column < block.columns; column += tiles_.width) {
        job.panel = scratch + column * block.terms;
        job.y = frame.output<float>() + (top + row) * y_row_step_ + block.first_column + column;
        job.columns = std::min(tiles_.width, block.columns - column);
        (job.columns == tiles_.width ? whole : by_vectors[(job.columns - 1) / tiles_.lanes])(job);
      }
    }
  }
}

}  // namespace opdock::simd::linear
