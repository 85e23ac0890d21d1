// What some attributes of blocks held at one moment, to any depth, so that a change can be seen.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "native/tensor.hpp"

namespace opdock::python {

// It does not look into blocks, whose attributes are added one by one, nor at a function's globals.
// Checking it runs no Python code, but destroying it may.
class Snapshot {
 public:
  // The attribute need not exist.
  void add_attribute(nb::handle block, nb::handle name);
  // Both must be current.
  void merge(Snapshot&& other);

  bool is_empty() const { return blocks_.empty(); }
  bool is_current();
  // Why a change might go unseen, to follow "it runs eagerly because"; empty if none can.
  const std::string& obstacle() const { return obstacle_; }

  int traverse(visitproc visit, void* arg) const;

 private:
  struct Attribute {
    nb::object name;
    nb::object own;        // null if the instance has none
    nb::object inherited;  // null if its class has none
  };
  // It does not hold the block itself, which would then wait for the collector.
  struct Attributes {
    bool is_current();
    bool has(nb::handle name) const;

    nb::object dict;
    nb::object type;
    uint64_t dict_version = 0;  // 0 is unknown
    unsigned type_version = 0;
    std::vector<Attribute> list{};
  };
  struct Object {
    bool is_current();

    nb::object object;
    std::vector<nb::object> referents{};
    std::string bytes{};  // its buffer, or else its fields
    uint64_t version = 0;
    Tensor handle{};  // a tensor's; a write must then replace it
  };

  Attributes& attributes_in(const nb::object& dict, nb::handle type);
  // `root` is that attribute's value, in the dict `attributes` of its block.
  void add_all_from(nb::handle root, nb::handle name, nb::handle attributes);
  // Gives the objects that it leads to.
  std::vector<nb::object> add(nb::handle object, nb::handle name);
  const Object& record(nb::handle object, nb::handle name);

  std::vector<Attributes> blocks_;
  std::unordered_map<PyObject*, size_t> block_places_;  // by their dicts
  std::vector<Object> objects_;
  std::unordered_set<PyObject*> seen_;
  size_t cost_ = 0;  // of a check, in bytes
  std::string obstacle_;
};

}  // namespace opdock::python
