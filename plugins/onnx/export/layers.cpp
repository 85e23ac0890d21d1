// The operators that layers of networks are made of.
#include <cmath>

#include "onnx/export/rules.hpp"

namespace opdock::onnx::writer {
namespace {

// Runtimes disagree on the last window of ceil_mode, so that becomes more padding at the end.
struct Pooling {
  explicit Pooling(const Operation& op)
      : window(op.ints("window")), pads(op.ints("padding")), x(op.inputs[0]), op_(op) {
    for (size_t i = 0; i < window.size(); ++i) {
      const int64_t last = (op.result_shapes[0][i + 2] - 1) * op.ints("stride")[i];
      const int64_t end = last + (window[i] - 1) * op.ints("dilation")[i] + 1;
      int64_t& after = pads[i + window.size()];
      after = std::max(after, end - pads[i] - op.shapes[0][i + 2]);
    }
  }

  // ONNX Runtime asks this, whatever the dilation.
  bool are_pads_narrow() const {
    for (size_t i = 0; i < pads.size(); ++i) {
      if (pads[i] >= window[i % window.size()]) return false;
    }
    return true;
  }

  // Makes `widths` of the padding part of the input.
  void fill(Draft& draft, Shape widths, double value) {
    std::ranges::transform(pads, widths, pads.begin(), std::minus());
    widths.insert(widths.begin() + std::ssize(window), 2, 0);
    widths.insert(widths.begin(), 2, 0);
    x = draft.change("Pad", x, {draft.list(widths), draft.number(value, x)});
  }

  Wire apply(Draft& draft, DraftAttributes attributes = {}) const {
    attributes.insert(attributes.end(), {{"kernel_shape", window},
                                         {"strides", op_.ints("stride")},
                                         {"dilations", op_.ints("dilation")},
                                         {"pads", pads}});
    return draft.apply(op_.type, {x}, std::move(attributes));
  }

  Shape window, pads;
  Wire x;

 private:
  const Operation& op_;
};

}  // namespace

Wires write_conv(Draft& draft, const Operation& op) {
  DraftAttributes attributes{{"kernel_shape", Shape(op.shapes[1].begin() + 2, op.shapes[1].end())},
                             {"strides", op.ints("stride")},
                             {"dilations", op.ints("dilation")},
                             {"pads", op.ints("padding")},
                             {"group", op.integer("groups")}};
  if (op.attributes.find("output_padding") != nullptr)
    attributes.emplace_back("output_padding", op.ints("output_padding"));
  return {draft.apply(op.type, op.inputs, std::move(attributes))};
}

Wires write_max_pool(Draft& draft, const Operation& op) {
  Pooling pooling(op);
  if (!pooling.are_pads_narrow()) pooling.fill(draft, pooling.pads, -HUGE_VAL);
  return {pooling.apply(draft)};
}

Wires write_avg_pool(Draft& draft, const Operation& op) {
  Pooling pooling(op);
  int64_t counts_padding = op.flag("count_padding");
  if (counts_padding != 0 && (pooling.pads != op.ints("padding") || !pooling.are_pads_narrow())) {
    pooling.fill(draft, op.ints("padding"), 0);
    counts_padding = 0;
  }
  if (!pooling.are_pads_narrow()) {
    fail(OD_UNSUPPORTED, "it needs padding of ", pooling.pads,
         ", and ONNX Runtime takes only less than the window, ", pooling.window);
  }
  return {pooling.apply(draft, {{"count_include_pad", counts_padding}})};
}

Wires write_gelu(Draft& draft, const Operation& op) {
  return {draft.apply("Gelu", op.inputs, {{"approximate", op.attribute("approximate").string()}})};
}

Wires write_layer_norm(Draft& draft, const Operation& op) {
  const Shape& axes = op.ints("axes");
  if (axes.empty() || axes[0] + std::ssize(axes) != op.rank() || element_count(op.shapes[0]) == 0)
    fail(OD_UNSUPPORTED, "ONNX normalizes only the last axes");
  const Shape last(op.shapes[0].begin() + axes[0], op.shapes[0].end());
  if (std::count(op.shapes.begin() + 1, op.shapes.end(), last) + 1 != std::ssize(op.shapes))
    fail(OD_UNSUPPORTED, "the scale and the bias must have shape ", last);
  Wires operands = op.inputs;
  if (operands.size() == 1) {
    const Wire shape = draft.apply("Shape", DType::kInt64, operands, {{"start", axes[0]}});
    operands.push_back(draft.change("Expand", draft.number(1, operands[0]), {shape}));
  }
  return {draft.apply(
      "LayerNormalization", operands,
      {{"axis", axes[0]}, DraftAttribute::of_real("epsilon", op.attribute("epsilon").real())})};
}

// Only the forms on which runtimes agree. Which element is nearest hangs on rounding, unless the
// factor is whole.
Wires write_resize(Draft& draft, const Operation& op) {
  const std::string& mode = op.attribute("mode").string();
  const std::string& coordinates = op.attribute("coordinates").string();
  const Shape& axes = op.ints("axes");
  const Shape& sizes = op.ints("sizes");
  const bool is_nearest = mode == "nearest";
  bool is_usual = !axes.empty() && axes[0] >= 2 && element_count(op.result_shapes[0]) > 0 &&
                  coordinates != "tf_half_pixel_for_nn" && op.flag("antialias") == 0 &&
                  (is_nearest ? coordinates != "align_corners" : op.rank() == 4);
  for (size_t i = 0; is_usual && i < axes.size(); ++i) {
    const int64_t extent = op.shapes[0][axes[i]];
    const double scale = op.has("scales") ? op.attribute("scales").reals()[i] : 0;
    is_usual = sizes[i] > 1 && (!is_nearest || sizes[i] % extent == 0) &&
               (scale == 0 || scale * static_cast<double>(extent) == static_cast<double>(sizes[i]));
  }
  if (!is_usual) fail(OD_UNSUPPORTED, "runtimes differ on this form of Resize");
  DraftAttributes attributes{
      {"axes", axes}, {"mode", mode}, {"coordinate_transformation_mode", coordinates}};
  if (is_nearest) attributes.emplace_back("nearest_mode", op.attribute("rounding").string());
  if (mode == "cubic") {
    attributes.push_back(DraftAttribute::of_real("cubic_coeff_a", op.attribute("cubic_a").real()));
    attributes.emplace_back("exclude_outside", op.flag("exclude_outside"));
  }
  return {draft.change("Resize", op.inputs[0], {Wire(), Wire(), op.list(draft, "sizes")},
                       std::move(attributes))};
}

// The gates are in the same order, but ONNX has an axis for the directions, and one bias.
Wires write_recurrent(Draft& draft, const Operation& op) {
  enum Operand { kX, kW, kR, kWBias, kRBias, kFirstState };
  if (element_count(op.shapes[kX]) == 0 || element_count(op.shapes[kR]) == 0)
    fail(OD_UNSUPPORTED, "ONNX Runtime takes no empty sequence");
  if (op.attributes.find("relu") != nullptr && op.flag("relu") != 0)
    fail(OD_UNSUPPORTED, "its activation is not tanh");
  const Wires& in = op.inputs;
  const Wire bias = draft.apply("Concat", {in[kWBias], in[kRBias]}, {{"axis", int64_t{0}}});
  Wires operands{in[kX]};
  for (const Wire weight : {in[kW], in[kR], bias}) operands.push_back(draft.unsqueeze(weight, {0}));
  operands.emplace_back();  // the lengths of the sequences
  for (size_t i = kFirstState; i < in.size(); ++i) operands.push_back(draft.unsqueeze(in[i], {0}));

  DraftAttributes attributes{{"hidden_size", op.shapes[kR][1]},
                             {"direction", op.flag("reverse") != 0 ? "reverse" : "forward"}};
  if (op.attributes.find("reset_first") != nullptr)
    attributes.emplace_back("linear_before_reset", 1 - op.flag("reset_first"));
  Wires results = draft.apply_many(op.type, std::vector(op.result_shapes.size(), in[kX].dtype),
                                   operands, std::move(attributes));
  for (size_t i = 0; i < results.size(); ++i)
    results[i] = draft.squeeze(results[i], {i == 0 ? 1 : 0});
  return results;
}

}  // namespace opdock::onnx::writer
