// Slice, concat and reorder in each layout, beside a memcpy and beside the way through plain.
#include <set>

#include "bench/data.hpp"
#include "bench/floors.hpp"

namespace opdock::bench {
namespace {

constexpr int64_t kLine = 64;         // bytes
constexpr int64_t kFirstChannel = 5;  // on no block's boundary

// The plain input, which is made once and only if it is needed.
class Source {
 public:
  explicit Source(Noise values) : noise(std::move(values)) {}

  Tensor in(const std::string& layout) const {
    if (!*plain_) *plain_ = noise.tensor();
    return plain_->to_layout(layout);
  }

  Noise noise;

 private:
  std::shared_ptr<Tensor> plain_ = std::make_shared<Tensor>();
};

// The bytes of the cache lines that hold channels [begin, end) of a dense tensor. Their pattern
// repeats from pixel to pixel, so a short row stands for all.
int64_t touched(const Shape& shape, const std::string& layout, int64_t begin, int64_t end) {
  constexpr int64_t kPixels = 16;
  const Desc row =
      Desc::dense(DType::kFloat32, Shape{1, shape[1], 1, kPixels}, Layout::parse(layout, 4));
  std::set<int64_t> lines;
  for (int64_t channel = begin; channel < end; ++channel) {
    for (int64_t pixel = 0; pixel < kPixels; ++pixel) {
      lines.insert((row.offset(1, channel) + row.offset(3, pixel)) * sizeof(float) / kLine);
    }
  }
  return std::ssize(lines) * kLine * shape[0] * shape[2] * shape[3] / kPixels;
}

struct Channels {
  int64_t begin;
  int64_t end;

  Tensor of(const Tensor& x) const { return slice_axis(x, 1, begin, end); }
  Shape of(Shape shape) const {
    shape[1] = end - begin;
    return shape;
  }
};

// One operation, from operands in layout `from` to a dense result in layout `to`.
struct Cut {
  std::string name;
  std::string from;
  std::string to;
  std::vector<Channels> operands;  // the channels of the source that each holds
  Channels result;                 // and those that the result does
  std::function<Tensor(const std::vector<Tensor>&)> apply;
};

// `result`, dense in `layout` and in storage other than that of `operand`.
Tensor copied(const Tensor& result, const Tensor& operand, const std::string& layout) {
  const Tensor dense = result.to_layout(layout);
  return dense.storage_id() == operand.storage_id() ? copy(dense) : dense;
}

Trial prepare(const Source& source, const Cut& cut, bool through_plain) {
  std::vector<Tensor> operands;
  for (const Channels& channels : cut.operands) {
    operands.push_back(copy(channels.of(source.in("nchw"))).to_layout(cut.from));
  }
  const auto step = [=] {
    if (!through_plain) return copied(cut.apply(operands), operands[0], cut.to);
    std::vector<Tensor> plain = operands;
    for (Tensor& operand : plain) operand = operand.to_layout("nchw");
    return cut.apply(plain).to_layout(cut.to);
  };
  verify(step(), cut.result.of(source.noise.shape), [&](const Shape& i) {
    return source.noise(Shape{i[0], cut.result.begin + i[1], i[2], i[3]});
  });
  return {step};
}

void add_cut(Bench& bench, const Source& source, const Cut& cut) {
  bench.add("opdock/" + cut.name, [=] { return prepare(source, cut, false); });
  bench.add("through plain/" + cut.name, [=] { return prepare(source, cut, true); });
  const Shape& shape = source.noise.shape;
  const Channels& result = cut.result;
  int64_t bytes = touched(result.of(shape), cut.to, 0, result.end - result.begin);
  for (const Channels& held : cut.operands) {
    bytes += touched(held.of(shape), cut.from, std::max(result.begin, held.begin) - held.begin,
                     std::min(result.end, held.end) - held.begin);
  }
  // A copy both reads and writes its length.
  add_memcpy_floor(bench, "memcpy/" + cut.name, bytes / 2);
}

void add_view(Bench& bench, const std::string& contender, const Source& source,
              const std::string& layout) {
  bench.add(text(contender, "/view in ", layout), [=] {
    const Tensor x = source.in(layout);
    const std::vector<Range> ranges{{}, {16, 32}, {1, 3}, {1, 3}};
    const Tensor view = slice(x, ranges);
    if (view.storage_id() != x.storage_id()) fail(OD_FAILED, "the slice is not a view");
    verify(copy(view), {x.extent(0), 16, 2, 2}, [&](const Shape& i) {
      return source.noise(Shape{i[0], i[1] + 16, i[2] + 1, i[3] + 1});
    });
    return Trial{[=] { slice(x, ranges); }};
  });
}

}  // namespace

void add_benchmarks(Bench& bench) {
  const Source source(Noise{bench.parameter("shape", {1, 64, 64, 64})});
  if (source.noise.shape.size() != 4) fail(OD_INVALID_ARGUMENT, "the shape must have four axes");
  const int64_t channels = source.noise.shape[1];
  const Channels all{0, channels};
  const Channels middle{kFirstChannel, channels - 3};
  const std::vector<Channels> halves{{0, channels / 2}, {channels / 2, channels}};
  const auto take_middle = [=](const std::vector<Tensor>& x) { return middle.of(x[0]); };
  const auto join = [](const std::vector<Tensor>& parts) { return concat(parts, 1); };
  const auto keep = [](const std::vector<Tensor>& x) { return x[0]; };

  const std::vector<std::string> layouts{"nchw", "nhwc", "nChw8c", "nChw16c"};
  for (const std::string& layout : layouts) {
    add_view(bench, "opdock", source, layout);
    add_view(bench, "a small view", Source(Noise{{1, 64, 4, 4}}), layout);
    add_cut(bench, source, {"slice in " + layout, layout, layout, {all}, middle, take_middle});
    add_cut(bench, source, {"concat in " + layout, layout, layout, halves, all, join});
    for (const std::string& to : layouts) {
      if (to != layout)
        add_cut(bench, source, {text(layout, " to ", to), layout, to, {all}, all, keep});
    }
  }
}

}  // namespace opdock::bench
