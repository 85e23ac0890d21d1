#include "simd/ops/conv/along_time.hpp"

#include "opdock/cpp/definitions.hpp"
#include "simd/gemm/epilogue.hpp"
#include "simd/gemm/tiles.hpp"
#include "simd/gemm/windows.hpp"
#include "simd/micro/along_time.hpp"
#include "simd/ops/ops.hpp"

namespace opdock::simd {
namespace {

// Where the kinds of operands start.
struct Summands {
  explicit Summands(const Signature& call)
      : biases(2 * std::ssize(call.ints("dilations"))),
        addends(biases + std::clamp<int64_t>(call.integer("biases"), 0, kMostAddends + 1)),
        end(addends + std::clamp<int64_t>(call.integer("addends"), 0, kMostAddends + 1)) {}

  Epilogue epilogue(const Signature& call, Ints shape) const {
    return {call, call.ints("steps"), {.first_operand = static_cast<int>(end)}, Rows(shape)};
  }

  int64_t biases, addends, end;
};

void infer_conv_sum(Inference& call) {
  const Summands at(call);
  const auto require = [](bool holds) {
    if (!holds)
      fail(OD_INVALID_ARGUMENT, "the operands and attributes do not describe a sum of lines");
  };
  require(at.end <= call.input_count() && at.biases <= int64_t{2} * kMostSummedConvolutions &&
          at.end - at.biases <= kMostAddends && (at.biases > 0 || at.end > at.addends));
  std::optional<Shape> shape;
  for (int i = 0; i < at.end; ++i) {
    const DescView x = call.input(i);
    const bool is_bias = i >= at.biases && i < at.addends;
    require(x.dtype() == DType::kFloat32 && x.rank() == (is_bias ? 1 : 3));
    if (is_bias || (i < at.biases && i % 2 == 0)) continue;
    Shape own(x.shape().begin(), x.shape().end());
    if (i < at.biases) {
      const DescView lines = call.input(i - 1);
      const int64_t dilation = call.ints("dilations")[i / 2];
      require(dilation > 0 && x.extent(2) > 0 && x.extent(1) == lines.extent(1));
      own = {lines.extent(0), x.extent(0),
             lines.extent(2) - checked_product(x.extent(2) - 1, dilation)};
    }
    require(own[2] > 0 && own == shape.value_or(own));
    shape = own;
  }
  for (auto i = static_cast<int>(at.biases); i < at.addends; ++i)
    require(call.input(i).extent(0) == (*shape)[1]);
  at.epilogue(call, *shape);
  call.add_output(DType::kFloat32, *shape);
}

Desc in_lines(const DescView& x) {
  return blocked_only_on(x, kNoAxis) && (x.stride(2) == 1 || x.extent(2) == 1) ? Desc(x)
                                                                               : Desc::plain(x);
}

double conv_sum_ns(const Signature& call, const Epilogue& epilogue) {
  const Summands at(call);
  const DescView y = call.output();
  int64_t terms = at.end - at.biases;
  for (int i = 1; i < at.biases; i += 2) terms += call.input(i).elements() / y.extent(1);
  const int64_t vectors = y.extent(0) * y.extent(1) * gemm_target().panels.vectors_of(y.extent(2));
  const double cycles = static_cast<double>(vectors) *
                        (static_cast<double>(terms) / 2 / cost::kEfficiency + cost::kStoreCycles);
  return cycles_ns(call.machine(), cycles) + epilogue.serial_ns(call);
}

class AlongTime {
 public:
  static void query(Query& query) {
    const Summands at(query);
    const Epilogue epilogue = at.epilogue(query, query.output().shape());
    Offer offer{.cost_ns = cost::kCallNs +
                           common::threaded_ns(query.machine(), conv_sum_ns(query, epilogue)),
                .flags = OD_OFFER_REAL_TIME,
                .outputs = {in_lines(query.output())}};
    for (int i = 0; i < at.end; ++i) {
      const bool is_lines = i < at.biases ? i % 2 == 0 : i >= at.addends;
      offer.inputs.emplace_back(is_lines ? in_lines(query.input(i)) : Desc::plain(query.input(i)));
    }
    if (!epilogue.set_layouts(query, offer))
      return query.decline("an operand repeats within a line");
    query.offer(offer);
  }

  explicit AlongTime(const Signature& call)
      : at_(call),
        epilogue_(at_.epilogue(call, call.output().shape())),
        y_(call.output()),
        threads_(common::threads_for(call.machine(), conv_sum_ns(call, epilogue_))) {
    epilogue_.prepare(call, Epilogue::Registers::kWithoutResidual);
    for (int i = 0; i < at_.end; ++i) {
      const DescView x = call.input(i);
      steps_.push_back(x.rank() == 3 ? Steps{x.stride(0), x.stride(1)} : Steps{0, 1});
      if (i >= at_.biases || i % 2 != 0) continue;
      std::vector<int64_t>& starts = starts_.emplace_back();
      for (int64_t channel = 0; channel < x.extent(1); ++channel) {
        for (int64_t tap = 0; tap < call.input(i + 1).extent(2); ++tap)
          starts.push_back(channel * x.stride(1) + tap * call.ints("dilations")[i / 2]);
      }
    }
    in_pieces({0, y_.extent(1)}, kMostLineFilters,
              [&](Interval piece) { filters_.push_back(piece); });
  }

  void run(const Frame& frame) const {
    if (threads_ == 1) return sum(frame, {0, y_.extent(2)});
    frame.parallel_for(threads_, [&](int thread) {
      sum(frame, Interval{0, y_.extent(2)}.share(thread, threads_));
    });
  }

 private:
  struct Steps {
    int64_t sample, channel;
  };

  void sum(const Frame& frame, Interval all) const {
    constexpr int64_t kFramesInCache = 256;
    std::array<LineTerms, kMostSummedConvolutions> convolutions;
    std::array<LineAddend, kMostAddends> addends;
    for (int64_t sample = 0; sample < y_.extent(0); ++sample) {
      const auto input = [&](int64_t i) {
        return frame.input<float>(static_cast<int>(i)) + sample * steps_[i].sample;
      };
      for (int i = 0; i < at_.biases; i += 2)
        convolutions[i / 2] = {input(i), frame.input<float>(i + 1), starts_[i / 2]};
      for (int64_t i = at_.biases; i < at_.end; ++i)
        addends[i - at_.biases] = {input(i), steps_[i].channel, i >= at_.addends};
      const LineSums sums{std::span(convolutions).first(starts_.size()),
                          std::span(addends).first(at_.end - at_.biases),
                          epilogue_.finish<float>(frame),
                          frame.output<float>() + sample * y_.stride(0), y_.stride(1)};
      for (int64_t first = all.begin; first < all.end; first += kFramesInCache) {
        const Interval frames{first, std::min(first + kFramesInCache, all.end)};
        for (const Interval filters : filters_)
          kernels_[filters.size() - 1](sums, filters.begin, frames);
        epilogue_.apply(
            frame,
            {sums.y, {.step = sums.y_pitch}, {0, y_.extent(1)}, frames, sample * y_.extent(1)});
      }
    }
  }

  const std::array<LineKernel, kMostLineFilters>& kernels_ = line_kernels();
  Summands at_;
  Epilogue epilogue_;
  Desc y_;
  int threads_;
  std::vector<Steps> steps_;                  // of each summand
  std::vector<std::vector<int64_t>> starts_;  // of each convolution's terms
  std::vector<Interval> filters_;
};

}  // namespace

void add_line_sums(Registrar& registrar) {
  add_operator(
      registrar,
      {.name = "simd.conv_sum",
       .summary = "A sum of thin convolutions and lines, and the elementwise steps after it",
       .max_inputs =
           2 * kMostSummedConvolutions + kMostAddends + static_cast<int>(Epilogue::kMostOperands),
       .attributes = {{"dilations", OD_INTS, Shape()},
                      {"biases", OD_INT, 0},
                      {"addends", OD_INT, 0},
                      {"steps", OD_INTS, Shape()}},
       .infer = infer_conv_sum});
  registrar.add_kernel<AlongTime>("simd.conv_sum", "along_time");
}

}  // namespace opdock::simd
