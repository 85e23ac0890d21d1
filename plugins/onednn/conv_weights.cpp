// The gradient of a convolution's weights. oneDNN gives that of each piece in scratch, in a layout
// of its own. Those are summed there, and then unpacked, since optimizers want it as the weights
// are kept.
#include "common/cost.hpp"
#include "common/long_sums.hpp"
#include "common/openmp.hpp"
#include "onednn/kernels.hpp"

namespace opdock::onednn {
namespace {

// The input and the upstream gradient, which are the boxes of each piece.
using Operands = std::array<Desc, 2>;

double flops_of(const Signature& call) {
  return 2.0 * static_cast<double>(call.input(1).elements()) *
         static_cast<double>(element_count(call.output().shape().subspan(1)));
}

Dims weight_dims(const Signature& call) {
  return grouped(dims_of(call.output()), call.integer("groups"));
}

std::optional<Window> gradient_window(const Signature& call) {
  return onednn::window_of(call, call.input(0), call.ints("window"), call.input(1));
}

std::optional<Division> divide(const Signature& call, const dnnl::engine& engine,
                               const Operands& operands) {
  const std::optional<Window> window = gradient_window(call);
  if (!window) return std::nullopt;
  const Activations activations(operands[0], operands[1]);
  const int threads =
      common::threads_for(call.machine(), common::compute_ns(call.machine(), flops_of(call), 0.5));
  for (Pieces& pieces :
       ways_to_cut(whole_piece(operands, *window), activations.have_channels_last(),
                   {.most_positions = common::kLongestPlainSum}, threads)) {
    MemoryDesc weights = any_layout(weight_dims(call));
    const auto describe = [&](const Piece& piece) -> PrimitiveDesc {
      const auto x = activations.describe(part_of(operands[0], piece.boxes[0]));
      const auto dy = activations.describe(part_of(operands[1], piece.boxes[1]));
      if (!x || !dy) return {};
      PrimitiveDesc desc = conv_weights_desc(engine, *x, weights, *dy, piece.window);
      if (!is_tuned(desc)) return {};
      weights = desc.diff_weights_desc(0);
      return desc;
    };
    if (auto division = Division::of(std::move(pieces), threads, describe)) return division;
  }
  return std::nullopt;
}

// As they are; as oneDNN prefers them; and with channels last, in which one image can be cut.
std::vector<Operands> layouts_to_try(const Signature& call, const dnnl::engine& engine) {
  const DescView x = call.input(0);
  const DescView dy = call.input(1);
  std::vector<Operands> choices;
  const auto add = [&](const std::optional<Desc>& a, const std::optional<Desc>& b) {
    if (a && b && std::ranges::count(choices, Operands{*a, *b}) == 0) choices.push_back({*a, *b});
  };
  if (to_onednn(x) && to_onednn(dy)) add(Desc(x), Desc(dy));
  if (const std::optional<Window> window = gradient_window(call)) {
    const common::WithoutOpenMp one_thread;
    const PrimitiveDesc desc =
        conv_weights_desc(engine, any_layout(dims_of(x)), any_layout(weight_dims(call)),
                          any_layout(dims_of(dy)), *window);
    if (is_tuned(desc))
      add(in_layout_of(desc.src_desc(0), x), in_layout_of(desc.diff_dst_desc(0), dy));
  }
  const Layout channels_last = Layout::channels_last(x.rank());
  add(Desc::dense(x, channels_last), Desc::dense(dy, channels_last));
  return choices;
}

double serial_ns(const Signature& call, const Division& division) {
  constexpr double kSetUpNs = 8000;
  const PrimitiveDesc& desc = division.kinds[0];
  const auto packed = static_cast<double>(desc.diff_weights_desc(0).get_size());
  const double padding = packed / static_cast<double>(call.output().bytes());
  const double efficiency = is_named(desc, "gemm") && !is_named(desc, "brgemm") ? 0.4 : 0.7;
  const auto activations = static_cast<double>(call.input(0).bytes() + call.input(1).bytes());
  return kSetUpNs + common::compute_ns(call.machine(), flops_of(call) * padding, efficiency) +
         common::traffic_ns(call.machine(),
                            activations + 3 * packed * static_cast<double>(division.pieces.size()));
}

class WeightGradient {
 public:
  static void query(Query& query, const dnnl::engine& engine) {
    if (!accept_operands(query)) return;
    bool has_offer = false;
    for (const Operands& operands : layouts_to_try(query, engine)) {
      const std::optional<Division> division = divide(query, engine, operands);
      if (!division) continue;
      Offer offer = division->offer(query.machine(), serial_ns(query, *division));
      offer.inputs = {operands[0], operands[1]};
      offer.outputs = {Desc::plain(query.output())};
      query.offer(offer);
      has_offer = true;
    }
    if (!has_offer) query.decline("oneDNN has no tuned conv_weight_gradient for it");
  }

  WeightGradient(const Signature& call, const dnnl::engine& engine)
      : division_(found_again(divide(call, engine, {Desc(call.input(0)), Desc(call.input(1))}))),
        packed_bytes_(room_for(division_.kinds[0].diff_weights_desc(0))),
        packed_floats_(division_.kinds[0].diff_weights_desc(0).get_size() / sizeof(float)),
        unpack_(engine, unpacking(call, engine, division_.kinds[0].diff_weights_desc(0)),
                {DNNL_ARG_FROM, DNNL_ARG_TO}) {
    int64_t most = unpack_.scratch_bytes();
    for (const PrimitiveDesc& kind : division_.kinds) {
      sums_.emplace_back(engine, kind,
                         std::vector{DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_WEIGHTS});
      most = std::max(most, sums_.back().scratch_bytes());
    }
    thread_bytes_ = 2 * packed_bytes_ + most;
  }

  // Each thread has its total, the gradient of its latest piece, and oneDNN's scratch.
  int64_t scratch_bytes() const { return division_.threads * thread_bytes_; }
  int64_t prepared_bytes() const { return division_.bytes(); }

  void run(const Frame& frame) const {
    frame.parallel_for(division_.threads, [&](int thread) { sum_share(frame, thread); });
    std::byte* total = frame.scratch();
    for (int thread = 1; thread < division_.threads; ++thread)
      add(total + thread * thread_bytes_, total);
    unpack_.execute({total, frame.output()}, total + 2 * packed_bytes_);
  }

 private:
  static PrimitiveDesc unpacking(const Signature& call, const dnnl::engine& engine,
                                 const MemoryDesc& packed) {
    const common::WithoutOpenMp one_thread;
    return dnnl::reorder::primitive_desc(engine, packed, engine, plain_layout(weight_dims(call)),
                                         attributes());
  }

  void sum_share(const Frame& frame, int thread) const {
    std::byte* total = frame.scratch() + thread * thread_bytes_;
    const auto [first, end] = division_.share_of(thread);
    for (size_t i = first; i < end; ++i) {
      const std::vector<Box>& boxes = division_.pieces[i].boxes;
      std::byte* own = i == first ? total : total + packed_bytes_;
      sums_[division_.kind_of[i]].execute(
          {frame.input(0) + offset_of(frame.input_desc(0), boxes[0]),
           frame.input(1) + offset_of(frame.input_desc(1), boxes[1]), own},
          total + 2 * packed_bytes_);
      if (own != total) add(own, total);
    }
  }

  void add(const std::byte* part, std::byte* total) const {
    const auto* terms = reinterpret_cast<const float*>(part);
    auto* sums = reinterpret_cast<float*>(total);
#pragma omp simd
    for (size_t i = 0; i < packed_floats_; ++i) sums[i] += terms[i];
  }

  Division division_;
  int64_t packed_bytes_;
  size_t packed_floats_;
  std::vector<Primitive> sums_;
  Primitive unpack_;
  int64_t thread_bytes_ = 0;
};

}  // namespace

void add_conv_weights(Registrar& registrar, const dnnl::engine& engine) {
  registrar.add_kernel<WeightGradient>("conv_weight_gradient", "convolution", engine);
}

}  // namespace opdock::onednn
