// Products and convolutions that are summed in integers. A block of rows is staged once, as the
// micro-kernels read it, and then meets one panel of weights after another.
#include "simd/ops/quantized/quads.hpp"
#include "simd/ops/quantized/windows.hpp"

namespace opdock::simd {
namespace {

// With more, a sum may pass the range of int32.
constexpr int64_t kMostIntegerTerms = 1 << 15;

double integer_ns(const Signature& call, const Ending& ending, const Quads& quads) {
  const IntegerTarget& target = integer_target();
  const auto terms = static_cast<double>(quads.terms);
  const double cycles = 2 * static_cast<double>(quads.panels) * terms / target.terms_per_cycle +
                        cost::kStagingCycles * terms / static_cast<double>(target.width);
  const double reading_ns =
      static_cast<double>(call.input(Head::kWeight).bytes()) / call.machine().memory_bytes_per_ns;
  return std::max(cycles_ns(call.machine(), cycles * static_cast<double>(ending.rows())),
                  reading_ns) +
         ending.serial_ns(call);
}

class IntegerProduct {
 public:
  static void query(Query& query) {
    const DescView x = query.input(Head::kInput);
    const bool rounds = !convolves(query) && rounds_rows(query);
    if (head_count(query) <= Head::kInputScale && !rounds)
      return query.decline("it takes an input of bytes, or one that it may round");
    if (convolves(query) && query.integer("groups") != 1)
      return query.decline("it takes one group");
    const Quads quads(query.input(Head::kWeight), rounds);
    if (quads.terms == 0 || (quads.terms > kMostIntegerTerms && !rounds))
      return query.decline(text("it takes sums of 1 to ", kMostIntegerTerms, " terms"));
    const Ending ending(query, query.output().shape());
    const double serial_ns = integer_ns(query, ending, quads);
    ending.offer(
        query,
        {.cost_ns = cost::kLayerCallNs + common::threaded_ns(query.machine(), serial_ns),
         .inputs = {
             convolves(query) ? Desc::dense(x, Layout::channels_last(x.rank())) : in_even_rows(x),
             quads.layout(query.input(Head::kWeight)), Desc::plain(query.input(Head::kScale)),
             Desc::plain(query.input(Head::kZero))}});
  }

  explicit IntegerProduct(const Signature& call)
      : rounds_(!convolves(call) && rounds_rows(call)),
        is_scaled_(call.flag("scaled")),
        gives_sums_(call.output().dtype() == DType::kInt32),
        x_flip_(call.input(Head::kInput).dtype() == DType::kInt8 ? 0x80 : 0),
        weight_flip_(call.input(Head::kWeight).dtype() == DType::kUInt8 ? 0x80 : 0),
        quads_(call.input(Head::kWeight), rounds_),
        ending_(call, call.output().shape()),
        x_pitch_(convolves(call) ? 0 : row_pitch(call.input(Head::kInput))),
        staged_terms_(ceil_div(quads_.terms, kStagedTerms) * kStagedTerms),
        pitch_(padded_pitch(staged_terms_ * (target_.splits_rows ? 2 : 1) / kFloatBytes) *
               kFloatBytes),
        units_(ending_.rows(), quads_.panels,
               std::clamp<int64_t>(call.machine().l2_bytes / 2 / pitch_, 24, 192),
               common::threads_for(call.machine(), integer_ns(call, ending_, quads_))) {
    ending_.prepare(call);
    if (convolves(call)) windows_.emplace(call);
  }

  int64_t scratch_bytes() const { return units_.threads() * thread_bytes(); }

  void run(const Frame& frame) const {
    units_.run(frame, [&](int thread, Interval rows, Interval panels, bool has_new_rows) {
      auto* staged = frame.scratch<uint8_t>() + thread * thread_bytes();
      auto* blocks = reinterpret_cast<RowBlock*>(staged + units_.most_rows() * pitch_);
      float* sums = ending_.sums(frame, rows, reinterpret_cast<float*>(blocks + block_count()));
      for (int64_t i = 0; has_new_rows && i < rows.size(); ++i) {
        rounds_ ? round_row(frame, rows.begin + i, staged + i * pitch_, blocks + i * quads_.blocks)
                : stage_row(frame, rows.begin + i, staged + i * pitch_, blocks[i]);
      }
      for (int64_t panel = panels.begin; panel < panels.end; ++panel)
        multiply(frame, panel, rows.size(), staged, blocks, sums);
      ending_.finish(
          frame, sums, rows,
          {panels.begin * quads_.width, std::min(panels.end * quads_.width, ending_.columns())});
    });
  }

 private:
  int64_t block_count() const { return units_.most_rows() * quads_.blocks; }
  int64_t thread_bytes() const {
    return units_.most_rows() * pitch_ +
           padded_pitch(2 * block_count() + ending_.scratch_floats(units_.most_rows())) *
               kFloatBytes;
  }
  // As the rows are staged, which is unsigned.
  int32_t x_zero(const Frame& frame) const {
    return rounds_ ? 128 : *frame.input<uint8_t>(Head::kInputZero) ^ x_flip_;
  }

  void stage_row(const Frame& frame, int64_t row, uint8_t* terms, RowBlock& block) const {
    const auto* x = frame.input<uint8_t>(Head::kInput);
    std::memset(terms + staged_terms_ - kStagedTerms, x_flip_, kStagedTerms);
    if (windows_) {
      windows_->gather(x, row, *frame.input<uint8_t>(Head::kInputZero), terms);
    } else {
      std::memcpy(terms, x + row * x_pitch_, quads_.terms);
    }
    const int32_t sum = target_.stage(terms, staged_terms_, x_flip_, staged_terms_);
    block = {is_scaled_ ? *frame.input<float>(Head::kInputScale) : 1,
             sum - x_zero(frame) * static_cast<int32_t>(quads_.terms)};
  }

  void round_row(const Frame& frame, int64_t row, uint8_t* terms, RowBlock* blocks) const {
    const float* x = frame.input<float>(Head::kInput) + row * x_pitch_;
    for (int64_t first = 0; first < quads_.terms; first += kStagedTerms, ++blocks) {
      if (first + kStagedTerms <= quads_.terms) {
        blocks->scale = target_.round(x + first, terms + first);
      } else {
        std::array<float, kStagedTerms> last{};
        std::copy(x + first, x + quads_.terms, last.begin());
        blocks->scale = target_.round(last.data(), terms + first);
      }
      blocks->sum = target_.stage(terms + first, kStagedTerms, 0, staged_terms_) -
                    x_zero(frame) * static_cast<int32_t>(kStagedTerms);
    }
  }

  void multiply(const Frame& frame, int64_t panel, int64_t rows, const uint8_t* staged,
                const RowBlock* blocks, float* sums) const {
    const int64_t first = panel * quads_.width;
    const int64_t columns = std::min(quads_.width, ending_.columns() - first);
    std::array<int32_t, kMostIntegerColumns> zeros{};
    std::array<float, kMostIntegerColumns> scales{};
    int32_t any_zero = 0;
    for (int64_t i = 0; i < columns; ++i) {
      // NOLINTNEXTLINE(bugprone-signed-char-misuse): it is a number
      zeros[i] = static_cast<int8_t>(frame.input<uint8_t>(Head::kZero)[first + i] ^ weight_flip_);
      any_zero |= zeros[i];
      scales[i] = is_scaled_ ? frame.input<float>(Head::kScale)[first + i] : 1;
    }
    IntegerTile tile{.a = nullptr,
                     .a_pitch = pitch_,
                     .odd_offset = staged_terms_,
                     .row_blocks = nullptr,
                     .a_zero = x_zero(frame),
                     .panel = frame.input(Head::kWeight) + panel * quads_.panel_bytes(),
                     .blocks = quads_.blocks,
                     .quads = quads_.quads,
                     .zeros = any_zero != 0 ? zeros.data() : nullptr,
                     .scales = gives_sums_ ? nullptr : scales.data(),
                     .y = nullptr,
                     .y_pitch = ending_.columns(),
                     .columns = columns};
    in_pieces({0, rows}, target_.most_rows, [&](Interval piece) {
      tile.a = staged + piece.begin * pitch_;
      tile.row_blocks = blocks + piece.begin * quads_.blocks;
      tile.y = sums + piece.begin * tile.y_pitch + first;
      target_.multiply[piece.size() - 1](tile);
    });
  }

  const IntegerTarget& target_ = integer_target();
  bool rounds_;
  bool is_scaled_;
  bool gives_sums_;
  uint8_t x_flip_;
  uint8_t weight_flip_;
  Quads quads_;
  Ending ending_;
  int64_t x_pitch_;
  int64_t staged_terms_;
  int64_t pitch_;  // of the staged rows, in bytes
  Units units_;
  std::optional<ByteWindows> windows_;
};

}  // namespace

void add_integer_kernels(Registrar& registrar) {
  for (const auto& ops : {kQuantizedProducts, kQuantizedConvolutions}) {
    for (const char* op : ops) registrar.add_kernel<IntegerProduct>(op, "integers");
  }
}

}  // namespace opdock::simd
