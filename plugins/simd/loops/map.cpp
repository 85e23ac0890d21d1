#include "simd/loops/map.hpp"

#include "common/cost.hpp"

namespace opdock::simd {
namespace {

constexpr int64_t kShortRow = 64;
// Where nothing needs a buffer, rectangles need only be small enough to share among threads.
constexpr int64_t kDirectRectangleElements = 4 * kBufferElements;
// Small enough that reading one rectangle overlaps with writing the last.
constexpr int64_t kStreamedRectangleElements = kBufferElements / 2;

}  // namespace

Map::Map(const Signature& call, RowProgram program, double compute_ns)
    : program_(std::move(program)),
      function_(program_.sole_function()),
      streaming_(should_stream(call.machine(), call.output())) {
  const DescView output = call.output();
  std::vector<View> views{View::whole(output)};
  for (int i = 0; i < call.input_count(); ++i) {
    views.push_back(View::broadcast(call.input(i), output.shape()));
  }
  for (const View& view : views) sizes_.push_back(size_of(view.desc.dtype()));

  const std::vector<Nest> nests = cover(output.shape(), views);
  bool buffered = function_ == nullptr;
  for (const Nest& nest : nests) {
    Sweep sweep = plan(nest, kDirectRectangleElements);
    const auto needs_buffer = [](const Access& access) { return access.kind != Access::kDirect; };
    if (function_ == nullptr || std::ranges::any_of(sweep.operands, needs_buffer)) {
      sweep = plan(nest, streaming_ ? kStreamedRectangleElements : kBufferElements);
      buffered = true;
    }
    for (int i = 0; i < std::ssize(sizes_); ++i) footprint_ += sweep.walk.footprint(i, sizes_[i]);
    sweeps_.push_back(std::move(sweep));
  }
  padding_.zero_padding(output);

  const od_machine& machine = call.machine();
  threads_ = common::threads_for(machine, common::traffic_ns(machine, footprint_) + compute_ns);
  if (buffered) thread_scratch_ = std::ssize(sizes_) * kBufferBytes + program_.scratch_bytes();
  if (!buffered && threads_ == 1 && nests.size() == 1 && nests[0].loops.size() <= 1 &&
      padding_.empty()) {
    single_row_ = nests[0].elements();
  }
}

Map::Sweep Map::plan(const Nest& nest, int64_t rectangle_elements) const {
  Sweep sweep{Walk(nest, choose_tiling(nest, sizes_, rectangle_elements)), false};
  const Rectangle& rectangle = sweep.walk.first_rectangle();
  sweep.joined = rectangle.rows > 1 && rectangle.columns < kShortRow &&
                 rectangle.columns == nest.loop(0).count;
  for (int i = 0; i < std::ssize(sizes_); ++i) sweep.operands[i] = plan_access(sweep, i);
  return sweep;
}

Map::Access Map::plan_access(const Sweep& sweep, int operand) const {
  const int64_t size = sizes_[operand];
  const int64_t columns = sweep.walk.first_rectangle().columns;
  const Steps steps{sweep.walk.row_strides()[operand], sweep.walk.column_strides()[operand]};
  const Steps dense{columns * size, size};
  if ((steps.column == size || columns == 1) && (!sweep.joined || steps.row == dense.row)) {
    if (operand > 0 || !streaming_) return {Access::kDirect, steps.row};
    const int64_t run = columns * size * (sweep.joined ? sweep.walk.first_rectangle().rows : 1);
    if (run < kShortestStreamedRow) return {Access::kDirect, steps.row};
    return {Access::kStreamed, steps.row};
  }
  if (operand == 0) return {Access::kStaged, dense.row, RectangleCopy({size, steps, dense})};
  if (sweep.joined && steps.row == 0 && kMaxLanes % columns == 0) {
    return {Access::kRepeating, 0, RectangleCopy({size, dense, steps})};
  }
  if (!sweep.joined && steps.column == 0 && columns >= kMaxLanes) {
    return {Access::kRepeating, kMaxLanes * size,
            RectangleCopy({size, {kMaxLanes * size, size}, steps})};
  }
  return {Access::kStaged, dense.row, RectangleCopy({size, dense, steps})};
}

void Map::run_rectangles(const Frame& frame) const {
  const bool banded = sweeps_.size() > 1 || !padding_.empty();
  share_out(frame, threads_, [&](Share share, int thread) {
    std::byte* scratch = frame.scratch() + thread * thread_scratch_;
    share.for_each_band(banded ? footprint_ : 0, [&](Share band) {
      for (const Sweep& sweep : sweeps_) run_sweep(frame, sweep, band, scratch);
      padding_.run(frame.output(), nullptr, band);
    });
    if (streaming_) finish_streaming();
  });
}

// The inputs' next page comes in while these results go out.
void Map::stream_out(const Sweep& sweep, std::byte* target, const std::byte* results, int64_t count,
                     const Source* inputs) const {
  std::array<Upcoming, kMaxOperands - 1> upcoming;
  size_t used = 0;
  for (size_t i = 1; i < sizes_.size(); ++i) {
    if (sweep.operands[i].kind != Access::kDirect) continue;
    upcoming[used++] = {inputs[i - 1].data + kStreamAhead, kCacheLine * sizes_[i] / sizes_[0]};
  }
  stream_row(target, results, count * sizes_[0], {upcoming.data(), used});
}

void Map::run_sweep(const Frame& frame, const Sweep& sweep, Share share, std::byte* scratch) const {
  const int input_count = frame.input_count();
  // What each input's buffer holds. A broadcast operand is staged once for many rectangles.
  struct Held {
    const std::byte* from;
    int64_t rows;
    int64_t columns;
    bool operator==(const Held&) const = default;
  };
  std::array<Held, kMaxOperands - 1> held{};
  const Access& output = sweep.operands[0];
  // In place, the result's lines have just been read, so streaming them would save nothing.
  const bool direct = output.kind == Access::kDirect ||
                      (output.kind == Access::kStreamed && frame.output() == frame.input(0));
  const bool streamed = !direct && output.kind == Access::kStreamed;

  sweep.walk.for_each_rectangle(share, [&](const Rectangle& rectangle) {
    std::array<Source, kMaxOperands - 1> inputs;
    for (int i = 0; i < input_count; ++i) {
      const Access& access = sweep.operands[i + 1];
      Held wanted{frame.input(i) + rectangle.at[i + 1], rectangle.rows, rectangle.columns};
      inputs[i] = {wanted.from, Source::kWhole};
      if (access.kind == Access::kDirect) continue;
      if (access.kind == Access::kRepeating) {
        inputs[i].index_mask = Source::kRepeating;
        if (sweep.joined) wanted.rows = kMaxLanes / rectangle.columns;
        if (!sweep.joined) wanted.columns = kMaxLanes;
      }
      std::byte* buffer = scratch + (i + 1) * kBufferBytes;
      inputs[i].data = buffer;
      if (wanted != held[i]) access.copy(buffer, wanted.from, wanted.rows, wanted.columns);
      held[i] = wanted;
    }

    std::byte* target = frame.output() + rectangle.at[0];
    std::byte* results = direct ? target : scratch;
    const int64_t rows = sweep.joined ? 1 : rectangle.rows;
    const int64_t count = sweep.joined ? rectangle.rows * rectangle.columns : rectangle.columns;
    for (int64_t row = 0; row < rows; ++row) {
      if (function_ != nullptr) {
        function_(results, inputs.data(), count);
      } else {
        program_.run(results, inputs.data(), count, scratch + (input_count + 1) * kBufferBytes);
      }
      if (streamed) {
        stream_out(sweep, target + row * output.pitch, results, count, inputs.data());
      } else {
        results += output.pitch;
      }
      for (int i = 0; i < input_count; ++i) inputs[i].data += sweep.operands[i + 1].pitch;
    }
    if (output.kind == Access::kStaged)
      output.copy(target, scratch, rectangle.rows, rectangle.columns);
  });
}

}  // namespace opdock::simd
