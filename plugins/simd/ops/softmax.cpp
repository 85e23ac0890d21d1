// softmax takes three passes over each rectangle's slabs while they are in the cache: for the
// maxima, for the exponentials and their sums, and to divide.
#include "simd/loops/reduction.hpp"
#include "simd/ops/pass.hpp"

namespace opdock::simd {
namespace {

double softmax_ns(const Signature& call) {
  return instructions_ns(call.machine(), cost::kSoftmax, call.output().elements());
}

class Softmax {
 public:
  static void query(Query& query) {
    offer_pass(query, 2.0 * query.output().bytes(), softmax_ns(query), 0,
               [&] { return query.input(0).layout(); });
  }

  explicit Softmax(const Signature& call)
      : dtype_(working_dtype(call.output().dtype())),
        max_(find_reducer(ReduceKind::kMax, dtype_)),
        sum_(find_reducer(ReduceKind::kSum, dtype_)),
        normalizer_(find_normalizer(dtype_)),
        reduction_(call.input(0), call.ints("axes"),
                   {View::whole(call.output()), View::whole(call.output()), dtype_, sum_.max_across,
                    true}) {
    if (dtype_ != call.output().dtype()) narrow_ = find_conversion(dtype_, call.output().dtype());
    padding_.zero_padding(call.output());
    threads_ = std::min<int64_t>(common::threads_for(call.machine(), softmax_ns(call)),
                                 reduction_.rectangle_count());
  }

  int64_t scratch_bytes() const { return threads_ * kThreadScratch; }

  void run(const Frame& frame) const {
    share_out(frame, threads_, [&](Share share, int thread) {
      for (const Reduction::Region& region : reduction_.regions()) {
        region.walk.for_each_rectangle(share, [&](const Rectangle& rectangle) {
          normalize(frame, region, rectangle, frame.scratch() + thread * kThreadScratch);
        });
      }
      padding_.run(frame.output(), nullptr, share);
    });
  }

 private:
  using Place = Reduction::Place;
  static constexpr int64_t kThreadScratch = 3 * kBufferBytes + Reduction::kScratchBytes;

  void normalize(const Frame& frame, const Reduction::Region& region, const Rectangle& rectangle,
                 std::byte* scratch) const {
    const Totals maxima{scratch, nullptr};
    const Totals sums{scratch + kBufferBytes, scratch + 2 * kBufferBytes};
    std::byte* buffer = scratch + 3 * kBufferBytes;
    const auto for_each_slab = [&](const auto& visit) {
      reduction_.for_each_slab(region, rectangle, {}, frame.input(0), buffer, visit);
    };
    // Where a slab's results go: straight to the output, or over the slab in its buffer.
    const auto target = [&](const Place& place) {
      return place.pass.staged ? buffer : frame.output() + place.output;
    };
    const auto results = [&](Slab slab, const Place& place) {
      slab.data = target(place);
      if (!place.pass.staged) slab.strides = place.pass.output;
      return slab;
    };
    const auto apply = [&](Normalizer::Function step, Totals totals, const Slab& slab,
                           const Place& place) {
      step(slab, region.across, totals.values + place.slot * size_of(dtype_), target(place),
           results(slab, place).strides);
    };

    max_.start(maxima, region.slots(rectangle));
    sum_.start(sums, region.slots(rectangle));
    for_each_slab([&](const Slab& slab, const Place& place) {
      (region.across ? max_.across : max_.down)(slab, maxima, place.slot);
    });
    for_each_slab([&](const Slab& slab, const Place& place) {
      apply(normalizer_.exponentiate, maxima, slab, place);
      (region.across ? sum_.across : sum_.down)(results(slab, place), sums, place.slot);
    });
    for_each_slab([&](const Slab& slab, const Place& place) {
      // A staged slab is computed again, so that 16-bit results are rounded only once.
      if (place.pass.staged) apply(normalizer_.exponentiate, maxima, slab, place);
      apply(normalizer_.divide, sums, results(slab, place), place);
      if (place.pass.staged) store(slab, place, frame.output(), buffer + kBufferBytes);
    });
  }

  void store(const Slab& slab, const Place& place, std::byte* output, std::byte* buffer) const {
    const Source source{slab.data, Source::kWhole};
    if (narrow_ != nullptr)
      narrow_(buffer, &source, (slab.depth - 1) * place.pass.pitch + slab.columns);
    place.pass.store(output + place.output, narrow_ != nullptr ? buffer : slab.data, slab.depth,
                     slab.columns);
  }

  DType dtype_;
  Reducer max_;
  Reducer sum_;
  Normalizer normalizer_;
  Reduction reduction_;
  RowFunction narrow_ = nullptr;
  Copy padding_;
  int threads_ = 1;
};

}  // namespace

void add_softmax_kernel(Registrar& registrar) { registrar.add_kernel<Softmax>("softmax", "fold"); }

}  // namespace opdock::simd
