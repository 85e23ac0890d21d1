// opdock policy check, and opdock policy schema
#include "cli/commands.hpp"
#include "cli/words.hpp"

namespace opdock::cli {
namespace {

// A piece of JSON Schema.
Value typed(const char* type, const std::string& description, std::vector<Value> more = {}) {
  more.insert(more.begin(), {named("type", type), named("description", description)});
  return Value::map(std::move(more));
}

Value of_type(const char* type) { return Value::map({named("type", type)}); }

Value table(const std::string& description, std::vector<Value> keys) {
  return typed(
      "object", description,
      {named("properties", Value::map(std::move(keys))), named("additionalProperties", false)});
}

Value one_of(const std::vector<Value>& choices) {
  return Value::map({named("type", "string"), named("enum", Value::list(choices))});
}

Value choice(const char* description, const std::vector<Value>& choices) {
  return typed("string", description, {named("enum", Value::list(choices))});
}

Value list_of(const char* description, const Value& item = of_type("string")) {
  return typed("array", description, {named("items", item)});
}

Value integer(const char* description, int64_t least, std::optional<int64_t> most = {}) {
  Value schema = typed("integer", description, {named("minimum", least)});
  if (most) schema.push_back(named("maximum", *most));
  return schema;
}

Value string_or(const char* description, const Value& other) {
  return Value::map(
      {named("description", description), named("anyOf", Value::list({of_type("string"), other}))});
}

Value patterns(const char* description) {
  return string_or(description, Value::map({named("type", "array"), named("minItems", 1),
                                            named("items", of_type("string"))}));
}

// The keys of the plugins that are here. Any others may be on another machine.
Value options_schema(const Value& plugins) {
  Value known = Value::map();
  for (const Value& plugin : plugins.items()) {
    if (plugin["status"].string() != "loaded") continue;
    std::vector<Value> keys;
    for (const Value& option : plugin["options"].items()) {
      const std::string& kind = option["kind"].string();
      const char* scalar = kind == "flag"              ? "boolean"
                           : kind.starts_with("int")   ? "integer"
                           : kind.starts_with("float") ? "number"
                                                       : "string";
      const std::string& summary = option["summary"].string();
      keys.push_back(named(option["name"].string(), kind.ends_with('s')
                                                        ? list_of(summary.c_str(), of_type(scalar))
                                                        : typed(scalar, summary)));
    }
    known.push_back(named(plugin["name"].string(), table(plugin["summary"].string(), keys)));
  }
  return typed("object", "Each plugin's own keys",
               {named("properties", known), named("additionalProperties", of_type("object"))});
}

Value rule_schema() {
  std::vector<Value> dtypes;
  dtypes.reserve(std::size(kDTypes));
  for (const NamedDType& entry : kDTypes) dtypes.emplace_back(entry.name);
  Value rule = table(
      "The first rule whose matchers all hold decides a call",
      {named("op", patterns("Operators; * stands for any characters")),
       named("model", patterns("Model files, or the types of outermost blocks")),
       named("block", patterns("Blocks, by any part of their path")),
       named("label", patterns("Labels, such as the names of ONNX nodes")),
       named("dtype", choice("Of the first operand", dtypes)),
       named("layout", typed("string", "Of the first operand, such as nChw8c or plain")),
       named("device", typed("string", "Of the first operand, such as cpu or cuda:1")),
       named("shape", string_or("Of the first operand; -1 and * match any extent",
                                list_of("Its extents", integer("An extent", -1)))),
       named("min_elements", integer("Of the first operand", 0)),
       named("backend", typed("string", "The plugin that is to run the call")),
       named("kernel", typed("string", "One of that backend's kernels")),
       named("use_layout", typed("string", "The layout that the first operand is given")),
       named("optional", typed("boolean", "If the backend declines, go on as without the rule"))});
  rule.push_back(named("required", Value::list({"backend"})));
  return rule;
}

}  // namespace

// What is wrong on any machine has failed already, when the runtime was made.
Value policy_check_report(const Runtime& runtime, const Arguments& arguments) {
  const Value problems = runtime.report("policy")["problems"];
  const auto is_foreseen = [](const Value& problem) { return problem["foreseen"].flag(); };
  return Value::map({named("policy", arguments.policy), named("problems", problems),
                     named("passed", std::ranges::all_of(problems.items(), is_foreseen))});
}

void print_policy_check(const Value& report) {
  for (const Value& problem : report["problems"].items())
    print_line(text(problem["foreseen"].flag() ? "note: " : "", problem["message"].string()));
  print_line(text(report["policy"].string(), report["passed"].flag() ? " can" : " CANNOT",
                  " do what it says on this machine"));
}

Value policy_schema_report(const Runtime& runtime, const Arguments& /*arguments*/) {
  const std::vector<Value> permissions{"allow", "warn", "error"};
  const Value passes = runtime.report("policy")["passes"];
  Value schema = table(
      "Which plugins Opdock loads, and which kernels it runs",
      {named("plugins",
             table("Which plugins load",
                   {named("paths", list_of("Folders or files of plugins, relative to this file")),
                    named("disable", list_of("Plugins to leave out")),
                    named("require", list_of("Plugins that must load")),
                    named("options", options_schema(runtime.report("plugins")))})),
       named("dispatch",
             table("How kernels are chosen",
                   {named("prefer", list_of("Backends, in strict order")),
                    named("avoid", list_of("Kernels that must not run, as BACKEND/KERNEL")),
                    named("fallback", choice("For calls that only a fallback takes", permissions)),
                    named("reorder", choice("For copies into another layout", permissions)),
                    named("pool", typed("string", "The plugin whose thread pool is used")),
                    named("threads", integer("How many a kernel may use", 1, 1024))})),
       named("planner",
             table("How hybridized blocks are planned",
                   {named("disable", list_of("Passes to leave out", one_of(passes.items()))),
                    named("replay", typed("boolean", "Lets a device record planned calls"))})),
       named("precision", table("What may be rounded",
                                {named("weights", choice("How far weights are narrowed",
                                                         {"exact", "bfloat16", "int8", "int4"})),
                                 named("compute", choice("How far products round their inputs",
                                                         {"float32", "bfloat16", "int8"}))})),
       named("memory",
             table("Limits, in MiB",
                   {named("limit_megabytes", integer("What tensors may hold", 1, INT32_MAX)),
                    named("cache_megabytes", integer("Freed memory to keep", 0, INT32_MAX))})),
       named("rule", list_of("Rules, in order", rule_schema()))});
  schema.push_back(named("$schema", "http://json-schema.org/draft-07/schema#"));
  schema.push_back(named("title", "Opdock policy"));
  return schema;
}

}  // namespace opdock::cli
