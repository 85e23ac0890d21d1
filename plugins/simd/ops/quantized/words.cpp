// Products and convolutions of bytes, and of bfloat16 numbers. A block of rows is staged once, as
// the micro-kernels read it, and then meets one panel of weights after another.
#include <cstring>

#include "simd/ops/quantized/windows.hpp"

namespace opdock::simd {
namespace {

// With more, a sum may pass the range of int32.
constexpr int64_t kMostIntegerTerms = 1 << 15;
constexpr int64_t kMostStagedRows = 192;

double words_ns(const Signature& call, const Ending& ending, const WordPanels& panels) {
  const WordFormat& format = panels.format;
  const auto terms = static_cast<double>(panels.blocks * panels.words * format.word_terms);
  const double cycles = 2 * static_cast<double>(panels.panels) *
                            (terms / format.terms_per_cycle + cost::kSpillCycles) +
                        cost::kStagingCycles * static_cast<double>(panels.channels) /
                            static_cast<double>(format.width);
  const double reading_ns =
      static_cast<double>(call.input(Head::kWeight).bytes()) / call.machine().memory_bytes_per_ns;
  return std::max(cycles_ns(call.machine(), cycles * static_cast<double>(ending.rows())),
                  reading_ns) +
         ending.serial_ns(call);
}

// As many as stay in a core's cache. Wide dilations may leave only one.
int64_t rows_to_stage(const Signature& call, const StagedWindows& windows) {
  const int64_t room = std::max(call.machine().l2_bytes / 2, 24 * windows.bytes_for(1));
  int64_t rows = kMostStagedRows;
  while (rows > 1 && windows.bytes_for(rows) > room) rows = rows * 3 / 4;
  return rows;
}

// Brings pixels into the form of their words.
class WordStager final : public StagedWindows::Stager {
 public:
  // With `blocks`, floats are rounded to bytes, and their scales go there.
  WordStager(const WordFormat& format, uint8_t flip, int32_t zero, RowBlock* blocks)
      : format_(format), flip_(flip), zero_(zero), blocks_(blocks) {}

  void copy(const Pixels& given) const override {
    Pixels pixels = given;
    pixels.flip = flip_;
    blocks_ != nullptr ? round(pixels) : format_.stage(pixels);
  }

  void pad(std::byte* to, int64_t bytes) const override {
    if (format_.staged_term_bytes == 1 || zero_ == 0) return void(std::memset(to, zero_, bytes));
    std::fill_n(reinterpret_cast<int16_t*>(to), bytes / 2, static_cast<int16_t>(zero_));
  }

 private:
  // These are all the rows of a unit.
  void round(const Pixels& pixels) const {
    RowBlock* block = blocks_;
    for (int64_t row = 0; row < pixels.count; ++row) {
      const auto* x = reinterpret_cast<const float*>(pixels.from + row * pixels.from_pitch);
      for (int64_t first = 0; first < pixels.terms; first += kRoundedTerms, ++block) {
        std::byte* to = pixels.to + row * pixels.to_pitch + first * format_.staged_term_bytes;
        if (first + kRoundedTerms <= pixels.terms) {
          block->scale = format_.round(x + first, to);
          continue;
        }
        std::array<float, kRoundedTerms> last{};
        std::copy(x + first, x + pixels.terms, last.begin());
        block->scale = format_.round(last.data(), to);
      }
    }
  }

  const WordFormat& format_;
  uint8_t flip_;
  int32_t zero_;
  RowBlock* blocks_;
};

class WordProduct {
 public:
  static void query(Query& query, bool is_of_integers) {
    const DescView x = query.input(Head::kInput);
    const DescView weight = query.input(Head::kWeight);
    const bool takes_bytes = head_count(query) > Head::kInputScale;
    if (is_float(weight.dtype()) == is_of_integers || !(takes_bytes || rounds_rows(query))) {
      return query.decline(is_of_integers
                               ? "it takes an input of bytes, or one that it may round"
                               : "it takes what it may round to bfloat16, on a CPU that has that");
    }
    if (convolves(query) && query.integer("groups") != 1)
      return query.decline("it takes one group");
    const int64_t terms = element_count(weight.shape().subspan(1));
    if (terms == 0 || (takes_bytes && terms > kMostIntegerTerms))
      return query.decline(text("it takes sums of 1 to ", kMostIntegerTerms, " terms"));
    if (!StagedWindows::can_index(query)) return query.decline("the padding is too wide");
    const WordPanels panels(query);
    const Ending ending(query, query.output().shape());
    Offer offer{.cost_ns = cost::kLayerCallNs +
                           common::threaded_ns(query.machine(), words_ns(query, ending, panels)),
                .inputs = {convolves(query) ? Desc::dense(x, Layout::channels_last(x.rank()))
                                            : in_even_rows(x),
                           panels.layout(weight)}};
    for (int i = Head::kScale; is_of_integers && i < Head::kInputScale; ++i)
      offer.inputs.emplace_back(Desc::plain(query.input(i)));
    ending.offer(query, std::move(offer));
  }

  WordProduct(const Signature& call, bool /*is_of_integers*/)
      : panels_(call),
        format_(panels_.format),
        has_blocks_(panels_.unit == WordPanels::Unit::kBlock),
        is_scaled_(call.flag("scaled")),
        gives_sums_(call.output().dtype() == DType::kInt32),
        x_flip_((call.input(Head::kInput).dtype() == DType::kInt8) != format_.stages_signed ? 0x80
                                                                                            : 0),
        weight_flip_(call.input(Head::kWeight).dtype() == DType::kUInt8 ? 0x80 : 0),
        ending_(call, call.output().shape()),
        windows_(call, panels_),
        units_(ending_.rows(), panels_.panels, rows_to_stage(call, windows_),
               common::threads_for(call.machine(), words_ns(call, ending_, panels_))),
        staged_bytes_(windows_.bytes_for(units_.most_rows())) {
    const bool has_scales = panels_.are_integers() && is_scaled_;
    ending_.prepare(
        call, has_scales ? Epilogue::Registers::kAll : Epilogue::Registers::kAllAndColumnScales);
  }

  int64_t scratch_bytes() const { return units_.threads() * thread_bytes(); }

  void run(const Frame& frame) const {
    const bool has_zeros = has_weight_zeros(frame);
    units_.run(frame, [&](int thread, Interval rows, Interval panels, bool has_new_rows) {
      const Staged staged = staged_at(frame.scratch() + thread * thread_bytes());
      const WordTile tile{.a = staged.terms,
                          .rows = staged.rows,
                          .runs = {staged.runs, static_cast<size_t>(windows_.run_count())},
                          .words = panels_.words / windows_.run_count(),
                          .blocks = panels_.blocks,
                          .a_zero = x_zero(frame),
                          .row_blocks = staged.blocks,
                          .scales_blocks = has_blocks_};
      if (has_new_rows) {
        const WordStager stager(format_, x_flip_, tile.a_zero,
                                has_blocks_ ? staged.blocks : nullptr);
        windows_.stage(frame.input(Head::kInput), rows, stager, staged.terms, staged.rows,
                       staged.runs);
        if (has_zeros) sum_rows(tile, rows.size(), staged.blocks);
      }
      for (int64_t panel = panels.begin; panel < panels.end; ++panel)
        multiply(frame, tile, rows, panel, has_zeros, staged.sums);
      if (!ending_.has_program()) return;
      ending_.finish(
          frame, ending_.sums(frame, rows, staged.sums), rows,
          {panels.begin * format_.width, std::min(panels.end * format_.width, ending_.columns())});
    });
  }

 private:
  // A thread's scratch.
  struct Staged {
    std::byte* terms;
    int64_t* rows;
    int64_t* runs;
    RowBlock* blocks;
    float* sums;
  };

  int64_t list_floats() const {
    return padded_pitch(2 * (units_.most_rows() * (1 + panels_.blocks) + windows_.run_count()));
  }
  int64_t thread_bytes() const {
    const int64_t sums = ending_.has_program() ? ending_.scratch_floats(units_.most_rows()) : 0;
    return staged_bytes_ + (list_floats() + padded_pitch(sums)) * kFloatBytes;
  }
  Staged staged_at(std::byte* scratch) const {
    auto* rows = reinterpret_cast<int64_t*>(scratch + staged_bytes_);
    int64_t* runs = rows + units_.most_rows();
    return {scratch, rows, runs, reinterpret_cast<RowBlock*>(runs + windows_.run_count()),
            reinterpret_cast<float*>(rows) + list_floats()};
  }

  // As the rows are staged.
  int32_t x_zero(const Frame& frame) const {
    if (!panels_.are_integers()) return 0;
    if (has_blocks_) return format_.stages_signed ? 0 : 128;
    const uint8_t zero = *frame.input<uint8_t>(Head::kInputZero) ^ x_flip_;
    return format_.stages_signed ? static_cast<int8_t>(zero) : zero;
  }

  bool has_weight_zeros(const Frame& frame) const {
    if (!panels_.are_integers()) return false;
    const auto* zeros = frame.input<uint8_t>(Head::kZero);
    return zeros[0] != weight_flip_ || std::memcmp(zeros, zeros + 1, ending_.columns() - 1) != 0;
  }

  void sum_rows(const WordTile& tile, int64_t rows, RowBlock* blocks) const {
    const int64_t terms = has_blocks_ ? kRoundedTerms : windows_.run_taps() * panels_.channels;
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t block = 0; block < tile.blocks; ++block, ++blocks) {
        const std::byte* start =
            tile.a + tile.rows[row] + block * terms * format_.staged_term_bytes;
        blocks->sum = 0;
        for (const int64_t run : tile.runs)
          blocks->sum +=
              format_.sum(start + run, terms) - tile.a_zero * static_cast<int32_t>(terms);
      }
    }
  }

  void multiply(const Frame& frame, WordTile tile, Interval rows, int64_t panel, bool has_zeros,
                float* scratch) const {
    const int64_t first = panel * format_.width;
    WordEnd end{.converts = panels_.are_integers() && !has_blocks_ && !gives_sums_,
                .finish = ending_.in_registers(frame, rows.begin, first),
                .pitch = ending_.columns(),
                .columns = std::min(format_.width, ending_.columns() - first)};
    ending_.aim(frame, rows, first, scratch, end);
    std::array<float, kMostWordColumns> scales{};
    if (panels_.are_integers() && is_scaled_) {
      const float x_scale = has_blocks_ ? 1 : *frame.input<float>(Head::kInputScale);
      for (int64_t i = 0; i < end.columns; ++i)
        scales[i] = x_scale * frame.input<float>(Head::kScale)[first + i];
      end.scales = scales.data();
    } else if (const float* factors = ending_.column_scales(frame)) {
      std::copy_n(factors + first, end.columns, scales.begin());
      end.scales = scales.data();
    }
    std::array<int32_t, kMostWordColumns> zeros{};
    for (int64_t i = 0; has_zeros && i < end.columns; ++i) {
      // NOLINTNEXTLINE(bugprone-signed-char-misuse): it is a number
      zeros[i] = static_cast<int8_t>(frame.input<uint8_t>(Head::kZero)[first + i] ^ weight_flip_);
      tile.zeros = zeros.data();
    }
    tile.panel = frame.input(Head::kWeight) + panel * panels_.panel_bytes();
    const int64_t tiles = ceil_div(rows.size(), format_.most_rows);
    Prefetch next{tile.panel + panels_.panel_bytes(),
                  std::min(ceil_div(4 * format_.width, tiles), kCacheLine)};
    tile.next_panel = &next;
    alignas(kCacheLine) std::array<float, kMostTileRows * kMostWordColumns> sums{};
    in_pieces({0, rows.size()}, format_.most_rows, [&](Interval piece) {
      format_.multiply[piece.size() - 1](tile, piece.begin, sums.data());
      format_.finish(end, piece, sums.data());
    });
  }

  WordPanels panels_;
  const WordFormat& format_;
  bool has_blocks_;
  bool is_scaled_;
  bool gives_sums_;
  uint8_t x_flip_;
  uint8_t weight_flip_;
  Ending ending_;
  StagedWindows windows_;
  Units units_;
  int64_t staged_bytes_;
};

}  // namespace

void add_word_kernels(Registrar& registrar) {
  for (const auto& ops : {kQuantizedProducts, kQuantizedConvolutions}) {
    for (const char* op : ops) {
      registrar.add_kernel<WordProduct>(op, "integers", true);
      registrar.add_kernel<WordProduct>(op, "bfloat16_products", false);
    }
  }
}

}  // namespace opdock::simd
