// sum, mean, prod, max, min, argmax and argmin.
#include "simd/loops/reduction.hpp"
#include "simd/ops/pass.hpp"

namespace opdock::simd {
namespace {

bool finds_index(ReduceKind kind) {
  return kind == ReduceKind::kArgMax || kind == ReduceKind::kArgMin;
}

DType folded_dtype(const Signature& call, ReduceKind kind) {
  return working_dtype(finds_index(kind) ? call.input(0).dtype() : call.output().dtype());
}

Reduction plan(const Signature& call, ReduceKind kind, const Reducer& reducer) {
  const DescView input = call.input(0);
  const Ints axes = call.ints("axes");
  const bool keeps_axes = call.output().rank() == input.rank();
  // An imaginary tensor of bytes, in which each element's offset is its index.
  Shape reduced_shape(input.rank(), 1);
  for (const int64_t axis : axes) reduced_shape[axis] = finds_index(kind) ? input.extent(axis) : 1;
  const Desc index = Desc::dense(DType::kUInt8, reduced_shape, Layout::plain(input.rank()));

  View kept{call.output(), std::vector<View::Axis>(input.rank())};
  for (int axis = 0, next = 0; axis < input.rank(); ++axis) {
    if (keeps_axes || std::ranges::find(axes, axis) == axes.end()) kept.axes[axis].axis = next++;
  }
  return {
      input,
      axes,
      {kept, View::broadcast(index, input.shape()), folded_dtype(call, kind), reducer.max_across}};
}

class Reduce {
 public:
  static void query(Query& query, ReduceKind /*kind*/) {
    offer_pass(query, query.input(0).bytes() + query.output().bytes(), 0, 0, [&] {
      Layout layout = query.input(0).layout();
      const Ints axes = query.ints("axes");
      for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
        std::erase_if(layout.tiles, [&](od_tile rectangle) { return rectangle.axis == *axis; });
        if (!query.flag("keepdims")) layout = without_axis(std::move(layout), *axis);
      }
      return layout;
    });
  }

  Reduce(const Signature& call, ReduceKind kind)
      : reducer_(find_reducer(kind, folded_dtype(call, kind))),
        reduction_(plan(call, kind, reducer_)),
        finds_index_(finds_index(kind)),
        size_(size_of(call.output().dtype())),
        finish_({working_dtype(call.output().dtype()), working_dtype(call.output().dtype())}) {
    const DType dtype = call.output().dtype();
    RowProgram::Value result = 0;
    if (call.op() == "mean") {
      const DType working = working_dtype(dtype);
      with_working_type(working, [&]<class T>(T) {
        std::fill_n(reinterpret_cast<T*>(divisor_.data()), kMaxLanes,
                    static_cast<T>(reduction_.reduced_count()));
      });
      result = finish_.apply(find_arithmetic("divide", working), std::array{0, 1}, working);
    }
    finish_.convert(result, dtype);

    for (const Reduction::Region& region : reduction_.regions()) {
      const Steps target{region.walk.row_strides()[0], region.walk.column_strides()[0]};
      stores_.emplace_back(RectangleCopy::Geometry{size_, target, {region.pitch * size_, size_}});
      direct_.push_back(region.has_lone_slabs() && !finds_index_ && finish_.step_count() == 0 &&
                        target.column == size_);
    }
    padding_.zero_padding(call.output());

    const od_machine& machine = call.machine();
    const double serial_ns =
        common::traffic_ns(machine, call.input(0).bytes() + call.output().bytes());
    const int64_t rectangles = reduction_.rectangle_count();
    threads_ = common::threads_for(machine, serial_ns);
    const int threads_per_rectangle = common::threads_for(machine, serial_ns / rectangles);
    shares_rectangles_ = rectangles < 4 * threads_ &&
                         threads_per_rectangle >= std::min<int64_t>(rectangles, threads_);
    if (shares_rectangles_) threads_ = threads_per_rectangle;
  }

  int64_t scratch_bytes() const { return threads_ * kThreadScratch; }

  void run(const Frame& frame) const {
    if (shares_rectangles_) {
      for_each_rectangle({}, [&](size_t region, const Rectangle& rectangle) {
        share_out(frame, threads_, [&](Share share, int thread) {
          reducer(frame, region, rectangle, share, thread);
        });
        const int64_t slots = reduction_.regions()[region].slots(rectangle);
        for (int thread = 1; thread < threads_; ++thread) {
          reducer_.merge(totals(frame, 0), totals(frame, thread), slots);
        }
        store(frame, region, rectangle, 0);
      });
    } else {
      share_out(frame, threads_, [&](Share share, int thread) {
        for_each_rectangle(share, [&](size_t region, const Rectangle& rectangle) {
          if (direct_[region]) return fold_into_output(frame, region, rectangle);
          reducer(frame, region, rectangle, {}, thread);
          store(frame, region, rectangle, thread);
        });
      });
    }
    padding_.run(frame.output(), nullptr);
  }

 private:
  // A thread's scratch is its totals, then the buffers that slabs and results pass through.
  static constexpr int64_t kThreadScratch = 2 * kBufferBytes + Reduction::kScratchBytes;

  static Totals totals(const Frame& frame, int thread) {
    std::byte* scratch = frame.scratch() + thread * kThreadScratch;
    return {scratch, scratch + kBufferBytes};
  }
  static std::byte* buffers(const Frame& frame, int thread) {
    return frame.scratch() + thread * kThreadScratch + 2 * kBufferBytes;
  }

  template <class Visit>
  void for_each_rectangle(Share share, const Visit& visit) const {
    for (size_t region = 0; region < stores_.size(); ++region) {
      reduction_.regions()[region].walk.for_each_rectangle(
          share, [&](const Rectangle& rectangle) { visit(region, rectangle); });
    }
  }

  void reducer(const Frame& frame, size_t index, const Rectangle& rectangle, Share share,
               int thread) const {
    const Reduction::Region& region = reduction_.regions()[index];
    const Reducer::Function absorb = region.across ? reducer_.across : reducer_.down;
    const Totals sums = totals(frame, thread);
    reducer_.start(sums, region.slots(rectangle));
    reduction_.for_each_slab(
        region, rectangle, share, frame.input(0), buffers(frame, thread),
        [&](const Slab& slab, const Reduction::Place& place) { absorb(slab, sums, place.slot); });
  }

  void fold_into_output(const Frame& frame, size_t index, const Rectangle& rectangle) const {
    const Reduction::Region& region = reduction_.regions()[index];
    const Totals results{frame.output() + rectangle.at[0], nullptr};
    reduction_.for_each_slab(region, rectangle, {}, frame.input(0), nullptr,
                             [&](Slab slab, const Reduction::Place& /*place*/) {
                               slab.alone = true;
                               slab.pitch = region.walk.row_strides()[0] / size_;
                               (region.across ? reducer_.across : reducer_.down)(slab, results, 0);
                             });
  }

  void store(const Frame& frame, size_t region, const Rectangle& rectangle, int thread) const {
    const Totals sums = totals(frame, thread);
    std::byte* results = finds_index_ ? sums.extras : sums.values;
    if (finish_.step_count() > 0) {
      const std::array<Source, 2> inputs{
          {{results, Source::kWhole}, {divisor_.data(), Source::kRepeating}}};
      results = buffers(frame, thread);
      finish_.run(results, inputs.data(), reduction_.regions()[region].slots(rectangle),
                  results + kBufferBytes);
    }
    stores_[region](frame.output() + rectangle.at[0], results, rectangle.rows, rectangle.columns);
  }

  Reducer reducer_;
  Reduction reduction_;
  bool finds_index_;
  int64_t size_;       // of a result
  RowProgram finish_;  // from the totals and the divisor to the results
  alignas(8) std::array<std::byte, kMaxLanes * 8> divisor_{};
  std::vector<RectangleCopy> stores_;  // for each region
  std::vector<bool> direct_;           // whether its results can skip the totals
  Copy padding_;
  int threads_ = 1;
  bool shares_rectangles_ = false;  // there are few, so all threads work on each
};

}  // namespace

void add_reduction_kernels(Registrar& registrar) {
  registrar.add_kernel<Reduce>("sum", "fold", ReduceKind::kSum);
  registrar.add_kernel<Reduce>("mean", "fold", ReduceKind::kSum);
  registrar.add_kernel<Reduce>("prod", "fold", ReduceKind::kProd);
  registrar.add_kernel<Reduce>("max", "fold", ReduceKind::kMax);
  registrar.add_kernel<Reduce>("min", "fold", ReduceKind::kMin);
  registrar.add_kernel<Reduce>("argmax", "fold", ReduceKind::kArgMax);
  registrar.add_kernel<Reduce>("argmin", "fold", ReduceKind::kArgMin);
}

}  // namespace opdock::simd
