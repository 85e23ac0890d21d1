#include "onednn/primitive.hpp"

#include "common/cost.hpp"
#include "common/openmp.hpp"
#include "common/window.hpp"

namespace opdock::onednn {
namespace {

constexpr std::array<int, 3> kInputIds{DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS};

// Making the stream and the memory objects, and oneDNN's own bookkeeping.
constexpr double kCallNs = 1500;

// oneDNN leaves the padding of a last block of channels to the zeros in its weights, which an
// infinity or a NaN in the source turns into NaN.
void zero_channel_padding(const DescView& desc, float* data) {
  if (desc.tiles().size() != 1 || desc.tiles()[0].axis != 1 || !desc.has_padding()) return;
  const int64_t block = desc.block(1);
  const int64_t used = desc.extent(1) % block;
  const int64_t positions = element_count(desc.shape().subspan(2));
  for (int64_t sample = 0; sample < desc.extent(0); ++sample) {
    float* last = data + desc.offset(0, sample) + desc.offset(1, desc.extent(1) - used);
    for (int64_t position = 0; position < positions; ++position, last += block) {
      std::fill(last + used, last + block, 0.0F);
    }
  }
}

}  // namespace

bool accept_operands(Query& query) {
  for (int i = 0; i <= query.input_count(); ++i) {
    const DescView desc = i < query.input_count() ? query.input(i) : query.output();
    if (desc.dtype() != DType::kFloat32) {
      query.decline("it takes float32, not ", name_of(desc.dtype()));
    } else if (desc.rank() == 0 || desc.rank() > DNNL_MAX_NDIMS) {
      query.decline("it takes ranks 1 to ", DNNL_MAX_NDIMS, ", not ", desc.rank());
    } else if (desc.elements() == 0 || desc.bytes() > INT32_MAX) {
      query.decline("an operand is empty, or has 2 GiB or more");
    } else {
      continue;
    }
    return false;
  }
  return true;
}

std::optional<Window> window_of(const Signature& call) {
  Window window;
  for (const common::WindowAxis& axis : common::window_of(call)) {
    if (std::max({axis.stride, axis.dilation, axis.reach(), axis.before, axis.after}) > 1 << 20) {
      return std::nullopt;
    }
    window.taps.push_back(axis.taps);
    window.stride.push_back(axis.stride);
    window.dilation.push_back(axis.taps == 1 ? 0 : axis.dilation - 1);
    window.before.push_back(axis.before);
    window.after.push_back(axis.after + axis.overhang());
  }
  return window;
}

std::array<std::optional<MemoryDesc>, 2> activations_of(const Signature& call, Variant variant) {
  const DescView x = call.input(0);
  if (variant == kPreferredLayout) {
    return {any_layout(dims_of(x)), any_layout(dims_of(call.output()))};
  }
  const std::optional<MemoryDesc> source = to_onednn(x);
  return {source, source ? to_onednn(Desc::dense(call.output(), x.layout())) : std::nullopt};
}

bool is_named(const PrimitiveDesc& desc, std::string_view part) {
  return std::string_view(desc.impl_info_str()).find(part) != std::string_view::npos;
}

bool is_tuned(const PrimitiveDesc& desc) { return desc && !is_named(desc, "ref"); }

int threads_for(const Signature& call, double serial_ns) {
  return std::min(common::threads_for(call.machine(), serial_ns), common::openmp_threads(call));
}

double traffic_ns(const od_machine& machine, const PrimitiveDesc& desc) {
  const size_t bytes =
      desc.src_desc(0).get_size() + desc.weights_desc(0).get_size() + desc.dst_desc(0).get_size();
  return common::traffic_ns(machine, static_cast<double>(bytes));
}

double cost_ns(const Signature& call, double serial_ns, int threads) {
  return kCallNs + serial_ns / threads + (threads > 1 ? call.machine().fork_ns : 0);
}

Primitive::Primitive(const dnnl::engine& engine, const PrimitiveDesc& desc, int inputs, int threads)
    : engine_(engine),
      output_(desc.dst_desc(0)),
      scratch_(desc.scratchpad_desc()),
      threads_(threads) {
  const common::OpenMpScope scope(threads);
  primitive_ = dnnl::primitive(desc.get());
  for (int i = 0; i < inputs; ++i) {
    inputs_.push_back(desc.query_md(dnnl::query::exec_arg_md, kInputIds.at(i)));
  }
}

// Streams and memory objects are not thread-safe, so each run has its own.
void Primitive::run(const Frame& frame, int first) const {
  constexpr size_t kMost = kInputIds.size() + 2;
  std::array<dnnl::memory, kMost> memories;
  std::array<dnnl_exec_arg_t, kMost> arguments{};
  int count = 0;
  const auto add = [&](int id, const MemoryDesc& desc, const std::byte* data) {
    memories[count] = dnnl::memory(desc, engine_, const_cast<std::byte*>(data));
    arguments[count] = {id, memories[count].get()};
    ++count;
  };
  for (int i = 0; i < std::ssize(inputs_); ++i)
    add(kInputIds[i], inputs_[i], frame.input(first + i));
  add(DNNL_ARG_DST, output_, frame.output());
  if (scratch_bytes() > 0) add(DNNL_ARG_SCRATCHPAD, scratch_, frame.scratch());

  const common::OpenMpScope scope(threads_);
  dnnl::stream stream(engine_);
  dnnl::error::wrap_c_api(
      dnnl_primitive_execute(primitive_.get(), stream.get(), count, arguments.data()),
      "oneDNN could not run a primitive");
  stream.wait();
  if (inputs_.size() > 1) zero_channel_padding(frame.output_desc(), frame.output<float>());
}

}  // namespace opdock::onednn
