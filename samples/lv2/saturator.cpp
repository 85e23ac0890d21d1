// An LV2 plug-in that streams a model from its own memory, with a knob and an exact latency.
#include <lv2/core/lv2.h>

#include <cstdio>
#include <opdock/stream.hpp>

asm(".pushsection .rodata\nmodel_begin: .incbin \"" MODEL_FILE "\"\nmodel_end:\n.popsection");
extern "C" [[gnu::visibility("hidden")]] const std::byte model_begin[], model_end[];  // NOLINT

namespace {

namespace od = opdock;

constexpr uint32_t kMostFrames = 256;  // in one push
enum Port : uint8_t { kIn, kOut, kDrive, kLatency, kPortCount };

// Planning allocates and takes milliseconds, so it is done here, before the first callback.
od::Stream make_stream(const od::Runtime& runtime) {
  const od::Context context(runtime);
  const od::Block model = od::load({model_begin, model_end}, "onnx");
  const od::Value examples = od::Value::map(
      {od::named("x", od::zeros({1, 1, kMostFrames})), od::named("drive", od::ones({1}))});
  return {model, examples, {.time_axis = 2, .controls = {"drive"}, .fixed_latency = true}};
}

struct Saturator {
  // A host may give one buffer for both signals.
  void run(uint32_t frames) {
    stream.set("drive", *ports[kDrive]);
    if (ports[kLatency] != nullptr) *ports[kLatency] = static_cast<float>(stream.latency());
    for (uint32_t done = 0; done < frames; done += kMostFrames) {
      const uint32_t count = std::min(frames - done, kMostFrames);
      std::copy_n(ports[kIn] + done, count, input.begin());
      stream.push(input.data(), count, ports[kOut] + done, count);
    }
  }

  od::Runtime runtime{{.policy_text = "dispatch.threads = 1"}};
  od::Stream stream = make_stream(runtime);
  std::array<float*, kPortCount> ports{};
  std::array<float, kMostFrames> input{};
};

Saturator& self(LV2_Handle handle) { return *static_cast<Saturator*>(handle); }

LV2_Handle instantiate(const LV2_Descriptor* /*descriptor*/, double /*rate*/,
                       const char* /*bundle*/, const LV2_Feature* const* /*features*/) {
  try {
    return std::make_unique<Saturator>().release();
  } catch (const std::exception& error) {
    static_cast<void>(std::fprintf(stderr, PLUGIN_URI ": %s\n", error.what()));
    return nullptr;
  }
}

void run(LV2_Handle handle, uint32_t frames) {
  try {
    self(handle).run(frames);
  } catch (const od::Error&) {
    std::fill_n(self(handle).ports[kOut], frames, 0.0F);
  }
}

constexpr LV2_Descriptor kDescriptor{
    .URI = PLUGIN_URI,
    .instantiate = instantiate,
    .connect_port = [](LV2_Handle handle, uint32_t port,
                       void* data) { self(handle).ports[port] = static_cast<float*>(data); },
    .activate = [](LV2_Handle handle) { self(handle).stream.reset(); },
    .run = run,
    .deactivate = nullptr,
    .cleanup = [](LV2_Handle handle) { std::default_delete<Saturator>()(&self(handle)); },
    .extension_data = nullptr};

}  // namespace

LV2_SYMBOL_EXPORT const LV2_Descriptor* lv2_descriptor(uint32_t index) {
  return index == 0 ? &kDescriptor : nullptr;
}
