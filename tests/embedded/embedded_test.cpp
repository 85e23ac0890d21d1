// What a host sees of libraries that have opdock::embedded inside.
#include <dlfcn.h>
#include <gtest/gtest.h>
#include <lv2/core/lv2.h>
#include <unistd.h>
#include <sndfile.hh>

#include <cmath>
#include <filesystem>
#include <numbers>
#include <span>

namespace {

namespace fs = std::filesystem;
using Signal = std::vector<float>;

constexpr const char* kFull = HERE "/full_probe.so";
constexpr const char* kSaturator = SAMPLE "/saturator.lv2/saturator.so";
constexpr int kLatency = 8;

class Library {
 public:
  // Global symbols would let a later library take an earlier one's.
  explicit Library(const char* path) : handle_(dlopen(path, RTLD_NOW | RTLD_GLOBAL), dlclose) {
    if (!handle_) throw std::runtime_error(dlerror());  // NOLINT(concurrency-mt-unsafe)
  }

  std::string probe(
      const char* policy = "", void (*meanwhile)() = [] {}) const {
    std::string names;
    find<void(const char*, void (*)(), std::string*)>("probe")(policy, meanwhile, &names);
    return names;
  }

  template <class Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(dlsym(handle_.get(), name));
  }

 private:
  std::unique_ptr<void, int (*)(void*)> handle_;
};

class Effect {
 public:
  explicit Effect(const char* path)
      : library_(path),
        descriptor_(library_.find<const LV2_Descriptor*(uint32_t)>("lv2_descriptor")(0)),
        handle_(descriptor_->instantiate(descriptor_, 48000, "", nullptr), descriptor_->cleanup) {}

  bool has_started() const { return handle_ != nullptr; }

  // In place. Gives the latency.
  float run(std::span<float> block, float drive) const {
    float latency = -1;
    for (uint32_t port = 0; float* data : {block.data(), block.data(), &drive, &latency})
      descriptor_->connect_port(handle_.get(), port++, data);
    descriptor_->run(handle_.get(), block.size());
    return latency;
  }

 private:
  Library library_;
  const LV2_Descriptor* descriptor_;
  std::unique_ptr<void, void (*)(void*)> handle_;
};

std::string output_of(const std::string& command) {
  const std::unique_ptr<FILE, int (*)(FILE*)> pipe(popen(command.c_str(), "r"),
                                                   pclose);  // NOLINT(cert-env33-c)
  std::string output;
  for (int letter = 0; (letter = std::fgetc(pipe.get())) != EOF;)
    output += static_cast<char>(letter);
  return output;
}

int64_t thread_count() {
  return std::distance(fs::directory_iterator("/proc/self/task"), fs::directory_iterator());
}

Signal chirp() {
  Signal samples(3000);
  for (size_t i = 0; i < samples.size(); ++i)
    samples[i] = 0.5F * std::sin(1e-4F * static_cast<float>(i * i));
  return samples;
}

// The sample's model, after its latency. The knob is at `drive(i)` for sample i.
void expect_saturated(const Signal& got, const std::function<float(int)>& drive) {
  const Signal x = chirp();
  ASSERT_EQ(got.size(), x.size());
  for (int i = kLatency; i < std::ssize(x); ++i) {
    double sum = 0;
    for (int at = std::max(0, i - 2 * kLatency); at <= i; ++at) {
      sum += std::tanh(drive(at) * x[at]) * (1 - std::cos(std::numbers::pi * (i - at) / kLatency));
    }
    ASSERT_NEAR(got[i], sum / (2 * kLatency), 1e-5) << "at sample " << i;
  }
}

TEST(Embedded, EachCopyHasItsOwnPlugins) {
  const Library full(kFull);
  const Library lean(HERE "/lean_probe.so");
  EXPECT_EQ(full.probe(), "simd onnx nn pool reference ");
  EXPECT_EQ(lean.probe(), "simd onnx reference tiny ");
}

TEST(Embedded, StartsThreadsOnlyIfAskedAndIsGoneAfterDlclose) {
  {
    const Library library(kFull);
    EXPECT_NE(library.probe("dispatch.threads = 1", [] { EXPECT_EQ(thread_count(), 1); }), "");
    EXPECT_NE(library.probe("dispatch.threads = 2", [] { EXPECT_EQ(thread_count(), 2); }), "");
  }
  EXPECT_EQ(dlopen(kFull, RTLD_NOW | RTLD_NOLOAD), nullptr);
  // Its fork handler has gone with it.
  EXPECT_EXIT(_exit(0), ::testing::ExitedWithCode(0), "");
}

TEST(Embedded, Works) {
  EXPECT_NE(Library(kFull).probe("", [] { std::ignore = access("/the/end", F_OK); }), "");
}

TEST(Embedded, ReadsNoFileAndNoVariable) {
  const std::string calls = output_of(
      "OPDOCK_POLICY=/a.toml OPDOCK_PLUGIN_PATH=/b OPDOCK_SIMD_TARGET=c strace -f -e trace=%file "
      "'" +
      fs::read_symlink("/proc/self/exe").string() + "' --gtest_filter=Embedded.Works 2>&1");
  ASSERT_NE(calls.find("[  PASSED  ] 1 test"), std::string::npos) << calls;
  const size_t loaded = calls.find('\n', calls.find(kFull));
  const std::string between = calls.substr(loaded, calls.find("\"/the/end") - loaded);
  EXPECT_EQ(between.find("\"/"), std::string::npos) << between;
}

TEST(Embedded, ExportsNothingAndNeedsOnlyTheRuntimes) {
  const std::string exported =
      output_of(std::string("nm -D --defined-only --format=just-symbols '") + kFull + "'");
  EXPECT_NE(exported.find("probe\n"), std::string::npos);
  for (const char* ours :
       {"\nod_", "opdock_plugin", "6opdock4core", "6opdock4simd", "3hwy", "4toml"})
    EXPECT_EQ(exported.find(ours), std::string::npos) << ours;
  EXPECT_EQ(
      output_of(std::string("readelf -d '") + kSaturator +
                "' | grep NEEDED | grep -vcE '\\[(libstdc..|libgcc_s|libm|libc|ld-linux.*)\\.so'"),
      "0\n");
}

TEST(Lv2, TwoProductsShareAProcess) {
  const Effect first(kSaturator);
  const Effect second(HERE "/bundles/lean.lv2/lean.so");
  ASSERT_TRUE(first.has_started() && second.has_started());
  EXPECT_FALSE(Effect(HERE "/bundles/bare.lv2/bare.so").has_started())
      << "it has used another's onnx plugin";
  Signal a = chirp();
  Signal b = chirp();
  for (int start = 0; start < std::ssize(a); start += 300) {
    EXPECT_EQ(first.run({&a[start], 300}, start < 1500 ? 2 : 9), kLatency);
    second.run({&b[start], 7}, 5);
    second.run({&b[start + 7], 293}, 5);
  }
  expect_saturated(a, [](int i) { return i < 1500 ? 2.0F : 9.0F; });
  expect_saturated(b, [](int /*i*/) { return 5.0F; });
}

TEST(Lv2, RunsInARealHost) {
  Signal samples = chirp();
  SndfileHandle(HERE "/in.wav", SFM_WRITE, SF_FORMAT_WAV | SF_FORMAT_FLOAT, 1, 48000)
      .write(samples.data(), std::ssize(samples));
  fs::remove(HERE "/out.wav");
  const std::string said =
      output_of("cd '" HERE "' && LV2_PATH='" SAMPLE
                "' lv2apply -i in.wav -o out.wav -c drive 4 urn:opdock:saturator 2>&1");
  ASSERT_EQ(SndfileHandle(HERE "/out.wav").read(samples.data(), std::ssize(samples)),
            std::ssize(samples))
      << said;
  expect_saturated(samples, [](int /*i*/) { return 4.0F; });
}

}  // namespace
