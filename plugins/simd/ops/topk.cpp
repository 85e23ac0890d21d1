// topk makes one pass over each line. It collects what beats the k-th best so far, and thins that
// out whenever it has doubled, so no order of the input costs more than a few steps an element.
#include <cmath>

#include "simd/gemm/rows.hpp"
#include "simd/grid.hpp"
#include "simd/ops/above.hpp"
#include "simd/ops/pass.hpp"

namespace opdock::simd {
namespace {

template <class T>
struct Ranked {
  T value;
  int64_t index;
};

template <class T, bool kLargest>
bool comes_before(const Ranked<T>& a, const Ranked<T>& b) {
  if (kLargest ? a.value > b.value : a.value < b.value) return true;
  if (kLargest ? a.value < b.value : a.value > b.value) return false;
  return std::isnan(a.value) == std::isnan(b.value) ? a.index < b.index : std::isnan(b.value);
}

// Leaves the best `k`, in order, at the start of `held`.
template <class T, bool kLargest>
void select_best(const T* line, int64_t length, int64_t k, std::span<Ranked<T>> held) {
  const auto order = [](const Ranked<T>& a, const Ranked<T>& b) {
    return comes_before<T, kLargest>(a, b);
  };
  int64_t count = std::min(length, std::ssize(held));
  for (int64_t i = 0; i < count; ++i) held[i] = {line[i], i};
  const int64_t first = count;
  T threshold{};
  const auto thin_out = [&] {
    std::nth_element(held.begin(), held.begin() + k - 1, held.begin() + count, order);
    threshold = held[k - 1].value;
    count = k;
  };
  thin_out();
  // All pass while the threshold is NaN.
  const auto passes = [&](T value) {
    return !(kLargest ? value <= threshold : value >= threshold);
  };
  for_each_passing(line, first, length, passes, [&](int64_t i) {
    held[count++] = {line[i], i};
    if (count == std::ssize(held)) thin_out();
  });
  thin_out();
  std::sort(held.begin(), held.begin() + k, order);
}

// With `axis` last.
Desc lines_of(const DescView& desc, int axis) {
  Shape shape(desc.shape().begin(), desc.shape().end());
  Shape strides(desc.strides().begin(), desc.strides().end());
  for (Shape* list : {&shape, &strides})
    std::rotate(list->begin() + axis, list->begin() + axis + 1, list->end());
  return {desc.dtype(), shape, strides};
}

double topk_ns(const Signature& call) {
  return common::traffic_ns(call.machine(), static_cast<double>(call.input(0).bytes())) +
         cost::kRankedNs * static_cast<double>(call.output().elements());
}

class Topk {
 public:
  static void query(Query& query) {
    const DescView x = query.input(0);
    if (x.dtype() != DType::kFloat32 && x.dtype() != DType::kFloat64 &&
        x.dtype() != DType::kInt32 && x.dtype() != DType::kInt64) {
      return query.decline("it takes floats and signed integers of 32 and 64 bits");
    }
    const auto axis = static_cast<int>(query.integer("axis"));
    Layout lines = Layout::plain(x.rank());
    std::rotate(lines.order.begin() + axis, lines.order.begin() + axis + 1, lines.order.end());
    const bool is_contiguous = !x.is_blocked() && (x.extent(axis) == 1 || x.stride(axis) == 1);
    query.offer({.cost_ns = common::threaded_ns(query.machine(), topk_ns(query)),
                 .flags = OD_OFFER_REAL_TIME,
                 .inputs = {is_contiguous ? Desc(x) : Desc::dense(x, lines)},
                 .outputs = {Desc::plain(query.output(0)), Desc::plain(query.output(1))}});
  }

  explicit Topk(const Signature& call) : is_largest_(call.flag("largest")), k_(call.integer("k")) {
    const auto axis = static_cast<int>(call.integer("axis"));
    const Desc x = lines_of(call.input(0), axis);
    const Desc y = lines_of(call.output(), axis);
    x_ = {x, Rows(x.shape())};
    y_ = {y, Rows(y.shape())};
    y_step_ = y.strides().back();
    length_ = x.shape().back();
    lines_ = Rows(x.shape()).count();
    threads_ = static_cast<int>(
        std::min<int64_t>(common::threads_for(call.machine(), topk_ns(call)), lines_));
  }

  int64_t scratch_bytes() const {
    return threads_ * capacity() * static_cast<int64_t>(sizeof(Ranked<double>));
  }

  void run(const Frame& frame) const {
    const DType dtype = frame.input_desc(0).dtype();
    if (dtype == DType::kFloat32) return run_as<float>(frame);
    if (dtype == DType::kFloat64) return run_as<double>(frame);
    dtype == DType::kInt32 ? run_as<int32_t>(frame) : run_as<int64_t>(frame);
  }

 private:
  int64_t capacity() const { return std::min(2 * k_ + 16, length_); }

  template <class T>
  void run_as(const Frame& frame) const {
    frame.parallel_for(threads_, [&](int thread) {
      const std::span held(frame.scratch<Ranked<T>>() + thread * capacity(), capacity());
      const Interval lines = Interval{0, lines_}.share(thread, threads_);
      for (int64_t line = lines.begin; line < lines.end; ++line) {
        (is_largest_ ? select_best<T, true> : select_best<T, false>)(frame.input<T>(0) + x_(line),
                                                                     length_, k_, held);
        for (int64_t i = 0, at = y_(line); i < k_; ++i, at += y_step_) {
          frame.output<T>(0)[at] = held[i].value;
          frame.output<int64_t>(1)[at] = held[i].index;
        }
      }
    });
  }

  bool is_largest_;
  int64_t k_;
  RowStarts x_;
  RowStarts y_;  // of both results
  int64_t y_step_;
  int64_t length_;
  int64_t lines_;
  int threads_;
};

}  // namespace

void add_topk_kernel(Registrar& registrar) { registrar.add_kernel<Topk>("topk", "threshold"); }

}  // namespace opdock::simd
