// opdock stream
#include "opdock/stream.hpp"

#include <charconv>
#include <cmath>

#include "cli/commands.hpp"
#include "cli/dims.hpp"
#include "cli/model.hpp"
#include "cli/npy.hpp"
#include "cli/output_dir.hpp"
#include "cli/wav.hpp"
#include "cli/words.hpp"

namespace opdock::cli {
namespace {

Value parse_state(const std::vector<std::string>& pairs) {
  Value state = Value::map();
  for (const std::string& pair : pairs) {
    const size_t sign = pair.find('=');
    state.push_back(named(pair.substr(0, sign), pair.substr(sign + 1)));
  }
  return state;
}

// One without a name is that of the first input that is not state, and of the other outputs.
Value parse_time_axes(const std::vector<std::string>& words, const Model& model,
                      const Value& state) {
  Value axes = Value::map();
  std::optional<int64_t> common;
  for (const std::string& word : words) {
    const size_t sign = word.rfind('=');
    const char* end = word.data() + word.size();
    int64_t axis = 0;
    const auto [stop, error] = std::from_chars(word.data() + (sign + 1), end, axis);
    if (error != std::errc() || stop != end)
      throw UsageError(text("--time-axis: \"", word, "\" is not A or NAME=A"));
    if (sign != std::string::npos) {
      axes.push_back(named(word.substr(0, sign), axis));
    } else if (std::exchange(common, axis)) {
      throw UsageError("--time-axis is given twice without a name");
    }
  }
  const auto add = [&](const std::string& name) {
    if (common && axes.find(name) == nullptr) axes.push_back(named(name, *common));
  };
  const auto first = std::ranges::find_if(model.inputs(),
                                          [&](const Port& port) { return !state.find(port.name); });
  if (first != model.inputs().end()) add(first->name);
  for (const Port& port : model.outputs()) add(port.name);
  return axes;
}

int resolved(int64_t axis, const Port& port, size_t rank) {
  const auto count = static_cast<int64_t>(rank);
  if (axis < -count || axis >= count)
    fail(OD_OUT_OF_RANGE, "the time axis is ", axis, ", but the input is ", port_words(port));
  return static_cast<int>(axis < 0 ? axis + count : axis);
}

// An input of the model. A mono model runs once for each channel of a sound, and that input then
// has a tensor for each run.
struct Input {
  const Tensor& of_run(size_t run) const { return runs[runs.size() > 1 ? run : 0]; }

  const Port* port;
  std::vector<Tensor> runs{};
  std::optional<int> time_axis{};
  int64_t frames = 0;  // before any padding
};

class StreamJob {
 public:
  explicit StreamJob(const Arguments& arguments)
      : arguments_(arguments),
        model_(arguments.model),
        state_(parse_state(arguments.states)),
        axes_(parse_time_axes(arguments.time_axes, model_, state_)) {
    const std::vector<std::optional<std::string>> files = model_.match(arguments.inputs);
    for (size_t i = 0; i < files.size(); ++i) {
      Input input{&model_.inputs()[i]};
      if (files[i]) read(input, *files[i]);
      (input.time_axis ? signals_ : others_).push_back(std::move(input));
    }
    for (Input& input : others_) {
      if (input.runs.empty()) input.runs = {default_for(*input.port)};
    }
    if (signals_.empty()) fail(OD_INVALID_ARGUMENT, "--time-axis names no input");
  }

  Value run() {
    Stream first(model_.block(), examples(), {axes_, state_, !arguments_.waives_real_time});
    const Value report = first.report();
    if (arguments_.primes) first.prime();
    std::vector<Stream> streams(run_count_, first);
    const int64_t multiple =
        std::lcm(report["granule"].integer(), report["whole_multiple"].integer());
    const int64_t padded = ceil_div(length(), multiple) * multiple;
    pad_signals(padded);

    std::vector<std::vector<Value>> results(run_count_);
    for (int64_t begin = 0; begin < padded; begin += arguments_.frames) {
      const Value all =
          push_many(streams, chunks(begin, std::min(begin + arguments_.frames, padded)));
      for (size_t run = 0; run < run_count_; ++run) results[run].push_back(all[run]);
    }
    const int64_t delay = streams[0].delay();
    std::vector<Value> states;
    for (size_t run = 0; run < run_count_; ++run) {
      states.push_back(streams[run].state());
      results[run].push_back(streams[run].flush());
    }

    OutputDir folder(arguments_.output_dir);
    for (size_t i = 0; i < report["outputs"].items().size(); ++i)
      write_signal(folder, report, i, results, padded - length());
    for (const Value& pair : state_.items()) write_state(folder, pair, states);
    folder.commit();
    return Value::map({named("outputs", written_),
                       named("pushes", ceil_div(padded, arguments_.frames)), named("delay", delay),
                       named("stream", report)});
  }

 private:
  struct SoundFile {
    std::string path;
    int rate;
    int64_t frames;
  };

  int64_t length() const { return signals_[0].frames; }
  int64_t share(const Input& signal, int64_t frames) const {
    if (checked_product(frames, signal.frames) % length() != 0) {
      fail(OD_INVALID_ARGUMENT, "input \"", signal.port->name, "\" has ", signal.frames,
           " frames and \"", signals_[0].port->name, "\" has ", length(), ", so ", frames,
           " of those have no whole share of it; is one cut short, or --frames wrong?");
    }
    return frames * signal.frames / length();
  }

  void check_against_first(const Sound& sound, const std::string& path) {
    if (!first_sound_) first_sound_ = {path, sound.rate, sound.frames()};
    if (sound.rate != first_sound_->rate) {
      fail(OD_INVALID_ARGUMENT, path, " has a sample rate of ", sound.rate, " Hz, but ",
           first_sound_->path, " of ", first_sound_->rate,
           " Hz; give the model's with --rate, or one as .npy if the model takes both rates");
    }
    if (sound.frames() != first_sound_->frames) {
      fail(OD_INVALID_ARGUMENT, path, " has ", sound.frames(), " frames, but ", first_sound_->path,
           " has ", first_sound_->frames, "; cut or pad one to the other's length");
    }
  }

  std::vector<Tensor> read_sound(const Port& port, const Value* axis, const std::string& path) {
    if (axis == nullptr || !port.shape) {
      fail(OD_INVALID_ARGUMENT, path, ": a sound needs an input with a time axis, not ",
           port_words(port));
    }
    Sound sound = read_wav(path);
    std::vector<Tensor> runs;
    try {
      if (arguments_.rate != 0) sound = resampled(sound, arguments_.rate);
      runs = tensors_for(sound, port, resolved(axis->integer(), port, port.shape->size()));
      if (runs.size() > 1 && run_count_ > 1 && runs.size() != run_count_)
        fail(OD_INVALID_ARGUMENT, "it has ", runs.size(), " channels, but another has ",
             run_count_);
    } catch (const Error& error) {
      fail(error.code(), path, ": ", error.what());
    }
    check_against_first(sound, path);
    run_count_ = std::max(run_count_, runs.size());
    if (signals_.empty()) rate_ = sound.rate;
    return runs;
  }

  void read(Input& input, const std::string& file) {
    const Port& port = *input.port;
    const Value* axis = axes_.find(port.name);
    input.runs = is_wav(file) ? read_sound(port, axis, file) : std::vector{npy::read(file)};
    const Tensor& tensor = input.runs[0];
    // The shape is for the stream to check: along time it is not that of one call.
    if (port.dtype && port.dtype != tensor.dtype())
      check_fits(port, tensor.dtype(), tensor.shape(), file);
    if (axis == nullptr) return;
    input.time_axis = resolved(axis->integer(), port, tensor.rank());
    input.frames = tensor.extent(*input.time_axis);
    if (tensor.elements() == 0) fail(OD_INVALID_ARGUMENT, "input \"", port.name, "\" is empty");
  }

  // What the first signal has on the first other axis that the model leaves open.
  int64_t batch() const {
    const Input& first = signals_[0];
    const Shape declared = first.port->shape.value_or(Shape{});
    for (int axis = 0; axis < std::min<int64_t>(std::ssize(declared), first.runs[0].rank());
         ++axis) {
      if (declared[axis] == OD_UNKNOWN && axis != first.time_axis)
        return first.runs[0].extent(axis);
    }
    return 1;
  }

  Tensor default_for(const Port& port) const {
    const DType dtype = port.dtype.value_or(DType::kFloat32);
    Shape shape = Dims(model_.inputs(), arguments_.dims).shape_of(port);
    const bool can_guess = port.shape && !signals_.empty() && !axes_.find(port.name);
    if (can_guess && state_.find(port.name) && std::ranges::count(shape, OD_UNKNOWN) <= 1) {
      std::ranges::replace(shape, OD_UNKNOWN, batch());
      return zeros(shape, dtype);
    }
    if (Tensor rate = can_guess ? rate_for(port, shape, rate_) : Tensor()) return rate;
    fail(OD_INVALID_ARGUMENT, "the model needs an --input for ", port_words(port));
  }

  Value examples() const {
    Value all = Value::map();
    for (const Input& input : others_) all.push_back(named(input.port->name, input.runs[0]));
    for (const Input& signal : signals_)
      all.push_back(named(signal.port->name, silence(signal, share(signal, arguments_.frames))));
    return all;
  }

  static Tensor silence(const Input& signal, int64_t frames) {
    Shape shape = signal.runs[0].shape();
    shape[signal.time_axis.value()] = frames;
    return zeros(shape, signal.runs[0].dtype());
  }

  void pad_signals(int64_t frames) {
    if (frames == length()) return;
    for (Input& signal : signals_) {
      const Tensor tail = silence(signal, share(signal, frames) - signal.frames);
      for (Tensor& whole : signal.runs) whole = concat({whole, tail}, signal.time_axis.value());
    }
  }

  std::vector<Value> chunks(int64_t begin, int64_t end) const {
    std::vector<Value> all(run_count_, Value::tuple({}));
    for (size_t run = 0; run < run_count_; ++run) {
      for (const Input& signal : signals_)
        all[run].push_back(slice(signal.of_run(run), signal.time_axis.value(),
                                 {share(signal, begin), share(signal, end)}));
    }
    return all;
  }

  void write(OutputDir& folder, const std::string& name, const Tensor& tensor, Value extra = {}) {
    Value output = describe({name}, tensor);
    output.push_back(named("file", folder.add(name, ".npy", npy::encode(tensor)).string()));
    if (!extra.is_none()) output.push_back(std::move(extra));
    written_.push_back(std::move(output));
  }

  static Tensor joined(const std::vector<Tensor>& runs) {
    return runs.size() > 1 ? stack(runs, 0) : runs[0];
  }

  // With history that the stream keeps beside it, the model's own state is not among its keys.
  void write_state(OutputDir& folder, const Value& pair, const std::vector<Value>& states) {
    std::vector<Tensor> runs;
    for (const Value& state : states) {
      if (const Value* own = state.find("state." + pair.key())) runs.push_back(own->tensor());
    }
    if (!runs.empty()) write(folder, pair.string(), joined(runs));
  }

  // Zero for an output that is no sound.
  int rate_of(int64_t frames, int64_t period) const {
    constexpr int64_t kLowestRate = 4000;
    if (rate_ == 0) return frames >= period ? arguments_.rate : 0;
    const int64_t rate =
        std::llround(1.0 * rate_ * static_cast<double>(frames) / static_cast<double>(period));
    return (frames >= period || rate >= kLowestRate) && rate <= INT32_MAX ? static_cast<int>(rate)
                                                                          : 0;
  }

  void write_signal(OutputDir& folder, const Value& report, size_t index,
                    const std::vector<std::vector<Value>>& results, int64_t padding) {
    const Value& port = report["outputs"][index];
    const int64_t frames = port["frames"].integer();
    const int64_t period = report["period"].integer();
    const auto axis = static_cast<int>(port["time_axis"].integer());
    std::vector<Tensor> runs;
    for (const std::vector<Value>& pushes : results) {
      std::vector<Tensor> pieces(pushes.size());
      std::ranges::transform(pushes, pieces.begin(), [&](const Value& result) {
        return (result.is_tensor() ? result : result[index]).tensor();
      });
      const Tensor whole = concat(pieces, axis);
      const int64_t kept = std::max<int64_t>(whole.extent(axis) - padding * frames / period, 0);
      runs.push_back(slice(whole, axis, {0, kept}));
    }
    const Tensor whole = joined(runs);
    const int rate = rate_of(frames, period);
    Value sound;
    if (rate != 0 && is_float(whole.dtype()) &&
        -element_count(port["shape"].ints()) <= kMostChannels) {
      const std::string bytes = encode_wav(sound_of(whole, axis + (runs.size() > 1 ? 1 : 0), rate));
      sound = named("sound", folder.add(port["name"].string(), ".wav", bytes).string());
    }
    write(folder, port["name"].string(), whole, std::move(sound));
  }

  const Arguments& arguments_;
  Model model_;
  Value state_;
  Value axes_;
  std::vector<Input> signals_;
  std::vector<Input> others_;  // constants, and the first state
  size_t run_count_ = 1;
  int rate_ = 0;  // of the first signal, if it is a sound
  std::optional<SoundFile> first_sound_;
  Value written_ = Value::list();
};

}  // namespace

Value stream_report(const Runtime& /*runtime*/, const Arguments& arguments) {
  if (arguments.output_dir.empty()) throw UsageError("--output-dir is empty");
  if (arguments.device != "cpu") throw UsageError("a stream runs only on the CPU");
  return StreamJob(arguments).run();
}

void print_stream(const Value& report) {
  for (const Value& output : report["outputs"].items()) {
    const Value* sound = output.find("sound");
    print_line(text(tensor_words(output), " -> ", output["file"].string(),
                    sound != nullptr ? ", " + sound->string() : ""));
  }
  print_line(text(report["pushes"].integer(), " pushes, after which ", report["delay"].integer(),
                  " frames were held back"));
}

}  // namespace opdock::cli
