#include "registry/policy_check.hpp"

#include <filesystem>
#include <set>

#include "os/os.hpp"
#include "registry/offers.hpp"
#include "registry/spelling.hpp"
#include "registry/wildcards.hpp"

namespace opdock::registry {
namespace {

class PolicyCheck {
 public:
  explicit PolicyCheck(const Catalog& catalog) : catalog_(catalog) {}

  std::vector<Problem> run(const Policy& policy) {
    for (const auto& [name, where] : policy.require) {
      if (catalog_.find_plugin(name) != nullptr) continue;
      fail(OD_NOT_FOUND, where, ": the required plugin \"", name, "\" ", catalog_.why_absent(name));
    }
    for (const Mention& path : policy.paths) check_path(path);
    for (const auto& [name, options] : policy.options) {
      if (!options.empty() && !policy.disables(name))
        check_plugin(options[0].where, "the plugin with options", name, is_optional(policy, name));
    }
    for (const std::string& name : policy.prefer)
      check_plugin(policy.prefer_where, "the preferred backend", name, false);
    for (const Mention& pattern : policy.avoid) check_avoided(policy, pattern);
    for (const Rule& rule : policy.rules) check_rule(rule);
    return std::move(problems_);
  }

 private:
  static bool is_optional(const Policy& policy, const std::string& backend) {
    return std::ranges::any_of(policy.rules, [&](const Rule& rule) {
      return rule.is_optional && rule.backend == backend;
    });
  }

  template <class... Parts>
  void note(bool is_foreseen, const std::string& where, const Parts&... parts) {
    problems_.push_back({text(where, ": ", parts...), is_foreseen});
  }

  const Plugin* check_plugin(const std::string& where, const char* role, const std::string& name,
                             bool is_foreseen) {
    const Plugin* plugin = catalog_.find_plugin(name);
    if (plugin == nullptr)
      note(is_foreseen, where, role, " \"", name, "\" ", catalog_.why_absent(name));
    return plugin;
  }

  void check_path(const Mention& path) {
    std::filesystem::path missing = path.name;
    if (os::status_of(missing)) return;
    while (missing.has_relative_path() && !os::status_of(missing.parent_path()))
      missing = missing.parent_path();
    const std::string hint =
        suggestion(missing.filename().string(),
                   os::names_in(missing.parent_path()).value_or(std::vector<std::string>()));
    note(false, path.where, "the path ", path.name, " does not exist",
         hint.ends_with('?') ? hint : "");
  }

  void check_avoided(const Policy& policy, const Mention& pattern) {
    if (policy.disables(pattern.name.substr(0, pattern.name.find('/')))) return;
    std::set<std::string> known;
    for (const Plugin* plugin : catalog_.plugins()) {
      for (const Kernel& kernel : plugin->kernels) known.insert(full_name(kernel));
      if (plugin->partitioner) known.insert(full_name(plugin->partitioner->kernel));
    }
    const auto is_avoided = [&](const std::string& name) { return matches(pattern.name, name); };
    if (std::ranges::any_of(known, is_avoided)) return;
    // A misspelled kernel of a backend that is here goes on running.
    const bool is_absent =
        catalog_.find_plugin(pattern.name.substr(0, pattern.name.find('/'))) == nullptr;
    note(is_absent, pattern.where, "there is no kernel \"", pattern.name, "\" to avoid",
         suggestion(pattern.name, std::vector(known.begin(), known.end())));
  }

  void check_rule(const Rule& rule) {
    for (const std::string& op : rule.ops) check_operator(rule, op);
    if (!rule.device.empty()) check_device(rule);
    const Plugin* plugin =
        check_plugin(rule.where, "the rule's backend", rule.backend, rule.is_optional);
    if (plugin == nullptr) return;
    std::set<std::string> known;
    for (const Kernel& kernel : plugin->kernels) {
      if (rule.covers(kernel.op)) known.insert(kernel.name);
    }
    if (plugin->partitioner) known.insert(plugin->partitioner->kernel.name);
    if (known.empty()) {
      note(rule.is_optional, rule.where, "the backend \"", rule.backend, "\" has no kernel",
           rule.ops.empty() ? "" : " for ", listed(rule.ops));
    } else if (!rule.kernel.empty() && !known.contains(rule.kernel)) {
      note(false, rule.where, "the backend \"", rule.backend, "\" has no kernel \"", rule.kernel,
           '"', rule.ops.empty() ? "" : " for ", listed(rule.ops),
           suggestion(rule.kernel, std::vector(known.begin(), known.end())));
    }
  }

  void check_operator(const Rule& rule, const std::string& op) {
    if (catalog_.find_op(op) != nullptr) return;
    const std::vector<std::string> known = catalog_.op_names();
    if (std::ranges::any_of(known, [&](const std::string& name) { return matches(op, name); }))
      return;
    const std::string message =
        text("unknown operator \"", op, "\" in [[rule]]", suggestion(op, known));
    // An operator with a namespace may belong to a plugin that is loaded later.
    if (op.find('.') == std::string::npos) fail(OD_BAD_FILE, rule.op_where, ": ", message);
    note(rule.is_optional && catalog_.find_plugin(op.substr(0, op.find('.'))) == nullptr,
         rule.op_where, message);
  }

  void check_device(const Rule& rule) {
    std::vector<std::string> known;
    for (const Device* device : catalog_.devices()) {
      if (rule.device == device->name || rule.device == device->space) return;
      known.emplace_back(device->name);
    }
    note(rule.is_optional, rule.where, "unknown device \"", rule.device, "\" in [[rule]]",
         suggestion(rule.device, known));
  }

  const Catalog& catalog_;
  std::vector<Problem> problems_;
};

}  // namespace

std::vector<Problem> check_policy(const Policy& policy, const Catalog& catalog) {
  return PolicyCheck(catalog).run(policy);
}

}  // namespace opdock::registry
