// attention, on keys and values where they lie: in one launch, or around two products by cuBLAS.
#include "cuda/libraries/products.hpp"

namespace opdock::cuda {
namespace {

using Attention = AttentionJob;

// A block takes a query, and goes through its keys by itself.
constexpr double kBlockFlopsPerNs = 16;
constexpr double kBlocksAtOnce = 128;
constexpr double kLibraryLaunchesNs = 12'000;
// Longer prompts are taken a piece at a time.
constexpr int64_t kMostScoreBytes = 256 << 20;

double attention_flops(const Signature& call) {
  const DescView keys = call.input(1);
  const int64_t size = keys.shape().back() + call.output().shape().back();
  return 2 * static_cast<double>(element_count(call.output().shape().first(keys.rank() - 1))) *
         static_cast<double>(keys.shape().last(2)[0]) * static_cast<double>(size);
}

// `takes` says which of the queries, keys and values may stay as they are.
Offer attention_offer(const Signature& call, bool (*takes)(const DescView&)) {
  Offer offer{.cost_ns = cost_ns(call), .outputs = {Desc::plain(call.output())}};
  for (int i = 0; i < call.input_count(); ++i) {
    const DescView input = call.input(i);
    const bool stays = !input.is_blocked() && (i == 3 || takes(input));
    offer.inputs.push_back(stays ? std::nullopt : std::optional(Desc::plain(input)));
  }
  return offer;
}

Offer in_one_launch(const Signature& call) {
  Offer offer = attention_offer(call, [](const DescView& /*any*/) { return true; });
  const auto queries =
      static_cast<double>(element_count(call.output().shape().first(call.output().rank() - 1)));
  offer.cost_ns +=
      attention_flops(call) / kBlockFlopsPerNs / std::clamp(queries, 1.0, kBlocksAtOnce);
  return offer;
}

Offer around_products(const Signature& call) {
  if (size_of(call.output().dtype()) == 2) decline("it would round the scores to 16 bits");
  if (call.input(1).elements() == 0) decline("its sums have no terms");
  Offer offer =
      attention_offer(call, [](const DescView& desc) { return matrix_of(desc).has_value(); });
  offer.cost_ns += kLibraryLaunchesNs + attention_flops(call) / kProductFlopsPerNs;
  return offer;
}

// Without its arrays.
Attention attention_job(const Call& call) {
  const Signature& signature = call.signature;
  const int rank = call.output.rank();
  std::vector<DescView> operands{call.output};
  operands.insert(operands.end(), call.inputs.begin(), call.inputs.end());
  const auto strides_along = [&](int axis) {
    Nest::Strides strides{};
    for (size_t i = 0; i < operands.size(); ++i)
      strides[i] = broadcast_stride(operands[i], axis, rank);
    return strides;
  };
  const DescView keys = call.inputs[1];
  const std::string_view zeroes = signature.string("zeroes");
  Attention job{};
  for (int i = 0; i < Attention::kOperands; ++i)
    job.matrices[i] = {{}, strides_along(rank - 2)[i], strides_along(rank - 1)[i]};
  job.queries = call.output.extent(rank - 2);
  job.keys = keys.extent(rank - 2);
  job.size = keys.extent(rank - 1);
  job.value_size = call.output.extent(rank - 1);
  job.window = signature.has("window") ? signature.integer("window") : INT64_MAX;
  job.first_key = std::max(job.keys - job.queries + 1, job.window) - job.window;
  job.is_causal = signature.flag("causal") && job.queries > 1;
  job.zeroes = zeroes == "blind" ? Zeroes::kBlind : zeroes == "nan" ? Zeroes::kNan : Zeroes::kNone;
  job.scale = signature.real("scale");

  Nest heads;
  for (int axis = 0; axis < rank - 3; ++axis)
    heads.add(call.output.extent(axis), strides_along(axis));
  if (rank > 2) {
    const int64_t group = call.output.extent(rank - 3) / keys.extent(rank - 3);
    Nest::Strides across = strides_along(rank - 3);
    Nest::Strides within{};
    for (const int i : {Attention::kOut, Attention::kQueries, Attention::kMask}) {
      within[i] = across[i];
      across[i].outer *= group;
      if (job.queries == 1) job.matrices[i].row = within[i];
    }
    heads.add(keys.extent(rank - 3), across);
    // The heads of one step that share their keys become the rows of one product.
    if (job.queries == 1) {
      job.queries = group;
    } else {
      heads.add(group, within);
    }
  }
  job.heads = heads.walk<Attention::kOperands>();
  return job;
}

Attention with_arrays(Attention job, const Launch& launch) {
  job.matrices[Attention::kOut].array = launch.output();
  for (int i = 0; i < launch.frame.input_count; ++i) job.matrices[1 + i].array = launch.input(i);
  return job;
}

Work attend_directly(const Call& call) {
  return {[job = attention_job(call)](const Launch& launch) {
    cuda::launch(launch.stream(), with_arrays(job, launch));
  }};
}

// For all the heads of a row at once.
Gemm::Matrix matrix_in(const Attention& job, int operand, int64_t rows, int64_t columns) {
  const Attention::Matrix& own = job.matrices[operand];
  std::optional<Gemm::Matrix> matrix = matrix_of(rows, own.row.outer, columns, own.column.outer);
  if (!matrix) decline("cuBLAS cannot read operand ", operand - 1, " as it lies");
  matrix->batch_stride = job.heads.stride[0][operand].outer;
  return *matrix;
}

Work attend_by_products(const Call& call, PerDevice<Blas>& handles) {
  const Attention planned = attention_job(call);
  const DType dtype = call.output.dtype();
  const int64_t heads = planned.heads.extent[0];
  const int64_t keys = planned.keys - planned.first_key;
  const int64_t query_bytes = heads * keys * size_of(dtype);
  const int64_t piece = std::clamp<int64_t>(kMostScoreBytes / query_bytes, 1, planned.queries);
  const Gemm::Matrix q = matrix_in(planned, Attention::kQueries, planned.queries, planned.size);
  const Gemm::Matrix k = matrix_in(planned, Attention::kKeys, keys, planned.size);
  const Gemm::Matrix v = matrix_in(planned, Attention::kValues, keys, planned.value_size);
  const Gemm::Matrix out = matrix_in(planned, Attention::kOut, planned.queries, planned.value_size);
  ScratchLayout layout;
  layout.add(handles.with(call.device(), [](Blas& blas) { return blas.workspace_bytes(); }));
  const int64_t scores = layout.add(piece * query_bytes);
  const int64_t flags = layout.add(piece * heads);

  const auto enqueue = [=](const Launch& launch) {
    Blas& blas = opened(launch.queue.blas);
    ScoresJob job{with_arrays(planned, launch), 0,    0, 0, {launch.scratch(scores), raw(dtype)},
                  launch.scratch<bool>(flags),  false};
    for (; job.row < planned.heads.rows; ++job.row) {
      const Spot<Attention::kOperands> spot = planned.heads.spot(job.row * heads, 1);
      const auto address = [&](int operand, int64_t index) {
        const Attention::Matrix& matrix = job.whole.matrices[operand];
        return matrix.array.data + (spot.row[operand] + matrix.row.at(index)) * size_of(dtype);
      };
      for (job.first_query = 0; job.first_query < planned.queries; job.first_query += piece) {
        job.queries = std::min(piece, planned.queries - job.first_query);
        const Gemm::Matrix weights{false, keys, job.queries * keys};
        blas.multiply(
            launch.stream(),
            {dtype, false, keys, job.queries, planned.size, heads, transposed(k), q, weights},
            {address(Attention::kKeys, planned.first_key),
             address(Attention::kQueries, job.first_query), job.scores.data, launch.scratch(0)});
        job.blanks = false;
        cuda::launch(launch.stream(), job);
        blas.multiply(launch.stream(),
                      {dtype, false, planned.value_size, job.queries, keys, heads, v, weights, out},
                      {address(Attention::kValues, planned.first_key), job.scores.data,
                       address(Attention::kOut, job.first_query), launch.scratch(0)});
        job.blanks = true;
        if (planned.zeroes == Zeroes::kBlind) cuda::launch(launch.stream(), job);
      }
    }
  };
  return {enqueue, layout.bytes()};
}

}  // namespace

void add_attention(Registrar& registrar, PerDevice<Blas>& handles) {
  add_kernel(registrar, "attention", "direct", {in_one_launch, attend_directly});
  add_kernel(registrar, "attention", "cublas", {around_products, [&handles](const Call& call) {
                                                  return attend_by_products(call, handles);
                                                }});
}

}  // namespace opdock::cuda
