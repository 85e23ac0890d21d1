// Scatter, sorting and indexing with tensors. tests/python compares them with NumPy at large.
#include "opdock/cpp/indexing.hpp"

#include <cmath>

#include "operators/backends.hpp"

namespace opdock::test {
namespace {

OPDOCK_BACKEND_SUITE(Indexing, backends());

using Numbers = std::vector<double>;

Tensor ints(const Shape& list) { return array(list); }

TEST_P(Indexing, ScatterTakesRepeatedIndicesInOrder) {
  const Tensor x = from_values({2, 2, 2}, 3);
  const auto with = [&](const char* reduction) {
    return values(scatter(x, ints({0, -1, 0}), from_values({5, 1, 3}, 3), 0, reduction));
  };
  EXPECT_EQ(with("none"), (Numbers{3, 2, 1}));
  EXPECT_EQ(with("add"), (Numbers{10, 2, 3}));
  EXPECT_EQ(with("multiply"), (Numbers{30, 2, 2}));
  EXPECT_EQ(with("max"), (Numbers{5, 2, 2}));
  EXPECT_EQ(with("min"), (Numbers{2, 2, 1}));
}

TEST_P(Indexing, ScatterWritesInPlaceAndOnlyIfEveryIndexIsGood) {
  Tensor x = iota({3, 2}) + 0;
  const uint64_t storage = x.storage_id();
  x = scatter(std::move(x), ints({1}), scalar(9.0));
  EXPECT_EQ(x.storage_id(), storage);
  const auto beyond = [&] { update(x, "scatter", {ints({0, 3}), scalar(7.0)}); };
  EXPECT_TRUE(fails(beyond, OD_OUT_OF_RANGE, {"index 3", "axis 0"}));
  EXPECT_EQ(values(x), (Numbers{0, 1, 9, 9, 4, 5}));
}

TEST_P(Indexing, ScatterGivesTheSameBitsOnAnyNumberOfThreads) {
  Shape rows(4000);
  for (int64_t i = 0; i < std::ssize(rows); ++i) rows[i] = i * i % 101;
  const Tensor updates = random({4000, 64}, 1);
  session.runtime.set_threads(1);
  const Tensor serial = scatter(zeros({101, 64}), ints(rows), updates, 0, "add");
  session.runtime.set_threads(3);
  EXPECT_TRUE(close(scatter(zeros({101, 64}), ints(rows), updates, 0, "add"), serial));
}

TEST_P(Indexing, NonzeroListsIndicesInPlainOrder) {
  const Tensor x = from_values({0, NAN, 0, 2, 0, -1}, {2, 3});
  EXPECT_TRUE(close(nonzero(x), from_values({0, 1, 1, 1, 0, 2}, {2, 3}, DType::kInt64)));
  EXPECT_EQ(nonzero(zeros({2, 3})).shape(), (Shape{2, 0}));
}

TEST_P(Indexing, SortingIsStableAndPutsNanLast) {
  const Tensor x = from_values({2, NAN, 1, 2}, 4);
  EXPECT_EQ(values(argsort(x)), (Numbers{2, 0, 3, 1}));
  EXPECT_EQ(values(argsort(x, 0, true)), (Numbers{0, 3, 2, 1}));
  EXPECT_TRUE(close(sort(x), from_values({1, 2, 2, NAN}, 4)));
}

TEST_P(Indexing, EachIndexIsCheckedAgainstItsOwnAxis) {
  const Tensor x = iota({3, 4});
  EXPECT_EQ(values(index(x, {ints({0, -1}), ints({-1, 1})})), (Numbers{3, 9}));
  const auto beyond = [&] { index(x, {ints({0}), ints({4})}); };
  EXPECT_TRUE(fails(beyond, OD_OUT_OF_RANGE, {"index 4", "axis 1"}));
}

TEST_P(Indexing, AxesThatLieApartComeFirst) {
  const Tensor x = iota({2, 3, 2});
  const std::vector<Tensor> at{ints({1}), ints({0})};
  EXPECT_TRUE(close(index(x, at, Shape{0, 2}), from_values({6, 8, 10}, {1, 3})));
  EXPECT_EQ(values(index_update(x, at, scalar(-1.0), Shape{0, 2})),
            (Numbers{0, 1, 2, 3, 4, 5, -1, 7, -1, 9, -1, 11}));
}

TEST_P(Indexing, PatternsFollowNumPy) {
  const Tensor x = iota({2, 2}) + 1;
  EXPECT_EQ(values(flip(x)), (Numbers{4, 3, 2, 1}));
  EXPECT_EQ(values(roll(iota(4), 5, 0)), (Numbers{3, 0, 1, 2}));
  EXPECT_EQ(values(tile(x, 2)), (Numbers{1, 2, 1, 2, 3, 4, 3, 4}));
  EXPECT_EQ(values(repeat(x, {2, 0}, 1)), (Numbers{1, 1, 3, 3}));
  EXPECT_EQ(values(tril(x)), (Numbers{1, 0, 3, 4}));
  EXPECT_EQ(values(triu(x, 1)), (Numbers{0, 2, 0, 0}));
}

}  // namespace
}  // namespace opdock::test
