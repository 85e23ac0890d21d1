#include "nn/layer.hpp"

#include "opdock/cpp/definitions.hpp"
#include "opdock/cpp/movement.hpp"

namespace opdock::nn {

void add_type(Registrar& registrar, std::string_view name, Names valid,
              std::function<Block(const Options&)> make) {
  const std::string type = text("nn.", name);
  add_block_type(registrar, type,
                 [type, names = std::move(valid), maker = std::move(make)](const Value& given) {
                   return maker(Options(type, given, names));
                 });
}

Block layer(const Options& options, Forward forward,
            const std::vector<std::optional<Parameter>>& parameters) {
  const auto run = [body = std::move(forward)](const Block& self, const Value& arguments) {
    return body(self, arguments[0].tensor());
  };
  Block block = Block::define(options.type(), run, {{"input"}});
  for (const std::optional<Parameter>& parameter : parameters) {
    if (parameter) parameter->add_to(block);
  }
  return block;
}

std::vector<Value> bound_arguments(const Value& arguments, const Names& names, size_t required) {
  std::vector<Value> bound(names.size());
  std::vector<bool> is_given(names.size());
  for (size_t position = 0; const Value& argument : arguments.items()) {
    const std::string& key = argument.key();
    const size_t index = key.empty() ? position++ : std::ranges::find(names, key) - names.begin();
    if (index >= names.size()) {
      fail(OD_INVALID_ARGUMENT,
           key.empty() ? "it got too many arguments" : text("there is no argument \"", key, '"'),
           "; it takes ", listed(names));
    }
    if (is_given[index])
      fail(OD_INVALID_ARGUMENT, "argument \"", names[index], "\" is given twice");
    is_given[index] = true;
    bound[index] = argument;
  }
  for (size_t i = 0; i < required; ++i) {
    if (!bound[i].is_tensor())
      fail(OD_WRONG_TYPE, "argument \"", names[i], "\" must be a tensor, not ",
           Value::name_of_kind(bound[i].kind()));
  }
  return bound;
}

int64_t channels_of(const Tensor& x) {
  if (x.rank() < 2) {
    fail(OD_INVALID_ARGUMENT, "the input has shape ", x.shape(),
         ", but must have a batch axis and a channel axis");
  }
  return x.extent(1);
}

void check_channels(const Tensor& x, int64_t expected) {
  if (channels_of(x) != expected && expected != OD_UNKNOWN) {
    fail(OD_INVALID_ARGUMENT, "the input has shape ", x.shape(), ", but axis 1 must be ", expected,
         ", the layer's channels");
  }
}

Tensor per_channel(const Tensor& values, const Tensor& x) {
  check_channels(x, values.elements());
  Shape shape(x.rank() - 1, 1);
  shape[0] = x.extent(1);
  return reshape(values, shape);
}

}  // namespace opdock::nn
