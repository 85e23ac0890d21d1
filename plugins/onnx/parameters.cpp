#include "onnx/parameters.hpp"

#include <unordered_map>
#include <unordered_set>

#include "onnx/names.hpp"

namespace opdock::onnx {
namespace {

// Walking and freeing a tree of blocks takes stack at each level.
constexpr int kMostDots = 16;

// "a.b.c" gives "a" and "a.b".
std::vector<std::string> parents_of(const std::string& path) {
  std::vector<std::string> parents;
  for (size_t dot = path.find('.'); dot != std::string::npos; dot = path.find('.', dot + 1)) {
    parents.push_back(path.substr(0, dot));
  }
  return parents;
}

bool is_path(const std::string& name, const std::unordered_set<std::string>& names) {
  return std::ranges::count(name, '.') <= kMostDots && !name.starts_with('.') &&
         !name.ends_with('.') && name.find("..") == std::string::npos &&
         std::ranges::none_of(parents_of(name),
                              [&](const std::string& parent) { return names.contains(parent); });
}

Block make_group() {
  return Block::define("onnx.group", [](const Block& /*self*/, const Value& /*inputs*/) -> Value {
    fail(OD_UNSUPPORTED, "this block only holds a model's parameters; call the model");
  });
}

}  // namespace

void make_names_paths(std::vector<Parameter>& parameters) {
  make_names_distinct(parameters);
  std::unordered_set<std::string> names;
  for (const Parameter& parameter : parameters) names.insert(parameter.name);
  std::unordered_set<std::string> taken;  // by the block's own parameters and children
  std::vector<std::string*> unfit;
  for (Parameter& parameter : parameters) {
    if (is_path(parameter.name, names)) {
      taken.insert(parameter.name.substr(0, parameter.name.find('.')));
    } else {
      unfit.push_back(&parameter.name);
    }
  }
  int64_t number = 1;
  for (std::string* name : unfit) {
    std::ranges::replace(*name, '.', '_');
    const std::string stem = *name;
    while (!taken.insert(*name).second) *name = text(stem, '_', ++number);
  }
}

void add_parameters(const Block& block, const std::vector<Parameter>& parameters) {
  std::unordered_map<std::string, Block> groups;
  const auto last_part = [](const std::string& path) { return path.substr(path.rfind('.') + 1); };
  for (const Parameter& parameter : parameters) {
    const Block* owner = &block;
    for (const std::string& path : parents_of(parameter.name)) {
      Block& group = groups[path];
      if (!group) {
        group = make_group();
        owner->set_child(last_part(path), group);
      }
      owner = &group;
    }
    owner->set_parameter(last_part(parameter.name), parameter.tensor);
    if (!parameter.is_weight) owner->attach_grad(last_part(parameter.name), GradMode::kNever);
  }
  // Most models are loaded to be run, not trained.
  block.freeze();
}

}  // namespace opdock::onnx
