#include "onednn/primitive.hpp"

#include "common/cost.hpp"
#include "common/openmp.hpp"
#include "common/window.hpp"

namespace opdock::onednn {
namespace {

constexpr std::array<int, 3> kInputIds{DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS};

// Making the stream and the memory objects, and oneDNN's own bookkeeping.
constexpr double kCallNs = 1500;

constexpr size_t kMostArguments = 10;

std::vector<int> ids_for(int inputs) {
  std::vector<int> ids(kInputIds.begin(), kInputIds.begin() + inputs);
  ids.push_back(DNNL_ARG_DST);
  return ids;
}

std::optional<Window> window_from(const std::vector<common::WindowAxis>& axes) {
  Window window;
  for (const common::WindowAxis& axis : axes) {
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
  return window_from(common::window_of(call));
}

std::optional<Window> window_of(const Signature& call, const DescView& x, const DescView& y) {
  std::vector<common::WindowAxis> axes = common::window_of(call, x, call.ints("window"));
  for (int i = 0; i < std::ssize(axes); ++i) axes[i].output = y.extent(i + 2);
  return window_from(axes);
}

Desc known_layout(const DescView& x) {
  if (to_onednn(x)) return Desc(x);
  Desc dense = Desc::dense(x, x.layout());
  return to_onednn(dense) ? dense : Desc::dense(x, Layout::channels_last(x.rank()));
}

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

std::vector<Offer> variant_offers(const std::function<PrimitiveDesc(Variant)>& desc_of,
                                  const std::function<Offer(const PrimitiveDesc&)>& offer_of) {
  const auto is_known = [](const std::optional<Desc>& layout) { return layout.has_value(); };
  std::vector<Offer> offers;
  for (const Variant variant : {kOwnLayout, kPreferredLayout}) {
    const PrimitiveDesc desc = desc_of(variant);
    if (!is_tuned(desc)) continue;
    Offer offer = offer_of(desc);
    offer.variant = variant;
    if (std::all_of(offer.inputs.begin(), offer.inputs.end(), is_known) && offer.outputs[0]) {
      offers.push_back(std::move(offer));
    }
  }
  return offers;
}

void offer_or_decline(Query& query, const std::vector<Offer>& offers) {
  for (const Offer& offer : offers) query.offer(offer);
  if (offers.empty()) query.decline("oneDNN has no tuned ", query.op(), " for it");
}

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

Executable::Executable(const dnnl::engine& engine, const PrimitiveDesc& desc,
                       const std::vector<int>& ids, int threads)
    : engine_(engine), scratch_(desc.scratchpad_desc()), threads_(threads) {
  const common::OpenMpScope scope(threads);
  primitive_ = dnnl::primitive(desc.get());
  for (const int id : ids) arguments_.emplace_back(id, desc.query_md(dnnl::query::exec_arg_md, id));
}

// Streams and memory objects are not thread-safe, so each run has its own.
void Executable::execute(std::span<const std::byte* const> data, std::byte* scratch) const {
  std::array<dnnl::memory, kMostArguments> memories;
  std::array<dnnl_exec_arg_t, kMostArguments> arguments{};
  int count = 0;
  const auto add = [&](int id, const MemoryDesc& desc, const std::byte* address) {
    memories.at(count) = dnnl::memory(desc, engine_, const_cast<std::byte*>(address));
    arguments[count] = {id, memories[count].get()};
    ++count;
  };
  for (const auto& [id, desc] : arguments_) add(id, desc, data[count]);
  if (scratch_bytes() > 0) add(DNNL_ARG_SCRATCHPAD, scratch_, scratch);

  const common::OpenMpScope scope(threads_);
  dnnl::stream stream(engine_);
  dnnl::error::wrap_c_api(
      dnnl_primitive_execute(primitive_.get(), stream.get(), count, arguments.data()),
      "oneDNN could not run a primitive");
  stream.wait();
}

Primitive::Primitive(const dnnl::engine& engine, const PrimitiveDesc& desc, int inputs, int threads)
    : Executable(engine, desc, ids_for(inputs), threads), inputs_(inputs) {}

void Primitive::run(const Frame& frame, int first) const {
  std::array<const std::byte*, kInputIds.size() + 1> data{};
  for (int i = 0; i < inputs_; ++i) data[i] = frame.input(first + i);
  data[inputs_] = frame.output();
  execute(data, frame.scratch());
  // oneDNN leaves the padding to the zeros in its weights.
  if (inputs_ > 1) zero_channel_padding(frame.output_desc(), frame.output<float>());
}

}  // namespace opdock::onednn
