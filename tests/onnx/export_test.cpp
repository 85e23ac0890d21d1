// Tracing and saving from C++, with a plugin's operators. tests/python covers the standard ones.
#include <filesystem>

#include "opdock/plugin.hpp"
#include "support/support.hpp"

namespace opdock::test {
namespace {

void same_as_input(Inference& call) {
  call.add_output(call.input(0).dtype(), call.input(0).shape());
}

void add_acme(Registrar& registrar) {
  add_operator(registrar,
               {.name = "acme.double",
                .infer = same_as_input,
                .decompose = [](const Signature& /*call*/, const std::vector<Tensor>& inputs) {
                  return std::vector{inputs[0] + inputs[0]};
                }});
  add_operator(registrar, {.name = "acme.secret", .infer = same_as_input});
  add_format(registrar, "acme", ".acme",
             {.load = [](const std::string&, const Value&) { return Block(); }});
}

constexpr od_plugin_def kAcme = plugin_def<add_acme>("acme", "");

Block calling(const char* op) {
  return Block::define("Net", [op](const Block& /*self*/, const Value& arguments) -> Value {
    return call(op, {arguments[0].tensor()});
  });
}

class Export : public ::testing::Test {
 protected:
  Export() { session.runtime.add_plugin(kAcme); }

  Session session;
  TempDir folder;
  std::vector<Value> example{iota({2, 3})};
};

TEST_F(Export, ATraceDecomposesWhatIsNotListed) {
  const auto first_op = [&](const Value& operators) {
    return calling("acme.double").trace(example, operators)["nodes"][0]["op"].string();
  };
  EXPECT_EQ(first_op({}), "acme.double");
  EXPECT_EQ(first_op(Value::list({"acme.double"})), "acme.double");
  EXPECT_EQ(first_op(Value::list({"exp"})), "add");
  EXPECT_TRUE(fails([&] { first_op(Value::list({3})); }, OD_WRONG_TYPE, {"expected a string"}));
}

TEST_F(Export, APluginsOperatorIsANodeOfItsDomain) {
  const std::string path = folder / "model.onnx";
  calling("acme.double").save(path, example);
  EXPECT_TRUE(close(load(path)(iota({5, 3})).tensor(), iota({5, 3}) * 2));
  calling("acme.secret").save(path, example);
  EXPECT_EQ(load(path).trace(example)["nodes"][0]["op"].string(), "acme.secret");
}

TEST_F(Export, AnOptionFixesTheBatchAndUnknownOnesAreRefused) {
  const std::string path = folder / "model.onnx";
  calling("exp").save(path, example, {named("open_batch", false)});
  EXPECT_EQ(load(path).inputs()[0].shape, (Shape{2, 3}));
  EXPECT_TRUE(fails([&] { calling("exp").save(path, example, {named("opset", 9)}); },
                    OD_INVALID_ARGUMENT, {"no option \"opset\"", "open_batch"}));
  EXPECT_TRUE(fails([&] { load(path, {named("lazy", true)}); }, OD_INVALID_ARGUMENT,
                    {"no option \"lazy\""}));
}

TEST_F(Export, LargeTensorsCanGoToASecondFile) {
  const Tensor table = random({3, 500}, 1);
  const Block net = Block::define("Net", [&](const Block& self, const Value& in) {
    return matmul(in[0].tensor(), self.parameter("weight") * table) + self.parameter("bias");
  });
  net.set_parameter("weight", random({3, 500}, 2));
  net.set_parameter("bias", random({1}, 3));
  const std::string path = folder / "model.onnx";
  net.save(path, example, {named("external_data", true)});
  EXPECT_LT(std::filesystem::file_size(path), 1000);
  EXPECT_EQ(std::filesystem::file_size(path + ".data"), 8192 + 6000);
  EXPECT_TRUE(close(load(path)(iota({5, 3})).tensor(), net(iota({5, 3})).tensor(), 1e-6));
}

TEST_F(Export, AModelOfTwoGibibytesNeedsTheSecondFile) {
  const Block net = Block::define("Net", [](const Block&, const Value& in) {
    return in[0].tensor() + broadcast_to(scalar(1.5), {1 << 29, 1, 1});
  });
  EXPECT_TRUE(
      fails([&] { net.save(folder / "model.onnx", example, {named("external_data", false)}); },
            OD_UNSUPPORTED, {"without external data", "less than 2 GiB"}));
}

TEST_F(Export, AFormatMayOnlyRead) {
  EXPECT_TRUE(fails([&] { calling("exp").save(folder / "model.acme", example); }, OD_UNSUPPORTED,
                    {"model.acme", "can only be read"}));
}

}  // namespace
}  // namespace opdock::test
