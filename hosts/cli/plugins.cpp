// opdock plugins
#include <fmt/format.h>

#include <set>

#include "cli/commands.hpp"
#include "cli/words.hpp"

namespace opdock::cli {
namespace {

// "120 kernels for 61 operators; pools: openmp".
std::string contents_of(const Value& plugin) {
  std::vector<std::string> parts;
  std::set<std::string> operators;
  for (const Value& kernel : plugin["kernels"].items()) operators.insert(kernel["op"].string());
  if (!operators.empty()) {
    parts.push_back(text(count_words(std::ssize(plugin["kernels"].items()), "kernel"), " for ",
                         count_words(std::ssize(operators), "operator"),
                         plugin["fallback"].flag() ? ", as a fallback" : ""));
  }
  for (std::string kind :
       {"operators", "spaces", "pools", "block_types", "formats", "fusers", "extensions"}) {
    std::vector<std::string> names;
    for (const Value& name : plugin[kind].items()) names.push_back(name.string());
    std::ranges::replace(kind, '_', ' ');
    if (!names.empty()) parts.push_back(fmt::format("{}: {}", kind, fmt::join(names, ", ")));
  }
  if (const Value& device = plugin["partitions"]; !device.is_none())
    parts.push_back("compiles partitions for " + device.string());
  return fmt::to_string(fmt::join(parts, "; "));
}

}  // namespace

Value plugins_report(const Runtime& runtime, const Arguments& /*arguments*/) {
  return Value::map(
      {named("plugins", runtime.report("plugins")), named("devices", runtime.report("devices"))});
}

void print_plugins(const Value& report) {
  const std::vector<Value>& plugins = report["plugins"].items();
  if (plugins.empty()) print_line("No plugins were found.");
  size_t width = 0;
  for (const Value& plugin : plugins) width = std::max(width, plugin["name"].string().size());
  for (const Value& plugin : plugins) {
    const std::string& status = plugin["status"].string();
    const auto print_row = [&](std::string_view name, std::string_view state,
                               std::string_view rest) {
      print_line(fmt::format("{:{}}  {:8}  {}", name, width, state, rest));
    };
    const bool loaded = status == "loaded";
    print_row(plugin["name"].string(), status, plugin[loaded ? "summary" : "reason"].string());
    std::vector<std::string> details{loaded ? contents_of(plugin) : ""};
    for (const Value& note : plugin["notes"].items()) details.push_back(note.string());
    for (const Value& option : plugin["options"].items())
      details.push_back(text("option ", option["name"].string(), ": ", option["summary"].string()));
    details.push_back(plugin["path"].string());
    for (const std::string& detail : details) {
      if (!detail.empty()) print_row("", "", detail);
    }
  }
}

}  // namespace opdock::cli
