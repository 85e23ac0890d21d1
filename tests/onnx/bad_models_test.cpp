// Damaged, invalid and unsupported models are refused, with the cause and the place.
#include <sys/stat.h>

#include <filesystem>

#include "onnx/fixture.hpp"

namespace opdock::test {
namespace {

namespace fs = std::filesystem;

class BadModel : public OnnxTest {
 protected:
  auto refuses(const OnnxWriter& model, od_code code, const Names& parts) const {
    return fails([&] { load_model(model); }, code, parts);
  }
  auto damaged(const OnnxWriter& model, const Names& parts) const {
    return refuses(model, OD_BAD_FILE, parts);
  }
  auto unsupported(const OnnxWriter& model, const Names& parts) const {
    return refuses(model, OD_UNSUPPORTED, parts);
  }

  // y = x + w
  static OnnxWriter adding(const Bytes& w) {
    return x_to_y().initializer(w).node("Add", {"x", "w"}, {"y"});
  }
  static OnnxWriter adding_external(const std::string& location, const std::string& offset = "0",
                                    const std::string& length = "8") {
    return adding(tensor_header("w", {2}) +
                  external_data({{"location", location}, {"offset", offset}, {"length", length}}));
  }
  static Bytes sample_file() {
    return x_to_y()
        .initializer("w", floats({1, 2}))
        .initializer("shape", ints({1, 2}))
        .node("Mul", {"x", "w"}, {"a"})
        .node("Reshape", {"a", "shape"}, {"b"})
        .node("Transpose", {"b"}, {"c"}, ints_attribute("perm", {1, 0}))
        .node("LeakyRelu", {"c"}, {"y"}, float_attribute("alpha", 0.5F))
        .file();
  }
};

TEST_F(BadModel, ListsAllUnsupportedOperatorsAtOnce) {
  const Bytes branch = OnnxWriter().node("TfIdfVectorizer", {"x"}, {"inner"}).graph();
  EXPECT_TRUE(
      unsupported(x_to_y()
                      .node("Det", {"x"}, {"a"})
                      .node("Det", {"a"}, {"b"})
                      .node("Relu", {"b"}, {"c"}, bytes_field(7, "com.acme"))
                      .node("Loop", {"c"}, {"y"}, graph_attribute("body", branch)),
                  {"Det (node \"a_node\" and 1 more)", "com.acme.Relu", "TfIdfVectorizer"}));
}

TEST_F(BadModel, RefusesAnAttributeThatIsNotImplemented) {
  EXPECT_TRUE(unsupported(x_to_y().node("Relu", {"x"}, {"y"}, int_attribute("leak", 1)),
                          {"Relu node \"y_node\"", "\"leak\""}));
  EXPECT_TRUE(unsupported(x_to_y(13).node("Squeeze", {"x"}, {"y"}, ints_attribute("axes", {0})),
                          {"\"axes\"", "opset 13"}));
  EXPECT_TRUE(unsupported(x_to_y().node("BatchNormalization", {"x", "x", "x", "x", "x"}, {"y"},
                                        int_attribute("training_mode", 1)),
                          {"y_node", "\"training_mode\" is 1"}));
  EXPECT_TRUE(unsupported(x_to_y().node("Cast", {"x"}, {"y"}, int_attribute("to", 8)),
                          {"y_node", "strings are not supported"}));
}

TEST_F(BadModel, RefusesAMalformedAttribute) {
  const auto concat_with = [](const Bytes& attributes) {
    return x_to_y().node("Concat", {"x"}, {"y"}, attributes);
  };
  EXPECT_TRUE(damaged(concat_with(""), {"y_node", "\"axis\" is missing"}));
  EXPECT_TRUE(damaged(concat_with(float_attribute("axis", 0)), {"an integer", "a float"}));
  EXPECT_TRUE(damaged(concat_with(int_attribute("axis", 0) + int_attribute("axis", 1)), {"twice"}));
  EXPECT_TRUE(damaged(x_to_y().node("Conv", {"x", "x"}, {"y"}, ints_attribute("strides", {0})),
                      {"y_node", "\"strides\""}));
}

TEST_F(BadModel, RefusesTheWrongNumberOfOperands) {
  EXPECT_TRUE(damaged(x_to_y().node("Add", {"x"}, {"y"}), {"y_node", "input 1 is missing"}));
  EXPECT_TRUE(damaged(x_to_y().node("Sum", {"x", "", "x"}, {"y"}), {"input 1 is missing"}));
  EXPECT_TRUE(damaged(x_to_y().node("Relu", {"x", "x"}, {"y"}), {"at most 1"}));
  EXPECT_TRUE(damaged(x_to_y(12).node("Squeeze", {"x", "x"}, {"y"}), {"attribute in opset 12"}));
  EXPECT_TRUE(unsupported(
      x_to_y().node("AveragePool", {"x"}, {"y", "indices"}, ints_attribute("kernel_shape", {1})),
      {"y_node", "2 outputs"}));
}

TEST_F(BadModel, RefusesAnOpsetThatItDoesNotKnow) {
  EXPECT_TRUE(unsupported(x_to_y(6).node("Relu", {"x"}, {"y"}), {"opset 6"}));
  EXPECT_TRUE(unsupported(x_to_y(1000).node("Relu", {"x"}, {"y"}), {"opset 1000"}));
  EXPECT_TRUE(damaged(x_to_y(8).node("Erf", {"x"}, {"y"}), {"y_node", "opset 9"}));
}

TEST_F(BadModel, RefusesUndefinedAndRedefinedNames) {
  EXPECT_TRUE(damaged(x_to_y().node("Relu", {"z"}, {"y"}), {"y_node", "\"z\" is undefined"}));
  EXPECT_TRUE(damaged(x_to_y(), {"output \"y\"", "undefined"}));
  EXPECT_TRUE(damaged(x_to_y().node("Relu", {"x"}, {"y"}).node("Abs", {"x"}, {"y"}),
                      {"Abs node", "\"y\" is defined twice"}));
  EXPECT_TRUE(damaged(x_to_y().node("Relu", {Bytes("x\0z", 3)}, {"y"}), {"zero byte"}));
}

TEST_F(BadModel, RefusesACycle) {
  EXPECT_TRUE(damaged(x_to_y().node("Add", {"x", "y"}, {"a"}).node("Relu", {"a"}, {"y"}),
                      {"y_node", "cycle"}));
  EXPECT_TRUE(damaged(x_to_y().node("Relu", {"y"}, {"y"}), {"y_node", "cycle"}));
}

TEST_F(BadModel, RefusesEveryTruncation) {
  const Bytes file = sample_file();
  for (size_t size = 0; size < file.size(); ++size) {
    ASSERT_TRUE(fails([&] { load_bytes(file.substr(0, size)); }, OD_BAD_FILE, {"model.onnx"}))
        << size;
  }
  EXPECT_TRUE(fails([&] { load_bytes(file.substr(0, 40)); }, OD_BAD_FILE, {"truncated"}));
}

TEST_F(BadModel, SurvivesDamageToAnyByte) {
  const Bytes file = sample_file();
  size_t refused = 0;
  for (size_t at = 0; at < file.size(); ++at) {
    for (const int flip : {0x01, 0x02, 0x08, 0x80}) {
      Bytes changed = file;
      changed[at] = static_cast<char>(changed[at] ^ flip);
      try {
        load_bytes(changed)(floats({1, 2}));
      } catch (const Error& error) {
        ASSERT_NE(error.code(), OD_FAILED) << error.what();
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, file.size());
}

TEST_F(BadModel, RefusesAFieldOfTheWrongWireType) {
  EXPECT_TRUE(damaged(x_to_y().raw(integer_field(1, 7)), {"field 1 of the graph", "wire type 0"}));
  EXPECT_TRUE(
      damaged(x_to_y().node("Relu", {"x"}, {"y"}, float_field(5, 1)), {"y_node", "wire type 5"}));
  EXPECT_TRUE(damaged(adding(tensor_header("w", {1}) + integer_field(4, 1)),
                      {"y_node", "initializer \"w\"", "wire type"}));
}

TEST_F(BadModel, RefusesDeepNesting) {
  Bytes graph;
  for (int depth = 0; depth < 1000; ++depth) {
    graph = OnnxWriter().node("If", {"x"}, {"y"}, graph_attribute("then_branch", graph)).graph();
  }
  EXPECT_TRUE(damaged(x_to_y().raw(graph), {"y_node", "nested"}));
}

TEST_F(BadModel, RefusesWeightsThatDoNotFitTheirShape) {
  EXPECT_TRUE(damaged(adding(tensor_header("w", {2}) + bytes_field(9, "12345")),
                      {"Add node \"y_node\"", "initializer \"w\"", "8 bytes", "has 5"}));
  EXPECT_TRUE(damaged(adding(tensor_header("w", {2}) + float_field(4, 1)), {"has 4"}));
  EXPECT_TRUE(damaged(adding(tensor_header("w", {-2})), {"shape (-2)"}));
  EXPECT_TRUE(damaged(adding(tensor_header("w", {1}, DType::kBool) + bytes_field(9, "\2")),
                      {"neither 0 nor 1"}));
}

TEST_F(BadModel, AllocatesNothingForAHugeTensorThatIsOnlyClaimed) {
  EXPECT_TRUE(damaged(adding(tensor_header("w", {1 << 20, 1 << 10})), {"y_node", "has 0"}));
  EXPECT_TRUE(damaged(adding(tensor_header("w", {INT64_MAX, INT64_MAX})), {"no tensor can"}));
  EXPECT_EQ(session.counted("allocations"), 0);
}

TEST_F(BadModel, RefusesExternalDataOutsideItsFolder) {
  const TempDir elsewhere;
  const std::string file = elsewhere.write("data", "12345678");
  fs::create_symlink(file, folder / "link");
  fs::create_directory_symlink(elsewhere.path(), folder / "door");
  for (const std::string& location :
       Names{file, fs::relative(file, folder.path()), "link", "door/data"}) {
    EXPECT_TRUE(damaged(adding_external(location), {"y_node", "outside the model's folder"}));
  }
}

TEST_F(BadModel, RefusesExternalDataThatIsNotThere) {
  folder.write("data", "123456789012");
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  EXPECT_TRUE(damaged(adding_external("absent"), {"y_node", "\"absent\"", "cannot read"}));
  EXPECT_TRUE(damaged(adding_external("pipe"), {"not a regular file"}));
  EXPECT_TRUE(damaged(adding_external("data", "8"), {"past its end"}));
  EXPECT_TRUE(damaged(adding_external("data", "18446744073709551615"), {"past its end"}));
  EXPECT_TRUE(damaged(adding_external("data", "-1"), {"not a size"}));
  EXPECT_TRUE(damaged(adding_external("data", "0", "12"), {"takes 8 bytes"}));
}

TEST_F(BadModel, NamesTheNodeThatFailsInACallAndStaysUsable) {
  const Block model = load_model(OnnxWriter()
                                     .input("x", {OD_UNKNOWN})
                                     .initializer("w", floats({1, 2}))
                                     .node("Add", {"x", "w"}, {"y"})
                                     .output("y"));
  EXPECT_TRUE(fails(
      [&] {
        model(floats({1, 2, 3}));
      },
      OD_INVALID_ARGUMENT, {"Add node \"y_node\"", "(3)"}));
  EXPECT_TRUE(close(model(floats({1, 2})).tensor(), floats({2, 4})));
}

}  // namespace
}  // namespace opdock::test
