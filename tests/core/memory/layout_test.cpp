#include "opdock/cpp/half.hpp"
#include "support/support.hpp"

namespace opdock::test {
namespace {

Desc dense(const Shape& shape, std::string_view tag) {
  return Desc::dense(DType::kFloat32, shape, Layout::parse(tag, static_cast<int>(shape.size())));
}

TEST(Layout, TagsPrintAsTheyAreWritten) {
  for (const char* tag :
       {"nchw", "nhwc", "nChw8c", "nChw16c", "ABcd8b8a", "Acdb16a", "badc", "ABcd4b16a4b"}) {
    EXPECT_EQ(dense({48, 32, 3, 5}, tag).tag(), tag);
  }
}

TEST(Layout, HasOneNameForItsSpellings) {
  EXPECT_EQ(Layout::parse("OIhw8i8o", 4).tag(), "ABcd8b8a");
  EXPECT_EQ(Layout::parse("NHWC", 4).tag(), "nhwc");
  EXPECT_EQ(Layout::parse("aBcd8b", 4).tag(), "nChw8c");
  EXPECT_EQ(Layout::parse("channels_last", 3).tag(), "nwc");
  EXPECT_EQ(Layout::parse("plain", 2).tag(), "ab");
}

TEST(Layout, RefusesMalformedTags) {
  for (const char* tag :
       {"", "nchh", "nchx", "nChw8", "nChw8x", "nChw0c", "8c", "nChw8cc", "aB99999999999b"}) {
    EXPECT_TRUE(fails([&] { Layout::parse(tag, 4); }, OD_INVALID_ARGUMENT, {"not a layout"}))
        << tag;
  }
}

TEST(Layout, AxesOfExtentOneLeaveNoTrace) {
  EXPECT_TRUE(dense({4, 8, 1, 1}, "nchw") == dense({4, 8, 1, 1}, "nhwc"));
  EXPECT_EQ(dense({4, 8, 1, 5}, "nhwc").tag(), "nhwc");
  EXPECT_EQ(dense({32, 512, 1, 1}, "nChw8c").tag(), "nChw8c");
  EXPECT_EQ(dense({1, 3, 4, 4}, "nChw8c").tag(), "nChw8c");
}

TEST(Layout, PlacesElementsInNestedTiles) {
  const Desc desc = dense({16, 16, 1, 1}, "ABcd2b8a4b");
  EXPECT_EQ(desc.offset(0, 3), 3 * 4);
  EXPECT_EQ(desc.offset(1, 6), 32 + 2);
  EXPECT_EQ(desc.offset(0, 9) + desc.offset(1, 9), 128 + 4 + 64 + 1);
}

TEST(Layout, CanBeAskedAboutFromC) {
  const Desc desc = dense({2, 16, 3, 3}, "nChw8c");
  std::array<char, 5> tag{};
  EXPECT_EQ(od_desc_tag(desc.get(), tag.data(), tag.size()), 6);
  EXPECT_STREQ(tag.data(), "nChw");
  EXPECT_EQ(od_desc_matches(desc.get(), "nChw8c"), 1);
  EXPECT_EQ(od_desc_matches(desc.get(), "nchw"), 0);
  EXPECT_EQ(od_desc_is_dense(desc.get()), 1);
  EXPECT_EQ(od_desc_is_dense(Desc(DType::kInt8, {4}, {2}).get()), 0);
}

TEST(Half, EveryValueSurvivesARoundTrip) {
  for (uint32_t bits = 0; bits <= 0xffff; ++bits) {
    if (!std::isnan(from_float16(bits))) {
      ASSERT_EQ(to_float16(from_float16(bits)), bits);
    }
    if (!std::isnan(from_bfloat16(bits))) {
      ASSERT_EQ(to_bfloat16(from_bfloat16(bits)), bits);
    }
  }
}

TEST(Half, RoundsTiesToEven) {
  EXPECT_EQ(from_float16(to_float16(2049)), 2048);
  EXPECT_EQ(from_float16(to_float16(2051)), 2052);
  EXPECT_EQ(from_float16(to_float16(65519)), 65504);
  EXPECT_EQ(from_float16(to_float16(65520)), INFINITY);
  EXPECT_EQ(from_float16(to_float16(0x1.8p-24F)), 0x1p-23F);
  EXPECT_EQ(from_bfloat16(to_bfloat16(257)), 256);
  EXPECT_TRUE(std::isnan(from_float16(to_float16(NAN))));
}

}  // namespace
}  // namespace opdock::test
