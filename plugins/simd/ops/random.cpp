// random_like. It never reads its input, and its result is plain, the order in which the numbers
// come; elementwise kernels combine that with any other layout in their one pass.
#include <cstring>

#include "simd/loops/walk.hpp"
#include "simd/micro/philox.hpp"
#include "simd/micro/rows.hpp"
#include "simd/ops/elementwise.hpp"
#include "simd/ops/pass.hpp"

namespace opdock::simd {
namespace {

double random_ns(const Signature& call) {
  const double words = call.output().dtype() == DType::kFloat64 ? 2 : 1;
  return instructions_ns(call.machine(), cost::kRandomWord * words, call.output().elements()) +
         common::traffic_ns(call.machine(), call.output().bytes());
}

// No more than the dtype holds, so that nothing is rounded up to 1.
int bits_of(DType dtype) {
  if (size_of(dtype) == 2) return dtype == DType::kFloat16 ? 11 : 8;
  return dtype == DType::kFloat32 ? 24 : 53;
}

class RandomLike {
 public:
  static void query(Query& query) {
    query.offer({.cost_ns = common::threaded_ns(query.machine(), random_ns(query)),
                 .flags = OD_OFFER_REAL_TIME,
                 .outputs = {Desc::plain(query.output())}});
  }

  explicit RandomLike(const Signature& call)
      : elements_(call.output().elements()),
        size_(size_of(call.output().dtype())),
        bits_(bits_of(call.output().dtype())),
        threads_(common::threads_for(call.machine(), random_ns(call))),
        narrow_(size_ == 2 ? find_conversion(DType::kFloat32, call.output().dtype()) : nullptr) {}

  void run(const Frame& frame) const {
    const RandomKey key{frame.raw().random_seed, frame.raw().random_counter};
    const int64_t batches = ceil_div(elements_, kRandomBatch);
    share_out(frame, threads_, [&](Share share, int /*thread*/) {
      const auto end = static_cast<int64_t>(share.end * batches);
      for (auto batch = static_cast<int64_t>(share.begin * batches); batch < end; ++batch) {
        write(key, batch, frame.output() + batch * kRandomBatch * size_);
      }
    });
  }

 private:
  void write(RandomKey key, int64_t batch, std::byte* target) const {
    const int64_t count = std::min(kRandomBatch, elements_ - batch * kRandomBatch);
    if (count == kRandomBatch && narrow_ == nullptr) return uniform_(key, batch, bits_, target);
    alignas(kCacheLine) std::array<std::byte, kRandomBatch * sizeof(double)> staged;
    uniform_(key, batch, bits_, staged.data());
    if (narrow_ == nullptr) {
      std::memcpy(target, staged.data(), count * size_);
    } else {
      const Source source{staged.data(), Source::kWhole};
      narrow_(target, &source, count);
    }
  }

  int64_t elements_;
  int64_t size_;
  int bits_;
  int threads_;
  RowFunction narrow_;
  UniformBatch uniform_ = find_uniform_batch();
};

}  // namespace

void add_random_kernel(Registrar& registrar) {
  registrar.add_kernel<RandomLike>("random_like", "philox");
}

}  // namespace opdock::simd
