// integers and arange, from which a plan makes the indices and masks of each new size.
#include "simd/ops/pass.hpp"

namespace opdock::simd {
namespace {

void offer_vector(Query& query) {
  query.offer({.cost_ns = cost::kCallNs + static_cast<double>(query.output().elements()),
               .flags = OD_OFFER_REAL_TIME,
               .outputs = {Desc::plain(query.output())}});
}

class Integers {
 public:
  static void query(Query& query) { offer_vector(query); }
  explicit Integers(const Signature& call)
      : values_(call.ints("values").begin(), call.ints("values").end()) {}
  void run(const Frame& frame) const { std::ranges::copy(values_, frame.output<int64_t>()); }

 private:
  Shape values_;
};

struct Arange {
  static void query(Query& query) {
    const DType dtype = query.output().dtype();
    if (dtype != DType::kInt64 && dtype != DType::kInt32 && dtype != DType::kFloat32)
      return query.decline("it takes int64, int32 and float32");
    offer_vector(query);
  }

  template <class T, class Wide>
  static void fill(const Frame& frame) {
    const auto start = static_cast<Wide>(*frame.input<T>(0));
    const auto step = static_cast<Wide>(*frame.input<T>(1));
    T* range = frame.output<T>();
    for (int64_t i = 0, count = frame.output_desc().extent(0); i < count; ++i)
      range[i] = static_cast<T>(static_cast<Wide>(i) * step + start);
  }

  static void run(const Frame& frame) {
    const DType dtype = frame.output_desc().dtype();
    if (dtype == DType::kFloat32) return fill<float, double>(frame);
    dtype == DType::kInt64 ? fill<int64_t, uint64_t>(frame) : fill<int32_t, uint64_t>(frame);
  }
};

}  // namespace

void add_range_kernels(Registrar& registrar) {
  registrar.add_kernel<Integers>("integers", "list");
  registrar.add_kernel<Arange>("arange", "list");
}

}  // namespace opdock::simd
