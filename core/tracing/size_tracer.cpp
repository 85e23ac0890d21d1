#include "core/tracing/size_tracer.hpp"

#include <set>

namespace opdock::core {

using Kind = SizeTerm::Kind;

SizeRef SizeTracer::resolve(od_size size) const {
  const uint64_t index = (size.id & UINT32_MAX) - 1;
  if (size.id >> 32U != (serial_ & UINT32_MAX) || index >= values_.size()) return {size.example};
  return {values_[index], static_cast<SizeId>(index)};
}

od_size SizeTracer::add(SizeTerm term, int64_t value) {
  term.after = graph_.nodes.size();
  all_.push_back(term);
  segment_.terms.push_back(term);
  values_.push_back(value);
  return {value, serial_ << 32U | values_.size()};
}

od_size SizeTracer::add_once(const SizeTerm& term, int64_t value) {
  const bool is_extent = term.kind == Kind::kExtent;
  const std::array<int64_t, 5> key{static_cast<int64_t>(term.kind) << 8U | term.op,
                                   is_extent ? term.edge : term.a.id,
                                   is_extent ? term.index : term.b.id, term.a.value, term.b.value};
  const auto known = known_.find(key);
  return known != known_.end() ? known->second : known_[key] = add(term, value);
}

od_size SizeTracer::extent(EdgeId edge, int axis) {
  return add_once({.kind = Kind::kExtent, .edge = edge, .index = axis},
                  graph_.desc(edge).extent(axis));
}

od_size SizeTracer::element(EdgeId edge, int index, int64_t value) {
  return add({.kind = Kind::kElement, .edge = edge, .index = index}, value);
}

od_size SizeTracer::compute(od_size_op op, od_size a, od_size b, int64_t value) {
  const SizeRef x = resolve(a);
  const SizeRef y = resolve(b);
  const auto is = [](const SizeRef& size, int64_t number) {
    return size.id == kNone && size.value == number;
  };
  const bool is_same = x.id == y.id;
  if ((is_same && (x.id == kNone || op == OD_SIZE_SUBTRACT || op >= OD_SIZE_EQUAL)) ||
      (op == OD_SIZE_MULTIPLY && (is(x, 0) || is(y, 0)))) {
    return {value, 0};
  }
  // Exporters test each extent against the -1 that stands for "as it is".
  if (op == OD_SIZE_EQUAL && x.id != kNone && all_[x.id].kind == Kind::kExtent && is(y, -1))
    return {0, 0};
  if (op <= OD_SIZE_DIVIDE && is(y, op <= OD_SIZE_SUBTRACT ? 0 : 1)) return a;
  if ((op == OD_SIZE_ADD && is(x, 0)) || (op == OD_SIZE_MULTIPLY && is(x, 1))) return b;
  return add_once({.kind = Kind::kComputed, .op = op, .a = x, .b = y}, value);
}

void SizeTracer::guard(SizeRef size) {
  if (size.id == kNone) return;
  has_guards_ = true;
  add_once({.kind = Kind::kGuard, .a = size}, 0);
}

void SizeTracer::guard_attributes(std::span<const SizeUse> uses) {
  for (const SizeUse& use : uses) guard(SizeRef{values_[use.size], use.size});
}

void SizeTracer::add_sources(std::span<const SizeUse> uses, EdgeIds& edges) const {
  std::set<SizeId, std::greater<>> open;
  for (const SizeUse& use : uses) open.insert(use.size);
  while (!open.empty() && *open.begin() != kNone) {
    const SizeTerm& term = all_[open.extract(open.begin()).value()];
    if (term.edge != kNone) edges.push_back(term.edge);
    open.insert({term.a.id, term.b.id});
  }
}

void SizeTracer::start_segment() {
  has_guards_ = has_guards();
  segment_ = {.graph = {}, .first_size = static_cast<SizeId>(values_.size()), .follows_cut = true};
}

}  // namespace opdock::core
