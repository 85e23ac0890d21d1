#include "cli/tune/rules.hpp"

#include <fmt/format.h>
#include <toml++/toml.h>

#include <fstream>
#include <sstream>

#include "cli/commands.hpp"
#include "cli/words.hpp"

namespace opdock::cli::tune {
namespace {

namespace fs = std::filesystem;

template <class Node>
std::string formatted(const Node& node) {
  std::ostringstream out;
  out << toml::toml_formatter(node, toml::format_flags::allow_unicode_strings);
  return out.str();
}

std::string commented(const std::string& words) {
  std::string lines;
  std::istringstream in(words);
  for (std::string line; std::getline(in, line);) lines += "# " + as_utf8(printable(line)) + '\n';
  return lines;
}

// Exporters call every file "model", so that needs its folder.
std::string name_of_model(const fs::path& path) {
  const fs::path whole = fs::absolute(path).lexically_normal();
  return whole.stem() == "model" ? whole.parent_path().filename() / whole.filename()
                                 : whole.filename();
}

// A policy is UTF-8, so any other bytes of a name are left to a wildcard.
std::string pattern_for(const std::string& name) {
  std::string pattern;
  for (size_t at = 0; at < name.size();) {
    const size_t length = printable_start(std::string_view(name).substr(at));
    pattern += length > 0 ? name.substr(at, length) : "*";
    at += std::max<size_t>(length, 1);
  }
  return pattern;
}

}  // namespace

std::string BasePolicy::text_of(const std::vector<Rule>& rules) const {
  std::string out;
  const auto add = [&](std::string_view key, const std::string& value) {
    if (!value.empty()) out += text(key, " = ", formatted(toml::value(value)), '\n');
  };
  for (const Rule& rule : rules) {
    out += text('\n', commented(rule.comment), "[[rule]]\n");
    add("model", pattern_for(model_));
    add("op", rule.site.op);
    add("dtype", rule.site.dtype);
    add("device", device_);
    if (rule.site.labels.contains("")) {
      out += fmt::format("shape = [{}]\n", fmt::join(rule.site.shape, ", "));
    } else {
      out += "label = [\n";
      for (const std::string& label : rule.site.labels)
        out += text("  ", formatted(toml::value(pattern_for(label))), ",\n");
      out += "]\n";
    }
    add("backend", rule.choice.backend);
    add("kernel", rule.choice.kernel);
    add("use_layout", rule.choice.layout);
    out += "optional = true\n";
  }
  return out;
}

// The runtime has read this file already, so it is valid.
BasePolicy::BasePolicy(const std::string& path, const Value& plugins, const fs::path& model,
                       std::string device)
    : model_(name_of_model(model)), device_(std::move(device)) {
  if (!path.empty()) {
    std::ifstream file(path, std::ios::binary);
    if (!file || !fs::is_regular_file(path)) {
      fail(OD_BAD_FILE, "cannot start from the policy ", path, ": it must be a regular file");
    }
    original_.assign(std::istreambuf_iterator<char>(file), {});
    folder_ = fs::absolute(path).parent_path();
  }
  toml::table root = toml::parse(original_);
  const auto make_absolute = [&](std::string& entry) {
    has_relative_paths_ = has_relative_paths_ || fs::path(entry).is_relative();
    entry = (folder_ / entry).lexically_normal();
  };
  if (toml::array* paths = root["plugins"]["paths"].as_array()) {
    for (toml::node& entry : *paths) make_absolute(entry.ref<std::string>());
  }
  for (const Value& plugin : plugins.items()) {
    for (const Value& option : plugin["options"].items()) {
      auto* given =
          root["plugins"]["options"][plugin["name"].string()][option["name"].string()].as_string();
      if (given != nullptr && option["path"].flag() && !given->get().empty())
        make_absolute(given->get());
    }
  }
  if (toml::array* rules = root["rule"].as_array()) {
    has_inline_rules_ = rules->empty() || rules->front().as_table()->is_inline();
    for (toml::node& rule : *rules) rule.as_table()->is_inline(false);
    if (rules->empty()) root.erase("rule");
  }
  portable_ = formatted(root) + '\n';

  root.emplace<toml::table>("planner");
  root["planner"].as_table()->emplace<toml::array>("disable");
  root["planner"]["disable"].as_array()->push_back("fuse");
  unfused_ = formatted(root);
}

std::string BasePolicy::text_with(const std::vector<Rule>& rules) const {
  return portable_ + text_of(rules);
}

std::string BasePolicy::file_with(const std::vector<Rule>& rules, const std::string& heading,
                                  const fs::path& path) const {
  std::error_code missing;
  const bool moves = !fs::equivalent(folder_, fs::absolute(path).parent_path(), missing);
  std::string base = has_inline_rules_ || (has_relative_paths_ && moves) ? portable_ : original_;
  if (!base.empty()) base += base.ends_with('\n') ? "\n" : "\n\n";
  return base + commented(heading) + text_of(rules);
}

}  // namespace opdock::cli::tune
