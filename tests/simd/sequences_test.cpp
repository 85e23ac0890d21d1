// Attention and the recurrent cells, on each instruction set.

#include "support/targets.hpp"

namespace opdock::test {
namespace {

using Sequences = OnEachTarget;

TEST_P(Sequences, AttentionMatchesItsParts) {
  const Shape scale_and_mask{2, 0, 1, 0, 0, 3, 2, 0};  // as steps
  for (const auto& [queries, keys, width] :
       std::vector<std::array<int64_t, 3>>{{1, 70, 32}, {37, 37, 20}, {130, 201, 64}}) {
    const Tensor q = random({2, 3, queries, width}, 1);
    const Tensor k = transpose(random({2, 3, keys, width}, 2), {0, 1, 3, 2});
    const Tensor v = random({2, 3, keys, width + 3}, 3);
    const Tensor scale = from_values({0.25}, 1);
    const Tensor mask = random({2, 1, 1, keys}, 4);
    const Tensor got = call("simd.attention", {q, k, v, scale, mask}, {{"steps", scale_and_mask}});
    EXPECT_TRUE(close(got, matmul(softmax(matmul(q, k) * scale + mask), v), 1e-5))
        << queries << " queries";
  }
}

TEST_P(Sequences, CellsMatchTheReference) {
  for (const auto& [batch, cells] :
       std::vector<std::array<int64_t, 2>>{{1, 3}, {1, 24}, {5, 37}, {20, 130}}) {
    const auto run = [rows = batch, size = cells](const char* op, int64_t gates,
                                                  const Attributes& attributes) {
      std::vector<Tensor> inputs{random({6, rows, 11}, 1),
                                 random({gates * size, 11}, 2) * 0.3,
                                 random({gates * size, size}, 3) * 0.1,
                                 random(gates * size, 4),
                                 random(gates * size, 5),
                                 random({rows, size}, 6)};
      if (gates == 4) inputs.push_back(random({rows, size}, 7));
      return call_many(op, gates - 1, inputs, attributes).front();
    };
    SCOPED_TRACE(text(batch, " rows of ", cells));
    for (const bool flag : {false, true}) {
      EXPECT_TRUE(agrees([&] { return run("lstm", 4, {{"reverse", flag}}); }, 1e-5));
      EXPECT_TRUE(agrees([&] { return run("gru", 3, {{"reset_first", flag}}); }, 1e-5));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, Sequences, OnEachTarget::all_targets(), OnEachTarget::name);

}  // namespace
}  // namespace opdock::test
