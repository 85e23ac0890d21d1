// One push of a stream on one thread, from a folder with model.onnx, inputs/ and expected/.
#include <cmath>
#include <sstream>

#include "bench/bench.hpp"
#include "bench/data.hpp"
#include "cli/npy.hpp"
#include "opdock/stream.hpp"

namespace opdock::bench {
namespace {

constexpr int64_t kPushes = 5000;

struct Job {
  std::string folder;
  int64_t axis;
  int64_t frames;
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

 private:
  Tensor read(const char* kind, const Port& port) const {
    return npy::read(text(job_.folder, '/', kind, '/', port.name, ".npy"));
  }

  Tensor chunk(int64_t index) const {
    return slice_axis(signal_, job_.axis, index * job_.frames, (index + 1) * job_.frames);
  }

  Value examples(const Block& model) const {
    std::vector<Value> all;
    for (const Port& port : model.inputs())
      all.push_back(named(port.name, all.empty() ? chunk(0) : read("inputs", port)));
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
    const int64_t count = std::ssize(chunks_) * room_ - lead;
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

}  // namespace

void add_benchmarks(Bench& bench) {
  const Job job{bench.text_parameter("model", "guitar-tcn"), bench.parameter("axis", {2})[0],
                bench.parameter("frames", {64})[0], state_of(bench.text_parameter("state", ""))};
  bench.text_parameter("form", "");  // the peers'; ours is always the published one
  bench.runtime.set_threads(1);
  const auto prepare = [job] {
    const auto player = std::make_shared<Player>(job, load(job.folder + "/model.onnx"));
    return Trial{.step = [player] { player->push(); }, .is_timed_singly = true};
  };
  bench.add("opdock", prepare, bench.parameter("pushes", {kPushes})[0]);
}

}  // namespace opdock::bench
