// The named tensors that a block declares it takes, gives or will hold.
#pragma once

#include "core/memory/tensor.hpp"

namespace opdock::core {

struct Port {
  static Port read(const od_port* foreign);

  bool fits(Ints extents) const;
  // "float32 (?, 3)"
  std::string expectation() const;
  // Throws unless `desc` fits. `what` is "input" or the like.
  void check(const char* what, const Descriptor& desc) const;
  // 'input "x", whose axis 1 ("length") is 7'
  std::string open_extents(const Descriptor& desc) const;
  Value report() const;

  std::string name;
  std::optional<DType> dtype{};
  std::optional<Shape> shape{};
  std::vector<std::string> axes{};  // none, or for each a name that may be empty
};

class Ports {
 public:
  explicit Ports(std::span<const od_port* const> ports);

  bool empty() const { return ports_.empty(); }
  std::span<const Port> list() const { return ports_; }
  // Whether one has an open axis other than its batch: a length, which changes from call to call.
  bool sizes_vary() const;
  std::vector<std::optional<Shape>> shapes() const;

  // The arguments by position, without keys. Throws if one is missing, extra or does not fit.
  Few<od_value> bind(std::span<const od_value> arguments) const;

  Value report() const;

 private:
  std::vector<std::string> names() const;

  std::vector<Port> ports_;
};

}  // namespace opdock::core
