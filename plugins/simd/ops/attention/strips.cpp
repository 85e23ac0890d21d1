// Attention for many queries. A head's keys and values are packed once for all the heads that share
// them. The scores exist only for a strip of queries, and only for the keys that those can see.
#include "simd/ops/attention/heads.hpp"
#include "simd/ops/ops.hpp"

namespace opdock::simd {
namespace {

double strips_ns(const Signature& call, const Heads& heads) {
  const TileShapes& shapes = gemm_target().panels;
  const od_machine& machine = call.machine();
  const int64_t keys = std::max<int64_t>(heads.keys_for(heads.query_count / 2).size(), 1);
  const double cycles = tile_cycles(shapes, heads.query_count, shapes.vectors_of(keys),
                                    static_cast<double>(heads.size)) +
                        tile_cycles(shapes, heads.query_count, shapes.vectors_of(heads.value_size),
                                    static_cast<double>(keys));
  const double head_ns = cycles_ns(machine, cycles) +
                         instructions_ns(machine, cost::kSoftmax, heads.query_count * keys);
  const auto floats = static_cast<double>(heads.all_keys.size() * (heads.size + heads.value_size));
  return static_cast<double>(heads.key_heads) *
         (static_cast<double>(heads.group) * head_ns +
          common::traffic_ns(machine, 3 * kFloatBytes * floats));
}

class AttentionStrips {
 public:
  static void query(Query& query) {
    if (Heads::accept(query))
      offer_attention(query, attention_offer(query, strips_ns(query, Heads(query))));
  }

  explicit AttentionStrips(const Signature& call)
      : heads_(call),
        keys_{panel_width(kernels_, heads_.all_keys.size()), heads_.size},
        values_{panel_width(kernels_, heads_.value_size), heads_.all_keys.size()},
        key_packer_(keys_.width, {heads_.k.steps.column, heads_.k.steps.row}),
        value_packer_(values_.width, heads_.v.steps),
        pitch_(padded_pitch(heads_.all_keys.size())),
        may_skip_(
            heads_.query_count > kStripQueries &&
            (call.flag("causal") || (call.input_count() > kMask && call.input(kMask).rank() > 1))),
        threads_(common::threads_for(call.machine(), strips_ns(call, heads_))) {}

  int64_t scratch_bytes() const { return threads_ * thread_floats() * kFloatBytes; }

  // A thread takes the next head, or every so many of its strips, as soon as it is free.
  void run(const Frame& frame) const {
    const int64_t heads = heads_.key_heads;
    const int64_t parts = heads >= 4 * threads_ ? 1 : threads_ / std::gcd(heads, threads_);
    std::atomic<int64_t> taken = 0;
    frame.parallel_for(threads_, [&](int thread) {
      for (int64_t task = taken++; task < heads * parts; task = taken++)
        attend(frame, task / parts, task % parts, parts,
               frame.scratch<float>() + thread * thread_floats());
    });
  }

 private:
  struct Packed {
    const float* keys;
    const float* values;
    float* scores;
    bool is_moderate;
  };

  int64_t key_floats() const { return keys_.floats_of(heads_.all_keys.size()); }
  int64_t value_floats() const { return values_.floats_of(heads_.value_size); }
  int64_t thread_floats() const { return key_floats() + value_floats() + kStripQueries * pitch_; }

  // Hidden keys can be skipped only among numbers that are finite, and far too small to outweigh a
  // mask: otherwise they would show in the result.
  bool is_moderate(const float* rows, const Steps& steps, int64_t count, int64_t length) const {
    constexpr float kMostSquare = 1e18F;
    if (steps.column != 1) return false;
    for (int64_t row = 0; row < count; ++row) {
      const float square = row_kernels_.mean_square(rows + row * steps.row, 0, length);
      if (!(square * static_cast<float>(length) * std::max(1.0F, std::abs(heads_.scale)) <
            kMostSquare))
        return false;
    }
    return true;
  }

  void attend(const Frame& frame, int64_t key_head, int64_t part, int64_t parts,
              float* scratch) const {
    const Interval all = heads_.all_keys;
    const float* keys = frame.input<float>(kKeys) + heads_.k.at(key_head, all.begin);
    const float* values = frame.input<float>(kValues) + heads_.v.at(key_head, all.begin);
    key_packer_.pack(keys, heads_.size, all.size(), scratch);
    value_packer_.pack(values, all.size(), heads_.value_size, scratch + key_floats());
    const Packed packed{scratch, scratch + key_floats(), scratch + key_floats() + value_floats(),
                        may_skip_ && is_moderate(keys, heads_.k.steps, all.size(), heads_.size) &&
                            is_moderate(values, heads_.v.steps, all.size(), heads_.value_size)};
    int64_t turn = 0;
    for (int64_t head = key_head * heads_.group; head < (key_head + 1) * heads_.group; ++head) {
      in_pieces({0, heads_.query_count}, kStripQueries, [&](Interval strip) {
        if (turn++ % parts == part) attend_strip(frame, head, strip, packed);
      });
    }
  }

  // From the first of all keys. They start on a vector.
  Interval keys_seen(const Frame& frame, int64_t head, Interval strip) const {
    const Interval all = heads_.all_keys;
    const int64_t begin = (heads_.keys_for(strip.begin).begin - all.begin) / kMaxLanes * kMaxLanes;
    int64_t end = begin + 1;
    for (int64_t query = strip.end - 1; query >= strip.begin; --query) {
      const Interval own = heads_.keys_for(query);
      end = std::max(end, heads_.unmasked(frame, head, query, own).end - all.begin);
    }
    return {begin, end};
  }

  void attend_strip(const Frame& frame, int64_t head, Interval strip, const Packed& packed) const {
    const float* q = frame.input<float>(kQueries) + heads_.q.at(head, strip.begin);
    const int64_t first = heads_.all_keys.begin;
    const bool skips =
        packed.is_moderate && is_moderate(q, heads_.q.steps, strip.size(), heads_.size);
    const Interval seen =
        skips ? keys_seen(frame, head, strip) : Interval{0, heads_.all_keys.size()};
    const Interval rows{0, strip.size()};
    Tile tile{.terms = {.a_step = heads_.q.steps.column},
              .a_rows = {.step = heads_.q.steps.row},
              .y_rows = {.step = pitch_}};
    keys_.multiply(kernels_, tile, {q, packed.keys, packed.scores, {.scale = heads_.scale}}, rows,
                   seen);

    std::array<double, kStripQueries> totals{};
    for (int64_t row = 0; row < rows.end; ++row) {
      totals[row] =
          heads_
              .weigh(frame, head, strip.begin + row, {first + seen.begin, first + seen.end},
                     packed.scores + row * pitch_ + seen.begin)
              .total;
    }
    float* y = frame.output<float>() + heads_.y.at(head, strip.begin);
    tile = {.a_rows = {.step = pitch_}, .y_rows = {.step = heads_.y.steps.row}};
    const Panels part{values_.width, seen.size()};
    for (int64_t column = 0; column < heads_.value_size; column += part.width) {
      const float* panel = packed.values + column * values_.terms + seen.begin * part.width;
      part.multiply(kernels_, tile, {packed.scores + seen.begin, panel, y + column}, rows,
                    {0, std::min(part.width, heads_.value_size - column)});
    }
    for (int64_t row = 0; row < rows.end; ++row)
      heads_.finish(frame, head, strip.begin + row, totals[row]);
  }

  const MicroKernels<float>& kernels_ = gemm_target().panels;
  const RowKernels& row_kernels_ = row_kernels();
  Heads heads_;
  Panels keys_;
  Panels values_;
  PanelPacker key_packer_;
  PanelPacker value_packer_;
  int64_t pitch_;  // of the scores
  bool may_skip_;
  int threads_;
};

}  // namespace

void add_attention_kernels(Registrar& registrar) {
  registrar.add_kernel<AttentionStrips>("attention", "strips");
  add_few_queries_kernel(registrar);
}

}  // namespace opdock::simd
