// The table of ONNX operators.
#pragma once

#include "onnx/node_reader.hpp"

namespace opdock::onnx {

inline constexpr int64_t kOldestOpset = 7;
inline constexpr int64_t kNewestOpset = 29;

// These run at load: they read a node's attributes and bind them. `op` is the row's, which lets one
// function serve several rows.
using MakeStep = Step(NodeReader& node, const char* op);
using MakeHostStep = HostStep(NodeReader& node, const char* op);

class Functions;

// In the newest opset; see NodeReader::promote.
struct Arity {
  static constexpr size_t kAny = SIZE_MAX;

  void check(std::span<const Source> given, size_t output_count) const;

  size_t required_inputs;
  size_t inputs = required_inputs;
  size_t outputs = 1;
  size_t optional_inputs = 0;  // of kAny inputs, how many at the start may be left out
};

struct Mapping {
  std::string_view type;
  int64_t since;  // the first opset that has it, or the oldest that we read
  Arity arity;
  MakeStep* step;
  const char* op = "";  // the standard operator that does the work, where there is just one
  MakeHostStep* host_step = nullptr;
};

size_t mapping_count();
// Null if the node's operator is not supported.
const Mapping* find_mapping(const Node& node);
// With those of nested graphs, and of the functions that are called in the place of their calls.
using NodesByType = std::map<std::string, std::vector<const Node*>>;
NodesByType nodes_by_type(const Graph& graph, const Functions& functions);
// One error lists them all.
void refuse_unmapped_operators(const Graph& graph, const Functions& functions);

}  // namespace opdock::onnx
