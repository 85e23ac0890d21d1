// What the streams of one block share. Only `settled` and `batches` change once it is made.
//
// Signals pass through rings. Between them stand stages: graphs that read a window of some rings
// and append to others, planned for a few numbers of frames. How far each has come follows from the
// number of frames pushed alone, so that number and the rings' contents are all of a stream's
// state.
#pragma once

#include "core/streams/push/fingerprint.hpp"
#include "core/streams/push/signal.hpp"
#include "core/streams/push/stage_plan.hpp"

namespace opdock::core {

class Batches;
class SettledState;
struct Blueprint;

// How many frames an edge would have if the signal ended now:
// (parent + before) / divisor * factor + after, and at most `bound`.
struct Length {
  int parent = kNone;  // without one, the frames pushed
  int64_t before = 0;
  int64_t divisor = 1;
  int64_t factor = 1;
  int64_t after = 0;
  int bound = kNone;
};

// Each frame is kept twice, a capacity apart, so that every window is one range of each line.
struct Ring {
  int64_t lines() const { return has_lines ? signal.shape[1] : 1; }
  // In bytes: from a frame to the next, and from a line to the next.
  int64_t step() const { return frame_step; }
  int64_t pitch() const { return slots * step(); }
  // With so many frames, the padding before them can be made.
  int64_t frames_for_border() const {
    return before == 0 || border == Border::kConstant ? 0
           : border == Border::kEdge                  ? 1
                                                      : before + 1;
  }
  DescriptorRef window(int64_t frames, const Device& device) const;
  // Of frames that are dense, as a stage gives them.
  Layout dense_layout() const { return has_lines ? Layout::plain(3) : signal.by_frames(); }

  Signal signal;
  // What readers find before the first frame and after the last.
  int64_t before = 0;
  int64_t after = 0;
  Border border = Border::kConstant;
  std::vector<std::byte> padding{};  // one element, if that is constant

  // Each channel of (1, channels, time) is a line of its own. Otherwise all is one line of frames.
  bool has_lines = false;
  int64_t capacity = 0;
  bool is_transient = false;  // each push empties it, so it starts afresh and keeps frames once
  int64_t slots = 0;          // of a line
  int64_t frame_step = 0;
  int64_t offset = 0;  // in the state
};

// Unit `i` of a stage reads `span` frames from i * stride + offset on.
struct Source {
  int ring;
  int64_t offset = 0;
  int64_t stride = 1;
  int64_t span = 1;
  bool is_loop = false;  // the stage itself writes the last of them

  int64_t frames(int64_t units) const { return (units - 1) * stride + span; }
};

struct Sink {
  int ring;
  int64_t frames = 1;   // for each unit
  int64_t history = 0;  // of a loop: the frames that its window has before these
};

// A tensor that a stage hands on to its next run.
struct Cell {
  // Some of it that is kept in a ring instead, as that ring's last frames.
  struct Part {
    int ring;
    DescriptorRef view;
    int64_t offset;
  };

  std::string name;
  TensorRef first;            // plain
  std::vector<Part> parts{};  // all of it, or none
  int64_t offset = 0;         // in the state, if it has no parts
};

// An input that the host can set between pushes.
struct Control {
  std::string name;
  TensorRef first;     // plain
  int64_t offset = 0;  // among the values of all
};

// A stage, for one number of units.
struct SizedStage {
  int64_t units;
  // It takes the sources, the cells and the controls, and gives the sinks and then the cells.
  std::shared_ptr<const Graph> graph;
  // That, taking as further arguments what follows from the controls alone.
  StagePlan plan;
  // It takes the controls and gives those, and runs only when a control has been set.
  std::optional<StagePlan> prologue{};
  std::vector<int64_t> derived{};  // where each is, after the values of the controls
  // Where each sink's frames are written in the work memory; kNone for in its ring.
  std::vector<int64_t> staged{};
  int index = 0;  // among those of all stages
};

struct Stage {
  // The one to run next, for so many units. It may be for more.
  const SizedStage& size_for(int64_t units) const;

  std::vector<Source> sources;
  std::vector<Sink> sinks;
  std::vector<int> cells;
  int length = kNone;             // in units
  std::vector<SizedStage> sizes;  // the largest first
  // Whether it is harmless to compute units too many, from stale frames.
  bool may_overrun = false;
};

struct StreamPort {
  std::string name;
  Signal signal;
  std::vector<int> rings;   // an input may feed several, or none
  int64_t frames = 1;       // for each granule of an input, or each period of an output
  int64_t most_frames = 0;  // of an output, in one push or flush
  int64_t latency = 0;      // of an output, in its frames
};

struct StreamModel {
  RuntimeRef runtime;
  std::shared_ptr<Dispatcher> dispatcher;
  std::string type;
  Fingerprint fingerprint{};

  std::vector<StreamPort> inputs{};
  std::vector<StreamPort> outputs{};
  std::vector<Control> controls{};
  std::vector<Length> lengths{};  // each after those that it names
  std::vector<Ring> rings{};
  std::vector<Cell> cells{};
  std::vector<Stage> stages{};          // each after those that feed it
  std::vector<TensorRef> parameters{};  // of the stages' graphs

  // In frames of the first input.
  int64_t largest_push = 0;
  int64_t granule = 1;         // every push is a multiple of it
  int64_t period = 1;          // after which all counts repeat
  int64_t whole_multiple = 1;  // the model was understood for signals that are a multiple of it
  int64_t silence = 0;         // what prime pushes, before any cells settle
  int64_t lookahead = 0;
  bool has_fixed_latency = false;  // each output gets exactly its share, and starts with zeros

  std::vector<std::byte> first_state{};
  std::shared_ptr<SettledState> settled{};  // if it has cells
  std::shared_ptr<Batches> batches{};
  std::shared_ptr<const Blueprint> blueprint{};  // kept for streams with other weights
  double push_ns = 0;                            // the dispatcher's estimate for the largest
  int64_t work_bytes = 0;
  int64_t control_bytes = 0;
  int64_t derived_end = 0;  // of the controls and what follows from them
  int sized_count = 0;
  size_t most_operands = 0;
  size_t most_bases = 0;
};

// How far all has come after some frames. Updating one allocates nothing.
struct Progress {
  explicit Progress(const StreamModel& model);
  void update(const StreamModel& model, int64_t frames, bool has_ended);

  // The first frame of each ring that is still to be read, or else its end.
  std::vector<int64_t> first_needed(const StreamModel& model) const;

  int64_t pushed = 0;
  std::vector<int64_t> lengths;
  std::vector<int64_t> written;  // to each ring, without padding
  std::vector<int64_t> done;     // units of each stage
  std::vector<int64_t> emitted;  // to each output; a fixed latency starts it below zero
};

// Works out the rings' sizes and all else that follows from counting. Gives the most units that
// each stage has to do in a steady push.
std::vector<int64_t> measure(StreamModel& model, bool fixes_latency);

}  // namespace opdock::core
