// The tables of operators, kernels, devices and the rest, over the plugins that a policy enables.
#pragma once

#include <unordered_map>

#include "opdock/experimental/replay.h"
#include "registry/plugin.hpp"

namespace opdock::registry {

// What became of one plugin that was found or asked for.
struct Listing {
  std::string name;
  std::string path;
  const Plugin* plugin = nullptr;  // null if it is skipped or disabled
  bool disabled = false;
  std::string reason{};

  bool operator==(const Listing&) const = default;
};

// Built once, then only read. Lookups throw OD_NOT_FOUND with a suggestion.
class Catalog {
 public:
  Catalog(const Plugin& standard, const Device& cpu);

  // Throws, and adds nothing, if the plugin defines something that another already does.
  void add(const Plugin& plugin, const std::string& path);
  void add_absent(Listing listing) { listings_.push_back(std::move(listing)); }

  const std::vector<Listing>& listings() const { return listings_; }
  const std::vector<const Plugin*>& plugins() const { return plugins_; }
  const Plugin* find_plugin(std::string_view name) const;
  // "is disabled", and the like, for a name that find_plugin does not know.
  std::string why_absent(std::string_view name) const;

  const Operator* find_op(std::string_view name) const;
  const Operator& op(std::string_view name) const;
  std::vector<std::string> op_names() const;
  std::span<const Kernel* const> kernels(std::string_view op) const;

  const Device& cpu() const { return *devices_.front(); }
  const std::vector<const Device*>& devices() const { return devices_; }
  const Device& device(std::string_view name) const;

  // That of the first plugin that has one, a fallback's last; null if none has.
  const od_thread_pool* pool() const;
  // "; the plugin "acme" was skipped (...)" for each, to end a message that they may explain.
  std::string skipped_plugins() const;
  const od_block_type_def& block_type(std::string_view name) const;
  const od_format_def& format(std::string_view name) const;
  const od_format_def& format_for(std::string_view path) const;
  const Extension& extension(std::string_view name, uint32_t version) const;
  std::optional<od_replay_def> replay_of(const Device& device) const;

 private:
  void index(const Plugin& plugin);

  std::vector<Listing> listings_;
  std::vector<const Plugin*> plugins_;
  std::vector<const Device*> devices_;
  std::unordered_map<std::string, const Plugin*> claims_;
  std::unordered_map<std::string_view, const Operator*> operators_;
  std::unordered_map<std::string_view, std::vector<const Kernel*>> kernels_;
};

}  // namespace opdock::registry
