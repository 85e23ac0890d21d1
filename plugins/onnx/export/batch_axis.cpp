#include "onnx/export/batch_axis.hpp"

#include "onnx/export/batch_pattern.hpp"
#include "opdock/cpp/movement.hpp"

namespace opdock::onnx::writer {
namespace {

// Every size is traced in turn: at least the first few, and more while the traces' work is small.
constexpr int64_t kFewestInTurn = 16;
constexpr int64_t kMostInTurn = 512;
constexpr int64_t kMostWork = 1 << 16;  // in nodes, or KiB of tensors that forward makes
// Beyond those, far sizes find what begins at a threshold, such as chunks or a clamped bound. A
// trace holds no activations, so they cost little, unless forward makes tensors of its own.
constexpr int64_t kFarthest = int64_t{1} << 24U;
constexpr int64_t kLeastReach = 1 << 13;
constexpr int64_t kMostOwnBytes = 128 << 20;
// No machine runs a batch that needs a tensor of this many elements.
constexpr int64_t kUnreachableElements = int64_t{1} << 40U;

// The first `count` tensors that have a batch of `from` get one of `to`. They take no memory.
struct Rebatching {
  Value operator()(const Value& value) {
    if (value.is_tensor()) return named(value.key(), rebatched(value.tensor()));
    if (!value.is_container()) return value;
    Value copy = value.kind() == OD_LIST    ? Value::list()
                 : value.kind() == OD_TUPLE ? Value::tuple()
                                            : Value::map();
    for (const Value& item : value.items()) copy.push_back((*this)(item));
    return named(value.key(), std::move(copy));
  }

  Tensor rebatched(const Tensor& tensor) {
    Shape shape = tensor.shape();
    if (shape.empty() || shape[0] != from || count-- <= 0) return tensor;
    shape[0] = to;
    return broadcast_to(scalar(false, tensor), shape);
  }

  int64_t from, to, count;
};

// The round numbers that programs test for, and one past each power.
Shape far_sizes() {
  Shape sizes;
  for (const int64_t base : {2, 10}) {
    for (int64_t power = base; power <= kFarthest; power *= base)
      sizes.insert(sizes.end(), {power, power + 1, power / 2 * (base == 2 ? 3 : 1)});
  }
  std::erase_if(sizes, [](int64_t size) { return size > kFarthest; });
  std::ranges::sort(sizes);
  return sizes;
}

int64_t constant_bytes(const Draft& draft) {
  int64_t bytes = 0;
  for (const DraftConstant& constant : draft.constants) {
    if (constant.parameter.empty())
      bytes +=
          std::min<int64_t>(constant.data.elements(), INT32_MAX) * size_of(constant.wire.dtype);
  }
  return bytes;
}

int64_t peak_bytes() {
  const ContextScope& context = ContextScope::current();
  return Value::made_by(context.api(),
                        [&](od_value* report) {
                          return context.api()->runtime_report(context.runtime(), "counters",
                                                               report);
                        })["peak_bytes"]
      .integer();
}

// Traces a block for many batch sizes. It fails with OD_UNSUPPORTED unless one graph serves all.
class Survey {
 public:
  Survey(const Draft& example, const Block& block, std::span<const Value> arguments, int64_t batch,
         int64_t batched_inputs)
      : example_(example),
        block_(block),
        arguments_(arguments),
        batch_(batch),
        batched_inputs_(batched_inputs) {}

  Draft opened() const {
    // Broadcasting makes 1 special, so the pattern is taken from another size.
    const int64_t second = batch_ == 2 ? 3 : 2;
    BatchPattern pattern(example_, batch_, trace(second), second);
    int64_t reached = 0;
    for (int64_t work = 0; reached < (work < kMostWork ? kMostInTurn : kFewestInTurn);) {
      if (++reached == batch_ || reached == second) continue;
      const Draft draft = trace(reached);
      pattern.confirm(draft, reached);
      work += std::ssize(draft.nodes) + std::max(constant_bytes(draft), own_bytes(draft)) / 1024;
    }
    confirm_far_sizes(pattern, reached);
    return pattern.opened();
  }

 private:
  Draft trace(int64_t size) const {
    Rebatching rebatch{batch_, size, batched_inputs_};
    try {
      std::vector<Value> others;
      for (const Value& argument : arguments_) others.push_back(rebatch(argument));
      return translate(block_, others);
    } catch (const Error& error) {
      if (error.code() == OD_OUT_OF_MEMORY || error.code() == OD_CANCELLED) throw;
      fail(OD_UNSUPPORTED, "a batch of ", size, " fails: ", error.what());
    }
  }

  // What forward has made beyond the example's needs, whether or not the graph keeps it.
  int64_t own_bytes(const Draft& draft) const {
    return std::max(constant_bytes(draft) - constant_bytes(example_), peak_bytes() - first_peak_);
  }

  void confirm_far_sizes(BatchPattern& pattern, int64_t reached) const {
    for (const int64_t size : far_sizes()) {
      if (size <= reached) continue;
      const std::optional<Draft> draft = trace_if_it_fits(size);
      if (!draft) break;
      pattern.confirm(*draft, reached = size);
      if (draft->most_elements >= kUnreachableElements) return;
      if (own_bytes(*draft) > kMostOwnBytes) break;
    }
    if (reached < kLeastReach) {
      fail(OD_UNSUPPORTED, "the tensors that the block makes for a batch beyond ", reached,
           " are too large to check it");
    }
  }

  std::optional<Draft> trace_if_it_fits(int64_t size) const {
    try {
      return trace(size);
    } catch (const Error& error) {
      if (error.code() != OD_OUT_OF_MEMORY) throw;
      return std::nullopt;
    }
  }

  const Draft& example_;
  const Block& block_;
  std::span<const Value> arguments_;
  int64_t batch_;
  int64_t batched_inputs_;
  int64_t first_peak_ = peak_bytes();
};

}  // namespace

void open_batch_axis(Draft& draft, const Block& block, std::span<const Value> arguments) {
  const auto first = std::ranges::find_if(
      draft.inputs, [](const DraftPort& input) { return !input.shape.empty(); });
  if (first == draft.inputs.end() || first->shape[0] == 0) return;
  const int64_t batch = first->shape[0];
  // Other inputs may start with the same extent by chance.
  Shape attempts{std::ranges::count_if(draft.inputs, [&](const DraftPort& input) {
    return !input.shape.empty() && input.shape[0] == batch;
  })};
  if (attempts[0] > 1) attempts.push_back(1);
  std::string note;
  for (const int64_t batched_inputs : attempts) {
    try {
      draft = Survey(draft, block, arguments, batch, batched_inputs).opened();
      return;
    } catch (const Error& error) {
      if (error.code() != OD_UNSUPPORTED) throw;
      if (note.empty()) note = text("The batch size is fixed, because ", error.what());
    }
  }
  draft.note = note;
}

}  // namespace opdock::onnx::writer
