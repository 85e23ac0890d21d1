// Attention, one head at a time. Its keys and values are packed from views of any strides, and the
// scores exist only for a strip of queries, in the cache.
#include "common/cost.hpp"
#include "common/long_sums.hpp"
#include "simd/micro/tile_copy.hpp"
#include "simd/gemm/panels.hpp"
#include "simd/micro/norm.hpp"
#include "simd/gemm/epilogue.hpp"
#include "simd/transformers/transformers.hpp"

namespace opdock::simd::transformers {
namespace {

constexpr int kQueries = 0;
constexpr int kKeys = 1;
constexpr int kValues = 2;
constexpr int64_t kStripRows = 4 * PanelTiles::kRows;
constexpr int64_t kSize = sizeof(float);

int64_t height_of(const DescView& matrices) { return matrices.extent(matrices.rank() - 2); }
int64_t width_of(const DescView& matrices) { return matrices.shape().back(); }

// The shape of the queries, with rows as long as those of `operand`.
Shape with_width_of(const Signature& call, int operand) {
  Shape shape(call.input(kQueries).shape().begin(), call.input(kQueries).shape().end());
  shape.back() = width_of(call.input(operand));
  return shape;
}

Tail tail_of(const Signature& call) {
  return {call.string("steps"), call, kValues + 1, Rows(with_width_of(call, kKeys))};
}

// Each matrix as one row.
Rows heads_of(const Signature& call) {
  return {call.input(kQueries).shape(), call.input(kQueries).rank() - 2};
}

void infer_attention(Inference& call) {
  const DescView q = call.input(kQueries);
  for (const int i : {kKeys, kValues}) {
    const DescView own = call.input(i);
    if (q.rank() < 2 || own.rank() < 2 || height_of(own) != width_of(call.input(i - 1)) ||
        !Rows(q.shape().first(q.rank() - 2), 0).takes(own.shape().first(own.rank() - 2))) {
      fail(OD_INVALID_ARGUMENT, "shapes ", q.shape(), ", ", call.input(kKeys).shape(), " and ",
           call.input(kValues).shape(), " are not those of queries, transposed keys and values");
    }
  }
  tail_of(call);
  call.add_output(DType::kFloat32, with_width_of(call, kValues));
}

double serial_ns(const Signature& call, const Tail& tail) {
  constexpr double kSoftmaxFlops = 56;
  const od_machine& machine = call.machine();
  const int64_t queries = height_of(call.input(kQueries));
  double head_ns = 0;
  for (const DescView matrices : {call.input(kKeys), call.input(kValues)}) {
    const double bytes = 2.0 * kSize * height_of(matrices) * width_of(matrices);
    head_ns += product_ns(machine, queries, height_of(matrices), width_of(matrices)) +
               common::traffic_ns(machine, bytes);
  }
  return head_ns * heads_of(call).count() + tail.serial_ns(call) +
         common::compute_ns(machine, kSoftmaxFlops * element_count(tail.rows().shape), 1);
}

// The keys or the values: the right side of a product.
class Factor {
 public:
  Factor(const Signature& call, int operand)
      : operand_(operand),
        heads_(call.input(operand), heads_of(call)),
        terms_(height_of(call.input(operand))),
        columns_(width_of(call.input(operand))),
        column_step_(call.input(operand).strides().back()),
        copy_({kSize,
               {tiles_.width * kSize, kSize},
               {call.input(operand).strides().last(2)[0] * kSize, column_step_ * kSize}}) {}

  int64_t columns() const { return columns_; }
  int64_t padded_columns() const { return ceil_div(columns_, tiles_.width) * tiles_.width; }
  int64_t packed_floats() const { return terms_ * padded_columns(); }

  void pack(const Frame& frame, int64_t head, float* panels) const {
    const float* matrix = frame.input<float>(operand_) + heads_(head);
    for (int64_t column = 0; column < columns_; column += tiles_.width) {
      float* panel = panels + column * terms_;
      const int64_t count = std::min(tiles_.width, columns_ - column);
      // The spare lanes are never stored, but what is left in them might be slow to multiply.
      if (count % tiles_.lanes != 0) std::fill_n(panel, terms_ * tiles_.width, 0.0F);
      copy_(reinterpret_cast<std::byte*>(panel),
            reinterpret_cast<const std::byte*>(matrix + column * column_step_), terms_, count);
    }
  }

  // `left` has row steps and term steps.
  void multiply(const float* left, Steps steps, int64_t rows, const float* panels, float* y,
                int64_t y_step) const {
    for (int64_t column = 0; column < columns_; column += tiles_.width) {
      in_pieces({0, terms_}, common::kLongestPlainSum / 4, [&](Interval part) {
        const PanelJob job{.a = left + part.begin * steps.column,
                           .a_row_step = steps.row,
                           .a_term_step = steps.column,
                           .panel = panels + column * terms_ + part.begin * tiles_.width,
                           .terms = part.size(),
                           .y = y + column,
                           .y_row_step = y_step,
                           .columns = std::min(tiles_.width, columns_ - column),
                           .continues = part.begin > 0};
        multiply_rows(tiles_, job, rows, [] {});
      });
    }
  }

 private:
  const PanelTiles& tiles_ = linear::panel_tiles();
  int operand_;
  RowStarts heads_;
  int64_t terms_;
  int64_t columns_;
  int64_t column_step_;
  TileCopy copy_;
};

class Attention {
 public:
  static void query(Query& query) {
    if (query.input(kKeys).elements() == 0) return query.decline("there are no keys");
    const Tail tail = tail_of(query);
    Offer offer{.cost_ns = common::threaded_ns(query.machine(), serial_ns(query, tail)),
                .flags = OD_OFFER_REAL_TIME};
    for (const int i : {kQueries, kKeys, kValues})
      offer.inputs.emplace_back(linear::or_plain(query.input(i), linear::kNoAxis));
    tail.add_layouts(query, offer);
    const DescView y = query.output();
    offer.outputs = {Rows(y.shape()).contiguous(y)};
    query.offer(offer);
    if (y.has_layout() || y.rank() < 3) return;
    // With the heads of each query side by side, joining them is a view.
    Layout by_query = Layout::plain(y.rank());
    std::swap(by_query.order[y.rank() - 3], by_query.order[y.rank() - 2]);
    offer.outputs = {Desc::dense(y, by_query)};
    query.offer(offer);
  }

  explicit Attention(const Signature& call)
      : tail_(tail_of(call)),
        keys_(call, kKeys),
        values_(call, kValues),
        queries_(height_of(call.output())),
        q_heads_(call.input(kQueries), heads_of(call)),
        y_heads_(call.output(), heads_of(call)),
        q_steps_{call.input(kQueries).strides().last(2)[0], call.input(kQueries).strides().back()},
        y_step_(call.output().strides().last(2)[0]),
        threads_(common::threads_for(call.machine(), serial_ns(call, tail_))) {
    tail_.prepare(call);
  }

  int64_t scratch_bytes() const { return threads_ * thread_floats() * kSize; }

  // A thread takes the next head, or part of one, as soon as it is free.
  void run(const Frame& frame) const {
    const int64_t heads = tail_.rows().count() / queries_;
    const int64_t parts = heads >= 4 * threads_ ? 1 : threads_ / std::gcd(heads, threads_);
    std::atomic<int64_t> taken = 0;
    frame.parallel_for(threads_, [&](int thread) {
      for (int64_t task = taken++; task < heads * parts; task = taken++) {
        attend(frame, task / parts, Interval{0, queries_}.share(task % parts, parts),
               frame.scratch<float>() + thread * thread_floats());
      }
    });
  }

 private:
  int64_t thread_floats() const {
    return keys_.packed_floats() + values_.packed_floats() + kStripRows * keys_.padded_columns();
  }

  void attend(const Frame& frame, int64_t head, Interval queries, float* keys) const {
    float* values = keys + keys_.packed_floats();
    float* scores = values + values_.packed_floats();
    const int64_t pitch = keys_.padded_columns();
    keys_.pack(frame, head, keys);
    values_.pack(frame, head, values);
    in_pieces(queries, kStripRows, [&](Interval strip) {
      const float* q = frame.input<float>(kQueries) + q_heads_(head) + strip.begin * q_steps_.row;
      keys_.multiply(q, q_steps_, strip.size(), keys, scores, pitch);
      const int64_t first = head * queries_;
      tail_.apply(frame, scores, pitch, {first + strip.begin, first + strip.end},
                  {0, keys_.columns()});
      for (int64_t i = 0; i < strip.size(); ++i)
        routines_.softmax(scores + i * pitch, keys_.columns());
      float* y = frame.output<float>() + y_heads_(head) + strip.begin * y_step_;
      values_.multiply(scores, {pitch, 1}, strip.size(), values, y, y_step_);
    });
  }

  const Routines& routines_ = routines();
  Tail tail_;
  Factor keys_;
  Factor values_;
  int64_t queries_;  // of one head
  RowStarts q_heads_;
  RowStarts y_heads_;
  Steps q_steps_;  // in floats
  int64_t y_step_;
  int threads_;
};

}  // namespace

void add_attention(Registrar& registrar) {
  add_operator(registrar, {.name = "simd.attention",
                           .summary = "softmax(q @ k) @ v, with elementwise steps on the scores",
                           .min_inputs = 3,
                           .max_inputs = 3 + Tail::kMostOperands,
                           .attributes = {{"steps", OD_STRING, ""}},
                           .infer = infer_attention});
  registrar.add_kernel<Attention>("simd.attention", "strips");
}

}  // namespace opdock::simd::transformers
