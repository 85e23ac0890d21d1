// A depthwise convolution with a pointwise one before it, after it, or both, as in mobile networks.
// It goes line by line, so what the layers pass to each other never leaves the cache.
//
// The inputs are x, each layer's weights, and then for each layer its bias, if `biases` says so,
// and as many operands of its steps as `operands` says. The window is that of the depthwise layer.
#include "common/conv_shape.hpp"
#include "simd/micro/depthwise.hpp"
#include "simd/ops/conv/layer.hpp"

namespace opdock::simd {
namespace {

struct Stage {
  Desc result;  // with its channels last
  Epilogue epilogue;
  Panels panels;  // of a pointwise layer
};

int64_t depthwise_index(const Signature& call) { return call.input(1).shape().back() > 1 ? 0 : 1; }

// Throws unless the operands fit.
std::vector<Stage> stages_of(const Signature& call) {
  const auto demand = [](bool holds) {
    if (!holds) fail(OD_INVALID_ARGUMENT, "the operands and attributes do not describe its layers");
  };
  const int count = call.op() == kSeparableConvolutions[0] ? 2 : 3;
  const Ints biases = call.ints("biases");
  const Ints operands = call.ints("operands");
  demand(std::ssize(biases) == count && std::ssize(operands) == count);
  for (int i = 0; i <= count; ++i)
    demand(call.input(i).rank() == 4 && call.input(i).dtype() == DType::kFloat32);
  demand(count == 2 || depthwise_index(call) == 1);

  std::vector<Stage> stages;
  int next = 1 + count;
  for (int i = 0; i < count; ++i) {
    const DescView x = i == 0 ? call.input(0) : DescView(stages.back().result);
    const DescView weight = call.input(1 + i);
    const int64_t filters = weight.extent(0);
    Shape shape{x.extent(0), filters, x.extent(2), x.extent(3)};
    if (i == depthwise_index(call)) {
      shape = common::conv_shape(call, x, weight).value_or(Shape());
      demand(!shape.empty() && weight.extent(1) == 1 && filters == x.extent(1));
    } else {
      demand(std::ranges::equal(weight.shape(), Shape{filters, x.extent(1), 1, 1}));
    }
    const int bias = biases[i] != 0 ? next++ : -1;
    demand(operands[i] >= 0 && operands[i] <= call.input_count() - next);
    demand(bias < 0 || (call.input(bias).dtype() == DType::kFloat32 &&
                        std::ranges::equal(call.input(bias).shape(), Shape{filters})));
    const Epilogue::Inputs inputs{
        .first_operand = next, .bias = bias, .end = next + static_cast<int>(operands[i])};
    for (; next < inputs.end; ++next)
      demand(i + 1 == count || Epilogue::is_small(call.input(next), shape));
    stages.push_back({Desc::dense(DType::kFloat32, shape, Layout::channels_last(4)),
                      Epilogue(call, call.ints(kSeparableSteps[i]), inputs, shape),
                      {panel_width(gemm_target().panels, filters), x.extent(1)}});
  }
  demand(next == call.input_count());
  return stages;
}

class SeparableConv {
 public:
  static void query(Query& query) {
    const SeparableConv own(query, stages_of(query));
    if (own.kernel_ == nullptr || own.down_.dilation != 1 || own.channels_ < own.gemm_.lanes)
      return query.decline("it takes the usual windows, on vectors of channels");
    if (own.thread_floats() * kFloatBytes > query.machine().l2_bytes)
      return query.decline("its lines do not fit the cache");
    Offer offer{
        .cost_ns = cost::kLayerCallNs + common::threaded_ns(query.machine(), own.serial_ns(query)),
        .flags = OD_OFFER_REAL_TIME,
        .outputs = {own.stages_.back().result}};
    for (int i = 0; const Stage& stage : own.stages_) {
      stage.epilogue.set_layouts(query, offer);
      offer.inputs[1 + i] = packed_filters(
          query.input(1 + i), i == own.depthwise_ ? kPackedFilters : stage.panels.width);
      ++i;
    }
    offer.inputs[0] = Desc::dense(query.input(0), Layout::channels_last(4));
    query.offer(offer);
  }

  explicit SeparableConv(const Signature& call) : SeparableConv(call, stages_of(call)) {
    for (Stage& stage : stages_)
      stage.epilogue.prepare(call, Epilogue::Registers::kAll, stage.result);
    w_vectors_ = AxisOf{call.input(1 + depthwise_), 0}.vectors(gemm_.lanes);
    threads_ = static_cast<int>(
        std::clamp<int64_t>(lines_, 1, common::threads_for(call.machine(), serial_ns(call))));
  }

  int64_t scratch_bytes() const { return threads_ * thread_floats() * kFloatBytes; }

  void run(const Frame& frame) const {
    frame.parallel_for(threads_, [&](int thread) {
      run_lines(frame, Interval{0, lines_}.share(thread, threads_),
                frame.scratch<float>() + thread * thread_floats());
    });
  }

 private:
  SeparableConv(const Signature& call, std::vector<Stage> stages)
      : stages_(std::move(stages)),
        depthwise_(static_cast<int>(depthwise_index(call))),
        channels_(call.input(1 + depthwise_).extent(0)),
        down_(window(call)[0]),
        across_(window(call)[1]),
        lines_(call.output().extent(0) * down_.output),
        kernel_(find_depthwise_kernel(across_, channels_ % gemm_.lanes != 0)) {}

  std::vector<common::WindowAxis> window(const Signature& call) const {
    return common::window_of(call, call.input(0), call.input(1 + depthwise_).shape().subspan(2));
  }

  int64_t thread_floats() const { return padded_pitch(ring_lines_ * x_line_ + y_line_); }

  double serial_ns(const Signature& call) const {
    double total = common::traffic_ns(call.machine(), call.output().bytes());
    for (int i = 0; const Stage& stage : stages_) {
      const DescView y = stage.result;
      const int64_t vectors = gemm_.vectors_of(y.extent(1));
      const double line_cycles =
          i++ == depthwise_ ? sliding_cycles(vectors * y.extent(3), down_.taps * across_.taps)
                            : tile_cycles(gemm_, y.extent(3), vectors, stage.panels.terms);
      // Each line reads all the weights again, which rules out small images with many channels.
      const int64_t weights =
          call.input(i).bytes() > call.machine().l1_bytes / 2 ? call.input(i).bytes() : 0;
      const double line_ns = cycles_ns(call.machine(), line_cycles + cost::kRegionCycles) +
                             common::traffic_ns(call.machine(), weights);
      total +=
          line_ns * static_cast<double>(y.extent(0) * y.extent(2)) + stage.epilogue.serial_ns(call);
    }
    return total;
  }

  // One line of a pointwise layer, which goes to y + start.
  void multiply(const Frame& frame, int index, const float* x, int64_t positions, float* y,
                int64_t start) const {
    const Stage& stage = stages_[index];
    const Interval filters{0, DescView(stage.result).extent(1)};
    Tile tile{.a_rows = {.step = stage.panels.terms},
              .y_rows = {.step = filters.end, .start = start}};
    stage.panels.multiply(
        gemm_, tile, {x, frame.input<float>(1 + index), y, stage.epilogue.finish<float>(frame)},
        {0, positions}, filters);
    stage.epilogue.apply(frame, {y, tile.y_rows, {0, positions}, filters});
  }

  // The same for the depthwise layer.
  void slide(const Frame& frame, const float* x, int64_t line, float* y, int64_t start) const {
    const Epilogue& epilogue = stages_[depthwise_].epilogue;
    const Finish<float> finish = epilogue.finish<float>(frame);
    DepthwiseLines job{.down = &down_,
                       .across = &across_,
                       .lines = {line, line + 1},
                       .x_line = x_line_,
                       .x_column = channels_,
                       .line_mask = ring_lines_ - 1,
                       .tap_step = kPackedFilters,
                       .y = y,
                       .y_column = channels_};
    for (const int64_t weights : w_vectors_) {
      job.x = x + job.first_channel;
      job.weights = frame.input<float>(1 + depthwise_) + weights;
      job.y_start = start + job.first_channel;
      job.channels = std::min<int64_t>(gemm_.lanes, channels_ - job.first_channel);
      kernel_(job, finish);
      job.first_channel += gemm_.lanes;
    }
    epilogue.apply(frame,
                   {y, {.step = channels_, .start = start}, {0, across_.output}, {0, channels_}});
  }

  void run_lines(const Frame& frame, Interval lines, float* ring) const {
    const int64_t x_line = across_.input * frame.input_desc(0).extent(1);
    const int64_t y_line = across_.output * frame.output_desc().extent(1);
    auto* y = frame.output<float>();
    float* filtered = ring + ring_lines_ * x_line_;
    int64_t expanded = 0;  // the lines of this image before that one have been through the ring
    for (int64_t index = lines.begin; index < lines.end; ++index) {
      const int64_t line = index % down_.output;
      const float* x = frame.input<float>(0) + index / down_.output * down_.input * x_line;
      if (depthwise_ > 0) {
        expanded = std::max(line == 0 ? 0 : expanded, down_.start(line));
        for (; expanded < std::min(down_.start(line) + down_.taps, down_.input); ++expanded)
          multiply(frame, 0, x + expanded * x_line, across_.input, ring,
                   expanded % ring_lines_ * x_line_);
        x = ring;
      }
      if (depthwise_ + 1 == std::ssize(stages_)) {
        slide(frame, x, line, y, index * y_line);
      } else {
        slide(frame, x, line, filtered, 0);
        multiply(frame, depthwise_ + 1, filtered, across_.output, y, index * y_line);
      }
    }
  }

  const MicroKernels<float>& gemm_ = gemm_target().panels;
  std::vector<Stage> stages_;
  // The rest is of the depthwise layer.
  int depthwise_;
  int64_t channels_;
  common::WindowAxis down_, across_;
  int64_t lines_;
  DepthwiseKernel kernel_;
  int64_t x_line_ = across_.input * channels_;
  int64_t y_line_ = across_.output * channels_;
  int64_t ring_lines_ = depthwise_ > 0 ? static_cast<int64_t>(std::bit_ceil<uint64_t>(down_.taps))
                                       : 0;
  std::vector<int64_t> w_vectors_;
  int threads_ = 1;
};

}  // namespace

void add_separable_convolutions(Registrar& registrar) {
  for (const int layers : {2, 3}) {
    const char* op = kSeparableConvolutions[layers - 2];
    add_operator(registrar,
                 {.name = op,
                  .summary = "Depthwise and pointwise convolutions in a row",
                  .min_inputs = 1 + layers,
                  .max_inputs = 1 + layers * (2 + static_cast<int>(Epilogue::kMostOperands)),
                  .attributes = {AttributeDef::required("stride", OD_INTS),
                                 AttributeDef::required("padding", OD_INTS),
                                 AttributeDef::required("dilation", OD_INTS),
                                 AttributeDef::required("groups", OD_INT),
                                 AttributeDef::required("biases", OD_INTS),
                                 AttributeDef::required("operands", OD_INTS),
                                 {kSeparableSteps[0], OD_INTS, Shape()},
                                 {kSeparableSteps[1], OD_INTS, Shape()},
                                 {kSeparableSteps[2], OD_INTS, Shape()}},
                  .weights = (uint64_t{2} << layers) - 2,
                  .infer = [](Inference& call) {
                    call.add_output(DType::kFloat32,
                                    DescView(stages_of(call).back().result).shape());
                  }});
    registrar.add_kernel<SeparableConv>(op, "lines");
  }
}

}  // namespace opdock::simd
