// What fuzzing has found stays mended, in any build.
#include <filesystem>

#include "fuzz/target.hpp"

namespace opdock::fuzz {
namespace {

namespace fs = std::filesystem;

using Fuzz = ::testing::TestWithParam<const char*>;

TEST_P(Fuzz, AcceptsItsSeedsAndSurvivesItsFindings) {
  const std::unique_ptr<Target> target = Target::make(GetParam());
  for (int i = 0; const std::string& seed : target->seeds()) {
    EXPECT_TRUE(target->accepts(seed)) << "seed " << i;
    EXPECT_FALSE(target->accepts("\xff\xff" + seed)) << "seed " << i;
    ++i;
  }
  std::error_code has_none;
  for (const auto& entry : fs::directory_iterator(fs::path(FINDINGS) / GetParam(), has_none)) {
    EXPECT_NO_THROW(target->accepts(contents_of(entry.path()))) << entry.path();
  }
}

INSTANTIATE_TEST_SUITE_P(, Fuzz, ::testing::ValuesIn(Target::kNames),
                         [](const auto& each) { return each.param; });

}  // namespace
}  // namespace opdock::fuzz
