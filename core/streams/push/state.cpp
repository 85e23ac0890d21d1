#include "core/streams/push/state.hpp"

#include <charconv>

#include "core/eager/host_data.hpp"
#include "core/runtime/tracer.hpp"

namespace opdock::core {
namespace {

constexpr const char* kFormat = "opdock.stream";
constexpr const char* kVersion = "1";

// Calls visit(offset) for each element of `view`, in bytes and in the order of `layout`.
template <class Visit>
void for_each_element(const DescView& view, std::span<const int> order, int64_t offset,
                      const Visit& visit) {
  if (order.empty()) return visit(offset);
  const int64_t step = view.stride(order[0]) * size_of(view.dtype());
  for (int64_t i = 0; i < view.extent(order[0]); ++i)
    for_each_element(view, order.subspan(1), offset + i * step, visit);
}

// The rings that hold a part of a cell are saved with that.
bool has_history(const StreamModel& model, int ring) {
  return !model.rings[ring].is_transient &&
         std::ranges::none_of(model.cells, [&](const Cell& cell) {
           return std::ranges::count(cell.parts, ring, &Cell::Part::ring) > 0;
         });
}

const Value& entry(const Value& map, std::string_view key) {
  const Value* found = map.find(key);
  if (found == nullptr)
    fail(OD_INVALID_ARGUMENT, "the state has no \"", key, "\"; is it that of another model?");
  return *found;
}

int64_t count_in(const Value& map, const char* key, int64_t granule) {
  const std::string& digits = entry(map, key).string();
  int64_t count = -1;
  const char* end = digits.data() + digits.size();
  if (std::from_chars(digits.data(), end, count).ptr != end || count < 0 ||
      count > INT64_MAX >> 16U || count % granule != 0) {
    fail(OD_INVALID_ARGUMENT, "the state's \"", key, "\", ", digits, ", is no count of frames");
  }
  return count;
}

std::vector<std::byte> bytes_in(Context& context, const Value& map, const std::string& key,
                                DType dtype, Ints shape) {
  Tensor& tensor = real(context, *static_cast<Tensor*>(entry(map, key).tensor().get()));
  if (tensor.desc().dtype() != dtype || !std::ranges::equal(tensor.desc().shape(), shape)) {
    fail(OD_INVALID_ARGUMENT, "the state's \"", key, "\" is ", name_of(tensor.desc().dtype()), ' ',
         tensor.desc().shape(), ", but must be ", name_of(dtype), ' ', shape);
  }
  std::vector<std::byte> bytes(tensor.desc().bytes());
  core::read(context, tensor, bytes);
  return bytes;
}

}  // namespace

StreamState::StreamState(const StreamModel& model)
    : progress(model), model_(&model), memory_(std::ssize(model.first_state)) {
  reset();
}

void StreamState::start_from(std::span<const std::byte> memory, int64_t frames) {
  std::ranges::copy(memory, memory_.data());
  progress.update(*model_, frames, false);
  silence = frames;
}

void StreamState::lay_out(StreamModel& model) {
  int64_t end = 0;
  const auto take = [&](int64_t bytes) {
    return std::exchange(end, Allocator::end_of(end, bytes));
  };
  for (Ring& ring : model.rings) {
    const int64_t spare = ring.has_lines && ring.is_transient ? 1 : 0;
    ring.offset =
        take(checked_product(ring.lines() + spare, checked_product(ring.slots, ring.step())));
  }
  for (Cell& cell : model.cells) {
    if (cell.parts.empty()) cell.offset = take(cell.first->desc().bytes());
  }
  model.first_state.assign(end, {});

  const StreamState first(model);
  for (int i = 0; i < std::ssize(model.rings); ++i) {
    if (!model.rings[i].padding.empty())
      first.pad(i, -model.rings[i].before, model.rings[i].before, 0);
  }
  for (int i = 0; i < std::ssize(model.cells); ++i)
    first.move_cell(i, model.cells[i].first->data(), true);
  std::copy_n(first.memory_.data(), end, model.first_state.begin());
}

void StreamState::repeat(int ring, const std::byte* written, int64_t count) const {
  const Ring& own = model_->rings[ring];
  if (own.is_transient) return;
  const int64_t half = own.capacity * own.step();
  std::byte* start = memory_.data() + own.offset;
  const int64_t begin = written - start;
  const int64_t end = begin + count * own.step();
  const int64_t middle = std::clamp(half, begin, end);
  for (int64_t line = own.lines(); line > 0; --line, start += own.pitch()) {
    if (middle > begin) std::memcpy(start + begin + half, start + begin, middle - begin);
    if (end > middle) std::memcpy(start + middle - half, start + middle, end - middle);
  }
}

void StreamState::write(int ring, int64_t frame, int64_t count, const std::byte* dense,
                        int64_t room) const {
  const Ring& own = model_->rings[ring];
  std::byte* start = frames(ring, frame);
  for (int64_t line = 0; line < own.lines(); ++line)
    std::memcpy(start + line * own.pitch(), dense + line * room * own.step(), count * own.step());
  repeat(ring, start, count);
}

void StreamState::read(int ring, int64_t frame, int64_t count, std::byte* dense,
                       int64_t room) const {
  const Ring& own = model_->rings[ring];
  const std::byte* start = frames(ring, frame);
  for (int64_t line = 0; line < own.lines(); ++line)
    std::memcpy(dense + line * room * own.step(), start + line * own.pitch(), count * own.step());
}

void StreamState::from_plain(int ring, int64_t frame, int64_t count, const std::byte* plain,
                             int64_t first, int64_t total) const {
  const Ring& own = model_->rings[ring];
  if (count == 0) return;
  if (plain != nullptr && own.has_lines)
    return write(ring, frame, count, plain + first * own.step(), total);
  std::byte* start = frames(ring, frame);
  for (int64_t line = 0; plain == nullptr && line < own.lines(); ++line)
    std::memset(start + line * own.pitch(), 0, count * own.step());
  if (plain != nullptr) own.signal.from_plain(start, count, plain, first, total);
  repeat(ring, start, count);
}

void StreamState::to_plain(int ring, int64_t frame, int64_t count, std::byte* plain, int64_t first,
                           int64_t total) const {
  const Ring& own = model_->rings[ring];
  if (count == 0) return;
  own.has_lines ? read(ring, frame, count, plain + first * own.step(), total)
                : own.signal.to_plain(frames(ring, frame), count, plain, first, total);
}

void StreamState::make_borders(int ring, int64_t written, bool has_ended) const {
  const Ring& own = model_->rings[ring];
  const int64_t needed = own.frames_for_border();
  if (progress.written[ring] < needed && (has_ended || written >= needed))
    pad(ring, -own.before, own.before, written);
  if (has_ended && own.after > 0) pad(ring, written, own.after, written);
}

void StreamState::pad(int ring, int64_t frame, int64_t count, int64_t length) const {
  const Ring& own = model_->rings[ring];
  std::byte* start = frames(ring, frame);
  for (int64_t line = 0; line < own.lines() * own.pitch(); line += own.pitch()) {
    for (int64_t at = 0; own.border == Border::kConstant && at < count * own.step();
         at += std::ssize(own.padding))
      std::ranges::copy(own.padding, start + line + at);
    for (int64_t i = 0; own.border != Border::kConstant && length > 0 && i < count; ++i) {
      const int64_t period = std::max<int64_t>(2 * length - 2, 1);
      const int64_t phase = std::abs(frame + i) % period;
      const int64_t source = own.border == Border::kEdge
                                 ? std::clamp<int64_t>(frame + i, 0, length - 1)
                                 : std::min(phase, period - phase);
      std::memcpy(start + line + i * own.step(), frames(ring, source) + line, own.step());
    }
  }
  repeat(ring, start, count);
}

void StreamState::move_cell(int index, std::byte* plain, bool is_into_state) const {
  const Cell& own = model_->cells[index];
  const auto move = [&](std::byte* inside, std::byte* outside, int64_t bytes) {
    is_into_state ? std::copy_n(outside, bytes, inside) : std::copy_n(inside, bytes, outside);
  };
  if (own.parts.empty()) move(cell(index), plain, own.first->desc().bytes());
  for (const auto& [ring, view, offset] : own.parts) {
    const Signal& signal = model_->rings[ring].signal;
    const int64_t count = view->extent(signal.axis);
    std::byte* const start = frames(ring, progress.written[ring] - count);
    std::byte* next = start;
    for_each_element(*view, signal.by_frames().order, offset, [&](int64_t at) {
      move(std::exchange(next, next + size_of(signal.dtype)), plain + at, size_of(signal.dtype));
    });
    if (is_into_state) repeat(ring, start, count);
  }
}

Value StreamState::to_map(Context& context) const {
  Value map = Value::map({named("format", kFormat), named("version", kVersion),
                          named("frames", text(progress.pushed)), named("silence", text(silence)),
                          named("model", model_->fingerprint.words())});
  const auto add = [&](std::string key, DType dtype, Ints shape, const auto& fill) {
    TensorRef tensor = create(context, plain_descriptor(raw(dtype), shape, context.runtime().cpu()),
                              [&](std::span<std::byte> bytes) { fill(bytes.data()); });
    map.push_back(named(std::move(key), opdock::Tensor(od_get_api(), tensor.detach())));
  };
  for (int i = 0; i < std::ssize(model_->cells); ++i) {
    const Descriptor& desc = model_->cells[i].first->desc();
    add("state." + model_->cells[i].name, desc.dtype(), desc.shape(),
        [&](std::byte* plain) { move_cell(i, plain, false); });
  }
  const std::vector<int64_t> needed = progress.first_needed(*model_);
  for (int i = 0; i < std::ssize(needed); ++i) {
    if (!has_history(*model_, i)) continue;
    const Signal& signal = model_->rings[i].signal;
    const int64_t count = progress.written[i] - needed[i];
    add(text("history.", i), signal.dtype, signal.shape_with(count),
        [&](std::byte* plain) { to_plain(i, needed[i], count, plain, 0, count); });
  }
  return map;
}

StreamState StreamState::from_map(Context& context, const StreamModel& model, const Value& map) {
  const Value* format = map.kind() == OD_MAP ? map.find("format") : nullptr;
  if (format == nullptr || format->kind() != OD_STRING || format->string() != kFormat)
    fail(OD_INVALID_ARGUMENT, "this is not the state of a stream");
  if (const std::string& version = entry(map, "version").string(); version != kVersion)
    fail(OD_UNSUPPORTED, "the state has version ", version, ", but this release knows ", kVersion);

  StreamState state(model);
  state.progress.update(model, count_in(map, "frames", model.granule), false);
  state.silence = std::min(count_in(map, "silence", model.granule), state.progress.pushed);
  int64_t unread = std::ranges::count_if(map.items(), [](const Value& item) {
    return item.is_tensor() && !item.key().starts_with(kControlPrefix);
  });
  for (int i = 0; i < std::ssize(model.cells); ++i, --unread) {
    const Descriptor& desc = model.cells[i].first->desc();
    const std::string key = "state." + model.cells[i].name;
    state.move_cell(i, bytes_in(context, map, key, desc.dtype(), desc.shape()).data(), true);
  }
  const std::vector<int64_t> needed = state.progress.first_needed(model);
  for (int i = 0; i < std::ssize(needed); ++i) {
    if (!has_history(model, i)) continue;
    const Signal& signal = model.rings[i].signal;
    const int64_t count = state.progress.written[i] - needed[i];
    const std::vector<std::byte> plain =
        bytes_in(context, map, text("history.", i), signal.dtype, signal.shape_with(count));
    state.from_plain(i, needed[i], count, plain.data(), 0, count);
    --unread;
  }
  if (unread != 0)
    fail(OD_INVALID_ARGUMENT, "the state has ", unread,
         " tensors too many; is it another model's?");
  if (const Value* own = map.find("model");
      own != nullptr && model.fingerprint.contradicts(own->string())) {
    fail(OD_INVALID_ARGUMENT, "the state is that of another model than this ", model.type,
         ", or of other weights; reset the stream, or remove the state's \"model\" to take it "
         "anyway");
  }
  return state;
}

}  // namespace opdock::core
