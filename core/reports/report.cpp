#include "core/reports/report.hpp"

#include <set>

#include "core/runtime/world.hpp"
#include "registry/spelling.hpp"

namespace opdock::core {
namespace {

using registry::Catalog;
using registry::Plugin;

template <class Things, class Describe>
Value list_of(const Things& things, const Describe& describe) {
  Value list = Value::list();
  for (const auto& thing : things) list.push_back(describe(thing));
  return list;
}

Value strings(const auto& strings) {
  return list_of(strings, [](const std::string& string) { return string; });
}

constexpr std::array kKinds{"none", "flag", "int", "float", "string", "ints", "floats"};

Value describe_option(const registry::DeclaredOptions::Key& key) {
  return Value::map({named("name", key.name), named("summary", key.summary),
                     named("kind", kKinds.at(key.kind)), named("path", key.is_path)});
}

Value describe_problem(const registry::Problem& problem) {
  return Value::map({named("message", problem.message), named("foreseen", problem.is_foreseen)});
}

Value describe_plugin(const registry::Listing& listing) {
  const Plugin* plugin = listing.plugin;
  const bool loaded = plugin != nullptr;
  const auto names = [&](auto things) {
    return loaded ? list_of(plugin->*things, [](const auto& thing) { return thing.name; })
                  : Value::list();
  };
  const auto describe_kernel = [](const registry::Kernel& kernel) {
    return Value::map(
        {named("op", kernel.op), named("name", kernel.name), named("space", kernel.space)});
  };
  return Value::map({
      named("name", listing.name),
      named("path", listing.path),
      named("status", loaded             ? "loaded"
                      : listing.disabled ? "disabled"
                                         : "skipped"),
      named("reason", listing.reason),
      named("summary", loaded ? plugin->summary : ""),
      named("fallback", loaded && plugin->is_fallback()),
      named("loose_numerics", loaded && plugin->has_loose_numerics()),
      named("notes", loaded ? strings(plugin->notes) : Value::list()),
      named("kernels", loaded ? list_of(plugin->kernels, describe_kernel) : Value::list()),
      named("operators", names(&Plugin::operators)),
      named("spaces", names(&Plugin::spaces)),
      named("pools", names(&Plugin::pools)),
      named("block_types", names(&Plugin::block_types)),
      named("formats", names(&Plugin::formats)),
      named("fusers", names(&Plugin::fusers)),
      named("partitions",
            loaded && plugin->partitioner ? Value(plugin->partitioner->device) : Value()),
      named("options", loaded ? list_of(plugin->options.keys(), describe_option) : Value::list()),
      named("extensions", names(&Plugin::extensions)),
  });
}

Value describe_attribute(const od_attribute_def& attribute) {
  return Value::map({named("name", attribute.name), named("kind", kKinds.at(attribute.kind)),
                     named("required", (attribute.flags & OD_ATTRIBUTE_REQUIRED) != 0),
                     named("default", Value(od_get_api(), *attribute.fallback))});
}

// Where an operator's gradient comes from.
const char* gradient_source(const Operator& op) {
  if (op.has_flag(OD_OP_NO_GRADIENT)) return "constant";
  if (op.gradient != nullptr) return "rule";
  return op.decompose != nullptr ? "decomposition" : "missing";
}

Value describe_operator(const Catalog& catalog, const Operator& op) {
  std::set<std::string> backends;
  for (const registry::Kernel* kernel : catalog.kernels(op.name))
    backends.insert(kernel->plugin->name);
  return Value::map({named("name", op.name), named("summary", op.summary),
                     named("version", op.version), named("min_inputs", op.min_inputs),
                     named("max_inputs", op.max_inputs),
                     named("attributes", list_of(op.schema, describe_attribute)),
                     named("decomposes", op.decompose != nullptr),
                     named("gradient", gradient_source(op)), named("backends", strings(backends))});
}

Value describe_machine(const od_machine& machine) {
  return Value::map({named("threads", machine.threads), named("pool", machine.pool),
                     named("vector_bytes", machine.vector_bytes),
                     named("l1_bytes", machine.l1_bytes), named("l2_bytes", machine.l2_bytes),
                     named("l3_bytes", machine.l3_bytes),
                     named("flops_per_ns", machine.flops_per_ns),
                     named("cache_bytes_per_ns", machine.cache_bytes_per_ns),
                     named("memory_bytes_per_ns", machine.memory_bytes_per_ns),
                     named("fork_ns", machine.fork_ns)});
}

Value describe_counters(Runtime& runtime, const Catalog& catalog) {
  Value map = Value::map();
  const auto add = [&](std::string name, int64_t value) {
    map.push_back(named(std::move(name), value));
  };
  const Counters& counters = runtime.counters();
  add("reorders", counters.reorders);
  add("reorder_bytes", counters.reorder_bytes);
  add("packs", counters.packs);
  add("transfers", counters.transfers);
  add("bytes_copied", counters.bytes_copied);
  add("appends", counters.appends);
  add("fallbacks", counters.fallbacks);
  add("dispatches", counters.dispatches);
  add("traces", counters.traces);
  add("templates", counters.templates);
  add("bindings", counters.bindings);
  add("replays", counters.replays);
  add("partitions_compiled", counters.partitions_compiled);
  add("partitions_restored", counters.partitions_restored);
  add("allocations", counters.allocations);
  add("bytes_in_use", counters.bytes_in_use);
  add("peak_bytes", counters.peak_bytes);
  add("bytes_cached", runtime.allocator().cached_bytes());
  for (const Plugin* plugin : catalog.plugins()) {
    if (plugin->is_backend()) add("calls." + plugin->name, plugin->calls);
  }
  return map;
}

}  // namespace

Value report(Runtime& runtime, std::string_view topic) {
  const std::shared_ptr<Dispatcher> dispatcher = runtime.dispatcher();
  const Catalog& catalog = dispatcher->catalog();
  if (topic == "counters") return describe_counters(runtime, catalog);
  if (topic == "machine") return describe_machine(dispatcher->machine());
  if (topic == "plugins") return list_of(catalog.listings(), describe_plugin);
  if (topic == "policy")
    return Value::map({named("problems", list_of(dispatcher->problems(), describe_problem)),
                       named("passes", strings(registry::kPassNames))});
  if (topic == "devices") {
    return list_of(catalog.devices(), [](const Device* device) { return device->name; });
  }
  if (topic == "operators") {
    return list_of(catalog.op_names(), [&](const std::string& name) {
      return describe_operator(catalog, catalog.op(name));
    });
  }
  if (topic == "world") {
    const World world = world_of(catalog);
    return Value::map({named("rank", world.rank), named("size", world.size)});
  }
  const std::vector<std::string> topics{"plugins", "operators", "devices", "machine",
                                        "world",   "policy",    "counters"};
  fail(OD_NOT_FOUND, "there is no report on \"", topic, '"', registry::suggestion(topic, topics));
}

}  // namespace opdock::core
