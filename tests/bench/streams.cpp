// Pushes of streams, from a folder with model.onnx, inputs/ and expected/.
#include <cmath>
#include <sstream>

#include "bench/bench.hpp"
#include "bench/data.hpp"
#include "bench/floors.hpp"
#include "cli/npy.hpp"
#include "opdock/stream.hpp"

namespace opdock::bench {
namespace {

constexpr int64_t kPushes = 5000;

struct Job {
  std::string folder;
  int64_t axis;
  int64_t frames;
  int64_t largest;
  Value state;
};

// From "IN:OUT,IN:OUT".
Value state_of(const std::string& pairs) {
  Value state = pairs.empty() ? Value() : Value::map();
  std::istringstream rest(pairs);
  for (std::string in, out; std::getline(rest, in, ':') && std::getline(rest, out, ',');)
    state.push_back(named(in, out));
  return state;
}

// Pushes a recording round and round, as a host would: from its own buffers into its own.
class Player {
 public:
  Player(const Job& job, const Block& model)
      : job_(job),
        signal_(read("inputs", model.inputs()[0])),
        stream_(model, examples(model), {job.axis, job.state}) {
    for (int64_t i = 0; i < signal_.shape()[job.axis] / job.frames; ++i)
      chunks_.push_back(chunk(i).to_vector<float>());
    const Value output = stream_.report()["outputs"][0];
    room_ = output["most_frames"].integer();
    shape_ = output["shape"].ints();
    shape_[job.axis] = room_;
    result_.resize(element_count(shape_));
    if (job.state.is_none() && stream_.latency() > 0) stream_.prime();
    check(read("expected", model.outputs()[0]));
  }

  int64_t push() {
    if (next_ == chunks_.size()) next_ = 0;
    return stream_.push(chunks_[next_++].data(), job_.frames, result_.data(), room_);
  }
  const Stream& stream() const { return stream_; }
  Tensor chunk(int64_t index) const {
    return slice_axis(signal_, job_.axis, index * job_.frames, (index + 1) * job_.frames);
  }

 private:
  Tensor read(const char* kind, const Port& port) const {
    return npy::read(text(job_.folder, '/', kind, '/', port.name, ".npy"));
  }

  Value examples(const Block& model) const {
    std::vector<Value> all;
    for (const Port& port : model.inputs())
      all.push_back(named(port.name, all.empty() ? slice_axis(signal_, job_.axis, 0, job_.largest)
                                                 : read("inputs", port)));
    return Value::map(all);
  }

  void check(const Tensor& expected) {
    std::vector<Tensor> pieces;
    for (size_t i = 0; i < chunks_.size(); ++i) {
      shape_[job_.axis] = push();
      pieces.push_back(array(DType::kFloat32, shape_, result_.data()));
    }
    // A stateless model has no answer for the frames that still hear the silence.
    const int64_t lead =
        job_.state.is_none() ? signal_.shape()[job_.axis] - expected.shape()[job_.axis] : 0;
    const int64_t count = concat(pieces, job_.axis).extent(static_cast<int>(job_.axis)) - lead;
    float largest = 0;
    for (const float value : expected.to_vector<float>())
      largest = std::max(largest, std::abs(value));
    verify(slice_axis(concat(pieces, job_.axis), job_.axis, lead, {}),
           slice_axis(expected, job_.axis, 0, count), 1e-4 * largest);
  }

  Job job_;
  Tensor signal_;
  Stream stream_;
  std::vector<std::vector<float>> chunks_;
  size_t next_ = 0;
  std::vector<float> result_;
  Shape shape_;
  int64_t room_ = 0;
};

Trial pushes(const Job& job) {
  const auto player = std::make_shared<Player>(job, load(job.folder + "/model.onnx"));
  return {.step = [player] { player->push(); }, .is_timed_singly = true};
}

Trial crowd(const Job& job, bool is_together) {
  constexpr int kCallers = 200;
  const Player player(job, load(job.folder + "/model.onnx"));
  const auto streams = std::make_shared<std::vector<Stream>>(kCallers, player.stream());
  const std::vector<Value> chunks(kCallers, copy(player.chunk(1)));
  std::vector<Stream> twins = *streams;
  verify(push_many(twins, chunks)[kCallers - 1].tensor(),
         Stream(player.stream())(chunks[0]).tensor(), 1e-4);
  return {[=] {
    if (is_together) push_many(*streams, chunks);
    for (size_t i = 0; !is_together && i < chunks.size(); ++i) (*streams)[i](chunks[i]);
  }};
}

// From the file on. While no stream of it lives, each is a first one.
Trial creation(const Job& job, bool is_first) {
  const auto make = [=, factor = std::make_shared<double>(1)] {
    const Block model = load(job.folder + "/model.onnx");
    const Value weight = model.parameters()[size_t{0}];
    model.set_parameter(weight.key(), weight.tensor() * (*factor += 1e-3));
    return Stream(model, zeros({1, 1, job.frames}), {job.axis});
  };
  return {[make, kept = is_first ? std::nullopt : std::optional(make())] { make(); }};
}

// An LSTM and a dense head on single samples, as amplifier models have them.
Trial recurrent_cell(int64_t cells, int64_t frames) {
  const auto weight = [](const Shape& shape) { return Noise{shape, shape.size(), 0.25F}.tensor(); };
  const std::vector<Tensor> own{weight({4 * cells, 1}), weight({4 * cells, cells}),
                                weight({4 * cells}), weight({1, cells}), weight({cells, 1})};
  const Block block = Block::define("Cell", [=](const Block& /*self*/, const Value& arguments) {
    const Tensor x = arguments[0].tensor();
    return matmul(call_many("lstm", 3, {x, own[0], own[1], own[2], own[2], own[3], own[3]})[0],
                  own[4]);
  });
  const Tensor x = Noise{{frames, 1, 1}}.tensor();
  const auto stream = std::make_shared<Stream>(block, x, StreamOptions{0});
  verify((*stream)(x).tensor(), block(x).tensor(), 1e-5);
  const auto output = std::make_shared<std::vector<float>>(frames);
  return {.step =
              [=, input = x.to_vector<float>()] {
                stream->push(input.data(), frames, output->data(), frames);
              },
          .is_timed_singly = true};
}

}  // namespace

void add_benchmarks(Bench& bench) {
  const int64_t frames = bench.parameter("frames", {64})[0];
  const Job job{bench.text_parameter("model", "guitar-tcn"), bench.parameter("axis", {2})[0],
                frames, bench.parameter("largest", {frames})[0],
                state_of(bench.text_parameter("state", ""))};
  bench.text_parameter("form", "");  // the peers'; ours is always the published one
  const int64_t count = bench.parameter("pushes", {kPushes})[0];
  const Runtime& runtime = bench.runtime;
  runtime.set_threads(1);
  Job full = job;
  full.frames = job.largest;
  bench.add(
      "opdock", [=] { return pushes(job); }, count);
  bench.add(
      "the largest push", [=] { return pushes(full); }, count);
  bench.add(
      "cell", [=] { return recurrent_cell(24, frames); }, count);
  add_arithmetic_floor(bench, "peak FMA", frames * bench.parameter("multiply_adds", {1})[0], 1);
  bench.add(
      "the first stream", [=] { return creation(job, true); }, 3);
  bench.add("other weights", [=] { return creation(job, false); });
  bench.add("single pushes", [=] { return crowd(job, false); });
  bench.add("together", [=] { return crowd(job, true); });
  bench.add("on two threads", [=, &runtime] {
    runtime.set_threads(kThreads);
    return crowd(job, true);
  });
}

}  // namespace opdock::bench
