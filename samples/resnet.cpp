// Classifies a JPEG or PNG picture with ResNet-18 and the weights of timm/resnet18.a1_in1k.
#include <stb/stb_image.h>
#include <stb/stb_image_resize.h>

#include <cmath>
#include <cstdio>
#include <fstream>

#include "resnet18.hpp"

namespace {

namespace od = opdock;

// From the model's config.json: the shorter side is resized so that the crop is 95% of it.
constexpr int kCrop = 224;
constexpr int kShorterSide = kCrop * 100 / 95;
constexpr int kColors = 3;

// As bytes of shape (rows, columns, colors).
od::Tensor read_resized(const char* path) {
  int width = 0;
  int height = 0;
  const std::unique_ptr<stbi_uc, void (*)(void*)> pixels(
      stbi_load(path, &width, &height, nullptr, kColors), stbi_image_free);
  if (!pixels) od::fail(OD_BAD_FILE, "cannot read the picture ", path, ": ", stbi_failure_reason());
  const int64_t shorter = std::min(width, height);
  if (shorter == 0 || std::max(width, height) > 100 * shorter) {
    od::fail(OD_BAD_FILE, path, " is ", width, " by ", height,
             " pixels, but one side may be at most 100 times the other");
  }
  const auto columns = static_cast<int>(int64_t{kShorterSide} * width / shorter);
  const auto rows = static_cast<int>(int64_t{kShorterSide} * height / shorter);
  std::vector<uint8_t> resized(int64_t{rows} * columns * kColors);
  // Catmull-Rom is what Pillow calls bicubic.
  if (stbir_resize_uint8_generic(pixels.get(), width, height, 0, resized.data(), columns, rows, 0,
                                 kColors, STBIR_ALPHA_CHANNEL_NONE, 0, STBIR_EDGE_CLAMP,
                                 STBIR_FILTER_CATMULLROM, STBIR_COLORSPACE_LINEAR, nullptr) == 0) {
    od::fail(OD_FAILED, "cannot resize the picture ", path);
  }
  return od::array(resized, {rows, columns, kColors});
}

// The middle of the picture, normalized, as a batch of one.
od::Tensor prepared(const od::Tensor& picture) {
  const auto middle = [&](int axis) {
    const int64_t begin = std::lrint(static_cast<double>(picture.extent(axis) - kCrop) / 2);
    return od::Range{begin, begin + kCrop};
  };
  const od::Tensor mean = od::array<float>({0.485F, 0.456F, 0.406F});
  const od::Tensor deviation = od::array<float>({0.229F, 0.224F, 0.225F});
  const od::Tensor crop = od::cast(od::slice(picture, {middle(0), middle(1)}), od::DType::kFloat32);
  return od::expand_dims(od::transpose((crop / 255 - mean) / deviation, {2, 0, 1}), 0);
}

// One on each line, in the order of the classes.
std::vector<std::string> read_labels(const char* path, size_t classes) {
  std::ifstream file(path);
  if (!file) od::fail(OD_BAD_FILE, "cannot read the labels ", path);
  std::vector<std::string> labels;
  for (std::string line; std::getline(file, line);) labels.push_back(line);
  if (labels.size() != classes) {
    od::fail(OD_BAD_FILE, path, " has ", labels.size(), " lines, but there are ", classes,
             " classes");
  }
  return labels;
}

void print_best(const od::Tensor& result, const std::vector<std::string>& labels) {
  constexpr int kShown = 5;
  const std::vector<float> logits = result.to_vector<float>();
  const std::vector<float> chances = od::softmax(result).to_vector<float>();
  if (std::isnan(chances[0])) od::fail(OD_FAILED, "the weights give logits that are not finite");
  std::vector<size_t> classes(logits.size());
  std::iota(classes.begin(), classes.end(), 0);
  std::ranges::stable_sort(classes, std::greater(), [&](size_t i) { return logits[i]; });
  std::printf("class     logit  chance\n");
  for (const size_t i : std::span(classes).first(kShown)) {
    std::printf("%5zu %9.5f  %5.1f%%  %s\n", i, logits[i], 100 * chances[i],
                labels.empty() ? "" : labels[i].c_str());
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3 && argc != 4) {
    std::fprintf(stderr, "usage: %s WEIGHTS.safetensors PICTURE [LABELS.txt]\n", argv[0]);
    return 2;
  }
  const od::Runtime runtime;
  const od::Context context(runtime);

  const od::Block net = sample::resnet18();
  net.load_parameters(argv[1]);
  net.hybridize();
  const od::Tensor logits = net(prepared(read_resized(argv[2]))).tensor();
  print_best(logits,
             argc == 4 ? read_labels(argv[3], logits.elements()) : std::vector<std::string>());
} catch (const std::exception& error) {
  std::fprintf(stderr, "resnet: %s\n", error.what());
  return 1;
}
