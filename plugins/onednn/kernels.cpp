#include "onednn/kernels.hpp"

#include "common/long_sums.hpp"
#include "common/window.hpp"

namespace opdock::onednn {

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

bool accept_sum(Query& query, int64_t terms) {
  if (terms <= common::kLongestPlainSum) return true;
  query.decline("oneDNN loses accuracy in sums of more than ", common::kLongestPlainSum, " terms");
  return false;
}

double speedup_of(DType dtype) {
  const auto has = [](dnnl::cpu_isa isa) {
    const auto bits = static_cast<unsigned>(isa);
    return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & bits) == bits;
  };
  if (dtype == DType::kFloat32) return 1;
  // Not measured: the tiles' peak is eight times that of the vectors, and memory takes some of it.
  const double tiles = has(dnnl::cpu_isa::avx512_core_amx) ? 4 : 1;
  if (dtype == DType::kBFloat16) return has(dnnl::cpu_isa::avx512_core_bf16) ? 2 * tiles : 0;
  const bool has_vnni = has(dnnl::cpu_isa::avx512_core_vnni) || has(dnnl::cpu_isa::avx2_vnni);
  return dtype == DType::kInt8 && has_vnni ? 4 * tiles : 0;
}

std::vector<Desc> operands_of(const Signature& call) {
  std::vector<Desc> operands;
  operands.reserve(call.input_count() + 1);
  for (int i = 0; i < call.input_count(); ++i) operands.emplace_back(call.input(i));
  operands.emplace_back(call.output());
  return operands;
}

std::optional<Window> window_of(const Signature& call, const DescView& x, Ints taps,
                                const DescView& y) {
  Window window;
  for (common::WindowAxis& axis : common::window_of(call, x, taps)) {
    axis.output = y.extent(static_cast<int>(window.taps.size()) + 2);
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

Division found_again(std::optional<Division> division) {
  if (!division) fail(OD_FAILED, "oneDNN no longer has the primitive that it offered");
  return std::move(*division);
}

}  // namespace opdock::onednn
