#include "registry/dispatcher.hpp"

#include "registry/limits.hpp"
#include "registry/machine.hpp"
#include "registry/selector.hpp"

namespace opdock::registry {
namespace {

// Null if there is none.
const od_thread_pool* pool_under(const Policy& policy, const Catalog& catalog) {
  if (policy.pool.empty()) return catalog.pool();
  const Plugin* plugin = catalog.find_plugin(policy.pool);
  if (plugin == nullptr || plugin->pools.empty()) {
    fail(OD_NOT_FOUND, policy.pool_where, ": the plugin \"", policy.pool, "\" ",
         plugin == nullptr ? catalog.why_absent(policy.pool) : "has no thread pool");
  }
  return &plugin->pools.front();
}

}  // namespace

Dispatcher::Dispatcher(Policy policy, Catalog catalog, Surroundings surroundings)
    : policy_(std::move(policy)),
      catalog_(std::move(catalog)),
      surroundings_(std::move(surroundings)) {
  const od_thread_pool* pool =
      surroundings_.host_pool != nullptr ? surroundings_.host_pool : pool_under(policy_, catalog_);
  pool_ = pool != nullptr ? *pool : serial_pool();
  const int asked = surroundings_.threads != 0 ? surroundings_.threads : policy_.threads;
  const int threads = asked != 0 && pool != nullptr ? asked : pool_.default_threads;
  machine_ = describe_machine(pool_, std::clamp(threads, 1, kMaxThreads));

  problems_ = check_policy(policy_, catalog_);
  if (asked > 1 && pool == nullptr) {
    problems_.push_back(
        {text(asked, " threads were asked for, but no plugin supplies a thread pool",
              catalog_.skipped_plugins()),
         false});
  }
}

Rules Dispatcher::rules_for(std::string_view op, ScopeId scope) const {
  Rules rules = policy_.rules_for(op, scope);
  const auto is_idle = [&](const Rule* rule) {
    const Plugin* plugin = catalog_.find_plugin(rule->backend);
    const bool partitions = plugin != nullptr && plugin->partitioner;
    if (partitions && rule->kernel == plugin->partitioner->kernel.name) return true;
    return (rule->is_optional || partitions) &&
           std::ranges::count(catalog_.kernels(op), plugin, &Kernel::plugin) == 0;
  };
  std::erase_if(rules, is_idle);
  return rules;
}

std::shared_ptr<Dispatcher> Dispatcher::on_one_thread(bool wants_real_time) const {
  Surroundings serial = surroundings_;
  serial.threads = 1;
  serial.wants_real_time = wants_real_time;
  return std::make_shared<Dispatcher>(policy_, catalog_, std::move(serial));
}

SelectionRef Dispatcher::select(const Call& call) {
  if (SelectionRef cached = cache_.find(call)) return cached;
  if (!call.op->is_partition && catalog_.find_op(call.op->name) != call.op) {
    fail(OD_NOT_FOUND, call.op->name, ": its plugin is disabled, or it is another runtime's");
  }
  surroundings_.misses->fetch_add(1, std::memory_order_relaxed);
  SelectionRef made = make_selection(*this, call);
  cache_.insert(made);
  return made;
}

void Dispatcher::permit_reorder(const Operator& op, const Descriptor& operand,
                                std::string_view why) {
  if (policy_.reorder == Permission::kAllow) return;
  const std::string message = text(op.name, ": ", operand.summary(), " needs a reorder ", why);
  if (policy_.reorder == Permission::kError) {
    fail(OD_UNSUPPORTED, message, ", and the policy has reorder = \"error\"");
  }
  warn_once(text("reorder ", op.name), message);
}

void Dispatcher::warn_once(const std::string& topic, const std::string& message) {
  {
    const std::lock_guard lock(warned_mutex_);
    if (!warned_.insert(topic).second) return;
  }
  surroundings_.warn(message);
}

}  // namespace opdock::registry
