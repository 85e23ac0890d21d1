#include "simd/gemm/epilogue.hpp"

#include "simd/gemm/windows.hpp"

namespace opdock::simd {

bool is_per_channel(const DescView& operand, Ints shape) {
  const int axis = operand.rank() - static_cast<int>(shape.size()) + 1;
  return axis >= 0 && axis <= 1 && operand.extent(axis) == shape[1] &&
         operand.elements() == shape[1];
}

bool Epilogue::is_small(const DescView& operand, Ints shape) {
  return operand.dtype() == DType::kFloat32 &&
         ((operand.elements() == 1 && operand.rank() <= std::ssize(shape)) ||
          is_per_channel(operand, shape));
}

// A mask has elements of another size than the result's, so it could not share its layout.
bool Epilogue::takes_by_channel(const DescView& operand, Ints shape) {
  return is_small(operand, shape) ||
         (operand.dtype() == DType::kFloat32 && std::ranges::equal(operand.shape(), shape));
}

Epilogue::Epilogue(const Signature& call, Ints steps, Inputs inputs, Rows rows)
    : Epilogue(call, steps, inputs, std::move(rows), false) {}

Epilogue::Epilogue(const Signature& call, Ints steps, Inputs inputs, Ints shape)
    : Epilogue(call, steps, inputs, Rows(shape), true) {}

Epilogue::Epilogue(const Signature& call, Ints steps, Inputs inputs, Rows rows, bool is_by_channel)
    : inputs_(inputs),
      rows_(std::move(rows)),
      is_by_channel_(is_by_channel),
      dtypes_{DType::kFloat32},
      bias_{inputs.bias},
      addend_(inputs.residual) {
  if (inputs_.end < 0) inputs_.end = call.input_count();
  for (int i = inputs_.first_operand; i < inputs_.end; ++i) {
    const DescView operand = call.input(i);
    if (operand.dtype() != DType::kFloat32 && operand.dtype() != DType::kBool)
      fail(OD_WRONG_TYPE, "operand ", i, " is ", name_of(operand.dtype()), ", not float32");
    if (is_by_channel ? !takes_by_channel(operand, rows_.shape) : !rows_.takes(operand.shape())) {
      fail(OD_INVALID_ARGUMENT, "operand ", i, " has shape ", operand.shape(),
           ", which does not broadcast to ", rows_.shape, is_by_channel ? " by channels" : "");
    }
    dtypes_.push_back(operand.dtype());
  }
  steps_ = read_steps(steps, dtypes_);
  if (steps_.size() > kMostSteps || dtypes_.size() > kMostOperands + 1)
    fail(OD_INVALID_ARGUMENT, "it takes at most ", kMostSteps, " steps on ", kMostOperands,
         " operands");
}

double Epilogue::serial_ns(const Signature& call) const {
  double bytes = inputs_.residual >= 0 ? call.input(inputs_.residual).bytes() : 0;
  for (int i = inputs_.first_operand; i < inputs_.end; ++i) bytes += call.input(i).bytes();
  return instructions_ns(call.machine(), instructions_of(steps_), element_count(rows_.shape)) +
         common::traffic_ns(call.machine(), bytes);
}

bool Epilogue::set_layouts(const Signature& call, Offer& offer) const {
  offer.inputs.resize(call.input_count());
  if (inputs_.bias >= 0) offer.inputs[inputs_.bias] = Desc::plain(call.input(inputs_.bias));
  if (inputs_.residual >= 0) {
    offer.inputs[inputs_.residual] = offer.outputs[0];
    offer.flags |= OD_OFFER_IN_PLACE;
  }
  for (int i = inputs_.first_operand; i < inputs_.end; ++i) {
    const DescView given = call.input(i);
    if (is_by_channel_) {
      offer.inputs[i] = is_small(given, rows_.shape) ? in_one_run(given) : offer.outputs[0];
      continue;
    }
    const Desc operand = rows_.has_step(given, 0) ? Desc(given) : rows_.contiguous(given);
    if (!rows_.has_step(operand, 0) && !rows_.has_step(operand, 1)) return false;
    offer.inputs[i] = operand;
  }
  return true;
}

Epilogue::Operand Epilogue::operand_of(const Signature& call, int input,
                                       Registers registers) const {
  using enum Operand::Kind;
  const DescView own = call.input(input);
  const int64_t size = size_of(own.dtype());
  if (own.elements() == 1) return {input, kRepeating, {}, size};
  if (is_by_channel_)
    return {input, is_per_channel(own, rows_.shape) ? kAlongColumns : kLikeResult, {}, size};
  const RowStarts starts(own, rows_);
  const bool is_like_result = registers >= Registers::kAll && own.dtype() == DType::kFloat32 &&
                              std::ranges::equal(own.shape(), rows_.shape) &&
                              std::ranges::equal(own.strides(), call.output().strides());
  if (is_like_result && !starts.are_all_zero()) return {input, kLikeResult, {}, size};
  return {input, rows_.has_step(own, 0) ? kRepeating : kAlongColumns, starts, size};
}

bool Epilogue::absorb_gate(std::span<const Operand> operands, size_t first, int value) {
  constexpr std::array<std::string_view, 4> kNames{"multiply", "add", "maximum", "minimum"};
  if (first + kNames.size() >= steps_.size()) return false;
  const std::span rest = std::span(steps_).subspan(first + kNames.size() + 1);
  std::array<int, kNames.size()> scalars{};
  int gate = value;
  for (size_t i = 0; i < kNames.size(); ++i) {
    const Step& step = steps_[first + i];
    const int other = step.values[step.values[0] == gate ? 1 : 0];
    if (!step.is(kNames[i]) || !any_uses({&step, 1}, gate) || any_uses(rest, gate) || other == 0 ||
        other > std::ssize(operands) || !operands[other - 1].is_shared()) {
      return false;
    }
    scalars[i] = operands[other - 1].input;
    gate = static_cast<int>(dtypes_.size() + first + i);
  }
  const Step& last = steps_[first + kNames.size()];
  if (!last.is("multiply") ||
      !std::ranges::is_permutation(last.arguments(), std::array{value, gate}) ||
      any_uses(rest, gate))
    return false;
  std::tie(gate_scale_, gate_shift_, low_, high_) = std::tuple_cat(scalars);
  activation_ = Activation::kGate;
  return true;
}

size_t Epilogue::absorb(std::span<const Operand> operands, Registers registers) {
  using enum Operand::Kind;
  enum Stage { kScale, kBias, kAddend, kLow, kHigh, kDone };
  Stage next = addend_ >= 0 ? kLow : bias_.input >= 0 ? kAddend : kScale;
  const auto reach = [&](Stage stage) {
    if (next > stage) return false;
    next = static_cast<Stage>(stage + 1);
    return true;
  };
  const int first_step = static_cast<int>(dtypes_.size());
  for (size_t count = 0; count < steps_.size(); ++count) {
    const int value = count == 0 ? 0 : first_step + static_cast<int>(count) - 1;
    if (next <= kLow && absorb_gate(operands, count, value)) return count + 5;
    const Step& step = steps_[count];
    if (std::ranges::count(step.arguments(), value) != 1 ||
        any_uses(std::span(steps_).subspan(count + 1), value))
      return count;
    if (step.is("relu") && reach(kLow)) {
      rectifies_ = true;
      activation_ = Activation::kRaise;
      continue;
    }
    const int other = step.values[step.values[0] == value ? 1 : 0];
    if (step.kind->arity != 2 || other == 0 || other >= first_step) return count;
    const Operand& operand = operands[other - 1];
    const bool is_per_column = operand.is_per_column();
    const bool is_shared = operand.is_shared();
    if (step.is("multiply") && is_shared && reach(kScale)) {
      scale_ = operand.input;
    } else if (step.is("multiply") && is_per_column && !is_shared && count == 0 && next == kScale &&
               registers == Registers::kAllAndColumnScales) {
      column_scales_ = operand.input;
    } else if (step.is("add") && is_per_column && reach(kBias)) {
      bias_ = {operand.input, is_shared};
    } else if (step.is("add") && operand.kind == kLikeResult && reach(kAddend)) {
      addend_ = operand.input;
    } else if (step.is("maximum") && is_shared && reach(kLow)) {
      low_ = operand.input;
      activation_ = Activation::kRaise;
    } else if (step.is("minimum") && is_shared && reach(kHigh)) {
      high_ = operand.input;
      activation_ = Activation::kClamp;
    } else if (step.is("prelu") && step.values[0] == value && is_per_column && next <= kLow) {
      slope_ = {operand.input, is_shared};
      activation_ = Activation::kSlope;
      next = kDone;
    } else {
      return count;
    }
  }
  return steps_.size();
}

void Epilogue::prepare(const Signature& call, Registers registers, const DescView& result) {
  std::vector<Operand> operands;
  for (int i = inputs_.first_operand; i < inputs_.end; ++i)
    operands.push_back(operand_of(call, i, registers));
  const std::span rest =
      std::span(steps_).subspan(registers == Registers::kNone ? 0 : absorb(operands, registers));
  if (rest.empty()) return;

  // The program's inputs are what the registers leave, and the operands that are still needed.
  std::vector<int> renamed(dtypes_.size() + steps_.size() - rest.size(), 0);
  std::vector<DType> dtypes{DType::kFloat32};
  for (int value = 1; value < std::ssize(dtypes_); ++value) {
    if (!any_uses(rest, value)) continue;
    renamed[value] = static_cast<int>(dtypes.size());
    dtypes.push_back(dtypes_[value]);
    operands_.push_back(operands[value - 1]);
  }
  program_ = RowProgram(dtypes);
  for (Step step : rest) {
    for (int& value : step.values) value = renamed[value];
    renamed.push_back(
        program_.apply(step.function(DType::kFloat32), step.arguments(), DType::kFloat32));
  }

  block_ = columns_ = rows_.length();
  block_starts_ = {0};
  if (is_by_channel_) {
    const AxisOf channels{result, 1};
    columns_ = channels.extent();
    block_ = channels.run();
    block_starts_ = channels.vectors(block_);
  }
  joins_rows_ = std::ranges::all_of(operands_, [&](const Operand& operand) {
    return operand.starts.are_all_zero() && (operand.kind != Operand::Kind::kAlongColumns ||
                                             kMaxLanes % std::max<int64_t>(block_, 1) == 0);
  });
}

// Runs the program on strips: elements of the result that lie side by side.
class Epilogue::Pass {
 public:
  Pass(const Epilogue& epilogue, const Frame& frame, float* y)
      : epilogue_(epilogue), frame_(frame), y_(y) {}

  // The strip starts at this row and column. If it `wraps`, it goes on through the same block of
  // the next rows.
  void run(int64_t offset, int64_t count, int64_t row, int64_t column, bool wraps) {
    for (int64_t done = 0; done < count; done += kPiece) {
      auto* values = reinterpret_cast<std::byte*>(y_ + offset + done);
      sources_[0] = {values, Source::kWhole};
      for (size_t i = 0; i < epilogue_.operands_.size(); ++i) {
        const Operand& operand = epilogue_.operands_[i];
        const auto at = [&](int64_t index) {
          return frame_.input(operand.input) + index * operand.size;
        };
        if (operand.kind == Operand::Kind::kLikeResult) {
          sources_[1 + i] = {at(offset + done), Source::kWhole};
        } else if (operand.kind == Operand::Kind::kRepeating) {
          repeat(i, at(operand.starts(row)), 1, 1);
        } else if (wraps) {
          repeat(i, at(column), epilogue_.block_, epilogue_.columns_ - column);
        } else {
          sources_[1 + i] = {at(operand.starts(row) + column + done), Source::kWhole};
          held_[i] = nullptr;
        }
      }
      epilogue_.program_.run(values, sources_.data(), std::min(kPiece, count - done),
                             &buffers_[0][0], sizeof buffers_[0]);
    }
  }

 private:
  // So many floats of every step fit in the first-level cache.
  static constexpr int64_t kPiece = 480;

  // `period` is a power of two.
  void repeat(size_t operand, const std::byte* start, int64_t period, int64_t available) {
    if (std::exchange(held_[operand], start) == start) return;
    const auto fill = [&]<class T>(T* lanes) {
      const auto* values = reinterpret_cast<const T*>(start);
      if (period == 1) return void(std::fill_n(lanes, kMaxLanes, T{*values}));
      for (int64_t i = 0; i < kMaxLanes; ++i)
        lanes[i] = values[std::min(i & (period - 1), available - 1)];
    };
    auto* bytes = reinterpret_cast<std::byte*>(repeated_[operand]);
    epilogue_.operands_[operand].size == 1 ? fill(bytes) : fill(repeated_[operand]);
    sources_[1 + operand] = {bytes, Source::kRepeating};
  }

  const Epilogue& epilogue_;
  const Frame& frame_;
  float* y_;
  std::array<Source, 1 + kMostOperands> sources_;
  std::array<const std::byte*, kMostOperands> held_{};  // what each of `repeated_` was filled from
  alignas(kCacheLine) float repeated_[kMostOperands][kMaxLanes];
  alignas(kCacheLine) std::byte buffers_[kMostSteps][kPiece * sizeof(float)];
};

void Epilogue::run_program(const Frame& frame, const Window& window) const {
  Pass pass(*this, frame, window.y);
  const bool are_adjacent = window.rows.list == nullptr && window.rows.step == block_;
  for (int64_t first = window.columns.begin; first < window.columns.end;) {
    const int64_t index = first / block_;
    const int64_t end = std::min((index + 1) * block_, window.columns.end);
    const int64_t start = block_starts_[index] + first - index * block_;
    const bool joins =
        joins_rows_ && first == index * block_ && end == std::min(first + block_, columns_);
    for (int64_t row = window.range.begin; row < window.range.end;) {
      const int64_t offset = start + window.rows[row];
      int64_t rows = joins && are_adjacent ? window.range.end - row : 1;
      while (joins && row + rows < window.range.end &&
             start + window.rows[row + rows] == offset + rows * block_)
        ++rows;
      pass.run(offset, joins ? rows * block_ : end - first, window.first_row + row, first, joins);
      // A step may have made something of the zeros that pad a block.
      for (int64_t i = 0; joins && end < first + block_ && i < rows; ++i)
        std::fill_n(window.y + offset + i * block_ + end - first, first + block_ - end, 0.0F);
      row += rows;
    }
    first = end;
  }
}

}  // namespace opdock::simd
