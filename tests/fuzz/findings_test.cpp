// What fuzzing has found stays mended, in any build.
#include <filesystem>
#include <fstream>

#include "fuzz/target.hpp"

namespace opdock::fuzz {
namespace {

namespace fs = std::filesystem;

class Fuzz : public ::testing::TestWithParam<const char*> {
 protected:
  std::unique_ptr<Target> target = Target::make(GetParam());
};

TEST_P(Fuzz, AcceptsItsSeedsAndRefusesJunk) {
  for (int i = 0; const std::string& seed : target->seeds()) {
    EXPECT_TRUE(target->accepts(seed)) << "seed " << i;
    EXPECT_FALSE(target->accepts("\xff\xff" + seed)) << "seed " << i;
    ++i;
  }
}

TEST_P(Fuzz, SurvivesItsFindings) {
  std::error_code has_none;
  for (const fs::path path : fs::directory_iterator(fs::path(FINDINGS) / GetParam(), has_none)) {
    std::ifstream file(path, std::ios::binary);
    const std::string contents(std::istreambuf_iterator<char>(file), {});
    EXPECT_NO_THROW(target->accepts(contents)) << path;
  }
}

INSTANTIATE_TEST_SUITE_P(, Fuzz, ::testing::ValuesIn(Target::kNames),
                         [](const auto& each) { return each.param; });

}  // namespace
}  // namespace opdock::fuzz
