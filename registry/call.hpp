// A call without its data: the key that selections are cached under.
#pragma once

#include "opdock/cpp/value.hpp"
#include "registry/descriptor.hpp"
#include "registry/plugin.hpp"

namespace opdock::registry {

using Descriptors = std::span<const Descriptor* const>;

// Who wants the call, which decides how much of the policy applies.
enum class Origin : uint32_t {
  kCaller,
  kDispatcher,  // a conversion: only rules that name its operator apply, and it stays on its device
  kReadout,     // getting values out to the host, which no policy forbids
};

// Everything is borrowed.
struct Call {
  const Operator* op = nullptr;
  Descriptors inputs{};
  std::span<const od_value> attributes{};  // as given: with keys, and checked by check_attributes
  Descriptors outputs{};                   // the required layouts, or none
  uint64_t constant_weights = 0;           // bit i: converting input i is paid for only once
  Origin origin = Origin::kCaller;
  bool sizes_vary = false;  // the next such call may well have other extents
  ScopeId scope = kNoScope;

  // Calls that differ only in `sizes_vary` or their scope differ in their hash.
  [[gnu::always_inline]] uint64_t hash() const {
    return hash_if(sizes_vary) ^ uint64_t { scope } << 1U;
  }

  [[gnu::always_inline]] uint64_t hash_if(bool varies) const {
    uint64_t hash = reinterpret_cast<uintptr_t>(op);
    for (const Descriptor* input : inputs) hash = mix(hash, input->hash());
    for (const Descriptor* output : outputs) hash = mix(hash, output->hash());
    return (attributes.empty() ? hash : hash_attributes(attributes, hash)) ^ (varies ? 1U : 0U);
  }

 private:
  static uint64_t hash_attributes(std::span<const od_value> attributes, uint64_t hash);
};

// Throws unless each has a key, a kind that attributes can have, and its data.
void check_attributes(const Operator& op, std::span<const od_value> attributes);

// Their keys too.
bool same_attributes(std::span<const od_value> a, std::span<const od_value> b);
// Of two attributes of the same kind.
bool same_content(const od_value& a, const od_value& b);

// Throws unless `result` can be written into `output`.
void check_output(std::string_view name, size_t index, const Descriptor& output,
                  const Descriptor& result);

// A call that owns its parts.
class Key {
 public:
  Key(const od_api* api, const Call& call);
  Key(const Key&) = delete;
  Key& operator=(const Key&) = delete;

  const Call& call() const { return call_; }
  uint64_t hash() const { return hash_; }

  [[gnu::always_inline]] bool matches(const Call& other, uint64_t other_hash) const {
    return hash_ == other_hash && call_.op == other.op && call_.origin == other.origin &&
           call_.constant_weights == other.constant_weights && same(call_.inputs, other.inputs) &&
           same(call_.outputs, other.outputs) &&
           call_.attributes.size() == other.attributes.size() &&
           (other.attributes.empty() || same_attributes(call_.attributes, other.attributes));
  }

 private:
  [[gnu::always_inline]] static bool same(Descriptors a, Descriptors b) {
    if (a.size() != b.size()) return false;
    for (size_t i = 0; i < a.size(); ++i) {
      if (!a[i]->equals(*b[i])) return false;
    }
    return true;
  }

  uint64_t hash_;
  Call call_;
  std::vector<const Descriptor*> descriptors_;
  std::vector<DescriptorRef> owners_;
  std::vector<Value> values_;
  LentValues attributes_;
};

}  // namespace opdock::registry
