// The small networks that fusions and partitions are tried on.
#pragma once

#include "cli/check/data.hpp"
#include "opdock/cpp/block.hpp"

namespace opdock::cli::checker {

enum class Weights {
  kFloat32,
  kBFloat16,
  kFloat16,
  kInt8,
  kInt4,
  kWithBytes,
  kWithRounding,
  kNoneButBytes
};

// A head, if any, and then steps, each on the result so far.
struct Graph {
  const char* name;
  Shape x;
  Shape weight{};  // of a product or a convolution
  int64_t padding = 0;
  int64_t stride = 1;
  int64_t groups = 1;
  bool is_large = false;
  Weights weights = Weights::kFloat32;
};

std::vector<Graph> heads();

// "bias", "scale" and "residual" take a second operand, and "gate" is x * sigmoid(x).
// "depthwise" and "project" are further convolutions, of images only.
inline constexpr std::array kTails{"relu",
                                   "bias",
                                   "bias-relu",
                                   "bias-tanh",
                                   "sigmoid",
                                   "residual",
                                   "residual-relu",
                                   "scale-bias-relu",
                                   "bias-residual-relu",
                                   "clip",
                                   "bias-gate",
                                   "erf-scale-residual",
                                   "scale-softmax",
                                   "abs-sqrt-negative-exp",
                                   "relu-sum",
                                   "center-normalize-scale",
                                   "clip-depthwise-gate",
                                   "relu-depthwise-relu-project"};

// For partitions. "fork" has two branches leave a partition and join again, and "detour" has one
// do so. The poolings are of images only.
inline constexpr std::array kBranchingTails{"bias-fork-relu", "relu-detour-bias", "max_pool-relu",
                                            "relu-avg_pool-bias", "relu-mean-flatten-bias"};

class Model {
 public:
  Model(Graph graph, const char* tail, DType dtype, Random& random)
      : graph_(std::move(graph)), tail_(tail), dtype_(dtype), seed_(random()) {}

  // The same block, with the same parameters, in whichever runtime is current.
  Block make() const;

 private:
  Tensor forward(const Block& self, const Tensor& x) const;

  Graph graph_;
  const char* tail_;
  DType dtype_;
  uint64_t seed_;
};

}  // namespace opdock::cli::checker
