#include <map>
#include <unordered_set>

#include "core/gradients/backward.hpp"
#include "core/gradients/host_call.hpp"
#include "core/gradients/sum.hpp"
#include "opdock/cpp/call.hpp"

namespace opdock::core {
namespace {

bool is_broadcast_of(Ints wide, Ints narrow) {
  return wide.size() >= narrow.size() &&
         std::ranges::equal(wide.last(narrow.size()), narrow,
                            [](int64_t extent, int64_t own) { return own == extent || own == 1; });
}

// Equal for calls that give the same view of the same operand; empty if there is no telling.
Shape view_key(const CallEntry& view, const TapeEntry& source) {
  Shape key{static_cast<int64_t>(source.order), view.inputs[0].output,
            reinterpret_cast<intptr_t>(&view.op())};
  for (const Value& attribute : view.attributes()) {
    if (attribute.is_none()) continue;
    if (attribute.kind() != OD_INT && attribute.kind() != OD_INTS) return {};
    const Shape& values =
        attribute.kind() == OD_INT ? Shape{attribute.integer()} : attribute.ints();
    key.push_back(static_cast<int64_t>(std::hash<std::string>()(attribute.key())));
    key.push_back(std::ssize(values));
    key.insert(key.end(), values.begin(), values.end());
  }
  return key;
}

// Null unless the entry is a concat as a loop makes them, of few operands and with no cast.
const CallEntry* short_concat(const TapeEntry& entry) {
  constexpr size_t kMostOperands = 4;
  const CallEntry* concat = call_of(entry, "concat");
  if (concat == nullptr || entry.inputs.size() > kMostOperands) return nullptr;
  for (size_t i = 0; i < entry.inputs.size(); ++i) {
    if (concat->operand(i).dtype() != entry.outputs[0]->dtype()) return nullptr;
  }
  return concat;
}

// A rule gives a gradient as large as its operand, so a loop that reads or writes one row after
// another would cost the square of its length. The pass adds such parts to the sums itself.
class Pass {
 public:
  Pass(Context& context, std::span<const Seed> seeds, const PassOptions& options)
      : context_(context), options_(options) {
    std::vector<Link> outputs;
    for (const Seed& seed : seeds) outputs.push_back(seed.output);
    for (TapeEntry* entry :
         entries_behind(outputs, [](const TapeEntry& /*entry*/) { return false; }))
      visits_.push_back({entry});
  }

  std::vector<TensorRef> run(std::span<const Seed> seeds, std::span<const Link> targets) {
    mark_needed(targets);
    for (const Seed& seed : seeds) {
      if (is_needed(seed.output)) add(seed.output, seed.upstream);
    }
    std::vector<TensorRef> found(targets.size());
    for (auto visit = visits_.rbegin(); visit != visits_.rend(); ++visit) {
      if (visit->upstream.empty()) continue;
      if (visit->is_target && visit->entry->kind == TapeEntry::Kind::kPlanned) {
        for (size_t i = 0; i < targets.size(); ++i) {
          if (targets[i].entry != visit->entry) continue;
          found[i] = visit->entry->whole_gradient(context_, visit->upstream, targets[i].output);
        }
      }
      if (visit->derives && !hand_on_parts(*visit)) derive(*visit);
    }
    for (size_t i = 0; i < targets.size(); ++i) {
      const Visit* visit = find(targets[i]);
      if (!found[i] && visit != nullptr && !visit->upstream.empty())
        found[i] = visit->upstream[targets[i].output];
    }
    return found;
  }

 private:
  // Where a slice lies in the nearest tensor before it that is no slice, or is a target.
  struct Origin {
    Link whole;
    Part part;
  };

  struct Visit {
    TapeEntry* entry;
    bool is_target = false;
    bool derives = false;               // whether it follows from a target
    std::vector<TensorRef> upstream{};  // empty until the first gradient arrives
    Visit* twin = nullptr;              // an earlier, equal view, which gets this one's gradients
    Visit* last_view = nullptr;         // of this entry's results
    bool has_keyed_views = false;
    std::vector<Origin> origins{};  // of each result, once they are needed
  };

  Visit* find(const Link& link) {
    if (!link.entry) return nullptr;
    const auto found = std::ranges::lower_bound(
        visits_, link.entry->order, {}, [](const Visit& visit) { return visit.entry->order; });
    if (found == visits_.end() || found->entry != link.entry) return nullptr;
    return found->twin != nullptr ? found->twin : &*found;
  }

  bool is_needed(const Link& link) {
    const Visit* visit = find(link);
    return visit != nullptr && (visit->is_target || visit->derives);
  }

  void mark_needed(std::span<const Link> targets) {
    for (const Link& target : targets) {
      if (Visit* visit = find(target)) visit->is_target = true;
    }
    std::map<Shape, Visit*> views;
    for (Visit& visit : visits_) {
      visit.derives = std::ranges::any_of(visit.entry->inputs,
                                          [&](const Link& input) { return is_needed(input); });
      if (!visit.derives) continue;
      visit.entry->check();
      if (!visit.is_target && visit.entry->kind == TapeEntry::Kind::kCall) find_twin(visit, views);
    }
  }

  // A loop over x.T[t] makes x.T anew each time. Most tensors have one view at most, which then
  // needs no key.
  void find_twin(Visit& visit, std::map<Shape, Visit*>& views) {
    if (!static_cast<const CallEntry&>(*visit.entry).is_view()) return;
    Visit& source = *find(visit.entry->inputs[0]);
    Visit* earlier = std::exchange(source.last_view, &visit);
    if (earlier == nullptr) return;
    const auto first_like = [&](Visit& view) {
      Shape key = view_key(static_cast<const CallEntry&>(*view.entry), *source.entry);
      return key.empty() ? &view : views.try_emplace(std::move(key), &view).first->second;
    };
    if (!std::exchange(source.has_keyed_views, true)) first_like(*earlier);
    if (Visit* first = first_like(visit); first != &visit) visit.twin = first;
  }

  bool has_sum(const Link& link) {
    const Visit& visit = *find(link);
    return !visit.upstream.empty() && visit.upstream[link.output];
  }

  TensorRef& sum_at(const Link& link) {
    Visit& visit = *find(link);
    visit.upstream.resize(visit.entry->outputs.size());
    return visit.upstream[link.output];
  }

  static bool is_passed_over(const Visit& visit) {
    return !visit.is_target && takes_parts(*visit.entry);
  }

  // Without recursion, since each slice of a long loop may be taken from the last.
  void find_origins(Visit& last) {
    std::vector<Visit*> chain;
    for (Visit* visit = &last; visit->origins.empty();) {
      chain.push_back(visit);
      visit = find(visit->entry->inputs[0]);
      if (!is_passed_over(*visit)) break;
    }
    for (; !chain.empty(); chain.pop_back()) {
      const auto& entry = static_cast<const CallEntry&>(*chain.back()->entry);
      const Link& input = entry.inputs[0];
      const Visit& source = *find(input);
      const Origin* outer = is_passed_over(source) ? &source.origins[input.output] : nullptr;
      for (const Part& part : parts_taken(context_, entry)) {
        chain.back()->origins.push_back(outer != nullptr
                                            ? Origin{outer->whole, part.within(outer->part)}
                                            : Origin{input, part});
      }
    }
  }

  // False unless the entry takes parts, and adding those is cheaper than its rule.
  bool hand_on_parts(Visit& visit) {
    if (!takes_parts(*visit.entry)) return false;
    const Link& input = visit.entry->inputs[0];
    if (const Visit& source = *find(input); !is_passed_over(source)) {
      int64_t elements = 0;
      for (const TensorRef& gradient : visit.upstream)
        elements += gradient ? gradient->desc().elements() : 0;
      const bool is_first = !has_sum(input) && short_concat(*source.entry) == nullptr;
      if (is_first || 2 * elements > desc_of(input).elements()) return false;
    }
    find_origins(visit);
    std::vector<TensorRef> upstream =
        visit.is_target ? visit.upstream : std::exchange(visit.upstream, {});
    for (size_t i = 0; i < upstream.size(); ++i) {
      if (upstream[i]) add(visit.origins[i].whole, visit.origins[i].part, std::move(upstream[i]));
    }
    return true;
  }

  // A small part of a concat goes straight to the operands that it lies in, as y[-1] does in a loop
  // that appends to y.
  void add(const Link& link, const Part& part, TensorRef gradient, int depth = 0) {
    constexpr int kMostConcats = 64;
    const Visit& visit = *find(link);
    TensorRef& sum = sum_at(link);
    const CallEntry* concat = visit.is_target ? nullptr : short_concat(*visit.entry);
    if (concat == nullptr || depth == kMostConcats || part.step[concat->axis()] != 1 ||
        2 * part.elements() > desc_of(link).elements()) {
      return add_part(context_, sum, desc_of(link), part, std::move(gradient));
    }
    const int axis = concat->axis();
    int64_t begin = part.begin[axis];  // within each operand in turn
    for (size_t i = 0; i < concat->inputs.size(); begin -= concat->operand(i++).extent(axis)) {
      Part piece = part;
      piece.begin[axis] = std::max<int64_t>(begin, 0);
      piece.count[axis] =
          std::min(begin + part.count[axis], concat->operand(i).extent(axis)) - piece.begin[axis];
      if (piece.count[axis] <= 0 || !is_needed(concat->inputs[i])) continue;
      const int64_t skipped = piece.begin[axis] - begin;
      const std::array<od_value, 3> range{Attribute("axis", axis), Attribute("begin", skipped),
                                          Attribute("end", skipped + piece.count[axis])};
      Tensor* all = gradient.get();
      TensorRef share;
      call_or_record(context_, context_.runtime().op("slice_axis"), {&all, 1}, range, {&share, 1});
      add(concat->inputs[i], piece, std::move(share), depth + 1);
    }
  }

  void derive(Visit& visit) {
    TapeEntry& entry = *visit.entry;
    // Only parts may have reached a concat. The operands that those missed get zeros.
    if (!visit.upstream[0] && short_concat(entry) != nullptr)
      visit.upstream[0] = filled(context_, *entry.outputs[0], 0);
    Few<uint8_t, 8> wanted;
    for (const Link& input : entry.inputs) wanted.push_back(is_needed(input) ? 1 : 0);
    Few<TensorRef> gradients(entry.inputs.size());
    std::vector<Rows> rows;
    {
      // Both go before the sums, which can then often be made in place.
      Saved saved = entry.take_saved(options_.keeps_record);
      std::vector<TensorRef> upstream =
          visit.is_target ? visit.upstream : std::exchange(visit.upstream, {});
      for (TensorRef& tensor : saved) {
        if (tensor && options_.stand_in) tensor = options_.stand_in(tensor);
      }
      const CallEntry* gather = call_of(entry, "gather");
      if (gather != nullptr && has_sum(entry.inputs[0])) {
        rows.push_back({0, gather->axis(), saved[1], upstream[0]});
      } else {
        entry.derive(context_, {span_of(saved), upstream, span_of(wanted), &rows},
                     {gradients.data(), gradients.size()});
      }
      if (entry.kind == TapeEntry::Kind::kCall && wanted[0] != 0)
        derive_replaced(static_cast<const CallEntry&>(entry), saved, upstream[0], gradients);
    }
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (wanted[i] != 0 && gradients[i])
        add(entry.inputs[i], conformed(entry, i, std::move(gradients[i])));
    }
    for (const Rows& some : rows) {
      const Link& input = entry.inputs[some.input];
      add_rows(context_, sum_at(input), desc_of(input), some);
    }
  }

  // A rule only borrows the upstream gradient, so it could not clear a part of that in place.
  void derive_replaced(const CallEntry& entry, const Saved& saved, TensorRef& upstream,
                       Few<TensorRef>& gradients) {
    if (!entry.replaces()) return;
    const bool has_indices = gradients.size() > 2;
    if (!has_indices && gradients[1]) gradients[1] = set_apart(context_, *gradients[1]);
    gradients[0] = std::move(upstream);
    clear_replaced(context_, gradients[0], entry, has_indices ? saved[1].get() : nullptr);
  }

  TensorRef conformed(const TapeEntry& entry, size_t input, TensorRef gradient) {
    const Descriptor& desc = desc_of(entry.inputs[input]);
    if (!std::ranges::equal(gradient->desc().shape(), desc.shape())) {
      if (!is_broadcast_of(gradient->desc().shape(), desc.shape())) {
        fail(OD_FAILED, "the gradient of ", entry.name(), ": its rule gave shape ",
             gradient->desc().shape(), " for operand ", input, ", which has ", desc.shape());
      }
      gradient =
          call_or_record(context_, "sum_to_shape", *gradient, Attribute("shape", desc.shape()));
    }
    if (gradient->desc().dtype() != desc.dtype())
      gradient = call_or_record(context_, "cast", *gradient, Attribute("dtype", desc.dtype()));
    const Device* device = desc.device()->processor();
    return gradient->device().processor() == device
               ? gradient
               : convert_or_record(context_, *gradient, device, nullptr);
  }

  void add(const Link& link, TensorRef gradient) {
    add_whole(context_, sum_at(link), std::move(gradient));
  }

  Context& context_;
  const PassOptions& options_;
  std::vector<Visit> visits_;  // the earliest first
};

}  // namespace

std::vector<TapeEntry*> entries_behind(std::span<const Link> links,
                                       bool (*is_boundary)(const TapeEntry&)) {
  std::vector<TapeEntry*> entries;
  std::unordered_set<const TapeEntry*> seen;
  const auto add = [&](const Link& link) {
    if (link.entry && seen.insert(link.entry.get()).second) entries.push_back(link.entry.get());
  };
  std::ranges::for_each(links, add);
  for (size_t next = 0; next < entries.size(); ++next) {  // it grows meanwhile
    if (!is_boundary(*entries[next])) std::ranges::for_each(entries[next]->inputs, add);
  }
  std::ranges::sort(entries, {}, &TapeEntry::order);
  return entries;
}

std::vector<TensorRef> propagate(Context& context, std::span<const Seed> seeds,
                                 std::span<const Link> targets, const PassOptions& options) {
  return Pass(context, seeds, options).run(seeds, targets);
}

}  // namespace opdock::core
