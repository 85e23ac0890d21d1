#include "registry/call.hpp"

#include <bit>

namespace opdock::registry {
namespace {

Ints ints_of(const od_value& value) {
  return {value.as.integers, static_cast<size_t>(value.count)};
}

Reals reals_of(const od_value& value) { return {value.as.reals, static_cast<size_t>(value.count)}; }

// Floats compare by their bits, so that NaN hits the cache and -0 is not 0.
int64_t bits_of(double real) { return std::bit_cast<int64_t>(real); }

int64_t word_of(const od_value& value) {
  if (value.kind == OD_NONE) return 0;
  if (value.kind == OD_FLAG) return value.as.integer != 0 ? 1 : 0;
  return value.kind == OD_FLOAT ? bits_of(value.as.real) : value.as.integer;
}

bool same_value(const od_value& a, const od_value& b) {
  return a.kind == b.kind && std::strcmp(a.key, b.key) == 0 && same_content(a, b);
}

std::vector<Value> copies(const od_api* api, std::span<const od_value> values) {
  std::vector<Value> copied;
  for (const od_value& value : values) copied.emplace_back(api, value);
  return copied;
}

}  // namespace

uint64_t Call::hash_attributes(std::span<const od_value> attributes, uint64_t hash) {
  for (const od_value& value : attributes) {
    if (value.kind == OD_STRING) {
      hash = mix(hash, std::hash<std::string_view>()(value.as.string));
    } else if (value.kind == OD_INTS) {
      for (const int64_t integer : ints_of(value)) hash = mix(hash, integer);
    } else if (value.kind == OD_FLOATS) {
      for (const double real : reals_of(value)) hash = mix(hash, bits_of(real));
    } else {
      hash = mix(hash, word_of(value));
    }
  }
  return hash;
}

bool same_content(const od_value& a, const od_value& b) {
  if (a.kind == OD_STRING) return std::strcmp(a.as.string, b.as.string) == 0;
  if (a.kind == OD_INTS) return std::ranges::equal(ints_of(a), ints_of(b));
  if (a.kind == OD_FLOATS)
    return std::ranges::equal(reals_of(a), reals_of(b), {}, bits_of, bits_of);
  return word_of(a) == word_of(b);
}

bool same_attributes(std::span<const od_value> a, std::span<const od_value> b) {
  return std::ranges::equal(a, b, same_value);
}

void check_attributes(const Operator& op, std::span<const od_value> attributes) {
  for (const od_value& value : attributes) {
    if (value.key == nullptr || *value.key == '\0') {
      fail(OD_INVALID_ARGUMENT, op.name, ": an attribute has no key");
    }
    if (value.kind > OD_FLOATS) {
      fail(OD_WRONG_TYPE, op.name, ": attribute \"", value.key, "\" cannot be ",
           Value::name_of_kind(value.kind));
    }
    if (value.kind == OD_STRING) given(value.as.string, "an attribute's string");
    if (value.kind == OD_INTS) given(value.as.integers, value.count, "an attribute's integers");
    if (value.kind == OD_FLOATS) given(value.as.reals, value.count, "an attribute's floats");
  }
}

void check_output(std::string_view name, size_t index, const Descriptor& output,
                  const Descriptor& result) {
  if (output.dtype() != result.dtype() || !std::ranges::equal(output.shape(), result.shape()) ||
      output.device()->processor() != result.device()->processor()) {
    fail(output.dtype() != result.dtype() ? OD_WRONG_TYPE : OD_INVALID_ARGUMENT, name, ": output ",
         index, " is ", output.summary(), ", but the result is ", result.summary());
  }
}

Key::Key(const od_api* api, const Call& call)
    : hash_(call.hash()),
      call_(call),
      descriptors_(call.inputs.begin(), call.inputs.end()),
      values_(copies(api, call.attributes)),
      attributes_(values_) {
  descriptors_.insert(descriptors_.end(), call.outputs.begin(), call.outputs.end());
  owners_.assign(descriptors_.begin(), descriptors_.end());
  call_.inputs = Descriptors(descriptors_).first(call.inputs.size());
  call_.outputs = Descriptors(descriptors_).last(call.outputs.size());
  call_.attributes = {attributes_.data(), values_.size()};
}

}  // namespace opdock::registry
