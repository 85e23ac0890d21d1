// The C functions of runtimes and contexts.
#include "core/api/boundary.hpp"
#include "core/eager/host_data.hpp"
#include "core/memory/values.hpp"
#include "core/reports/profiler.hpp"
#include "core/reports/report.hpp"
#include "os/os.hpp"

using namespace opdock::core;

od_error* od_runtime_create(const od_runtime_options* options, od_runtime** runtime) {
  return guarded([&] {
    od_runtime*& slot = result_slot(runtime);
    slot =
        make_ref<Runtime>(options != nullptr ? opdock::registry::read_sized(options, "the options")
                                             : od_runtime_options{})
            .detach();
  });
}

void od_runtime_retain(od_runtime* runtime) {
  if (runtime != nullptr) intrusive_ptr_add_ref(static_cast<Runtime*>(runtime));
}

void od_runtime_release(od_runtime* runtime) {
  if (runtime != nullptr) intrusive_ptr_release(static_cast<Runtime*>(runtime));
}

od_error* od_runtime_configure(od_runtime* runtime, const char* policy_file,
                               const char* policy_text) {
  return guarded([&] { unwrap(runtime).configure(policy_file, policy_text); });
}

od_error* od_runtime_set_threads(od_runtime* runtime, int32_t threads) {
  return guarded([&] { unwrap(runtime).set_threads(threads); });
}

od_error* od_runtime_load_plugin(od_runtime* runtime, const char* path) {
  return guarded([&] { unwrap(runtime).load_plugin(given(path, "the path")); });
}

od_error* od_runtime_add_plugin(od_runtime* runtime, const od_plugin_def* plugin) {
  return guarded([&] { unwrap(runtime).add_plugin(plugin); });
}

od_error* od_runtime_report(od_runtime* runtime, const char* topic, od_value* report) {
  return guarded([&] {
    od_value& slot = result_slot(report);
    slot = to_owned(opdock::core::report(unwrap(runtime), given(topic, "the topic")));
  });
}

od_error* od_runtime_operator(od_runtime* runtime, const char* name, const od_operator** op) {
  return guarded([&] { result_slot(op) = &unwrap(runtime).op(given(name, "the name")); });
}

od_error* od_runtime_device(od_runtime* runtime, const char* name, const od_device** device) {
  return guarded([&] {
    result_slot(device) = &unwrap(runtime).dispatcher()->catalog().device(given(name, "the name"));
  });
}

od_error* od_runtime_extension(od_runtime* runtime, const char* name, uint32_t version,
                               const void** table) {
  return guarded([&] {
    const auto dispatcher = unwrap(runtime).dispatcher();
    result_slot(table) = dispatcher->catalog().extension(given(name, "the name"), version).table;
  });
}

void od_runtime_trim(od_runtime* runtime) {
  if (auto* own = static_cast<Runtime*>(runtime)) {
    own->dispatcher()->forget_selections();
    own->allocator().trim();
    opdock::os::trim_heap();  // what those freed may lie below memory that is in use
  }
}

od_error* od_context_create(od_runtime* runtime, od_context** context) {
  return guarded([&] {
    od_context*& slot = result_slot(context);
    slot = std::make_unique<Context>(unwrap(runtime)).release();
  });
}

void od_context_release(od_context* context) {
  std::default_delete<Context>()(static_cast<Context*>(context));
}

od_runtime* od_context_runtime(od_context* context) {
  return context != nullptr ? &static_cast<Context*>(context)->runtime() : nullptr;
}

od_error* od_context_set_queue(od_context* context, const od_device* device, void* native_queue) {
  return guarded(
      [&] { unwrap(context).set_queue(own_device(unwrap(context), device), native_queue); });
}

od_error* od_context_queue(od_context* context, const od_device* device, void** native_queue) {
  return guarded([&] {
    void*& slot = result_slot(native_queue);
    const Device& own = own_device(unwrap(context), device);
    if (!own.has_queues() || own.driver->queue_native == nullptr)
      opdock::fail(OD_UNSUPPORTED, "device ", own.name, " has no queues that a host could use");
    slot = own.driver->queue_native(own.driver->state, unwrap(context).queue(own).raw());
  });
}

od_error* od_context_wait(od_context* context) {
  return guarded([&] { unwrap(context).wait(); });
}

void od_context_seed(od_context* context, uint64_t seed) {
  if (auto* own = static_cast<Context*>(context)) {
    own->random_seed = seed;
    own->random_counter = 0;
  }
}

uint64_t od_context_random(od_context* context) {
  auto* own = static_cast<Context*>(context);
  if (own == nullptr) return 0;
  using opdock::registry::mix;
  return mix(mix(mix(0, own->random_seed), ++own->random_counter), own->random_seed);
}

void od_context_set_training(od_context* context, int32_t training) {
  if (context != nullptr) static_cast<Context*>(context)->training = training != 0;
}

int32_t od_context_training(const od_context* context) {
  return context != nullptr && static_cast<const Context*>(context)->training ? 1 : 0;
}

int32_t od_context_is_tracing(const od_context* context) {
  return context != nullptr && static_cast<const Context*>(context)->trace != nullptr ? 1 : 0;
}

void od_context_cancel_when(od_context* context, int32_t (*is_cancelled)(void* state),
                            void* state) {
  if (auto* own = static_cast<Context*>(context)) {
    own->is_cancelled = is_cancelled;
    own->cancel_state = state;
  }
}

void od_context_on_long_work(od_context* context, void (*notice)(void* state), void* state) {
  if (auto* own = static_cast<Context*>(context)) {
    own->long_work_notice = notice;
    own->long_work_state = state;
  }
}

void od_context_observe(od_context* context, void (*observer)(void* state, const od_value* record),
                        void* state) {
  if (auto* own = static_cast<Context*>(context)) {
    own->observer = observer;
    own->observer_state = state;
  }
}

const char* od_context_swap_label(od_context* context, const char* label) {
  return context != nullptr ? std::exchange(static_cast<Context*>(context)->label, label) : nullptr;
}

od_error* od_context_start_profile(od_context* context) {
  return guarded([&] {
    Context& own = unwrap(context);
    if (own.profiler) opdock::fail(OD_INVALID_ARGUMENT, "the context is being profiled already");
    own.wait();
    own.profiler = std::make_shared<Profiler>();
  });
}

od_error* od_context_finish_profile(od_context* context, const char* trace_path, od_value* report) {
  return guarded([&] {
    od_value& slot = result_slot(report);
    Context& own = unwrap(context);
    if (!own.profiler) opdock::fail(OD_INVALID_ARGUMENT, "the context is not being profiled");
    if (trace_path != nullptr) own.profiler->write_trace(trace_path);
    slot = to_owned(own.profiler->report());
    own.profiler.reset();
  });
}
