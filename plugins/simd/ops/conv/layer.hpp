// One call of a layer: its geometry, the layouts that it takes, and the way to its operands.
#pragma once

#include "common/window.hpp"
#include "opdock/cpp/kernel.hpp"
#include "simd/micro/winograd.hpp"
#include "simd/ops/conv/roles.hpp"

namespace opdock::simd::layers {

using linear::Roles;

// Declines, and returns false, unless the call is one for these kernels.
bool accept_layer(Query& query);
bool accept_layer(Query& query, const DescView& x, const DescView& y);

// Whether each vector of channels is whole and contiguous.
bool has_channel_vectors(const DescView& desc, int lanes);
// As it is if its channels lie in vectors, and otherwise blocked.
Desc in_channel_vectors(const DescView& desc);

// Weights as [column][tap][channel][filter], with whole blocks of channels.
Desc in_columns(const DescView& weight);

// With these weights. The activations keep their layouts if their channels lie in vectors.
Offer offer_layer(const Signature& call, const Desc& weights);

// A 1-D layer is an image of one line.
class Layer {
 public:
  struct Strides {
    int64_t image, line, column;
  };

  explicit Layer(const Signature& call);

  // The next two need the layouts of the winning offer.
  void locate(const Signature& call);
  Epilogue epilogue(const Frame& frame, int64_t column) const;

  int64_t blocks() const { return ceil_div(channels, routines.lanes); }
  int64_t columns() const { return ceil_div(filters, routines.column_width()); }

  const Routines& routines = layers::routines();
  Roles roles;
  int64_t images;
  int64_t channels;
  int64_t filters;
  common::WindowAxis down, across;

  Strides x{}, y{};
  std::vector<int64_t> x_blocks;  // the offset of each vector of channels
  std::vector<int64_t> y_blocks;  // those of padding too
};

Layer::Strides strides_of(const DescView& desc);
// The offset of each vector of channels, those of padding too.
std::vector<int64_t> blocks_of(const DescView& desc, int lanes);

}  // namespace opdock::simd::layers
