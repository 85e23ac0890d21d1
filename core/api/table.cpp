// The function table, and the functions that need no runtime.
#include "core/api/boundary.hpp"
#include "core/memory/values.hpp"

struct od_error {
  od_code code;
  std::string message;
};

namespace {

namespace core = opdock::core;

// Stands in when there is no memory for an error. It is never written or freed.
od_error* out_of_memory() {
  static od_error error{OD_OUT_OF_MEMORY, "out of memory"};
  return &error;
}

// Zero for a descriptor that is malformed or has no layout.
template <class Result, class Ask>
Result ask_layout(const od_desc* desc, const Ask& ask) noexcept {
  try {
    const core::Descriptor checked(desc, nullptr);
    return checked.has_layout() ? ask(checked) : 0;
  } catch (...) {
    return 0;
  }
}

[[gnu::noinline]] od_error* copy_any_value(const od_value* value, od_value* copy) {
  return core::guarded([&] {
    od_value& slot = core::result_slot(copy);
    slot = core::copy_value(*core::given(value, "the value"));
  });
}

}  // namespace

const od_api* od_get_api() {
  static constexpr od_api kTable{
      sizeof(od_api),
      OD_ABI_VERSION,
#define OD_FUNCTION(result, name, parameters) od_##name,
#include "opdock/functions.inc"
#undef OD_FUNCTION
  };
  return &kTable;
}

od_error* od_error_create(od_code code, const char* message) {
  try {
    return std::make_unique<od_error>(od_error{code, opdock::registry::or_empty(message)})
        .release();
  } catch (const std::bad_alloc&) {
    return out_of_memory();
  }
}

od_code od_error_code(const od_error* error) { return error != nullptr ? error->code : 0; }

const char* od_error_message(const od_error* error) {
  return error != nullptr ? error->message.c_str() : "";
}

void od_error_release(od_error* error) {
  if (error != out_of_memory()) std::default_delete<od_error>()(error);
}

od_error* od_value_copy(const od_value* value, od_value* copy) {
  if (value != nullptr && copy != nullptr && core::is_bare_tensor(*value) &&
      value->as.tensor != nullptr) {
    od_tensor_retain(value->as.tensor);
    *copy = {nullptr, OD_TENSOR, 0, value->as};
    return nullptr;
  }
  return copy_any_value(value, copy);
}

void od_value_clear(od_value* value) {
  if (value == nullptr) return;
  core::is_bare_tensor(*value) ? od_tensor_release(std::exchange(*value, {}).as.tensor)
                               : core::clear_value(*value);
}

int64_t od_desc_tag(const od_desc* desc, char* tag, int64_t capacity) {
  const bool has_room = tag != nullptr && capacity > 0;
  if (has_room) *tag = '\0';
  return ask_layout<int64_t>(desc, [&](const core::Descriptor& checked) {
    const std::string whole = checked.tag();
    if (has_room) tag[whole.copy(tag, capacity - 1)] = '\0';
    return std::ssize(whole);
  });
}

int32_t od_desc_matches(const od_desc* desc, const char* tag) {
  return ask_layout<bool>(desc, [&](const core::Descriptor& checked) {
    return checked.matches(opdock::Layout::parse(core::given(tag, "the tag"), checked.rank()));
  });
}

int32_t od_desc_is_dense(const od_desc* desc) {
  return ask_layout<bool>(desc, [](const core::Descriptor& checked) { return checked.is_dense(); });
}
