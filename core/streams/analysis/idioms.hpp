// Some ways to write a model hide that it treats time as a stream can.
#pragma once

#include "core/streams/analysis/parameter_book.hpp"
#include "core/streams/analysis/timing.hpp"

namespace opdock::core {

// Replaces them with nodes that have a rule along time, and give the same.
class IdiomRewriting {
 public:
  IdiomRewriting(Context& context, KnownValues written, TimeAxes time);

  Graph run();
  // Whether a longer signal might show an idiom that this one does not.
  bool wants_longer_signal() const { return wants_longer_signal_; }

 private:
  struct Band;

  // idioms.cpp. Those that give a bool say whether the last node that they have added takes the
  // node's place.
  void add(Node node);
  bool replace(Node& node);
  bool pad_instead(const Node& concat, int64_t place);
  bool keep_ends(const Node& node);
  bool divide_by_count(const Node& pool);
  bool merge_time_first(const Node& node);

  // position_idioms.cpp: constants that are as long as the signal.
  void shorten_constants(Node& node);
  std::optional<EdgeId> one_frame(EdgeId edge, int from_end);
  std::optional<std::vector<std::byte>> repeated(EdgeId edge, int64_t rows, int64_t count) const;
  EdgeId for_each_frame(EdgeId constant, EdgeId signal);
  EdgeId as_signal(EdgeId edge);
  EdgeId line_like(EdgeId edge);

  // framing_idioms.cpp
  bool unfold_instead(const Node& gather);
  bool overlap_and_add(const Node& scatter);
  bool interpolate(const Node& resize);
  bool interpolate_instead(const Node& sum);
  void emit_interpolation(EdgeId x, int axis, int64_t factor, bool is_centred);

  // windowed_attention.cpp
  bool attend_in_window(const Node& node);
  bool find_band(const Node& node, Band& band);
  std::optional<EdgeId> banded(EdgeId constant, const Band& band);

  bool is_signal(EdgeId edge) const { return time_.from_signal[edge] && axis_of(edge) >= 0; }
  bool is_constant(EdgeId edge) const { return graph_.edges[edge].is_constant; }
  int axis_of(EdgeId edge) const { return time_.axes[edge]; }
  int64_t frames_of(EdgeId edge) const { return graph_.desc(edge).extent(axis_of(edge)); }
  Shape shape_of(EdgeId edge) const { return to_shape(graph_.desc(edge).shape()); }
  // As it was written.
  const Node* maker(EdgeId edge, std::string_view op) const;
  int64_t integer_of(const Node& node, std::string_view name) const;

  EdgeId emit(const char* op, EdgeIds inputs, std::vector<Value> attributes = {});
  EdgeId literal(DType dtype, Ints shape, const void* data);
  EdgeId number(double value, DType dtype);
  EdgeId reshaped(EdgeId x, const Shape& shape) {
    return emit("reshape", {x}, {named("shape", shape)});
  }
  EdgeId moved(EdgeId x, int from, int to);
  EdgeId sliced(EdgeId x, int axis, int64_t begin, int64_t end);
  EdgeId padded(EdgeId x, int axis, int64_t before, int64_t after, double value = 0,
                const char* mode = "constant");
  EdgeId unfolded(EdgeId x, int axis, int64_t size, int64_t step = 1);
  void note_new_edges();

  Context& context_;
  KnownValues written_;
  Graph graph_;
  TimeAxes time_;  // an edge that it adds has no axis, unless it stands for a written one
  std::vector<bool> is_from_length_;  // of each written edge: it, or one before it, has a time axis
  EdgeIds signals_;                   // in the order in which they come
  std::map<EdgeId, EdgeId> as_signals_;
  std::map<EdgeId, int64_t> merged_;  // how many rows each frame is
  std::shared_ptr<const Site> site_;
  bool wants_longer_signal_ = false;
};

}  // namespace opdock::core
