#include "simd/ops/quantized/word_panels.hpp"

namespace opdock::simd {
namespace {

using Unit = WordPanels::Unit;

Unit unit_of(const Signature& call) {
  const DescView weight = call.input(Head::kWeight);
  if (is_float(weight.dtype())) return Unit::kTap;  // padding must not meet a neighbour's NaN
  if (!convolves(call)) return rounds_rows(call) ? Unit::kBlock : Unit::kTap;
  return call.ints("dilation").back() == 1 ? Unit::kLine : Unit::kTap;
}

class WordPacking {
 public:
  static void query(Query& query) {
    const bool packs = query.output().is_opaque();
    const DescView packed = packs ? query.output() : query.input(0);
    if (!panels_of(packed)) return query.decline("it converts only weights for products of words");
    const Desc plain = Desc::plain(packed);
    query.offer({.cost_ns = common::threaded_ns(query.machine(), serial_ns(packed)),
                 .flags = OD_OFFER_REAL_TIME,
                 .inputs = {packs ? plain : Desc(packed)},
                 .outputs = {packs ? Desc(packed) : plain}});
  }

  explicit WordPacking(const Signature& call)
      : packs_(call.output().is_opaque()),
        panels_(panels_of(packs_ ? call.output() : call.input(0)).value()),
        filters_(call.output().extent(0)),
        flip_(call.output().dtype() == DType::kUInt8 ? 0x80 : 0),
        threads_(common::threads_for(call.machine(), serial_ns(call.output()))) {}

  void run(const Frame& frame) const {
    frame.parallel_for(threads_, [&](int thread) {
      const Interval mine = Interval{0, panels_.panels}.share(thread, threads_);
      for (int64_t panel = mine.begin; panel < mine.end; ++panel)
        panels_.are_integers() ? convert<uint8_t>(frame, panel) : convert<uint16_t>(frame, panel);
    });
  }

 private:
  static std::optional<WordPanels> panels_of(const DescView& packed) {
    if (!packed.is_opaque() || packed.rank() < 2 || word_format(packed.dtype()) == nullptr)
      return std::nullopt;
    for (const Unit unit : {Unit::kTap, Unit::kLine, Unit::kBlock}) {
      if (const WordPanels panels(packed, unit); panels.layout(packed).opaque() == packed.opaque())
        return panels;
    }
    return std::nullopt;
  }
  static double serial_ns(const DescView& weight) {
    return cost::kWordWeightNs * static_cast<double>(weight.elements());
  }

  template <class T>
  void convert(const Frame& frame, int64_t panel) const {
    const T* from = frame.input<T>(0);
    T* to = frame.output<T>();
    if (!packs_) {
      return for_each_weight<T>(panel, [=, flip = flip_](int64_t plain, int64_t packed, int64_t) {
        to[plain] = from[packed] ^ flip;
      });
    }
    std::fill_n(frame.output() + panel * panels_.panel_bytes(), panels_.panel_bytes(), std::byte{});
    for_each_weight<T>(panel, [=, flip = flip_](int64_t plain, int64_t packed, int64_t sum) {
      const T weight = from[plain] ^ flip;
      to[packed] = weight;
      if (sizeof(T) == 1) *reinterpret_cast<int32_t*>(to + sum) += static_cast<int8_t>(weight);
    });
  }

  // Calls visit(index in the plain weights, index in the packed ones, index of the block's sum).
  template <class T, class Visit>
  void for_each_weight(int64_t panel, const Visit& visit) const {
    constexpr int64_t kTerms = 4 / sizeof(T);
    const WordPanels own = panels_;  // no store can alias a copy
    const int64_t width = own.format.width;
    const int64_t skipped = own.are_integers() ? 1 : 0;
    const int64_t second = own.are_integers() && own.format.staged_term_bytes == 2 ? 2 : 1;
    const std::array<int64_t, 4> places{0, second, 3 - second, 3};
    for (int64_t column = 0; column < std::min(width, filters_ - panel * width); ++column) {
      const int64_t first = (panel * width + column) * own.channels * own.taps;
      int64_t sum = panel * own.panel_bytes() / int64_t{sizeof(T)} + kTerms * column;
      for (int64_t tap = 0; tap < own.taps; ++tap) {
        int64_t term = tap / own.unit_taps * own.unit_terms + tap % own.unit_taps * own.channels;
        for (int64_t channel = 0; channel < own.channels; ++channel, ++term) {
          if (term == kTerms * own.words) {
            sum += own.block_bytes();
            term = 0;
          }
          visit(first + channel * own.taps + tap,
                sum + (skipped + term / kTerms) * kTerms * width + places[term % kTerms], sum);
        }
      }
    }
  }

  bool packs_;
  WordPanels panels_;
  int64_t filters_;
  uint8_t flip_;
  int threads_;
};

}  // namespace

bool rounds_rows(const Signature& call) {
  const DType dtype = call.input(Head::kWeight).dtype();
  if (head_count(call) == Head::kScale) {
    return call.string("compute") == "bfloat16" && word_format(dtype) != nullptr;
  }
  return head_count(call) == Head::kInputScale && call.string("compute") == "int8" &&
         call.integer("bits") == 8 && call.integer("block") == 0;
}

WordPanels::WordPanels(const Signature& call)
    : WordPanels(call.input(Head::kWeight), unit_of(call)) {}

WordPanels::WordPanels(const DescView& weight, Unit own_unit)
    : format(*word_format(weight.dtype())),
      unit(own_unit),
      channels(weight.extent(1)),
      taps(element_count(weight.shape().subspan(2))),
      unit_taps(unit == Unit::kLine && weight.rank() > 2 ? weight.shape().back() : 1),
      panels(ceil_div(weight.extent(0), format.width)) {
  const int64_t multiple = unit == Unit::kBlock ? kRoundedTerms : format.word_terms;
  unit_terms = ceil_div(unit_taps * channels, multiple) * multiple;
  blocks = unit == Unit::kBlock ? unit_terms / kRoundedTerms : 1;
  words =
      (unit == Unit::kBlock ? kRoundedTerms : taps / unit_taps * unit_terms) / format.word_terms;
}

Desc WordPanels::layout(const DescView& weight) const {
  constexpr std::array kUnits{"", "_by_line", "_in_blocks"};
  const bool is_split = are_integers() && format.staged_term_bytes == 2;
  return Desc::opaque_like(weight,
                           text(is_split ? "simd.split_words" : "simd.words", format.width,
                                kUnits[static_cast<int>(unit)]),
                           checked_product(panels, panel_bytes()));
}

void add_word_packing(Registrar& registrar) { registrar.add_kernel<WordPacking>("copy", "words"); }

}  // namespace opdock::simd
