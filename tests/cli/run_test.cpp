// `opdock run`, and the command line in general.
#include <filesystem>

#include "cli/command.hpp"
#include "cli/npy.hpp"

namespace opdock::test {
namespace {

namespace fs = std::filesystem;

class RunCommand : public CommandTest {
 protected:
  // Each output is -x.
  static OnnxWriter negating(const Names& outputs = {"y"}) {
    OnnxWriter model = OnnxWriter().input("x", {OD_UNKNOWN, 2});
    for (const std::string& name : outputs) model.node("Neg", {"x"}, {name}).output(name);
    return model;
  }
  std::string input(const Tensor& tensor, const std::string& name = "x") const {
    return text("--input=", name, '=', folder.write("in.npy", npy::encode(tensor)));
  }
  Outcome run(const OnnxWriter& model, Names arguments) const {
    arguments.insert(arguments.begin(), {"run", save(model), "--output-dir", out});
    return opdock(arguments);
  }
  void TearDown() override {
    for (const std::string& name : files_in(out)) EXPECT_FALSE(name.starts_with(".opdock"));
  }

  Tensor x = iota({3, 2});
};

TEST_F(RunCommand, WritesEachOutputAndReportsIt) {
  out = folder / "new/nested/";
  const Json report = run(negating({"y", "z"}), {input(x), "--json"}).json();
  EXPECT_EQ(files_in(out), (Names{"y.npy", "z.npy"}));
  EXPECT_TRUE(close(npy::read(out + "z.npy"), -x));
  EXPECT_EQ(
      report["outputs"][1],
      (Json{{"name", "z"}, {"dtype", "float32"}, {"shape", {3, 2}}, {"file", out + "z.npy"}}));
  EXPECT_EQ(report["counters"]["reorders"], 0);
  EXPECT_TRUE(run(negating(), {input(iota({1, 2}))}).is(0, {"y: float32 1x2 -> " + out + "y.npy"}));
  EXPECT_TRUE(close(npy::read(out + "y.npy"), -iota({1, 2})));
}

TEST_F(RunCommand, TakesNamesWithAnEqualsSignAndTheModelLast) {
  const std::string model = save(OnnxWriter().input("a=b", {3, 2}).output("a=b"));
  const std::string pair = "a=b=" + folder.write("c=d.npy", npy::encode(x));
  EXPECT_TRUE(opdock({"run", "--output-dir", out, "--input", pair, model}).is(0));
  EXPECT_TRUE(close(npy::read(out + "/a=b.npy"), x));
}

TEST_F(RunCommand, SaysWhatInputItExpects) {
  const std::string expected = "\"x\" (float32 ?x2)";
  EXPECT_TRUE(run(negating(), {}).is(1, {"--input", expected}));
  EXPECT_TRUE(run(negating(), {input(x, "z")}).is(1, {"no input \"z\"", expected}));
  EXPECT_TRUE(run(negating(), {input(iota({2, 3}))}).is(1, {expected, "in.npy", "2x3"}));
  EXPECT_TRUE(run(negating(), {input(iota({2}))}).is(1, {expected}));
  EXPECT_TRUE(run(negating(), {input(cast(x, DType::kFloat64))}).is(1, {expected, "float64"}));
  EXPECT_TRUE(run(negating(), {"--input=x=" + folder / "absent.npy"}).is(1, {"absent.npy"}));
  EXPECT_TRUE(run(negating(), {"--input=x=" + folder / "m.onnx"}).is(1, {"not a .npy file"}));
  EXPECT_FALSE(fs::exists(out));
}

TEST_F(RunCommand, WritesNothingForABadModelOrPolicy) {
  const auto run_file = [&](const std::string& path) {
    return opdock({"run", path, input(x), "--output-dir", out});
  };
  EXPECT_TRUE(run_file(folder / "absent.onnx").is(1, {"absent.onnx"}));
  EXPECT_TRUE(run_file(folder.write("m.txt", "")).is(1, {"m.txt", ".onnx"}));
  EXPECT_TRUE(run_file(folder.write("cut.onnx", negating().file().substr(0, 20)))
                  .is(1, {"cut.onnx", "truncated"}));
  EXPECT_TRUE(
      run(negating().node("Det", {"x"}, {"a"}).node("TfIdfVectorizer", {"x"}, {"b"}), {input(x)})
          .is(1, {"Det", "TfIdfVectorizer"}));
  EXPECT_TRUE(run(negating().node("MatMul", {"x", "x"}, {"z"}).output("z"), {input(x)})
                  .is(1, {"z_node", "(3, 2)"}));
  policy = "[dispatch]\nprefered = ['simd']\n";
  EXPECT_TRUE(run(negating(), {input(x)}).is(1, {"policy.toml:2", "\"prefer\""}));
  EXPECT_FALSE(fs::exists(out));
}

TEST_F(RunCommand, KeepsEveryNameInsideTheFolderAndApart) {
  const std::string lengthy(300, 'n');
  const Names names{"../up", folder / "absolute", "a/b",         "a%2Fb",      "a_b",
                    "..",    "\x1b[2J\xff",       lengthy + "1", lengthy + "2"};
  const Json report = run(negating(names), {input(x), "--json"}).json();
  EXPECT_EQ(files_in(out).size(), names.size());
  EXPECT_EQ(files_in(folder.path()), (Names{"in.npy", "m.onnx", "out"}));
  EXPECT_EQ(report["outputs"][2]["file"], out + "/a%2Fb.npy");
  EXPECT_EQ(run(negating(names), {input(x)}).out.find('\x1b'), std::string::npos);
}

TEST_F(RunCommand, ReplacesALinkRatherThanFollowingIt) {
  fs::create_directory(out);
  fs::create_symlink(folder.write("precious", "kept"), out + "/y.npy");
  EXPECT_TRUE(run(negating(), {input(x)}).is(0));
  EXPECT_EQ(contents_of(folder / "precious"), "kept");
  EXPECT_TRUE(close(npy::read(out + "/y.npy"), -x));
}

TEST_F(RunCommand, LeavesTheFolderAsItWasIfOneFileCannotBePlaced) {
  fs::create_directories(out + "/c.npy");
  folder.write("out/a.npy", "earlier");
  EXPECT_TRUE(run(negating({"a", "b", "c"}), {input(x)}).is(1, {"c.npy"}));
  EXPECT_EQ(files_in(out), (Names{"a.npy", "c.npy"}));
  EXPECT_EQ(contents_of(out + "/a.npy"), "earlier");
}

TEST_F(RunCommand, RemovesTheFoldersItMadeIfAnOutputCannotBeWritten) {
  out = folder / "new/nested";
  EXPECT_TRUE(
      run(negating().node("Cast", {"x"}, {"z"}, int_attribute("to", 16)).output("z"), {input(x)})
          .is(1, {"output \"z\"", "bfloat16"}));
  EXPECT_FALSE(fs::exists(folder / "new"));
  out = folder.write("file", "kept");
  EXPECT_TRUE(run(negating(), {input(x)}).is(1, {"cannot write", out}));
  EXPECT_EQ(contents_of(out), "kept");
}

TEST_F(RunCommand, TellsBadUsageFromFailure) {
  EXPECT_TRUE(opdock({"--help"}).is(0, {"plugins", "run", "explain"}));
  EXPECT_TRUE(opdock({}).is(2));
  EXPECT_TRUE(opdock({"jump"}).is(2, {"jump"}));
  EXPECT_TRUE(opdock({"run", "m.onnx"}).is(2, {"--output-dir"}));
  EXPECT_TRUE(run(negating(), {"--input", "x"}).is(2, {"NAME=FILE"}));
  EXPECT_TRUE(run(negating(), {input(x), input(x)}).is(2, {"twice"}));
  const Outcome failure = run(negating(), {"--json"});
  EXPECT_TRUE(failure.is(1, {Json::parse(failure.out).at("error").get<std::string>()}));
}

}  // namespace
}  // namespace opdock::test
