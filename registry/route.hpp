// The conversions that take an operand from one device, dtype and layout to another.
#pragma once

#include "registry/selection.hpp"

namespace opdock::registry {

class Dispatcher;

// The conversions, without their selections. `from` and `to` have the same shape.
Route sketch_route(const DescriptorRef& from, const DescriptorRef& to, bool is_weight);

// Close enough to rank offers by, and needs no kernel.
double estimate_ns(const Route& route, const od_machine& machine);

// Fills in the selections. Throws OD_UNSUPPORTED if a conversion has no kernel.
void complete_route(Route& route, Dispatcher& dispatcher, bool sizes_vary);

// Dense, with the tiles and order of axes of `desc`; plain if that is opaque.
DescriptorRef dense_like(const Descriptor& desc, DType dtype, const Device* device);

// What `desc` is after the transfer and the cast that `device` and `dtype` call for.
DescriptorRef arriving(const DescriptorRef& desc, DType dtype, const Device* device);

}  // namespace opdock::registry
