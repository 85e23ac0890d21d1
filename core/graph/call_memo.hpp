// What has been worked out for calls during one walk over a graph: networks repeat their layers.
#pragma once

#include <unordered_map>

#include "core/graph/graph.hpp"

namespace opdock::core {

// It borrows the calls' descriptors and attributes.
template <class Answer>
class CallMemo {
 public:
  // Calls are the same only if their `tag` is too. The answer lives as long as this does.
  template <class Make>
  const Answer& of(const Call& call, uint64_t tag, const Make& make) {
    const uint64_t hash = registry::mix(call.hash(), tag);
    const auto same = [](const Descriptor* a, const Descriptor* b) { return a->equals(*b); };
    Few<const Descriptor*, 6> descs(call.inputs.begin(), call.inputs.end());
    descs.insert(descs.end(), call.outputs.begin(), call.outputs.end());
    for (auto [at, end] = entries_.equal_range(hash); at != end; ++at) {
      const Entry& entry = at->second;
      if (entry.call.op == call.op && entry.tag == tag &&
          entry.call.constant_weights == call.constant_weights &&
          std::ranges::equal(entry.descs, descs, same) &&
          registry::same_attributes(entry.call.attributes, call.attributes)) {
        return entry.answer;
      }
    }
    return entries_.emplace(hash, Entry{call, tag, {descs.begin(), descs.end()}, make()})
        ->second.answer;
  }

 private:
  struct Entry {
    Call call;  // whose lists of descriptors are gone
    uint64_t tag;
    std::vector<const Descriptor*> descs;
    Answer answer;
  };

  std::unordered_multimap<uint64_t, Entry> entries_;
};

}  // namespace opdock::core
