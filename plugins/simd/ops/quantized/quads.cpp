#include "simd/ops/quantized/quads.hpp"

namespace opdock::simd {
namespace {

class QuadPacking {
 public:
  static void query(Query& query) {
    const bool packs = query.output().is_opaque();
    const DescView packed = packs ? query.output() : query.input(0);
    if (!packed.is_opaque() || packed.rank() < 2 || packed.opaque() != quads_of(packed).name)
      return query.decline("it converts only weights for products of integers");
    const Desc plain = Desc::plain(packed);
    query.offer({.cost_ns = common::threaded_ns(query.machine(), serial_ns(packed)),
                 .flags = OD_OFFER_REAL_TIME,
                 .inputs = {packs ? plain : Desc(packed)},
                 .outputs = {packs ? Desc(packed) : plain}});
  }

  explicit QuadPacking(const Signature& call)
      : packs_(call.output().is_opaque()),
        quads_(quads_of(packs_ ? call.output() : call.input(0))),
        filters_(call.output().extent(0)),
        channels_(call.output().extent(1)),
        flip_(call.output().dtype() == DType::kUInt8 ? 0x80 : 0),
        threads_(common::threads_for(call.machine(), serial_ns(call.output()))) {}

  void run(const Frame& frame) const {
    frame.parallel_for(threads_, [&](int thread) {
      const Interval mine = Interval{0, quads_.panels}.share(thread, threads_);
      for (int64_t panel = mine.begin; panel < mine.end; ++panel) {
        packs_ ? pack(frame.input<uint8_t>(0), panel, frame.output<uint8_t>())
               : unpack(frame.input<uint8_t>(0), panel, frame.output<uint8_t>());
      }
    });
  }

 private:
  static Quads quads_of(const DescView& packed) {
    return {packed, packed.opaque().ends_with("_in_blocks")};
  }
  static double serial_ns(const DescView& weight) {
    return cost::kQuadWeightNs * static_cast<double>(weight.elements());
  }

  // Calls visit(offset in the plain weights, offset in the packed ones, offset of the block's sum).
  template <class Visit>
  void for_each_weight(int64_t panel, const Visit& visit) const {
    const int64_t width = quads_.width;
    const int64_t taps = quads_.terms / channels_;
    for (int64_t column = 0; column < std::min(width, filters_ - panel * width); ++column) {
      const int64_t first = (panel * width + column) * quads_.terms;
      int64_t sum = panel * quads_.panel_bytes() + 4 * column;
      for (int64_t tap = 0, term = 0; tap < taps; ++tap) {
        for (int64_t channel = 0; channel < channels_; ++channel, ++term) {
          if (term == 4 * quads_.quads) {
            sum += (1 + quads_.quads) * 4 * width;
            term = 0;
          }
          visit(first + channel * taps + tap, sum + (1 + (term >> 2)) * 4 * width + (term & 3),
                sum);
        }
      }
    }
  }

  void pack(const uint8_t* plain, int64_t panel, uint8_t* packed) const {
    std::fill_n(packed + panel * quads_.panel_bytes(), quads_.panel_bytes(), 0);
    for_each_weight(panel, [=, flip = flip_](int64_t from, int64_t to, int64_t sum) {
      packed[to] = plain[from] ^ flip;
      *reinterpret_cast<int32_t*>(packed + sum) += static_cast<int8_t>(plain[from] ^ flip);
    });
  }

  void unpack(const uint8_t* packed, int64_t panel, uint8_t* plain) const {
    for_each_weight(panel, [&](int64_t to, int64_t from, int64_t /*sum*/) {
      plain[to] = packed[from] ^ flip_;
    });
  }

  bool packs_;
  Quads quads_;
  int64_t filters_;
  int64_t channels_;
  uint8_t flip_;
  int threads_;
};

}  // namespace

void add_quad_packing(Registrar& registrar) { registrar.add_kernel<QuadPacking>("copy", "quads"); }

}  // namespace opdock::simd
