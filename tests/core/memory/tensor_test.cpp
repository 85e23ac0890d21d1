#include "core/fixtures.hpp"

namespace opdock::test {
namespace {

class Values : public ::testing::Test {
 protected:
  Session session;
};

TEST_F(Values, AWriteNeverShowsThroughAnotherHandle) {
  Tensor x = iota(3);
  const Tensor same = x;
  x += 1;
  const Tensor view = slice(x, 0, {1});
  assign(x, {{1, 2}}, 9);
  EXPECT_EQ(values(same), (Numbers{0, 1, 2}));
  EXPECT_EQ(values(view), (Numbers{2, 3}));
  EXPECT_EQ(values(x), (Numbers{1, 9, 3}));
}

TEST_F(Values, ASoleOwnerWritesInPlace) {
  Tensor x = iota({4, 64});
  const uint64_t storage = x.storage_id();
  x += 1;
  session.mark();
  assign(x, {{2, 3}}, 7);
  EXPECT_EQ(x.storage_id(), storage);
  EXPECT_EQ(session.counted("bytes_copied"), 64 * 4);
  EXPECT_EQ(values(slice(x, 1, {0, 1})), (Numbers{1, 65, 7, 193}));
}

TEST_F(Values, FillingRowAfterRowPlansOnce) {
  Tensor x = zeros({50, 8});
  const Tensor row = iota(8);
  assign(x, {{0, 1}}, row);
  session.mark();
  for (int64_t i = 1; i < 50; ++i) assign(x, {{i, i + 1}}, row);
  EXPECT_EQ(session.counted("dispatches"), 0);
  EXPECT_TRUE(close(x, broadcast_to(row, {50, 8})));
}

TEST_F(Values, ExposedMemoryShowsOutsideWritesAndGetsNone) {
  std::array<float, 3> memory{1, 2, 3};
  Tensor x = wrap(Desc(DType::kFloat32, Shape{3}), memory.data());
  memory[0] = 5;
  x += 1;
  EXPECT_EQ(values(x), (Numbers{6, 3, 4}));
  EXPECT_EQ(memory, (std::array<float, 3>{5, 2, 3}));
}

TEST_F(Values, WrappedMemoryIsReleasedWithItsLastView) {
  auto memory = std::make_shared<std::array<float, 4>>();
  const std::weak_ptr<void> watch = memory;
  Tensor view = slice(wrap(Desc(DType::kFloat32, Shape{4}), memory->data(), memory), 0, {2});
  memory.reset();
  EXPECT_FALSE(watch.expired());
  view = {};
  EXPECT_TRUE(watch.expired());
}

TEST_F(Values, ResultsGoIntoTheHostsMemoryWithoutAnAllocation) {
  std::array<float, 6> memory{-1, -1, -1, -1, -1, -1};
  const Tensor every_other = wrap(Desc(DType::kFloat32, {3}, {2}), memory.data());
  const Tensor x = iota(3);
  call_into({every_other}, "add", {x, x});  // the context keeps any scratch that this takes
  memory.fill(-1);
  session.mark();
  call_into({every_other}, "add", {x, x});
  EXPECT_EQ(session.counted("allocations"), 0);
  EXPECT_EQ(memory, (std::array<float, 6>{0, -1, 2, -1, 4, -1}));
  call_into({every_other}, "transpose", {x});
  EXPECT_EQ(memory, (std::array<float, 6>{0, -1, 1, -1, 2, -1}));
}

TEST_F(Values, UnsafeDestinationsAreRefused) {
  std::array<float, 4> memory{};
  const Tensor host = wrap(Desc(DType::kFloat32, Shape{4}), memory.data());
  const Tensor head = slice(host, 0, {0, 3});
  const auto refused = [&](const Tensor& output, const Tensor& input, const std::string& why) {
    return fails([&] { call_into({output}, "relu", {input}); }, OD_INVALID_ARGUMENT, {"relu", why});
  };
  EXPECT_TRUE(refused(head, slice(host, 0, {1}), "overlaps operand 0"));
  EXPECT_TRUE(refused(zeros(3), iota(3), "exposed"));
  EXPECT_TRUE(refused(broadcast_to(slice(host, 0, {0, 1}), 3), iota(3), "repeats"));
  EXPECT_TRUE(refused(head, iota(2), "but the result is float32 (2)"));
}

TEST_F(Values, ANumberTakesTheDtypeBesideIt) {
  EXPECT_EQ((iota(2, DType::kFloat16) * 0.5).dtype(), DType::kFloat16);
  EXPECT_EQ((iota(2, DType::kInt8) + 1).dtype(), DType::kInt8);
  EXPECT_EQ((iota(2, DType::kInt8) + 0.5).dtype(), DType::kFloat32);
  EXPECT_TRUE(fails([] { iota(2, DType::kUInt8) + 256; }, OD_OUT_OF_RANGE, {"256", "uint8"}));
}

TEST_F(Values, SizesThatCannotBeAreErrors) {
  EXPECT_TRUE(fails([] { zeros({1LL << 40, 1LL << 40}); }, OD_INVALID_ARGUMENT, {"overflows"}));
  EXPECT_TRUE(fails([] { zeros(1LL << 55); }, OD_OUT_OF_MEMORY, {"cannot allocate"}));
  EXPECT_TRUE(fails([] { zeros({2, -1}); }, OD_INVALID_ARGUMENT, {"negative"}));
  EXPECT_TRUE(fails([] { zeros(Shape(25, 1)); }, OD_INVALID_ARGUMENT, {"rank 25"}));
}

TEST_F(Values, ChangingToTheLayoutThatItHasCopiesNothing) {
  const Tensor x = iota({1, 3, 2, 2}).to_layout("nhwc");
  EXPECT_EQ(x.to_layout("channels_last").get(), x.get());
  EXPECT_TRUE(fails([&] { x.to_layout("ncw"); }, OD_INVALID_ARGUMENT, {"ncw", "(1, 3, 2, 2)"}));
}

TEST_F(Values, PackedWeightsDieWithTheirSourceAndFollowItsWrites) {
  const Tensor x = ones({1, 1, 1, 1});
  const int64_t before = session.runtime.counter("bytes_in_use");
  {
    const Context own_scratch(session.runtime);
    Tensor weight = full({1, 1, 1, 1}, 2, DType::kFloat16);  // its cast is cached like any packing
    EXPECT_EQ(conv(x, weight).item<float>(), 2);
    session.mark();
    EXPECT_EQ(conv(x, weight).item<float>(), 2);
    EXPECT_EQ(session.counted("packs"), 0);
    weight += 1;
    EXPECT_EQ(conv(x, weight).item<float>(), 3);
    EXPECT_EQ(session.counted("packs"), 1);
  }
  EXPECT_EQ(session.runtime.counter("bytes_in_use"), before);
}

TEST_F(Values, ExposedWeightsAreNeverCached) {
  int64_t memory = 2;
  const Tensor weight = wrap(Desc(DType::kInt64, Shape{1, 1, 1, 1}), &memory);
  EXPECT_EQ(conv(ones({1, 1, 1, 1}), weight).item<float>(), 2);
  memory = 3;
  EXPECT_EQ(conv(ones({1, 1, 1, 1}), weight).item<float>(), 3);
}

}  // namespace
}  // namespace opdock::test
