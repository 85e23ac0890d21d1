// Translates between Opdock's descriptors and oneDNN's, all of float32.
//
// Offsets never enter a descriptor: some primitives ignore them, so they are added to pointers.
#pragma once

#include "onednn/compat.hpp"
#include "opdock/cpp/desc.hpp"

namespace opdock::onednn {

inline Dims dims_of(const DescView& desc) { return {desc.shape().begin(), desc.shape().end()}; }

// With the layout left to oneDNN.
MemoryDesc any_layout(const Dims& dims);

// For our opaque layouts, for dense ones without tiles and for nChw8c and its kin. An unblocked
// `desc` may gain leading axes of extent 1, up to `rank`.
std::optional<MemoryDesc> to_onednn(const DescView& desc, int rank = 0);

// oneDNN gives the weights of a grouped convolution an axis for the group.
Dims grouped(Dims weights, int64_t groups);

// The layout of `chosen`, for a tensor of the shape of `like`: as tiles where they can say it, and
// otherwise opaque. `chosen` may have split the first axis into groups.
std::optional<Desc> from_onednn(const MemoryDesc& chosen, const DescView& like);

}  // namespace opdock::onednn
