// simd.attention(q, k, v, ...) is softmax(steps(q @ k)) @ v.
//
// It takes one head at a time. Its keys and values are packed from views of any strides, and the
// scores exist only for a strip of queries, in the cache.
#include "simd/gemm/epilogue.hpp"
#include "simd/gemm/windows.hpp"
#include "simd/micro/norm.hpp"
#include "simd/ops/attention/heads.hpp"
#include "simd/ops/ops.hpp"

namespace opdock::simd {
namespace {

// The shape of the queries, with rows as long as those of `operand`.
Shape with_width_of(const Signature& call, int operand) {
  Shape shape(call.input(kQueries).shape().begin(), call.input(kQueries).shape().end());
  shape.back() = width_of(call.input(operand));
  return shape;
}

Epilogue score_steps(const Signature& call) {
  return {
      call, call.ints("steps"), {.first_operand = kValues + 1}, Rows(with_width_of(call, kKeys))};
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
  for (const int i : {kQueries, kKeys, kValues}) {
    if (call.input(i).dtype() != DType::kFloat32)
      fail(OD_WRONG_TYPE, "operand ", i, " is ", name_of(call.input(i).dtype()), ", not float32");
  }
  score_steps(call);
  call.add_output(DType::kFloat32, with_width_of(call, kValues));
}

double attention_ns(const Signature& call, const Epilogue& epilogue) {
  const TileShapes& shapes = gemm_target().panels;
  const od_machine& machine = call.machine();
  const int64_t queries = height_of(call.input(kQueries));
  double head_ns = 0;
  for (const DescView matrices : {call.input(kKeys), call.input(kValues)}) {
    const double bytes = 2.0 * kFloatBytes * height_of(matrices) * width_of(matrices);
    head_ns +=
        cycles_ns(machine, tile_cycles(shapes, queries, shapes.vectors_of(width_of(matrices)),
                                       height_of(matrices))) +
        common::traffic_ns(machine, bytes);
  }
  return head_ns * heads_of(call).count() + epilogue.serial_ns(call) +
         instructions_ns(machine, cost::kSoftmax, element_count(epilogue.rows().shape));
}

// The keys or the values: the right side of a product.
class Factor {
 public:
  Factor(const Signature& call, int operand)
      : operand_(operand),
        heads_(call.input(operand), heads_of(call)),
        columns_(width_of(call.input(operand))),
        panels_{panel_width(kernels_, columns_), height_of(call.input(operand))},
        packer_(panels_.width,
                {call.input(operand).strides().last(2)[0], call.input(operand).strides().back()}) {}

  int64_t columns() const { return columns_; }
  int64_t padded_columns() const { return padded_pitch(columns_); }
  int64_t packed_floats() const { return panels_.floats_of(columns_); }

  void pack(const Frame& frame, int64_t head, float* packed) const {
    packer_.pack(frame.input<float>(operand_) + heads_(head), panels_.terms, columns_, packed);
  }

  // The left side has these steps between its rows and its terms.
  void multiply(const TileData<float>& data, Steps steps, int64_t rows, int64_t y_step) const {
    Tile tile{.terms = {.a_step = steps.column},
              .a_rows = {.step = steps.row},
              .y_rows = {.step = y_step}};
    panels_.multiply(kernels_, tile, data, {0, rows}, {0, columns_});
  }

 private:
  const MicroKernels<float>& kernels_ = gemm_target().panels;
  int operand_;
  RowStarts heads_;
  int64_t columns_;
  Panels panels_;
  PanelPacker packer_;
};

class Attention {
 public:
  static void query(Query& query) {
    if (query.input(kKeys).elements() == 0) return query.decline("there are no keys");
    const Epilogue epilogue = score_steps(query);
    Offer offer = attention_offer(query, attention_ns(query, epilogue));
    epilogue.set_layouts(query, offer);
    offer_attention(query, offer);
  }

  explicit Attention(const Signature& call)
      : epilogue_(score_steps(call)),
        keys_(call, kKeys),
        values_(call, kValues),
        queries_(height_of(call.output())),
        q_heads_(call.input(kQueries), heads_of(call)),
        y_heads_(call.output(), heads_of(call)),
        q_steps_{call.input(kQueries).strides().last(2)[0], call.input(kQueries).strides().back()},
        y_step_(call.output().strides().last(2)[0]),
        threads_(common::threads_for(call.machine(), attention_ns(call, epilogue_))) {
    epilogue_.prepare(call, Epilogue::Registers::kWithoutResidual);
  }

  int64_t scratch_bytes() const { return threads_ * thread_floats() * kFloatBytes; }

  // A thread takes the next head, or part of one, as soon as it is free.
  void run(const Frame& frame) const {
    const int64_t heads = epilogue_.rows().count() / queries_;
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
    return keys_.packed_floats() + values_.packed_floats() + kStripQueries * keys_.padded_columns();
  }

  void attend(const Frame& frame, int64_t head, Interval queries, float* keys) const {
    float* values = keys + keys_.packed_floats();
    float* scores = values + values_.packed_floats();
    const int64_t pitch = keys_.padded_columns();
    keys_.pack(frame, head, keys);
    values_.pack(frame, head, values);
    in_pieces(queries, kStripQueries, [&](Interval strip) {
      const float* q = frame.input<float>(kQueries) + q_heads_(head) + strip.begin * q_steps_.row;
      keys_.multiply({q, keys, scores, epilogue_.finish<float>(frame)}, q_steps_, strip.size(),
                     pitch);
      const int64_t first = head * queries_;
      epilogue_.apply(
          frame,
          {scores, {.step = pitch}, {0, strip.size()}, {0, keys_.columns()}, first + strip.begin});
      for (int64_t i = 0; i < strip.size(); ++i)
        row_kernels_.softmax(scores + i * pitch, keys_.columns());
      float* y = frame.output<float>() + y_heads_(head) + strip.begin * y_step_;
      values_.multiply({scores, values, y}, {pitch, 1}, strip.size(), y_step_);
    });
  }

  const RowKernels& row_kernels_ = row_kernels();
  Epilogue epilogue_;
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

void add_fused_attention(Registrar& registrar) {
  add_operator(registrar, {.name = "simd.attention",
                           .summary = "softmax(q @ k) @ v, with elementwise steps on the scores",
                           .min_inputs = 3,
                           .max_inputs = 3 + static_cast<int>(Epilogue::kMostOperands),
                           .attributes = {{"steps", OD_INTS, Shape()}},
                           .infer = infer_attention});
  registrar.add_kernel<Attention>("simd.attention", "strips");
}

}  // namespace opdock::simd
