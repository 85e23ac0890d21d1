// The named tensors that a block declares it takes and gives.
#pragma once

#include "core/tensor.hpp"

namespace opdock::core {

class Ports {
 public:
  explicit Ports(std::span<const od_port* const> ports);

  bool empty() const { return ports_.empty(); }

  // The arguments by position, without keys. Throws if one is missing, extra or does not fit.
  Few<od_value> bind(std::span<const od_value> arguments) const;

  Value report() const;

 private:
  struct Port {
    std::string name;
    std::optional<DType> dtype;
    std::optional<Shape> shape;

    std::string expectation() const;
    void check(const od_value& argument) const;
  };

  std::vector<std::string> names() const;

  std::vector<Port> ports_;
};

}  // namespace opdock::core
