#include "simd/ops/quantized/product.hpp"

#include "common/conv_shape.hpp"
#include "simd/micro/quantize.hpp"

namespace opdock::simd {
namespace {

bool requantizes(const Signature& call) {
  return is_fused(call) && call.integer("dtype") != OD_FLOAT32;
}

Epilogue ending_epilogue(const Signature& call, Ints shape) {
  const Ints steps = is_fused(call) ? call.ints("steps") : Ints();
  const Epilogue::Inputs inputs{.first_operand = head_count(call),
                                .end = call.input_count() - (requantizes(call) ? 2 : 0)};
  return convolves(call) ? Epilogue(call, steps, inputs, shape)
                         : Epilogue(call, steps, inputs, Rows(shape));
}

// The result's shape, or none if the standard operator would refuse the operands.
std::optional<Shape> head_shape(const Signature& call) {
  const int64_t head = call.integer("head");
  if ((head != 6 && head != 2 && (convolves(call) || head != 4)) ||
      head + (requantizes(call) ? 2 : 0) > call.input_count()) {
    return std::nullopt;
  }
  const DescView x = call.input(Head::kInput);
  const DescView weight = call.input(Head::kWeight);
  const int64_t bits = convolves(call) ? 8 : call.integer("bits");
  const int64_t block = convolves(call) ? 0 : call.integer("block");
  const auto is = [&](int input, DType dtype, const Shape& shape) {
    const DescView own = call.input(input);
    return own.dtype() == dtype &&
           (shape.empty() ? own.elements() == 1 : std::ranges::equal(own.shape(), shape));
  };
  if (x.rank() < 1 || weight.rank() < 2 || block < 0 || block % 2 != 0) return std::nullopt;
  const int64_t terms = x.shape().back();
  const Shape factors{weight.extent(0), block > 0 ? terms / block : 1};
  const bool takes_input = head < 6 ? x.dtype() == DType::kFloat32
                                    : is_byte(x.dtype()) && bits == 8 && block == 0 &&
                                          is(Head::kInputScale, DType::kFloat32, {}) &&
                                          is(Head::kInputZero, x.dtype(), {});
  const bool takes_weight =
      head == 2 ? is_float(weight.dtype()) && size_of(weight.dtype()) == 2 && bits == 8
                : is_byte(weight.dtype()) &&
                      (bits == 8 || (bits == 4 && weight.dtype() == DType::kUInt8)) &&
                      is(Head::kScale, DType::kFloat32, factors) &&
                      is(Head::kZero, weight.dtype(), factors);
  if (!takes_input || !takes_weight) return std::nullopt;
  if (convolves(call)) return common::conv_shape(call, x, weight);
  if (weight.rank() != 2 || weight.extent(1) * 8 / bits != terms ||
      (block > 0 && terms % block != 0))
    return std::nullopt;
  Shape shape(x.shape().begin(), x.shape().end());
  shape.back() = weight.extent(0);
  return shape;
}

void infer_quantized_layer(Inference& call) {
  const std::optional<Shape> shape = head_shape(call);
  if (!shape) fail(OD_INVALID_ARGUMENT, "the operands and attributes do not describe a layer");
  const int64_t dtype = call.integer("dtype");
  for (int i = call.input_count() - 2; requantizes(call) && i < call.input_count(); ++i) {
    if ((dtype != OD_INT8 && dtype != OD_UINT8) || call.input(i).elements() != 1)
      fail(OD_INVALID_ARGUMENT, "it quantizes to bytes, with one scale and one zero point");
    call.cast_input(i, DType::kFloat32);
  }
  ending_epilogue(call, *shape);
  call.add_output(static_cast<DType>(dtype), *shape);
}

}  // namespace

Desc in_even_rows(const DescView& x) {
  const Rows rows(x.shape());
  const Desc contiguous = rows.contiguous(x);
  return RowStarts(contiguous, rows).is_even() ? contiguous : Desc::plain(x);
}

int64_t row_pitch(const DescView& x) { return RowStarts(x, Rows(x.shape()))(1); }

Ending::Ending(const Signature& call, Ints shape)
    : columns_(call.input(Head::kWeight).extent(0)),
      rows_(element_count(shape) / columns_),
      y_scale_(requantizes(call) ? call.input_count() - 2 : -1),
      epilogue_(ending_epilogue(call, shape)) {}

double Ending::serial_ns(const Signature& call) const {
  return epilogue_.serial_ns(call) + common::traffic_ns(call.machine(), call.output().bytes());
}

void Ending::offer(Query& query, Offer offer) const {
  const DescView y = query.output();
  const Layout layout =
      convolves(query) ? Layout::channels_last(y.rank()) : Layout::plain(y.rank());
  offer.flags = OD_OFFER_REAL_TIME;
  offer.outputs = {Desc::dense(DType::kFloat32, y.shape(), layout)};
  if (!epilogue_.set_layouts(query, offer)) return query.decline("an operand repeats within a row");
  offer.outputs = {Desc::dense(y, layout)};
  query.offer(offer);
}

void Ending::prepare(const Signature& call, Epilogue::Registers registers) {
  epilogue_.prepare(call, registers);
  if (y_scale_ >= 0) quantize_ = find_quantize(call.output().dtype());
}

Finish<float> Ending::in_registers(const Frame& frame, int64_t row, int64_t column) const {
  Finish<float> finish = epilogue_.finish<float>(frame);
  for (PerColumn<float>* operand : {&finish.bias, &finish.slope}) {
    if (operand->values != nullptr && !operand->is_shared) operand->values += column;
  }
  if (finish.addend != nullptr) finish.addend += row * columns_ + column;
  return finish;
}

void Ending::aim(const Frame& frame, Interval rows, int64_t column, float* scratch,
                 WordEnd& end) const {
  if (y_scale_ < 0 || has_program()) {
    end.y = reinterpret_cast<std::byte*>(sums(frame, rows, scratch) + column);
    return;
  }
  end.dtype = frame.output_desc().dtype();
  end.y = frame.output() + rows.begin * columns_ + column;
  end.y_scale = *frame.input<float>(y_scale_);
  end.y_zero = *frame.input<float>(y_scale_ + 1);
}

void Ending::finish(const Frame& frame, float* sums, Interval rows, Interval columns) const {
  // The epilogue finds its operands at the offsets of the whole result.
  epilogue_.apply(frame, {sums - rows.begin * columns_, {.step = columns_}, rows, columns});
  if (quantize_ == nullptr) return;
  std::array<std::array<float, kMaxLanes>, 2> factors;
  std::array<Source, 3> sources;
  for (const int i : {0, 1}) {
    factors[i].fill(*frame.input<float>(y_scale_ + i));
    sources[1 + i] = {reinterpret_cast<const std::byte*>(factors[i].data()), Source::kRepeating};
  }
  const int64_t together = columns.size() == columns_ ? rows.size() : 1;
  for (int64_t row = 0; row < rows.size(); row += together) {
    const int64_t at = row * columns_ + columns.begin;
    sources[0] = {reinterpret_cast<const std::byte*>(sums + at), Source::kWhole};
    quantize_(frame.output() + rows.begin * columns_ + at, sources.data(),
              together * columns.size());
  }
}

Units::Units(int64_t rows, int64_t panels, int64_t most_rows, int threads)
    : rows_(rows), panels_(panels), blocks_(ceil_div(rows, most_rows)) {
  // Cores seldom run at one speed, so each has several units, if rows or panels allow.
  constexpr int64_t kUnitsForEach = 6;
  constexpr int64_t kFewestPanels = 3;
  constexpr int64_t kFewestRows = 24;
  const int64_t wanted = threads > 1 ? threads * kUnitsForEach : 1;
  parts_ = std::clamp(ceil_div(wanted, blocks_), int64_t{1}, ceil_div(panels, kFewestPanels));
  // Threads that share rows each stage them.
  if (blocks_ >= threads && blocks_ < wanted && panels < wanted) parts_ = 1;
  blocks_ = std::max(blocks_, std::min(ceil_div(wanted, 2 * parts_), rows / kFewestRows));
  if (parts_ == 1 && blocks_ > threads)
    blocks_ = std::min(ceil_div(blocks_, threads) * threads, rows);
  threads_ = static_cast<int>(std::min<int64_t>(threads, blocks_ * parts_));
}

void add_quantized_kernels(Registrar& registrar) {
  const auto add = [&](const char* name, std::vector<AttributeDef> attributes) {
    attributes.insert(attributes.end(), {{"compute", OD_STRING, "float32"},
                                         {"scaled", OD_FLAG, true},
                                         {"dtype", OD_INT, int64_t{OD_FLOAT32}},
                                         AttributeDef::required("head", OD_INT),
                                         {"steps", OD_INTS, Shape()}});
    add_operator(registrar, {.name = name,
                             .summary = "A quantized layer, its elementwise steps and a quantize",
                             .min_inputs = 2,
                             .max_inputs = 8 + static_cast<int>(Epilogue::kMostOperands),
                             .attributes = std::move(attributes),
                             .weights = 0b1110,
                             .infer = infer_quantized_layer});
  };
  add(kQuantizedProducts[1], {{"bits", OD_INT, 8}, {"block", OD_INT, 0}});
  add(kQuantizedConvolutions[1], {AttributeDef::required("stride", OD_INTS),
                                  AttributeDef::required("padding", OD_INTS),
                                  AttributeDef::required("dilation", OD_INTS),
                                  {"groups", OD_INT, 1}});
  add_narrow_kernels(registrar);
  add_word_kernels(registrar);
  add_word_packing(registrar);
  add_byte_steps(registrar);
  add_conversion_kernels(registrar);
}

}  // namespace opdock::simd
