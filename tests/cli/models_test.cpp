// Real trained models, through `opdock run`. OPDOCK_MODELS names a folder that has one for each,
// with model.onnx, inputs/NAME.npy and expected/NAME.npy.
#include <filesystem>

#include "cli/command.hpp"
#include "cli/npy.hpp"

namespace opdock::test {
namespace {

namespace fs = std::filesystem;

class RealModel : public CommandTest, public ::testing::WithParamInterface<const char*> {
 protected:
  void SetUp() override {
    const char* models = std::getenv("OPDOCK_MODELS");
    if (models == nullptr || *models == '\0') GTEST_SKIP() << "OPDOCK_MODELS is not set";
    model_ = fs::path(models) / GetParam();
  }

  // Checks the outputs, and gives the counters.
  Json run() const {
    Names arguments{"run", model_ / "model.onnx", "--output-dir", out, "--json"};
    for (const fs::path& input : fs::directory_iterator(model_ / "inputs")) {
      arguments.push_back(text("--input=", input.stem().string(), '=', input.string()));
    }
    const Json report = opdock(arguments).json();
    EXPECT_EQ(files_in(out), files_in(model_ / "expected"));
    for (const std::string& name : files_in(out)) {
      EXPECT_TRUE(
          close(npy::read(fs::path(out) / name), npy::read(model_ / "expected" / name), 1e-4))
          << name;
    }
    return report.at("counters");
  }

 private:
  fs::path model_;
};

TEST_P(RealModel, RunsWithoutFallingBack) {
  if (!is_loaded("simd")) GTEST_SKIP() << "the simd plugin is not built";
  const Json counters = run();
  EXPECT_EQ(counters.at("fallbacks"), 0);
  EXPECT_EQ(counters.value("calls.reference", 0), 0);
}

TEST_P(RealModel, RunsOnReferenceAlone) {
  policy = only_reference();
  const Json counters = run();
  EXPECT_GT(counters.at("calls.reference"), 0);
  EXPECT_EQ(counters.value("calls.simd", 0) + counters.value("calls.onednn", 0), 0);
}

TEST_P(RealModel, RunsOnceOnednnIsDeleted) {
  const fs::path build = fs::path(program).parent_path().parent_path();
  fs::copy(build / "lib", folder / "lib",
           fs::copy_options::recursive | fs::copy_options::copy_symlinks);
  fs::create_directory(folder / "bin");
  fs::copy(program, folder / "bin");
  fs::remove(folder / "lib/opdock/onednn.so");
  program = folder / "bin/opdock";
  EXPECT_TRUE(opdock({"plugins"}).is(0, {fs::canonical(folder / "lib/opdock/onnx.so")}));
  const Json counters = run();
  EXPECT_EQ(counters.value("calls.onednn", 0), 0);
  EXPECT_TRUE(!is_loaded("simd") || counters.at("fallbacks") == 0);
}

INSTANTIATE_TEST_SUITE_P(, RealModel,
                         ::testing::Values("mnist", "guitar-tcn", "firered-vad", "nam-a1",
                                           "nam-a2-lite"),
                         [](const auto& entry) {
                           std::string name = entry.param;
                           std::ranges::replace(name, '-', '_');
                           return name;
                         });

#ifdef OPDOCK_MODEL_SAMPLE
using Samples = CommandTest;

TEST_F(Samples, ModelHostFindsALengthThatRuns) {
  const std::string model = save(OnnxWriter()
                                     .input("x", {OD_UNKNOWN, 2, OD_UNKNOWN})
                                     .initializer("w", random({3, 2, 100}, 1))
                                     .node("Conv", {"x", "w"}, {"y"})
                                     .output("y"));
  EXPECT_TRUE(execute(OPDOCK_MODEL_SAMPLE, {model})
                  .is(0, {"(1, 2, 256)", "conv", "matches reference", "ms per call"}));
}
#endif

}  // namespace
}  // namespace opdock::test
