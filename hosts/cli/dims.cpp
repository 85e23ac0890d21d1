#include "cli/dims.hpp"

#include <fmt/format.h>

#include <charconv>
#include <sstream>

#include "cli/commands.hpp"

namespace opdock::cli {
namespace {

std::optional<int64_t> size_in(std::string_view words) {
  int32_t size = 0;
  const auto [end, error] = std::from_chars(words.begin(), words.end(), size);
  if (error != std::errc() || end != words.end() || size < 0) return std::nullopt;
  return size;
}

// The names and numbers that an axis is the sum of.
std::vector<std::string> terms_of(const std::string& axis) {
  std::vector<std::string> terms;
  std::istringstream in(axis);
  for (std::string term; std::getline(in >> std::ws, term, '+');)
    terms.push_back(term.substr(0, term.find_last_not_of(' ') + 1));
  return terms;
}

}  // namespace

Dims::Dims(const std::vector<Port>& inputs, const std::vector<std::string>& pairs) {
  std::set<std::string> names;
  for (const Port& port : inputs) {
    for (const std::string& axis : port.axes) {
      for (const std::string& term : terms_of(axis)) {
        if (!size_in(term)) names.insert(term);
      }
    }
  }
  for (const std::string& pair : pairs) {
    const std::string name = pair.substr(0, pair.rfind('='));
    const std::optional<int64_t> size = size_in(std::string_view(pair).substr(name.size() + 1));
    if (!size) throw UsageError(text("--dim: \"", pair, "\" does not end in a size"));
    if (!names.contains(name)) {
      fail(OD_NOT_FOUND, "no input of the model has an axis \"", name, "\"; they have ",
           names.empty() ? "no named axes" : fmt::to_string(fmt::join(names, ", ")));
    }
    if (!given_.emplace(name, *size).second)
      throw UsageError(text("axis \"", name, "\" is given twice"));
  }
  known_ = given_;
}

void Dims::learn(const Port& port, Ints shape) {
  for (size_t axis = 0; axis < std::min(port.axes.size(), shape.size()); ++axis) {
    const std::string& name = port.axes[axis];
    if (const auto given = given_.find(name);
        given != given_.end() && given->second != shape[axis]) {
      fail(OD_INVALID_ARGUMENT, "axis ", axis, " of \"", port.name, "\" has ", shape[axis],
           " elements, but --dim has ", name, '=', given->second);
    }
    if (!name.empty()) known_.emplace(name, shape[axis]);
  }
}

Shape Dims::shape_of(const Port& port) {
  Shape shape = port.shape.value_or(Shape());
  bool is_named = port.shape.has_value();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != OD_UNKNOWN) continue;
    const std::string name = axis < port.axes.size() ? port.axes[axis] : "";
    is_named = is_named && !name.empty();
    int64_t sum = 0;
    bool is_known = !name.empty();
    for (const std::string& term : known_.contains(name) ? std::vector{name} : terms_of(name)) {
      const std::optional<int64_t> size = known_.contains(term) ? known_[term] : size_in(term);
      if (!size) missing_dims_.insert(term);
      is_known = is_known && size;
      sum += size.value_or(0);
    }
    if (is_known) shape[axis] = sum;
  }
  if (!is_named) missing_shapes_.push_back(port_words(port));
  if (first_open_.empty() && std::ranges::count(shape, OD_UNKNOWN) > 0)
    first_open_ = port_words(port);
  return shape;
}

void Dims::require_all() const {
  std::vector<std::string> parts;
  if (!missing_shapes_.empty()) {
    parts.push_back(fmt::format("the model leaves the shape of {} open; give it with --shape",
                                fmt::join(missing_shapes_, ", ")));
  }
  if (!missing_dims_.empty()) {
    parts.push_back(fmt::format(
        "the model leaves {} open; give --dim {}=N, or each input's --shape",
        "sizes such as those of " + first_open_, fmt::join(missing_dims_, "=N --dim ")));
  }
  if (!parts.empty()) fail(OD_INVALID_ARGUMENT, fmt::to_string(fmt::join(parts, "; ")));
}

}  // namespace opdock::cli
