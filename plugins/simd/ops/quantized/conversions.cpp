// quantize and dequantize.
#include "simd/loops/map.hpp"
#include "simd/micro/quantize.hpp"
#include "simd/ops/elementwise.hpp"
#include "simd/ops/quantized/product.hpp"

namespace opdock::simd {
namespace {

bool is_packed(const Signature& call) {
  return call.op() == "dequantize" && (call.integer("bits") == 4 || call.integer("block") > 0);
}

class Conversion : public Map {
 public:
  static void query(Query& query) {
    if (is_packed(query)) return query.decline("it takes neither blocks nor nibbles");
    offer_map(query, cost::kQuantizing);
  }

  explicit Conversion(const Signature& call)
      : Map(call, compile(call), compute_ns(call, cost::kQuantizing)) {}

 private:
  static RowProgram compile(const Signature& call) {
    const DType from = call.input(0).dtype();
    const DType to = call.output().dtype();
    RowProgram program({from, DType::kFloat32, DType::kFloat32});
    program.apply(is_float(from) ? find_quantize(to) : find_dequantize(from), std::array{0, 1, 2},
                  to);
    return program;
  }
};

// For the rows of an embedding. Products read blocks themselves.
class BlockConversion {
 public:
  static void query(Query& query) {
    if (query.integer("block") == 0 || size_of(query.input(0).dtype()) != 1)
      return query.decline("it takes blocks of bytes or nibbles");
    query.offer(
        {.cost_ns = cost::kCallNs +
                    cycles_ns(query.machine(), static_cast<double>(query.output().elements())),
         .flags = OD_OFFER_REAL_TIME,
         .inputs = {Desc::plain(query.input(0)), Desc::plain(query.input(1)),
                    Desc::plain(query.input(2))},
         .outputs = {Desc::plain(query.output())}});
  }

  explicit BlockConversion(const Signature& call)
      : blocks_(call.input(1).elements()),
        block_(call.integer("block")),
        has_nibbles_(call.integer("bits") == 4),
        is_signed_(call.input(0).dtype() == DType::kInt8) {}

  void run(const Frame& frame) const {
    const auto* q = frame.input<uint8_t>(0);
    if (has_nibbles_)
      return convert(frame, [q](int64_t i) { return q[i / 2] >> (i % 2 * 4) & 15; });
    is_signed_ ? convert(frame, [q](int64_t i) { return static_cast<int8_t>(q[i]); })
               : convert(frame, [q](int64_t i) { return q[i]; });
  }

 private:
  template <class Number>
  void convert(const Frame& frame, const Number& number) const {
    auto* y = frame.output<float>();
    for (int64_t block = 0; block < blocks_; ++block) {
      const float scale = frame.input<float>(1)[block];
      const float zero = frame.input<float>(2)[block];
      for (int64_t i = block * block_; i < (block + 1) * block_; ++i)
        y[i] = (static_cast<float>(number(i)) - zero) * scale;
    }
  }

  int64_t blocks_;
  int64_t block_;
  bool has_nibbles_;
  bool is_signed_;
};

}  // namespace

void add_conversion_kernels(Registrar& registrar) {
  registrar.add_kernel<Conversion>("quantize", "map");
  registrar.add_kernel<Conversion>("dequantize", "map");
  registrar.add_kernel<BlockConversion>("dequantize", "blocks");
}

}  // namespace opdock::simd
