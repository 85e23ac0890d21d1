// The host's side of the kernels. They take any strides, so views and broadcasts are never copied.
#include <mutex>

#include "program.hpp"
#include "space.hpp"

namespace opencl {
namespace {

using namespace opdock;

// One size for all launches, since drivers compile a kernel again for each.
constexpr int64_t kGroupSize = 64;
constexpr double kLaunchNs = 20'000;

// Compiled at the first use, so that a runtime which stays on the CPU never waits for it.
class Program {
 public:
  explicit Program(const Space& space) : program_(space.context(), std::string(kSource)) {}

  cl::Kernel make_kernel() {
    const std::lock_guard lock(mutex_);
    if (!is_built_) check(program_.build(), "compiling the kernels");
    is_built_ = true;
    cl_int status = CL_SUCCESS;
    cl::Kernel kernel(program_, "compute", &status);
    check(status, "making a kernel");
    return kernel;
  }

 private:
  std::mutex mutex_;
  cl::Program program_;
  bool is_built_ = false;
};

// How a call reads its operands, a and b: for each result, and then among the `depth` elements
// that make it.
struct Reads {
  Walk a{}, b{}, a_inner{}, b_inner{};
  int64_t depth = 1;
};

// `operand`, broadcast to `shape`.
Walk walk_of(const DescView& operand, Ints shape) {
  Walk walk;
  int axis = operand.rank() - static_cast<int>(shape.size());
  for (const int64_t extent : shape) {
    walk.add_axis(extent, axis < 0 ? 0 : operand.stride(axis));
    ++axis;
  }
  return walk;
}

Reads reads_of(const Signature& call, Family family) {
  const DescView a = call.input(0);
  const DescView b = call.input(call.input_count() - 1);
  Reads reads;
  if (family == Family::kReduction) {
    const Ints axes = call.ints("axes");
    for (int axis = 0; axis < a.rank(); ++axis) {
      const bool is_reduced = std::ranges::find(axes, axis) != axes.end();
      (is_reduced ? reads.a_inner : reads.a).add_axis(a.extent(axis), a.stride(axis));
      if (is_reduced) reads.depth *= a.extent(axis);
    }
    return reads;
  }
  reads.a = walk_of(a, call.output().shape());
  reads.b = walk_of(b, call.output().shape());
  if (family == Family::kProduct) {
    // Along a's columns and b's rows, the walk goes on within one result.
    const int last = call.output().rank() - 1;
    reads.depth = a.shape().back();
    reads.a_inner.add_axis(reads.depth, std::exchange(reads.a.strides[last], 0));
    reads.b_inner.add_axis(reads.depth, std::exchange(reads.b.strides[last - 1], 0));
  }
  return reads;
}

bool can_walk(const DescView& operand) {
  return operand.dtype() == DType::kFloat32 && operand.rank() <= kMaxRank && !operand.is_blocked();
}

class Kernel {
 public:
  static void query(Query& query, Program* /*program*/, cl_int op) {
    if (!can_walk(query.input(0)) || !can_walk(query.input(query.input_count() - 1)) ||
        !can_walk(query.output())) {
      return query.decline("it takes only float32, unblocked, of rank ", kMaxRank, " at most");
    }
    const Family family = kOperators[op].family;
    const double steps =
        static_cast<double>(query.output().elements()) * reads_of(query, family).depth;
    query.offer(
        {.cost_ns = kLaunchNs + steps, .flags = family == Family::kMap ? OD_OFFER_IN_PLACE : 0});
  }

  Kernel(const Signature& call, Program* program, cl_int op)
      : kernel_(program->make_kernel()), count_(call.output().elements()) {
    const Reads reads = reads_of(call, kOperators[op].family);
    set_arguments(6, op, count_, reads.depth, walk_of(call.output(), call.output().shape()),
                  reads.a, reads.b, reads.a_inner, reads.b_inner);
  }

  // Only enqueues. The runtime keeps the buffers, and this object, until the work is done.
  void run(const Frame& frame) const {
    const std::lock_guard lock(mutex_);  // threads share the cl_kernel, and so its arguments
    set_operand(0, frame.raw().outputs[0]);
    set_operand(2, frame.raw().inputs[0]);
    set_operand(4, frame.raw().inputs[frame.input_count() - 1]);
    const cl::NDRange items(ceil_div(count_, kGroupSize) * kGroupSize);
    check(queue_of<Space>(frame).enqueueNDRangeKernel(kernel_, cl::NullRange, items, kGroupSize),
          "launching a kernel");
  }

 private:
  template <class... Arguments>
  void set_arguments(cl_uint index, const Arguments&... arguments) const {
    (check(kernel_.setArg(index++, arguments), "setting an argument"), ...);
  }

  // A buffer is no address, so its offset cannot be added to it here.
  void set_operand(cl_uint index, const od_operand& operand) const {
    const cl::Buffer buffer(static_cast<cl_mem>(operand.buffer), true);
    set_arguments(index, buffer, operand.offset / int64_t{sizeof(float)});
  }

  mutable std::mutex mutex_;
  mutable cl::Kernel kernel_;
  int64_t count_;
};

}  // namespace

void add_kernels(Registrar& registrar, const Space& space) {
  auto& program = registrar.keep<Program>(space);
  for (cl_int op = 0; op < std::ssize(kOperators); ++op) {
    registrar.add_kernel<Kernel>({kOperators[op].name, "strided", "opencl"}, &program, op);
  }
}

}  // namespace opencl
