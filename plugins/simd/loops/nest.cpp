#include "simd/loops/nest.hpp"

namespace opdock::simd {
namespace {

OperandOffsets difference(OperandOffsets to, const OperandOffsets& from) {
  to.add(from, -1);
  return to;
}

int64_t length(const OperandOffsets& step) {
  int64_t sum = 0;
  for (const int64_t stride : step) sum += std::abs(stride);
  return sum;
}

// One axis of the index space, as all operands see it.
class SharedAxis {
 public:
  SharedAxis(std::span<const View> views, size_t axis) : views_(views), axis_(axis) {}

  OperandOffsets at(int64_t index) const {
    OperandOffsets offsets{};
    for (size_t i = 0; i < views_.size(); ++i) {
      const DescView desc = views_[i].desc;
      const View::Axis& map = views_[i].axes[axis_];
      if (map.axis < 0) continue;
      offsets[i] = desc.offset(map.axis, map.begin + index * map.step) * size_of(desc.dtype());
    }
    return offsets;
  }

  // After how many indices every operand is at the same place in a block again.
  int64_t period(int64_t extent) const {
    int64_t period = 1;
    for (const View& view : views_) {
      const View::Axis& map = view.axes[axis_];
      if (map.axis < 0 || !view.desc.is_blocked()) continue;
      const int64_t block = view.desc.block(map.axis);
      period = std::min(std::lcm(period, block / std::gcd(block, map.step)), extent);
    }
    return period;
  }

  // Repeats `nest` for each of `count` periods.
  void repeat(Nest& nest, int64_t count, int64_t period) const {
    if (count > 1) nest.loops.push_back({count, difference(at(period), at(0))});
  }

  std::vector<Nest> cut(int64_t extent, int64_t period) const {
    std::vector<Nest> pieces = runs(0, period);
    for (Nest& piece : pieces) repeat(piece, extent / period, period);
    for (Nest& piece : runs(extent - extent % period, extent)) pieces.push_back(std::move(piece));
    return pieces;
  }

 private:
  std::vector<Nest> runs(int64_t begin, int64_t end) const {
    std::vector<Nest> pieces(end - begin);
    for (int64_t i = begin; i < end; ++i) pieces[i - begin].base = at(i);
    for (size_t before = 0; before != pieces.size();) {
      before = pieces.size();
      roll_up(pieces);
    }
    return pieces;
  }

  // Replaces each run of like, evenly spaced pieces by a loop over its first.
  static void roll_up(std::vector<Nest>& pieces) {
    const auto follows = [&](size_t i) {
      return i < pieces.size() && pieces[i].loops == pieces[i - 1].loops;
    };
    const auto gap = [&](size_t i) { return difference(pieces[i].base, pieces[i - 1].base); };
    size_t kept = 0;
    for (size_t first = 0, end = 1; first < pieces.size(); first = end++) {
      // The last lane of a block must not take the first of the next from its neighbours.
      const bool starts_run =
          follows(end) && !(follows(end + 1) && length(gap(end + 1)) < length(gap(end)));
      if (starts_run) {
        const OperandOffsets step = gap(end);
        while (follows(end) && gap(end) == step) ++end;
        pieces[first].loops.push_back({static_cast<int64_t>(end - first), step});
      }
      std::swap(pieces[kept++], pieces[first]);
    }
    pieces.resize(kept);
  }

  std::span<const View> views_;
  size_t axis_;
};

std::vector<Nest> product(const std::vector<Nest>& nests, const std::vector<Nest>& pieces) {
  std::vector<Nest> all;
  all.reserve(nests.size() * pieces.size());
  for (const Nest& nest : nests) {
    for (const Nest& piece : pieces) {
      Nest& both = all.emplace_back(nest);
      both.base.add(piece.base);
      both.loops.insert(both.loops.end(), piece.loops.begin(), piece.loops.end());
    }
  }
  return all;
}

void order_and_merge(std::vector<Loop>& loops, int lead) {
  // Subtracting 1 sends a stride of 0 outermost.
  std::ranges::sort(loops, {}, [&](const Loop& loop) {
    return static_cast<uint64_t>(std::abs(loop.strides[lead]) - 1);
  });
  size_t kept = 0;
  for (const Loop& loop : loops) {
    if (kept > 0 && loops[kept - 1].strides.times(loops[kept - 1].count) == loop.strides) {
      loops[kept - 1].count *= loop.count;
    } else {
      loops[kept++] = loop;
    }
  }
  loops.resize(kept);
}

}  // namespace

int64_t Nest::elements() const {
  int64_t count = 1;
  for (const Loop& each : loops) count *= each.count;
  return count;
}

View View::broadcast(DescView desc, Ints shape) {
  View view{desc, std::vector<Axis>(shape.size())};
  const size_t missing = shape.size() - desc.rank();
  for (int axis = 0; axis < desc.rank(); ++axis) {
    if (desc.extent(axis) == shape[missing + axis]) view.axes[missing + axis].axis = axis;
  }
  return view;
}

View View::select(Ints chosen) const {
  View view{desc, {}};
  view.axes.reserve(chosen.size());
  for (const int64_t axis : chosen) view.axes.push_back(axes[axis]);
  return view;
}

std::vector<Nest> cover(Ints shape, std::span<const View> views, int lead) {
  if (std::ranges::find(shape, 0) != shape.end()) return {};
  std::vector<Nest> nests(1);
  nests[0].loops.reserve(shape.size());
  for (size_t index = 0; index < shape.size(); ++index) {
    const SharedAxis axis(views, index);
    const int64_t period = axis.period(shape[index]);
    if (period > 1) {
      nests = product(nests, axis.cut(shape[index], period));
      continue;
    }
    for (Nest& nest : nests) {
      nest.base.add(axis.at(0));
      axis.repeat(nest, shape[index], 1);
    }
  }
  for (Nest& nest : nests) order_and_merge(nest.loops, lead);
  return nests;
}

std::vector<Nest> cover_padding(DescView desc) {
  std::vector<Nest> nests;
  if (!desc.has_padding()) return nests;
  View view = View::whole(desc);
  Shape shape(desc.shape().begin(), desc.shape().end());
  for (int axis = 0; axis < desc.rank(); ++axis) {
    view.axes[axis].begin = desc.extent(axis);
    shape[axis] = padded_extent(desc, axis) - desc.extent(axis);
    for (Nest& nest : cover(shape, {&view, 1})) nests.push_back(std::move(nest));
    view.axes[axis].begin = 0;
    shape[axis] = padded_extent(desc, axis);
  }
  return nests;
}

}  // namespace opdock::simd
