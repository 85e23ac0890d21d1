// LSTM, GRU and RNN. The usual forms are one operator for each direction; the rest are unrolled.
#include "onnx/errors.hpp"
#include "onnx/ops/families.hpp"

namespace opdock::onnx {
namespace {

using Results = std::vector<Tensor>;
using Activation = std::function<Tensor(const Tensor&)>;

enum Input { kX, kW, kR, kBias, kLengths, kH, kC, kPeepholes };

// The activations that have parameters take them from two lists, in turn.
class Activations {
 public:
  explicit Activations(NodeReader& node)
      : alphas_(node.reals("activation_alpha").value_or(std::vector<float>())),
        betas_(node.reals("activation_beta").value_or(std::vector<float>())) {}

  Activation next(const std::string& name) {
    if (name == "sigmoid" || name == "tanh" || name == "relu") {
      return [name](const Tensor& x) { return call(name.c_str(), {x}); };
    }
    if (name == "softsign") return [](const Tensor& x) { return x / (abs(x) + 1); };
    if (name == "softplus")
      return [](const Tensor& x) { return call("logaddexp", {x, scalar(0, x)}); };
    if (name == "leakyrelu") {
      return [a = take(alphas_, 0.01F)](const Tensor& x) { return where(x < 0, x * a, x); };
    }
    if (name == "thresholdedrelu") {
      return [a = take(alphas_, 1)](const Tensor& x) { return where(x > a, x, 0); };
    }
    if (name == "elu") {
      return [a = take(alphas_, 1)](const Tensor& x) {
        return where(x < 0, call("expm1", {x}) * a, x);
      };
    }
    if (name == "affine") {
      return [a = take(alphas_, 1), b = take(betas_, 0)](const Tensor& x) { return x * a + b; };
    }
    if (name == "scaledtanh") {
      return
          [a = take(alphas_, 1), b = take(betas_, 1)](const Tensor& x) { return tanh(x * b) * a; };
    }
    if (name == "hardsigmoid") {
      return [a = take(alphas_, 0.2F), b = take(betas_, 0.5F)](const Tensor& x) {
        return minimum(maximum(x * a + b, 0), 1);
      };
    }
    fail(OD_UNSUPPORTED, "attribute \"activations\" has the unknown value ", quote(name));
  }

 private:
  static double take(std::vector<float>& list, float fallback) {
    if (list.empty()) return fallback;
    const float value = list.front();
    list.erase(list.begin());
    return value;
  }

  std::vector<float> alphas_;
  std::vector<float> betas_;
};

// The weights of one direction.
struct Pass {
  int64_t index;
  bool reverse;
  Tensor w, r, w_bias, r_bias, peepholes;
};

Tensor entry(const Tensor& x, int64_t index) {
  return squeeze(slice_axis(x, 0, index, index + 1), 0);
}

Results equal_parts(const Tensor& x, int64_t count) {
  return split(x, Shape(count, x.extent(-1) / count), -1);
}

Tensor joined(const Results& parts, int64_t axis) {
  return parts.size() == 1 ? expand_dims(parts[0], axis) : stack(parts, axis);
}

class Recurrence {
 public:
  Recurrence(NodeReader& node, std::string_view op)
      : op_(op),
        gates_(op == "lstm"  ? 4
               : op == "gru" ? 3
                             : 1),
        hidden_(node.integer("hidden_size")),
        batch_first_(node.flag("layout")),
        reset_first_(op == "gru" && !node.flag("linear_before_reset")),
        couples_(op == "lstm" && node.flag("input_forget")),
        clip_(node.real("clip")) {
    const std::string_view direction = node.string("direction").value_or("forward");
    if (direction != "forward" && direction != "reverse" && direction != "bidirectional") {
      fail(OD_BAD_FILE, "attribute \"direction\" has the unknown value ", quote(direction));
    }
    if (clip_ && !(*clip_ > 0)) fail(OD_BAD_FILE, "attribute \"clip\" must be positive");
    directions_ = direction == "bidirectional" ? 2 : 1;
    reverse_ = direction == "reverse";
    read_activations(node);
  }

  void operator()(NodeCall& io) const {
    const Tensor x = steps_first(io.tensor(kX));
    const Sizes state{directions_, x.size(1), check_weights(io, x)};
    const Sizes& lengths = io.sizes(kLengths);
    check_lengths(io, lengths, x);
    std::vector<Results> outputs(op_ == "lstm" ? 3 : 2);
    for (int64_t index = 0; index < directions_; ++index) {
      Results states;
      for (size_t input = kH; input < kH + outputs.size() - 1; ++input) {
        const Tensor all =
            io.has(input) ? steps_first(io.tensor(input)) : broadcast_to(scalar(0, x), state);
        require_shape(input, all, state);
        states.push_back(entry(all, index));
      }
      const Pass pass = pass_of(io, index);
      const bool is_ragged =
          std::count(lengths.begin(), lengths.end(), x.size(0)) != std::ssize(lengths);
      const Results results =
          is_ragged ? run_each(pass, x, states, values_of(lengths)) : run(pass, x, states);
      for (size_t i = 0; i < outputs.size(); ++i) outputs[i].push_back(results[i]);
    }
    if (io.wants(0)) {
      // Exporters go on to merge the directions with the features, which is then a view.
      const Tensor y = joined(outputs[0], 2);
      io.give(batch_first_ ? transpose(y, {1, 0, 2, 3}) : transpose(y, {0, 2, 1, 3}));
    }
    for (size_t i = 1; i < outputs.size(); ++i) {
      if (io.wants(i)) io.give(steps_first(joined(outputs[i], 0)), i);
    }
  }

 private:
  void read_activations(NodeReader& node) {
    std::vector<std::string> usual;
    for (int64_t i = 0; i < directions_; ++i) {
      if (gates_ > 1) usual.emplace_back("sigmoid");
      usual.insert(usual.end(), op_ == "lstm" ? 2 : 1, "tanh");
    }
    std::vector<std::string> names = usual;
    if (const auto given = node.strings("activations")) names.assign(given->begin(), given->end());
    // The specification's default for an RNN has two entries, whatever the direction.
    if (gates_ == 1 && names.size() == 2) names.resize(directions_);
    if (names.size() != usual.size()) {
      fail(OD_BAD_FILE, "attribute \"activations\" has ", names.size(), " entries, not ",
           usual.size());
    }
    Activations activations(node);
    for (std::string& name : names) {
      std::ranges::transform(name, name.begin(), detail::lower);
      activations_.push_back(activations.next(name));
    }
    rectifies_ = gates_ == 1 && std::ranges::count(names, "relu") == directions_;
    is_usual_ = (names == usual || rectifies_) && !clip_ && !couples_;
  }

  Tensor steps_first(const Tensor& x) const {
    if (x.rank() != 3) fail(OD_INVALID_ARGUMENT, "shape ", x.shape(), " must have three axes");
    return batch_first_ ? transpose(x, {1, 0, 2}) : x;
  }

  static void require_shape(size_t input, const Tensor& given, const Sizes& shape) {
    if (given.sizes() != shape) {
      fail(OD_INVALID_ARGUMENT, "input ", input, " has shape ", given.shape(), ", not ",
           examples_of(shape));
    }
  }

  // Gives the hidden size.
  int64_t check_weights(const NodeCall& io, const Tensor& x) const {
    const Tensor& r = io.tensor(kR);
    const int64_t hidden = hidden_.value_or(r.rank() == 3 ? r.extent(2) : 0);
    const int64_t width = checked_product(gates_, hidden);
    require_shape(kR, r, {directions_, width, hidden});
    require_shape(kW, io.tensor(kW), {directions_, width, x.extent(2)});
    if (io.has(kBias)) require_shape(kBias, io.tensor(kBias), {directions_, 2 * width});
    if (io.has(kPeepholes))
      require_shape(kPeepholes, io.tensor(kPeepholes), {directions_, 3 * hidden});
    return hidden;
  }

  static void check_lengths(const NodeCall& io, const Sizes& lengths, const Tensor& x) {
    const auto fits = [&](const Size& length) { return length >= 0 && length <= x.size(0); };
    if (io.has(kLengths) &&
        (std::ssize(lengths) != x.size(1) || !std::ranges::all_of(lengths, fits))) {
      fail(OD_INVALID_ARGUMENT, "sequence_lens ", examples_of(lengths), " do not go with ",
           x.extent(0), " steps of ", x.extent(1), " samples");
    }
  }

  Pass pass_of(const NodeCall& io, int64_t index) const {
    const Tensor w = entry(io.tensor(kW), index);
    const Results biases = io.has(kBias) ? equal_parts(entry(io.tensor(kBias), index), 2)
                                         : Results(2, broadcast_to(scalar(0, w), w.extent(0)));
    return {index,
            reverse_ || index == 1,
            w,
            entry(io.tensor(kR), index),
            biases[0],
            biases[1],
            io.has(kPeepholes) ? entry(io.tensor(kPeepholes), index) : Tensor()};
  }

  // These give y, and then the last states.
  Results run(const Pass& pass, const Tensor& x, const Results& states) const {
    if (!is_usual_ || pass.peepholes) return unroll(pass, x, states);
    Results inputs{x, pass.w, pass.r, pass.w_bias, pass.r_bias};
    inputs.insert(inputs.end(), states.begin(), states.end());
    if (op_ == "lstm") return call_many("lstm", 3, inputs, {{"reverse", pass.reverse}});
    if (gates_ == 1)
      return call_many("rnn", 2, inputs, {{"reverse", pass.reverse}, {"relu", rectifies_}});
    return call_many("gru", 2, inputs, {{"reverse", pass.reverse}, {"reset_first", reset_first_}});
  }

  Results run_each(const Pass& pass, const Tensor& x, const Results& states, Ints lengths) const {
    std::vector<Results> parts(states.size() + 1);
    for (int64_t sample = 0; sample < x.extent(1); ++sample) {
      Results own;
      for (const Tensor& state : states) own.push_back(slice_axis(state, 0, sample, sample + 1));
      own = run(pass, slice(x, {{0, lengths[sample]}, {sample, sample + 1}}), own);
      own[0] = pad(own[0], {0, 0, 0}, {x.extent(0) - lengths[sample], 0, 0});
      for (size_t i = 0; i < parts.size(); ++i) parts[i].push_back(own[i]);
    }
    Results results;
    for (const Results& samples : parts) results.push_back(concat(samples, -2));
    return results;
  }

  Results unroll(const Pass& pass, const Tensor& x, Results states) const {
    const int64_t steps = x.extent(0);
    const Tensor from_x = matmul(x, transpose(pass.w)) + pass.w_bias;
    Results ys(steps);
    for (int64_t i = 0; i < steps; ++i) {
      const int64_t t = pass.reverse ? steps - 1 - i : i;
      step(pass, entry(from_x, t), states);
      ys[t] = states[0];
    }
    states.insert(states.begin(),
                  steps > 0 ? stack(ys) : slice_axis(expand_dims(states[0], 0), 0, 0, 0));
    return states;
  }

  void step(const Pass& pass, const Tensor& from_x, Results& states) const {
    const Activation* own = &activations_[pass.index * activations_.size() / directions_];
    const auto activate = [&](int which, const Tensor& x) {
      return own[which](clip_ ? minimum(maximum(x, -*clip_), *clip_) : x);
    };
    const auto from = [&](const Tensor& h) { return matmul(h, transpose(pass.r)) + pass.r_bias; };
    Tensor& h = states[0];
    if (op_ == "lstm") {
      Tensor& c = states[1];
      const Results sums = equal_parts(from_x + from(h), 4);
      const Results peepholes = pass.peepholes ? equal_parts(pass.peepholes, 3) : Results();
      const auto gate = [&](int g) {
        return activate(0, pass.peepholes ? sums[g] + peepholes[g] * c : sums[g]);
      };
      const Tensor input = gate(0);
      c = (couples_ ? 1 - input : gate(2)) * c + input * activate(1, sums[3]);
      h = gate(1) * own[2](c);
    } else if (op_ == "gru") {
      const Results x = equal_parts(from_x, 3);
      const Results recalled = equal_parts(from(h), 3);
      const Tensor reset = activate(0, x[1] + recalled[1]);
      const Tensor fresh = activate(
          1, x[2] + (reset_first_ ? equal_parts(from(reset * h), 3)[2] : reset * recalled[2]));
      h = fresh + activate(0, x[0] + recalled[0]) * (h - fresh);
    } else {
      h = activate(0, from_x + from(h));
    }
  }

  std::string op_;
  int64_t gates_;
  std::optional<int64_t> hidden_;
  bool batch_first_;
  bool reset_first_;
  bool couples_;
  std::optional<float> clip_;
  int64_t directions_ = 1;
  bool reverse_ = false;
  bool is_usual_ = false;
  bool rectifies_ = false;
  std::vector<Activation> activations_;  // those of one direction after those of the other
};

}  // namespace

Step recurrent_step(NodeReader& node, const char* op) { return Recurrence(node, op); }

}  // namespace opdock::onnx
