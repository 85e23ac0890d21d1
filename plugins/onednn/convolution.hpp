// What conv and conv_transpose share: oneDNN chooses the layout of the weights, and all the pieces
// must agree on it.
#pragma once

#include "onednn/kernels.hpp"

namespace opdock::onednn {

class Convolution {
 public:
  // Empty unless oneDNN has a primitive for it that will do.
  using Describe =
      std::function<PrimitiveDesc(const MemoryDesc& x, const MemoryDesc& w, const MemoryDesc& bias,
                                  const MemoryDesc& y, const Window& window)>;
  // One thread's time for the call, by primitives like this one, with weights of so many bytes.
  using Estimate = std::function<double(const PrimitiveDesc& desc, double weight_bytes)>;

  // It borrows the call.
  Convolution(const Signature& call, Window window, bool is_transposed, Describe describe);

  static double flops_of(const Signature& call, bool is_transposed);

  // In the input's layout, if `tries_own_layout`, and in the one that oneDNN prefers.
  std::vector<Offer> offers(bool tries_own_layout, const Estimate& estimate) const;
  DividedKernel prepare(const dnnl::engine& engine, const Epilogue& epilogue) const;

 private:
  struct Layouts {
    Desc x;
    Desc y;
  };
  struct Divided {
    Division division;
    Desc weights;
  };

  std::optional<Layouts> preferred_layouts() const;
  std::optional<Divided> divide(const Layouts& layouts) const;
  std::vector<CutAxis> channel_cut(const Layouts& layouts) const;
  PrimitiveDesc describe(const Piece& piece, const MemoryDesc& x, const MemoryDesc& y) const;
  std::optional<Desc> weights_of(const PrimitiveDesc& desc, const Box& box) const;
  int64_t groups_in(const Box& weights) const;
  // Transposed, our weights have the channels before the filters, and oneDNN's the other way round.
  template <class List>
  List in_other_order(List axes, const Box& weights) const;

  const Signature& call_;
  Window window_;
  bool is_transposed_;
  int64_t groups_;
  int threads_;
  Describe describe_;
};

}  // namespace opdock::onednn
