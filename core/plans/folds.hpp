// The constants of a block's plans. Whatever follows from the same tensors in the same way is
// computed and packed once, for all its signatures, and again only when one of those tensors is
// replaced.
#pragma once

#include "core/plans/plan.hpp"
#include "core/plans/restoring.hpp"

namespace opdock::core {

// One constant, known by how it is made. It holds no reference to what it is made from.
struct Fold {
  struct Form {
    int64_t offset;
    DescriptorRef view;
    TensorRef tensor;
  };

  uint64_t id;
  DescriptorRef desc{};  // once it has been computed
  std::vector<Form> forms{};
};
using FoldRef = std::shared_ptr<Fold>;

// What a plan needs from one set of parameters.
struct Constants {
  std::vector<TensorRef> tensors;  // of each PlanConstant
  std::vector<FoldRef> folds;
  std::vector<std::shared_ptr<const void>> partitions;  // compiled with them
};

// The folds that some Constants still hold. Thread-safe.
class Folds {
 private:
  friend class Folding;

  std::mutex mutex_;  // for the folds' own fields too
  std::unordered_map<std::string, std::weak_ptr<Fold>> by_recipe_;
};

// Works out the constants of one graph for one set of parameters.
class Folding {
 public:
  Folding(Context& context, Folds& folds, const Graph& graph,
          std::span<const TensorRef> parameters);

  // The descriptor that each of `edges`, which no node of the graph proper makes, will have.
  std::vector<DescriptorRef> describe(const EdgeIds& edges);

  // Each fold is packed as soon as it is computed, and its plain form then goes. With `trims`, so
  // does its memory.
  Constants make_all(std::span<const PlanConstant> wanted, bool trims);

 private:
  FoldRef fold_of(const std::string& recipe);
  TensorRef find(const PlanConstant& constant) const;
  TensorRef make(const PlanConstant& constant);
  void compute(const EdgeIds& edges, const std::function<void(EdgeId)>& take);

  Context& context_;
  Folds& shared_;
  const Graph& graph_;
  EdgeValues values_;
  Stower stower_;
  std::vector<FoldRef> folds_;  // of each constant edge
};

}  // namespace opdock::core
