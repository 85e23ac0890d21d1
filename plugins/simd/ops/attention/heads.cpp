#include "simd/ops/attention/heads.hpp"

#include <cmath>
#include <cstring>

#include "simd/gemm/windows.hpp"

namespace opdock::simd {
namespace {

constexpr float kNever = -HUGE_VALF;
// Beside a key that is shown, one whose mask is this low gets a weight of exactly zero.
constexpr float kSurelyHidden = -1e30F;
constexpr float kSurelyShown = -1e28F;

// The last of some flags that is set, plus one.
int64_t end_of_flags(const uint8_t* flags, Interval range) {
  int64_t end = range.end;
  for (uint64_t word = 0; end - 8 >= range.begin; end -= 8) {
    std::memcpy(&word, flags + end - 8, sizeof word);
    if (word != 0) break;
  }
  while (end > range.begin && flags[end - 1] == 0) --end;
  return end;
}

}  // namespace

Offer attention_offer(const Query& query, double serial_ns) {
  Offer offer{.cost_ns = common::threaded_ns(query.machine(), serial_ns),
              .flags = OD_OFFER_REAL_TIME};
  for (const int i : {kQueries, kKeys, kValues})
    offer.inputs.emplace_back(or_plain(query.input(i), kNoAxis));
  if (query.op() == "attention" && query.input_count() > kMask)
    offer.inputs.emplace_back(or_plain(query.input(kMask), kNoAxis));
  return offer;
}

void offer_attention(Query& query, Offer offer) {
  const DescView y = query.output();
  offer.outputs = {Rows(y.shape()).contiguous(y)};
  query.offer(offer);
  if (y.has_layout() || y.rank() < 3) return;
  // With the heads of each query side by side, joining them is a view.
  Layout by_query = Layout::plain(y.rank());
  std::swap(by_query.order[y.rank() - 3], by_query.order[y.rank() - 2]);
  offer.outputs = {Desc::dense(y, by_query)};
  query.offer(offer);
}

Matrices::Matrices(const DescView& operand, Ints shape)
    : starts(operand, Rows(shape, static_cast<int>(shape.size()) - 2)),
      steps{operand.rank() > 1 ? operand.strides().last(2)[0] : 0,
            operand.rank() > 0 ? operand.strides().back() : 0} {}

bool Heads::accept(Query& query) {
  const bool is_float32 = query.output().dtype() == DType::kFloat32;
  if (is_float32 && query.input(kKeys).elements() > 0) return true;
  query.decline(is_float32 ? "there are no keys" : "it takes only float32");
  return false;
}

Heads::Heads(const Signature& call)
    : query_count(height_of(call.input(kQueries))),
      size(width_of(call.input(kQueries))),
      value_size(width_of(call.input(kValues))),
      all_keys{0, height_of(call.input(kKeys))},
      scale(static_cast<float>(call.real("scale"))),
      is_causal_(call.flag("causal")),
      window_(call.has("window") ? call.integer("window") : INT64_MAX),
      zeroes_(call.string("zeroes") == "blind" ? Zeroes::kBlind
              : call.string("zeroes") == "nan" ? Zeroes::kNan
                                               : Zeroes::kNone) {
  const Ints shape = call.input(kQueries).shape();
  Shape shared(shape.begin(), shape.end());
  const int heads_axis = static_cast<int>(shape.size()) - 3;
  if (heads_axis >= 0) shared[heads_axis] = call.input(kKeys).extent(heads_axis);
  key_heads = element_count(Ints(shared).first(heads_axis + 1));
  group = heads_axis >= 0 ? shape[heads_axis] / shared[heads_axis] : 1;
  all_keys.begin = keys_for(0).begin;
  q = {call.input(kQueries), shape};
  k = {call.input(kKeys), shared};
  v = {call.input(kValues), shared};
  if (call.output().has_layout()) y = {call.output(), shape};
  if (call.input_count() <= kMask) return;
  mask_dtype_ = call.input(kMask).dtype();
  mask_ = {call.input(kMask), shape};
}

Interval Heads::keys_for(int64_t query) const {
  if (!is_causal_) return all_keys;
  const int64_t end = std::max<int64_t>(all_keys.end - query_count + query + 1, 0);
  return {end - std::min(end, window_), end};
}

Interval Heads::unmasked(const Frame& frame, int64_t head, int64_t query, Interval keys) const {
  if (!mask_dtype_ || mask_.steps.column != 1) return keys;
  if (mask_dtype_ == DType::kBool)
    return {keys.begin, end_of_flags(mask_row<uint8_t>(frame, head, query), keys)};
  const auto* biases = mask_row<float>(frame, head, query);
  int64_t end = keys.end;
  while (end > keys.begin && biases[end - 1] <= kSurelyHidden) --end;
  return end > keys.begin && biases[end - 1] >= kSurelyShown ? Interval{keys.begin, end} : keys;
}

void Heads::add_mask(const Frame& frame, int64_t head, int64_t query, Interval keys,
                     float* scores) const {
  const int64_t step = mask_.steps.column;
  if (mask_dtype_ == DType::kBool) {
    const uint8_t* flags = mask_row<uint8_t>(frame, head, query) + keys.begin * step;
    const void* hidden = step == 1 ? std::memchr(flags, 0, keys.size()) : flags;
    if (hidden == nullptr) return;
    constexpr std::array kBiases{kNever, 0.0F};
    for (int64_t i = static_cast<const uint8_t*>(hidden) - flags; i < keys.size(); ++i)
      scores[i] += kBiases[flags[i * step] != 0 ? 1 : 0];
    return;
  }
  const float* biases = mask_row<float>(frame, head, query) + keys.begin * step;
  if (step == 1) {
    auto* row = reinterpret_cast<std::byte*>(scores);
    const std::array<Source, 2> terms{
        {{row, Source::kWhole}, {reinterpret_cast<const std::byte*>(biases), Source::kWhole}}};
    add_(row, terms.data(), keys.size());
  } else {
    for (int64_t i = 0; i < keys.size(); ++i) scores[i] += biases[i * step];
  }
}

RowWeights Heads::weigh(const Frame& frame, int64_t head, int64_t query, Interval keys,
                        float* scores) const {
  if (mask_dtype_) add_mask(frame, head, query, keys, scores);
  const int64_t count = keys.size();
  const Interval seen = keys_for(query);
  for (int64_t i = 0; i < std::min(seen.begin - keys.begin, count); ++i) scores[i] += kNever;
  for (int64_t i = std::max<int64_t>(seen.end - keys.begin, 0); i < count; ++i) scores[i] += kNever;
  if (std::any_of(scores, scores + count, [](float score) { return score != kNever; }))
    return row_kernels_.weigh(scores, count);
  std::fill_n(scores, count, 0.0F);
  return {kNever, 0};
}

void Heads::finish(const Frame& frame, int64_t head, int64_t query, double total) const {
  float* row = frame.output<float>() + y.at(head, query);
  if (total > 0)
    return row_kernels_.standardize(row, 0, static_cast<float>(1 / total), row, value_size);
  const bool is_zero = zeroes_ == Zeroes::kNan || (zeroes_ == Zeroes::kBlind && total == 0);
  std::fill_n(row, value_size, is_zero ? 0 : NAN);
  if (zeroes_ != Zeroes::kNan) return;
  // Only the weights become zeros there, so a value that is not finite still shows.
  for (int64_t key = all_keys.begin; key < all_keys.end; ++key) {
    const float* value = frame.input<float>(kValues) + v.at(head / group, key);
    for (int64_t i = 0; i < value_size; ++i) row[i] += 0 * value[i * v.steps.column];
  }
}

}  // namespace opdock::simd
