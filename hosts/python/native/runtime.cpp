#include "native/runtime.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "native/bytes.hpp"
#include "native/values.hpp"

namespace opdock::python {
namespace {

// The first policy is the runtime's from the start, so a plugin that it disables is never opened.
void configure(const nb::bytes& path, const std::string& text) {
  const RuntimeOptions options{.policy_file = path.c_str(), .policy_text = text};
  const bool is_first = !has_runtime() && (path.size() > 0 || !text.empty());
  const Runtime& own = runtime(is_first ? options : RuntimeOptions());
  in_runtime([&] {
    if (is_first) return;
    options.policy_file.empty() ? own.configure_text(text) : own.configure(options.policy_file);
  });
}

// This thread's dispatch records, while it is observed.
thread_local std::vector<Value> records;

void observe(bool active) {
  const auto record = [](void* /*state*/, const od_value* value) {
    od_error_release(guard(od_get_api(), [&] { records.emplace_back(od_get_api(), *value); }));
  };
  od_context_observe(Thread::current().get(), active ? +record : nullptr, nullptr);
}

nb::object describe_file(const nb::bytes& path) {
  Thread& thread = Thread::current();
  OwnedValue report;
  thread.check(od_model_describe(thread.get(), path.c_str(), &report));
  return to_python(report);
}

nb::object finish_profile(const std::optional<nb::bytes>& trace) {
  Thread& thread = Thread::current();
  OwnedValue report;
  thread.check(od_context_finish_profile(thread.get(), trace ? trace->c_str() : nullptr, &report));
  return to_python(report);
}

void save_tensors(const nb::bytes& path, const nb::dict& map) {
  Thread& thread = Thread::current();
  Lent lent(Lent::Arrays::kBorrow);
  lent.add(map);
  thread.check(od_tensors_save(thread.get(), path.c_str(), lent.data()));
}

nb::object load_tensors(const nb::bytes& path) {
  Thread& thread = Thread::current();
  OwnedValue map;
  thread.check(od_tensors_load(thread.get(), path.c_str(), &map));
  return to_python(map);
}

nb::bytes save_tensors_to_bytes(const nb::dict& map) {
  Lent lent(Lent::Arrays::kBorrow);
  lent.add(map);
  const Value all(od_get_api(), *lent.data());
  const std::vector<std::byte> file = in_runtime([&] { return opdock::save_tensors(all); });
  return nb::bytes(file.data(), file.size());
}

nb::object load_tensors_from_bytes(const FileInMemory& file) {
  return to_python(in_runtime([&] { return opdock::load_tensors(bytes_of(file)); }));
}

}  // namespace

void add_runtime(nb::module_& module) {
  module.def("configure", configure);
  module.def("has_runtime", has_runtime);
  module.def("set_threads", [](int count) { in_runtime([&] { runtime().set_threads(count); }); });
  module.def("load_plugin", [](const nb::bytes& path) {
    Thread::current().check(od_runtime_load_plugin(runtime().get(), path.c_str()));
  });
  module.def("report", [](const char* topic) {
    return to_python(in_runtime([&] { return runtime().report(topic); }));
  });
  module.def("trim", [] { runtime().trim(); });
  module.def("seed", [](uint64_t seed) { Thread::current().seed_all(seed); });
  module.def("wait", [] { in_runtime([] { Thread::current().wait(); }); });
  module.def("is_training", [] { return Thread::current().training(); });
  module.def("set_training", [](bool training) { Thread::current().set_training(training); });
  module.def("observe", observe);
  module.def("take_records", [] { return to_python(Value::list(std::exchange(records, {}))); });
  module.def("describe_model", describe_file);
  module.def("start_profile", [] {
    Thread& thread = Thread::current();
    thread.check(od_context_start_profile(thread.get()));
  });
  module.def("finish_profile", finish_profile, nb::arg().none());
  module.def("save_tensors", save_tensors);
  module.def("load_tensors", load_tensors);
  module.def("save_tensors_to_bytes", save_tensors_to_bytes);
  module.def("load_tensors_from_bytes", load_tensors_from_bytes);
  module.def("wait_for_threads", Thread::wait_for_others);
}

}  // namespace opdock::python
