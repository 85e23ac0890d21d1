// Finding plugins and starting them. Not thread-safe.
#pragma once

#include <map>

#include "registry/catalog.hpp"
#include "registry/library.hpp"
#include "registry/policy.hpp"

namespace opdock::registry {

// Owns every plugin that it ever started: a policy that drops one may leave its tensors and
// prepared kernels in use.
class Loader {
 public:
  // `folders` are searched after a policy's own paths, and `linked` come last.
  Loader(const od_api* api, const od_plugin_def& standard, std::vector<std::string> folders,
         Entries linked);

  const Plugin& standard() const { return standard_; }
  const Device& cpu() const { return cpu_; }

  // Of two plugins with one name, the one found first is used. Throws for a mistake in the options.
  Catalog catalog(const Policy& policy);

  // These add a plugin to all later catalogs, or throw why it does not fit `current`.
  void add_file(const std::string& path, const Policy& policy, Catalog current);
  void add_built_in(const od_plugin_def* definition, const Policy& policy, Catalog current);
  // Later catalogs have only the first `count` that were added.
  size_t added_count() const { return added_.size(); }
  void keep_added(size_t count) { added_.resize(count); }

 private:
  struct Source {
    std::string path;  // empty for a plugin that is part of the host
    od_plugin_def definition{};
    std::string name{};
    std::vector<std::unique_ptr<Plugin>> instances{};  // one for each set of options
    bool is_lent = false;  // the host gave the definition, which cannot be used again
  };

  Source& file_source(const std::string& path);
  const Plugin& instance_under(Source& source, const Policy& policy);
  void admit(Source& source, const Policy& policy, Catalog& catalog);
  void admit_or_skip(Source& source, const Policy& policy, Catalog& catalog);

  const od_api* api_;
  Device cpu_;
  Plugin standard_;
  std::vector<std::string> folders_;
  std::map<std::string, Source> files_;  // by canonical path
  std::deque<Source> built_in_;
  std::vector<Source> linked_;
  std::vector<Source*> added_;
};

// The entries of a list such as OPDOCK_PLUGIN_PATH, made absolute. Empty ones are dropped: they do
// not mean the working directory.
std::vector<std::string> split_search_path(std::string_view list);

}  // namespace opdock::registry
