#include "simd/gemm/epilogue.hpp"

#include <array>

#include "common/cost.hpp"

namespace opdock::simd::transformers {
namespace {

// So many floats of every step fit in the first-level cache.
constexpr int64_t kPiece = 384;

int64_t stride_in(const Rows& rows, const DescView& operand, int axis) {
  const int own = axis + operand.rank() - static_cast<int>(rows.shape.size());
  return own < 0 ? 0 : operand.stride(own);
}

Source repeat(const std::byte* element, int64_t size, float* lanes) {
  auto* bytes = reinterpret_cast<std::byte*>(lanes);
  if (size == 1) {
    std::fill_n(bytes, kMaxLanes, *element);
  } else {
    std::fill_n(lanes, kMaxLanes, *reinterpret_cast<const float*>(element));
  }
  return {bytes, Source::kRepeating};
}

}  // namespace

bool Rows::takes(Ints operand) const {
  const auto fits = [](int64_t extent, int64_t whole) { return extent == 1 || extent == whole; };
  return operand.size() <= shape.size() &&
         std::ranges::equal(operand, Ints(shape).last(operand.size()), fits);
}

bool Rows::has_step(const DescView& operand, int64_t step) const {
  if (!operand.has_layout() || operand.is_opaque() || operand.is_blocked()) return false;
  for (int axis = static_cast<int>(shape.size()) - 1; axis >= first_axis; step *= shape[axis--]) {
    if (shape[axis] > 1 && stride_in(*this, operand, axis) != step) return false;
  }
  return true;
}

Desc Rows::contiguous(const DescView& operand) const {
  return has_step(operand, 1) ? Desc(operand) : Desc::plain(operand);
}

RowStarts::RowStarts(const DescView& operand, const Rows& rows) {
  for (int axis = rows.first_axis - 1; axis >= 0; --axis) {
    const Axis next{rows.shape[axis], stride_in(rows, operand, axis)};
    if (next.extent <= 1) continue;
    if (outer_.extent == 1) {
      outer_ = next;
    } else if (next.stride == outer_.stride * outer_.extent) {
      outer_.extent *= next.extent;
    } else {
      inner_.push_back(std::exchange(outer_, next));
    }
  }
}

Tail::Tail(std::string_view steps, const Signature& call, int first_operand, Rows rows)
    : first_operand_(first_operand), rows_(std::move(rows)) {
  std::vector<DType> dtypes{DType::kFloat32};
  for (int i = 0; i < call.input_count(); ++i) {
    const DescView operand = call.input(i);
    const bool is_own = i >= first_operand;
    if (operand.dtype() != DType::kFloat32 && !(is_own && operand.dtype() == DType::kBool)) {
      fail(OD_WRONG_TYPE, "operand ", i, " is ", name_of(operand.dtype()), ", not float32");
    }
    if (is_own && !rows_.takes(operand.shape())) {
      fail(OD_INVALID_ARGUMENT, "operand ", i, " has shape ", operand.shape(),
           ", which does not broadcast to ", rows_.shape);
    }
    if (is_own) dtypes.push_back(operand.dtype());
  }
  steps_ = parse_steps(steps, dtypes);
  if (steps_.size() > kMostSteps || dtypes.size() > kMostOperands + 1) {
    fail(OD_INVALID_ARGUMENT, "it takes at most ", kMostSteps, " steps on ", kMostOperands,
         " operands");
  }
}

double Tail::serial_ns(const Signature& call) const {
  double bytes = 0;
  for (int i = first_operand_; i < call.input_count(); ++i) bytes += call.input(i).bytes();
  const double flops = 2 * instructions_of(steps_) * element_count(rows_.shape);
  return common::compute_ns(call.machine(), flops, 1) + common::traffic_ns(call.machine(), bytes);
}

bool Tail::add_layouts(const Signature& call, Offer& offer) const {
  for (int i = first_operand_; i < call.input_count(); ++i) {
    const DescView given = call.input(i);
    const Desc operand = rows_.has_step(given, 0) ? Desc(given) : rows_.contiguous(given);
    if (!rows_.has_step(operand, 0) && !rows_.has_step(operand, 1)) return false;
    offer.inputs.emplace_back(operand);
  }
  return true;
}

void Tail::prepare(const Signature& call) {
  for (const Step& step : steps_) functions_.push_back(find_step(step.op, DType::kFloat32));
  for (int i = first_operand_; i < call.input_count(); ++i) {
    const DescView operand = call.input(i);
    operands_.push_back({{operand, rows_}, size_of(operand.dtype()), rows_.has_step(operand, 0)});
  }
}

void Tail::apply(const Frame& frame, float* values, int64_t pitch, Interval rows,
                 Interval columns) const {
  if (steps_.empty()) return;
  alignas(64) float repeated[kMostOperands][kMaxLanes];
  std::array<const std::byte*, kMostOperands> held{};
  std::array<Source, 1 + kMostOperands + kMostSteps> sources;
  for (int64_t row = rows.begin; row < rows.end; ++row, values += pitch) {
    for (int64_t done = 0; done < columns.size(); done += kPiece) {
      for (size_t i = 0; i < operands_.size(); ++i) {
        const Operand& operand = operands_[i];
        const std::byte* start =
            frame.input(first_operand_ + static_cast<int>(i)) + operand.starts(row) * operand.size;
        if (!operand.repeats) {
          sources[1 + i] = {start + (columns.begin + done) * operand.size, Source::kWhole};
        } else if (std::exchange(held[i], start) != start) {
          sources[1 + i] = repeat(start, operand.size, repeated[i]);
        }
      }
      run_steps(sources.data(), values + done, std::min(kPiece, columns.size() - done));
    }
  }
}

void Tail::run_steps(Source* sources, float* values, int64_t count) const {
  alignas(64) float results[kMostSteps][kPiece];
  sources[0] = {reinterpret_cast<std::byte*>(values), Source::kWhole};
  for (size_t i = 0; i < steps_.size(); ++i) {
    std::array<Source, 3> arguments;
    std::ranges::transform(steps_[i].arguments, arguments.begin(),
                           [&](int value) { return sources[value]; });
    auto* result = reinterpret_cast<std::byte*>(i + 1 == steps_.size() ? values : results[i]);
    functions_[i](result, arguments.data(), count);
    sources[1 + operands_.size() + i] = {result, Source::kWhole};
  }
}

}  // namespace opdock::simd::transformers
