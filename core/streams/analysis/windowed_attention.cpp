// Attention whose mask hides all but a band of keys around each query needs only those.
#include "core/eager/host_data.hpp"
#include "core/eager/numbers.hpp"
#include "core/streams/analysis/idioms.hpp"

namespace opdock::core {
namespace {

// A score that is so far down has no weight left in float32.
constexpr double kHiddenScore = -1e4;
// The mask grows with the square of this.
constexpr int64_t kMostMaskedFrames = 2048;

// Of an operand of shape (..., frames, frames): calls visit(matrix, query, key, value).
template <class Visit>
void for_each_pair(const Numbers& all, int64_t frames, const Visit& visit) {
  for (int64_t at = 0, matrix = 0; at < all.size(); ++matrix) {
    for (int64_t query = 0; query < frames; ++query) {
      for (int64_t key = 0; key < frames; ++key) visit(matrix, query, key, all[at++]);
    }
  }
}

}  // namespace

// The way from the scores to the weights.
struct IdiomRewriting::Band {
  int64_t width() const { return before + 1 + after; }

  EdgeId queries = kNone, keys = kNone, values = kNone;  // each ends in (frames, size)
  EdgeId scores = kNone;
  std::vector<Node> steps{};  // elementwise, with constants
  EdgeId nan_weight = kNone;  // what stands for one
  int64_t frames = 0;
  int64_t before = 0, after = 0;
};

bool IdiomRewriting::find_band(const Node& node, Band& band) {
  const auto is_paired = [&](EdgeId edge) {
    return axis_of(edge) == TimeAxes::kPaired && !is_constant(edge);
  };
  const int rank = graph_.desc(node.outputs[0]).rank();
  band.frames = frames_of(node.outputs[0]);
  band.before = band.after = band.frames;
  if (node.is("attention")) {
    const registry::Inference inference = NodeCall(graph_, node).infer(context_);
    if (canonical(inference, "causal").as.integer != 0) band.after = 0;
    if (const od_value& window = canonical(inference, "window"); window.kind == OD_INT)
      band.before = window.as.integer - 1;
    const DType dtype = graph_.desc(node.outputs[0]).dtype();
    if (canonical(inference, "zeroes").as.string == std::string_view("nan"))
      band.nan_weight = number(0, dtype);
    band.queries =
        emit("multiply", {node.inputs[0], number(canonical(inference, "scale").as.real, dtype)});
    band.keys = node.inputs[1];
    band.values = node.inputs[2];
    band.scores = node.outputs[0];
    if (node.inputs.size() > 3) {
      const EdgeId mask = node.inputs[3];
      const double hidden = -HUGE_VAL;
      band.steps = {
          graph_.desc(mask).dtype() == DType::kBool
              ? Node{&context_.runtime().op("where"),
                     {mask, band.scores, literal(DType::kFloat64, {}, &hidden)},
                     {},
                     site_,
                     node.outputs}
              : Node{&context_.runtime().op("add"), {band.scores, mask}, {}, site_, node.outputs}};
    }
  } else {
    EdgeId weights = node.inputs[0];
    if (const Node* choice = maker(weights, "where");
        choice != nullptr && maker(choice->inputs[0], "isnan") != nullptr &&
        maker(choice->inputs[0], "isnan")->inputs[0] == choice->inputs[2]) {
      band.nan_weight = choice->inputs[1];
      weights = choice->inputs[2];
    }
    const Node* softmax = maker(weights, "softmax");
    if (softmax == nullptr) return false;
    const registry::Inference inference = NodeCall(graph_, *softmax).infer(context_);
    if (!std::ranges::equal(canonical_ints(inference, "axes"), Shape{rank - 1})) return false;
    for (band.scores = softmax->inputs[0]; maker(band.scores, "matmul") == nullptr;) {
      const Node* step = written_.maker(band.scores);
      if (step == nullptr || !step->op->has_flag(OD_OP_ELEMENTWISE) ||
          std::ranges::count_if(step->inputs, is_paired) != 1)
        return false;
      band.steps.insert(band.steps.begin(), *step);
      band.scores = *std::ranges::find_if(step->inputs, is_paired);
    }
    const EdgeIds factors = maker(band.scores, "matmul")->inputs;
    band.queries = factors[0];
    if (graph_.desc(factors[1]).rank() != rank || graph_.desc(factors[0]).rank() != rank)
      return false;
    band.keys = moved(factors[1], rank - 1, rank - 2);
    band.values = node.inputs[1];
  }

  // What the steps make of a score of 0 shows which keys they hide.
  EdgeValues values(graph_.edges.size());
  values[band.scores] = create(context_, OD_FLOAT32, {}, nullptr);
  EdgeId last = band.scores;
  for (const Node& step : band.steps) {
    for (const EdgeId input : step.inputs) {
      if (input == last) continue;
      if (!is_constant(input) || axis_of(input) >= 0) return false;
      const Edge& edge = graph_.edges[input];
      values[input] =
          input < std::ssize(is_from_length_) ? written_(input) : graph_.literals[edge.index];
    }
    last = step.outputs[0];
  }
  const Override unobserved(context_.observer, nullptr);
  evaluate(context_, band.steps, values, {last});
  if (const Descriptor& desc = values[last]->desc(); desc.rank() >= 2 &&
                                                     desc.shape().back() == band.frames &&
                                                     desc.extent(desc.rank() - 2) == band.frames) {
    int64_t before = -1;
    int64_t after = -1;
    for_each_pair(Numbers(context_, *values[last]), band.frames,
                  [&](int64_t /*matrix*/, int64_t query, int64_t key, double score) {
                    if (score <= kHiddenScore) return;
                    before = std::max(before, query - key);
                    after = std::max(after, key - query);
                  });
    band.before = std::min(band.before, before);
    band.after = std::min(band.after, after);
  }
  if (band.before < 0 || band.after < 0) return false;
  if (band.width() < band.frames) return true;
  wants_longer_signal_ = band.after < band.frames / 2 && band.frames <= kMostMaskedFrames / 2;
  return false;
}

// Of shape (..., 1, width). None unless, within the band, it depends only on how far a key is.
std::optional<EdgeId> IdiomRewriting::banded(EdgeId constant, const Band& band) {
  const Numbers all(context_, *written_(constant));
  std::vector<double> row(all.size() / (band.frames * band.frames) * band.width());
  std::vector<bool> is_known(row.size());
  bool is_alike = true;
  for_each_pair(all, band.frames, [&](int64_t matrix, int64_t query, int64_t key, double value) {
    if (key < query - band.before || key > query + band.after) return;
    const int64_t at = matrix * band.width() + key - query + band.before;
    is_alike = is_alike && (!is_known[at] || row[at] == value);
    is_known[at] = true;
    row[at] = value;
  });
  if (!is_alike) return std::nullopt;
  Shape shape = shape_of(constant);
  shape.end()[-2] = 1;
  shape.back() = band.width();
  return emit("cast", {literal(DType::kFloat64, shape, row.data())},
              {named("dtype", int64_t{raw(graph_.desc(constant).dtype())})});
}

bool IdiomRewriting::attend_in_window(const Node& node) {
  const int axis = axis_of(node.outputs[0]);
  const int rank = graph_.desc(node.outputs[0]).rank();
  const bool is_spelled = node.is("matmul") && axis_of(node.inputs[0]) == TimeAxes::kPaired &&
                          graph_.desc(node.inputs[1]).rank() == rank;
  const bool is_whole = node.is("attention") && axis_of(node.inputs[1]) == axis &&
                        frames_of(node.inputs[1]) == frames_of(node.outputs[0]);
  Band band;
  if (axis != rank - 2 || !(is_spelled || is_whole) || !find_band(node, band)) return false;

  const auto windows_of = [&](EdgeId x) {  // (..., frames, size, width)
    EdgeId all = unfolded(padded(x, axis, band.before, band.after), axis, band.width());
    if (const int64_t heads = rank > 2 ? graph_.desc(x).extent(rank - 3) : 1;
        heads > 1 && heads < graph_.desc(band.queries).extent(rank - 3)) {
      Shape sources(graph_.desc(band.queries).extent(rank - 3));
      for (int64_t head = 0; head < std::ssize(sources); ++head)
        sources[head] = head * heads / std::ssize(sources);
      all =
          emit("gather", {all, literal(DType::kInt64, Shape{std::ssize(sources)}, sources.data())},
               {named("axis", rank - 3)});
    }
    return all;
  };
  const auto times = [&](EdgeId rows, EdgeId matrices) {
    const Value inner = named("axes", Shape{rank - 1});
    return emit("squeeze", {emit("matmul", {emit("expand_dims", {rows}, {inner}), matrices})},
                {inner});
  };
  EdgeId scores = times(band.queries, windows_of(band.keys));
  const DType dtype = graph_.desc(scores).dtype();
  for (EdgeId last = band.scores; Node step : band.steps) {
    for (EdgeId& input : step.inputs) {
      const bool is_mask = input != last && axis_of(input) == TimeAxes::kPaired;
      const std::optional<EdgeId> row = is_mask         ? banded(input, band)
                                        : input == last ? scores
                                                        : input;
      if (!row) return false;
      input = *row;
    }
    scores = emit(step.op->name, step.inputs, step.attributes);
    last = step.outputs[0];
  }
  // The keys beyond the signal's ends are hidden too.
  Shape end(rank, 1);
  end[axis] = INT64_MAX;
  const EdgeId line = reshaped(
      emit("slice", {band.values}, {named("begin", Shape(rank)), named("end", end)}), {-1});
  const EdgeId outside = unfolded(
      padded(for_each_frame(number(0, dtype), line), 0, band.before, band.after, -HUGE_VAL), 0,
      band.width());
  scores = emit("add", {emit("cast", {scores}, {named("dtype", int64_t{raw(dtype)})}), outside});
  EdgeId weights = emit("softmax", {scores}, {named("axes", Shape{rank - 1})});
  if (band.nan_weight != kNone)
    weights = emit("where", {emit("isnan", {weights}), band.nan_weight, weights});
  times(weights, moved(windows_of(band.values), rank, rank - 1));
  return true;
}

}  // namespace opdock::core
