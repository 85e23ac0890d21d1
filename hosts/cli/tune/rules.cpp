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

std::string text_of(const std::vector<Rule>& rules) {
  std::string out;
  const auto add = [&](std::string_view key, const std::string& value) {
    if (!value.empty()) out += text(key, " = ", formatted(toml::value(value)), '\n');
  };
  for (const Rule& rule : rules) {
    out += text('\n', commented(rule.comment), "[[rule]]\n");
    add("op", rule.site.op);
    add("dtype", rule.site.dtype);
    add("device", "cpu");
    out += fmt::format("shape = [{}]\n", fmt::join(rule.site.shape, ", "));
    add("backend", rule.choice.backend);
    add("kernel", rule.choice.kernel);
    add("use_layout", rule.choice.layout);
  }
  return out;
}

}  // namespace

// The runtime has read this file already, so it is valid.
BasePolicy::BasePolicy(const std::string& path) {
  if (!path.empty()) {
    std::ifstream file(path, std::ios::binary);
    if (!file || !fs::is_regular_file(path)) {
      fail(OD_BAD_FILE, "cannot start from the policy ", path, ": it must be a regular file");
    }
    original_.assign(std::istreambuf_iterator<char>(file), {});
    folder_ = fs::absolute(path).parent_path();
  }
  toml::table root = toml::parse(original_);
  if (toml::array* paths = root["plugins"]["paths"].as_array()) {
    for (toml::node& entry : *paths) {
      auto& plugin = entry.ref<std::string>();
      has_relative_paths_ = has_relative_paths_ || fs::path(plugin).is_relative();
      plugin = (folder_ / plugin).lexically_normal();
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
