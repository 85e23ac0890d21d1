#include "cli/model.hpp"

#include "cli/commands.hpp"
#include "cli/words.hpp"

namespace opdock::cli {

std::vector<std::optional<std::string>> Model::match(const std::vector<std::string>& pairs) const {
  std::vector<std::optional<std::string>> values(inputs_.size());
  for (const std::string& pair : pairs) {
    // Both a name and a path may have "=" in them, so the longest name that fits wins.
    const Port* found = nullptr;
    for (const Port& port : inputs_) {
      const bool longer = found == nullptr || port.name.size() > found->name.size();
      if (longer && pair.starts_with(port.name + '=')) found = &port;
    }
    if (found == nullptr) {
      std::string known;
      for (const Port& port : inputs_) known += text(known.empty() ? "" : ", ", port_words(port));
      fail(OD_NOT_FOUND, "the model has no input \"", pair.substr(0, pair.find('=')),
           "\"; it takes ", known.empty() ? "none" : known);
    }
    std::optional<std::string>& value = values[found - inputs_.data()];
    if (value) throw UsageError(text("input \"", found->name, "\" is given twice"));
    value = pair.substr(found->name.size() + 1);
  }
  return values;
}

std::vector<Tensor> Model::operator()(const std::vector<Tensor>& tensors) const {
  if (outputs_.empty()) fail(OD_UNSUPPORTED, "the model does not name its outputs");
  const Value result = block_.call(std::vector<Value>(tensors.begin(), tensors.end()));
  ContextScope::current().wait();
  if (outputs_.size() == 1) return {result.tensor()};
  std::vector<Tensor> results(outputs_.size());
  for (size_t i = 0; i < results.size(); ++i) results[i] = result[i].tensor();
  return results;
}

std::string port_words(const Port& port) {
  return text('"', port.name, "\" (", port.dtype ? name_of(*port.dtype) : "any dtype", ' ',
              port.shape ? shape_words(*port.shape) : "of any shape", ')');
}

void check_fits(const Port& port, DType dtype, Ints shape, std::string_view source) {
  const auto allows = [](int64_t extent, int64_t given) {
    return extent == OD_UNKNOWN || extent == given;
  };
  const DType wanted = port.dtype.value_or(dtype);
  if (wanted != dtype || (port.shape && !std::ranges::equal(*port.shape, shape, allows))) {
    const std::string advice =
        wanted == dtype ? "" : text("; nothing is converted, so save it as ", name_of(wanted));
    fail(OD_INVALID_ARGUMENT, "the model takes ", port_words(port), ", but ", source, " gives ",
         name_of(dtype), ' ', shape_words(shape), advice);
  }
}

Value describe(const Port& port, const Tensor& tensor) {
  return Value::map({named("name", port.name), named("dtype", name_of(tensor.dtype())),
                     named("shape", tensor.shape())});
}

std::string tensor_words(const Value& description) {
  return text(description["name"].string(), ": ", description["dtype"].string(), ' ',
              shape_words(description["shape"].ints()));
}

}  // namespace opdock::cli
