// What a quantized network does between its layers, from bytes to bytes in one pass.
//
// simd.byte_steps and simd.byte_max_pool take the operands of one or two `dequantize`, and then
// what `quantize` takes after x. Each scale and zero point is one number.
#include "common/window.hpp"
#include "simd/micro/quantize.hpp"
#include "simd/ops/pass.hpp"
#include "simd/ops/quantized/product.hpp"

namespace opdock::simd {
namespace {

constexpr int kMostByteInputs = 2 * 3 + 2;
constexpr int64_t kPiece = 512;

int byte_operands(const Signature& call) { return call.input_count() / 3; }
bool pools(const Signature& call) { return call.op().ends_with("pool"); }

std::vector<Step> byte_steps(const Signature& call) {
  return read_steps(pools(call) ? Ints() : call.ints("steps"),
                    std::vector<DType>(byte_operands(call), DType::kFloat32));
}

// From the inputs as they are to the result.
class BytePass {
 public:
  explicit BytePass(const Signature& call) : program_(dtypes_of(call)), count_(call.input_count()) {
    std::vector<int> values;
    for (int i = 0; i + 2 < count_; i += 3) {
      values.push_back(program_.apply(find_dequantize(call.input(i).dtype()),
                                      std::array{i, i + 1, i + 2}, DType::kFloat32));
    }
    for (Step step : byte_steps(call)) {
      for (int& value : step.values) value = values[value];
      values.push_back(
          program_.apply(step.function(DType::kFloat32), step.arguments(), DType::kFloat32));
    }
    program_.apply(find_quantize(call.output().dtype()),
                   std::array{values.back(), count_ - 2, count_ - 1}, call.output().dtype());
  }

  // `first` stands for input 0.
  void run(const Frame& frame, const std::byte* first, Interval elements) const {
    std::array<std::array<float, kMaxLanes>, kMostByteInputs> factors;
    std::array<Source, kMostByteInputs> sources;
    for (int i = 0; i < count_; ++i) {
      if (is_bytes(i)) continue;
      factors[i].fill(*frame.input<float>(i));
      sources[i] = {reinterpret_cast<const std::byte*>(factors[i].data()), Source::kRepeating};
    }
    alignas(kCacheLine) std::byte buffers[2 + kMostByteSteps][kPiece * sizeof(float)];
    for (int64_t at = elements.begin; at < elements.end; at += kPiece) {
      for (int i = 0; is_bytes(i); i += 3)
        sources[i] = {(i == 0 ? first : frame.input(i)) + at, Source::kWhole};
      program_.run(frame.output() + at, sources.data(), std::min(kPiece, elements.end - at),
                   &buffers[0][0], sizeof buffers[0]);
    }
  }

 private:
  static std::vector<DType> dtypes_of(const Signature& call) {
    std::vector<DType> dtypes(call.input_count());
    for (int i = 0; i < call.input_count(); ++i) dtypes[i] = call.input(i).dtype();
    return dtypes;
  }
  bool is_bytes(int input) const { return input % 3 == 0 && input + 2 < count_; }

  RowProgram program_;
  int count_;
};

double byte_pass_ns(const Signature& call) {
  const double taps = pools(call) ? static_cast<double>(element_count(call.ints("window"))) : 0;
  return instructions_ns(call.machine(),
                         cost::kQuantizing + taps / 4 + instructions_of(byte_steps(call)),
                         call.output().elements()) +
         common::traffic_ns(call.machine(), call.input(0).bytes() + call.output().bytes());
}

void offer_bytes(Query& query, const Layout& layout) {
  Offer offer{.cost_ns = cost::kCallNs + common::threaded_ns(query.machine(), byte_pass_ns(query)),
              .flags = OD_OFFER_REAL_TIME,
              .outputs = {Desc::dense(query.output(), layout)}};
  offer.inputs.resize(query.input_count());
  for (int i = 0; i + 2 < query.input_count(); i += 3)
    offer.inputs[i] = Desc::dense(query.input(i), layout);
  query.offer(offer);
}

class ByteSteps {
 public:
  static void query(Query& query) {
    Layout layout = query.input(0).layout();
    layout.tiles.clear();
    offer_bytes(query, layout);
  }

  explicit ByteSteps(const Signature& call)
      : pass_(call),
        elements_(call.output().elements()),
        threads_(common::threads_for(call.machine(), byte_pass_ns(call))) {}

  void run(const Frame& frame) const {
    frame.parallel_for(threads_, [&](int thread) {
      pass_.run(frame, frame.input(0), Interval{0, elements_}.share(thread, threads_));
    });
  }

 private:
  BytePass pass_;
  int64_t elements_;
  int threads_;
};

// Dequantizing keeps the order of bytes, or reverses it, so they are pooled as they are.
class ByteMaxPool {
 public:
  static void query(Query& query) {
    offer_bytes(query, Layout::channels_last(query.output().rank()));
  }

  explicit ByteMaxPool(const Signature& call)
      : pass_(call),
        channels_(call.output().extent(1)),
        lines_(call.output().elements() / channels_ / call.output().shape().back()),
        is_signed_(call.input(0).dtype() == DType::kInt8),
        keeps_dtype_(call.input(0).dtype() == call.output().dtype()),
        threads_(common::threads_for(call.machine(), byte_pass_ns(call))) {
    const std::vector<common::WindowAxis> axes = common::window_of(call);
    std::ranges::copy(axes, axes_.end() - std::ssize(axes));
  }

  void run(const Frame& frame) const {
    const auto factor = [&](int input) { return *frame.input<float>(input); };
    const bool is_ordinary = std::isnormal(factor(1)) && std::isfinite(factor(1) * 512);
    const bool keeps_factors =
        keeps_dtype_ && is_ordinary && factor(1) == factor(3) && factor(2) == factor(4);
    const uint8_t flip = (is_signed_ ? 0x80 : 0) ^ (factor(1) < 0 ? 0xFF : 0);
    const int64_t line_bytes = axes_[2].output * channels_;
    frame.parallel_for(threads_, [&](int thread) {
      const Interval lines = Interval{0, lines_}.share(thread, threads_);
      for (int64_t line = lines.begin; line < lines.end; ++line) {
        pool_line(frame.input<uint8_t>(0), line, flip, frame.output<uint8_t>() + line * line_bytes);
        if (!keeps_factors)
          pass_.run(frame, frame.output(), {line * line_bytes, (line + 1) * line_bytes});
      }
    });
  }

 private:
  void pool_line(const uint8_t* x, int64_t line, uint8_t flip, uint8_t* y) const {
    BytePixels pixels{.first = x, .counts{}, .steps{}, .channels = channels_, .flip = flip};
    pixels.steps = {axes_[1].input * axes_[2].input * channels_, axes_[2].input * channels_,
                    channels_};
    // Gives the offset of the first tap inside.
    const auto clip = [&](int i, int64_t index) {
      const int64_t begin = std::max<int64_t>(axes_[i].start(index), 0);
      pixels.counts[i] = std::min(axes_[i].start(index) + axes_[i].taps, axes_[i].input) - begin;
      return begin * pixels.steps[i];
    };
    const int64_t plane = line / axes_[1].output;
    x += plane / axes_[0].output * axes_[0].input * pixels.steps[0] +
         clip(0, plane % axes_[0].output) + clip(1, line % axes_[1].output);
    for (int64_t index = 0; index < axes_[2].output; ++index, y += channels_) {
      pixels.first = x + clip(2, index);
      pool_(pixels, y);
    }
  }

  PoolBytes pool_ = find_byte_pooling();
  BytePass pass_;
  std::array<common::WindowAxis, 3> axes_{};
  int64_t channels_;
  int64_t lines_;
  bool is_signed_;
  bool keeps_dtype_;
  int threads_;
};

// None unless the attributes are as max_pool's own rule leaves them, without dilation.
std::optional<Shape> pooled_shape(const Signature& call) {
  Shape shape(call.input(0).shape().begin(), call.input(0).shape().end());
  const Ints window = call.ints("window");
  const Ints stride = call.ints("stride");
  const Ints padding = call.ints("padding");
  const size_t rank = window.size();
  if (rank < 1 || rank > 3 || shape.size() != rank + 2 || stride.size() != rank ||
      padding.size() != 2 * rank || !std::ranges::equal(call.ints("dilation"), Shape(rank, 1))) {
    return std::nullopt;
  }
  for (size_t i = 0; i < rank; ++i) {
    const auto [least, most] = std::minmax(padding[i], padding[rank + i]);
    if (least < 0 || most >= window[i] || stride[i] < 1 || shape[i + 2] < 1 ||
        std::max(window[i], stride[i]) > INT32_MAX) {
      return std::nullopt;
    }
    const int64_t slack = shape[i + 2] + least + most - window[i];
    int64_t count = slack < 0 ? 0 : slack / stride[i] + 1;
    if (call.flag("ceil_mode") && (count - 1) * stride[i] < slack &&
        count * stride[i] < shape[i + 2] + padding[i]) {
      ++count;
    }
    if (count == 0) return std::nullopt;
    shape[i + 2] = count;
  }
  return shape;
}

void infer_bytes(Inference& call) {
  const int64_t dtype = call.integer("dtype");
  const Ints shape = call.input(0).shape();
  bool fits = call.input_count() % 3 == 2 && (dtype == OD_INT8 || dtype == OD_UINT8) &&
              byte_steps(call).size() <= kMostByteSteps;
  for (int i = 0; fits && i < call.input_count(); ++i) {
    const DescView input = call.input(i);
    if (i % 3 == 0 && i + 2 < call.input_count()) {
      fits = is_byte(input.dtype()) && std::ranges::equal(input.shape(), shape);
    } else {
      fits = input.elements() == 1;
      call.cast_input(i, DType::kFloat32);
    }
  }
  const std::optional<Shape> result =
      pools(call) ? pooled_shape(call) : Shape(shape.begin(), shape.end());
  if (!fits || !result)
    fail(OD_INVALID_ARGUMENT, "the operands and attributes do not describe work on bytes");
  call.add_output(static_cast<DType>(dtype), *result);
}

}  // namespace

void add_byte_steps(Registrar& registrar) {
  const AttributeDef dtype = AttributeDef::required("dtype", OD_INT);
  add_operator(registrar, {.name = "simd.byte_steps",
                           .summary = "Elementwise operators between dequantize and quantize",
                           .min_inputs = 5,
                           .max_inputs = kMostByteInputs,
                           .attributes = {dtype, AttributeDef::required("steps", OD_INTS)},
                           .infer = infer_bytes});
  registrar.add_kernel<ByteSteps>("simd.byte_steps", "bytes");
  std::vector<AttributeDef> attributes{dtype, {"ceil_mode", OD_FLAG, false}};
  for (const char* name : {"window", "stride", "padding", "dilation"})
    attributes.push_back(AttributeDef::required(name, OD_INTS));
  add_operator(registrar, {.name = "simd.byte_max_pool",
                           .summary = "max_pool between dequantize and quantize",
                           .min_inputs = 5,
                           .attributes = attributes,
                           .infer = infer_bytes});
  registrar.add_kernel<ByteMaxPool>("simd.byte_max_pool", "bytes");
}

}  // namespace opdock::simd
