// quantized_conv and quantized_matmul, by oneDNN's primitives for bytes and for bfloat16.
//
// Zero points are operands, so no primitive can be made for their values. With P the bare product,
// the sums are P(x, w) - P(x_zero, w) - w_zero * (P(x, 1) - P(x_zero, 1)), less the terms that are
// 0.
#include "common/cost.hpp"
#include "onednn/inner_call.hpp"
#include "onednn/kernels.hpp"
#include "opdock/cpp/half.hpp"

namespace opdock::onednn {
namespace {

enum NarrowOperand { kX, kW, kWScale, kWZero, kXScale, kXZero };

// oneDNN passes its sums through float32, which holds those of so many bytes exactly.
constexpr int64_t kMostExactTerms = 512;

bool is_convolution(const Signature& call) { return call.op() == "quantized_conv"; }
bool is_of_bytes(const Signature& call) { return call.input_count() > kXZero; }

Desc transposed(const DescView& matrix) {
  std::vector<od_tile> tiles(matrix.tiles().begin(), matrix.tiles().end());
  for (od_tile& tile : tiles) tile.axis = 1 - tile.axis;
  return {matrix.dtype(), Shape{matrix.extent(1), matrix.extent(0)},
          Shape{matrix.stride(1), matrix.stride(0)}, tiles, matrix.device()};
}

// With the channels or the terms last.
Desc in_rows(const Signature& call, const DescView& like, DType dtype) {
  const int rank = like.rank();
  return Desc::dense(Desc(dtype, like.shape()).on(like.device()),
                     is_convolution(call) ? Layout::channels_last(rank) : Layout::plain(rank));
}

InnerCall bare_product(const Signature& call, const DescView& weight) {
  return {call,
          is_convolution(call) ? "conv" : "matmul",
          {in_rows(call, call.input(kX), is_of_bytes(call) ? DType::kUInt8 : DType::kBFloat16),
           is_convolution(call) ? Desc(weight) : transposed(weight),
           in_rows(call, call.output(), is_of_bytes(call) ? DType::kInt32 : DType::kFloat32)}};
}

Product product_for(const Signature& call) {
  return is_convolution(call) ? conv_product() : matmul_product();
}

bool accept_narrow(Query& query) {
  const DescView weight = query.input(kW);
  const bool rounds = query.input_count() == kWScale && query.string("compute") == "bfloat16";
  if (!is_of_bytes(query) && !rounds) {
    query.decline("it takes an input of bytes, or one that it may round to bfloat16");
  } else if (speedup_of(weight.dtype()) == 0) {
    query.decline("it takes weights of int8 or bfloat16, on a CPU with instructions for them");
  } else if (query.input(kX).rank() < 2 || query.input(kX).rank() > DNNL_MAX_NDIMS ||
             std::min(query.input(kX).elements(), weight.elements()) == 0 ||
             std::max({query.input(kX).bytes(), weight.bytes(), query.output().bytes()}) >
                 INT32_MAX) {
    query.decline("it takes matrices that are not empty, and have less than 2 GiB");
  } else if (rounds && weight.extent(1) % 2 != 0) {
    // It reads a pair, and multiplies the neighbour by zero, which an infinity gets past.
    query.decline("in bfloat16 it takes an even number of channels or terms");
  } else if (!query.flag("scaled") && weight.elements() / weight.extent(0) > kMostExactTerms) {
    query.decline("oneDNN rounds sums of more than ", kMostExactTerms, " terms");
  } else {
    return true;
  }
  return false;
}

class NarrowKernel {
 public:
  static void query(Query& query, const dnnl::engine& engine) {
    if (!accept_narrow(query)) return;
    const InnerCall inner = bare_product(query, Desc::plain(query.input(kW)));
    const Signature bare = inner.call();
    const std::vector<Offer> offers = product_for(query).offers(query, bare, engine, {});
    const auto bytes = static_cast<double>(query.input(kX).bytes() + query.output().bytes());
    bool has_offer = offers.empty();  // then it has declined
    for (Offer offer : offers) {
      if (offer.inputs[kX] != Desc(bare.input(kX)) || offer.outputs[0] != Desc(bare.output()) ||
          offer.inputs[kW]->is_opaque()) {
        continue;
      }
      // An input's zero point is seldom 0, and a weight's seldom anything else.
      offer.cost_ns = (is_of_bytes(query) ? 2 : 1) * offer.cost_ns +
                      2 * common::traffic_ns(query.machine(), bytes) / query.threads();
      offer.inputs[kX] = in_rows(query, query.input(kX), query.input(kX).dtype());
      if (!is_convolution(query)) offer.inputs[kW] = transposed(*offer.inputs[kW]);
      for (int i = kWScale; i < query.input_count(); ++i)
        offer.inputs.emplace_back(Desc::plain(query.input(i)));
      offer.outputs = {in_rows(query, query.output(), query.output().dtype())};
      query.offer(offer);
      has_offer = true;
    }
    if (!has_offer) query.decline("oneDNN has no primitive for it with the channels last");
  }

  NarrowKernel(const Signature& call, const dnnl::engine& engine)
      : NarrowKernel(call, bare_product(call, call.input(kW)), engine) {}

  int64_t scratch_bytes() const {
    return x_room_ + (is_of_bytes_ ? 2 * y_room_ + w_room_ : 0) + product_.scratch_bytes();
  }
  int64_t prepared_bytes() const { return product_.prepared_bytes(); }

  void run(const Frame& frame) const {
    if (is_of_bytes_) return multiply_bytes(frame);
    auto* rounded = frame.scratch<uint16_t>();
    const auto* x = frame.input<float>(kX);
    for_each(frame, operands_[kX].elements(), [=](int64_t i) { rounded[i] = to_bfloat16(x[i]); });
    multiply(frame, frame.input(kW), frame.output());
  }

 private:
  NarrowKernel(const Signature& call, const InnerCall& inner, const dnnl::engine& engine)
      : product_(product_for(call).prepare(inner.call(), engine, {})),
        operands_(operands_of(inner.call())),
        is_of_bytes_(is_of_bytes(call)),
        is_scaled_(call.flag("scaled")),
        x_room_(ceil_div(operands_[kX].bytes(), 64) * 64),
        w_room_(ceil_div(padded_bytes(operands_[kW]), 64) * 64),
        y_room_(ceil_div(operands_.back().bytes(), 64) * 64),
        threads_(common::threads_for(
            call.machine(), common::traffic_ns(call.machine(), call.output().bytes() * 2))) {}

  template <class Visit>
  void for_each(const Frame& frame, int64_t count, const Visit& visit) const {
    frame.parallel_for(threads_, [&](int thread) {
      const int64_t end = count * (thread + 1) / threads_;
#pragma omp simd
      for (int64_t i = count * thread / threads_; i < end; ++i) visit(i);
    });
  }

  // Calls visit(index, column).
  template <class Visit>
  void for_each_in_rows(const Frame& frame, int64_t rows, int64_t columns,
                        const Visit& visit) const {
    frame.parallel_for(threads_, [&](int thread) {
      for (int64_t row = rows * thread / threads_; row < rows * (thread + 1) / threads_; ++row) {
#pragma omp simd
        for (int64_t column = 0; column < columns; ++column) visit(row * columns + column, column);
      }
    });
  }

  // Of the input that is at the start of the scratch.
  void multiply(const Frame& frame, const void* weights, void* result) const {
    const std::array<od_operand, 3> operands{{{operands_[kX].get(), frame.scratch(), 0},
                                              {operands_[kW].get(), const_cast<void*>(weights), 0},
                                              {operands_.back().get(), result, 0}}};
    od_frame inner = frame.raw();
    inner.input_count = 2;
    inner.inputs = operands.data();
    inner.outputs = &operands.back();
    inner.scratch = frame.scratch() + scratch_bytes() - product_.scratch_bytes();
    product_.run(Frame(nullptr, &inner));
  }

  void multiply_bytes(const Frame& frame) const {
    const int64_t filters = frame.input_desc(kW).extent(0);
    const int64_t results = frame.output_desc().elements();
    const int64_t inputs = frame.input_desc(kX).elements();
    const auto* w_zeros = frame.input<int8_t>(kWZero);
    const bool has_w_zeros = std::count(w_zeros, w_zeros + filters, 0) < filters;
    auto* staged = frame.scratch<uint8_t>();
    auto* part = reinterpret_cast<uint32_t*>(staged + x_room_);
    auto* totals = reinterpret_cast<uint32_t*>(staged + x_room_ + y_room_);
    auto* ones = staged + x_room_ + 2 * y_room_;
    if (has_w_zeros) fill_with_ones(frame.input_desc(kW), ones);
    const auto centered = [&](uint32_t* sums) {
      multiply(frame, frame.input(kW), sums);
      if (!has_w_zeros) return;
      multiply(frame, ones, part);
      for_each_in_rows(frame, results / filters, filters,
                       [=](int64_t i, int64_t filter) { sums[i] -= w_zeros[filter] * part[i]; });
    };

    const uint8_t flip = frame.input_desc(kX).dtype() == DType::kInt8 ? 0x80 : 0;
    const auto* x = frame.input<uint8_t>(kX);
    for_each(frame, inputs, [=](int64_t i) { staged[i] = x[i] ^ flip; });
    centered(totals);
    if (const uint8_t x_zero = *frame.input<uint8_t>(kXZero) ^ flip; x_zero != 0) {
      auto* offsets = frame.output<uint32_t>();
      std::fill_n(staged, inputs, x_zero);
      centered(offsets);
      for_each(frame, results, [=](int64_t i) { totals[i] -= offsets[i]; });
    }
    give(frame, reinterpret_cast<const int32_t*>(totals), results / filters, filters);
  }

  void give(const Frame& frame, const int32_t* sums, int64_t rows, int64_t filters) const {
    if (frame.output_desc().dtype() == DType::kInt32)
      return void(std::copy_n(sums, rows * filters, frame.output<int32_t>()));
    const float x_scale = *frame.input<float>(kXScale);
    const auto* scales = frame.input<float>(kWScale);
    auto* y = frame.output<float>();
    for_each_in_rows(frame, rows, filters, [=, is_scaled = is_scaled_](int64_t i, int64_t filter) {
      y[i] = static_cast<float>(sums[i]) * (is_scaled ? x_scale * scales[filter] : 1);
    });
  }

  // The padding stays zero.
  static void fill_with_ones(const DescView& weight, uint8_t* bytes) {
    std::fill_n(bytes, padded_bytes(weight), 0);
    for (int64_t index = 0; index < weight.elements(); ++index) {
      int64_t offset = 0;
      int64_t rest = index;
      for (int axis = 0; axis < weight.rank(); rest /= weight.extent(axis++))
        offset += weight.offset(axis, rest % weight.extent(axis));
      bytes[offset] = 1;
    }
  }

  DividedKernel product_;
  std::vector<Desc> operands_;  // of the bare product
  bool is_of_bytes_;
  bool is_scaled_;
  int64_t x_room_;
  int64_t w_room_;
  int64_t y_room_;
  int threads_;
};

}  // namespace

void add_narrow_products(Registrar& registrar, const dnnl::engine& engine) {
  registrar.add_kernel<NarrowKernel>("quantized_conv", "narrow_convolution", engine);
  registrar.add_kernel<NarrowKernel>("quantized_matmul", "narrow_matmul", engine);
}

}  // namespace opdock::onednn
