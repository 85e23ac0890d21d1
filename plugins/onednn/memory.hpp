// Translates between Opdock's descriptors and oneDNN's. Only float32 has opaque layouts.
//
// Offsets never enter a descriptor: some primitives ignore them, so they are added to pointers.
#pragma once

#include "onednn/compat.hpp"
#include "opdock/cpp/desc.hpp"

namespace opdock::onednn {

inline Dims dims_of(const DescView& desc) { return {desc.shape().begin(), desc.shape().end()}; }

// Of float32, bfloat16, int32 or bytes.
dnnl::memory::data_type type_of(DType dtype);

// With the layout left to oneDNN.
MemoryDesc any_layout(const Dims& dims, DType dtype = DType::kFloat32);
MemoryDesc plain_layout(const Dims& dims);

// With its padding. It must be dense or opaque.
int64_t padded_bytes(const DescView& desc);

// For our opaque layouts, for dense ones without tiles and for nChw8c and its kin. An unblocked
// `desc` may gain leading axes of extent 1, up to `rank`.
std::optional<MemoryDesc> to_onednn(const DescView& desc, int rank = 0);

// A source and a result. Where axes of extent 1 leave a layout open, oneDNN still wants both alike.
class Activations {
 public:
  Activations(const DescView& x, const DescView& y);

  bool have_channels_last() const { return have_channels_last_; }
  // Of either, or of a part of one. None if that has gaps.
  std::optional<MemoryDesc> describe(const DescView& part) const;

 private:
  bool have_channels_last_;
};

// Dense, in the layout that oneDNN has chosen for a part of it.
std::optional<Desc> in_layout_of(const MemoryDesc& chosen, const DescView& whole);

// The layout of `whole` in which parts like this one follow each other. None if they differ from it
// in more than their outermost axis.
std::optional<Desc> with_parts_like(const Desc& part, const DescView& whole);

// oneDNN gives the weights of a grouped convolution an axis for the group.
Dims grouped(Dims weights, int64_t groups);

// The layout of `chosen`, for a tensor of the shape of `like`: as tiles where they can say it, and
// otherwise opaque. `chosen` may have split the first axis into groups.
std::optional<Desc> from_onednn(const MemoryDesc& chosen, const DescView& like);

}  // namespace opdock::onednn
