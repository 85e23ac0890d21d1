// scatter writes one slab, which is all of the other axes, for each index. An element is only ever
// written by one thread, in the order of the indices, so the thread count does not change a bit.
#include "opdock/cpp/half.hpp"
#include "simd/loops/assembly.hpp"
#include "simd/micro/rows.hpp"
#include "simd/ops/indexing.hpp"

namespace opdock::simd {
namespace {

// Where a slab lies in the output and in the updates, in bytes.
struct Placement {
  int64_t to;
  int64_t from;
};

using Picks = std::span<const Placement>;

// Applies one rectangle of each slab. Without a walk, a slab is one element.
using Apply = void (*)(std::byte* to, const std::byte* from, Picks picks, const Walk* walk,
                       const Rectangle& rectangle);

template <class T, class Combine>
void combine_line(T* __restrict target, const T* __restrict update) {
  for (int64_t i = 0; i < kMaxLanes; ++i) target[i] = Combine()(target[i], update[i]);
}

template <class T, class Combine>
void apply(std::byte* to, const std::byte* from, Picks picks, const Walk* walk,
           const Rectangle& rectangle) {
  const auto combine = [](std::byte* target, const std::byte* update) {
    T& element = *reinterpret_cast<T*>(target);
    element = Combine()(element, *reinterpret_cast<const T*>(update));
  };
  if (walk == nullptr) {
    for (const Placement& pick : picks) combine(to + pick.to, from + pick.from);
    return;
  }
  constexpr int64_t kSize = sizeof(T);
  const OperandOffsets across = walk->column_strides();
  const OperandOffsets down = walk->row_strides();
  const bool is_contiguous = across[0] == kSize && across[1] == kSize;
  const int64_t columns = rectangle.columns;
  for (const Placement& pick : picks) {
    for (int64_t row = 0; row < rectangle.rows; ++row) {
      std::byte* target = to + pick.to + rectangle.at[0] + row * down[0];
      const std::byte* update = from + pick.from + rectangle.at[1] + row * down[1];
      int64_t i = 0;
      // Lines of a fixed length, which the compiler vectorizes.
      for (; is_contiguous && i + kMaxLanes <= columns; i += kMaxLanes) {
        combine_line<T, Combine>(reinterpret_cast<T*>(target) + i,
                                 reinterpret_cast<const T*>(update) + i);
      }
      for (; i < columns; ++i) combine(target + i * across[0], update + i * across[1]);
    }
  }
}

// Integers wrap.
template <class Operation>
struct Wrapping {
  template <class T>
  T operator()(T a, T b) const {
    using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
    return static_cast<T>(Operation()(static_cast<Wide>(a), static_cast<Wide>(b)));
  }
};

template <class Beats>
struct Extreme {
  template <class T>
  T operator()(T a, T b) const {
    return Beats()(a, b) || std::isnan(a) ? a : b;
  }
};

struct Replace {
  template <class T>
  T operator()(T /*a*/, T b) const {
    return b;
  }
};

template <class Combine, float (*Widen)(uint16_t), uint16_t (*Narrow)(float)>
struct InFloat32 {
  uint16_t operator()(uint16_t a, uint16_t b) const {
    return Narrow(Combine()(Widen(a), Widen(b)));
  }
};

template <class Combine, bool kHeedsSign>
Apply apply_for(DType dtype) {
  if (dtype == DType::kFloat32) return apply<float, Combine>;
  if (dtype == DType::kFloat64) return apply<double, Combine>;
  if (dtype == DType::kFloat16)
    return apply<uint16_t, InFloat32<Combine, from_float16, to_float16>>;
  if (is_float(dtype)) return apply<uint16_t, InFloat32<Combine, from_bfloat16, to_bfloat16>>;
  return with_bits(size_of(dtype), [&]<class T>(T) -> Apply {
    using Signed = std::conditional_t<kHeedsSign, std::make_signed_t<T>, T>;
    return is_signed_integer(dtype) ? apply<Signed, Combine> : apply<T, Combine>;
  });
}

Apply apply_for(std::string_view reduction, DType dtype) {
  if (reduction == "none") {
    return with_bits(size_of(dtype), []<class T>(T) -> Apply { return apply<T, Replace>; });
  }
  if (dtype == DType::kBool) reduction = reduction == "add" || reduction == "max" ? "max" : "min";
  if (reduction == "add") return apply_for<Wrapping<std::plus<>>, false>(dtype);
  if (reduction == "multiply") return apply_for<Wrapping<std::multiplies<>>, false>(dtype);
  return reduction == "max" ? apply_for<Extreme<std::greater<>>, true>(dtype)
                            : apply_for<Extreme<std::less<>>, true>(dtype);
}

class Scatter {
 public:
  static void query(Query& query) {
    const double bytes = 2.0 * query.output().bytes() + query.input(2).bytes();
    offer_pass(query, bytes, cost::kIndexNs * query.input(1).elements(), OD_OFFER_IN_PLACE,
               [&] { return query.input(0).layout(); });
  }

  explicit Scatter(const Signature& call)
      : output_(call.output()),
        axis_(call.integer("axis")),
        count_(call.input(1).elements()),
        wide_indices_(call.input(1).dtype() == DType::kInt64),
        apply_(apply_for(call.string("reduction"), output_.dtype())),
        rest_(call) {
    rest_.add(0, output_.shape(), View::whole(output_), View::whole(call.input(0)), true);
    rest_.finish(call, 0);
    if (count_ == 0) return;

    const DescView indices = call.input(1);
    Shape selected(output_.shape().begin(), output_.shape().end());
    selected.insert(selected.erase(selected.begin() + axis_), indices.shape().begin(),
                    indices.shape().end());
    const View updates = View::broadcast(call.input(2), selected);
    Shape index_axes(indices.rank());
    std::iota(index_axes.begin(), index_axes.end(), axis_);
    const Desc order = Desc::dense(DType::kInt8, indices.shape(), Layout::plain(indices.rank()));
    const std::array views{View::whole(order), View::whole(indices), updates.select(index_axes)};
    for (const Nest& nest : cover(indices.shape(), views)) {
      index_walks_.emplace_back(nest, RectangleSize{1, 1, nest.loop(0).count});
    }

    Shape shape;
    Shape output_axes;
    Shape update_axes;
    for (int axis = 0; axis < output_.rank(); ++axis) {
      if (axis == axis_) continue;
      shape.push_back(output_.extent(axis));
      output_axes.push_back(axis);
      update_axes.push_back(axis < axis_ ? axis : axis + indices.rank() - 1);
    }
    if (element_count(shape) == 1) return;
    const std::array slabs{View::whole(output_).select(output_axes), updates.select(update_axes)};
    const int64_t size = size_of(output_.dtype());
    for (const Nest& nest : cover(shape, slabs)) {
      // A rectangle is applied for every index before the next, so where slabs interleave it must
      // be few enough cache lines to stay there meanwhile.
      const int64_t elements =
          std::abs(nest.loop(0).strides[0]) > size ? 8 : kRectangleBytes / size;
      const int64_t columns = std::min(nest.loop(0).count, elements);
      const int64_t rows = std::clamp<int64_t>(
          std::min(elements / columns, columns * size < kCacheLine ? 8 : elements), 1,
          nest.loop(1).count);
      rectangles_ +=
          slab_walks_.emplace_back(nest, RectangleSize{1, rows, columns}).rectangle_count();
    }
    const double bytes = 3.0 * size * element_count(selected);
    threads_ = common::threads_for(call.machine(), common::traffic_ns(call.machine(), bytes));
  }

  int64_t scratch_bytes() const { return checked_product(count_, sizeof(Placement)); }

  void run(const Frame& frame) const {
    // All indices are checked before anything is written, since the input may be the output.
    const Picks picks = resolve(frame.input(1), frame.scratch<Placement>());
    if (frame.output() != frame.input(0)) rest_.run(frame);
    if (slab_walks_.empty()) return apply_(frame.output(), frame.input(2), picks, nullptr, {});
    if (threads_ == 1 || rectangles_ >= 2 * threads_) {
      return share_out(frame, threads_,
                       [&](Share share, int /*thread*/) { write(frame, picks, share); });
    }
    // Slabs too small to divide go to the thread that their place hashes to.
    frame.parallel_for(threads_, [&](int thread) {
      std::array<Placement, 256> own;
      size_t count = 0;
      for (const Placement& pick : picks) {
        const uint64_t hash = static_cast<uint64_t>(pick.to >> 12) * 0x9e3779b97f4a7c15U >> 32U;
        own[count] = pick;
        count += static_cast<int>(hash * threads_ >> 32U) == thread ? 1 : 0;
        if (count == own.size()) write(frame, {own.data(), std::exchange(count, 0)}, {});
      }
      write(frame, {own.data(), count}, {});
    });
  }

 private:
  static constexpr int64_t kRectangleBytes = 16 << 10;

  // In the plain order of the indices.
  Picks resolve(const std::byte* indices, Placement* picks) const {
    const int64_t size = size_of(output_.dtype());
    for (const Walk& walk : index_walks_) {
      walk.for_each_rectangle({}, [&](const Rectangle& rectangle) {
        OperandOffsets at = rectangle.at;
        for (int64_t column = 0; column < rectangle.columns;
             ++column, at.add(walk.column_strides())) {
          const int64_t position =
              read_position(indices + at[1], wide_indices_, axis_, output_.shape());
          picks[at[0]] = {output_.offset(axis_, position) * size, at[2]};
        }
      });
    }
    return {picks, static_cast<size_t>(count_)};
  }

  void write(const Frame& frame, Picks picks, Share share) const {
    for (const Walk& walk : slab_walks_) {
      walk.for_each_rectangle(share, [&](const Rectangle& rectangle) {
        apply_(frame.output(), frame.input(2), picks, &walk, rectangle);
      });
    }
  }

  Desc output_;
  int axis_;
  int64_t count_;
  bool wide_indices_;
  Apply apply_;
  Assembly rest_;                  // copies the input, unless the call is in place
  std::vector<Walk> index_walks_;  // over the picks, the indices and the updates
  std::vector<Walk> slab_walks_;   // over the output and the updates
  int64_t rectangles_ = 0;
  int threads_ = 1;
};

}  // namespace

void add_scatter_kernel(Registrar& registrar) { registrar.add_kernel<Scatter>("scatter", "tiles"); }

}  // namespace opdock::simd
