#include "core/runtime/runtime.hpp"

#include <cstdio>

#include "core/ops/standard.hpp"
#include "os/os.hpp"
#include "registry/library.hpp"
#include "registry/limits.hpp"

namespace opdock::core {
namespace {

const char* environment(const od_runtime_options& options, const char* name) {
  return (options.flags & OD_RUNTIME_NO_ENVIRONMENT) != 0 ? nullptr : os::environment(name);
}

bool wants_bundled_plugins(const od_runtime_options& options) {
  return (options.flags & OD_RUNTIME_NO_BUNDLED_PLUGINS) == 0;
}

std::vector<std::string> plugin_folders(const od_runtime_options& options) {
  std::vector<std::string> folders =
      registry::split_search_path(registry::or_empty(environment(options, "OPDOCK_PLUGIN_PATH")));
  for (std::string& folder : registry::split_search_path(registry::or_empty(options.plugin_path)))
    folders.push_back(std::move(folder));
  if (wants_bundled_plugins(options) && !os::is_embedded()) {
    folders.push_back(registry::bundled_plugin_folder());
  }
  return folders;
}

void warn_on_stderr(void* /*state*/, const char* message) {
  static_cast<void>(std::fprintf(stderr, "opdock: warning: %s\n", message));
}

}  // namespace

Runtime::Runtime(const od_runtime_options& options)
    : options_(options),
      loader_(od_get_api(), standard_operators(), plugin_folders(options),
              wants_bundled_plugins(options) ? registry::linked_plugins() : registry::Entries()),
      standard_(loader_.standard(), loader_.cpu()),
      ops_{&standard_.op("broadcast_to"), &standard_.op("cast"),
           &standard_.op("concat"),       &standard_.op("copy"),
           &standard_.op("index"),        &standard_.op("index_update"),
           &standard_.op("slice"),        &standard_.op("slice_update")} {
  registry::check_flags(options.flags, OD_RUNTIME_NO_ENVIRONMENT | OD_RUNTIME_NO_BUNDLED_PLUGINS,
                        "the options");
  if (options_.warn == nullptr) options_.warn = warn_on_stderr;
  if (options.pool != nullptr) {
    host_pool_ = registry::read_sized(options.pool, "the thread pool");
    given(host_pool_->parallel_for, "the thread pool's parallel_for");
    if (host_pool_->default_threads < 0)
      fail(OD_INVALID_ARGUMENT, "the thread pool's default_threads is negative");
    host_pool_name_ = host_pool_->name != nullptr ? host_pool_->name : "host";
    host_pool_->name = host_pool_name_.c_str();
  }
  const bool has_policy = options.policy_file != nullptr || options.policy_text != nullptr;
  configure(has_policy ? options.policy_file : environment(options, "OPDOCK_POLICY"),
            options.policy_text);
}

// Cached buffers go back to the plugins that gave them, which the heap outlives.
Runtime::~Runtime() { allocator().trim(); }

void Runtime::configure(const char* policy_file, const char* policy_text) {
  const registry::Policy policy =
      registry::read_policy(registry::PolicySource::of(policy_file, policy_text));
  const std::lock_guard lock(configuring_);
  install(policy, threads_, nullptr);
}

void Runtime::set_threads(int threads) {
  if (threads < 0 || threads > registry::kMaxThreads) {
    fail(OD_INVALID_ARGUMENT, "the thread count is ", threads, ", but must be from 0 to ",
         registry::kMaxThreads);
  }
  const std::lock_guard lock(configuring_);
  const auto current = dispatcher();
  install(current->policy(), threads, current.get());
}

void Runtime::load_plugin(const std::string& path) {
  extend([&](const Dispatcher& now) { loader_.add_file(path, now.policy(), now.catalog()); });
}

void Runtime::add_plugin(const od_plugin_def* definition) {
  extend([&](const Dispatcher& now) {
    loader_.add_built_in(definition, now.policy(), now.catalog());
  });
}

void Runtime::extend(const std::function<void(const Dispatcher& current)>& add) {
  const std::lock_guard lock(configuring_);
  const auto current = dispatcher();
  const size_t count = loader_.added_count();
  try {
    add(*current);
    install(current->policy(), threads_, current.get());
  } catch (...) {
    loader_.keep_added(count);
    throw;
  }
}

std::shared_ptr<Dispatcher> Runtime::amend(const Dispatcher& base,
                                           const registry::PolicySource& source) {
  const registry::Policy policy = registry::read_policy(source, base.policy());
  const std::lock_guard lock(configuring_);
  // The block's own thread count is the more particular wish.
  auto amended = dispatcher_under(policy, policy.threads != base.policy().threads ? 0 : threads_);
  warn_of_problems(*amended, &base);
  return amended;
}

std::shared_ptr<Dispatcher> Runtime::dispatcher_under(const registry::Policy& policy, int threads) {
  const auto warn = [this](const std::string& message) {
    options_.warn(options_.warn_state, message.c_str());
  };
  return std::make_shared<Dispatcher>(
      policy, loader_.catalog(policy),
      Dispatcher::Surroundings{od_get_api(), host_pool_ ? &*host_pool_ : nullptr, threads, warn,
                               &counters().dispatches});
}

void Runtime::warn_of_problems(const Dispatcher& fresh, const Dispatcher* known) const {
  for (const registry::Problem& problem : fresh.problems()) {
    if (known == nullptr || std::ranges::count(known->problems(), problem) == 0)
      fresh.warn(problem.message);
  }
}

void Runtime::install(const registry::Policy& policy, int threads, const Dispatcher* known) {
  std::shared_ptr<Dispatcher> next = dispatcher_under(policy, threads);
  warn_of_problems(*next, known);
  const auto current = dispatcher();
  threads_ = threads;
  if (current && current->policy().sources == policy.sources &&
      current->machine().threads == next->machine().threads &&
      current->catalog().listings() == next->catalog().listings()) {
    return;
  }
  allocator().set_limit(policy.cache_bytes);
  set_memory_limit(policy.limit_bytes);
  const std::lock_guard lock(dispatcher_mutex_);
  dispatcher_.swap(next);
  epoch_.fetch_add(1, std::memory_order_release);
}

std::shared_ptr<Dispatcher> Runtime::dispatcher() const {
  const std::lock_guard lock(dispatcher_mutex_);
  return dispatcher_;
}

const Operator& Runtime::op(std::string_view name) const {
  const Operator* standard = standard_.find_op(name);
  return standard != nullptr ? *standard : dispatcher()->catalog().op(name);
}

}  // namespace opdock::core
