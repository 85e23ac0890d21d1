#include "common/long_sums.hpp"
#include "simd/ops/conv/roles.hpp"
#include "simd/gemm/script.hpp"
#include "simd/thin/thin.hpp"
#include "simd/gemm/epilogue.hpp"

namespace opdock::simd {
namespace thin {
namespace {

using linear::kNoAxis;
using linear::Product;
using linear::Roles;

// Beyond these the list of tiles grows long, and other kernels use the caches and threads better.
constexpr int64_t kMostPositions = 256;
constexpr int64_t kMostResults = 1 << 15;
constexpr int64_t kMostProducts = 1 << 22;

bool is_thin(Query& query, const DescView& weight, int64_t filters, int64_t most_positions) {
  const DescView y = query.output();
  const int64_t positions = y.elements() / filters;
  const bool fits = y.dtype() == DType::kFloat32 && positions <= most_positions &&
                    y.elements() <= kMostResults &&
                    weight.elements() <= kMostProducts / positions &&
                    weight.elements() / filters <= common::kLongestPlainSum;
  if (!fits)
    query.decline("it takes small layers of float32, with at most ", most_positions, " positions");
  return fits;
}

class Conv {
 public:
  static void query(Query& query) {
    const Roles roles(query);
    const DescView y = query.output();
    if (roles.scale >= 0) return query.decline("it does not scale its input");
    if (!is_thin(query, query.input(roles.weight), y.extent(1), kMostPositions)) return;
    const std::optional<Cut> cut = cut_of(query);
    if (!cut) return query.decline("the groups do not fill its vectors");

    const Layout channels_last = Layout::channels_last(y.rank());
    const DescView given = query.input(roles.x);
    const bool is_usable = linear::blocked_only_on(given, kNoAxis) &&
                           (cut->form == Form::kFilters || given.stride(1) == 1);
    const Desc x = is_usable ? Desc(given) : Desc::dense(given, channels_last);
    Layout packed = channels_last;
    if (cut->width > 1) packed.tiles.push_back({0, cut->width});
    const Desc weight = Desc::dense(query.input(roles.weight), packed);

    const auto offer = [&](const Desc& result) {
      Offer made{
          .cost_ns = Script(product_of(query, x, weight, result), *cut).cost_ns(query.machine()),
          .flags = OD_OFFER_REAL_TIME | (roles.residual >= 0 ? OD_OFFER_IN_PLACE : 0),
          .outputs = {result}};
      for (int i = 0; i < query.input_count(); ++i)
        made.inputs.emplace_back(Desc::plain(query.input(i)));
      made.inputs[roles.x] = x;
      made.inputs[roles.weight] = weight;
      if (roles.residual >= 0) made.inputs[roles.residual] = result;
      query.offer(made);
    };
    const bool is_required = linear::blocked_only_on(y, kNoAxis);
    if (is_required) offer(Desc(y));
    if (!is_required || y.stride(1) > 1) offer(Desc::dense(y, channels_last));
  }

  explicit Conv(const Signature& call)
      : roles_(call),
        has_one_slope_(roles_.slope >= 0 && call.input(roles_.slope).elements() == 1),
        script_(product_of(call, call.input(roles_.x), call.input(roles_.weight), call.output()),
                cut_of(call).value()) {}

  void run(const Frame& frame) const {
    const auto input = [&](int index) { return index >= 0 ? frame.input<float>(index) : nullptr; };
    script_.run({input(roles_.x), input(roles_.weight), frame.output<float>(), input(roles_.bias),
                 input(roles_.residual), input(roles_.slope), has_one_slope_, roles_.rectifies});
  }

 private:
  static std::vector<common::WindowAxis> window_of(const Signature& call) {
    const Roles roles(call);
    return common::window_of(call, call.input(roles.x),
                             call.input(roles.weight).shape().subspan(2));
  }

  static std::optional<Cut> cut_of(const Signature& call) {
    int64_t rows = call.output().extent(0);
    for (const common::WindowAxis& axis : window_of(call)) {
      const int64_t at_edges =
          ceil_div(axis.before, axis.stride) + ceil_div(axis.after, axis.stride);
      rows *= std::max<int64_t>(axis.output - at_edges, 1);
    }
    return Cut::of(rows, call.integer("groups"), call.input(Roles(call).x).extent(1),
                   call.output().extent(1));
  }

  static Product product_of(const Signature& call, const DescView& x, const DescView& w,
                            const DescView& y) {
    linear::Grid images;
    images.add(y.extent(0), {.x = x.stride(0), .y = y.stride(0)});
    return {{},
            linear::cut_windows(window_of(call), images, x, w, y),
            call.integer("groups"),
            {x, 1},
            {w, 1},
            {w, 0},
            {y, 1}};
  }

  Roles roles_;
  bool has_one_slope_;
  Script script_;
};

// A few rows times a matrix, which is read once and from end to end.
class Dense {
 public:
  static void query(Query& query) {
    const DescView given = query.input(1);
    if (query.input(0).rank() < 2 || given.rank() != 2)
      return query.decline("it takes rows and one matrix");
    if (!is_thin(query, given, given.extent(1), kMostRowsInAll)) return;
    const std::optional<Cut> cut = cut_of(query);
    if (!cut) return query.decline("it needs vector instructions, and something to sum");

    const Desc x = in_rows(query.input(0));
    const Desc y = in_rows(query.output());
    Layout packed{{1, 0}, {}};
    if (cut->width > 1) packed.tiles.push_back({1, cut->width});
    const Desc weight = Desc::dense(given, packed);
    const transformers::Tail tail = tail_of(query);
    Offer offer{.cost_ns = Script(product_of(x, weight, y), *cut).cost_ns(query.machine()) +
                           tail.serial_ns(query),
                .flags = OD_OFFER_REAL_TIME,
                .inputs = {x, weight},
                .outputs = {y}};
    tail.add_layouts(query, offer);
    query.offer(offer);
  }

  explicit Dense(const Signature& call)
      : tail_(tail_of(call)),
        columns_(call.input(1).extent(1)),
        script_(product_of(call.input(0), call.input(1), call.output()), cut_of(call).value()) {
    tail_.prepare(call);
    const linear::Grid rows = rows_of(call.input(0), call.output());
    for (int64_t row = 0; call.op() != "matmul" && row < rows.size(); ++row) {
      row_starts_.push_back(rows.at(row).y);
    }
  }

  void run(const Frame& frame) const {
    script_.run({frame.input<float>(0), frame.input<float>(1), frame.output<float>()});
    for (int64_t row = 0; row < std::ssize(row_starts_); ++row) {
      tail_.apply(frame, frame.output<float>() + row_starts_[row], 0, {row, row + 1},
                  {0, columns_});
    }
  }

 private:
  static constexpr int64_t kMostRowsInAll = 2 * kMostRows - 1;

  static transformers::Tail tail_of(const Signature& call) {
    return {call.op() == "matmul" ? "" : call.string("steps"), call, 2,
            transformers::Rows(call.output().shape())};
  }

  static std::optional<Cut> cut_of(const Signature& call) {
    const DescView weight = call.input(1);
    return Cut::of(call.output().elements() / weight.extent(1), 1, weight.extent(0),
                   weight.extent(1));
  }

  static Desc in_rows(const DescView& desc) {
    const bool fits = linear::blocked_only_on(desc, kNoAxis) && desc.strides().back() == 1;
    return fits ? Desc(desc) : Desc::plain(desc);
  }

  static linear::Grid rows_of(const DescView& x, const DescView& y) {
    linear::Grid rows;
    for (int axis = 0; axis < y.rank() - 1; ++axis) {
      rows.add(y.extent(axis), {.x = x.stride(axis), .y = y.stride(axis)});
    }
    return rows;
  }

  static Product product_of(const DescView& x, const DescView& w, const DescView& y) {
    const int last = y.rank() - 1;
    return {{},       {{linear::Region{.positions = rows_of(x, y)}}}, 1, {x, last}, {w, 0}, {w, 1},
            {y, last}};
  }

  transformers::Tail tail_;
  int64_t columns_;
  Script script_;
  std::vector<int64_t> row_starts_;  // in the result; none without a tail
};

}  // namespace
}  // namespace thin

void add_thin_kernels(Registrar& registrar) {
  for (const char* op : {"simd.conv", "simd.conv_add"})
    registrar.add_kernel<thin::Conv>(op, "thin");
  for (const char* op : {"matmul", "simd.dense"}) registrar.add_kernel<thin::Dense>(op, "thin");
}

}  // namespace opdock::simd
