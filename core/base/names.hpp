// The names that every floor of the core uses.
#pragma once

#include "registry/call.hpp"

namespace opdock::core {

using registry::Descriptor;
using registry::DescriptorRef;
using registry::Device;
using registry::Few;
using registry::given;
using registry::make_ref;
using registry::Operator;
using registry::Ref;
using registry::span_of;

inline Shape to_shape(Ints ints) { return {ints.begin(), ints.end()}; }

}  // namespace opdock::core
