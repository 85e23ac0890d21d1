// What the dispatch records of a call add up to, in a screen.
#pragma once

#include "opdock/cpp/value.hpp"

namespace opdock::cli {

inline bool ran_kernel(const Value& record) { return !record["backend"].string().empty(); }

Value totals_of(const std::vector<Value>& records);
void print_summary(const Value& totals, const std::vector<Value>& records);

}  // namespace opdock::cli
