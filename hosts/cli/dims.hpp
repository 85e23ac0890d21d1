// The sizes of the axes that a model names, such as "sequence" or "past + sequence".
#pragma once

#include <map>
#include <set>

#include "cli/model.hpp"

namespace opdock::cli {

class Dims {
 public:
  // From NAME=N. Each must be a name that an input has.
  Dims(const std::vector<Port>& inputs, const std::vector<std::string>& pairs);

  // Learns from an input whose shape is given. Throws if that contradicts --dim.
  void learn(const Port& port, Ints shape);
  // With OD_UNKNOWN where something is missing, which is remembered.
  Shape shape_of(const Port& port);
  // Names all that was missing, if anything.
  void require_all() const;

 private:
  std::map<std::string, int64_t> given_;
  std::map<std::string, int64_t> known_;
  std::set<std::string> missing_dims_;
  std::vector<std::string> missing_shapes_;
  std::string first_open_;
};

}  // namespace opdock::cli
