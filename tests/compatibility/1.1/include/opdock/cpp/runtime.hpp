// Runtimes, and the contexts that hosts make from them.
#pragma once

#include <functional>

#include "opdock/cpp/value.hpp"

namespace opdock {

// See od_runtime_options. Empty strings are left out.
struct RuntimeOptions {
  std::string policy_file{};
  std::string policy_text{};
  uint32_t flags = 0;
  const od_thread_pool* pool = nullptr;
  void (*warn)(void* state, const char* message) = nullptr;
  void* warn_state = nullptr;
  std::string plugin_path{};
};

// A shared handle: copies are the same runtime.
class Runtime
    : public detail::Handle<od_runtime, &od_api::runtime_retain, &od_api::runtime_release> {
 public:
  explicit Runtime(const RuntimeOptions& options = {}, const od_api* table = od_get_api())
      : Handle(table, nullptr) {
    auto raw = sized<od_runtime_options>();
    raw.flags = options.flags;
    raw.policy_file = options.policy_file.empty() ? nullptr : options.policy_file.c_str();
    raw.policy_text = options.policy_text.empty() ? nullptr : options.policy_text.c_str();
    raw.pool = options.pool;
    raw.warn = options.warn;
    raw.warn_state = options.warn_state;
    raw.plugin_path = options.plugin_path.c_str();
    check(table, table->runtime_create(&raw, slot()));
  }

  void configure(const std::string& policy_file) const {
    check(api(), api()->runtime_configure(get(), policy_file.c_str(), nullptr));
  }
  void configure_text(const std::string& policy_text) const {
    check(api(), api()->runtime_configure(get(), nullptr, policy_text.c_str()));
  }
  void set_threads(int threads) const { check(api(), api()->runtime_set_threads(get(), threads)); }
  void load_plugin(const std::string& path) const {
    check(api(), api()->runtime_load_plugin(get(), path.c_str()));
  }
  void add_plugin(const od_plugin_def& plugin) const {
    check(api(), api()->runtime_add_plugin(get(), &plugin));
  }
  void trim() const { api()->runtime_trim(get()); }

  // See od_runtime_report.
  Value report(const char* topic) const {
    return Value::made_by(
        api(), [&](od_value* report) { return api()->runtime_report(get(), topic, report); });
  }
  Value counters() const { return report("counters"); }
  int64_t counter(std::string_view name) const { return counters()[name].integer(); }
};

// A new context, which is this thread's current one until it is destroyed, on the same thread.
class Context : public ContextScope {
 public:
  explicit Context(const Runtime& runtime) : ContextScope(runtime.api(), create(runtime)) {}
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() { api()->context_release(get()); }

 private:
  static od_context* create(const Runtime& runtime) {
    od_context* context = nullptr;
    check(runtime.api(), runtime.api()->context_create(runtime.get(), &context));
    return context;
  }
};

// Runs `work`, and returns the dispatch record of each operator that it called.
inline std::vector<Value> explain(const std::function<void()>& work) {
  struct Recorder {
    const ContextScope& context = ContextScope::current();
    std::vector<Value> records;
    std::exception_ptr failure;
    ~Recorder() { context.api()->context_observe(context.get(), nullptr, nullptr); }
  } recorder;
  const auto record = [](void* state, const od_value* value) {
    auto& self = *static_cast<Recorder*>(state);
    try {
      self.records.emplace_back(self.context.api(), *value);
    } catch (...) {
      self.failure = std::current_exception();
    }
  };
  recorder.context.api()->context_observe(recorder.context.get(), record, &recorder);
  work();
  if (recorder.failure) std::rethrow_exception(recorder.failure);
  return std::move(recorder.records);
}

// Runs `work`, and reports where its time went; see od_context_finish_profile.
inline Value profile(const std::function<void()>& work, const std::string& trace_path = "") {
  const ContextScope& context = ContextScope::current();
  const od_api* api = context.api();
  check(api, api->context_start_profile(context.get()));
  try {
    work();
    const char* path = trace_path.empty() ? nullptr : trace_path.c_str();
    return Value::made_by(api, [&](od_value* report) {
      return api->context_finish_profile(context.get(), path, report);
    });
  } catch (...) {
    // The profile may have ended already, and saying so would hide the first error.
    od_value unread{};
    api->error_release(api->context_finish_profile(context.get(), nullptr, &unread));
    api->value_clear(&unread);
    throw;
  }
}

}  // namespace opdock
