#include "registry/loader.hpp"

#include <filesystem>

#include "os/os.hpp"

namespace opdock::registry {
namespace {

namespace fs = std::filesystem;

// The libraries in a folder, in order. Anything else stands for itself, so that a missing path is
// listed with its reason.
std::vector<std::string> libraries_at(const std::string& path) {
  const std::optional<std::vector<std::string>> names = os::names_in(path);
  if (!names) return {path};
  std::vector<std::string> files;
  for (const fs::path name : *names) {
    if (name.extension() == os::kLibraryExtension) files.push_back(path / name);
  }
  std::ranges::sort(files);
  return files;
}

PluginOptions options_of(std::string_view plugin, const Policy& policy) {
  const auto found = policy.options.find(plugin);
  return found != policy.options.end() ? found->second : PluginOptions();
}

}  // namespace

Loader::Loader(const od_api* api, const od_plugin_def& standard, std::vector<std::string> folders,
               Entries linked)
    : api_(api), standard_(api, standard, cpu_, nullptr), folders_(std::move(folders)) {
  for (const auto entry : linked) {
    const od_plugin_def definition = Plugin::read_definition(entry());
    linked_.push_back({.path = "", .definition = definition, .name = definition.name});
  }
}

Catalog Loader::catalog(const Policy& policy) {
  std::vector<Source*> sources = added_;
  std::vector<std::string> places;
  for (const Mention& path : policy.paths) places.push_back(path.name);
  places.insert(places.end(), folders_.begin(), folders_.end());
  for (const std::string& place : places) {
    for (const std::string& path : libraries_at(place)) {
      Source* source = &file_source(path);
      if (std::ranges::find(sources, source) == sources.end()) sources.push_back(source);
    }
  }
  for (Source& source : linked_) sources.push_back(&source);
  Catalog catalog(standard_, cpu_);
  for (Source* source : sources) admit_or_skip(*source, policy, catalog);
  for (const Plugin* plugin : catalog.plugins()) {
    const PluginOptions given = options_of(plugin->name, policy);
    if (!plugin->options.are(given)) {
      fail(OD_BAD_FILE, "the plugin \"", plugin->name, "\" is part of the host, so it keeps the ",
           "options that the policy had when it was added");
    }
    plugin->options.check(plugin->name, given);
  }
  return catalog;
}

void Loader::add_file(const std::string& path, const Policy& policy, Catalog current) {
  Source& source = file_source(path);
  const auto is_loaded = [&](const std::unique_ptr<Plugin>& instance) {
    return instance.get() == current.find_plugin(source.name);
  };
  if (std::ranges::none_of(source.instances, is_loaded)) {
    try {
      admit(source, policy, current);
    } catch (const Error& error) {
      fail(error.code(), "cannot use the plugin ", path, ": ", error.what());
    }
  }
  if (std::ranges::find(added_, &source) == added_.end()) added_.push_back(&source);
}

void Loader::add_built_in(const od_plugin_def* definition, const Policy& policy, Catalog current) {
  try {
    Source source{"", Plugin::read_definition(definition)};
    source.name = source.definition.name;
    // The host's definition is only lent, so the plugin starts now even if it is disabled.
    instance_under(source, policy);
    source.is_lent = true;
    admit(source, policy, current);
    added_.push_back(&built_in_.emplace_back(std::move(source)));
  } catch (const Error& error) {
    fail(error.code(), "cannot use the plugin: ", error.what());
  }
}

Loader::Source& Loader::file_source(const std::string& path) {
  std::error_code error;
  const fs::path canonical = fs::weakly_canonical(fs::absolute(path), error);
  const std::string key = error ? fs::absolute(path) : canonical;
  return files_.try_emplace(key, Source{key, {}, fs::path(path).stem()}).first->second;
}

void Loader::admit(Source& source, const Policy& policy, Catalog& catalog) {
  // Until a library is opened, its file's name stands for its own: a disabled one is never mapped.
  if (source.definition.create == nullptr && !policy.disables(source.name)) {
    source.definition = Plugin::read_definition(open_plugin(source.path));
    source.name = source.definition.name;
  }
  if (policy.disables(source.name)) {
    catalog.add_absent({source.name, source.path, nullptr, true, "the policy disables it"});
    return;
  }
  if (catalog.find_plugin(source.name) != nullptr) {
    fail(OD_BAD_FILE, "a plugin named \"", source.name, "\" is already loaded");
  }
  catalog.add(instance_under(source, policy), source.path);
}

const Plugin& Loader::instance_under(Source& source, const Policy& policy) {
  const PluginOptions given = options_of(source.name, policy);
  for (const std::unique_ptr<Plugin>& instance : source.instances) {
    if (source.is_lent || instance->options.are(given)) return *instance;
  }
  return *source.instances.emplace_back(
      std::make_unique<Plugin>(api_, source.definition, cpu_, &standard_, given));
}

void Loader::admit_or_skip(Source& source, const Policy& policy, Catalog& catalog) {
  try {
    admit(source, policy, catalog);
  } catch (const Error& error) {
    catalog.add_absent({source.name, source.path, nullptr, false, error.what()});
  }
}

std::vector<std::string> split_search_path(std::string_view list) {
  std::vector<std::string> folders;
  while (!list.empty()) {
    const std::string_view entry = list.substr(0, list.find(':'));
    if (!entry.empty()) folders.push_back(fs::absolute(entry));
    list.remove_prefix(std::min(list.size(), entry.size() + 1));
  }
  return folders;
}

}  // namespace opdock::registry
