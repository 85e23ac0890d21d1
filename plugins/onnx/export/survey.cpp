#include "onnx/export/survey.hpp"

#include <random>

#include "onnx/export/table.hpp"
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
// No machine runs a size that needs a tensor of this many elements.
constexpr int64_t kUnreachableElements = int64_t{1} << 40U;
constexpr int kMixtures = 8;  // of sizes for all open axes at once

// Gives the tensors of the arguments other shapes. They take no memory.
struct Resizing {
  Value operator()(const Value& value) {
    if (value.is_tensor()) return named(value.key(), resized(value));
    if (!value.is_container()) return value;
    Value copy = value.kind() == OD_LIST    ? Value::list()
                 : value.kind() == OD_TUPLE ? Value::tuple()
                                            : Value::map();
    for (const Value& item : value.items()) copy.push_back((*this)(item));
    return named(value.key(), std::move(copy));
  }

  Tensor resized(const Value& value) {
    auto input = inputs.begin() + next++;
    if (has_ports && !value.key().empty())
      input = std::ranges::find(inputs, value.key(), &DraftPort::name);
    const Tensor& tensor = value.tensor();
    return input->shape == tensor.shape() ? tensor
                                          : broadcast_to(scalar(false, tensor), input->shape);
  }

  std::span<const DraftPort> inputs;
  bool has_ports;
  int next = 0;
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

}  // namespace

// Opening one more axis.
class Survey::Attempt {
 public:
  Attempt(const Survey& survey, const OpenAxis& axis, bool is_batch)
      : pattern(survey.pattern_),
        survey_(survey),
        axes_(pattern.axes().begin(), pattern.axes().end()),
        is_batch_(is_batch) {
    axes_.push_back(axis);
  }

  bool run() {
    const int64_t example = axes_.back().example;
    // Broadcasting makes 1 special, so the pattern is taken from another size.
    const Shape seconds = is_batch_
                              ? Shape{example == 2 ? 3 : 2}
                              : Shape{std::max<int64_t>(2 * example, 2), example + 1, example / 2};
    for (const int64_t second : seconds) {
      const std::optional<Draft> draft = second > 1 ? trace(alone(second)) : std::nullopt;
      if (!draft) continue;
      pattern.add(axes_.back(), *draft, second);
      taken = {example, second};
      confirm_far_sizes(confirm_near_sizes());
      confirm_mixtures();
      return true;
    }
    return false;
  }

  SizePattern pattern;
  Shape taken;

 private:
  // The other axes stay as they are in the example.
  Shape alone(int64_t size) const {
    Shape sizes = survey_.pattern_.examples();
    sizes.push_back(size);
    return sizes;
  }

  std::vector<DraftPort> inputs_at(Ints sizes) const {
    std::vector<DraftPort> inputs = survey_.example_.inputs;
    for (size_t i = 0; i < axes_.size(); ++i) {
      for (const auto& [input, axis] : axes_[i].places) inputs[input].shape[axis] = sizes[i];
      for (const Sum& sum : survey_.sums_) {
        inputs[sum.input].shape[sum.axis] +=
            std::ranges::count(sum.terms, axes_[i].name) * (sizes[i] - axes_[i].example);
      }
    }
    return inputs;
  }

  // None if the block refuses these sizes. What the file makes of them then does not matter.
  std::optional<Draft> trace(Ints sizes) const {
    try {
      const std::vector<DraftPort> inputs = inputs_at(sizes);
      Resizing resize{inputs, has_ports_};
      std::vector<Value> others;
      for (const Value& argument : survey_.arguments_) others.push_back(resize(argument));
      return translate(survey_.block_, others, survey_.registered_);
    } catch (const Error& error) {
      if (error.code() == OD_OUT_OF_MEMORY || error.code() == OD_CANCELLED) throw;
      if (!is_batch_ && error.code() != OD_UNSUPPORTED) return std::nullopt;
      fail(OD_UNSUPPORTED, axes_.back().words(), " of ", sizes.back(), " fails: ", error.what());
    }
  }

  std::optional<Draft> confirm(Ints sizes) {
    std::optional<Draft> draft = trace(sizes);
    if (draft) pattern.confirm(*draft, sizes);
    return draft;
  }

  // What forward has made beyond the example's needs, whether or not the graph keeps it.
  int64_t own_bytes(const Draft& draft) const {
    return std::max(constant_bytes(draft) - constant_bytes(survey_.example_),
                    peak_bytes() - first_peak_);
  }

  // Gives the last.
  int64_t confirm_near_sizes() {
    const int64_t most = survey_.example_.reads_extents ? kMostInTurn : kFewestInTurn;
    int64_t size = 0;
    for (int64_t work = 0; size < (work < kMostWork ? most : kFewestInTurn);) {
      work += std::ssize(survey_.example_.nodes);
      if (const std::optional<Draft> draft = confirm(alone(++size))) {
        taken.push_back(size);
        work += std::max(constant_bytes(*draft), own_bytes(*draft)) / 1024;
      }
    }
    // Forward may compare two axes.
    for (const int64_t other : survey_.pattern_.examples()) confirm(alone(other));
    return size;
  }

  void confirm_far_sizes(int64_t reached) {
    for (const int64_t size : far_sizes()) {
      if (size <= reached) continue;
      std::optional<Draft> draft;
      try {
        draft = confirm(alone(size));
      } catch (const Error& error) {
        if (error.code() != OD_OUT_OF_MEMORY) throw;
        break;
      }
      reached = size;
      if (draft && draft->most_elements >= kUnreachableElements) return;
      if (own_bytes(draft ? *draft : survey_.example_) > kMostOwnBytes) break;
    }
    if (reached < kLeastReach) {
      fail(OD_UNSUPPORTED, "the tensors that the block makes for ", axes_.back().words(),
           " beyond ", reached, " are too large to check it");
    }
  }

  // The first has each axis at its second size. The later ones draw on more.
  void confirm_mixtures() {
    std::minstd_rand random;  // NOLINT(cert-msc32-c,cert-msc51-cpp): files must be reproducible
    for (int mixture = 0; axes_.size() > 1 && mixture < kMixtures; ++mixture) {
      Shape sizes;
      for (size_t i = 0; i < axes_.size(); ++i) {
        const Shape& known = i + 1 < axes_.size() ? survey_.taken_[i] : taken;
        sizes.push_back(known[mixture == 0 ? 1 : random() % std::min<size_t>(known.size(), 12)]);
      }
      confirm(sizes);
    }
  }

  const Survey& survey_;
  std::vector<OpenAxis> axes_;  // the last is the new one
  bool is_batch_;
  bool has_ports_ = !survey_.block_.inputs().empty();
  int64_t first_peak_ = peak_bytes();
};

Survey::Survey(const Draft& example, const Block& block, std::span<const Value> arguments,
               const RegisteredOperators& registered, std::vector<Sum> sums)
    : example_(example),
      block_(block),
      arguments_(arguments),
      registered_(registered),
      sums_(std::move(sums)),
      pattern_(example) {}

bool Survey::open(const OpenAxis& axis, bool is_batch) {
  Attempt attempt(*this, axis, is_batch);
  if (!attempt.run()) return false;
  pattern_ = std::move(attempt.pattern);
  taken_.push_back(std::move(attempt.taken));
  return true;
}

}  // namespace opdock::onnx::writer
