// A backend whose library packs weights into objects of its own: matmul, alone and fused with relu.
#include <opdock/plugin.hpp>

namespace {

using namespace opdock;

// Stands for the library. It keeps a matrix as panels of 16 columns, padded with zeros.
class Panels {
 public:
  static constexpr const char* kLayout = "panels.packed";
  static constexpr int64_t kWidth = 16;

  Panels(const DescView& weight, const void* elements)
      : depth_(weight.extent(0)),
        columns_(weight.extent(1)),
        panels_(ceil_div(columns_, kWidth) * depth_ * kWidth) {
    const auto* next = static_cast<const float*>(elements);
    for (int64_t k = 0; k < depth_; ++k) {
      for (int64_t n = 0; n < columns_; ++n)
        panels_[(n / kWidth * depth_ + k) * kWidth + n % kWidth] = *next++;
    }
  }

  void multiply(const float* row, float* result) const {
    for (int64_t first = 0; first < columns_; first += kWidth) {
      std::array<double, kWidth> sums{};
      const float* panel = panels_.data() + first * depth_;
      for (int64_t k = 0; k < depth_; ++k) {
        for (int64_t n = 0; n < kWidth; ++n) sums[n] += double{row[k]} * panel[k * kWidth + n];
      }
      std::copy_n(sums.begin(), std::min(kWidth, columns_ - first), result + first);
    }
  }

 private:
  int64_t depth_;
  int64_t columns_;
  std::vector<float> panels_;
};

class Product {
 public:
  static void query(Query& query, bool /*has_relu*/) {
    const DescView x = query.input(0);
    const DescView weight = query.input(1);
    if (x.dtype() != DType::kFloat32 || weight.rank() != 2 || weight.elements() == 0)
      return query.decline("it takes float32, and a weight that is a matrix");
    query.offer({.cost_ns = static_cast<double>(x.elements() * weight.extent(1)) / 4,
                 .flags = OD_OFFER_REAL_TIME,
                 .inputs = {Desc::plain(x), packed_as<Panels>(weight)},
                 .outputs = {Desc::plain(query.output())}});
  }

  Product(const Signature& /*call*/, bool has_relu) : has_relu_(has_relu) {}

  void run(const Frame& frame) const {
    const Panels& weight = packed<Panels>(frame, 1);
    const int64_t depth = frame.input_desc(1).extent(0);
    const int64_t columns = frame.input_desc(1).extent(1);
    for (int64_t row = 0; row < frame.output_desc().elements() / columns; ++row) {
      float* y = frame.output<float>() + row * columns;
      weight.multiply(frame.input<float>(0) + row * depth, y);
      for (int64_t n = 0; has_relu_ && n < columns; ++n) y[n] = y[n] < 0 ? 0 : y[n];
    }
  }

 private:
  bool has_relu_;
};

// Finds each relu whose operand is a product that nothing else reads.
void claim(Fusion& graph) {
  for (int32_t index = 0; index < graph.node_count(); ++index) {
    if (graph.node(index).op() != "relu") continue;
    const od_edge& between = graph.edge(graph.node(index).input_edges()[0]);
    if (between.producer < 0 || between.uses != 1) continue;
    const GraphNode product = graph.node(between.producer);
    if (product.op() != "matmul") continue;
    graph.add({.nodes = {between.producer, index},
               .op = "panels.matmul_relu",
               .inputs = {product.input_edges()[0], product.input_edges()[1]}});
  }
}

void add_all(Registrar& registrar) {
  add_packer<Panels>(registrar);
  registrar.add_kernel<Product>("matmul", "rows", false);

  add_operator(registrar, {.name = "panels.matmul_relu",
                           .min_inputs = 2,
                           .weights = 0b10,
                           .infer = [](Inference& call) {
                             call.reuse("matmul", {0, 1});
                           }});
  registrar.add_kernel<Product>("panels.matmul_relu", "rows", true);
  add_fuser(registrar, "matmul_relu", claim, OD_FUSER_ANY_SIZE);
}

}  // namespace

OPDOCK_PLUGIN(add_all, "panels", "Products with weights that it packs itself")
