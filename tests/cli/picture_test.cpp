// `opdock explain --graph`.
#include <filesystem>
#include <map>
#include <set>

#include "cli/command.hpp"

namespace opdock::test {
namespace {

namespace fs = std::filesystem;

using Edges = std::multiset<std::string>;

// Each as "relu -> concat: 1x8x4x4 nchw", with its nodes' first lines.
Edges edges_of(const std::string& source) {
  std::map<std::string, std::string> titles;
  Edges edges;
  std::istringstream lines(source);
  for (std::string line; std::getline(lines, line);) {
    const size_t start = line.find("[label=\"");
    if (start == std::string::npos) continue;
    const std::string label =
        line.substr(start + 8, line.find_first_of("\\\"", start + 8) - start - 8);
    std::array<std::string, 3> words;
    std::istringstream(line) >> words[0] >> words[1] >> words[2];
    if (words[1] == "->") {
      edges.insert(text(titles.at(words[0]), " -> ", titles.at(words[2]), ':', label));
    } else {
      titles[words[0]] = label;
    }
  }
  return edges;
}

class Picture : public CommandTest {
 protected:
  std::string drawn(const std::string& name) const {
    EXPECT_TRUE(opdock({"explain", model_, "--graph", folder / name}).is(0, {"backends"}));
    return contents_of(folder / name);
  }
  // With nothing on the PATH but the test's folder.
  Outcome explain_alone(const std::string& name) const {
    return execute("/usr/bin/env",
                   {"PATH=" + folder.path(), program, "explain", model_, "--graph", folder / name});
  }

  std::string model_ = save(OnnxWriter()
                                .input("x", {1, 8, 4, 4})
                                .node("Relu", {"x"}, {"a"})
                                .node("Exp", {"x"}, {"b"})
                                .node("Concat", {"a", "b"}, {"y"}, int_attribute("axis", 1))
                                .output("y"));
};

TEST_F(Picture, FollowsTheBranchesAndShowsAPlacedConcatAsFree) {
  EXPECT_EQ(edges_of(drawn("plan.dot")),
            (Edges{"x -> relu: 1x8x4x4 nchw", "x -> exp: 1x8x4x4 nchw",
                   "relu -> concat (placed): 1x8x4x4 nchw", "exp -> concat (placed): 1x8x4x4 nchw",
                   "concat (placed) -> y: 1x16x4x4 nchw"}));
  EXPECT_TRUE(
      opdock({"explain", model_, "--all"}).is(0, {"(placed)\n    free", "1 placed concat"}));
}

TEST_F(Picture, MarksAReorderOnTheWayToAnOutput) {
  save(OnnxWriter()
           .input("x", {1, 8, 4, 4})
           .node("Relu", {"x"}, {"a"})
           .node("Flatten", {"a"}, {"y"})
           .output("y"));
  policy = pinned("relu", "reference") + "use_layout = 'nChw8c'\n";
  EXPECT_EQ(edges_of(drawn("plan.gv")),
            (Edges{"x -> reorder: 1x8x4x4 nchw", "reorder -> relu: 1x8x4x4 nChw8c",
                   "relu -> reorder: 1x8x4x4 nChw8c", "reorder -> y: 1x128 ab"}));
}

TEST_F(Picture, GivesEachBackendItsColourInTheLegend) {
  if (!is_loaded("simd")) GTEST_SKIP() << "the simd plugin is not built";
  policy = pinned("relu", "reference") + pinned("exp", "simd");
  const std::string source = drawn("plan.dot");
  const auto colour = [&](const std::string& label) {
    return source.substr(source.find('#', source.find("[label=\"" + label)), 7);
  };
  EXPECT_EQ(colour("relu"), colour("reference\""));
  EXPECT_EQ(colour("exp"), colour("simd\""));
  EXPECT_NE(colour("relu"), colour("exp"));
}

TEST_F(Picture, GraphvizRendersItWithAModelsNamesAsText) {
  if (execute("/usr/bin/env", {"dot", "-V"}).status != 0) GTEST_SKIP() << "Graphviz is missing";
  const std::string name = "\"]; <b>&lt;\\N\n\xff\\";
  const std::string endless(100'000, 'y');
  save(OnnxWriter().input(name, {2}).node("Relu", {name}, {endless}).output(endless));
  const std::string svg = drawn("a $(b) 100%.svg");
  EXPECT_NE(svg.find(">&quot;]; &lt;b&gt;&amp;lt;\\N\\x0a\uFFFD\\<"), std::string::npos) << svg;
  EXPECT_TRUE(drawn("plan.png").starts_with("\x89PNG"));
  EXPECT_TRUE(drawn("plan.pdf").starts_with("%PDF"));
}

TEST_F(Picture, WithoutAWorkingGraphvizTheOldFileStays) {
  const std::string old = folder.write("plan.svg", "old");
  EXPECT_TRUE(explain_alone("plan.svg").is(1, {"install Graphviz", ".dot"}));
  EXPECT_TRUE(explain_alone("plan.dot").is(0));
  fs::permissions(folder.write("dot", "#!/bin/sh\necho half; echo no fonts >&2; exit 1\n"),
                  fs::perms::owner_all);
  EXPECT_TRUE(explain_alone("plan.svg").is(1, {"`dot` failed: no fonts"}));
  EXPECT_TRUE(explain_alone("plan.bmp").is(2, {"plan.bmp", ".svg"}));
  EXPECT_EQ(contents_of(old), "old");
}

}  // namespace
}  // namespace opdock::test
