// The ResNet sample, with seeded weights.
#include <stb/stb_image_write.h>

#include <map>
#include <sstream>

#include "nn/model.hpp"
#include "resnet18.hpp"

namespace opdock::test {
namespace {

// With statistics that a fold must not ignore.
Block seeded_resnet() {
  ContextScope::current().seed(3);
  Block net = sample::resnet18();
  net(zeros({1, 3, 32, 32}));
  const Value parameters = net.parameters();
  uint64_t seed = 0;
  for (const Value& item : parameters.items()) {
    if (item.tensor().rank() != 1) continue;
    net.set_parameter(item.key(), item.tensor() + random(item.tensor().shape(), ++seed) / 4);
  }
  return net;
}

// Its exit status, and all that it printed.
std::pair<int, std::string> run_sample(const std::string& arguments) {
  FILE* pipe = popen(text("'" SAMPLE_RESNET "' ", arguments, " 2>&1").c_str(), "r");
  if (pipe == nullptr) return {-1, ""};
  std::string output;
  for (int letter = 0; (letter = std::fgetc(pipe)) != EOF;) output += static_cast<char>(letter);
  const int status = pclose(pipe);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, output};
}

TEST(ResNet, EachConvolutionIsOneKernelWithItsNormResidualAndRelu) {
  // By cost alone, some small convolutions would go to simd. And threads share a picture of 7 rows
  // so unevenly that oneDNN 3's plain convolution, which fuses nothing, is faster there.
  const Session session("[dispatch]\nprefer = ['onednn']\nthreads = 1");
  const Block net = seeded_resnet();
  EXPECT_EQ(net.parameters().items().size(), 122);
  const Tensor x = random({1, 3, 224, 224}, 1);
  const Tensor eager = net(x).tensor();
  net.hybridize();
  EXPECT_TRUE(close(net(x).tensor(), eager, 1e-5));

  std::map<std::string, int> counts;
  for (const Value& record : explain([&] { net(x); })) {
    const std::string& op = record["op"].string();
    ++counts[op];
    if (op.find("conv") != std::string::npos) {
      EXPECT_EQ(record["backend"].string(), "onednn");
    }
  }
  // The three shortcuts have no ReLU of their own. Layouts differ from one CPU to the next.
  counts.erase("copy");
  const std::map<std::string, int> expected{{"onednn.conv", 9}, {"onednn.conv_add", 8},
                                            {"conv", 3},        {"max_pool", 1},
                                            {"mean", 1},        {"onednn.matmul", 1}};
  EXPECT_EQ(counts, expected);
  EXPECT_TRUE(session.warnings.empty());
}

TEST(ResNet, TheSampleClassifiesTheMiddleOfAPicture) {
  const Session session;
  const TempDir folder;
  const Block net = seeded_resnet();
  net.save_parameters(folder / "weights");

  // Twice the size that it is resized to, and of one colour but for ends that the crop leaves out.
  constexpr int kRows = 470;
  constexpr int kColumns = 800;
  std::vector<std::array<uint8_t, 3>> pixels(int64_t{kRows} * kColumns);
  for (size_t i = 0; i < pixels.size(); ++i) {
    if (i % kColumns >= 160 && i % kColumns < 640) pixels[i] = {255, 51, 102};
  }
  ASSERT_NE(stbi_write_png((folder / "picture").c_str(), kColumns, kRows, 3, pixels.data(), 0), 0);
  const Tensor colour =
      from_values({(1 - 0.485) / 0.229, (0.2 - 0.456) / 0.224, (0.4 - 0.406) / 0.225}, {3, 1, 1});
  const Numbers logits = values(net(broadcast_to(colour, {1, 3, 224, 224})).tensor());
  std::string labels;
  for (size_t i = 0; i < logits.size(); ++i) labels += text("label", i, '\n');

  const std::string files = text(folder / "weights", ' ', folder / "picture", ' ');
  const auto [status, output] = run_sample(files + folder.write("labels", labels));
  ASSERT_EQ(status, 0) << output;
  std::istringstream table(output.substr(output.find("chance\n") + 7));
  int64_t best = 0;
  double logit = 0;
  std::string chance;
  std::string label;
  table >> best >> logit >> chance >> label;
  EXPECT_EQ(best, std::ranges::max_element(logits) - logits.begin());
  EXPECT_NEAR(logit, std::ranges::max(logits), 1e-4);
  EXPECT_EQ(label, text("label", best));

  const auto complains = [](const std::string& arguments, int expected, const char* part) {
    const auto [code, message] = run_sample(arguments);
    return code == expected && message.find(part) != std::string::npos;
  };
  EXPECT_TRUE(complains("", 2, "usage"));
  EXPECT_TRUE(complains(files + folder.write("few", "a\n"), 1, "1000 classes"));
  EXPECT_TRUE(
      complains(text(folder / "weights", ' ', folder / "few"), 1, "cannot read the picture"));
}

}  // namespace
}  // namespace opdock::test
