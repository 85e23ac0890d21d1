// sum, mean, prod, max, min, argmax and argmin.
#include "simd/loops/reduction.hpp"
#include "simd/ops/pass.hpp"

namespace opdock::simd {
namespace {

bool finds_index(FoldKind kind) { return kind == FoldKind::kArgMax || kind == FoldKind::kArgMin; }

DType folded_dtype(const Signature& call, FoldKind kind) {
  return working_dtype(finds_index(kind) ? call.input(0).dtype() : call.output().dtype());
}

Reduction plan(const Signature& call, FoldKind kind, const Fold& fold) {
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
  return {input,
          axes,
          {kept, View::broadcast(index, input.shape()), folded_dtype(call, kind), fold.max_across}};
}

class Reduce {
 public:
  static void query(Query& query, FoldKind /*kind*/) {
    offer_pass(query, query.input(0).bytes() + query.output().bytes(), 0, 0, [&] {
      Layout layout = query.input(0).layout();
      const Ints axes = query.ints("axes");
      for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
        std::erase_if(layout.tiles, [&](od_tile tile) { return tile.axis == *axis; });
        if (!query.flag("keepdims")) layout = without_axis(std::move(layout), *axis);
      }
      return layout;
    });
  }

  Reduce(const Signature& call, FoldKind kind)
      : fold_(find_fold(kind, folded_dtype(call, kind))),
        reduction_(plan(call, kind, fold_)),
        finds_index_(finds_index(kind)),
        size_(size_of(call.output().dtype())),
        finish_({working_dtype(call.output().dtype()), working_dtype(call.output().dtype())}) {
    const DType dtype = call.output().dtype();
    Program::Value result = 0;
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
      stores_.emplace_back(TileCopy::Geometry{size_, target, {region.pitch * size_, size_}});
      direct_.push_back(region.has_lone_slabs() && !finds_index_ && finish_.step_count() == 0 &&
                        target.column == size_);
    }
    padding_.zero_padding(call.output());

    const od_machine& machine = call.machine();
    const double serial_ns =
        common::traffic_ns(machine, call.input(0).bytes() + call.output().bytes());
    const int64_t tiles = reduction_.tile_count();
    threads_ = common::threads_for(machine, serial_ns);
    const int threads_per_tile = common::threads_for(machine, serial_ns / tiles);
    shares_tiles_ = tiles < 4 * threads_ && threads_per_tile >= std::min<int64_t>(tiles, threads_);
    if (shares_tiles_) threads_ = threads_per_tile;
  }

  int64_t scratch_bytes() const { return threads_ * kThreadScratch; }

  void run(const Frame& frame) const {
    if (shares_tiles_) {
      for_each_tile({}, [&](size_t region, const Tile& tile) {
        share_out(frame, threads_,
                  [&](Share share, int thread) { fold(frame, region, tile, share, thread); });
        const int64_t slots = reduction_.regions()[region].slots(tile);
        for (int thread = 1; thread < threads_; ++thread) {
          fold_.merge(totals(frame, 0), totals(frame, thread), slots);
        }
        store(frame, region, tile, 0);
      });
    } else {
      share_out(frame, threads_, [&](Share share, int thread) {
        for_each_tile(share, [&](size_t region, const Tile& tile) {
          if (direct_[region]) return fold_into_output(frame, region, tile);
          fold(frame, region, tile, {}, thread);
          store(frame, region, tile, thread);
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
  void for_each_tile(Share share, const Visit& visit) const {
    for (size_t region = 0; region < stores_.size(); ++region) {
      reduction_.regions()[region].walk.for_each_tile(
          share, [&](const Tile& tile) { visit(region, tile); });
    }
  }

  void fold(const Frame& frame, size_t index, const Tile& tile, Share share, int thread) const {
    const Reduction::Region& region = reduction_.regions()[index];
    const Fold::Function absorb = region.across ? fold_.across : fold_.down;
    const Totals sums = totals(frame, thread);
    fold_.start(sums, region.slots(tile));
    reduction_.for_each_slab(
        region, tile, share, frame.input(0), buffers(frame, thread),
        [&](const Slab& slab, const Reduction::Place& place) { absorb(slab, sums, place.slot); });
  }

  void fold_into_output(const Frame& frame, size_t index, const Tile& tile) const {
    const Reduction::Region& region = reduction_.regions()[index];
    const Totals results{frame.output() + tile.at[0], nullptr};
    reduction_.for_each_slab(region, tile, {}, frame.input(0), nullptr,
                             [&](Slab slab, const Reduction::Place& /*place*/) {
                               slab.alone = true;
                               slab.pitch = region.walk.row_strides()[0] / size_;
                               (region.across ? fold_.across : fold_.down)(slab, results, 0);
                             });
  }

  void store(const Frame& frame, size_t region, const Tile& tile, int thread) const {
    const Totals sums = totals(frame, thread);
    std::byte* results = finds_index_ ? sums.extras : sums.values;
    if (finish_.step_count() > 0) {
      const std::array<Source, 2> inputs{
          {{results, Source::kWhole}, {divisor_.data(), Source::kRepeating}}};
      results = buffers(frame, thread);
      finish_.run(results, inputs.data(), reduction_.regions()[region].slots(tile),
                  results + kBufferBytes);
    }
    stores_[region](frame.output() + tile.at[0], results, tile.rows, tile.columns);
  }

  Fold fold_;
  Reduction reduction_;
  bool finds_index_;
  int64_t size_;    // of a result
  Program finish_;  // from the totals and the divisor to the results
  alignas(8) std::array<std::byte, kMaxLanes * 8> divisor_{};
  std::vector<TileCopy> stores_;  // for each region
  std::vector<bool> direct_;      // whether its results can skip the totals
  Copy padding_;
  int threads_ = 1;
  bool shares_tiles_ = false;  // there are few, so all threads work on each
};

}  // namespace

void add_reduction_kernels(Registrar& registrar) {
  registrar.add_kernel<Reduce>("sum", "fold", FoldKind::kSum);
  registrar.add_kernel<Reduce>("mean", "fold", FoldKind::kSum);
  registrar.add_kernel<Reduce>("prod", "fold", FoldKind::kProd);
  registrar.add_kernel<Reduce>("max", "fold", FoldKind::kMax);
  registrar.add_kernel<Reduce>("min", "fold", FoldKind::kMin);
  registrar.add_kernel<Reduce>("argmax", "fold", FoldKind::kArgMax);
  registrar.add_kernel<Reduce>("argmin", "fold", FoldKind::kArgMin);
}

}  // namespace opdock::simd
