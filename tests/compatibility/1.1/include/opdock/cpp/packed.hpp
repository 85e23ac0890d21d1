// Weights that a library packs into objects of its own. Such an object is a class:
//
//   class Panels {
//    public:
//     static constexpr const char* kLayout = "acme.panels";    // starts with the plugin's name
//     Panels(const DescView& weight, const void* elements);    // which are plain
//   };
//
// Register it with add_packer<Panels>(registrar). A kernel then offers packed_as<Panels>(weight)
// for that operand, and its run calls packed<Panels>(frame, index). See OD_OFFER_MAKES_OBJECT.
#pragma once

#include <cstring>

#include "opdock/cpp/registrar.hpp"

namespace opdock {

// For packing that depends on more than the weight, such as a stride: objects whose `details`
// differ are kept apart, and the constructor may take them as a third argument.
template <class Object>
Desc packed_as(const DescView& weight, std::string_view details = "") {
  return Desc::opaque_like(weight, text(Object::kLayout, ':', details), sizeof(od_object));
}

template <class Object>
const Object& packed(const Frame& frame, int index) {
  od_object held;
  std::memcpy(&held, frame.input(index), sizeof held);
  return *static_cast<const Object*>(held.object);
}

namespace detail {

template <class Object>
struct Packer {
  static void query(Query& query) {
    const DescView weight = query.input(0);
    if (weight.is_opaque() || !query.output().is_opaque() ||
        !query.output().opaque().starts_with(text(Object::kLayout, ':'))) {
      return query.decline("it only packs weights as ", Object::kLayout);
    }
    query.offer({.cost_ns = static_cast<double>(weight.elements()),
                 .flags = OD_OFFER_MAKES_OBJECT,
                 .inputs = {Desc::plain(weight)}});
  }

  void run(const Frame& frame) const {
    std::unique_ptr<Object> object;
    if constexpr (std::is_constructible_v<Object, DescView, const void*, std::string_view>) {
      const std::string_view name = frame.output_desc().opaque();
      object = std::make_unique<Object>(frame.input_desc(0), frame.input(0),
                                        name.substr(name.find(':') + 1));
    } else {
      object = std::make_unique<Object>(frame.input_desc(0), frame.input(0));
    }
    const od_object held{object.release(), [](void* raw) {
                           std::unique_ptr<Object>(static_cast<Object*>(raw)).reset();
                         }};
    std::memcpy(frame.output(), &held, sizeof held);
  }
};

}  // namespace detail

template <class Object>
void add_packer(Registrar& registrar) {
  const std::string_view layout = Object::kLayout;
  registrar.add_kernel<detail::Packer<Object>>("copy", layout.substr(layout.find('.') + 1));
}

}  // namespace opdock
