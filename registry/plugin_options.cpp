#include "registry/plugin_options.hpp"

#include <filesystem>

#include "registry/call.hpp"
#include "registry/spelling.hpp"

namespace opdock::registry {
namespace {

// TOML writes 2 for 2.0.
Value as_kind(const Value& value, od_kind kind) {
  if (kind == OD_FLOAT && value.kind() == OD_INT) return value.real();
  if (kind == OD_FLOATS && value.kind() == OD_INTS)
    return std::vector<double>(value.ints().begin(), value.ints().end());
  return value;
}

// Empty if there is none.
std::string mistake_in(const PluginOption& option, const DeclaredOptions::Key& key) {
  const Value value = as_kind(option.value, key.kind);
  if (value.kind() != key.kind)
    return text("takes ", Value::name_of_kind(key.kind), ", not ",
                Value::name_of_kind(value.kind()));
  const bool is_relative = key.is_path && !value.string().empty() && value.string()[0] != '/';
  return is_relative && option.folder.empty() ? "must be absolute in a policy that has no file"
                                              : "";
}

}  // namespace

const od_value* DeclaredOptions::declare(const od_option_def* foreign) {
  const od_option_def definition = read_sized(foreign, "an option's definition");
  const std::string name = given(definition.name, "an option's name");
  check_flags(definition.flags, OD_OPTION_PATH, name.c_str());
  const bool is_path = (definition.flags & OD_OPTION_PATH) != 0;
  if (definition.kind < OD_FLAG || definition.kind > OD_FLOATS ||
      (is_path && definition.kind != OD_STRING)) {
    fail(OD_BAD_FILE, "option \"", name, "\" has a wrong kind");
  }
  if (std::ranges::count(keys_, name, &Key::name) > 0)
    fail(OD_BAD_FILE, "it declares option \"", name, "\" twice");
  keys_.push_back({name, or_empty(definition.summary), definition.kind, is_path});

  const auto option = std::ranges::find_if(
      given_, [&](const PluginOption& each) { return each.value.key() == name; });
  if (option == given_.end() || !mistake_in(*option, keys_.back()).empty()) return nullptr;
  Value value = as_kind(option->value, definition.kind);
  if (is_path) {
    if (value.string().empty()) return nullptr;
    value = (std::filesystem::path(option->folder) / value.string()).lexically_normal().string();
  }
  return lent_.emplace_back(values_.emplace_back(named(name, std::move(value)))).data();
}

void DeclaredOptions::check(std::string_view plugin, const PluginOptions& options) const {
  for (const PluginOption& option : options) {
    const std::string& name = option.value.key();
    const auto key = std::ranges::find(keys_, name, &Key::name);
    if (key == keys_.end()) {
      std::vector<std::string> known(keys_.size());
      std::ranges::transform(keys_, known.begin(), &Key::name);
      fail(OD_BAD_FILE, option.where, ": unknown key \"", name, "\" in [plugins.options.", plugin,
           ']', known.empty() ? "; that plugin has no options" : suggestion(name, known));
    }
    if (const std::string mistake = mistake_in(option, *key); !mistake.empty())
      fail(OD_BAD_FILE, option.where, ": \"", name, "\" ", mistake);
  }
}

bool DeclaredOptions::are(const PluginOptions& other) const {
  return std::ranges::is_permutation(
      given_, other, [&](const PluginOption& a, const PluginOption& b) {
        const auto key = std::ranges::find(keys_, a.value.key(), &Key::name);
        const bool is_relative = key != keys_.end() && key->is_path &&
                                 a.value.kind() == OD_STRING && !a.value.string().starts_with('/');
        return (!is_relative || a.folder == b.folder) &&
               same_attributes({LentValues(a.value).data(), 1}, {LentValues(b.value).data(), 1});
      });
}

}  // namespace opdock::registry
