// What the host asks of a stream, checked against the block.
#pragma once

#include "core/blocks/block.hpp"
#include "core/blocks/capture.hpp"
#include "core/streams/push/signal.hpp"

namespace opdock::core {

struct StreamTrace : Capture {
  std::vector<std::string> output_names;  // of the graph's results
};

class StreamRequest {
 public:
  // One argument of the block that is a signal, state or a control.
  struct Input {
    std::string name;
    int leaf;  // among the tensors of the arguments
    TensorRef example;
    std::optional<Signal> signal{};
    std::string next{};  // of state: the name of its output

    int64_t frames() const { return example->desc().extent(signal->axis); }
  };

  StreamRequest(Context& context, Block& block, const od_stream_def& definition);

  Block& block() const { return block_; }
  const std::vector<Input>& signals() const { return signals_; }
  const std::vector<Input>& states() const { return states_; }
  bool wants_real_time() const { return wants_real_time_; }
  bool fixes_latency() const { return fixes_latency_; }
  const std::vector<Input>& controls() const { return controls_; }
  // From now on the states are inputs that never change, and their outputs are left out. On a whole
  // signal, that is all that they are.
  void freeze_states() { frozen_ = std::exchange(states_, {}); }
  bool has_frozen_states() const { return !frozen_.empty(); }
  // How many frames the block declares that its first signal has, if it does.
  std::optional<int64_t> fixed_frames() const { return fixed_frames_; }
  // Equal for requests that can share their plans, if their blocks are alike.
  std::string recipe() const;
  // Changes with the block.
  std::string weights_recipe() const;
  // Spells out the arguments that are neither signals nor state.
  std::string fixed_inputs() const;

  // The block's graph for `frames` frames of the first signal, and as many of the others as keeps
  // the examples' proportions. Its arguments are the signals, by frames, then the states and the
  // controls, plain.
  struct Tracing {
    Capture::Options capture{};
    bool fixes_controls = false;  // at their examples
  };
  StreamTrace trace(int64_t frames, const Tracing& how) const;
  // The one that the host gave for it, if any.
  std::optional<int> output_axis(const std::string& name, const Descriptor& desc) const;

 private:
  void bind(const Value& examples);
  void sort_inputs(const Value& state, const std::vector<std::string>& controls);
  std::vector<std::string> output_names(const Capture& capture) const;
  // Throws if the states or the time axes name what is neither an input nor one of these.
  void check_names(const std::vector<std::string>& outputs) const;
  void check_port(size_t index, const Input& input);

  Context& context_;
  Block& block_;
  bool wants_real_time_;
  bool fixes_latency_;
  Value time_axis_;
  std::vector<Value> arguments_;
  std::vector<std::string> names_;  // of each argument
  std::vector<Input> signals_;
  std::vector<Input> states_;
  std::vector<Input> frozen_;
  std::vector<Input> controls_;
  std::optional<int64_t> fixed_frames_;
};

}  // namespace opdock::core
