// Operators that find, order, pick and repeat elements by their indices.
#pragma once

#include "opdock/cpp/movement.hpp"

namespace opdock {

// The indices of the elements that are not zero, in plain order: int64, with a row for each axis.
inline Tensor nonzero(const Tensor& x) { return call("nonzero", {x}); }

// Both are stable, and put NaN last.
inline Tensor argsort(const Tensor& x, int64_t axis = -1, bool descending = false) {
  return call("argsort", {x}, {{"axis", axis}, {"descending", descending}});
}
inline Tensor sort(const Tensor& x, int64_t axis = -1, bool descending = false) {
  return call("sort", {x}, {{"axis", axis}, {"descending", descending}});
}

// The first `k` of what sort and argsort give.
struct TopK {
  Tensor values;
  Tensor indices;
};
inline TopK topk(const Tensor& x, const Size& k, int64_t axis = -1, bool largest = true) {
  auto both = call_many("topk", 2, {x}, {{"k", k}, {"axis", axis}, {"largest", largest}});
  return {std::move(both[0]), std::move(both[1])};
}

// `x` with `updates` written where gather(x, indices, axis) reads, in the order of the indices.
// `reduction` is "none", "add", "multiply", "max" or "min". Move `x` in to have it written in
// place.
inline Tensor scatter(Tensor x, const Tensor& indices, const Tensor& updates, int64_t axis = 0,
                      const char* reduction = "none") {
  update(x, "scatter", {indices, updates}, {{"axis", axis}, {"reduction", reduction}});
  return x;
}

// NumPy's x[i, j, ...], with one tensor of indices for each of `axes` (the leading ones).
inline Tensor index(const Tensor& x, std::vector<Tensor> indices,
                    const std::optional<Shape>& axes = {}) {
  indices.insert(indices.begin(), x);
  return call("index", indices, {{"axes", axes}});
}

// `x` with `updates` written where index(x, indices, axes) reads. See scatter.
inline Tensor index_update(const Tensor& x, std::vector<Tensor> indices, const Tensor& updates,
                           const std::optional<Shape>& axes = {}, const char* reduction = "none") {
  indices.insert(indices.begin(), x);
  indices.push_back(updates);
  return call("index_update", indices, {{"axes", axes}, {"reduction", reduction}});
}

// `indices` has the rank of `x`, and their other axes broadcast.
inline Tensor take_along_axis(const Tensor& x, const Tensor& indices, int64_t axis = -1) {
  return call("take_along_axis", {x, indices}, {{"axis", axis}});
}

// int64, with a new last axis that has 1 at each label.
inline Tensor one_hot(const Tensor& labels, int64_t classes) {
  return call("one_hot", {labels}, {{"classes", classes}});
}

inline Tensor flip(const Tensor& x) { return call("flip", {x}); }
inline Tensor flip(const Tensor& x, const IntList& axes) {
  return call("flip", {x}, {{"axes", axes.span()}});
}

// There is one shift for all of `axes`, or one for each.
inline Tensor roll(const Tensor& x, const IntList& shifts, const IntList& axes) {
  return call("roll", {x}, {{"shifts", shifts.span()}, {"axes", axes.span()}});
}

// `repeats` is for the last axes, and adds leading ones if it is longer than the rank.
inline Tensor tile(const Tensor& x, const IntList& repeats) {
  return call("tile", {x}, {{"repeats", repeats.span()}});
}

// There is one count for all indices of `axis`, or one for each.
inline Tensor repeat(const Tensor& x, const IntList& repeats, int64_t axis = 0) {
  return call("repeat", {x}, {{"repeats", repeats.span()}, {"axis", axis}});
}

// Zeroes what is above, or below, diagonal `k` of the last two axes.
inline Tensor tril(const Tensor& x, int64_t k = 0) { return call("tril", {x}, {{"k", k}}); }
inline Tensor triu(const Tensor& x, int64_t k = 0) { return call("triu", {x}, {{"k", k}}); }

}  // namespace opdock
