// Counting frames: how far a stream has come, and how large its rings must be.
#include "core/streams/push/model.hpp"

namespace opdock::core {
namespace {

// About three minutes of audio.
constexpr int64_t kMostHistory = int64_t{1} << 23;

int64_t floor_div(int64_t a, int64_t b) { return b == 1 ? a : a / b - (a % b < 0 ? 1 : 0); }

class Survey {
 public:
  explicit Survey(StreamModel& model) : model_(model), now_(model), later_(model) {}

  std::vector<int64_t> run(bool fixes_latency) {
    const int64_t warm = least_frames([&] { return is_past_zero(now_.done); });
    const int64_t first_output = least_frames([&] { return is_past_zero(now_.emitted); });
    const int64_t steady =
        ceil_div(std::max(warm, first_output), model_.period) * model_.period + model_.period;
    find_rates(steady, first_output);
    model_.silence = std::max(model_.silence, frames_past_padding());
    find_latencies(steady, fixes_latency);
    model_.has_fixed_latency = fixes_latency;

    std::vector<int64_t> most_units(model_.stages.size(), 1);
    for (Ring& ring : model_.rings) ring.is_transient = ring.before == 0;
    for (int64_t frames = 0; frames < steady + model_.period; frames += model_.granule) {
      now_.update(model_, frames, false);
      const std::vector<int64_t> needed = now_.first_needed(model_);
      later_.update(model_, frames, true);
      make_room(needed, true);
      later_.update(model_, frames + model_.largest_push, false);
      make_room(needed, false);
      for (size_t i = 0; frames >= steady && i < most_units.size(); ++i)
        most_units[i] = std::max(most_units[i], later_.done[i] - now_.done[i]);
    }
    shape_rings(most_units);
    return most_units;
  }

 private:
  static bool is_past_zero(const std::vector<int64_t>& counts) {
    return std::ranges::count(counts, 0) == 0;
  }

  template <class Test>
  int64_t least_frames(const Test& test) {
    const auto holds = [&](int64_t granules) {
      now_.update(model_, granules * model_.granule, false);
      return test();
    };
    int64_t low = 0;
    int64_t high = std::max<int64_t>(kMostHistory / model_.granule, 1);
    if (!holds(high))
      fail(OD_UNSUPPORTED, "it gives nothing for the first ", kMostHistory, " frames");
    while (high - low > 1) {
      const int64_t middle = std::midpoint(low, high);
      (holds(middle) ? high : low) = middle;
    }
    return high * model_.granule;
  }

  void make_room(const std::vector<int64_t>& needed, bool has_ended) {
    for (size_t i = 0; i < needed.size(); ++i) {
      Ring& ring = model_.rings[i];
      const int64_t end = later_.written[i] + (has_ended ? ring.after : 0);
      ring.capacity = std::max({ring.capacity, end - needed[i], ring.before, int64_t{1}});
      ring.is_transient = ring.is_transient && needed[i] == now_.written[i];
    }
    for (size_t i = 0; i < model_.outputs.size(); ++i) {
      int64_t& most = model_.outputs[i].most_frames;
      most = std::max(most, later_.emitted[i] - now_.emitted[i]);
    }
  }

  // What each output gets from one period after `frames`.
  std::vector<int64_t> share_after(int64_t frames) {
    now_.update(model_, frames, false);
    later_.update(model_, frames + model_.period, false);
    std::vector<int64_t> share(now_.emitted.size());
    std::ranges::transform(later_.emitted, now_.emitted, share.begin(), std::minus());
    return share;
  }

  void find_rates(int64_t steady, int64_t first_output) {
    // In whole periods, so that strides meet the signal as they would without it.
    model_.silence = (first_output - 1) / model_.period * model_.period;
    const std::vector<int64_t> share = share_after(steady);
    later_.update(model_, steady, true);
    for (size_t i = 0; i < share.size(); ++i) {
      model_.outputs[i].frames = share[i];
      const int64_t held = later_.emitted[i] - now_.emitted[i];
      model_.lookahead = std::max(model_.lookahead, held * model_.period / share[i]);
    }
    // Padding may fill a period before the signal has reached every layer.
    for (int64_t frames = model_.silence; frames < steady; frames += model_.period) {
      if (share_after(frames) != share) model_.silence = frames + model_.period;
    }
  }

  // A fixed one must do for the worst moment, which may be at the start or within a period.
  void find_latencies(int64_t steady, bool is_fixed) {
    const int64_t last = steady + (is_fixed ? model_.period : 0);
    for (int64_t frames = is_fixed ? 0 : steady; frames <= last; frames += model_.granule) {
      now_.update(model_, frames, false);
      for (size_t i = 0; i < model_.outputs.size(); ++i) {
        StreamPort& output = model_.outputs[i];
        const int64_t behind = frames * output.frames / model_.period - now_.emitted[i];
        output.latency = is_fixed ? std::max(output.latency, behind) : behind;
      }
    }
  }

  // A stage that overruns does less than twice the units that are due, and no more than its most.
  void shape_rings(std::span<const int64_t> most_units) {
    std::vector<int64_t> spare(model_.rings.size());
    for (size_t i = 0; i < most_units.size(); ++i) {
      const int64_t extra = model_.stages[i].may_overrun ? most_units[i] / 2 : 0;
      for (const Source& source : model_.stages[i].sources)
        spare[source.ring] = std::max(spare[source.ring], extra * source.stride);
      for (const Sink& sink : model_.stages[i].sinks)
        spare[sink.ring] = std::max(spare[sink.ring], extra * sink.frames);
    }
    for (size_t i = 0; i < spare.size(); ++i) {
      Ring& ring = model_.rings[i];
      // Lines are written only as far as they are due, and the last is followed by a spare one.
      if (!ring.has_lines || !ring.is_transient) ring.capacity += spare[i];
      ring.slots = ring.capacity * (ring.is_transient ? 1 : 2);
      ring.frame_step = ring.signal.frame_bytes() / ring.lines();
    }
  }

  // The whole periods after which no output still to come depends on the padding at the start.
  // That is zeros where silence would have left the biases.
  int64_t frames_past_padding() {
    std::vector<int64_t> first_clean(model_.rings.size());
    for (const Stage& stage : model_.stages) {
      int64_t unit = 0;
      for (const Source& source : stage.sources) {
        if (source.is_loop) continue;
        unit = std::max(unit, -floor_div(source.offset - first_clean[source.ring], source.stride));
      }
      for (const Sink& sink : stage.sinks) first_clean[sink.ring] = unit * sink.frames;
    }
    const auto is_clean = [&] {
      return now_.pushed + model_.granule > kMostHistory ||
             std::ranges::all_of(model_.outputs, [&](const StreamPort& output) {
               return now_.written[output.rings[0]] >= first_clean[output.rings[0]];
             });
    };
    now_.update(model_, 0, false);
    return is_clean() ? 0 : ceil_div(least_frames(is_clean), model_.period) * model_.period;
  }

  StreamModel& model_;
  Progress now_;
  Progress later_;
};

}  // namespace

Progress::Progress(const StreamModel& model)
    : lengths(model.lengths.size()),
      written(model.rings.size()),
      done(model.stages.size()),
      emitted(model.outputs.size()) {}

void Progress::update(const StreamModel& model, int64_t frames, bool has_ended) {
  pushed = frames;
  const auto limited = [&](int64_t count, int length) {
    return length == kNone ? count : std::min(count, lengths[length]);
  };
  for (size_t i = 0; i < lengths.size(); ++i) {
    const Length& length = model.lengths[i];
    const int64_t parent = length.parent == kNone ? frames : lengths[length.parent];
    const int64_t own =
        floor_div(parent + length.before, length.divisor) * length.factor + length.after;
    // The padding around nothing waits for the end.
    const bool is_empty = has_ended ? frames == 0 : parent == 0;
    lengths[i] = limited(is_empty ? 0 : std::max<int64_t>(own, 0), length.bound);
  }
  for (const StreamPort& input : model.inputs) {
    for (const int ring : input.rings)
      written[ring] = floor_div(frames, model.granule) * input.frames;
  }
  for (size_t i = 0; i < done.size(); ++i) {
    const Stage& stage = model.stages[i];
    int64_t units = frames == 0 ? 0 : limited(INT64_MAX, stage.length);
    for (const Source& source : stage.sources) {
      if (source.is_loop) continue;
      const int64_t end = written[source.ring] + (has_ended ? model.rings[source.ring].after : 0);
      units = std::min(units, floor_div(end - source.offset - source.span, source.stride) + 1);
      if (source.offset < 0 && !has_ended && end < model.rings[source.ring].frames_for_border())
        units = 0;
    }
    done[i] = std::max<int64_t>(units, 0);
    for (const Sink& sink : stage.sinks) written[sink.ring] = done[i] * sink.frames;
  }
  for (size_t i = 0; i < emitted.size(); ++i) {
    const StreamPort& output = model.outputs[i];
    const bool is_paced = model.has_fixed_latency && (!has_ended || frames == 0);
    emitted[i] = is_paced ? floor_div(frames * output.frames, model.period) - output.latency
                          : written[output.rings[0]];
  }
}

std::vector<int64_t> Progress::first_needed(const StreamModel& model) const {
  std::vector<int64_t> needed = written;
  for (size_t i = 0; i < done.size(); ++i) {
    for (const Source& source : model.stages[i].sources)
      needed[source.ring] = std::min(needed[source.ring], done[i] * source.stride + source.offset);
  }
  for (size_t i = 0; i < emitted.size(); ++i) {
    int64_t& first = needed[model.outputs[i].rings[0]];
    first = std::min(first, std::max<int64_t>(emitted[i], 0));
  }
  for (size_t i = 0; i < needed.size(); ++i) {
    const Ring& ring = model.rings[i];
    if (ring.border != Border::kConstant)
      needed[i] = std::min(needed[i], written[i] < ring.frames_for_border()
                                          ? -ring.before
                                          : std::max<int64_t>(written[i] - ring.after - 1, 0));
  }
  return needed;
}

DescriptorRef Ring::window(int64_t frames, const Device& device) const {
  if (!has_lines) return signal.window(frames, device);
  return Descriptor::make(
      Desc(signal.dtype, signal.shape_with(frames), {lines() * slots, slots, 1}), &device);
}

// One plan for somewhat more units is quicker than several for fewer, unless they are large.
const SizedStage& Stage::size_for(int64_t units) const {
  auto size = sizes.begin();
  while (size->units > units) ++size;
  if (size->units == units || size == sizes.begin() || !may_overrun) return *size;
  const SizedStage& above = size[-1];
  auto rest = size;
  while (rest + 1 != sizes.end() && rest[1].units >= units - size->units) ++rest;
  const bool pays = above.units <= 2 * size->units &&
                    above.plan.cost_ns() <= size->plan.cost_ns() + rest->plan.cost_ns();
  return pays ? above : *size;
}

std::vector<int64_t> measure(StreamModel& model, bool fixes_latency) {
  return Survey(model).run(fixes_latency);
}

}  // namespace opdock::core
