#include "fuzz/target.hpp"
#include "onnx/writer.hpp"

namespace opdock::fuzz {
namespace {

using namespace test;

constexpr int64_t kMostInputElements = 1024;

OnnxWriter x_to_y() { return OnnxWriter().input("x", {1, OD_UNKNOWN, 4, 4}).output("y"); }

Bytes layers() {
  return x_to_y()
      .initializer("layer.0.w", random({2, 2, 3, 3}, 1))
      .initializer(tensor_header("b", {2}) +
                   external_data({{"location", "data"}, {"offset", "8"}, {"length", "8"}}))
      .initializer(tensor_header("shape", {2}, DType::kInt64) + integer_field(7, 0) +
                   integer_field(7, -1))
      .node("Conv", {"x", "layer.0.w", "b"}, {"a"}, ints_attribute("pads", {1, 1, 1, 1}))
      .node("LeakyRelu", {"a"}, {"c"}, float_attribute("alpha", 0.5F))
      .node("MaxPool", {"c"}, {"d"}, ints_attribute("kernel_shape", {2, 2}))
      .node("Reshape", {"d", "shape"}, {"y"})
      .file();
}

Bytes constants() {
  return x_to_y()
      .initializer("zero", scalar(int64_t{0}))
      .initializer("one", scalar(int64_t{1}))
      .initializer("twice", array(Shape{2}))
      .node("Constant", {}, {"two"}, int_attribute("value_int", 2))
      .node("Range", {"zero", "two", "one"}, {"range"})
      .node("Tile", {"range", "twice"}, {"tiled"})
      .node("ConstantOfShape", {"twice"}, {"c"}, tensor_attribute("value", array<float>({1})))
      .node("BatchNormalization", {"x", "c", "c", "c", "c"}, {"a"})
      .node("Gather", {"a", "tiled"}, {"y"}, int_attribute("axis", 3))
      .file();
}

Bytes loop_of_branches() {
  const Bytes branch = OnnxWriter().node("Add", {"s", "x"}, {"r"}).output("r").graph();
  const Bytes body =
      OnnxWriter()
          .input("i", {}, DType::kInt64)
          .input("go", {}, DType::kBool)
          .input("s", {})
          .node("If", {"go"}, {"next"},
                graph_attribute("then_branch", branch) + graph_attribute("else_branch", branch))
          .output("go")
          .output("next")
          .output("i")
          .graph();
  return x_to_y()
      .initializer("trips", scalar(int64_t{2}))
      .node("Loop", {"trips", "", "x"}, {"y", "steps"}, graph_attribute("body", body))
      .output("steps")
      .file();
}

// b = name(a), whose attribute "k" has a default.
Bytes function(const std::string& name, const std::string& type, const Bytes& more) {
  const Bytes node = bytes_field(1, "a") + bytes_field(2, "b") + bytes_field(4, type) + more;
  const Bytes k = bytes_field(1, "k") + integer_field(20, 2) + integer_field(3, 1);
  return bytes_field(25, bytes_field(1, name) + bytes_field(10, "local") + bytes_field(4, "a") +
                             bytes_field(5, "b") + bytes_field(11, k) + bytes_field(7, node) +
                             bytes_field(9, integer_field(2, 18)));
}

Bytes functions() {
  const Bytes local = bytes_field(7, "local");
  const auto from_k = [](const char* name) {
    return bytes_field(5, bytes_field(1, name) + integer_field(20, 2) + bytes_field(21, "k"));
  };
  return x_to_y().node("F", {"x"}, {"y"}, local + int_attribute("k", 2)).file() +
         function("F", "G", local + from_k("k")) + function("G", "Softmax", from_k("axis"));
}

class OnnxTarget : public Target {
 public:
  OnnxTarget() : Target("model.onnx", {"reference", "simd", "onnx"}) {
    folder_.write("data", std::string(64, '\0'));
  }

  std::vector<std::string> seeds() override {
    return {layers(), constants(), loop_of_branches(), functions()};
  }

 private:
  void use(const std::string& path) override {
    const Block model = load(path);
    std::vector<Value> inputs;
    for (const Port& port : model.inputs()) {
      Shape shape = port.shape.value_or(Shape{2, 3});
      std::ranges::replace(shape, OD_UNKNOWN, 2);
      if (element_count(shape) > kMostInputElements) return;
      inputs.emplace_back(random(shape, inputs.size(), port.dtype.value_or(DType::kFloat32)));
    }
    model.call(inputs);
  }
};

}  // namespace

std::unique_ptr<Target> make_onnx_target() { return std::make_unique<OnnxTarget>(); }

}  // namespace opdock::fuzz
