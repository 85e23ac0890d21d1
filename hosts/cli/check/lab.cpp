#include "cli/check/lab.hpp"

#include <dlfcn.h>
#include <toml++/toml.h>

#include <barrier>
#include <charconv>
#include <filesystem>
#include <latch>
#include <sstream>
#include <thread>

#include "cli/check/probes.hpp"

namespace opdock::cli::checker {
namespace {

Runtime empty_runtime() {
  // The policies here are the checker's own, so their warnings are of no use.
  return Runtime({.flags = OD_RUNTIME_NO_ENVIRONMENT | OD_RUNTIME_NO_BUNDLED_PLUGINS,
                  .warn = [](void* /*state*/, const char* /*message*/) {}});
}

// A runtime loads it first, since that says best what is wrong with a file.
Value describe(const std::string& path) {
  const Runtime runtime = empty_runtime();
  runtime.load_plugin(path);
  return runtime.report("plugins").items().back();
}

const od_plugin_def& definition_in(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW);
  if (library == nullptr) fail(OD_BAD_FILE, "cannot open ", path, ": ", dlerror());
  return *reinterpret_cast<const od_plugin_def* (*)()>(dlsym(library, "opdock_plugin"))();
}

bool has(const Value& plugin, const char* things) { return !plugin[things].items().empty(); }

// Whether `plugin` has a kernel whose `key` is among the `things` of `other`.
bool builds_on(const Value& plugin, const char* key, const Value& other, const char* things) {
  return std::ranges::any_of(plugin["kernels"].items(), [&](const Value& kernel) {
    return std::ranges::count(other[things].items(), kernel[key].string(), &Value::string) > 0;
  });
}

template <class Number>
bool read_number(std::string_view words, Number& number) {
  const auto [end, error] = std::from_chars(words.begin(), words.end(), number);
  return error == std::errc() && end == words.end();
}

// A flag, a number, integers as in "3x3", or else a string.
Value value_of(std::string_view words) {
  if (words == "true" || words == "false") return words == "true";
  if (int64_t integer = 0; read_number(words, integer)) return integer;
  if (double real = 0; read_number(words, real)) return real;
  Shape integers;
  for (size_t at = 0, end = 0; at <= words.size(); at = end + 1) {
    end = std::min(words.find('x', at), words.size());
    if (!read_number(words.substr(at, end - at), integers.emplace_back())) return words;
  }
  return integers;
}

void check_settings(const Options& options, const Value& plugin) {
  for (const std::string& setting : options.settings) {
    const size_t colon = setting.find(':');
    const auto owns = [&](const char* things) {
      return std::ranges::count(plugin[things].items(), setting.substr(0, colon), &Value::string) >
             0;
    };
    const bool is_option = setting.substr(0, colon) == plugin["name"].string();
    if (colon > setting.find('=') || (!is_option && !owns("block_types") && !owns("operators"))) {
      fail(OD_INVALID_ARGUMENT, "--set ", setting, " must start with ", plugin["name"].string(),
           " or one of its block types or operators, and a colon");
    }
  }
}

std::string table_of_options(const Lab& lab) {
  toml::table keys;
  for (const Value& setting : lab.settings_of(lab.name())) {
    const std::string& key = setting.key();
    const auto is_path = [&](const Value& option) {
      return option["name"].string() == key && option["path"].flag();
    };
    if (setting.kind() == OD_FLAG) keys.insert(key, setting.flag());
    if (setting.kind() == OD_INT) keys.insert(key, setting.integer());
    if (setting.kind() == OD_FLOAT) keys.insert(key, setting.real());
    if (setting.kind() == OD_INTS) {
      toml::array list;
      list.insert(list.end(), setting.ints().begin(), setting.ints().end());
      keys.insert(key, std::move(list));
    }
    if (setting.kind() != OD_STRING) continue;
    keys.insert(key, std::ranges::any_of(lab.plugin["options"].items(), is_path)
                         ? std::filesystem::absolute(setting.string()).string()
                         : setting.string());
  }
  std::ostringstream out;
  out << "[plugins.options." << lab.name() << "]\n" << keys << '\n';
  return out.str();
}

// Of the plugins that the user's policy finds, other backends are left out: a failure must be the
// plugin's own.
Lab set_up(const Options& options, Runner& runner) {
  const Runtime usual({.policy_file = options.policy});
  Lab lab{options,
          runner,
          Spy::get(),
          describe(options.plugin),
          empty_runtime(),
          empty_runtime(),
          std::max(2, static_cast<int>(usual.report("machine")["threads"].integer()))};
  check_settings(options, lab.plugin);
  lab.option_table = table_of_options(lab);
  for (const Runtime* runtime : {&lab.subject, &lab.oracle})
    runtime->configure_text(lab.option_table);
  bool has_reference = false;
  const Value others = usual.report("plugins");
  for (const Value& other : others.items()) {
    if (other["status"].string() != "loaded") continue;
    const std::string& path = other["path"].string();
    const bool is_reference = other["name"].string() == "reference";
    if (is_reference) lab.oracle.load_plugin(path);
    has_reference = has_reference || is_reference;
    if (other["name"].string() == lab.name()) continue;
    const bool is_base = builds_on(lab.plugin, "op", other, "operators");
    const bool is_library = !has(other, "kernels") && !has(other, "pools") &&
                            !has(other, "fusers") && other["partitions"].is_none();
    if (!is_reference && (is_base || is_library)) lab.oracle.load_plugin(path);
    if (is_reference || is_base || is_library || builds_on(lab.plugin, "space", other, "spaces") ||
        (has(other, "pools") && !has(lab.plugin, "pools"))) {
      lab.subject.load_plugin(path);
    }
  }
  if (!has_reference) {
    fail(OD_NOT_FOUND, "check needs the reference plugin, which is not loaded; see opdock plugins");
  }
  const od_plugin_def& definition = definition_in(lab.plugin["path"].string());
  lab.subject.add_plugin(lab.spy.whole(definition));
  if (has(lab.plugin, "operators") || has(lab.plugin, "block_types")) {
    lab.oracle.add_plugin(lab.spy.without_backend(definition));
  }
  if (const std::string unseen = install_probes(); !unseen.empty()) runner.note(unseen);
  for (const std::string things : {"formats", "extensions"}) {
    if (has(lab.plugin, things.c_str())) runner.note("its " + things + " are not checked");
  }
  return lab;
}

}  // namespace

std::vector<Value> Lab::settings_of(const std::string& owner) const {
  std::vector<Value> found;
  for (std::string_view setting : options.settings) {
    if (!setting.starts_with(owner + ':')) continue;
    setting.remove_prefix(owner.size() + 1);
    const size_t equals = setting.find('=');
    found.push_back(
        named(std::string(setting.substr(0, equals)), value_of(setting.substr(equals + 1))));
  }
  return found;
}

std::vector<std::string> Lab::devices_of(const std::string& space) const {
  std::vector<std::string> found;
  const Value devices = subject.report("devices");
  for (const Value& device : devices.items()) {
    const std::string& full = device.string();
    if (full.substr(0, full.find(':')) == space) found.push_back(full);
  }
  return found;
}

bool Lab::excuses(const std::string& group, const Array& got, const Array& expected,
                  Tolerance tolerance) const {
  if (!plugin["loose_numerics"].flag() || difference(got, expected, tolerance).empty())
    return false;
  runner.note(group + ": it departs from the rule for NaN and long sums, as the plugin declares");
  return true;
}

void Lab::arm(const Orders& orders, int thread_count, bool is_only_choice) const {
  std::string policy =
      text("# Unlike any before it: ", ++policies, '\n', option_table, "[dispatch]\nprefer = ['",
           name(), "']\nthreads = ", thread_count, '\n');
  if (is_only_choice && orders.kernel != nullptr) {
    policy += text("[[rule]]\nop = '", orders.kernel->op, "'\nbackend = '", name(),
                   "'\nkernel = '''", orders.kernel->name, "'''\n");
  }
  subject.configure_text(policy);
  spy.give(orders);
}

Marks Lab::for_each_offer(Orders orders, int thread_count, bool is_only_choice,
                          const std::function<void()>& attempt) const {
  Marks marks;
  for (int offers = 1; orders.offer < offers; ++orders.offer) {
    arm(orders, thread_count, is_only_choice);
    std::string failure;
    try {
      const Context context(subject);
      attempt();
      context.wait();
    } catch (const Error& error) {
      if (error.code() != OD_UNSUPPORTED || spy.sightings().runs > 0) failure = error.what();
    }
    Sightings seen = spy.sightings();
    offers = seen.offers;
    if (!seen.breach.empty()) failure = seen.breach;
    if (!failure.empty()) {
      fail(OD_FAILED, failure,
           offers > 1 ? text(" [offer ", orders.offer + 1, " of ", offers, ']') : "");
    }
    marks.merge(seen.marks);
  }
  return marks;
}

void Lab::race(const std::function<std::function<void()>(int caller)>& work_of) const {
  constexpr int kRounds = 6;
  std::barrier together(kCallers);
  in_parallel(kCallers, [&](int caller) {
    try {
      const Context context(subject);
      const std::function<void()> work = work_of(caller);
      for (int round = 0; round < kRounds; ++round) {
        together.arrive_and_wait();
        work();
      }
    } catch (...) {
      together.arrive_and_drop();
      throw;
    }
  });
}

void in_parallel(int count, const std::function<void(int)>& body) {
  std::vector<std::exception_ptr> failures(count);
  std::latch start(count);
  std::vector<std::thread> threads;
  threads.reserve(count);
  for (int i = 0; i < count; ++i) {
    threads.emplace_back([&, i] {
      start.arrive_and_wait();
      try {
        body(i);
      } catch (...) {
        failures[i] = std::current_exception();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

void demand_equal(const Array& got, const Array& expected, Tolerance tolerance,
                  const std::string& what) {
  const std::string wrong = difference(got, expected, tolerance);
  if (!wrong.empty()) fail(OD_FAILED, what, ": ", wrong);
}

void check_plugin(const Options& options, Runner& runner) {
  // Idle workers that spin would take the cores from the oracle.
  setenv("OMP_WAIT_POLICY", "passive", 0);
  std::unique_ptr<Lab> lab;
  runner.run_always("load", [&] { lab = std::make_unique<Lab>(set_up(options, runner)); });
  for (const auto suite : {check_pools, check_spaces, check_operators, check_gradients,
                           check_fusions, check_partitions, check_block_types}) {
    suite(*lab);
  }
  runner.run_always("unload", [&] { lab.reset(); });
}

}  // namespace opdock::cli::checker
