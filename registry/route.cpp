#include "registry/route.hpp"

#include "opdock/cpp/call.hpp"
#include "registry/dispatcher.hpp"

namespace opdock::registry {
namespace {

constexpr double kStepNs = 200;
constexpr double kTransferNs = 5000;
// A change of layout reads and writes each byte, and less efficiently than a plain copy does.
constexpr double kPassesPerReorder = 3;
constexpr double kDeviceOverLink = 40;  // how much faster a device's own memory is, nominally

DescriptorRef plain_like(const Descriptor& desc) {
  return Descriptor::make(Desc::plain(desc), desc.device()->processor());
}

}  // namespace

DescriptorRef dense_like(const Descriptor& desc, DType dtype, const Device* device) {
  return Descriptor::make(Desc::dense(dtype, desc.shape(), desc.layout()), device);
}

DescriptorRef arriving(const DescriptorRef& desc, DType dtype, const Device* device) {
  const bool moves = desc->device()->processor() != device;
  if (desc->dtype() != dtype || (moves && desc->is_opaque())) {
    return dense_like(*desc, dtype, device);
  }
  return moves ? Descriptor::make(*desc, device) : desc;
}

Route sketch_route(const DescriptorRef& from, const DescriptorRef& to, bool is_weight) {
  const Device* target = to->device()->processor();
  Route route;
  if (from->device()->processor() == target && from->same_format(*to)) return route;

  DescriptorRef current = from;
  const auto add = [&](Conversion::Kind kind, const DescriptorRef& next) {
    route.push_back({kind, std::exchange(current, next), next, nullptr});
  };
  const Conversion::Kind relayout =
      is_weight ? Conversion::Kind::kPack : Conversion::Kind::kReorder;
  if (current->is_opaque()) add(relayout, plain_like(*current));
  if (current->device()->processor() != target) {
    add(Conversion::Kind::kTransfer, Descriptor::make(*current, target));
  }
  if (current->dtype() != to->dtype()) {
    add(Conversion::Kind::kCast, dense_like(*current, to->dtype(), target));
  }
  if (to->is_opaque() && !current->is_plain()) add(relayout, plain_like(*current));
  if (!current->same_format(*to)) add(relayout, Descriptor::make(*to, target));
  return route;
}

double estimate_ns(const Route& route, const od_machine& machine) {
  double total = 0;
  for (const Conversion& conversion : route) {
    const auto bytes = static_cast<double>(conversion.to->span_bytes());
    if (conversion.kind == Conversion::Kind::kTransfer) {
      const Device* remote =
          (conversion.to->device()->is_host() ? conversion.from : conversion.to)->device();
      total += kTransferNs + bytes / std::max(remote->driver->transfer_bytes_per_ns, 1.0);
      continue;
    }
    if (const Device& device = *conversion.to->device(); !device.is_host()) {
      total +=
          kTransferNs + kPassesPerReorder * bytes /
                            (kDeviceOverLink * std::max(device.driver->transfer_bytes_per_ns, 1.0));
      continue;
    }
    const bool cached = 4 * bytes <= static_cast<double>(machine.l3_bytes);
    const double serial = kPassesPerReorder * bytes /
                          (cached ? machine.cache_bytes_per_ns : machine.memory_bytes_per_ns);
    total += kStepNs + std::min(serial, serial / machine.threads + machine.fork_ns);
  }
  return total;
}

void complete_route(Route& route, Dispatcher& dispatcher, bool sizes_vary) {
  for (Conversion& conversion : route) {
    if (conversion.kind == Conversion::Kind::kTransfer) continue;
    const bool casts = conversion.kind == Conversion::Kind::kCast;
    const Descriptor* from = conversion.from.get();
    const Descriptor* to = conversion.to.get();
    const od_value dtype = Attribute("dtype", to->dtype());
    conversion.selection =
        dispatcher.select({.op = &dispatcher.catalog().op(casts ? "cast" : "copy"),
                           .inputs = {&from, 1},
                           .attributes = {&dtype, casts ? 1U : 0U},
                           .outputs = {&to, 1},
                           .origin = Origin::kDispatcher,
                           .sizes_vary = sizes_vary});
  }
}

}  // namespace opdock::registry
