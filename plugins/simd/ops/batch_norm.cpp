// batch_norm and its gradient. One pass sums each channel in float64, so that neither its length
// nor its mean costs precision, and a second pass writes the result.
#include "simd/micro/batch_norm.hpp"
#include "simd/costs.hpp"
#include "simd/grid.hpp"
#include "simd/ops/ops.hpp"

namespace opdock::simd {
namespace {

bool is_gradient(const Signature& call) { return call.op() == "batch_norm_gradient"; }

double batch_norm_ns(const Signature& call) {
  const double passes = is_gradient(call) ? 5 : 3;
  return common::traffic_ns(call.machine(), passes * static_cast<double>(call.output().bytes()));
}

// How many channels lie side by side; none unless it is plain, channels-last or in their blocks.
std::optional<int64_t> adjacent_channels(const DescView& x) {
  if (x.is_dense(Layout::channels_last(x.rank()))) return x.extent(1);
  if (x.is_plain()) return 1;
  if (x.is_dense(Layout::channel_blocked(x.rank(), x.block(1)))) return x.block(1);
  return std::nullopt;
}

// The elements are slabs of `rows_` rows, each of `width_` adjacent channels.
class BatchNorm {
 public:
  static void query(Query& query) {
    const DescView given = query.input(0);
    if (given.dtype() != DType::kFloat32 || given.elements() == 0) {
      return query.decline("it takes float32 operands that are not empty");
    }
    Desc x = Desc::dense(given, given.layout());
    if (!adjacent_channels(x)) x = Desc::plain(given);
    const Desc vector = Desc::plain(query.output(1));
    Offer offer{.cost_ns = common::threaded_ns(query.machine(), batch_norm_ns(query)),
                .flags = OD_OFFER_REAL_TIME,
                .inputs = {x},
                .outputs = {x, vector, vector}};
    if (is_gradient(query)) offer.inputs.emplace_back(x);
    offer.inputs.resize(query.input_count(), vector);
    query.offer(offer);
  }

  explicit BatchNorm(const Signature& call)
      : is_gradient_(is_gradient(call)),
        epsilon_(call.real("epsilon")),
        channels_(call.input(0).extent(1)),
        count_(call.input(0).elements() / channels_),
        width_(adjacent_channels(call.input(0)).value_or(1)),
        groups_(ceil_div(channels_, width_)),
        rows_(groups_ == 1 ? count_ : count_ / call.input(0).extent(0)),
        period_(width_ * std::clamp<int64_t>(kShortestPeriod / width_, 1, rows_)),
        threads_(common::threads_for(call.machine(), batch_norm_ns(call))),
        pitch_(ceil_div(groups_ * width_ + period_, 16) * 16) {}

  // Each of the threads has tables of its own, and one more set is shared.
  int64_t scratch_bytes() const { return (threads_ + 1) * table_bytes(); }

  void run(const Frame& frame) const {
    const Tables shared = tables_of(frame, threads_);
    for (float* table : shared.floats) std::fill_n(table, groups_ * width_, 0.0F);
    for (int64_t c = 0; c < channels_; ++c) shared.floats[kCenter][c] = center_of(frame, c);
    frame.parallel_for(threads_, [&](int thread) { accumulate(frame, shared, thread); });
    for (int64_t c = 0; c < channels_; ++c) {
      std::array<double, 2> sums{};
      for (int thread = 0; thread < threads_; ++thread) {
        for (size_t i = 0; i < sums.size(); ++i) sums[i] += tables_of(frame, thread).sums[i][c];
      }
      is_gradient_ ? settle_gradient(frame, shared, c, sums[0], sums[1])
                   : settle(frame, shared, c, sums[0], sums[1]);
    }
    frame.parallel_for(threads_, [&](int thread) { transform(frame, shared, thread); });
  }

 private:
  // Narrower rows are taken several at a time, so that they fill vectors.
  static constexpr int64_t kShortestPeriod = 32;
  enum Table { kCenter, kScale, kShift, kDyScale, kFloatTables };

  // The sums have an entry for each channel, and then one for each place in a period. The floats
  // have the former where they are shared, and otherwise the latter.
  struct Tables {
    std::array<double*, 2> sums;
    std::array<float*, kFloatTables> floats;
  };

  int64_t table_bytes() const {
    return pitch_ * static_cast<int64_t>(2 * sizeof(double) + kFloatTables * sizeof(float));
  }

  Tables tables_of(const Frame& frame, int owner) const {
    auto* sums = reinterpret_cast<double*>(frame.scratch() + owner * table_bytes());
    auto* floats = reinterpret_cast<float*>(sums + 2 * pitch_);
    return {{sums, sums + pitch_},
            {floats, floats + pitch_, floats + 2 * pitch_, floats + 3 * pitch_}};
  }

  // Going forward, any element will do: it is near enough to the mean for float64.
  float center_of(const Frame& frame, int64_t channel) const {
    if (is_gradient_) return frame.input<float>(3)[channel];
    const float first = frame.input<float>(0)[channel / width_ * rows_ * width_ + channel % width_];
    return std::isfinite(first) ? first : 0;
  }

  // Calls visit(run, offset, first_channel) for the thread's part of each slab, with the first
  // `tables` of its floats filled in.
  template <class Visit>
  void for_each_run(const Frame& frame, const Tables& shared, int thread, int tables,
                    const Visit& visit) const {
    const Tables own = tables_of(frame, thread);
    const Interval mine = Interval{0, count_ * groups_}.share(thread, threads_);
    for (int64_t row = mine.begin, end = 0; row < mine.end; row = end) {
      end = std::min((row / rows_ + 1) * rows_, mine.end);
      const int64_t channel = row / rows_ % groups_ * width_;
      for (int table = 0; table < tables; ++table) {
        float* entries = std::copy_n(shared.floats[table] + channel, width_, own.floats[table]);
        for (int64_t i = 0; i < period_ - width_; ++i) entries[i] = entries[i - width_];
      }
      const int64_t offset = row * width_;
      visit(PeriodicRun{.x = frame.input<float>(0) + offset,
                        .dy = is_gradient_ ? frame.input<float>(1) + offset : nullptr,
                        .count = (end - row) * width_,
                        .period = period_,
                        .center = own.floats[kCenter]},
            offset, channel);
    }
  }

  void accumulate(const Frame& frame, const Tables& shared, int thread) const {
    const Tables own = tables_of(frame, thread);
    const int64_t places = groups_ * width_;
    for (double* sums : own.sums) std::fill_n(sums, places + period_, 0.0);
    for_each_run(frame, shared, thread, kCenter + 1,
                 [&](const PeriodicRun& run, int64_t /*offset*/, int64_t channel) {
                   kernels_.accumulate(run, own.sums[0] + places, own.sums[1] + places);
                   for (double* sums : own.sums) {
                     for (int64_t row = places; row < places + period_; row += width_) {
                       for (int64_t i = 0; i < width_; ++i) {
                         sums[channel + i] += std::exchange(sums[row + i], 0);
                       }
                     }
                   }
                 });
  }

  void transform(const Frame& frame, const Tables& shared, int thread) const {
    const Tables own = tables_of(frame, thread);
    for_each_run(frame, shared, thread, kFloatTables,
                 [&](const PeriodicRun& run, int64_t offset, int64_t /*channel*/) {
                   kernels_.transform(run, own.floats[kScale], own.floats[kShift],
                                      own.floats[kDyScale], frame.output<float>() + offset);
                 });
  }

  void settle(const Frame& frame, const Tables& shared, int64_t c, double sum,
              double squares) const {
    const double offset = sum / static_cast<double>(count_);
    const double mean = shared.floats[kCenter][c] + offset;
    const double variance = std::max(squares / static_cast<double>(count_) - offset * offset, 0.0);
    const double scale = frame.input<float>(1)[c] / std::sqrt(variance + epsilon_);
    const auto rounded = static_cast<float>(mean);
    frame.output<float>(1)[c] = shared.floats[kCenter][c] = rounded;
    frame.output<float>(2)[c] = static_cast<float>(variance);
    shared.floats[kScale][c] = static_cast<float>(scale);
    shared.floats[kShift][c] =
        static_cast<float>(frame.input<float>(2)[c] - (mean - rounded) * scale);
  }

  void settle_gradient(const Frame& frame, const Tables& shared, int64_t c, double dbias,
                       double products) const {
    const double precision = 1 / std::sqrt(frame.input<float>(4)[c] + epsilon_);
    const double dweight = products * precision;
    const double gain = frame.input<float>(2)[c] * precision;
    const double share = -gain / static_cast<double>(count_);
    frame.output<float>(1)[c] = static_cast<float>(dweight);
    frame.output<float>(2)[c] = static_cast<float>(dbias);
    shared.floats[kScale][c] = static_cast<float>(share * dweight * precision);
    shared.floats[kShift][c] = static_cast<float>(share * dbias);
    shared.floats[kDyScale][c] = static_cast<float>(gain);
  }

  BatchNormKernels kernels_ = find_batch_norm_kernels();
  bool is_gradient_;
  double epsilon_;
  int64_t channels_;
  int64_t count_;  // of each channel's elements
  int64_t width_;
  int64_t groups_;  // of that many channels
  int64_t rows_;
  int64_t period_;
  int threads_;
  int64_t pitch_;  // of the tables
};

}  // namespace

void add_batch_norm_kernels(Registrar& registrar) {
  registrar.add_kernel<BatchNorm>("batch_norm", "rows");
  registrar.add_kernel<BatchNorm>("batch_norm_gradient", "rows");
}

}  // namespace opdock::simd
