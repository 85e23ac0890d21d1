// layer_norm, and simd.norm, which stands for a norm that a graph spells out:
//
//   centered * numerator / sqrt(mean(pow(centered, exponent)) + epsilon)
//
// A fuser cannot read values, so those three are operands. `scalars` says how many follow x, in the
// order epsilon, exponent, numerator; `powers` whether the exponent is among them. The operands of
// its `steps` come last.
#include "simd/micro/norm.hpp"

#include "simd/gemm/epilogue.hpp"
#include "simd/ops/ops.hpp"

namespace opdock::simd {
namespace {

bool is_spelled_out(const Signature& call) { return call.op() == "simd.norm"; }

int first_operand_of(const Signature& call) {
  return 1 + (is_spelled_out(call) ? static_cast<int>(call.integer("scalars")) : 0);
}

Epilogue norm_epilogue(const Signature& call) {
  if (is_spelled_out(call)) {
    return {call,
            call.ints("steps"),
            {first_operand_of(call)},
            Rows(call.input(0).shape(), static_cast<int>(call.integer("first_axis")))};
  }
  Shape affine;
  if (call.input_count() > 1) Step{find_step("multiply"), {0, 1}}.append_to(affine);
  if (call.input_count() > 2) Step{find_step("add"), {3, 2}}.append_to(affine);
  return {call, affine, {1}, Rows(call.input(0).shape(), static_cast<int>(call.ints("axes")[0]))};
}

void infer_norm(Inference& call) {
  const int64_t scalars = call.integer("scalars");
  const int64_t least = call.flag("powers") ? 2 : 1;
  bool fits = call.integer("first_axis") >= 0 &&
              call.integer("first_axis") < call.input(0).rank() && scalars >= least &&
              scalars <= least + 1 && scalars < call.input_count();
  for (int i = 1; fits && i <= scalars; ++i) fits = call.input(i).elements() == 1;
  for (int i = 0; fits && i <= scalars; ++i) fits = call.input(i).dtype() == DType::kFloat32;
  if (!fits) fail(OD_INVALID_ARGUMENT, "the operands and attributes do not describe a norm");
  call.add_output(DType::kFloat32, norm_epilogue(call).rows().shape);
}

double norm_ns(const Signature& call, const Epilogue& epilogue) {
  return common::traffic_ns(call.machine(), 2.0 * call.output().bytes()) +
         epilogue.serial_ns(call) +
         instructions_ns(call.machine(), cost::kNorm, call.output().elements());
}

class Norm {
 public:
  static void query(Query& query) {
    if (!is_spelled_out(query)) {
      const Ints axes = query.ints("axes");
      if (query.output().dtype() != DType::kFloat32 || axes.empty() ||
          axes[0] + std::ssize(axes) != query.output().rank()) {
        return query.decline("it takes float32, over the last axes");
      }
    }
    const Epilogue epilogue = norm_epilogue(query);
    Offer offer{.cost_ns = common::threaded_ns(query.machine(), norm_ns(query, epilogue)),
                .flags = OD_OFFER_REAL_TIME,
                .inputs = {epilogue.rows().contiguous(query.input(0))},
                .outputs = {epilogue.rows().contiguous(query.output())}};
    if (!epilogue.set_layouts(query, offer)) {
      return query.decline("an operand varies along only some of the normalized axes");
    }
    query.offer(offer);
  }

  explicit Norm(const Signature& call)
      : epilogue_(norm_epilogue(call)),
        x_(call.input(0), epilogue_.rows()),
        y_(call.output(), epilogue_.rows()),
        length_(epilogue_.rows().length()),
        scalars_(first_operand_of(call) - 1),
        centers_(!is_spelled_out(call) || call.flag("centers")),
        powers_(is_spelled_out(call) && call.flag("powers")),
        epsilon_(is_spelled_out(call) ? 0 : static_cast<float>(call.real("epsilon"))),
        threads_(static_cast<int>(
            std::min<int64_t>(common::threads_for(call.machine(), norm_ns(call, epilogue_)),
                              epilogue_.rows().count()))) {
    epilogue_.prepare(call, Epilogue::Registers::kNone);
  }

  void run(const Frame& frame) const {
    const float epsilon = scalars_ > 0 ? *frame.input<float>(1) : epsilon_;
    const float exponent = powers_ ? *frame.input<float>(2) : 2;
    const float numerator = scalars_ > (powers_ ? 2 : 1) ? *frame.input<float>(scalars_) : 1;
    frame.parallel_for(threads_, [&](int thread) {
      const auto rows = Interval{0, epilogue_.rows().count()}.share(thread, threads_);
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        const float* x = frame.input<float>(0) + x_(row);
        float* y = frame.output<float>() + y_(row);
        float center = centers_ ? row_kernels_.mean(x, length_) : 0;
        float spread = moment(x, center, exponent) + epsilon;
        // So far from zero, what rounding the mean has left would show.
        if (center * center > kFarFromZero * kFarFromZero * spread) {
          row_kernels_.standardize(std::exchange(x, y), center, 1, y, length_);
          center = row_kernels_.mean(x, length_);
          spread = moment(x, center, exponent) + epsilon;
        }
        row_kernels_.standardize(x, center, numerator / std::sqrt(spread), y, length_);
        epilogue_.apply(frame, {y, {}, {0, 1}, {0, length_}, row});
      }
    });
  }

 private:
  static constexpr float kFarFromZero = 32;  // deviations

  float moment(const float* x, float center, float exponent) const {
    if (exponent == 2) return row_kernels_.mean_square(x, center, length_);
    double sum = 0;
    for (int64_t i = 0; i < length_; ++i) sum += std::pow(x[i] - center, exponent);
    return static_cast<float>(sum / static_cast<double>(length_));
  }

  const RowKernels& row_kernels_ = row_kernels();
  Epilogue epilogue_;
  RowStarts x_;
  RowStarts y_;
  int64_t length_;
  int scalars_;
  bool centers_;
  bool powers_;
  float epsilon_;
  int threads_;
};

}  // namespace

void add_norms(Registrar& registrar) {
  add_operator(registrar, {.name = "simd.norm",
                           .summary = "A layer or RMS norm, and the elementwise steps after it",
                           .min_inputs = 2,
                           .max_inputs = 4 + static_cast<int>(Epilogue::kMostOperands),
                           .attributes = {AttributeDef::required("first_axis", OD_INT),
                                          {"scalars", OD_INT, 1},
                                          {"centers", OD_FLAG, true},
                                          {"powers", OD_FLAG, false},
                                          {"steps", OD_INTS, Shape()}},
                           .infer = infer_norm});
  registrar.add_kernel<Norm>("simd.norm", "rows");
  registrar.add_kernel<Norm>("layer_norm", "rows");
}

}  // namespace opdock::simd
