// What the names of one graph stand for, while it is compiled.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "onnx/compile.hpp"

namespace opdock::onnx {

Source constant_source(Datum datum);

// It borrows all that it is given.
class Scope {
 public:
  // For the model's graph, whose float initializers become parameters.
  Scope(const Graph& graph, Compiled& compiled, const Weights& weights);
  // For a node's graph, which sees the names of `outer`, or for a function's, which has none.
  Scope(const Graph& graph, Program& program, const Weights& weights, Scope* outer);

  Program& program() const { return program_; }
  Source new_slot() const { return {nullptr, program_.slot_count++}; }

  bool is_initializer(std::string_view name) const { return initializers_.contains(name); }
  void define(std::string_view name, Source source);
  // An initializer is decoded at its first use, so that a fault in it names a node.
  Source resolve(std::string_view name);

  // The outer graph's values that have been resolved, and the slots that stand for them here.
  const std::vector<std::pair<Source, int>>& captures() const { return captures_; }

 private:
  Source decode(const StoredTensor& stored);
  Source capture(std::string_view name);

  Program& program_;
  const Weights& weights_;
  Scope* outer_;
  Compiled* compiled_ = nullptr;
  std::unordered_map<std::string_view, const StoredTensor*> initializers_;
  std::unordered_map<std::string_view, Source> sources_;
  std::vector<std::pair<Source, int>> captures_;
  std::unordered_set<std::string_view> settings_;  // floats that are not parameters
};

}  // namespace opdock::onnx
