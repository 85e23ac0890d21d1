#include "registry/catalog.hpp"

#include "registry/spelling.hpp"

namespace opdock::registry {
namespace {

template <class Thing>
const Thing& find_named(const Catalog& catalog, std::deque<Thing> Plugin::*things,
                        std::string_view name, const char* what) {
  std::vector<std::string> known;
  for (const Plugin* plugin : catalog.plugins()) {
    for (const Thing& thing : plugin->*things) {
      if (thing.name == name) return thing;
      known.emplace_back(thing.name);
    }
  }
  fail(OD_NOT_FOUND, "unknown ", what, " \"", name, '"', suggestion(name, known),
       catalog.skipped_plugins());
}

}  // namespace

Catalog::Catalog(const Plugin& standard, const Device& cpu) : devices_{&cpu} {
  for (const std::string& claim : standard.claims()) claims_.emplace(claim, &standard);
  index(standard);
}

void Catalog::add(const Plugin& plugin, const std::string& path) {
  const std::vector<std::string> claims = plugin.claims();
  for (const std::string& claim : claims) {
    if (const auto taken = claims_.find(claim); taken != claims_.end()) {
      fail(OD_BAD_FILE, "plugin \"", taken->second->name, "\" already defines ", claim);
    }
  }
  for (const std::string& claim : claims) claims_.emplace(claim, &plugin);
  listings_.push_back({plugin.name, path, &plugin});
  plugins_.push_back(&plugin);
  index(plugin);
}

void Catalog::index(const Plugin& plugin) {
  for (const Operator& op : plugin.operators) operators_.emplace(op.name, &op);
  for (const Kernel& kernel : plugin.kernels) kernels_[kernel.op].push_back(&kernel);
  if (plugin.partitioner) kernels_[plugin.partitioner->op.name] = {&plugin.partitioner->kernel};
  for (const Device& device : plugin.devices) devices_.push_back(&device);
}

const Plugin* Catalog::find_plugin(std::string_view name) const {
  const auto found = std::ranges::find(plugins_, name, &Plugin::name);
  return found != plugins_.end() ? *found : nullptr;
}

std::string Catalog::why_absent(std::string_view name) const {
  const auto found = std::ranges::find(listings_, name, &Listing::name);
  if (found != listings_.end()) {
    return found->disabled ? "is disabled"
                           : text("was skipped (", found->path, ": ", found->reason, ')');
  }
  std::vector<std::string> known;
  for (const Plugin* plugin : plugins_) {
    if (plugin->is_backend()) known.push_back(plugin->name);
  }
  return "was not found" + suggestion(name, known);
}

const Operator* Catalog::find_op(std::string_view name) const {
  const auto found = operators_.find(name);
  return found != operators_.end() ? found->second : nullptr;
}

const Operator& Catalog::op(std::string_view name) const {
  const Operator* op = find_op(name);
  if (op == nullptr)
    fail(OD_NOT_FOUND, "unknown operator \"", name, '"', suggestion(name, op_names()),
         skipped_plugins());
  return *op;
}

std::vector<std::string> Catalog::op_names() const {
  std::vector<std::string> names;
  for (const auto& entry : operators_) names.emplace_back(entry.first);
  std::ranges::sort(names);
  return names;
}

std::span<const Kernel* const> Catalog::kernels(std::string_view op) const {
  const auto found = kernels_.find(op);
  if (found == kernels_.end()) return {};
  return found->second;
}

const Device& Catalog::device(std::string_view name) const {
  std::vector<std::string> known;
  for (const Device* device : devices_) {
    if (name == device->name || name == device->space) return *device;
    known.emplace_back(device->name);
  }
  // A plugin is usually named for its space, and says in a note why it has no device.
  const std::string_view space = name.substr(0, name.find(':'));
  std::string cause;
  if (const Plugin* plugin = find_plugin(space)) {
    for (const std::string& note : plugin->notes) cause += text("; ", space, " says: ", note);
  } else if (std::ranges::count(listings_, space, &Listing::name) > 0) {
    cause = text("; the plugin \"", space, "\" ", why_absent(space));
  } else if (space != cpu().space) {
    cause = text("; no plugin named \"", space, "\" was found", skipped_plugins());
  }
  fail(OD_NOT_FOUND, "unknown device \"", name, "\"; there are: ", listed(known), cause);
}

const od_thread_pool* Catalog::pool() const {
  for (const bool is_fallback : {false, true}) {
    for (const Plugin* plugin : plugins_) {
      if (!plugin->pools.empty() && plugin->is_fallback() == is_fallback) {
        return &plugin->pools.front();
      }
    }
  }
  return nullptr;
}

std::string Catalog::skipped_plugins() const {
  std::string words;
  for (const Listing& listing : listings_) {
    if (listing.plugin != nullptr || listing.disabled) continue;
    if (find_plugin(listing.name) != nullptr) continue;  // a second copy
    words += text("; the plugin \"", listing.name, "\" ", why_absent(listing.name));
  }
  return words;
}

const od_block_type_def& Catalog::block_type(std::string_view name) const {
  return find_named(*this, &Plugin::block_types, name, "block type");
}

const od_format_def& Catalog::format(std::string_view name) const {
  return find_named(*this, &Plugin::formats, name, "format");
}

const od_format_def& Catalog::format_for(std::string_view path) const {
  std::vector<std::string> known;
  for (const Plugin* plugin : plugins_) {
    for (const od_format_def& format : plugin->formats) {
      if (lowercase(path).ends_with(format.extension)) return format;
      known.emplace_back(format.extension);
    }
  }
  fail(OD_UNSUPPORTED, path, ": no loaded plugin knows such files",
       known.empty() ? "" : "; they know " + listed(known), skipped_plugins());
}

const Extension& Catalog::extension(std::string_view name, uint32_t version) const {
  const Extension& found = find_named(*this, &Plugin::extensions, name, "extension");
  if (found.version < version) {
    fail(OD_NOT_FOUND, "extension \"", name, "\" has version ", found.version, ", not ", version);
  }
  return found;
}

std::optional<od_replay_def> Catalog::replay_of(const Device& device) const {
  const std::string name = text(device.space, ".replay");
  if (!claims_.contains(text("extension \"", name, '"'))) return std::nullopt;
  const od_replay_def table =
      read_sized(static_cast<const od_replay_def*>(extension(name, 1).table), name.c_str());
  if (table.begin == nullptr || table.end == nullptr || table.launch == nullptr ||
      table.destroy == nullptr) {
    fail(OD_FAILED, "extension \"", name, "\" lacks a callback");
  }
  return table;
}

}  // namespace opdock::registry
