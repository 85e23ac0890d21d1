#include "cli/check/inspect.hpp"

#include "cli/check/probes.hpp"

namespace opdock::cli::checker {
namespace {

// Also a multiple of any alignment that an operand is given.
constexpr int64_t kGuardBytes = 512;
constexpr std::byte kOtherGarbage{0x5a};

// One operand, or the scratch, in a buffer of its own.
struct Arena {
  std::string name;
  int64_t start = 0;  // of the data, in the buffer
  int64_t bytes = 0;
  int64_t first = 0;  // the first element, in the data
  Bytes before{};
  Bytes after{};
  std::shared_ptr<void> buffer{};

  std::span<std::byte> data(Bytes& image) const { return std::span(image).subspan(start, bytes); }
};

Arena arena_for(std::string name, const od_operand& operand, const Lane& lane) {
  const DescView desc(operand.desc);
  Arena arena{std::move(name), 0, operand.desc->opaque_bytes};
  if (!desc.is_opaque()) {
    const Span span(desc);
    arena.bytes = (span.end - span.begin) * size_of(desc.dtype());
    arena.first = -span.begin * size_of(desc.dtype());
  }
  // As well or as badly aligned as the original.
  const uintptr_t base = lane.is_host() ? reinterpret_cast<uintptr_t>(operand.buffer) : 0;
  arena.start = kGuardBytes + (base + operand.offset - arena.first) % kGuardBytes;
  return arena;
}

class Inspection {
 public:
  Inspection(const PreparedKernel& kernel, const od_frame& frame, const Lane& lane)
      : kernel_(kernel), frame_(frame), lane_(lane), inputs_(frame.input_count) {
    operands_.assign(frame.inputs, frame.inputs + inputs_);
    operands_.insert(operands_.end(), frame.outputs, frame.outputs + frame.output_count);
    for (size_t i = 0; i < operands_.size(); ++i) {
      const std::string name = i < inputs_ ? text("input ", i) : text("output ", i - inputs_);
      arenas_.push_back(arena_for(name, operands_[i], lane));
    }
    // A device's scratch is a buffer without an offset, so nothing can lie before it.
    if (kernel.scratch_bytes > 0) {
      arenas_.push_back({"its scratch", lane.is_host() ? kGuardBytes : 0, kernel.scratch_bytes});
    }
    for (Arena& arena : arenas_) {
      arena.before.assign(arena.start + arena.bytes + kGuardBytes, kGarbage);
      arena.after.resize(arena.before.size());
      arena.buffer = lane.allocate(std::ssize(arena.before));
    }
  }
  Inspection(const Inspection&) = delete;
  Inspection& operator=(const Inspection&) = delete;
  // After an error, work on the buffers may still be pending.
  ~Inspection() {
    od_error_release(guard(od_get_api(), [&] { lane_.finish(); }));
  }

  Marks run_all(bool decoys) {
    for (size_t i = 0; i < inputs_; ++i) {
      lane_.download(operands_[i].buffer, operands_[i].offset - arenas_[i].first,
                     arenas_[i].data(arenas_[i].before));
    }
    lane_.finish();
    if (decoys) run_decoy();
    // An element that holds two kinds of garbage in turn was never written.
    run(kOtherGarbage, false);
    std::vector<Array> earlier;
    for (size_t i = inputs_; i < operands_.size(); ++i) earlier.push_back(elements_of(i, i));
    run(kGarbage, false);
    std::vector<Array> results;
    for (size_t i = inputs_; i < operands_.size(); ++i) {
      results.push_back(elements_of(i, i));
      check_written(arenas_[i].name, earlier[i - inputs_], results.back());
      deliver(i);
    }
    if ((kernel_.flags & OD_OFFER_IN_PLACE) != 0 && inputs_ > 0 && !results.empty() &&
        DescView(operands_[0].desc) == DescView(operands_[inputs_].desc) && !repeats(0)) {
      run(kGarbage, true);
      demand_same(elements_of(inputs_, 0), results[0], "it offers OD_OFFER_IN_PLACE, but in place");
      marks_.insert("property in-place");
    }
    return marks_;
  }

 private:
  // A kernel that keeps what it has read, or goes by its address, will not notice the real
  // elements.
  void run_decoy() {
    std::vector<Bytes> real;
    for (size_t i = 0; i < inputs_; ++i) {
      real.push_back(arenas_[i].before);
      const DescView desc(operands_[i].desc);
      if (is_float(desc.dtype()) && !desc.is_opaque())
        std::ranges::fill(arenas_[i].data(arenas_[i].before), std::byte{0});
    }
    run(kGarbage, false);
    for (size_t i = 0; i < inputs_; ++i) arenas_[i].before = std::move(real[i]);
  }

  void run(std::byte garbage, bool in_place) {
    std::vector<od_operand> operands = operands_;
    od_frame frame = frame_;
    for (size_t i = 0; i < arenas_.size(); ++i) {
      Arena& arena = arenas_[i];
      if (i >= inputs_)
        std::memset(arena.before.data(), std::to_integer<int>(garbage), arena.before.size());
      lane_.upload(arena.buffer.get(), 0, arena.before);
      if (i < operands.size()) {
        operands[i] = {operands[i].desc, arena.buffer.get(), arena.start + arena.first};
      } else {
        frame.scratch = lane_.is_host() ? static_cast<char*>(arena.buffer.get()) + arena.start
                                        : arena.buffer.get();
      }
    }
    if (in_place)
      operands[inputs_] = {operands[inputs_].desc, operands[0].buffer, operands[0].offset};
    frame.inputs = operands.data();
    frame.outputs = operands.data() + inputs_;
    launch(frame);
    for (Arena& arena : arenas_) lane_.download(arena.buffer.get(), 0, arena.after);
    lane_.finish();

    for (size_t i = 0; i < arenas_.size(); ++i) {
      check_guards(arenas_[i]);
      if (in_place && (i == 0 || i == inputs_)) {
        if (i == 0) check_lanes(arenas_[0], operands_[inputs_].desc);
      } else if (i < inputs_) {
        if (!same(arenas_[i].after, arenas_[i].before))
          throw Breach("it changed " + arenas_[i].name);
      } else if (i < operands_.size()) {
        check_lanes(arenas_[i], operands_[i].desc);
      }
    }
  }

  void launch(const od_frame& frame) {
    od_error* error = nullptr;
    const auto work = [&] { error = kernel_.definition->run(kernel_.object, &frame); };
    const bool real_time = (kernel_.flags & OD_OFFER_REAL_TIME) != 0 && frame.threads == 1;
    const std::string deed = real_time ? first_real_time_breach(work) : (work(), "");
    must(error);
    if (!deed.empty()) throw Breach("it offers OD_OFFER_REAL_TIME, but its run " + deed);
    if (real_time) marks_.insert("property real-time");
  }

  static void check_guards(const Arena& arena) {
    const auto changed = [&](int64_t begin) {
      const int64_t count = begin == 0 ? arena.start : kGuardBytes;
      return std::memcmp(&arena.before[begin], &arena.after[begin], count) != 0;
    };
    if (arena.start > 0 && changed(0)) throw Breach("it wrote before the start of " + arena.name);
    if (changed(arena.start + arena.bytes)) throw Breach("it wrote past the end of " + arena.name);
  }

  // With the elements and the padding put back as they were, nothing may differ.
  static void check_lanes(const Arena& arena, const DescView& desc) {
    if (desc.is_opaque() || (desc.is_dense() && !desc.has_padding())) return;
    const int64_t size = size_of(desc.dtype());
    const int64_t first = arena.start + arena.first;
    Bytes image = arena.after;
    for (const int64_t offset : offsets_of(desc))
      std::memset(&image[first + offset * size], 0, size);
    for (const int64_t offset : offsets_of(desc, true)) {
      const auto lane = std::span(image).subspan(first + offset * size, size);
      // A float's zero may have either sign.
      if (is_float(desc.dtype())) lane.back() &= std::byte{0x7f};
      if (std::ranges::count(lane, std::byte{0}) != size) {
        throw Breach(text("a padding lane of ", arena.name, ", in ", desc.tag(), ", is not zero"));
      }
      std::memcpy(lane.data(), &arena.before[first + offset * size], size);
    }
    if (!same(image, arena.before)) throw Breach("it wrote in a gap of " + arena.name);
  }

  static void check_written(const std::string& name, const Array& earlier, const Array& later) {
    if (same(earlier.bytes, later.bytes)) return;
    const int64_t size = size_of(later.dtype);
    for (int64_t i = 0; i < element_count(later.shape); ++i) {
      if (std::ranges::count(std::span(earlier.bytes).subspan(i * size, size), kOtherGarbage) ==
              size &&
          std::ranges::count(std::span(later.bytes).subspan(i * size, size), kGarbage) == size) {
        throw Breach(text("it left element ", i, " of ", name, " unwritten"));
      }
    }
    demand_same(later, earlier,
                "it reads its output or scratch before writing: with other garbage");
  }

  // Not bit for bit, since a device may add in another order each time.
  static void demand_same(const Array& got, const Array& expected, const char* what) {
    const std::string wrong = difference(got, expected, {4096, true});
    if (!wrong.empty()) throw Breach(text(what, ", ", wrong));
  }

  bool repeats(size_t index) const {
    const DescView desc(operands_[index].desc);
    for (int axis = 0; !desc.is_opaque() && axis < desc.rank(); ++axis) {
      if (desc.stride(axis) == 0 && desc.outer_extent(axis) > 1) return true;
    }
    return false;
  }

  // Of an operand, read from an arena. An opaque one has none that can be told from its filling.
  Array elements_of(size_t operand, size_t source) const {
    const DescView desc(operands_[operand].desc);
    if (desc.is_opaque()) return {desc.dtype(), {0}, {}};
    const Arena& arena = arenas_[source];
    const int64_t size = size_of(desc.dtype());
    Array array{desc.dtype(), {desc.shape().begin(), desc.shape().end()}, Bytes(desc.bytes())};
    std::byte* next = array.bytes.data();
    for (const int64_t offset : offsets_of(desc)) {
      next = std::copy_n(&arena.after[arena.start + arena.first + offset * size], size, next);
    }
    return array;
  }

  // Copies an output to where the runtime wants it. The gaps there belong to other tensors.
  void deliver(size_t index) {
    Arena& arena = arenas_[index];
    const od_operand& target = operands_[index];
    const DescView desc(target.desc);
    const std::span<std::byte> result = arena.data(arena.after);
    const std::span<std::byte> merged = arena.data(arena.before);
    const bool has_gaps = !desc.is_opaque() && !desc.is_dense();
    if (has_gaps) {
      lane_.download(target.buffer, target.offset - arena.first, merged);
      lane_.finish();
      const int64_t size = size_of(desc.dtype());
      for (const int64_t offset : offsets_of(desc, true)) {
        std::memcpy(&merged[arena.first + offset * size], &result[arena.first + offset * size],
                    size);
      }
    }
    lane_.upload(target.buffer, target.offset - arena.first, has_gaps ? merged : result);
    lane_.finish();
  }

  const PreparedKernel& kernel_;
  const od_frame& frame_;
  const Lane& lane_;
  size_t inputs_;
  std::vector<od_operand> operands_;  // the inputs, then the outputs
  std::vector<Arena> arenas_;         // one for each of those, then the scratch
  Marks marks_;
};

}  // namespace

Marks inspect(const PreparedKernel& kernel, const od_frame& frame, const Lane& lane, bool decoys) {
  return Inspection(kernel, frame, lane).run_all(decoys);
}

}  // namespace opdock::cli::checker
