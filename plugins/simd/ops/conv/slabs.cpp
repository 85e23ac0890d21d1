// A convolution with one output position for each image, such as the newest column of a long
// dilated window. Nearly every tap is a cache miss then, so the sum is cut into slabs of terms, and
// the next slab is gathered bit by bit while all the filters pass by this one.
#include "common/cost.hpp"
#include "simd/ops/conv/layer.hpp"
#include "simd/ops/conv/fused.hpp"
#include "simd/layers/schedule.hpp"
#include "simd/gemm/windows.hpp"

namespace opdock::simd::layers {
namespace {

constexpr int64_t kFewestRows = 8;  // of one thread
// With fewer, a slab's multiplications are over too soon to hide its misses.
constexpr int64_t kFewestColumns = 8;
constexpr int64_t kMostSlabTerms = 384;
constexpr int64_t kFewestSlabs = 4;

class SlabConv {
 public:
  static void query(Query& query) {
    if (!accept_layer(query)) return;
    const Layer layer(query);
    const auto is_one_window = [](const common::WindowAxis& axis) {
      return axis.output == 1 && axis.before == 0 && axis.reach() <= axis.input;
    };
    if (!is_one_window(layer.down) || !is_one_window(layer.across) || layer.roles.scale >= 0) {
      return query.decline("it takes one window in each image, unpadded and unscaled");
    }
    if (layer.images < kFewestRows || layer.images > kMostPanelRows ||
        layer.columns() < kFewestColumns) {
      return query.decline("it takes ", kFewestRows, " to ", kMostPanelRows, " images, and over ",
                           (kFewestColumns - 1) * layer.routines.column_width(), " filters");
    }
    // Then the sums and two slabs take less scratch than all the taps would.
    const int64_t spare_blocks = blocks_of_row(layer) - 2 * slab_blocks_of(layer);
    if (spare_blocks * layer.routines.lanes < layer.columns() * layer.routines.column_width()) {
      return query.decline("the sums are too short for so many filters");
    }
    const DescView weight = query.input(layer.roles.weight);
    Layout packed = Layout::plain(weight.rank());
    packed.tiles = {{1, layer.routines.lanes}, {0, layer.routines.column_width()}};
    Offer offer = offer_layer(query, Desc::dense(weight, packed));
    const Desc x = linear::or_plain(query.input(layer.roles.x), 1);
    offer.inputs[layer.roles.x] = x;
    offer.outputs[0] = linear::window_output(query, x);
    if (layer.roles.residual >= 0) offer.inputs[layer.roles.residual] = offer.outputs[0];
    const int threads = threads_of(layer, query.machine());
    offer.cost_ns =
        serial_ns(layer, query.machine()) / threads + (threads > 1 ? query.machine().fork_ns : 0);
    query.offer(offer);
  }

  explicit SlabConv(const Signature& call)
      : layer_(call),
        blocks_(blocks_of_row(layer_)),
        threads_(threads_of(layer_, call.machine())),
        most_rows_(ceil_div(layer_.images, threads_)),
        slab_blocks_(slab_blocks_of(layer_)),
        padding_(call.output()) {
    const DescView x = call.input(layer_.roles.x);
    const DescView y = call.output();
    layer_.x = strides_of(x);
    layer_.y = strides_of(y);
    list_terms(x);
    if (has_channel_vectors(y, lanes())) {
      layer_.y_blocks = blocks_of(y, lanes());
    } else {
      for (int64_t filter = 0; filter < layer_.filters; ++filter)
        y_filters_.push_back(y.offset(1, filter));
    }
  }

  int64_t scratch_bytes() const { return threads_ * thread_floats() * size_of(DType::kFloat32); }

  void run(const Frame& frame) const {
    frame.parallel_for(threads_, [&](int thread) {
      const Interval rows = Interval{0, layer_.images}.share(thread, threads_);
      float* sums = frame.scratch<float>() + thread * thread_floats();
      sum(frame, rows, sums);
      y_filters_.empty() ? store_vectors(frame, rows, sums) : store_singly(frame, rows, sums);
    });
    if (!y_filters_.empty()) padding_.clear(frame.output());
  }

 private:
  // Copies the taps of some blocks to a slab, in pieces as large as one tile can prefetch.
  class Gatherer {
   public:
    Gatherer(const SlabConv& conv, const float* x, std::span<const Interval> tiles, Interval blocks,
             float* slab)
        : conv_(conv), x_(x), tiles_(tiles), blocks_(blocks), slab_(slab) {
      if (blocks.size() <= 0) tiles_ = {};
    }

    bool is_done() const { return tiles_.empty(); }
    const float* image() const { return x_ + row_ * conv_.layer_.x.image; }
    const int64_t* offsets() const { return &conv_.prefetches_[block_ * conv_.lanes()]; }

    void copy() const {
      const Interval tile = tiles_.front();
      const int lanes = conv_.lanes();
      const float* source = image();
      const int64_t* term = &conv_.terms_[block_ * lanes];
      float* target = slab_ + (tile.begin * blocks_.size() +
                               (block_ - blocks_.begin) * tile.size() + row_ - tile.begin) *
                                  lanes;
      for (int64_t left = std::min(conv_.piece_blocks(), blocks_.end - block_); left > 0; --left) {
        for (int i = 0; i < lanes; ++i) target[i] = term[i] == kOutside ? 0 : source[term[i]];
        term += lanes;
        target += tile.size() * lanes;
      }
    }

    void advance() {
      if ((block_ += conv_.piece_blocks()) < blocks_.end) return;
      block_ = blocks_.begin;
      if (++row_ == tiles_.front().end) tiles_ = tiles_.subspan(1);
    }

    void copy_rest() {
      for (; !is_done(); advance()) copy();
    }

   private:
    const SlabConv& conv_;
    const float* x_;
    std::span<const Interval> tiles_;  // that are left
    Interval blocks_;
    float* slab_;
    int64_t row_ = 0;
    int64_t block_ = blocks_.begin;
  };

  static int64_t blocks_of_row(const Layer& layer) {
    return layer.down.taps * layer.across.taps * layer.blocks();
  }

  // A whole number of pieces.
  static int64_t slab_blocks_of(const Layer& layer) {
    const int64_t blocks =
        std::min(kMostSlabTerms / layer.routines.lanes, blocks_of_row(layer) / kFewestSlabs);
    return std::max<int64_t>(blocks / kTermsPerPrefetch, 1) * kTermsPerPrefetch;
  }

  // As with panels, but taps are copied one by one. So those win where they can read vectors.
  static double serial_ns(const Layer& layer, od_machine machine) {
    machine.threads = 1;
    const Workload work{.rows = layer.images,
                        .blocks = blocks_of_row(layer),
                        .columns = layer.columns(),
                        .products = 1,
                        .staging_cycles = 2.0 * layer.routines.lanes,
                        .finishing_cycles = 4};
    return Schedule(layer.routines, work, machine).cost_ns();
  }

  static int threads_of(const Layer& layer, const od_machine& machine) {
    return std::min(common::threads_for(machine, serial_ns(layer, machine)),
                    static_cast<int>(layer.images / kFewestRows));
  }

  int lanes() const { return layer_.routines.lanes; }
  int64_t width() const { return layer_.routines.column_width(); }
  int64_t piece_blocks() const { return slab_blocks_ / kTermsPerPrefetch; }

  // A thread's scratch has its sums, as [column][row][filter], and then two slabs.
  int64_t sums_floats() const { return layer_.columns() * most_rows_ * width(); }
  int64_t slab_floats() const { return slab_blocks_ * most_rows_ * lanes(); }
  int64_t thread_floats() const { return sums_floats() + 2 * slab_floats(); }

  // In the order of the weights: by vector of channels, tap and lane.
  void list_terms(const DescView& x) {
    for (int64_t first = 0; first < layer_.channels; first += lanes()) {
      for (int64_t line = 0; line < layer_.down.taps; ++line) {
        for (int64_t column = 0; column < layer_.across.taps; ++column) {
          const int64_t tap = line * layer_.down.dilation * layer_.x.line +
                              column * layer_.across.dilation * layer_.x.column;
          for (int64_t channel = first; channel < first + lanes(); ++channel)
            terms_.push_back(channel < layer_.channels ? tap + x.offset(1, channel) : kOutside);
        }
      }
    }
    for (const int64_t term : terms_)
      prefetches_.push_back(term == kOutside ? prefetches_.back() : term);
    // The last piece may be short, but its tile prefetches as much as any.
    prefetches_.resize(prefetches_.size() + slab_blocks_ * lanes(), prefetches_.back());
  }

  void sum(const Frame& frame, Interval rows, float* sums) const {
    std::array<Interval, kMostPanelRows> room;
    size_t tile_count = 0;
    in_pieces({0, rows.size()}, layer_.routines.tile_rows,
              [&](Interval tile) { room[tile_count++] = tile; });
    const std::span<const Interval> tiles(room.data(), tile_count);
    const float* x = frame.input<float>(layer_.roles.x) + rows.begin * layer_.x.image;
    const auto slab_from = [&](int64_t block) {
      return Interval{block, std::min(block + slab_blocks_, blocks_)};
    };
    float* slab = sums + sums_floats();
    float* next = slab + slab_floats();
    Gatherer(*this, x, tiles, slab_from(0), slab).copy_rest();
    for (Interval blocks = slab_from(0); blocks.size() > 0; blocks = slab_from(blocks.end)) {
      multiply(frame, tiles, blocks, slab, sums, {*this, x, tiles, slab_from(blocks.end), next});
      std::swap(slab, next);
    }
  }

  // Each tile prefetches one piece of the next slab, which is copied once another tile has passed.
  void multiply(const Frame& frame, std::span<const Interval> tiles, Interval blocks,
                const float* slab, float* sums, Gatherer copied) const {
    const float* weights = frame.input<float>(layer_.roles.weight);
    const int64_t block_weights = lanes() * width();
    const int64_t columns = layer_.columns();
    const int64_t ahead_step =
        std::min(ceil_div(block_weights, std::ssize(tiles)), kMostAheadLines * 16);
    Gatherer asked = copied;
    bool has_arrived = false;
    for (int64_t column = 0; column < columns; ++column) {
      const int64_t following =
          column + 1 < columns ? (column + 1) * blocks_ + blocks.begin : blocks.end;
      TileProduct product{.rows = nullptr,
                          .weights = weights + (column * blocks_ + blocks.begin) * block_weights,
                          .blocks = blocks.size(),
                          .sums = nullptr,
                          .continues = blocks.begin > 0,
                          .ahead = weights + following * block_weights,
                          .ahead_step = ahead_step};
      for (const Interval& tile : tiles) {
        product.rows = slab + tile.begin * blocks.size() * lanes();
        product.sums = sums + (column * most_rows_ + tile.begin) * width();
        if (asked.is_done()) {
          layer_.routines.multiply[tile.size() - 1](product);
        } else {
          product.far = asked.image();
          product.far_offsets = asked.offsets();
          layer_.routines.multiply_ahead[tile.size() - 1](product);
          asked.advance();
        }
        if (std::exchange(has_arrived, true) && !copied.is_done()) {
          copied.copy();
          copied.advance();
        }
        product.ahead += ahead_step * blocks.size();
      }
    }
    copied.copy_rest();
  }

  void store_vectors(const Frame& frame, Interval rows, const float* sums) const {
    std::array<int64_t, kMostPanelRows> targets;
    for (int64_t r = 0; r < rows.size(); ++r) targets[r] = (rows.begin + r) * layer_.y.image;
    for (int64_t column = 0; column < layer_.columns(); ++column, sums += most_rows_ * width())
      layer_.routines.finish(layer_.epilogue(frame, column), sums, targets.data(), rows.size());
  }

  void store_singly(const Frame& frame, Interval rows, const float* sums) const {
    const Roles& roles = layer_.roles;
    const float* bias = roles.bias >= 0 ? frame.input<float>(roles.bias) : nullptr;
    const float* residual = roles.residual >= 0 ? frame.input<float>(roles.residual) : nullptr;
    const bool rectifies = roles.rectifies;
    float* y = frame.output<float>();
    for (int64_t first = 0; first < layer_.filters;
         first += width(), sums += most_rows_ * width()) {
      const int64_t filters = std::min(width(), layer_.filters - first);
      for (int64_t r = 0; r < rows.size(); ++r) {
        const int64_t image = (rows.begin + r) * layer_.y.image;
        for (int64_t f = 0; f < filters; ++f) {
          const int64_t at = image + y_filters_[first + f];
          float value = sums[r * width() + f];
          if (bias != nullptr) value += bias[first + f];
          if (residual != nullptr) value += residual[at];
          y[at] = rectifies && value < 0 ? 0 : value;
        }
      }
    }
  }

  Layer layer_;
  int64_t blocks_;
  int threads_;
  int64_t most_rows_;  // of a thread
  int64_t slab_blocks_;
  linear::ChannelPadding padding_;
  std::vector<int64_t> terms_;  // the offset of each in an image, or kOutside past the last channel
  std::vector<int64_t> prefetches_;  // the same, with a real offset for each kOutside
  std::vector<int64_t> y_filters_;   // the offset of each, unless they lie in vectors
};

}  // namespace

void add_slab_conv(Registrar& registrar, const char* op) {
  registrar.add_kernel<SlabConv>(op, "slabs");
}

}  // namespace opdock::simd::layers
