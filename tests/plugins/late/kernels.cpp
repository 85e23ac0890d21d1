// A few float32 kernels, so that the other operators have to fall back.
#include <cmath>

#include "machine.hpp"

namespace late {
namespace {

using namespace opdock;

// An operand that outlives its frame.
class Array {
 public:
  Array(Machine& machine, const od_operand& operand)
      : machine_(&machine),
        desc_(DescView(operand.desc)),
        buffer_(operand.buffer),
        offset_(operand.offset) {}

  const Desc& desc() const { return desc_; }

  // `index` may have more axes than the array, which broadcasts.
  float& operator[](const Shape& index) const {
    int64_t element = 0;
    for (int axis = 0; axis < desc_.rank(); ++axis) {
      if (desc_.extent(axis) == 1) continue;  // even a blocked one, whose other lanes are padding
      element += desc_.offset(axis, index[index.size() - desc_.rank() + axis]);
    }
    return *reinterpret_cast<float*>(machine_->at(buffer_, offset_ + element * 4, 4));
  }

  template <class Visit>
  void for_each(const Visit& visit) const {
    Shape index(desc_.rank());
    for (int64_t flat = 0; flat < desc_.elements(); ++flat) {
      for (int64_t axis = desc_.rank() - 1, rest = flat; axis >= 0; rest /= desc_.extent(axis--)) {
        index[axis] = rest % desc_.extent(axis);
      }
      visit(index);
    }
  }

 private:
  Machine* machine_;
  Desc desc_;
  void* buffer_;
  int64_t offset_;
};

using Arrays = std::vector<Array>;
using Compute = void (*)(const Arrays& inputs, const Array& output, int64_t axis);

void copy(const Arrays& inputs, const Array& output, int64_t /*axis*/) {
  output.for_each([&](const Shape& at) { output[at] = inputs[0][at]; });
}

void add(const Arrays& inputs, const Array& output, int64_t /*axis*/) {
  output.for_each([&](const Shape& at) { output[at] = inputs[0][at] + inputs[1][at]; });
}

// It fails on one number, long after its run has returned.
void square_root(const Arrays& inputs, const Array& output, int64_t /*axis*/) {
  output.for_each([&](const Shape& at) {
    if (inputs[0][at] == kPoison) fail(OD_FAILED, "a number is poison");
    output[at] = std::sqrt(inputs[0][at]);
  });
}

void concat(const Arrays& inputs, const Array& output, int64_t axis) {
  int64_t start = 0;
  for (const Array& input : inputs) {
    input.for_each([&](const Shape& at) {
      Shape shifted = at;
      shifted[axis] += start;
      output[shifted] = input[at];
    });
    start += input.desc().extent(axis);
  }
}

class Kernel {
 public:
  static void query(Query& query, Machine* /*machine*/, Compute /*compute*/) {
    if (query.output().dtype() != DType::kFloat32) return query.decline("it takes only float32");
    if (query.output().has_padding()) return query.decline("it does not write padding");
    query.offer({.cost_ns = 1000, .flags = query.op() == "concat" ? 0 : OD_OFFER_IN_PLACE});
  }

  Kernel(const Signature& call, Machine* machine, Compute compute)
      : machine_(machine),
        compute_(compute),
        axis_(call.op() == "concat" ? call.integer("axis") : 0) {}

  void run(const Frame& frame) const {
    Arrays inputs;
    for (int i = 0; i < frame.input_count(); ++i)
      inputs.emplace_back(*machine_, frame.raw().inputs[i]);
    const Array output(*machine_, frame.raw().outputs[0]);
    machine_->enqueue(frame.raw().queue, [=, this] { compute_(inputs, output, axis_); });
  }

 private:
  Machine* machine_;
  Compute compute_;
  int64_t axis_;
};

}  // namespace

void add_kernels(Registrar& registrar, Machine& machine) {
  registrar.add_kernel<Kernel>({"copy", "loop", "late"}, &machine, &copy);
  registrar.add_kernel<Kernel>({"add", "loop", "late"}, &machine, &add);
  registrar.add_kernel<Kernel>({"sqrt", "loop", "late"}, &machine, &square_root);
  registrar.add_kernel<Kernel>({"concat", "loop", "late"}, &machine, &concat);
}

}  // namespace late
