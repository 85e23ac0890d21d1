// The dispatcher's options for calls, remembered through one pass: networks repeat their layers.
#pragma once

#include "core/runtime/context.hpp"
#include "registry/selector.hpp"

namespace opdock::core {

using registry::Option;

class OptionCache {
 public:
  explicit OptionCache(const Context& context) : context_(context) {}

  const std::vector<Option>& of(const Call& call) {
    const uint64_t hash = call.hash();
    for (auto [entry, end] = entries_.equal_range(hash); entry != end; ++entry) {
      if (entry->second.key->matches(call, hash)) return entry->second.options;
    }
    Entry entry{std::make_unique<registry::Key>(od_get_api(), call),
                list_options(context_.dispatcher(), context_.in_context(call))};
    return entries_.emplace(hash, std::move(entry))->second.options;
  }

 private:
  struct Entry {
    std::unique_ptr<registry::Key> key;
    std::vector<Option> options;
  };

  const Context& context_;
  std::unordered_multimap<uint64_t, Entry> entries_;
};

}  // namespace opdock::core
