// A new operator, acme.rms_norm, and a new block type, acme.RmsNorm, which holds its gain.
#include <cmath>
#include <opdock/plugin.hpp>

namespace {

using namespace opdock;

constexpr double kDefaultEps = 1e-6;

// The shape rule. Every mistake of the caller's is caught here, so that no kernel has to.
void infer(Inference& call) {
  const DescView x = call.input(0);
  const DescView gain = call.input(1);
  if (!is_float(x.dtype())) {
    fail(OD_WRONG_TYPE, "operand 0 is ", name_of(x.dtype()), ", but must be a float");
  }
  if (x.rank() == 0 || gain.rank() != 1 || gain.extent(0) != x.shape().back()) {
    fail(OD_INVALID_ARGUMENT, "the gain has shape ", gain.shape(),
         ", but must be a vector as long as the last axis of ", x.shape());
  }
  if (!(call.real("eps") > 0)) fail(OD_INVALID_ARGUMENT, "eps must be positive");
  call.cast_input(1, x.dtype());
  call.add_output(x.dtype(), x.shape());
}

// The same in standard operators, for the dtypes and devices that have no kernel.
std::vector<Tensor> decompose(const Signature& call, const std::vector<Tensor>& inputs) {
  const DType dtype = call.output().dtype();
  const Tensor x = cast(inputs[0], dtype == DType::kFloat64 ? dtype : DType::kFloat32);
  const Tensor rms = sqrt(mean(x * x, -1, true) + call.real("eps"));
  return {cast(x / rms * inputs[1], dtype)};
}

// The gradient rule. Only what is wanted is made, and the runtime sums the gain's over the rows.
void derive(Derivation& call) {
  const DType dtype = call.output().dtype();
  const Tensor x = cast(call.saved_input(0), dtype == DType::kFloat64 ? dtype : DType::kFloat32);
  const Tensor rms = sqrt(mean(x * x, -1, true) + call.real("eps"));
  const Tensor unit = x / rms;
  call.set(0, [&] {
    const Tensor scaled = call.upstream() * call.saved_input(1);
    return (scaled - unit * mean(scaled * unit, -1, true)) / rms;
  });
  call.set(1, [&] { return call.upstream() * unit; });
}

class Rows {
 public:
  // It offers plain layouts whatever it is given: the dispatcher converts, and charges for that.
  static void query(Query& query) {
    const DescView x = query.input(0);
    if (x.dtype() != DType::kFloat32) return query.decline("it takes only float32");
    query.offer({.cost_ns = static_cast<double>(x.elements()),
                 .flags = OD_OFFER_REAL_TIME | OD_OFFER_IN_PLACE,
                 .inputs = {Desc::plain(x), Desc::plain(query.input(1))},
                 .outputs = {Desc::plain(query.output())}});
  }

  // Runs once for each signature. Threads then share the object.
  explicit Rows(const Signature& call)
      : width_(call.input(1).elements()),
        rows_(call.input(0).elements() / width_),
        eps_(call.real("eps")) {}

  void run(const Frame& frame) const {
    const auto* gain = frame.input<float>(1);
    for (int64_t row = 0; row < rows_; ++row) {
      const float* x = frame.input<float>(0) + row * width_;
      float* y = frame.output<float>() + row * width_;
      double squares = 0;
      for (int64_t i = 0; i < width_; ++i) squares += double{x[i]} * x[i];
      const auto scale = static_cast<float>(1 / std::sqrt(squares / width_ + eps_));
      for (int64_t i = 0; i < width_; ++i) y[i] = x[i] * scale * gain[i];
    }
  }

 private:
  int64_t width_;
  int64_t rows_;
  double eps_;
};

// Any host can now make one by name, hybridize it, and save or load its parameter.
Block make_block(const Value& options) {
  for (const Value& option : options.items()) {
    if (option.key() != "features" && option.key() != "eps") {
      fail(OD_INVALID_ARGUMENT, "unknown option \"", option.key(), "\"; it takes features and eps");
    }
  }
  const double eps = options.find("eps") != nullptr ? options["eps"].real() : kDefaultEps;
  Block block = Block::define("acme.RmsNorm", [eps](const Block& self, const Value& arguments) {
    return call("acme.rms_norm", {arguments[0].tensor(), self.parameter("gain")}, {{"eps", eps}});
  });
  block.set_parameter("gain", ones(options["features"].integer()));
  return block;
}

void add_all(Registrar& registrar) {
  add_operator(registrar, {.name = "acme.rms_norm",
                           .summary = "Scales each row to a root mean square of 1, then by a gain",
                           .min_inputs = 2,
                           .attributes = {{"eps", OD_FLOAT, kDefaultEps}},
                           .weights = 0b10,
                           .infer = infer,
                           .decompose = decompose,
                           .gradient = derive,
                           .saves = {saves_input(0) | saves_input(1), saves_input(0)}});
  registrar.add_kernel<Rows>("acme.rms_norm", "rows");
  add_block_type(registrar, "acme.RmsNorm", make_block);
}

}  // namespace

OPDOCK_PLUGIN(add_all, "acme", "RMS normalization, as an operator and as a block")
