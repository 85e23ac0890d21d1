// The rules that write our operators as ONNX nodes. table.cpp says which serves which.
#pragma once

#include <map>

#include "onnx/export/draft.hpp"

namespace opdock::onnx::writer {

// A node of a trace. Its inputs have been cast already, and its results are cast afterwards.
struct Operation {
  const Value& attribute(std::string_view name) const { return attributes[name]; }
  bool has(std::string_view name) const { return !attribute(name).is_none(); }
  int64_t integer(std::string_view name) const { return attribute(name).integer(); }
  const Shape& ints(std::string_view name) const { return attribute(name).ints(); }
  int64_t flag(std::string_view name) const { return attribute(name).flag() ? 1 : 0; }
  int64_t rank() const { return std::ssize(shapes[0]); }
  bool is_traced(std::string_view name) const { return traced.contains(name); }
  // An attribute that is an integer or a list of them.
  Wire list(Draft& draft, std::string_view name) const {
    if (is_traced(name)) return traced.find(name)->second;
    return draft.list(attribute(name).kind() == OD_INT ? Shape{integer(name)} : ints(name));
  }

  const char* type;  // from the table
  const Value& attributes;
  Wires inputs{};
  std::vector<Shape> shapes{};
  std::vector<Shape> result_shapes{};
  std::map<std::string, Wire, std::less<>> traced{};  // the attributes that follow from sizes
};

// It throws OD_UNSUPPORTED for a form that it cannot write; the operator is then decomposed.
using Rule = Wires(Draft& draft, const Operation& op);

// elementwise.cpp
Rule write_same, write_nothing, write_test, write_not_equal, write_rounding, write_relu, write_clip,
    write_prelu, write_expm1, write_log1p, write_atan2, write_remainder, write_floor_divide,
    write_shift;

// movement.cpp
Rule write_transpose, write_expand_dims, write_squeeze, write_broadcast_to, write_reshape,
    write_slice, write_split, write_concat, write_gather, write_take_along_axis, write_pad,
    write_slice_update, write_scatter, write_integers, write_arange, write_unfold;

// reduce.cpp
Rule write_reduction, write_extreme_index, write_softmax, write_cumsum, write_argsort;

// layers.cpp
Rule write_conv, write_max_pool, write_avg_pool, write_gelu, write_layer_norm, write_resize,
    write_recurrent;

}  // namespace opdock::onnx::writer
