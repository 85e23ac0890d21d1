// Frames, their overlapping sum and interpolation, which exporters write with lists of indices.
#include "core/eager/call.hpp"
#include "core/eager/host_data.hpp"
#include "core/eager/numbers.hpp"
#include "core/streams/analysis/idioms.hpp"
#include "opdock/cpp/call.hpp"

namespace opdock::core {

// Each frame's indices are those of the last, a hop further on.
bool IdiomRewriting::unfold_instead(const Node& gather) {
  const EdgeId x = gather.inputs[0];
  const EdgeId indices = gather.inputs[1];
  const int axis = axis_of(x);
  if (!is_signal(x) || integer_of(gather, "axis") != axis || !is_constant(indices) ||
      axis_of(indices) < 0 || graph_.desc(indices).rank() > 2)
    return false;
  const Numbers all(context_, *written_(indices));
  const int64_t frames = frames_of(indices);
  if (frames < 2 || all.size() == 0) return false;
  const int64_t width = all.size() / frames;
  const bool is_time_first = axis_of(indices) == 0;
  const auto index = [&](int64_t frame, int64_t i) {
    return static_cast<int64_t>(all[is_time_first ? frame * width + i : i * frames + frame]);
  };
  const int64_t hop = index(1, 0) - index(0, 0);
  Shape taps(width);
  for (int64_t i = 0; i < width; ++i) {
    taps[i] = index(0, i);
    for (int64_t frame = 0; frame < frames; ++frame) {
      if (index(frame, i) != taps[i] + frame * hop) return false;
    }
  }
  const auto [first, last] = std::ranges::minmax(taps);
  if (hop < 1 || first < 0 || last + (frames - 1) * hop >= frames_of(x)) return false;

  EdgeId windows = unfolded(sliced(x, axis, first, INT64_MAX), axis, last - first + 1, hop);
  if (const int64_t spare = graph_.desc(windows).extent(axis) - frames; spare > 0)
    windows = sliced(windows, axis, 0, -spare);
  for (int64_t& tap : taps) tap -= first;
  const int rank = graph_.desc(x).rank();
  if (std::ranges::adjacent_find(taps, [](int64_t a, int64_t b) { return b != a + 1; }) !=
      taps.end())
    windows = emit("gather", {windows, literal(DType::kInt64, Shape{width}, taps.data())},
                   {named("axis", rank)});
  if (graph_.desc(indices).rank() == 1) {
    emit("squeeze", {windows}, {named("axes", Shape{rank})});
  } else {
    moved(windows, rank, is_time_first ? axis + 1 : axis);
  }
  return true;
}

// A frame is some hops, and each of those is added so many frames later.
bool IdiomRewriting::overlap_and_add(const Node& scatter) {
  const EdgeId base = scatter.inputs[0];
  const EdgeId indices = scatter.inputs[1];
  const EdgeId updates = scatter.inputs[2];
  const int axis = axis_of(scatter.outputs[0]);
  const registry::Inference inference = NodeCall(graph_, scatter).infer(context_);
  Shape shape = shape_of(base);
  if (canonical(inference, "axis").as.integer != axis ||
      canonical(inference, "reduction").as.string != std::string_view("add") ||
      !is_constant(base) || !is_constant(indices) || graph_.desc(indices).rank() != 1 ||
      !is_signal(updates) || graph_.desc(updates).dtype() != graph_.desc(base).dtype()) {
    return false;
  }
  const Numbers all(context_, *written_(indices));
  const int64_t length = std::exchange(shape[axis], all.size());
  int64_t width = 0;
  while (width < all.size() && all[width] == static_cast<double>(width)) ++width;
  if (shape_of(updates) != shape || width == 0 || width == all.size() || all.size() % width != 0 ||
      all[width] < 1 ||
      Numbers(context_, *written_(base))
              .count_unlike(
                  Numbers(context_, *create(context_, OD_FLOAT32, shape_of(base), nullptr)), 0) >
          0) {
    return false;
  }
  const auto hop = static_cast<int64_t>(all[width]);
  for (int64_t i = 0; i < all.size(); ++i) {
    if (static_cast<int64_t>(all[i]) != i / width * hop + i % width) return false;
  }

  const int64_t hops = ceil_div(width, hop);
  const int64_t outside = element_count(Ints(shape).first(axis));
  const EdgeId frames =
      padded(reshaped(updates, {outside, all.size() / width, width, -1}), 2, 0, hops * hop - width);
  EdgeId sum = kNone;
  for (int64_t i = 0; i < hops; ++i) {
    const EdgeId late = padded(sliced(frames, 2, i * hop, (i + 1) * hop), 1, i, hops - 1 - i);
    sum = i == 0 ? late : emit("add", {sum, late});
  }
  shape[axis] = graph_.desc(sum).extent(1) * hop;
  sum = reshaped(sum, shape);
  if (shape[axis] > length) sliced(sum, axis, 0, length - shape[axis]);
  if (shape[axis] < length) padded(sum, axis, 0, length - shape[axis]);
  return true;
}

void IdiomRewriting::emit_interpolation(EdgeId x, int axis, int64_t factor, bool is_centred) {
  const int64_t before = is_centred ? 1 : 0;
  std::vector<double> weights;
  for (int64_t tap = -before; tap <= 1; ++tap) {
    for (int64_t phase = 0; phase < factor; ++phase) {
      const double shift = is_centred ? 0.5 : 0;
      const double place =
          (static_cast<double>(phase) + shift) / static_cast<double>(factor) - shift;
      weights.push_back(std::max(1 - std::abs(place - static_cast<double>(tap)), 0.0));
    }
  }
  const EdgeId matrix =
      emit("cast", {literal(DType::kFloat64, Shape{before + 2, factor}, weights.data())},
           {named("dtype", int64_t{raw(graph_.desc(x).dtype())})});
  const EdgeId phases =
      emit("matmul", {unfolded(padded(x, axis, before, 1, 0, "edge"), axis, before + 2), matrix});
  Shape shape = shape_of(x);
  shape[axis] *= factor;
  reshaped(moved(phases, graph_.desc(x).rank(), axis + 1), shape);
}

bool IdiomRewriting::interpolate(const Node& resize) {
  const EdgeId x = resize.inputs[0];
  const int axis = axis_of(x);
  const registry::Inference inference = NodeCall(graph_, resize).infer(context_);
  const std::string_view coordinates = canonical(inference, "coordinates").as.string;
  const int64_t factor = frames_of(resize.outputs[0]) / std::max<int64_t>(frames_of(x), 1);
  Shape shape = shape_of(x);
  shape[axis] *= factor;
  const od_value& scales = canonical(inference, "scales");
  const bool has_odd_scale =
      scales.kind == OD_FLOATS && std::any_of(scales.as.reals, scales.as.reals + scales.count,
                                              [](double scale) { return scale != 0; });
  const bool is_centred = coordinates == "half_pixel" || coordinates == "pytorch_half_pixel" ||
                          coordinates == "half_pixel_symmetric";
  if (canonical(inference, "mode").as.string != std::string_view("linear") || factor < 2 ||
      has_odd_scale || shape != shape_of(resize.outputs[0]) ||
      (!is_centred && coordinates != "asymmetric")) {
    return false;
  }
  emit_interpolation(x, axis, factor, is_centred);
  return true;
}

// A weighted sum of gathers is linear, so what it does to one irregular signal shows what it is.
bool IdiomRewriting::interpolate_instead(const Node& sum) {
  constexpr size_t kMostNodes = 16;
  const EdgeId output = sum.outputs[0];
  if (output >= std::ssize(is_from_length_) || !is_float(graph_.desc(output).dtype())) return false;
  const int axis = axis_of(output);
  const auto fits = [&](EdgeId edge) {
    Shape shape = shape_of(edge);
    if (axis_of(edge) != axis || frames_of(edge) == 0 || frames_of(edge) >= frames_of(output) ||
        frames_of(output) % frames_of(edge) != 0)
      return false;
    shape[axis] = frames_of(output);
    return shape == shape_of(output);
  };
  std::set<const Node*> nodes;
  EdgeIds constants;
  EdgeId root = kNone;
  for (EdgeIds open{output}; !open.empty();) {
    const EdgeId edge = open.back();
    open.pop_back();
    const Node* node = written_.maker(edge);
    if (is_constant(edge)) {
      constants.push_back(edge);
    } else if (is_signal(edge) && fits(edge)) {
      if (root != kNone && root != edge) return false;
      root = edge;
    } else if (node == nullptr || nodes.size() > kMostNodes ||
               !(node->is("add") || node->is("subtract") || node->is("transpose") ||
                 node->is("reshape") ||
                 ((node->is("gather") || node->is("multiply")) &&
                  std::ranges::any_of(node->inputs,
                                      [&](EdgeId own) { return is_constant(own); })))) {
      return false;
    } else if (nodes.insert(node).second) {
      open.insert(open.end(), node->inputs.begin(), node->inputs.end());
    }
  }
  if (root == kNone ||
      std::ranges::none_of(nodes, [](const Node* node) { return node->is("gather"); }))
    return false;

  std::vector<double> irregular(graph_.desc(root).elements());
  for (size_t i = 0; i < irregular.size(); ++i) irregular[i] = std::sin(static_cast<double>(i * i));
  EdgeValues values(written_.graph().edges.size());
  const TensorRef signal = values[root] =
      create(context_, OD_FLOAT64, shape_of(root), irregular.data());
  for (const EdgeId constant : constants) values[constant] = written_(constant);
  std::vector<Node> ordered(nodes.size());
  std::ranges::transform(nodes, ordered.begin(), [](const Node* node) { return *node; });
  const Override unobserved(context_.observer, nullptr);
  evaluate(context_, ordered, values, {output});
  const Shape sizes{frames_of(output)};
  const Shape axes{axis};
  const std::array<od_value, 3> attributes{Attribute("sizes", sizes), Attribute("axes", axes),
                                           Attribute("mode", "linear")};
  const TensorRef expected =
      call_eagerly(context_, context_.runtime().op("resize"), *signal, attributes);
  // Its places are computed in float32.
  if (Numbers(context_, *values[output]).count_unlike(Numbers(context_, *expected), 1e-2) > 0)
    return false;
  emit_interpolation(root, axis, frames_of(output) / frames_of(root), true);
  return true;
}

}  // namespace opdock::core
