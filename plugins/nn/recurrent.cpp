// LSTM and GRU, with PyTorch's parameters, on the operators of those names.
#include <cmath>

#include "nn/layer.hpp"
#include "opdock/cpp/movement.hpp"

namespace opdock::nn {
namespace {

struct Cell {
  const char* op;
  Shape gates;  // for each of the operator's, where PyTorch has it
  size_t states;
};

class RecurrentLayers {
 public:
  RecurrentLayers(const Options& options, Cell cell)
      : cell_(std::move(cell)),
        hidden_(options.size("hidden_size")),
        layers_(options.size("num_layers", 1)),
        directions_(options.flag("bidirectional", false) ? 2 : 1),
        has_bias_(options.flag("bias", true)),
        is_batch_first_(options.flag("batch_first", false)),
        dropout_(options.real("dropout", 0, 0, 1)) {
    constexpr int64_t kMostLayers = 1024;
    if (layers_ > kMostLayers) options.refuse("num_layers", text("at most ", kMostLayers));
    const int64_t rows = checked_product(std::ssize(cell_.gates), hidden_);
    const double bound = 1 / std::sqrt(static_cast<double>(hidden_));
    for (int64_t pass = 0; pass < layers_ * directions_; ++pass) {
      const auto add = [&](const char* kind, const Shape& shape) {
        parameters_.emplace_back(
            text(kind, "_l", pass / directions_, pass % directions_ == 1 ? "_reverse" : ""), shape,
            options.dtype(), Initializer{Initializer::Kind::kUniform, -bound, bound});
      };
      add("weight_ih", {rows, pass < directions_ ? options.size("input_size", OD_UNKNOWN)
                                                 : directions_ * hidden_});
      add("weight_hh", {rows, hidden_});
      if (!has_bias_) continue;
      add("bias_ih", {rows});
      add("bias_hh", {rows});
    }
  }

  static Block make(const Options& options, const Cell& cell) {
    const RecurrentLayers layers(options, cell);
    Block block = Block::define(options.type(), layers);
    for (const Parameter& parameter : layers.parameters_) parameter.add_to(block);
    return block;
  }

  Value operator()(const Block& self, const Value& arguments) const {
    const std::vector<Value> given = bound_arguments(arguments, {"input", "hx"}, 1);
    Tensor x = given[0].tensor();
    if (x.rank() != 2 && x.rank() != 3) {
      fail(OD_INVALID_ARGUMENT, "the input has shape ", x.shape(),
           ", but must be (steps, features), or with a batch ",
           is_batch_first_ ? "(batch, steps, features)" : "(steps, batch, features)");
    }
    const bool has_batch = x.rank() == 3;
    x = !has_batch ? expand_dims(x, 1) : is_batch_first_ ? transpose(x, {1, 0, 2}) : x;
    const std::vector<Tensor> first = first_states(given[1], x, has_batch);
    std::vector<std::vector<Tensor>> last(cell_.states);
    for (int64_t layer = 0; layer < layers_; ++layer) {
      std::vector<Tensor> halves;
      if (layer > 0) x = dropped_out(x, dropout_);
      for (int64_t pass = layer * directions_; pass < (layer + 1) * directions_; ++pass) {
        const std::vector<Tensor> results = run_pass(self, pass, x, first);
        halves.push_back(results[0]);
        for (size_t i = 0; i < last.size(); ++i) last[i].push_back(results[1 + i]);
      }
      x = directions_ == 1 ? halves[0] : concat(halves, 2);
    }
    std::vector<Value> states;
    for (const std::vector<Tensor>& each : last) {
      const Tensor all = each.size() == 1 ? expand_dims(each[0], 0) : stack(each);
      states.emplace_back(has_batch ? all : squeeze(all, 1));
    }
    x = !has_batch ? squeeze(x, 1) : is_batch_first_ ? transpose(x, {1, 0, 2}) : x;
    return Value::tuple({x, states.size() == 1 ? states[0] : Value::tuple(states)});
  }

 private:
  // Each is (passes, batch, hidden).
  std::vector<Tensor> first_states(const Value& given, const Tensor& x, bool has_batch) const {
    const Sizes shape{layers_ * directions_, x.size(1), hidden_};
    if (given.is_none()) return {cell_.states, broadcast_to(scalar(0, x), shape)};
    const std::vector<Value> parts = given.is_container() ? given.items() : std::vector{given};
    if (parts.size() != cell_.states || !std::ranges::all_of(parts, &Value::is_tensor))
      fail(OD_WRONG_TYPE, "hx must be ",
           cell_.states == 1 ? "a tensor" : "a pair of tensors, h and c");
    std::vector<Tensor> states;
    for (const Value& part : parts) {
      const Tensor& state = part.tensor();
      Sizes expected = shape;
      if (!has_batch) expected.erase(expected.begin() + 1);
      if (state.sizes() != expected)
        fail(OD_INVALID_ARGUMENT, "hx has shape ", state.shape(), ", but must have ",
             examples_of(expected));
      states.push_back(has_batch ? state : expand_dims(state, 1));
    }
    return states;
  }

  // A plan does this once, when it folds its constants.
  Tensor in_operators_order(const Tensor& weight) const {
    std::vector<Tensor> gates;
    for (const int64_t gate : cell_.gates)
      gates.push_back(slice_axis(weight, 0, gate * hidden_, (gate + 1) * hidden_));
    return concat(gates);
  }

  // One layer in one direction.
  std::vector<Tensor> run_pass(const Block& self, int64_t pass, const Tensor& x,
                               const std::vector<Tensor>& first) const {
    const size_t count = has_bias_ ? 4 : 2;
    std::vector<Tensor> operands{x};
    for (const Parameter& parameter : std::span(parameters_).subspan(pass * count, count))
      operands.push_back(in_operators_order(parameter.of(self, x.extent(2))));
    if (operands[1].extent(1) != x.extent(2)) {
      fail(OD_INVALID_ARGUMENT, "the input has ", x.extent(2),
           " features, but the layer's input_size is ", operands[1].extent(1));
    }
    if (!has_bias_) operands.resize(5, broadcast_to(scalar(0, operands[1]), operands[1].extent(0)));
    for (const Tensor& state : first)
      operands.push_back(squeeze(slice_axis(state, 0, pass, pass + 1), 0));
    return call_many(cell_.op, static_cast<int>(1 + cell_.states), operands,
                     {{"reverse", pass % directions_ == 1}});
  }

  Cell cell_;
  int64_t hidden_;
  int64_t layers_;
  int64_t directions_;
  bool has_bias_;
  bool is_batch_first_;
  double dropout_;
  std::vector<Parameter> parameters_;  // of each pass in turn
};

}  // namespace

void add_recurrent_layers(Registrar& registrar) {
  const auto add = [&](const char* name, const Cell& cell) {
    add_type(registrar, name,
             {"input_size", "hidden_size", "num_layers", "bias", "batch_first", "dropout",
              "bidirectional", "dtype"},
             [cell](const Options& options) { return RecurrentLayers::make(options, cell); });
  };
  add("LSTM", {"lstm", {0, 3, 1, 2}, 2});
  add("GRU", {"gru", {1, 0, 2}, 1});
}

}  // namespace opdock::nn
