// lstm, gru and rnn, one sample at a time and in float64.
#include <cmath>

#include "opdock/cpp/registrar.hpp"
#include "reference/kernel.hpp"

namespace opdock::reference {
namespace {

using Vector = std::vector<double>;

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

Vector affine(const Operand& weight, const Vector& x, const Operand& bias) {
  Vector sums(weight.extent(0));
  for (int64_t row = 0; row < weight.extent(0); ++row) {
    sums[row] = bias.get<double>(bias.offset(0, row));
    for (int64_t i = 0; i < std::ssize(x); ++i) {
      sums[row] += weight.get<double>(weight.offset(0, row) + weight.offset(1, i)) * x[i];
    }
  }
  return sums;
}

// Along the last axis, from the element at `start`.
Vector read_line(const Operand& from, int64_t start) {
  Vector line(from.shape().back());
  for (int64_t i = 0; i < std::ssize(line); ++i) {
    line[i] = from.get<double>(start + from.offset(from.rank() - 1, i));
  }
  return line;
}

void write_line(const Vector& line, const Operand& to, int64_t start) {
  for (int64_t i = 0; i < std::ssize(line); ++i)
    to.set(start + to.offset(to.rank() - 1, i), line[i]);
}

class Recurrent {
 public:
  static void query(Query& query) {
    const DescView x = query.input(kX);
    const auto weights =
        static_cast<double>(query.input(kW).elements() + query.input(kR).elements());
    query.offer(
        {.cost_ns = kNsPerElement * weights * static_cast<double>(x.extent(0) * x.extent(1))});
  }

  explicit Recurrent(const Signature& call)
      : is_lstm_(call.op() == "lstm"),
        reverse_(call.flag("reverse")),
        reset_first_(call.op() == "gru" && call.flag("reset_first")),
        is_plain_(call.op() == "rnn"),
        rectifies_(is_plain_ && call.flag("relu")) {}

  void run(const Frame& frame) const {
    const od_frame& raw = frame.raw();
    const std::vector<Operand> in(raw.inputs, raw.inputs + raw.input_count);
    const std::vector<Operand> out(raw.outputs, raw.outputs + raw.output_count);
    const int64_t steps = in[kX].extent(0);
    for (int64_t sample = 0; sample < in[kX].extent(1); ++sample) {
      Vector h = read_line(in[kH], in[kH].offset(0, sample));
      Vector c = is_lstm_ ? read_line(in[kC], in[kC].offset(0, sample)) : Vector();
      for (int64_t i = 0; i < steps; ++i) {
        const int64_t t = reverse_ ? steps - 1 - i : i;
        const Vector x = read_line(in[kX], in[kX].offset(0, t) + in[kX].offset(1, sample));
        const Vector from_x = affine(in[kW], x, in[kWBias]);
        is_lstm_    ? lstm_step(in, from_x, h, c)
        : is_plain_ ? rnn_step(in, from_x, h)
                    : gru_step(in, from_x, h);
        write_line(h, out[0], out[0].offset(0, t) + out[0].offset(1, sample));
      }
      write_line(h, out[1], out[1].offset(0, sample));
      if (is_lstm_) write_line(c, out[2], out[2].offset(0, sample));
    }
    for (const Operand& output : out) output.zero_padding();
  }

 private:
  enum { kX, kW, kR, kWBias, kRBias, kH, kC };

  static void lstm_step(Inputs in, const Vector& from_x, Vector& h, Vector& c) {
    const Vector from_h = affine(in[kR], h, in[kRBias]);
    for (size_t i = 0; i < h.size(); ++i) {
      const auto gate = [&](size_t g) {
        return from_x[g * h.size() + i] + from_h[g * h.size() + i];
      };
      c[i] = sigmoid(gate(2)) * c[i] + sigmoid(gate(0)) * std::tanh(gate(3));
      h[i] = sigmoid(gate(1)) * std::tanh(c[i]);
    }
  }

  void gru_step(Inputs in, const Vector& from_x, Vector& h) const {
    const size_t hidden = h.size();
    const Vector from_h = affine(in[kR], h, in[kRBias]);
    const auto gate = [&](size_t at) { return sigmoid(from_x[at] + from_h[at]); };
    Vector reset_h = h;
    for (size_t i = 0; i < hidden; ++i) reset_h[i] *= gate(hidden + i);
    const Vector from_reset = reset_first_ ? affine(in[kR], reset_h, in[kRBias]) : Vector();
    for (size_t i = 0, at = 2 * hidden; i < hidden; ++i, ++at) {
      const double recalled = reset_first_ ? from_reset[at] : gate(hidden + i) * from_h[at];
      h[i] = (1 - gate(i)) * std::tanh(from_x[at] + recalled) + gate(i) * h[i];
    }
  }

  void rnn_step(Inputs in, const Vector& from_x, Vector& h) const {
    const Vector from_h = affine(in[kR], h, in[kRBias]);
    for (size_t i = 0; i < h.size(); ++i) {
      const double sum = from_x[i] + from_h[i];
      h[i] = rectifies_ ? std::max(sum, 0.0) : std::tanh(sum);
    }
  }

  bool is_lstm_;
  bool reverse_;
  bool reset_first_;
  bool is_plain_;
  bool rectifies_;
};

}  // namespace

void add_recurrent(Registrar& registrar) {
  for (const char* op : {"lstm", "gru", "rnn"}) registrar.add_kernel<Recurrent>(op, "loop");
}

}  // namespace opdock::reference
