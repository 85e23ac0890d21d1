// The plan as a picture.
#pragma once

#include "opdock/cpp/value.hpp"

namespace opdock::cli {

// Graphviz source, from the report of `opdock explain`.
std::string draw_plan(const Value& report);

}  // namespace opdock::cli
