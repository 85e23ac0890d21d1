#include "fuzz/target.hpp"
#include "opdock/stream.hpp"

namespace opdock::fuzz {
namespace {

// Its rings have padding, and run at three rates.
Value resample(const Block& self, const Value& arguments) {
  const Tensor x = arguments[0].tensor();
  const Tensor w = self.parameter("w");
  const Tensor down = tanh(conv(x, w, {}, {.stride = {2}, .padding = {1}}));
  const Tensor pooled = max_pool(down, 3, {.stride = {1}, .padding = {1}});
  return conv_transpose(pooled, w, {}, {.stride = {2}, .padding = {1}}) + x;
}

// It gives nothing until it has seen many frames.
Value dilate(const Block& self, const Value& arguments) {
  const Tensor w = self.parameter("w");
  return conv(relu(conv(arguments[0].tensor(), w, {}, {.dilation = {3}})), w);
}

// Its state is a delay line, which becomes a ring, and a sum, which stays a cell.
Value remember(const Block& self, const Value& arguments) {
  const Tensor x = arguments[0].tensor();
  const Tensor line = concat({arguments[1].tensor(), x}, 2);
  const Tensor total = arguments[2].tensor() + sum(x, 2, true);
  return Value::tuple({conv(line, self.parameter("w")), slice_axis(line, 2, -3), total});
}

class StateTarget : public Target {
 public:
  StateTarget() : Target("state.safetensors", {"reference"}) {
    add(resample, chunk_, {});
    add(dilate, chunk_, {});
    add(remember, Value::tuple({chunk_, zeros({1, 2, 3}), zeros({1, 2, 1})}),
        Value::map({named("1", "1"), named("2", "2")}));
  }

  std::vector<std::string> seeds() override {
    std::vector<std::string> files;
    for (Stream stream : streams_) {
      for (int step = 0; step < 6; ++step) {
        if (step == 5) stream.prime();
        stream.save(folder_ / "seed");
        files.push_back(contents_of(folder_ / "seed"));
        stream(chunk_);
      }
    }
    return files;
  }

 private:
  void add(const Block::Forward& forward, const Value& examples, const Value& state) {
    const Block block = Block::define("Net", forward);
    block.set_parameter("w", test::random({2, 2, 4}, 1));
    streams_.emplace_back(block, examples,
                          StreamOptions{.time_axis = 2, .state = state, .real_time = false});
  }

  void use(const std::string& path) override {
    const Value state = load_tensors(path);
    bool fits = false;
    for (const Stream& fresh : streams_) {
      Stream stream = fresh;
      if (!succeeds([&] { stream.set_state(state); })) {
        expect(are_same(stream.state(), fresh.state()), "a refused state changes nothing");
        continue;
      }
      fits = true;
      Stream twin = fresh;
      expect(succeeds([&] {
               twin.set_state(stream.state());
               expect(twin.delay() == stream.delay(), "a state that is handed on keeps its delay");
               expect(are_same(stream(chunk_).tensor(), twin(chunk_).tensor()),
                      "a state that is handed on gives the same frames");
               stream.flush();
             }),
             "a stream goes on from any state that it takes");
    }
    if (!fits) fail(OD_INVALID_ARGUMENT, "it is the state of none of the streams");
  }

  Tensor chunk_ = test::random({1, 2, 4}, 2);
  std::vector<Stream> streams_;
};

}  // namespace

std::unique_ptr<Target> make_state_target() { return std::make_unique<StateTarget>(); }

}  // namespace opdock::fuzz
