// Rows of float32 times weights of 16, 8 or 4 bits. A few rows widen the weights in registers. For
// more, each panel is widened into the cache, and the usual micro-kernels take it from there.
#include "simd/micro/narrow.hpp"

#include "simd/gemm/panels.hpp"
#include "simd/ops/quantized/word_panels.hpp"

namespace opdock::simd {
namespace {

constexpr int64_t kMostFewRows = 4;
constexpr int64_t kWidenedTerms = 1536;

const WeightFormat& format_of(const Signature& call) {
  const DType dtype = call.input(Head::kWeight).dtype();
  const int64_t bits = is_float(dtype) ? 16 : call.integer("bits");
  return *std::ranges::find_if(narrow_target().formats, [&](const WeightFormat& format) {
    return format.dtype == dtype && format.bits == bits;
  });
}

// The name of the kernel.
std::string_view precision_of(const WeightFormat& format) {
  return format.bits == 16 ? name_of(format.dtype) : format.bits == 8 ? "int8" : "int4";
}

double narrow_ns(const Signature& call, const Ending& ending) {
  const TileShapes& shapes = gemm_target().panels;
  const auto terms = static_cast<double>(call.input(Head::kInput).shape().back());
  const int64_t vectors = shapes.vectors_of(ending.columns());
  const double cycles = cost::kWideningCycles * static_cast<double>(vectors) * terms +
                        tile_cycles(shapes, ending.rows(), vectors, terms);
  // A model that is worth narrowing is larger than the caches, whatever one layer is.
  const double reading_ns =
      static_cast<double>(call.input(Head::kWeight).bytes()) / call.machine().memory_bytes_per_ns;
  return std::max(cycles_ns(call.machine(), cycles), reading_ns) + ending.serial_ns(call);
}

class NarrowProduct {
 public:
  static void query(Query& query, std::string_view precision) {
    const DescView x = query.input(Head::kInput);
    if (x.dtype() != DType::kFloat32 || x.shape().back() == 0 || rounds_rows(query) ||
        precision_of(format_of(query)) != precision) {
      return query.decline(text("it computes in float32, with weights in ", precision));
    }
    const Ending ending(query, query.output().shape());
    Offer offer{.cost_ns = cost::kLayerCallNs +
                           common::threaded_ns(query.machine(), narrow_ns(query, ending)),
                .inputs = {in_even_rows(x)}};
    const Layout panels{{0, 1}, {{0, static_cast<int32_t>(narrow_target().width)}}};
    for (int i = Head::kWeight; i < head_count(query); ++i)
      offer.inputs.emplace_back(Desc::dense(query.input(i), panels));
    ending.offer(query, std::move(offer));
  }

  NarrowProduct(const Signature& call, std::string_view /*precision*/)
      : format_(format_of(call)),
        ending_(call, call.output().shape()),
        terms_(call.input(Head::kInput).shape().back()),
        block_(call.integer("block") > 0 ? call.integer("block") : terms_),
        x_pitch_(row_pitch(call.input(Head::kInput))),
        units_(ending_.rows(), ceil_div(ending_.columns(), width_),
               std::clamp<int64_t>(call.machine().l2_bytes / 2 / (terms_ * kFloatBytes), 96, 256),
               common::threads_for(call.machine(), narrow_ns(call, ending_))) {
    const bool is_one_pass = !is_few() && terms_ <= kWidenedTerms;
    ending_.prepare(call, is_one_pass ? Epilogue::Registers::kAll : Epilogue::Registers::kNone);
  }

  int64_t scratch_bytes() const { return units_.threads() * thread_floats() * kFloatBytes; }

  void run(const Frame& frame) const {
    units_.run(frame, [&](int thread, Interval rows, Interval panels, bool /*has_new_rows*/) {
      float* scratch = frame.scratch<float>() + thread * thread_floats();
      const float* x = frame.input<float>(Head::kInput) + rows.begin * x_pitch_;
      float* sums = ending_.sums(frame, rows, scratch + widened_floats());
      for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
        const FewRows all{x,
                          x_pitch_,
                          terms_,
                          sums + panel * width_,
                          ending_.columns(),
                          std::min(width_, ending_.columns() - panel * width_)};
        is_few() ? multiply_few(panel_at(frame, panel), all, rows.size())
                 : multiply_many(panel_at(frame, panel), all, rows.size(),
                                 ending_.in_registers(frame, rows.begin, panel * width_), scratch);
      }
      ending_.finish(frame, sums, rows,
                     {panels.begin * width_, std::min(panels.end * width_, ending_.columns())});
    });
  }

 private:
  bool is_few() const { return ending_.rows() <= kMostFewRows; }
  int64_t bytes_of(int64_t terms) const { return terms * width_ * format_.bits / 8; }
  int64_t widened_floats() const { return is_few() ? 0 : std::min(terms_, kWidenedTerms) * width_; }
  int64_t thread_floats() const {
    const int64_t floats = widened_floats() + ending_.scratch_floats(units_.most_rows());
    return floats > 0 ? padded_pitch(floats) : 0;
  }

  NarrowPanel panel_at(const Frame& frame, int64_t index) const {
    NarrowPanel panel{frame.input(Head::kWeight) + index * bytes_of(terms_), nullptr, nullptr,
                      block_};
    if (format_.bits == 16) return panel;
    const int64_t first = index * (terms_ / block_) * width_;
    panel.scales = frame.input<float>(Head::kScale) + first;
    panel.zeros = frame.input(Head::kZero) + first;
    return panel;
  }

  void multiply_few(const NarrowPanel& panel, FewRows rows, int64_t count) const {
    for (; count > 0; count -= kMostNarrowRows) {
      format_.multiply[std::min<int64_t>(count, kMostNarrowRows) - 1](panel, rows);
      rows.a += kMostNarrowRows * rows.a_pitch;
      rows.y += kMostNarrowRows * rows.y_pitch;
    }
  }

  void multiply_many(const NarrowPanel& panel, const FewRows& rows, int64_t count,
                     Finish<float> finish, float* floats) const {
    Tile tile{.a_rows = {.step = rows.a_pitch}, .y_rows = {.step = rows.y_pitch}};
    for (int64_t first = 0; first < terms_; first += kWidenedTerms) {
      const int64_t end = std::min(first + kWidenedTerms, terms_);
      format_.widen(panel, {first, end}, floats);
      Prefetch next = weights_ahead(kernels_, width_, count,
                                    reinterpret_cast<const float*>(panel.weights + bytes_of(end)),
                                    32 / format_.bits);
      if (first > 0) finish.addend = rows.y;
      Panels{width_, end - first}.multiply(kernels_, tile,
                                           {rows.a + first, floats, rows.y, finish, &next},
                                           {0, count}, {0, rows.columns});
    }
  }

  const MicroKernels<float>& kernels_ = gemm_target().panels;
  const int64_t width_ = narrow_target().width;
  const WeightFormat& format_;
  Ending ending_;
  int64_t terms_;
  int64_t block_;
  int64_t x_pitch_;
  Units units_;
};

}  // namespace

void add_narrow_kernels(Registrar& registrar) {
  for (const char* op : kQuantizedProducts) {
    for (const char* precision : {"bfloat16", "float16", "int8", "int4"})
      registrar.add_kernel<NarrowProduct>(op, precision, std::string_view(precision));
  }
}

}  // namespace opdock::simd
