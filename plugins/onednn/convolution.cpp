#include "onednn/convolution.hpp"

#include <numeric>

#include "common/cost.hpp"
#include "common/openmp.hpp"

namespace opdock::onednn {

Convolution::Convolution(const Signature& call, Window window, bool is_transposed,
                         Describe describe)
    : call_(call),
      window_(std::move(window)),
      is_transposed_(is_transposed),
      groups_(call.integer("groups")),
      threads_(common::threads_for(
          call.machine(), common::compute_ns(call.machine(), flops_of(call, is_transposed), 0.5))),
      describe_(std::move(describe)) {}

double Convolution::flops_of(const Signature& call, bool is_transposed) {
  return 2.0 * static_cast<double>((is_transposed ? call.input(0) : call.output()).elements()) *
         static_cast<double>(element_count(call.input(1).shape().subspan(1)));
}

std::vector<Offer> Convolution::offers(bool tries_own_layout, const Estimate& estimate) const {
  std::vector<Layouts> choices;
  if (const DescView x = call_.input(0); tries_own_layout && to_onednn(x)) {
    choices.push_back({Desc(x), Desc::dense(call_.output(), x.layout())});
  }
  std::optional<Layouts> preferred = preferred_layouts();
  if (preferred &&
      (choices.empty() || preferred->x != choices[0].x || preferred->y != choices[0].y)) {
    choices.push_back(std::move(*preferred));
  }
  std::vector<Offer> offers;
  for (const Layouts& layouts : choices) {
    const std::optional<Divided> divided = divide(layouts);
    if (!divided) continue;
    const double ns =
        estimate(divided->division.kinds[0], static_cast<double>(padded_bytes(divided->weights)));
    Offer& offer = offers.emplace_back(divided->division.offer(call_.machine(), ns));
    offer.inputs = {layouts.x, divided->weights};
    offer.outputs = {layouts.y};
    if (call_.input_count() > 2) offer.inputs.emplace_back(Desc::plain(call_.input(kBias)));
  }
  return offers;
}

DividedKernel Convolution::prepare(const dnnl::engine& engine, const Epilogue& epilogue) const {
  std::optional<Divided> divided = divide({Desc(call_.input(0)), Desc(call_.output())});
  return {engine, found_again(divided ? std::optional(std::move(divided->division)) : std::nullopt),
          operands_of(call_), epilogue};
}

// Asks about one piece, since describing a long line is slow.
std::optional<Convolution::Layouts> Convolution::preferred_layouts() const {
  const WindowCuts cuts{is_transposed_ ? WindowCuts::Rows::kOfSpreads
                                       : WindowCuts::Rows::kOfWindows};
  const std::vector<Pieces> ways =
      ways_to_cut(whole_piece(operands_of(call_), window_), true, cuts, 1);
  if (ways.empty()) return std::nullopt;
  const Piece& piece = ways[0][0];
  const common::WithoutOpenMp one_thread;
  const PrimitiveDesc desc =
      describe(piece, any_layout(piece.boxes.front().shape, call_.input(0).dtype()),
               any_layout(piece.boxes.back().shape, call_.output().dtype()));
  if (!desc) return std::nullopt;
  const std::optional<Desc> x = in_layout_of(desc.src_desc(0), call_.input(0));
  const std::optional<Desc> y = in_layout_of(desc.dst_desc(0), call_.output());
  return x && y ? std::optional(Layouts{*x, *y}) : std::nullopt;
}

std::optional<Convolution::Divided> Convolution::divide(const Layouts& layouts) const {
  const Activations activations(layouts.x, layouts.y);
  const WindowCuts cuts{
      is_transposed_ ? WindowCuts::Rows::kOfSpreads : WindowCuts::Rows::kOfWindows,
      channel_cut(layouts)};
  const Piece whole = whole_piece(operands_of(call_), window_);
  for (Pieces& pieces : ways_to_cut(whole, activations.have_channels_last(), cuts, threads_)) {
    std::optional<Desc> weights;
    const auto describe_piece = [&](const Piece& piece) -> PrimitiveDesc {
      const auto x = activations.describe(part_of(layouts.x, piece.boxes.front()));
      const auto y = activations.describe(part_of(layouts.y, piece.boxes.back()));
      PrimitiveDesc desc = x && y ? describe(piece, *x, *y) : PrimitiveDesc();
      const std::optional<Desc> own = desc ? weights_of(desc, piece.boxes[kWeights]) : std::nullopt;
      if (!own) return {};
      if (!weights) weights = with_parts_like(*own, call_.input(kWeights));
      return weights && part_of(*weights, piece.boxes[kWeights]) == *own ? desc : PrimitiveDesc();
    };
    std::optional<Division> division = Division::of(std::move(pieces), threads_, describe_piece);
    const auto starts_a_block = [&](const Piece& piece) {
      const Shape& origin = piece.boxes[kWeights].origin;
      return origin[0] % weights->block(0) == 0 && origin[1] % weights->block(1) == 0;
    };
    if (division && weights && std::ranges::all_of(division->pieces, starts_a_block)) {
      return Divided{std::move(*division), std::move(*weights)};
    }
  }
  return std::nullopt;
}

// Between filters, or between groups where there are several, and always between blocks.
std::vector<CutAxis> Convolution::channel_cut(const Layouts& layouts) const {
  const size_t result = call_.input_count();
  std::vector<CutAxis> axes;
  int64_t filters = layouts.y.block(1);
  if (groups_ == 1) {
    axes = {{kWeights, is_transposed_ ? 1 : 0, filters}};
  } else {
    const int64_t channels = layouts.x.extent(1) / groups_;
    const auto groups_in_blocks = [&](const Desc& desc) {
      return desc.block(1) / std::gcd(desc.block(1), desc.extent(1) / groups_);
    };
    const int64_t groups = std::lcm(groups_in_blocks(layouts.x), groups_in_blocks(layouts.y));
    filters = groups * (layouts.y.extent(1) / groups_);
    axes = {{0, 1, groups * channels}, {kWeights, 0, is_transposed_ ? groups * channels : filters}};
  }
  axes.push_back({result, 1, filters});
  if (result > kBias) axes.push_back({kBias, 0, filters});
  return axes;
}

int64_t Convolution::groups_in(const Box& weights) const {
  return groups_ == 1 ? 1 : weights.shape[0] / (call_.input(kWeights).extent(0) / groups_);
}

template <class List>
List Convolution::in_other_order(List axes, const Box& weights) const {
  const int first = groups_in(weights) > 1 ? 1 : 0;
  if (is_transposed_) std::swap(axes[first], axes[first + 1]);
  return axes;
}

PrimitiveDesc Convolution::describe(const Piece& piece, const MemoryDesc& x,
                                    const MemoryDesc& y) const {
  const Box& weights = piece.boxes[kWeights];
  const MemoryDesc bias =
      call_.input_count() > 2 ? plain_layout(piece.boxes[kBias].shape) : MemoryDesc();
  return describe_(x,
                   any_layout(in_other_order(grouped(weights.shape, groups_in(weights)), weights),
                              call_.input(kWeights).dtype()),
                   bias, y, piece.window);
}

std::optional<Desc> Convolution::weights_of(const PrimitiveDesc& desc, const Box& box) const {
  MemoryDesc chosen = desc.weights_desc(0);
  if (is_transposed_) {
    std::vector<int> axes(blocking_of(chosen).dims.size());
    std::iota(axes.begin(), axes.end(), 0);
    chosen = chosen.permute_axes(in_other_order(axes, box));
  }
  const DescView whole = call_.input(kWeights);
  return from_onednn(chosen, Desc(whole.dtype(), box.shape).on(whole.device()));
}

}  // namespace opdock::onednn
