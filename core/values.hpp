// Owned C values.
#pragma once

#include "opdock/cpp/value.hpp"

namespace opdock::core {

// See od_value_copy and od_value_clear. copy_value also checks what it copies.
od_value copy_value(const od_value& value);
void clear_value(od_value& value) noexcept;

inline od_value to_owned(const Value& value) { return copy_value(*LentValues(value).data()); }

}  // namespace opdock::core
