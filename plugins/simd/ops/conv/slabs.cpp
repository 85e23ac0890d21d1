// A convolution with one output position for each image, such as the newest column of a long
// dilated window. Nearly every tap is a cache miss then, so the sum is cut into slabs of terms, and
// the next slab is gathered row by row while all the filters pass by this one.
#include "simd/ops/conv/layer.hpp"

namespace opdock::simd {
namespace {

class SlabConv {
 public:
  static void query(Query& query) {
    const Layer layer(query);
    if (!layer.accept_for_panels(query)) return;
    const auto is_one_window = [](const common::WindowAxis& axis) {
      return axis.output == 1 && axis.before == 0 && axis.reach() <= axis.input;
    };
    if (!std::ranges::all_of(layer.window, is_one_window) || layer.prologue.exists())
      return query.decline("it takes one window in each image, unpadded and unscaled");
    const int64_t fewest_filters = kFewestVectors * gemm_target().panels.lanes;
    if (layer.images < kFewestRows || layer.images > kMostRows || layer.filters < fewest_filters)
      return query.decline("it takes ", kFewestRows, " to ", kMostRows, " images, and at least ",
                           fewest_filters, " filters");
    const Panels panels = panels_of(layer);
    // Then the sums and two slabs take less scratch than all the taps would.
    if (row_floats(layer, panels) > panels.terms)
      return query.decline("the sums are too short for so many filters");

    const Epilogue epilogue = layer.make_epilogue();
    const Desc x = or_plain(query.input(layer.x), 1);
    Offer offer = layer.offer(epilogue, x, packed_filters(query.input(layer.weight), panels.width),
                              window_output(query, x));
    const int threads = threads_of(layer, query.machine());
    offer.cost_ns = (serial_ns(layer, query.machine()) + epilogue.serial_ns(query)) / threads +
                    (threads > 1 ? query.machine().fork_ns : 0);
    query.offer(offer);
  }

  explicit SlabConv(const Signature& call) : SlabConv(call, Layer(call)) {}

  int64_t scratch_bytes() const { return images_ * (sums_pitch_ + 2 * slab_pitch_) * kFloatBytes; }

  void run(const Frame& frame) const {
    frame.parallel_for(threads_, [&](int thread) {
      const Interval rows = Interval{0, images_}.share(thread, threads_);
      float* sums = frame.scratch<float>() + rows.begin * (sums_pitch_ + 2 * slab_pitch_);
      add_up(frame.input<float>(x_) + rows.begin * x_image_, frame.input<float>(x_ + 1),
             rows.size(), sums);
      const Spacing y_rows{.step = y_image_};
      target_.floats.finish({sums_pitch_, 0, y_rows, rows, segments_}, sums, frame.output<float>(),
                            epilogue_.finish<float>(frame));
      epilogue_.apply(frame, {frame.output<float>(), y_rows, rows, {0, filters_}});
    });
    padding_.clear(frame.output());
  }

 private:
  static constexpr int64_t kFewestRows = 8;  // of one thread
  static constexpr int64_t kMostRows = 120;
  // With fewer, a slab's multiplications are over too soon to hide its misses.
  static constexpr int64_t kFewestVectors = 14;
  static constexpr int64_t kFewestSlabs = 6;
  static constexpr int64_t kLongestSlab = 256;

  // Some channels under one tap.
  struct Slab {
    int64_t x;
    int64_t first_term;
    Interval channels;
  };

  SlabConv(const Signature& call, const Layer& layer)
      : epilogue_(layer.make_epilogue()),
        x_(layer.x),
        images_(layer.images),
        filters_(layer.filters),
        threads_(threads_of(layer, call.machine())),
        panels_(panels_of(layer)),
        sums_pitch_(padded_pitch(ceil_div(filters_, panels_.width) * panels_.width)),
        slab_pitch_(padded_pitch(slab_terms(layer))),
        x_image_(call.input(x_).stride(0)),
        y_image_(call.output().stride(0)),
        x_channels_(AxisOf{call.input(x_), 1}.vectors(1)),

        padding_(call.output()) {
    epilogue_.prepare(call, Epilogue::Registers::kAll);
    list_segments({call.output(), 1}, {0, filters_}, 0, target_.panels.lanes, segments_);
    const AxisOf channel{call.input(x_), 1};
    const int64_t in_line = std::min(channel.run(), kCacheLine / kFloatBytes);
    const int64_t terms_apart = terms_per_prefetch(target_.panels.lanes);
    piece_channels_ = ceil_div(slab_terms(layer), terms_apart) * in_line;
    prefetch_step_ = channel(in_line) * kFloatBytes / terms_apart;
    const ImageStrides x(call.input(x_));
    const common::WindowAxis across = layer.across();
    for (int64_t tap = 0; tap < layer.down().taps * across.taps; ++tap) {
      const int64_t start = tap / across.taps * layer.down().dilation * x.line +
                            tap % across.taps * across.dilation * x.column;
      in_pieces({0, layer.channels}, slab_terms(layer), [&](Interval channels) {
        slabs_.push_back({start, tap * layer.channels + channels.begin, channels});
      });
    }
  }

  static Panels panels_of(const Layer& layer) {
    return {panel_width(gemm_target().panels, layer.filters),
            layer.down().taps * layer.across().taps * layer.channels};
  }
  static int64_t slab_terms(const Layer& layer) {
    return std::clamp<int64_t>(panels_of(layer).terms / kFewestSlabs / kMaxLanes * kMaxLanes,
                               kMaxLanes, kLongestSlab);
  }
  static int64_t row_floats(const Layer& layer, const Panels& panels) {
    return padded_pitch(ceil_div(layer.filters, panels.width) * panels.width) +
           2 * padded_pitch(slab_terms(layer));
  }

  // Taps are copied one by one, so `panels` wins where that can read vectors.
  static double serial_ns(const Layer& layer, const od_machine& machine) {
    const TileShapes& shapes = gemm_target().panels;
    const int64_t terms = panels_of(layer).terms;
    return cycles_ns(machine,
                     tile_cycles(shapes, layer.images, shapes.vectors_of(layer.filters), terms) +
                         cost::kStagingCycles * layer.images * terms);
  }

  static int threads_of(const Layer& layer, const od_machine& machine) {
    return std::min(common::threads_for(machine, serial_ns(layer, machine)),
                    static_cast<int>(layer.images / kFewestRows));
  }

  // Some channels of one row of a slab: as many as one tile can prefetch.
  struct Piece {
    const float* source;
    float* copy;
    Interval channels;
  };

  int64_t pieces_in_row(const Slab& slab) const {
    return ceil_div(slab.channels.size(), piece_channels_);
  }

  Piece piece_of(const Slab& slab, int64_t index, const float* x, float* copy) const {
    const int64_t row = index / pieces_in_row(slab);
    const int64_t skipped = index % pieces_in_row(slab) * piece_channels_;
    const int64_t first = slab.channels.begin + skipped;
    return {x + row * x_image_ + slab.x,
            copy + row * slab_pitch_ + skipped,
            {first, std::min(first + piece_channels_, slab.channels.end)}};
  }

  void gather(Piece piece) const {
    for (int64_t channel = piece.channels.begin; channel < piece.channels.end; ++channel)
      *piece.copy++ = piece.source[x_channels_[channel]];
  }

  void add_up(const float* x, const float* weights, int64_t rows, float* sums) const {
    float* copy = sums + rows * sums_pitch_;
    float* next_copy = copy + rows * slab_pitch_;
    for (int64_t i = 0; i < rows * pieces_in_row(slabs_[0]); ++i)
      gather(piece_of(slabs_[0], i, x, copy));
    for (const Slab& slab : slabs_) {
      const Slab* next = &slab == &slabs_.back() ? nullptr : &slab + 1;
      multiply({copy, weights, sums, {.addend = slab.first_term > 0 ? sums : nullptr}}, slab, rows,
               next != nullptr ? rows * pieces_in_row(*next) : 0,
               [&](int64_t i) { return piece_of(*next, i, x, next_copy); });
      std::swap(copy, next_copy);
    }
  }

  // A tile prefetches a piece of the next slab, which is copied once another tile has passed. Those
  // that have no piece prefetch weights.
  template <class PieceAt>
  void multiply(TileData<float> data, const Slab& slab, int64_t rows, int64_t pieces,
                const PieceAt& piece_at) const {
    const MicroKernels<float>& kernels = target_.panels;
    const int64_t vectors = kernels.vectors_of(panels_.width);
    int64_t begun = 0;
    Piece pending{};
    Tile tile{.terms = {.count = slab.channels.size(), .b_step = panels_.width},
              .a_rows = {.step = slab_pitch_},
              .b = slab.first_term * panels_.width,
              .y_rows = {.step = sums_pitch_},
              .columns = panels_.width};
    for (; tile.y < filters_; tile.y += panels_.width, tile.b += panels_.floats()) {
      Prefetch weights =
          weights_ahead(kernels, panels_.width, rows, data.b + tile.b + panels_.floats());
      in_pieces({0, rows}, kernels.most_rows[vectors], [&](Interval own) {
        const Piece piece = begun < pieces ? piece_at(begun++) : Piece{};
        Prefetch taps{
            reinterpret_cast<const std::byte*>(piece.source + x_channels_[piece.channels.begin]),
            prefetch_step_};
        data.prefetch = piece.source != nullptr ? &taps : &weights;
        kernels.of(own.size(), vectors)(tile, data, own);
        gather(std::exchange(pending, piece));
      });
    }
    gather(pending);
    while (begun < pieces) gather(piece_at(begun++));
  }

  const GemmTarget& target_ = gemm_target();
  Epilogue epilogue_;
  int x_;
  int64_t images_;
  int64_t filters_;
  int threads_;
  Panels panels_;
  // A thread's scratch has its rows of sums, and then its rows of two slabs.
  int64_t sums_pitch_;
  int64_t slab_pitch_;
  int64_t x_image_;
  int64_t y_image_;
  std::vector<int64_t> x_channels_;
  int64_t piece_channels_;
  int64_t prefetch_step_;
  std::vector<Slab> slabs_;
  std::vector<Segment> segments_;
  ChannelPadding padding_;
};

}  // namespace

void add_slab_convolutions(Registrar& registrar) {
  for (const char* op : {"conv", "simd.conv", "simd.conv_add"})
    registrar.add_kernel<SlabConv>(op, "slabs");
}

}  // namespace opdock::simd
