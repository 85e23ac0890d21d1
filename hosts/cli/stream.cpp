// opdock stream
#include "opdock/stream.hpp"

#include <charconv>
#include <cmath>

#include "cli/commands.hpp"
#include "cli/model.hpp"
#include "cli/npy.hpp"
#include "cli/output_dir.hpp"
#include "cli/wav.hpp"
#include "cli/words.hpp"
#include "opdock/cpp/half.hpp"

namespace opdock::cli {
namespace {

constexpr int64_t kMostChannels = 8;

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

void check_range(const Sound& sound, const Port& port, const std::string& path) {
  if (!port.dtype || size_of(*port.dtype) != 2) return;
  for (const float sample : sound.samples) {
    const float narrow = port.dtype == DType::kFloat16 ? from_float16(to_float16(sample))
                                                       : from_bfloat16(to_bfloat16(sample));
    if (std::isinf(narrow) && !std::isinf(sample))
      fail(OD_INVALID_ARGUMENT, path, ": it has a sample of ", sample, ", which ", port_words(port),
           " cannot hold");
  }
}

// The channels go to the last axis that can take them.
Tensor from_sound(const Sound& sound, const Port& port, const Value* time_axis,
                  const std::string& path) {
  if (time_axis == nullptr || !port.shape)
    fail(OD_INVALID_ARGUMENT, path, ": a sound needs an input with a time axis, not ",
         port_words(port));
  if (port.dtype && !is_float(*port.dtype))
    fail(OD_WRONG_TYPE, path, ": a sound gives floats from -1 to 1, not ", port_words(port));
  check_range(sound, port, path);
  Shape shape = *port.shape;
  const int axis = resolved(time_axis->integer(), port, shape.size());
  shape.erase(shape.begin() + axis);
  const auto open = std::find(shape.rbegin(), shape.rend(), OD_UNKNOWN);
  if (open != shape.rend() && std::ranges::count(shape, sound.channels) == 0)
    *open = sound.channels;
  std::ranges::replace(shape, OD_UNKNOWN, 1);
  if (element_count(shape) != sound.channels)
    fail(OD_INVALID_ARGUMENT, path, ": it has ", sound.channels, " channels, which do not fit ",
         port_words(port));
  shape.insert(shape.begin(), std::ssize(sound.samples) / sound.channels);
  Shape order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin(), order.begin() + 1, order.begin() + axis + 1);
  const Tensor samples = array(DType::kFloat32, shape, sound.samples.data());
  return cast(transpose(samples, order), port.dtype.value_or(DType::kFloat32));
}

Sound to_sound(const Tensor& signal, int axis, int channels, int rate) {
  Shape order(signal.rank());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin(), order.begin() + axis, order.begin() + axis + 1);
  return {rate, channels, cast(transpose(signal, order), DType::kFloat32).to_vector<float>()};
}

class StreamJob {
 public:
  explicit StreamJob(const Arguments& arguments)
      : arguments_(arguments),
        model_(arguments.model),
        state_(parse_state(arguments.states)),
        axes_(parse_time_axes(arguments.time_axes, model_, state_)) {
    const std::vector<std::optional<std::string>> files = model_.match(arguments.inputs);
    for (size_t i = 0; i < files.size(); ++i) read(model_.inputs()[i], files[i]);
    if (signals_.empty()) fail(OD_INVALID_ARGUMENT, "--time-axis names no input");
  }

  Value run() {
    Value examples = constants_;
    for (const Signal& signal : signals_) {
      Shape shape = signal.whole.shape();
      shape[signal.axis] = share(signal, arguments_.frames);
      examples.push_back(named(signal.name, zeros(shape, signal.whole.dtype())));
    }
    Stream stream(model_.block(), examples, {axes_, state_, !arguments_.waives_real_time});
    const Value report = stream.report();
    if (const int64_t granule = report["granule"].integer(); length() % granule != 0) {
      fail(OD_INVALID_ARGUMENT, "input \"", signals_[0].name, "\" has ", length(),
           " frames, but the model takes a whole multiple of ", granule);
    }
    if (arguments_.primes) stream.prime();

    std::vector<std::vector<Tensor>> pieces(report["outputs"].items().size());
    const auto keep = [&](const Value& result) {
      for (size_t i = 0; i < pieces.size(); ++i)
        pieces[i].push_back((result.is_tensor() ? result : result[i]).tensor());
    };
    for (int64_t first = 0; first < length(); first += arguments_.frames)
      keep(stream.call(chunks_from(first)));
    const int64_t delay = stream.delay();
    const Value last = stream.state();
    keep(stream.flush());

    OutputDir folder(arguments_.output_dir);
    for (size_t i = 0; i < pieces.size(); ++i) write_signal(folder, report, i, pieces[i]);
    for (const Value& pair : state_.items())
      write(folder, pair.string(), last["state." + pair.key()].tensor());
    folder.commit();
    return Value::map({named("outputs", written_),
                       named("pushes", ceil_div(length(), arguments_.frames)),
                       named("delay", delay), named("stream", report)});
  }

 private:
  struct Signal {
    std::string name;
    Tensor whole;
    int axis;
  };
  struct SoundFile {
    std::string path;
    int rate;
    int64_t frames;
  };

  int64_t length() const { return signals_[0].whole.extent(signals_[0].axis); }
  int64_t share(const Signal& signal, int64_t frames) const {
    const int64_t own = signal.whole.extent(signal.axis);
    if (checked_product(frames, own) % length() != 0) {
      fail(OD_INVALID_ARGUMENT, "input \"", signal.name, "\" has ", own, " frames and \"",
           signals_[0].name, "\" has ", length(), ", so ", frames,
           " of those have no whole share of it; is one cut short, or --frames wrong?");
    }
    return frames * own / length();
  }

  // Nothing is resampled, so sounds are in step only frame by frame.
  void check_against_first(const Sound& sound, const std::string& path) {
    const int64_t frames = std::ssize(sound.samples) / sound.channels;
    if (!first_sound_) first_sound_ = {path, sound.rate, frames};
    if (sound.rate != first_sound_->rate) {
      fail(OD_INVALID_ARGUMENT, path, " has a sample rate of ", sound.rate, " Hz, but ",
           first_sound_->path, " of ", first_sound_->rate,
           " Hz; resample one, or give it as .npy if the model takes both rates");
    }
    if (frames != first_sound_->frames) {
      fail(OD_INVALID_ARGUMENT, path, " has ", frames, " frames, but ", first_sound_->path, " has ",
           first_sound_->frames, "; cut or pad one to the other's length");
    }
  }

  void read(const Port& port, const std::optional<std::string>& file) {
    const Value* axis = axes_.find(port.name);
    Tensor tensor;
    if (file && is_wav(*file)) {
      const Sound sound = read_wav(*file);
      check_against_first(sound, *file);
      if (signals_.empty()) rate_ = sound.rate;
      tensor = from_sound(sound, port, axis, *file);
    } else if (file) {
      tensor = npy::read(*file);
      // The shape is for the stream to check: along time it is not that of one call.
      if (port.dtype && port.dtype != tensor.dtype())
        check_fits(port, tensor.dtype(), tensor.shape(), *file);
    } else if (state_.find(port.name) && port.shape &&
               std::ranges::count(*port.shape, OD_UNKNOWN) == 0) {
      tensor = zeros(*port.shape, port.dtype.value_or(DType::kFloat32));
    } else {
      fail(OD_INVALID_ARGUMENT, "the model needs an --input for ", port_words(port));
    }
    if (axis == nullptr) return constants_.push_back(named(port.name, tensor));
    signals_.push_back({port.name, tensor, resolved(axis->integer(), port, tensor.rank())});
    if (tensor.elements() == 0) fail(OD_INVALID_ARGUMENT, "input \"", port.name, "\" is empty");
  }

  std::vector<Value> chunks_from(int64_t first) const {
    std::vector<Value> chunks;
    const int64_t end = std::min(first + arguments_.frames, length());
    for (const Signal& signal : signals_)
      chunks.emplace_back(
          slice(signal.whole, signal.axis, {share(signal, first), share(signal, end)}));
    return chunks;
  }

  void write(OutputDir& folder, const std::string& name, const Tensor& tensor, Value extra = {}) {
    Value output = describe({name}, tensor);
    output.push_back(named("file", folder.add(name, ".npy", npy::encode(tensor)).string()));
    if (!extra.is_none()) output.push_back(std::move(extra));
    written_.push_back(std::move(output));
  }

  // What has a frame for each sample of a sound, and few enough channels, is a sound too.
  void write_signal(OutputDir& folder, const Value& report, size_t index,
                    const std::vector<Tensor>& pieces) {
    const Value& port = report["outputs"][index];
    const auto axis = static_cast<int>(port["time_axis"].integer());
    const Tensor whole = concat(pieces, axis);
    Shape frame = whole.shape();
    frame[axis] = 1;
    const int64_t channels = element_count(frame);
    Value sound;
    if (rate_ != 0 && port["frames"].integer() == report["period"].integer() &&
        is_float(whole.dtype()) && channels <= kMostChannels) {
      const std::string bytes =
          encode_wav(to_sound(whole, axis, static_cast<int>(channels), rate_));
      sound = named("sound", folder.add(port["name"].string(), ".wav", bytes).string());
    }
    write(folder, port["name"].string(), whole, std::move(sound));
  }

  const Arguments& arguments_;
  Model model_;
  Value state_;
  Value axes_;
  std::vector<Signal> signals_;
  Value constants_ = Value::map();  // and the first state
  int rate_ = 0;                    // of the first signal, if it is a sound
  std::optional<SoundFile> first_sound_;
  Value written_ = Value::list();
};

}  // namespace

Value stream_report(const Runtime& /*runtime*/, const Arguments& arguments) {
  if (arguments.output_dir.empty()) throw UsageError("--output-dir is empty");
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
