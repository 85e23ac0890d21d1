// opdock run
#include "cli/inputs.hpp"
#include "cli/npy.hpp"
#include "cli/output_dir.hpp"
#include "cli/wav.hpp"
#include "cli/words.hpp"
#include "opdock/cpp/movement.hpp"

namespace opdock::cli {
namespace {

std::string encode_output(const Port& port, const Tensor& tensor) {
  try {
    return npy::encode(tensor);
  } catch (const Error& error) {
    fail(error.code(), "output \"", port.name, "\": ", error.what());
  }
}

// The inputs that are sounds, or their rate. A mono model runs once for each channel.
class SoundInputs {
 public:
  SoundInputs(const Model& model, const Arguments& arguments)
      : rate_(arguments.rate), runs_(model.inputs().size()) {
    const std::vector<Port>& ports = model.inputs();
    const std::vector<std::optional<std::string>> files = model.match(arguments.inputs);
    for (size_t i = 0; i < ports.size(); ++i) {
      if (const std::optional<std::string>& file = files[i]; file && is_wav(*file))
        runs_[i] = read(ports[i], *file, arguments);
    }
    for (size_t i = 0; i < ports.size(); ++i) {
      if (const std::optional<Shape>& shape = ports[i].shape; shape && !files[i])
        runs_[i] = {rate_for(ports[i], *shape, rate_)};
    }
  }

  size_t run_count() const { return run_count_; }
  // Null for the other inputs.
  std::vector<Tensor> of_run(size_t run) const {
    std::vector<Tensor> tensors;
    for (const std::vector<Tensor>& own : runs_)
      tensors.push_back(own.empty() ? Tensor() : own[own.size() > 1 ? run : 0]);
    return tensors;
  }

  // An output is a sound if it has an axis as long as the first input's; without any, if --rate is
  // given.
  std::optional<Sound> sound_in(const Tensor& output) const {
    constexpr int64_t kLeastFrames = 1024;
    const Shape shape = output.shape();
    const auto time =
        frames_ > 0 ? std::ranges::find(shape, frames_) : std::ranges::max_element(shape);
    if (rate_ == 0 || time == shape.end() || (frames_ == 0 && *time < kLeastFrames) ||
        !is_float(output.dtype()) || output.elements() == 0 ||
        output.elements() / *time > kMostChannels) {
      return std::nullopt;
    }
    return sound_of(output, static_cast<int>(time - shape.begin()), rate_);
  }

 private:
  static int time_axis_of(const Port& port, std::optional<int64_t> given) {
    const Shape shape = port.shape.value_or(Shape());
    const int64_t rank = std::ssize(shape);
    const auto open = std::find(shape.rbegin(), shape.rend(), OD_UNKNOWN);
    const bool is_open = open != shape.rend() && (rank == 1 || open + 1 != shape.rend());
    const int64_t axis = given.value_or(is_open ? shape.rend() - open - 1 : -1);
    if (axis < -rank || axis >= rank)
      fail(OD_OUT_OF_RANGE, "the input ", port_words(port), " has no time axis ", axis);
    return static_cast<int>(axis < 0 ? axis + rank : axis);
  }

  std::vector<Tensor> read(const Port& port, const std::string& path, const Arguments& arguments) {
    Sound sound = read_wav(path);
    try {
      if (arguments.rate != 0) sound = resampled(sound, arguments.rate);
      if (rate_ != 0 && sound.rate != rate_) {
        fail(OD_INVALID_ARGUMENT, "it has a sample rate of ", sound.rate, " Hz, but another has ",
             rate_, " Hz; give the model's with --rate");
      }
      std::vector<Tensor> runs = tensors_for(sound, port, time_axis_of(port, arguments.time_axis));
      if (runs.size() > 1 && run_count_ > 1 && runs.size() != run_count_)
        fail(OD_INVALID_ARGUMENT, "it has ", runs.size(), " channels, but another has ",
             run_count_);
      run_count_ = std::max(run_count_, runs.size());
      rate_ = sound.rate;
      if (frames_ == 0) frames_ = sound.frames();
      return runs;
    } catch (const Error& error) {
      fail(error.code(), path, ": ", error.what());
    }
  }

  int rate_;
  int64_t frames_ = 0;
  size_t run_count_ = 1;
  std::vector<std::vector<Tensor>> runs_;  // of each input
};

}  // namespace

Value run_report(const Runtime& runtime, const Arguments& arguments) {
  if (arguments.output_dir.empty()) throw UsageError("--output-dir is empty");
  const Model model(arguments.model);
  const SoundInputs sounds(model, arguments);
  std::vector<std::vector<Tensor>> runs(model.outputs().size());
  for (size_t run = 0; run < sounds.run_count(); ++run) {
    for (size_t i = 0;
         Tensor & result : model(make_inputs(model, arguments, Filling::kNone, sounds.of_run(run))))
      runs[i++].push_back(std::move(result));
  }
  // Before the results are read, which may copy them but is no part of the model.
  const Value counters = runtime.counters();
  OutputDir folder(arguments.output_dir);
  Value outputs = Value::list();
  for (size_t i = 0; i < runs.size(); ++i) {
    const Port& port = model.outputs()[i];
    const Tensor result = runs[i].size() == 1 ? runs[i][0] : stack(runs[i]);
    Value output = describe(port, result);
    output.push_back(
        named("file", folder.add(port.name, ".npy", encode_output(port, result)).string()));
    if (const std::optional<Sound> sound = sounds.sound_in(result))
      output.push_back(named("sound", folder.add(port.name, ".wav", encode_wav(*sound)).string()));
    outputs.push_back(std::move(output));
  }
  folder.commit();
  return Value::map({named("outputs", outputs), named("counters", counters)});
}

void print_run(const Value& report) {
  for (const Value& output : report["outputs"].items()) {
    const Value* sound = output.find("sound");
    print_line(text(tensor_words(output), " -> ", output["file"].string(),
                    sound != nullptr ? ", " + sound->string() : ""));
  }
}

}  // namespace opdock::cli
