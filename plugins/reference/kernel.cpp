#include "reference/kernel.hpp"

#include "opdock/cpp/registrar.hpp"

namespace opdock::reference {
namespace {

using Prepare = std::function<ThreadedLoop(const Signature&)>;

Layout output_layout(const Signature& call, Follow follow) {
  const int rank = call.output().rank();
  const int candidates = follow == Follow::kLargestInput ? call.input_count()
                         : follow == Follow::kFirstInput ? 1
                                                         : 0;
  Layout layout = Layout::plain(rank);
  int64_t largest = -1;
  for (int i = 0; i < candidates; ++i) {
    const DescView input = call.input(i);
    if (input.rank() == rank && input.elements() > largest) {
      largest = input.elements();
      layout = input.layout();
    }
  }
  return layout;
}

class Kernel {
 public:
  static void query(Query& query, const Traits& traits, const Prepare& /*prepare*/) {
    if (const char* reason = traits.objection != nullptr ? traits.objection(query) : nullptr) {
      return query.decline(reason);
    }
    const DescView output = query.output();
    auto elements = static_cast<double>(output.elements());
    for (int i = 0; i < query.input_count(); ++i) {
      elements += static_cast<double>(query.input(i).elements());
    }
    Offer offer{.cost_ns = kNsPerElement * elements,
                .flags = traits.in_place ? OD_OFFER_IN_PLACE : 0};
    if (!output.has_layout()) {
      offer.outputs.emplace_back(Desc::dense(output, output_layout(query, traits.follow)));
    }
    query.offer(offer);
  }

  Kernel(const Signature& call, const Traits& /*traits*/, const Prepare& prepare)
      : loop_(prepare(call)) {}

  void run(const Frame& frame) const {
    const od_frame& raw = frame.raw();
    const std::vector<Operand> inputs(raw.inputs, raw.inputs + raw.input_count);
    const Operand output(raw.outputs[0]);
    loop_(frame, inputs, output);
    output.zero_padding();
  }

 private:
  ThreadedLoop loop_;
};

}  // namespace

void add_threaded_kernel(Registrar& registrar, std::string_view op, const Traits& traits,
                         Prepare prepare) {
  registrar.add_kernel<Kernel>(op, "loop", traits, std::move(prepare));
}

void add_kernel(Registrar& registrar, std::string_view op, const Traits& traits,
                std::function<Loop(const Signature&)> prepare) {
  add_threaded_kernel(registrar, op, traits, [prepare = std::move(prepare)](const Signature& call) {
    return [loop = prepare(call)](const Frame& /*frame*/, Inputs in, const Operand& out) {
      loop(in, out);
    };
  });
}

void add_loop(Registrar& registrar, std::string_view op, const Traits& traits, const Loop& loop) {
  add_kernel(registrar, op, traits, [loop](const Signature& /*call*/) { return loop; });
}

}  // namespace opdock::reference
