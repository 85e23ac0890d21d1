#include "simd/gemm/product.hpp"

namespace opdock::simd {

int64_t Product::positions() const {
  int64_t count = 0;
  for (const Region& region : windows.regions) count += region.positions.size();
  return count;
}

const Region& Product::largest_region() const {
  return *std::ranges::max_element(windows.regions, {},
                                   [](const Region& region) { return region.positions.size(); });
}

bool Product::is_scattered() const {
  const int64_t size = size_of(dtype());
  const Grid::Axis& line = largest_region().positions.inner();
  const bool apart = line.extent == 1 || std::abs(line.step.x) * size > 4 * kCacheLine;
  const int64_t run = x_channel.run();
  return apart && run * size < kCacheLine && run < channels() &&
         std::abs(x_channel(run)) * size > kCacheLine;
}

double Product::scattered_cycles() const {
  if (!is_scattered()) return 0;
  return cost::kScatteredLineCycles * static_cast<double>(positions()) *
         static_cast<double>(largest_region().tap_count() * channels()) /
         static_cast<double>(x_channel.run());
}

Runs::Runs(const Product& product, int64_t group, bool splits) : channels_(product.channels()) {
  const auto& [plane, line, tap] = product.windows.tap_step;
  const bool is_blocked = product.x_channel.is_blocked();
  const Offsets step = channels_ > 1 ? Offsets{product.x_channel(1), product.w_channel(1)} : tap;
  steps_ = {.terms = {.a_step = step.x, .b_step = step.w, .a_line = line.x, .b_line = line.w},
            .planes = {.a_step = plane.x, .b_step = plane.w}};
  int64_t taps = 0;
  for (const Region& region : product.windows.regions) taps = std::max(taps, region.taps[2]);
  const int64_t first_x = group * channels_;
  const int64_t first_w = product.is_transposed ? first_x : 0;
  const int64_t block = is_blocked ? product.x_channel.run() : INT64_MAX;
  for (int64_t i = 0; i < taps; ++i) {
    for (int64_t channel = 0; channel < channels_;) {
      const int64_t count =
          std::min({channels_ - channel, block - (first_x + channel) % block, kLongestRun});
      add({i * tap.x + product.x_channel(first_x + channel),
           i * tap.w + product.w_channel(first_w + channel), count});
      channel += count;
    }
  }
  if (splits && runs_.size() > 1 && channels_ <= kLongestSplitRun) split_runs();

  for (const Run& run : runs_) steps_.terms.run_bits |= run.count;
}

void Runs::split_runs() {
  const Terms& terms = steps_.terms;
  for (const Run& run : std::exchange(runs_, {})) {
    for (int64_t i = 0; i < run.count; ++i)
      runs_.push_back({run.a + i * terms.a_step, run.b + i * terms.b_step, 1});
  }
}

void Runs::add(Run run) {
  Run* last = runs_.empty() ? nullptr : &runs_.back();
  if (last != nullptr && last->count + run.count <= kLongestRun &&
      run.a == last->a + last->count * steps_.terms.a_step &&
      run.b == last->b + last->count * steps_.terms.b_step) {
    last->count += run.count;
  } else {
    runs_.push_back(run);
  }
}

Runs Runs::transposed() const {
  Runs other = *this;
  for (Run& run : other.runs_) std::swap(run.a, run.b);
  std::swap(other.steps_.terms.a_step, other.steps_.terms.b_step);
  std::swap(other.steps_.terms.a_line, other.steps_.terms.b_line);
  std::swap(other.steps_.planes.a_step, other.steps_.planes.b_step);
  return other;
}

Runs Runs::gathered() const {
  Runs other = *this;
  other.runs_.clear();
  other.steps_.terms.a_step = 1;

  other.is_gathered_ = true;
  for (int64_t at = 0; const Run& run : runs_)
    other.add({std::exchange(at, at + run.count), run.b, run.count});
  other.steps_.terms.run_bits = 0;
  for (const Run& run : other.runs_) other.steps_.terms.run_bits |= run.count;
  return other;
}

Sum Runs::of(const Region& region) const {
  Sum sum = steps_;
  sum.terms.runs = runs_.data();

  sum.terms.count = region.tap_count() == 0 ? 0 : region.taps[2] * channels_;
  sum.terms.lines = region.taps[1];
  sum.planes.count = std::max<int64_t>(region.taps[0], 1);
  if (is_gathered_) {
    sum.terms.a_line = sum.terms.count;
    sum.planes.a_step = sum.terms.count * sum.terms.lines;
  }
  return sum;
}

void list_segments(const AxisOf& y_filter, Interval filters, int64_t lane, int64_t lanes,
                   std::vector<Segment>& segments) {
  for (int64_t filter = filters.begin; filter < filters.end; ++filter, ++lane) {
    const int64_t y = y_filter(filter);
    if (filter == filters.begin || segments.back().count == lanes ||
        segments.back().y + segments.back().count != y)
      segments.push_back({lane, 0, y, filter});
    ++segments.back().count;
  }
}

int lanes_of(DType dtype) {
  return dtype == DType::kFloat32 ? gemm_target().floats.outer.lanes
                                  : gemm_target().doubles.outer.lanes;
}

}  // namespace opdock::simd
