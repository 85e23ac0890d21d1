#include "common/cost.hpp"
#include "onednn/kernels.hpp"

namespace opdock::onednn {
namespace {

enum Variant : int64_t { kUnpacked, kPacked };
double matmul_flops(const Signature& call) {
  return 2.0 * static_cast<double>(call.output().elements()) *
         static_cast<double>(call.input(0).shape().back());
}

// As it is if its matrices are dense and in order, transposed or not; otherwise plain.
Desc readable(const DescView& matrices) {
  Layout transposed = Layout::plain(matrices.rank());
  std::swap(transposed.order[matrices.rank() - 2], transposed.order[matrices.rank() - 1]);
  return matrices.is_dense(transposed) ? Desc(matrices) : Desc::plain(matrices);
}

Desc as_one_matrix(const DescView& plain) {
  const int64_t columns = plain.shape().back();
  return Desc::dense(plain.dtype(), Shape{plain.elements() / columns, columns}, Layout::plain(2));
}

Desc with_rank(const Desc& desc, int rank) {
  Shape shape = dims_of(desc);
  Shape strides(desc.strides().begin(), desc.strides().end());
  shape.insert(shape.begin(), rank - desc.rank(), 1);
  strides.insert(strides.begin(), rank - desc.rank(), 0);
  return {desc.dtype(), shape, strides, {}, desc.device()};
}

// Both factors, any bias and the result, as oneDNN gets them: all of one rank.
std::vector<Desc> matrices_of(const Signature& call) {
  std::vector<Desc> operands{readable(call.input(0)), readable(call.input(kWeights))};
  if (call.input_count() > 2) operands.push_back(Desc::plain(call.input(kBias)));
  operands.push_back(Desc::plain(call.output()));
  if (operands[kWeights].rank() == 2 && operands[0].is_plain()) {
    operands.front() = as_one_matrix(operands.front());
    operands.back() = as_one_matrix(operands.back());
  }
  for (Desc& operand : operands) operand = with_rank(operand, operands.back().rank());
  return operands;
}

// Along the batch where that is even, then along the longer side, and as a last resort not at all.
std::vector<Pieces> ways_to_cut(std::span<const Desc> operands, int threads) {
  constexpr int64_t kPanelColumns = 64;  // the widest block of packed weights
  const Desc& y = operands.back();
  const int rows = y.rank() - 2;
  const auto along = [&](int axis) {
    std::vector<CutAxis> axes;
    for (size_t i = operands.size(); i-- > 0;) {
      const bool is_summed = (i == 0 && axis == rows + 1) || (i == kWeights && axis == rows);
      if (is_summed || operands[i].extent(axis) != y.extent(axis)) continue;
      axes.push_back({i, axis, axis == rows + 1 ? kPanelColumns : 1});
    }
    return cut({whole_piece(operands)}, axes, threads);
  };
  std::vector<Pieces> ways;
  const auto outermost =
      std::ranges::find_if(y.shape().first(rows), [](int64_t n) { return n > 1; });
  const auto axis = static_cast<int>(outermost - y.shape().begin());
  if (threads > 1 && axis < rows) {
    ways.push_back(along(axis));
  } else if (threads > 1) {
    const bool is_wide =
        y.rank() == 2 && y.extent(1) >= std::max(y.extent(0), threads * kPanelColumns);
    if (is_wide) ways.push_back(along(rows + 1));
    if (y.extent(rows) > 1) ways.push_back(along(rows));
  }
  ways.push_back({whole_piece(operands)});
  return ways;
}

// A part of a matrix keeps the distance between its rows or columns.
MemoryDesc describe_part(const Desc& operand, const Box& box) {
  const Desc part = part_of(operand, box);
  const Dims strides = blocking_of(to_onednn(part.is_dense() ? part : operand).value()).strides;
  return {box.shape, type_of(operand.dtype()), strides};
}

// Leaves in `operands` the layout of packed weights, on which all the pieces must agree.
std::optional<Division> divide(const Signature& call, const dnnl::engine& engine, Variant variant,
                               const Epilogue& epilogue, std::vector<Desc>& operands) {
  if (variant == kPacked && operands.back().rank() > 2) return std::nullopt;
  const int threads = common::threads_for(
      call.machine(), common::compute_ns(call.machine(), matmul_flops(call), 0.5));
  for (Pieces& pieces : ways_to_cut(operands, threads)) {
    std::optional<Desc> packed;
    const auto describe = [&](const Piece& piece) -> PrimitiveDesc {
      const auto part = [&](size_t i) { return describe_part(operands[i], piece.boxes[i]); };
      const Box& weights = piece.boxes[kWeights];
      PrimitiveDesc desc =
          matmul_desc(engine, part(0),
                      variant == kPacked ? any_layout(weights.shape, operands[kWeights].dtype())
                                         : part(kWeights),
                      call.input_count() > 2 ? part(kBias) : MemoryDesc(),
                      part(operands.size() - 1), epilogue.adds_residual);
      if (!is_tuned(desc)) return {};
      if (variant == kUnpacked) return desc;
      const std::optional<Desc> own =
          from_onednn(desc.weights_desc(0), part_of(operands[kWeights], weights));
      if (own && !packed) packed = with_parts_like(*own, operands[kWeights]);
      const bool agrees =
          packed && part_of(*packed, weights) == own && weights.origin[1] % packed->block(1) == 0;
      return agrees ? desc : PrimitiveDesc();
    };
    if (std::optional<Division> division = Division::of(std::move(pieces), threads, describe)) {
      if (packed) operands[kWeights] = *packed;
      return division;
    }
  }
  return std::nullopt;
}

double matmul_ns(const Signature& call) {
  constexpr double kMatrixNs = 45;
  const od_machine& machine = call.machine();
  const DescView b = call.input(kWeights);
  const int64_t columns = b.shape().back();
  const int64_t lanes = std::max<int64_t>(machine.vector_bytes / size_of(call.output().dtype()), 1);
  const double padding =
      static_cast<double>(ceil_div(columns, lanes) * lanes) / static_cast<double>(columns);
  const auto bytes = static_cast<double>(call.input(0).bytes() + b.bytes() + call.output().bytes());
  return common::compute_ns(machine, matmul_flops(call) * padding / speedup_of(b.dtype()), 0.95) +
         common::traffic_ns(machine, bytes) +
         kMatrixNs * static_cast<double>(element_count(b.shape().first(b.rank() - 2)));
}

std::vector<Offer> matmul_offers(Query& query, const Signature& call, const dnnl::engine& engine,
                                 const Epilogue& epilogue) {
  if (!accept_sum(query, call.input(0).shape().back()) ||
      decline_if_brief(query, matmul_ns(call))) {
    return {};
  }
  std::vector<Offer> offers;
  for (const Variant variant : {kUnpacked, kPacked}) {
    std::vector<Desc> operands = matrices_of(call);
    const std::optional<Division> division = divide(call, engine, variant, epilogue, operands);
    if (!division) continue;
    Offer& offer = offers.emplace_back(division->offer(call.machine(), matmul_ns(call)));
    offer.variant = variant;
    offer.inputs = {readable(call.input(0)),
                    variant == kPacked ? operands[kWeights] : readable(call.input(kWeights))};
    offer.outputs = {Desc::plain(call.output())};
    if (call.input_count() > 2) offer.inputs.emplace_back(Desc::plain(call.input(kBias)));
  }
  if (offers.empty()) query.decline("oneDNN has no tuned matmul for it");
  return offers;
}

DividedKernel prepare_matmul(const Signature& call, const dnnl::engine& engine,
                             const Epilogue& epilogue) {
  std::vector<Desc> operands = matrices_of(call);
  const Division division =
      found_again(divide(call, engine, static_cast<Variant>(call.variant()), epilogue, operands));
  return {engine, division, operands, epilogue};
}

}  // namespace

Product matmul_product() { return {matmul_offers, prepare_matmul}; }

void add_matmul(Registrar& registrar, const dnnl::engine& engine) {
  registrar.add_kernel<ProductKernel>("matmul", "matmul", engine, matmul_product());
}

}  // namespace opdock::onednn
