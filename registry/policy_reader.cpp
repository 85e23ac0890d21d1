#include <cerrno>
#include <charconv>
#include <filesystem>
#include <fstream>

#include "registry/limits.hpp"
#include "registry/policy.hpp"
#include "registry/spelling.hpp"
#include "registry/toml.hpp"

namespace opdock::registry {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

class Reader {
 public:
  Reader(const PolicySource& source, Policy base)
      : name_(source.name), folder_(source.folder), policy_(std::move(base)) {
    policy_.sources.push_back(source);
  }

  Policy read(std::string_view contents) {
    screen(contents);
    toml::table root;
    try {
      root = toml::parse(contents);
    } catch (const toml::parse_error& error) {
      fail(OD_BAD_FILE, name_, ':', error.source().begin.line, ": ", error.description());
    }
    check_keys(root, "at the top level",
               {"plugins", "dispatch", "memory", "planner", "precision", "rule"});
    if (const toml::table* table = section(root, "plugins")) read_plugins(*table);
    if (const toml::table* table = section(root, "dispatch")) read_dispatch(*table);
    if (const toml::table* table = section(root, "memory")) read_memory(*table);
    if (const toml::table* table = section(root, "planner")) read_planner(*table);
    if (const toml::table* table = section(root, "precision")) read_precision(*table);
    const std::vector<Rule> earlier = std::exchange(policy_.rules, {});
    if (const toml::node* rules = root.get("rule")) {
      if (!rules->is_array()) refuse(*rules, "write each rule as [[rule]]");
      for (const toml::node& rule : *rules->as_array()) {
        if (!rule.is_table()) refuse(rule, "write each rule as [[rule]]");
        read_rule(*rule.as_table());
      }
    }
    policy_.rules.insert(policy_.rules.end(), earlier.begin(), earlier.end());
    const bool is_scoped = std::ranges::any_of(policy_.rules, &Rule::is_scoped);
    policy_.scopes = is_scoped ? std::make_shared<Scopes>() : nullptr;
    return std::move(policy_);
  }

 private:
  // Refuses what toml++ would crash on, or describe unhelpfully.
  void screen(std::string_view contents) const {
    if (contents.size() > kMaxPolicyBytes) {
      fail(OD_BAD_FILE, name_, ": a policy has at most ", kMaxPolicyBytes, " bytes");
    }
    if (contents.find('\0') != std::string_view::npos) {
      fail(OD_BAD_FILE, name_, ": this is UTF-16 or not text; save the policy as UTF-8");
    }
    // toml++ recurses for each dot of a key. Keys cannot span lines, and those of real policies
    // have nearly none, so it is enough to bound the dots that come before a line's comment or
    // value.
    size_t line = 1;
    size_t dots = 0;
    char quote = 0;
    bool comment = false;
    bool escaped = false;
    size_t all_dots = 0;
    for (const char c : contents) {
      if (c == '\n') {
        ++line;
        dots = all_dots = 0;
        quote = 0;
        comment = false;
      }
      const bool bare = !comment && quote == 0;
      if (bare && (c == '"' || c == '\'')) {
        quote = c;
      } else if (c == quote && !escaped) {
        quote = 0;
      }
      escaped = quote == '"' && c == '\\' && !escaped;
      comment = comment || (bare && c == '#');
      dots += bare && c == '.' ? 1 : 0;
      all_dots += c == '.' ? 1 : 0;
      // The second bound holds even where a multi-line string misleads the first.
      if (dots > kMaxPolicyKeyDepth || all_dots > 16 * kMaxPolicyKeyDepth) {
        fail(OD_BAD_FILE, name_, ':', line, ": the line has too many dots for a key");
      }
    }
  }

  template <class Located>
  std::string where(const Located& located) const {
    return text(name_, ':', located.source().begin.line);
  }

  template <class Located, class... Parts>
  [[noreturn]] void refuse(const Located& located, const Parts&... parts) const {
    fail(OD_BAD_FILE, where(located), ": ", parts...);
  }

  void check_keys(const toml::table& table, std::string_view place, const Names& known) const {
    for (const auto& [key, value] : table) {
      if (std::ranges::find(known, key.str()) == known.end()) {
        refuse(key, "unknown key \"", key.str(), "\" ", place, suggestion(key.str(), known));
      }
    }
  }

  const toml::table* section(const toml::table& root, std::string_view key) const {
    const toml::node* node = root.get(key);
    if (node != nullptr && !node->is_table()) refuse(*node, "write this as a [", key, "] table");
    return node != nullptr ? node->as_table() : nullptr;
  }

  std::string string(const toml::node& node, std::string_view key) const {
    std::string value(node.is_string() ? trimmed(node.as_string()->get()) : "");
    if (value.empty()) refuse(node, '"', key, "\" takes a string that is not empty");
    if (value.find('\0') != std::string::npos) refuse(node, '"', key, "\" holds a zero byte");
    return value;
  }

  std::string string(const toml::table& table, std::string_view key) const {
    return table.contains(key) ? string(*table.get(key), key) : "";
  }

  Names strings(const toml::table& table, std::string_view key) const {
    Names values;
    if (const toml::node* node = table.get(key)) {
      if (!node->is_array()) refuse(*node, '"', key, R"(" takes a list, such as ["a", "b"])");
      for (const toml::node& item : *node->as_array()) values.push_back(string(item, key));
    }
    return values;
  }

  // One, or a list of at least one.
  Names patterns(const toml::table& table, std::string_view key) const {
    const toml::node* node = table.get(key);
    if (node == nullptr) return {};
    if (!node->is_array()) return {string(*node, key)};
    if (node->as_array()->empty())
      refuse(*node, '"', key, "\" is an empty list, which nothing would match");
    return strings(table, key);
  }

  std::vector<Mention> mentions(const toml::table& table, std::string_view key,
                                const Names& all) const {
    std::vector<Mention> found;
    for (const std::string& name : all) found.push_back({name, where(*table.get(key))});
    return found;
  }

  std::optional<bool> flag(const toml::table& table, std::string_view key) const {
    const toml::node* node = table.get(key);
    if (node == nullptr) return std::nullopt;
    if (!node->is_boolean()) refuse(*node, '"', key, "\" must be true or false");
    return node->as_boolean()->get();
  }

  // A plugin or device need not be there, so a name that none could have would go unnoticed.
  std::string name_in(const toml::table& table, std::string_view key, std::string_view name) const {
    const auto is_stray = [](unsigned char c) { return c <= ' ' || c > '~' || c == ','; };
    if (std::ranges::any_of(name, is_stray) || name.ends_with(".so")) {
      refuse(*table.get(key), '"', name, "\" in \"", key,
             "\" is not a name: a name is ASCII, and has no space, comma or \".so\"");
    }
    return lowercase(name);
  }

  Names names(const toml::table& table, std::string_view key) const {
    Names all = strings(table, key);
    for (std::string& name : all) name = name_in(table, key, name);
    return all;
  }

  std::optional<int64_t> integer(const toml::table& table, std::string_view key, int64_t least,
                                 int64_t most) const {
    const toml::node* node = table.get(key);
    if (node == nullptr) return std::nullopt;
    const std::optional<int64_t> value = node->value_exact<int64_t>();
    if (!value || *value < least || *value > most) {
      refuse(*node, '"', key, "\" takes an integer from ", least,
             most == INT64_MAX ? " up" : text(" to ", most));
    }
    return value;
  }

  // The index of the value among `choices`.
  std::optional<size_t> choice(const toml::table& table, std::string_view key,
                               const Names& choices) const {
    if (!table.contains(key)) return std::nullopt;
    const std::string value = string(table, key);
    const auto found = std::ranges::find(choices, lowercase(value));
    if (found == choices.end()) {
      refuse(*table.get(key), '"', value, "\" is not a value of \"", key, '"',
             suggestion(value, choices));
    }
    return found - choices.begin();
  }

  // The choices are in the order of the enumeration.
  template <class Enumeration>
  void choose(const toml::table& table, std::string_view key, const Names& choices,
              Enumeration& chosen) const {
    if (const auto index = choice(table, key, choices)) chosen = static_cast<Enumeration>(*index);
  }

  std::string layout(const toml::table& table, std::string_view key) const {
    std::string tag = string(table, key);
    try {
      if (!tag.empty()) Layout::parse(tag, 0);
    } catch (const Error& error) {
      refuse(*table.get(key), error.what());
    }
    return tag;
  }

  // [32, 512, -1] or "32x512x*".
  Shape shape(const toml::node& node) const {
    Shape extents;
    bool valid = node.is_array() || node.is_string();
    if (const toml::array* items = node.as_array()) {
      for (const toml::node& item : *items) {
        extents.push_back(item.value_exact<int64_t>().value_or(INT64_MIN));
      }
    } else if (valid) {
      const std::string spelled = lowercase(string(node, "shape")) + 'x';
      for (size_t at = 0; at < spelled.size(); at = spelled.find('x', at) + 1) {
        const std::string part(trimmed(spelled.substr(at, spelled.find('x', at) - at)));
        const char* end = part.data() + part.size();
        const auto parsed = std::from_chars(part.data(), end, extents.emplace_back(OD_UNKNOWN));
        valid = valid && (part == "*" || (parsed.ec == std::errc() && parsed.ptr == end));
      }
    }
    if (!valid ||
        std::ranges::any_of(extents, [](int64_t extent) { return extent < OD_UNKNOWN; })) {
      refuse(node, R"("shape" takes [32, 512, -1] or "32x512x*", where -1 and * match any extent)");
    }
    return extents;
  }

  void read_plugins(const toml::table& table) {
    check_keys(table, "in [plugins]", {"paths", "disable", "require", "options"});
    std::vector<Mention> paths = mentions(table, "paths", strings(table, "paths"));
    for (Mention& path : paths) {
      if (folder_.empty() && fs::path(path.name).is_relative()) {
        refuse(*table.get("paths"), '"', path.name,
               "\" must be absolute in a policy that has no file");
      }
      path.name = (folder_ / path.name).lexically_normal();
    }
    policy_.paths.insert(policy_.paths.begin(), paths.begin(), paths.end());
    if (table.contains("disable")) policy_.disable = names(table, "disable");
    if (table.contains("require"))
      policy_.require = mentions(table, "require", names(table, "require"));
    const toml::node* all = table.get("options");
    if (all == nullptr) return;
    const char* advice = "write a plugin's options as a [plugins.options.NAME] table";
    if (!all->is_table()) refuse(*all, advice);
    for (const auto& [plugin, keys] : *all->as_table()) {
      if (!keys.is_table()) refuse(keys, advice);
      PluginOptions& options = policy_.options[name_in(table, "options", plugin.str())];
      for (const auto& [key, node] : *keys.as_table()) {
        const std::string name(key.str());
        if (name.empty() || name.find('\0') != std::string::npos) refuse(key, "this is not a key");
        std::erase_if(options, [&](const PluginOption& old) { return old.value.key() == name; });
        options.push_back({named(name, option_value(node, name)), where(node), folder_});
      }
    }
  }

  Value option_value(const toml::node& node, std::string_view key) const {
    if (node.is_boolean()) return node.as_boolean()->get();
    if (node.is_integer()) return node.as_integer()->get();
    if (node.is_floating_point()) return node.as_floating_point()->get();
    if (node.is_string()) return node.as_string()->get().empty() ? "" : string(node, key);
    const auto is_number = [](const toml::node& item) { return item.is_number(); };
    const toml::array* items = node.as_array();
    if (items == nullptr || !std::all_of(items->begin(), items->end(), is_number))
      refuse(node, '"', key, "\" takes a flag, a number, a string or a list of numbers");
    Shape integers;
    std::vector<double> reals;
    for (const toml::node& item : *items) {
      if (item.is_integer()) integers.push_back(item.as_integer()->get());
      reals.push_back(item.is_integer() ? static_cast<double>(integers.back())
                                        : item.as_floating_point()->get());
    }
    return integers.size() == reals.size() ? Value(integers) : Value(reals);
  }

  void read_dispatch(const toml::table& table) {
    check_keys(table, "in [dispatch]",
               {"prefer", "avoid", "fallback", "reorder", "pool", "threads"});
    if (table.contains("prefer")) {
      policy_.prefer = names(table, "prefer");
      policy_.prefer_where = where(*table.get("prefer"));
    }
    if (table.contains("avoid")) policy_.avoid = mentions(table, "avoid", strings(table, "avoid"));
    for (Mention& pattern : policy_.avoid) {
      const size_t slash = pattern.name.find('/');
      const std::string_view whole = pattern.name;
      pattern.name = text(lowercase(trimmed(whole.substr(0, slash))), '/',
                          slash != std::string::npos ? trimmed(whole.substr(slash + 1)) : "*");
    }
    choose(table, "fallback", {"allow", "warn", "error"}, policy_.fallback);
    choose(table, "reorder", {"allow", "warn", "error"}, policy_.reorder);
    if (table.contains("pool")) {
      policy_.pool = lowercase(string(table, "pool"));
      policy_.pool_where = where(*table.get("pool"));
    }
    policy_.threads =
        static_cast<int>(integer(table, "threads", 1, kMaxThreads).value_or(policy_.threads));
  }

  void read_memory(const toml::table& table) {
    if (policy_.sources.size() > 1)
      refuse(table, "[memory] is the whole runtime's, so a block's policy cannot set it");
    check_keys(table, "in [memory]", {"cache_megabytes", "limit_megabytes"});
    if (const auto megabytes = integer(table, "limit_megabytes", 1, INT32_MAX)) {
      policy_.limit_bytes = *megabytes << 20U;
    }
    if (const auto megabytes = integer(table, "cache_megabytes", 0, INT32_MAX)) {
      policy_.cache_bytes = *megabytes << 20U;
    }
  }

  void read_precision(const toml::table& table) {
    check_keys(table, "in [precision]", {"weights", "compute"});
    choose(table, "weights", {"exact", "bfloat16", "int8", "int4"}, policy_.weights);
    choose(table, "compute", {"float32", "bfloat16", "int8"}, policy_.compute);
  }

  void read_planner(const toml::table& table) {
    check_keys(table, "in [planner]", {"disable", "replay"});
    policy_.replay = flag(table, "replay").value_or(policy_.replay);
    if (table.contains("disable")) policy_.disabled_passes.reset();
    const Names passes(kPassNames.begin(), kPassNames.end());
    for (const std::string& name : names(table, "disable")) {
      const auto found = std::ranges::find(passes, name);
      if (found == passes.end()) {
        refuse(*table.get("disable"), "unknown pass \"", name, '"', suggestion(name, passes));
      }
      policy_.disabled_passes.set(found - passes.begin());
    }
  }

  void read_rule(const toml::table& table) {
    check_keys(table, "in [[rule]]",
               {"op", "model", "block", "label", "dtype", "layout", "device", "shape",
                "min_elements", "backend", "kernel", "use_layout", "optional"});
    Rule& rule = policy_.rules.emplace_back();
    rule.where = where(table);
    rule.ops = patterns(table, "op");
    rule.models = patterns(table, "model");
    rule.blocks = patterns(table, "block");
    rule.labels = patterns(table, "label");
    if (table.contains("op")) rule.op_where = where(*table.get("op"));
    Names dtypes;
    for (const NamedDType& entry : kDTypes) dtypes.emplace_back(entry.name);
    if (const auto index = choice(table, "dtype", dtypes)) rule.dtype = kDTypes[*index].dtype;
    rule.layout = layout(table, "layout");
    rule.device = name_in(table, "device", string(table, "device"));
    if (table.contains("shape")) rule.shape = shape(*table.get("shape"));
    rule.min_elements = integer(table, "min_elements", 0, INT64_MAX).value_or(0);
    rule.backend = name_in(table, "backend", string(table, "backend"));
    rule.kernel = string(table, "kernel");
    rule.use_layout = layout(table, "use_layout");
    rule.is_optional = flag(table, "optional").value_or(false);
    if (rule.backend.empty()) refuse(table, "this rule needs a \"backend\"");
  }

  std::string name_;
  fs::path folder_;
  Policy policy_;
};

std::string contents_of(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string contents;
  for (std::array<char, 4096> part{}; file && contents.size() <= kMaxPolicyBytes;) {
    file.read(part.data(), part.size());
    contents.append(part.data(), file.gcount());
  }
  if (!file.is_open() || file.bad()) {
    const int cause = errno;
    fail(cause == ENOENT ? OD_NOT_FOUND : OD_BAD_FILE, "cannot read the policy ", path, ": ",
         std::generic_category().message(cause));
  }
  return contents;
}

}  // namespace

PolicySource PolicySource::of(const char* file, const char* text) {
  if (file != nullptr && text != nullptr)
    fail(OD_INVALID_ARGUMENT, "give a policy's file or its text, not both");
  if (file == nullptr) return {.contents = text != nullptr ? text : ""};
  std::string contents = contents_of(file);
  return {file, fs::absolute(file).parent_path(), std::move(contents)};
}

Policy read_policy(const PolicySource& source, Policy base) {
  return Reader(source, std::move(base)).read(source.contents);
}

}  // namespace opdock::registry
