// Whichever allocation or callback fails, an error names the cause or the result is right, nothing
// leaks, and the same objects then give the right result.
#include <unistd.h>

#include <filesystem>

#include "faults/trial.hpp"
#include "onnx/writer.hpp"
#include "opdock/data.hpp"
#include "opdock/nn.hpp"
#include "opdock/stream.hpp"
#include "opdock/train.hpp"

namespace opdock::test {
namespace {

// For the test's own callbacks.
void may_fail() {
  if (callback_fails()) fail(OD_FAILED, kInjected);
}

class Faults : public ::testing::TestWithParam<Fault> {
 protected:
  Faults() {
    for (const char* name : {"reference", "simd", "onednn", "nn", "onnx"}) {
      const std::string path = text(BUNDLED_PLUGINS "/", name, ".so");
      if (std::filesystem::exists(path)) session.runtime.add_plugin(fallible_plugin(path.c_str()));
    }
    session.runtime.add_plugin(fallible_plugin(TEST_PLUGINS "/late.so"));
    session.runtime.add_plugin(fallible_plugin(TEST_PLUGINS "/acme.so"));
  }

  // To save time, allocations whose innermost `depth` callers are the same count as one, unless
  // OPDOCK_ALL_FAULTS is set.
  void fail_each(const std::function<Results(Trial&)>& scenario, int depth = 8) {
    Trial trial(GetParam());
    Results found;
    const auto run = [&] {
      {
        const Context fresh(session.runtime);
        found = scenario(trial);
      }
      unwatch();
      // Only another policy makes it forget its choices, and the warnings that it has given.
      session.runtime.configure_text(policy + '\n' + pinned("cos", "reference"));
      session.runtime.configure_text(policy);
      session.runtime.trim();
      session.warnings = std::vector<std::string>();
    };
    session.runtime.configure_text(policy);
    plan_fault(GetParam(), -1);
    run();
    const Results expected = found;
    start_census(GetParam(), GetParam() == Fault::kExhaustion ? 3 : depth);
    run();
    const bool takes_all = getenv("OPDOCK_ALL_FAULTS") != nullptr;
    std::vector<int64_t> events =
        finish_census(takes_all || GetParam() == Fault::kCallback ? INT32_MAX : 1);
    if (const size_t count = events.size(); !takes_all && count > MOST_FAULTS) {
      for (size_t i = 0; i < MOST_FAULTS; ++i) events[i] = events[i * count / MOST_FAULTS];
      events.resize(MOST_FAULTS);
    }
    const int64_t live = live_allocations();
    const int64_t files = open_files();
    for (const int64_t event : events) {
      plan_fault(GetParam(), event);
      ASSERT_NO_THROW(run()) << "at event " << event;
      ASSERT_FALSE(HasFailure()) << "at event " << event;
      ASSERT_EQ(live_allocations(), live) << "at event " << event;
      ASSERT_EQ(found, expected) << "at event " << event;
    }
    EXPECT_EQ(open_files(), files);
    EXPECT_GT(2 * trial.errors, std::ssize(events)) << "most faults must be felt";
    for (const auto& file : std::filesystem::directory_iterator(folder.path()))
      EXPECT_NE(file.path().filename().string()[0], '.') << file.path() << " was left behind";
    RecordProperty("faults", static_cast<int>(events.size()));
  }

  static int64_t open_files() {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  }

  Session session{"", OD_RUNTIME_NO_BUNDLED_PLUGINS};
  std::string policy = "[dispatch]\nthreads = 1\n";
  TempDir folder;
  const Tensor images = random({2, 8, 4, 4}, 1);
};

TEST_P(Faults, CreatingAndConfiguringARuntime) {
  const std::string file = folder.write("policy.toml", R"(
    plugins = {paths = [")" TEST_PLUGINS R"(/late.so"], disable = ["cuda", "mpi", "onednn", "simd"]}
    dispatch = {fallback = "allow", threads = 1}
    [[rule]]
    op = "conv"
    shape = "1x8x*"
    layout = "nCw8c"
    backend = "reference")");
  const od_plugin_def acme = fallible_plugin(TEST_PLUGINS "/acme.so");
  fail_each(
      [&](Trial& trial) {
        std::optional<Runtime> runtime;
        Value plugins;
        trial.step([&] {
          runtime.emplace(RuntimeOptions{.policy_file = file, .flags = OD_RUNTIME_NO_ENVIRONMENT});
        });
        // A plugin that found no memory was skipped, and gets another chance now.
        trial.step([&] { runtime->set_threads(1); });
        trial.step([&] { runtime->add_plugin(acme); });
        trial.step([&] {
          for (const char* topic : {"operators", "devices", "machine", "world", "counters"})
            runtime->report(topic);
          plugins = runtime->report("plugins");
        });
        const auto is_loaded = [](const Value& plugin) {
          return plugin["status"].string() == "loaded";
        };
        const Context context(*runtime);
        return trial.results({scalar(std::ranges::count_if(plugins.items(), is_loaded))});
      },
      4);
}

TEST_P(Faults, EagerCalls) {
  const Tensor weight = random({8, 8, 3, 3}, 2);
  const Tensor large = random({40, 40}, 3);
  fail_each([&](Trial& trial) {
    std::vector<Tensor> y(6);
    trial.step([&] { y[0] = relu(conv(images.to_layout("nChw8c"), copy(weight))); });
    trial.step([&] { y[1] = softmax(matmul(transpose(large), large)); });
    trial.step([&] { y[2] = sum(stack({images, images + 1}), {0, 2}); });
    trial.step([&] { y[3] = call("nonzero", {cast(images, DType::kFloat16) > 0.5}); });
    trial.step([&] {
      y[4] = call("acme.rms_norm", {large, slice(reshape(large, -1), 0, {0, 40})});
    });
    trial.step([&] { y[5] = call("acme.rms_norm", {cast(images, DType::kFloat64), ones(4)}); });
    trial.step([&] { y[1] += 1; });
    return trial.results(y);
  });
}

TEST_P(Faults, Appending) {
  fail_each([&](Trial& trial) {
    Tensor ring = random({4, 300}, 1);
    const Tensor first = ring;
    for (int i = 0; i < 4; ++i)
      trial.step([&] { ring = slice(concat({ring, slice(ring, 1, {0, 100}) + 1}, 1), 1, {-300}); });
    return trial.results({first, ring});
  });
}

TEST_P(Faults, MemoryOfTheHosts) {
  fail_each([&](Trial& trial) {
    std::array<float, 4> memory{1, 2, 3, 4};
    std::vector<Tensor> y(3);
    trial.step([&] { y[0] = wrap(Desc(DType::kFloat32, Shape{4}), memory.data()); });
    trial.step([&] { y[1] = (y[0] + 1).to_device("cpu_shared"); });
    Tensor::SharedMemory shared;
    trial.step([&] { shared = y[1].share_memory(); });
    trial.step([&] { y[2] = map_shared(y[1].desc(), shared); });
    ::close(shared.file);
    return trial.results(y);
  });
}

TEST_P(Faults, MakingABlock) {
  fail_each([&](Trial& trial) {
    Block dense;
    Tensor y;
    trial.step([&] { dense = nn::dense(3, {.weight_init = 2, .bias_init = 1}); });
    trial.step([&] { y = dense(images).tensor(); });
    return trial.results({y});
  });
}

TEST_P(Faults, AHybridizedBlock) {
  const Block net = nn::sequential({nn::conv2d(8, 1), nn::batch_norm(), nn::relu()});
  net(images);
  const Tensor bias = random(8, 2);
  fail_each([&](Trial& trial) {
    std::vector<Tensor> y(2);
    net.set_parameter("1.bias", zeros(8));
    trial.step([&] { net.hybridize(); });
    trial.step([&] { y[0] = net(images).tensor(); });
    trial.step([&] { net.set_parameter("1.bias", bias); });
    trial.step([&] { y[1] = net(images).tensor(); });
    net.hybridize(false);
    return trial.results(y);
  });
}

TEST_P(Faults, AnAbandonedTraceAndHooks) {
  const auto forward = [](const Block& self, const Value& arguments) {
    may_fail();
    const Tensor y = tanh(arguments[0].tensor() * self.parameter("gain"));
    return Value::tuple({sum(y).item<float>() > 0 ? y : exp(y), "text"});
  };
  fail_each([&](Trial& trial) {
    Block block;
    std::vector<Tensor> y(2);
    trial.step([&] { block = Block::define("Reads", forward); });
    trial.step([&] { block.set_parameter("gain", ones(4)); });
    trial.step([&] { block.hybridize(); });
    trial.step([&] {
      const Record record;
      y[0] = grad({block(images)[0].tensor()}, {block.parameter("gain")})[0];
    });
    const Hook hook{[](const Block&, const Value&) { may_fail(); },
                    [](const Block&, const Value&, Value& result) {
                      may_fail();
                      result = result[0].tensor() + 1;
                    }};
    trial.step([&] { block.add_hook(hook); });
    trial.step([&] { y[1] = block(images).tensor(); });
    return trial.results(y);
  });
}

TEST_P(Faults, ExplainingAndProfiling) {
  const Block dense = nn::dense(3, {.in_features = 4});
  const std::string path = folder / "trace.json";
  fail_each([&](Trial& trial) {
    size_t records = 0;
    trial.step([&] { records = explain([&] { dense(images); }).size(); });
    trial.step([&] { dense.summary(images); });
    trial.step([&] { dense.trace(std::array{Value(images)}); });
    od_context* context = ContextScope::current().get();
    od_value report{};
    trial.step([&] { check(od_get_api(), od_context_start_profile(context)); });
    trial.step([&] { dense(images); });
    trial.step(
        [&] { check(od_get_api(), od_context_finish_profile(context, path.c_str(), &report)); });
    od_value_clear(&report);
    return trial.results({scalar(records)});
  });
}

TEST_P(Faults, Backward) {
  const auto forward = [](const Block& self, const Value& arguments) {
    return call("acme.rms_norm", {arguments[0].tensor(), self.parameter("gain")});
  };
  fail_each([&](Trial& trial) {
    const Block block = Block::define("Norm", forward);
    block.set_parameter("gain", iota(4));
    Tensor x = images;
    trial.step([&] { x.attach_grad(GradMode::kAccumulate); });
    trial.step([&] { block.hybridize(); });
    Tensor loss;
    trial.step([&] {
      const Record record;
      loss = sum(block(x).tensor());
    });
    trial.step([&] { loss.backward({}, true); });  // it changes all gradients or none
    return trial.results({x.grad(), block.parameter("gain").grad()});
  });
}

TEST_P(Faults, ATrainerAndItsCheckpoint) {
  const std::string start = folder / "start.safetensors";
  const std::string later = folder / "later.safetensors";
  const Tensor x = random({2, 4}, 1);
  const auto train = [&](const Block& net, const Trainer& trainer) {
    {
      const Record record;
      cross_entropy(net(x).tensor(), array<int64_t>({0, 2})).backward();
    }
    trainer.step();
  };
  {
    const Block net = nn::dense(3);
    const Trainer trainer(net, "adamw", {{"clip_norm", 0.1}, {"warmup_steps", 3}});
    trainer.configure_group("bias", {{"clip_value", 0.01}});
    train(net, trainer);
    trainer.save(start, Value::map({named("note", "a first step")}));
  }
  fail_each([&](Trial& trial) {
    const Block net = nn::dense(3, {.in_features = 4, .weight_init = 0, .bias_init = 0});
    Trainer trainer;
    trial.step([&] { trainer = Trainer(net, "adamw", {{"lr", 0.1}}); });
    const auto load = [&] {
      od_value extra{};
      check(od_get_api(),
            od_trainer_load(ContextScope::current().get(), trainer.get(), start.c_str(), &extra));
      od_value_clear(&extra);
    };
    trial.step(load, [&] {
      EXPECT_EQ(trainer.steps(), 0);
      for (const char* name : {"weight", "bias"})
        EXPECT_TRUE(close(net.parameter(name), zeros(net.parameter(name).shape()))) << name;
    });
    trial.step([&] { train(net, trainer); }, load);  // a step that fails may be half done
    Value saved;
    trial.step([&] { trainer.save(later); });
    trial.step([&] { saved = load_tensors(later); });
    return trial.results({saved["parameter/weight"].tensor(), scalar(trainer.steps())});
  });
}

TEST_P(Faults, Loaders) {
  const auto sample = [](int64_t index) {
    may_fail();
    return Value::map({named("x", full(3, index)), named("label", index)});
  };
  fail_each([&](Trial& trial) {
    std::vector<Tensor> batches;
    trial.step([&] {
      batches.clear();
      const DataLoader arrays(images, {.shuffle = true});
      for (const Value& batch : arrays.epoch(0)) batches.push_back(batch.tensor());
      for (const int workers : {0, 2}) {
        const DataLoader fetched(4, sample, {.batch_size = 2, .workers = workers});
        for (const Value& batch : fetched.epoch(0)) batches.push_back(batch["x"].tensor());
      }
    });
    return trial.results(batches);
  });
}

TEST_P(Faults, AnOnnxModel) {
  OnnxWriter body;
  body.input("i", {}, DType::kInt64).input("go", {}, DType::kBool).input("a", {OD_UNKNOWN, 32});
  body.node("Tanh", {"a"}, {"b"}).output("go").output("b");
  OnnxWriter model;
  model.input("x", {OD_UNKNOWN, 8, 4, 4}).output("y");
  model.initializer("w", random({8, 8, 3, 3}, 2)).initializer("trips", scalar(2));
  model.node("Conv", {"x", "w"}, {"c"}, ints_attribute("strides", {1, 1}));
  model.node("Flatten", {"c"}, {"f"});
  model.node("Loop", {"trips", "", "f"}, {"y"}, graph_attribute("body", body.graph()));
  const std::string path = folder.write("model.onnx", model.file());
  fail_each([&](Trial& trial) {
    Block block;
    Tensor y;
    trial.step([&] { block = load(path); });
    trial.step([&] { y = block(images).tensor(); });
    return trial.results({y});
  });
}

TEST_P(Faults, AModelFromMemoryAtOpenSizes) {
  OnnxWriter model;
  model.input("x", {OD_UNKNOWN, OD_UNKNOWN}).output("y");
  model.node("Relu", {"x"}, {"a"}).node("NonZero", {"a"}, {"b"}).node("Neg", {"b"}, {"y"});
  const std::string file = model.file();
  const std::string path = folder.write("model.onnx", file);
  const std::array inputs{random({2, 3}, 1), random({3, 5}, 2), random({4, 4}, 3)};
  fail_each([&](Trial& trial) {
    Block block;
    size_t operators = 0;
    std::vector<Tensor> y(inputs.size());
    trial.step([&] { operators = describe_model(path)["operators"].items().size(); });
    trial.step([&] { block = load(std::as_bytes(std::span(file)), "onnx"); });
    for (size_t i = 0; i < y.size(); ++i) trial.step([&] { y[i] = block(inputs[i]).tensor(); });
    return trial.results({y[0], y[1], y[2], scalar(operators)});
  });
}

TEST_P(Faults, PartitionsAndWeightsThatAPluginPacks) {
  policy += text("[plugins.options.npu]\ncache = '", folder / "cache", "'\n");
  session.runtime.configure_text(policy);  // an added plugin takes its options once
  session.runtime.add_plugin(fallible_plugin(TEST_PLUGINS "/npu.so"));
  session.runtime.add_plugin(fallible_plugin(TEST_PLUGINS "/panels.so"));
  policy += pinned("add", "npu") + pinned("matmul", "panels");
  const auto forward = [](const Block& self, const Value& arguments) {
    return matmul(arguments[0].tensor() + self.parameter("bias"), self.parameter("weight"));
  };
  const Tensor x = reshape(iota(8), {2, 4});
  fail_each([&](Trial& trial) {
    std::vector<Tensor> y(2);
    for (Tensor& result : y) {  // the second finds the partition in the cache
      const Block block = Block::define("Shifted", forward);
      block.set_parameter("bias", iota(4));
      block.set_parameter("weight", ones({4, 3}));
      block.hybridize();
      trial.step([&] { result = block(x).tensor(); });
    }
    std::filesystem::remove_all(folder / "cache");
    return trial.results(y);
  });
}

TEST_P(Faults, ABlocksOwnPolicyAndMode) {
  const std::string own = "[planner]\ndisable = ['fuse']\n" + pinned("tanh", "reference");
  fail_each([&](Trial& trial) {
    const Block block = nn::sequential({nn::tanh(), nn::dropout()});
    Tensor y;
    trial.step([&] { block.configure_text(own); });
    trial.step([&] { block.set_inference_mode(); });
    trial.step([&] {
      const Record record;
      y = block(images).tensor();
    });
    return trial.results({y});
  });
}

TEST_P(Faults, Exporting) {
  const Block layers = nn::sequential({nn::conv2d(2, 3, {.in_channels = 8}), nn::flatten()});
  // The branch ends the search for an open batch after a few traces, rather than hundreds.
  const Block net = Block::define(
      "Net",
      [](const Block& self, const Value& arguments) -> Value {
        const Tensor y = self.child("layers")(arguments[0].tensor()).tensor();
        return y.extent(0) > 4 ? relu(y) : y;
      },
      {{"images", DType::kFloat32, Shape{OD_UNKNOWN, 8, images.extent(2), images.extent(3)}}});
  net.set_child("layers", layers);
  const std::string path = folder / "exported.onnx";
  fail_each([&](Trial& trial) {
    trial.step([&] { net.save(path, {images}); });
    return trial.results({scalar(std::filesystem::file_size(path))});
  });
}

TEST_P(Faults, Streams) {
  const Block layers = nn::sequential({nn::conv1d(2, 3, {.in_channels = 1}), nn::tanh()});
  const Block adder = Block::define("Adder",
                                    [](const Block& /*self*/, const Value& arguments) {
                                      const Tensor total =
                                          arguments[0].tensor() + arguments[1].tensor();
                                      return Value::tuple({tanh(total), total});
                                    },
                                    {{"x"}, {"before"}}, {{"y"}, {"after"}});
  const Tensor chunk = random({1, 1, 2}, 1);
  const Tensor frame = random({1, 1, 1}, 2);
  fail_each([&](Trial& trial) {
    std::optional<Stream> stream;
    std::optional<Stream> other;
    Value state;
    std::vector<Tensor> y(2);
    trial.step([&] { stream = Stream(layers, chunk, {.time_axis = 2, .real_time = false}); });
    trial.step([&] { other = *stream; });
    trial.step([&] {
      stream->prime();
      (*stream)(chunk);
    });
    trial.step([&] { state = stream->state(); });
    trial.step([&] {
      other->set_state(state);
      y[0] = (*other)(chunk).tensor();
    });
    trial.step([&] {
      stream = Stream(adder, Value::tuple({frame, frame}),
                      {2, Value::map({named("before", "after")}), false});
      y[1] = (*stream)(frame).tensor();
    });
    return trial.results(y);
  });
}

TEST_P(Faults, KnobsAndCrowds) {
  const auto forward = [](const Block& /*self*/, const Value& arguments) {
    return arguments[0].tensor() * exp(arguments[1].tensor());
  };
  const Tensor chunk = random({1, 1, 1}, 1);
  fail_each([&](Trial& trial) {
    std::optional<Stream> first;
    std::vector<Stream> crowd;
    std::vector<Tensor> y(1);
    trial.step([&] {
      first = Stream(Block::define("Gain", forward), Value::tuple({chunk, chunk}),
                     {.time_axis = 2, .real_time = false, .controls = {"1"}});
    });
    trial.step([&] { crowd = std::vector(3, *first); });
    trial.step([&] { crowd[1].set(Value::map({named("1", 0.5)})); });
    trial.step([&] { crowd[1].replace(*first); });
    trial.step([&] { y[0] = push_many(crowd, std::vector<Value>(3, chunk))[1].tensor(); });
    return trial.results(y);
  });
}

TEST_P(Faults, ADevice) {
  policy += "[planner]\nreplay = true\n[memory]\ncache_megabytes = 0";
  const Tensor x = iota(4);
  const auto forward = [](const Block& self, const Value& arguments) {
    return sqrt(arguments[0].tensor() + self.parameter("bias"));
  };
  fail_each([&](Trial& trial) {
    std::vector<Tensor> y(3);
    // What follows from failed work is lost, so it is all done again.
    const auto work = [&] {
      const Context own(session.runtime);
      const Tensor there = x.to_device("late");
      y[0] = (concat({there, there + there}) * 2).to_device("cpu");
      const Block block = Block::define("Root", forward);
      block.set_parameter("bias", copy(x));
      block.hybridize();
      const Tensor out = zeros(4).to_device("late");
      out.expose();
      for (int i = 0; i < 3; ++i) block.call_into({out}, std::array{Value(there)});
      {
        const Context other(session.runtime);
        y[1] = (out + there).to_device("cpu");
      }
      y[2] = x.to_device("late_host");
      own.wait();
    };
    trial.step(work);
    return trial.results(y);
  });
}

std::string name_of_fault(const ::testing::TestParamInfo<Fault>& test) {
  return std::array{"Allocation", "Exhaustion", "Callback"}[test.index];
}

INSTANTIATE_TEST_SUITE_P(Each, Faults,
                         ::testing::Values(Fault::kAllocation, Fault::kExhaustion,
                                           Fault::kCallback),
                         name_of_fault);

}  // namespace
}  // namespace opdock::test
