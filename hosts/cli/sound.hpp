// Sounds, and the tensors that a model takes and gives for them.
#pragma once

#include "opdock/cpp/block.hpp"

namespace opdock::cli {

struct Sound {
  int64_t frames() const { return std::ssize(samples) / channels; }

  int rate = 0;
  int channels = 0;
  std::vector<float> samples;  // frame by frame, from -1 to 1
};

// An output with more is not written as a sound.
inline constexpr int64_t kMostChannels = 8;

// Null unless `port`, when it has that shape, takes one number that is named as a sample rate.
Tensor rate_for(const Port& port, const Shape& shape, int rate);

Sound resampled(const Sound& sound, int rate);

// The channels go to the last axis that can take them, which gives one tensor. A port for a single
// channel gets a tensor for each.
std::vector<Tensor> tensors_for(const Sound& sound, const Port& port, int time_axis);

// All other axes count channels.
Sound sound_of(const Tensor& signal, int time_axis, int rate);

}  // namespace opdock::cli
