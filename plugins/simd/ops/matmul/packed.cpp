// Many rows times a weight that is packed into panels once. The rows stay in the second-level
// cache while the panels pass by, each fetched during the arithmetic on the one before.
//
// Cores seldom run at one speed, so threads work in pairs, from the two ends of a range of panels
// until they meet. Which of them computes an element changes no bit of it.
#include "common/cost.hpp"
#include "simd/gemm/panels.hpp"
#include "simd/gemm/epilogue.hpp"
#include "simd/transformers/transformers.hpp"

namespace opdock::simd::transformers {
namespace {

constexpr int64_t kBlockTerms = 512;
// The tail runs after so many columns.
constexpr int64_t kBlockColumns = 384;
// With fewer, a pair would wait too long for the last.
constexpr int64_t kLeastPanelsOfPair = 12;
constexpr int kMostTeams = 256;
constexpr int64_t kLineFloats = kCacheLine / sizeof(float);

Tail tail_of(const Signature& call, Ints shape) {
  return {call.op() == "matmul" ? "" : call.string("steps"), call, 2, Rows(shape)};
}

void infer_dense(Inference& call) {
  const DescView x = call.input(0);
  const DescView weight = call.input(1);
  if (x.rank() < 2 || weight.rank() != 2 || x.shape().back() != weight.extent(0)) {
    fail(OD_INVALID_ARGUMENT, "shapes ", x.shape(), " and ", weight.shape(),
         " are not those of rows and a matrix to multiply them by");
  }
  Shape shape(x.shape().begin(), x.shape().end());
  shape.back() = weight.extent(1);
  call.add_output(DType::kFloat32, tail_of(call, shape).rows().shape);
}

// As it is if its rows are contiguous and evenly spaced, and otherwise plain.
Desc as_matrix(const DescView& desc) {
  const Rows rows(desc.shape());
  const bool fits = rows.has_step(desc, 1) && RowStarts(desc, rows).is_even();
  return fits ? Desc(desc) : Desc::plain(desc);
}

double serial_ns(const Signature& call, const Tail& tail) {
  const DescView weight = call.input(1);
  return product_ns(call.machine(), tail.rows().count(), weight.extent(0), weight.extent(1)) +
         common::traffic_ns(call.machine(), weight.bytes() + call.output().bytes()) +
         tail.serial_ns(call);
}

class Dense {
 public:
  static void query(Query& query) {
    const DescView weight = query.input(1);
    if (weight.dtype() != DType::kFloat32 || weight.rank() != 2 || weight.extent(0) == 0) {
      return query.decline("it takes one float32 matrix as the weight");
    }
    const auto width = static_cast<int32_t>(linear::panel_tiles().width);
    const Tail tail = tail_of(query, query.output().shape());
    if (tail.rows().count() < 2 * PanelTiles::kRows || weight.extent(1) < width) {
      return query.decline("the result is too narrow for its tiles");
    }
    Offer offer{.cost_ns = common::threaded_ns(query.machine(), serial_ns(query, tail)),
                .flags = OD_OFFER_REAL_TIME,
                .inputs = {as_matrix(query.input(0)), Desc::dense(weight, {{1, 0}, {{1, width}}})},
                .outputs = {as_matrix(query.output())}};
    tail.add_layouts(query, offer);
    query.offer(offer);
  }

  explicit Dense(const Signature& call)
      : tail_(tail_of(call, call.output().shape())),
        rows_(tail_.rows().count()),
        terms_(call.input(1).extent(0)),
        columns_(call.input(1).extent(1)),
        x_step_(RowStarts(call.input(0), tail_.rows())(1)),
        y_step_(RowStarts(call.output(), tail_.rows())(1)),
        block_terms_(ceil_div(terms_, ceil_div(terms_, kBlockTerms))),
        block_rows_(std::max<int64_t>(call.machine().l2_bytes / 2 / (block_terms_ * sizeof(float)),
                                      PanelTiles::kRows)) {
    tail_.prepare(call);
    const int threads =
        std::min(common::threads_for(call.machine(), serial_ns(call, tail_)), kMostTeams);
    if (threads % 2 == 0 && panels() >= kLeastPanelsOfPair) team_size_ = 2;
    // Each team reads all of what is not cut, so the larger side is.
    const int teams = threads / team_size_;
    const int64_t most = team_size_ == 1 ? panels() : panels() / kLeastPanelsOfPair;
    if (columns_ >= rows_) column_parts_ = static_cast<int>(std::min<int64_t>(teams, most));
    while (teams % column_parts_ != 0) --column_parts_;
    row_parts_ = teams / column_parts_;
  }

  void run(const Frame& frame) const {
    in_pieces({0, rows_}, block_rows_ * row_parts_, [&](Interval rows) {
      in_pieces({0, terms_}, block_terms_, [&](Interval terms) {
        std::array<std::atomic<int32_t>, kMostTeams> taken{};
        frame.parallel_for(row_parts_ * column_parts_ * team_size_, [&](int task) {
          const int team = task / team_size_;
          sweep(frame, rows.share(team % row_parts_, row_parts_), terms,
                Interval{0, panels()}.share(team / row_parts_, column_parts_),
                task % team_size_ == 0 ? 1 : -1, taken[team]);
        });
      });
    });
  }

 private:
  int64_t panels() const { return ceil_div(columns_, tiles_.width); }
  int64_t offset_of(int64_t panel, int64_t term) const {
    return (panel * terms_ + term) * tiles_.width;
  }

  // Takes panels from one end of `range` for as long as there are some.
  void sweep(const Frame& frame, Interval rows, Interval terms, Interval range, int64_t step,
             std::atomic<int32_t>& taken) const {
    if (rows.size() == 0) return;
    int64_t panel = step > 0 ? range.begin : range.end - 1;
    int64_t unfinished = 0;
    const auto finish = [&] {
      const int64_t first = step > 0 ? panel - unfinished : panel + 1;
      const Interval columns{first * tiles_.width,
                             std::min((first + unfinished) * tiles_.width, columns_)};
      if (std::exchange(unfinished, 0) == 0 || terms.end < terms_) return;
      tail_.apply(frame, frame.output<float>() + rows.begin * y_step_ + columns.begin, y_step_,
                  rows, columns);
    };
    while (taken.fetch_add(1, std::memory_order_relaxed) < range.size()) {
      const int64_t next = std::clamp(panel + step, range.begin, range.end - 1);
      multiply(frame, rows, terms, std::exchange(panel, panel + step),
               offset_of(next, terms.begin));
      if (++unfinished * tiles_.width >= kBlockColumns) finish();
    }
    finish();
  }

  // Prefetches the weights from offset `next` on.
  void multiply(const Frame& frame, Interval rows, Interval terms, int64_t panel,
                int64_t next) const {
    const auto* weights = frame.input<float>(1);
    const PanelJob job{.a = frame.input<float>(0) + rows.begin * x_step_ + terms.begin,
                       .a_row_step = x_step_,
                       .a_term_step = 1,
                       .panel = weights + offset_of(panel, terms.begin),
                       .terms = terms.size(),
                       .y = frame.output<float>() + rows.begin * y_step_ + panel * tiles_.width,
                       .y_row_step = y_step_,
                       .columns = std::min(tiles_.width, columns_ - panel * tiles_.width),
                       .continues = terms.begin > 0};
    // A longer burst would stall the arithmetic.
    constexpr int64_t kMostFloatsAtOnce = 32 * kLineFloats;
    const int64_t share =
        std::min(ceil_div(terms.size() * tiles_.width, ceil_div(rows.size(), PanelTiles::kRows)),
                 kMostFloatsAtOnce);
    multiply_rows(tiles_, job, rows.size(), [&] {
      const int64_t end = std::min(next + share, offset_of(panels(), 0));
      for (; next < end; next += kLineFloats) __builtin_prefetch(weights + next, 0, 2);
    });
  }

  const PanelTiles& tiles_ = linear::panel_tiles();
  Tail tail_;
  int64_t rows_;
  int64_t terms_;
  int64_t columns_;
  int64_t x_step_;
  int64_t y_step_;
  int64_t block_terms_;
  int64_t block_rows_;
  int team_size_ = 1;
  int row_parts_ = 1;
  int column_parts_ = 1;
};

}  // namespace

void add_dense(Registrar& registrar) {
  add_operator(registrar, {.name = "simd.dense",
                           .summary = "A product with a weight, and the elementwise steps after it",
                           .min_inputs = 2,
                           .max_inputs = 2 + Tail::kMostOperands,
                           .attributes = {{"steps", OD_STRING, ""}},
                           .weights = 0b10,
                           .infer = infer_dense});
  registrar.add_kernel<Dense>("simd.dense", "packed");
  registrar.add_kernel<Dense>("matmul", "packed");
}

}  // namespace opdock::simd::transformers
