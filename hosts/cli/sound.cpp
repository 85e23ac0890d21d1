#include "cli/sound.hpp"

#include <soxr.h>

#include <cmath>

#include "cli/words.hpp"
#include "opdock/cpp/half.hpp"
#include "opdock/opdock.hpp"

namespace opdock::cli {
namespace {

void check_range(const Sound& sound, const Port& port) {
  if (!port.dtype || size_of(*port.dtype) != 2) return;
  for (const float sample : sound.samples) {
    const float narrow = port.dtype == DType::kFloat16 ? from_float16(to_float16(sample))
                                                       : from_bfloat16(to_bfloat16(sample));
    if (std::isinf(narrow) && !std::isinf(sample))
      fail(OD_INVALID_ARGUMENT, "it has a sample of ", sample, ", which ", port_words(port),
           " cannot hold");
  }
}

Tensor moved(const Tensor& x, int from, int to) {
  Shape order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return transpose(x, order);
}

}  // namespace

Tensor rate_for(const Port& port, const Shape& shape, int rate) {
  constexpr std::array<std::string_view, 4> kNames{"sr", "rate", "sample_rate", "sampling_rate"};
  if (rate == 0 || std::ssize(shape) != std::ranges::count(shape, 1) ||
      std::ranges::count(kNames, port.name) == 0)
    return {};
  return reshape(cast(scalar(rate), port.dtype.value_or(DType::kFloat32)), shape);
}

Sound resampled(const Sound& sound, int rate) {
  constexpr int64_t kMostGrowth = 256;
  if (rate == sound.rate) return sound;
  if (rate > kMostGrowth * sound.rate) {
    fail(OD_INVALID_ARGUMENT, "its rate of ", sound.rate, " Hz cannot be raised to ", rate,
         " Hz, which is over ", kMostGrowth, " times that");
  }
  const int64_t room = ceil_div(sound.frames() * rate, sound.rate);
  Sound result{rate, sound.channels, std::vector<float>(room * sound.channels)};
  const soxr_quality_spec_t quality = soxr_quality_spec(SOXR_HQ, 0);
  size_t frames = 0;
  if (const soxr_error_t error =
          soxr_oneshot(sound.rate, rate, sound.channels, sound.samples.data(), sound.frames(),
                       nullptr, result.samples.data(), room, &frames, nullptr, &quality, nullptr))
    fail(OD_FAILED, "cannot resample it: ", error);
  result.samples.resize(frames * sound.channels);
  return result;
}

std::vector<Tensor> tensors_for(const Sound& sound, const Port& port, int time_axis) {
  if (port.dtype && !is_float(*port.dtype))
    fail(OD_WRONG_TYPE, "a sound gives floats from -1 to 1, not ", port_words(port));
  check_range(sound, port);
  Shape frame = port.shape.value_or(Shape(time_axis + 1, 1));
  frame.erase(frame.begin() + time_axis);
  const auto open = std::find(frame.rbegin(), frame.rend(), OD_UNKNOWN);
  if (open != frame.rend() && std::ranges::count(frame, sound.channels) == 0)
    *open = sound.channels;
  std::ranges::replace(frame, OD_UNKNOWN, 1);
  const int64_t width = element_count(frame);
  if (width != sound.channels && width != 1) {
    fail(OD_INVALID_ARGUMENT, "it has ", sound.channels, " channels, which do not fit ",
         port_words(port));
  }
  frame.insert(frame.begin(), sound.frames());
  const Tensor all = array(DType::kFloat32, {sound.frames(), sound.channels}, sound.samples.data());
  std::vector<Tensor> tensors;
  for (int64_t first = 0; first < sound.channels; first += width) {
    const Tensor own = reshape(slice(all, 1, {first, first + width}), frame);
    tensors.push_back(cast(moved(own, 0, time_axis), port.dtype.value_or(DType::kFloat32)));
  }
  return tensors;
}

Sound sound_of(const Tensor& signal, int time_axis, int rate) {
  Shape frame = signal.shape();
  frame[time_axis] = 1;
  return {rate, static_cast<int>(element_count(frame)),
          cast(moved(signal, time_axis, 0), DType::kFloat32).to_vector<float>()};
}

}  // namespace opdock::cli
