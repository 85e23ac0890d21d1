// Rows times a matrix of weights, which is packed into panels once.
#include "simd/gemm/packed.hpp"

#include "simd/gemm/script.hpp"
#include "simd/ops/matmul/matmul.hpp"

namespace opdock::simd {
namespace {

void infer_dense(Inference& call) {
  const DescView x = call.input(0);
  const DescView weight = call.input(1);
  if (x.rank() < 2 || weight.rank() != 2 || x.shape().back() != weight.extent(0)) {
    fail(OD_INVALID_ARGUMENT, "shapes ", x.shape(), " and ", weight.shape(),
         " are not those of rows and a matrix to multiply them by");
  }
  if (x.dtype() != DType::kFloat32 || weight.dtype() != DType::kFloat32)
    fail(OD_WRONG_TYPE, "the operands must be float32");
  Shape shape(x.shape().begin(), x.shape().end());
  shape.back() = weight.extent(1);
  call.add_output(DType::kFloat32, matmul_epilogue(call, shape).rows().shape);
}

// As it is if its rows are contiguous, and otherwise plain.
Desc in_contiguous_rows(const DescView& desc) {
  return AxisOf{desc, desc.rank() - 1}.has_vectors(1) && !desc.is_blocked() ? Desc(desc)
                                                                            : Desc::plain(desc);
}

bool is_rows_by_matrix(const Signature& call) {
  const DescView weight = call.input(1);
  return call.input(0).rank() >= 2 && weight.rank() == 2 && weight.dtype() == DType::kFloat32 &&
         weight.extent(0) > 0;
}

int64_t row_count(const Signature& call) {
  return call.output().elements() / call.input(1).extent(1);
}

// `estimate` takes the product and the epilogue's time.
template <class Estimate>
void offer_panels(Query& query, int64_t width, const Estimate& estimate) {
  const Epilogue epilogue = matmul_epilogue(query, query.output().shape());
  const Desc x = in_contiguous_rows(query.input(0));
  const Desc weight = by_columns(query.input(1), width);
  const Desc y = in_contiguous_rows(query.output());
  Offer offer{.cost_ns = estimate(matrix_product(x, weight, y), epilogue.serial_ns(query)),
              .flags = OD_OFFER_REAL_TIME,
              .inputs = {x, weight},
              .outputs = {y}};
  epilogue.set_layouts(query, offer);
  query.offer(offer);
}

class PackedMatmul : public PackedGemm {
 public:
  static void query(Query& query) {
    if (!is_rows_by_matrix(query)) return query.decline("it takes rows and one float32 matrix");
    const TileShapes& shapes = gemm_target().panels;
    const int64_t columns = query.input(1).extent(1);
    if (columns < std::max(shapes.lanes, 2) ||
        (row_count(query) < kFewestPackedRows && query.op() == "matmul" && !streams_weights(query)))
      return query.decline("the result is too narrow for its tiles");
    offer_panels(query, panel_width(shapes, columns),
                 [&](const Product& product, double epilogue_ns) {
                   return Blocking(product, {}, query.machine(), epilogue_ns).cost_ns;
                 });
  }

  explicit PackedMatmul(const Signature& call)
      : PackedGemm(call, 0, matrix_product(call), {},
                   matmul_epilogue(call, call.output().shape())) {}
};

class ThinMatmul : public Script {
 public:
  static void query(Query& query) {
    const std::optional<Cut> cut = is_rows_by_matrix(query) ? cut_of(query) : std::nullopt;
    if (!cut || (row_count(query) >= kFewestPackedRows && query.op() == "matmul"))
      return query.decline("it takes a few rows and one small float32 matrix");
    offer_panels(query, cut->width, [&](const Product& product, double epilogue_ns) {
      return cut->serial_ns(product, query.machine()) + epilogue_ns;
    });
  }

  explicit ThinMatmul(const Signature& call)
      : Script(call, 0, matrix_product(call), cut_of(call).value(),
               matmul_epilogue(call, call.output().shape())) {}

 private:
  static std::optional<Cut> cut_of(const Signature& call) {
    const DescView weight = call.input(1);
    // A large weight gets the panels that many rows would, so that it is packed only once.
    const int64_t rows =
        weight.bytes() > call.machine().l2_bytes ? Blocking::kMostRows : row_count(call);
    return Cut::of(weight, call.output(), rows, 1, weight.extent(0), weight.extent(1));
  }
};

}  // namespace

void add_packed_matmul(Registrar& registrar) {
  add_operator(registrar, {.name = "simd.dense",
                           .summary = "A product with a weight, and the elementwise steps after it",
                           .min_inputs = 2,
                           .max_inputs = 2 + static_cast<int>(Epilogue::kMostOperands),
                           .attributes = {{"steps", OD_INTS, Shape()}},
                           .weights = 0b10,
                           .infer = infer_dense});
  for (const char* op : {"matmul", "simd.dense"}) {
    registrar.add_kernel<PackedMatmul>(op, "packed");
    registrar.add_kernel<ThinMatmul>(op, "thin");
  }
}

}  // namespace opdock::simd
