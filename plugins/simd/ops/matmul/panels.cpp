// A matrix product for operands that change on every call, as in training. It takes them with any
// strides, and packs a block of `b` at a time into the cache, so nothing is worth keeping.
#include "simd/gemm/panels.hpp"

#include "simd/ops/matmul/matmul.hpp"

namespace opdock::simd {
namespace {

class PanelMatmul {
 public:
  static void query(Query& query) {
    const DescView a = query.input(0);
    const DescView b = query.input(1);
    if (a.dtype() != DType::kFloat32 || a.rank() != 2 || b.rank() != 2 || a.extent(1) == 0)
      return query.decline("it takes two float32 matrices that are not empty");
    if (a.extent(0) < kFewestRows || b.extent(1) < gemm_target().panels.lanes)
      return query.decline("the result is too narrow to pay for packing");
    const Desc y = or_plain(query.output(), kNoAxis);
    query.offer(
        {.cost_ns = cost::kLayerCallNs + common::threaded_ns(query.machine(), serial_ns(query)),
         .flags = OD_OFFER_REAL_TIME,
         .inputs = {or_plain(a, kNoAxis), or_plain(b, kNoAxis)},
         .outputs = {y.stride(1) == 1 ? y : Desc::plain(y)}});
  }

  explicit PanelMatmul(const Signature& call)
      : rows_(call.output().extent(0)),
        columns_(call.output().extent(1)),
        terms_(call.input(0).extent(1)),
        a_{call.input(0).stride(0), call.input(0).stride(1)},
        b_{call.input(1).stride(0), call.input(1).stride(1)},
        y_row_step_(call.output().stride(0)),
        copies_a_(std::abs(a_.column) > kStripRows),
        a_packer_(kStripRows, {a_.column, a_.row}),
        b_packer_(panel_width(kernels_, columns_), b_),
        block_terms_(piece_size(terms_, copies_a_ ? kLongestSum / 4 : kLongestSum)) {
    const int64_t panels = ceil_div(columns_, width());
    const int threads = common::threads_for(call.machine(), serial_ns(call));
    // Threads that share columns each pack them, and those that share rows each read them. Either
    // way, a thread takes whole rows of a dense layer's weights, and then updates the same ones.
    const bool is_gradient = std::abs(a_.column) > std::abs(a_.row);
    const bool cuts_rows = rows_ > columns_ || (is_gradient && rows_ >= threads * 2 * kStripRows);
    if (cuts_rows) row_parts_ = static_cast<int>(std::min<int64_t>(threads, rows_));
    column_parts_ = static_cast<int>(std::min<int64_t>(threads / row_parts_, panels));
    if (!cuts_rows) row_parts_ = threads / column_parts_;
    const int64_t room = call.machine().l2_bytes / 2 / (block_terms_ * width() * kFloatBytes);
    block_columns_ =
        width() * piece_size(ceil_div(panels, column_parts_), std::max<int64_t>(room, 1));
  }

  int64_t scratch_bytes() const { return row_parts_ * column_parts_ * task_floats() * kFloatBytes; }

  void run(const Frame& frame) const {
    frame.parallel_for(row_parts_ * column_parts_, [&](int task) {
      float* scratch = frame.scratch<float>() + task * task_floats();
      const Interval rows = Interval{0, rows_}.share(task % row_parts_, row_parts_);
      const Interval panels =
          Interval{0, ceil_div(columns_, width())}.share(task / row_parts_, column_parts_);
      const int64_t end = std::min(panels.end * width(), columns_);
      for (int64_t column = panels.begin * width(); column < end && rows.size() > 0;
           column += block_columns_) {
        in_pieces({0, terms_}, block_terms_, [&](Interval terms) {
          multiply(frame, rows, {column, std::min(column + block_columns_, end)}, terms, scratch);
        });
      }
    });
  }

 private:
  static constexpr int64_t kFewestRows = 12;
  static constexpr int64_t kLongestSum = 1024;
  // The rows of `a` that are copied together, where its terms are far apart.
  static constexpr int64_t kStripRows = 48;

  // Of the fewest equal pieces that are no larger than `most`.
  static int64_t piece_size(int64_t count, int64_t most) {
    return ceil_div(count, ceil_div(count, most));
  }

  static double serial_ns(const Signature& call) {
    const TileShapes& shapes = gemm_target().panels;
    const int64_t vectors = shapes.vectors_of(call.output().extent(1));
    const int64_t terms = call.input(0).extent(1);
    // Neither packing nor storing overlaps with the arithmetic.
    return cycles_ns(call.machine(), tile_cycles(shapes, call.output().extent(0), vectors, terms)) +
           common::traffic_ns(call.machine(), call.input(1).bytes() + call.output().bytes());
  }

  int64_t width() const { return b_packer_.width(); }
  int64_t task_floats() const {
    return padded_pitch(block_terms_ * (block_columns_ + (copies_a_ ? kStripRows : 0)));
  }

  void multiply(const Frame& frame, Interval rows, Interval columns, Interval terms,
                float* scratch) const {
    const Panels panels =
        b_packer_.pack(frame.input<float>(1) + terms.begin * b_.row + columns.begin * b_.column,
                       terms.size(), columns.size(), scratch);
    Tile tile{.terms = {.a_step = copies_a_ ? kStripRows : a_.column},
              .a_rows = {.step = copies_a_ ? 1 : a_.row},
              .y_rows = {.step = y_row_step_}};
    in_pieces(rows, kStripRows, [&](Interval strip) {
      const float* a = frame.input<float>(0) + strip.begin * a_.row + terms.begin * a_.column;
      if (copies_a_) {
        float* copy = scratch + block_terms_ * block_columns_;
        a_packer_.pack(std::exchange(a, copy), terms.size(), strip.size(), copy);
      }
      float* y = frame.output<float>() + strip.begin * y_row_step_ + columns.begin;
      panels.multiply(kernels_, tile, {a, scratch, y, {.addend = terms.begin > 0 ? y : nullptr}},
                      {0, strip.size()}, {0, columns.size()});
    });
  }

  const MicroKernels<float>& kernels_ = gemm_target().panels;
  int64_t rows_;
  int64_t columns_;
  int64_t terms_;
  Steps a_;  // in floats
  Steps b_;
  int64_t y_row_step_;
  bool copies_a_;
  PanelPacker a_packer_;
  PanelPacker b_packer_;
  int64_t block_terms_;
  int64_t block_columns_ = 0;
  int row_parts_ = 1;
  int column_parts_ = 1;
};

}  // namespace

void add_panel_matmul(Registrar& registrar) {
  registrar.add_kernel<PanelMatmul>("matmul", "panels");
}

}  // namespace opdock::simd
