// Operators that slide a window, and their gradients.
#include "cli/check/calls/families.hpp"

namespace opdock::cli::checker {
namespace {

// The shape that a call's window gives `x`, with these taps and channels.
Shape slid(const Call& call, Ints taps, int64_t channels) {
  const auto find = [&](std::string_view name) {
    const auto found = std::ranges::find(call.attributes, name, &Value::key);
    return found == call.attributes.end() ? nullptr : &*found;
  };
  const auto entry = [&](std::string_view name, size_t index, int64_t fallback) {
    const Value* list = find(name);
    return list == nullptr ? fallback : list->ints()[index % list->ints().size()];
  };
  const Shape& x = call.inputs[0].shape;
  Shape shape{x[0], channels};
  for (size_t i = 0; i < taps.size(); ++i) {
    const int64_t stride = entry("stride", i, find("window") != nullptr ? taps[i] : 1);
    const int64_t slack = x[i + 2] + entry("padding", i, 0) + entry("padding", i + taps.size(), 0) -
                          (taps[i] - 1) * entry("dilation", i, 1) - 1;
    shape.push_back(1 + (find("ceil_mode") != nullptr ? ceil_div(slack, stride) : slack / stride));
  }
  return shape;
}

}  // namespace

Calls convolutions(bool transposed) {
  Calls calls{
      example("ragged", "2x19x5x6 11x19x3x3 11", {ints("padding", {1})}),
      example("whole_blocks", "1x16x6x6 32x16x3x3"),
      example("pointwise", "2x19x3x5 21x19x1x1 21"),
      example("strided", "1x3x11x12 9x3x3x2",
              {ints("stride", {2, 3}), ints("padding", {1, 0, 2, 1})}),
      example("dilated", "1x9x7x9 8x9x2x3 8", {ints("dilation", {3, 2})}),
      example("grouped", "1x16x5x5 32x8x3x3 32", {named("groups", 2)}),
      example("ragged_groups", "1x9x4x5 6x3x2x2", {named("groups", 3)}),
      example("depthwise", "2x19x5x7 19x1x3x3 19", {named("groups", 19), ints("padding", {1})}),
      example("line", "2x5x23 7x5x4 7", {ints("stride", {2})}),
      example("volume", "1x5x4x4x5 9x5x2x3x2", {ints("padding", {1})}),
      example("empty", "1x0x4x4 3x0x3x3 3"),
      example("large", "1x24x19x20 35x24x3x3 35", {ints("padding", {1})}),
      example("large_line", "1x3x2500 16x3x5 16", {ints("padding", {4, 2}), ints("stride", {2})}),
      example("large_grouped", "1x32x19x20 64x8x3x3 64", {named("groups", 4)}),
      example("large_depthwise", "2x37x31x33 37x1x3x3", {named("groups", 37)})};
  if (!transposed) calls.push_back(example("large_one_window", "9x67x3x3 227x67x3x3 227"));
  calls.push_back(long_sum("channels", text("1x", kLong, "x1 16x", kLong, "x1")));
  if (!transposed) calls.push_back(long_sum("taps", text("1x1x", kLong + 1, " 1x1x", kLong)));
  for (Call& each : calls) {
    Shape& weight = each.inputs[1].shape;
    each.terms += element_count(Ints(weight).subspan(1));
    if (!transposed) continue;
    const int64_t channels = each.inputs[0].shape[1];
    const int64_t groups = channels == 0 ? 1 : channels / weight[1];
    weight[1] = weight[0] / groups;
    weight[0] = channels;
    if (each.name == "strided") each.attributes.push_back(ints("output_padding", {1, 2}));
  }
  return calls;
}

Calls pools(bool averages) {
  const auto pool = [](const char* name, const char* x, const Shape& window,
                       std::vector<Value> attributes = {}) {
    attributes.push_back(ints("window", window));
    return example(name, x, std::move(attributes), element_count(window));
  };
  const Value padding = ints("padding", {1});
  const Value stride = ints("stride", {2});
  const Value ceil_mode = named("ceil_mode", true);
  Calls calls{pool("ragged", "2x19x7x8", {3, 3}, {stride, padding}),
              pool("whole_blocks", "1x16x6x6", {2, 2}),
              pool("global", "2x19x3x5", {3, 5}),
              pool("ceil_mode", "1x9x8x6", {3, 3}, {stride, ceil_mode}),
              pool("dilated", "1x9x7x9", {2, 3}, {ints("dilation", {2})}),
              pool("line", "2x5x23", {4}, {padding}),
              pool("volume", "1x5x4x5x6", {2, 2, 3}),
              pool("large", "2x37x31x33", {3, 3}, {stride})};
  if (!averages) return calls;
  const Value counts = named("count_padding", true);
  calls.push_back(pool("count_padding", "1x9x7x7", {3, 3}, {stride, padding, counts}));
  calls.push_back(pool("count_to_edge", "1x9x6x8", {3, 3}, {stride, padding, counts, ceil_mode}));
  calls.push_back(pool("large_image", "1x32x61x63", {3, 3}, {padding, counts}));
  calls.push_back(long_sum("window", text("1x2x", kLong), {ints("window", {kLong})}));
  return calls;
}

Calls weight_gradients() {
  Calls calls = convolutions(false);
  std::erase_if(calls, [](const Call& each) { return each.name == "empty" || each.is_long(); });
  for (Call& each : calls) {
    const Shape weight = each.inputs[1].shape;
    const Shape taps(weight.begin() + 2, weight.end());
    each.inputs = {each.inputs[0], {slid(each, taps, weight[0])}};
    each.attributes.push_back(ints("window", taps));
    each.terms = element_count(each.inputs[1].shape) / weight[0];
  }
  calls.push_back(example("empty", "0x3x4x4 0x5x2x2", {ints("window", {3})}));
  calls.push_back(
      long_sum("batch", text("16x16x", kLong / 16, " 16x16x", kLong / 16), {ints("window", {1})}));
  calls.push_back(long_sum("image", text("1x3x256x", kLong / 256, " 1x8x256x", kLong / 256),
                           {ints("window", {1})}));
  return calls;
}

Calls pool_gradients(bool averages) {
  Calls calls = pools(averages);
  std::erase_if(calls, [](const Call& each) { return each.is_long(); });
  for (Call& each : calls) {
    const Shape x = each.inputs[0].shape;
    each.inputs.push_back({slid(each, each.attributes.back().ints(), x[1])});
    if (!averages) continue;
    each.inputs.erase(each.inputs.begin());
    each.attributes.push_back(ints("shape", x));
  }
  return calls;
}

Calls resizes() {
  const auto to = [](const char* name, const char* x, const Shape& sizes, const char* mode) {
    return example(name, x, {ints("sizes", sizes), named("mode", mode)}, 16);
  };
  return {to("ragged", "2x19x3x5", {7, 9}, "linear"),
          to("nearest", "2x19x3x5", {6, 10}, "nearest"),
          to("cubic", "1x16x5x23", {8, 11}, "cubic"),
          to("line", "2x9x11", {37}, "linear"),
          to("volume", "2x3x2x3x4", {3, 2, 5}, "linear"),
          to("large", "2x37x31x33", {62, 66}, "linear")};
}

}  // namespace opdock::cli::checker
