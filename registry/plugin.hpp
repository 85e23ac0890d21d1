// A plugin's instance in one runtime, with checked copies of all that it registered.
#pragma once

#include <atomic>
#include <deque>

#include "opdock/cpp/value.hpp"
#include "registry/device.hpp"
#include "registry/foreign.hpp"
#include "registry/plugin_options.hpp"

struct od_operator {};
struct od_registrar {};

namespace opdock::registry {

class Plugin;

struct Operator : od_operator, od_operator_def {
  // Each `fallback` points at the entry of `defaults`, which has the attribute's name as its key.
  std::vector<od_attribute_def> schema;
  std::vector<od_value> defaults;
  std::vector<uint64_t> saved_operands;  // the copy of `saves`; never empty
  const Plugin* standard = nullptr;      // whose shape rules it may reuse
  bool is_partition = false;             // then only plans call it, and no catalog lists it

  uint64_t saves_for(size_t input) const {
    return saved_operands[std::min(input, saved_operands.size() - 1)];
  }
  bool has_flag(uint32_t flag) const { return (flags & flag) != 0; }
  bool is_weight(size_t input) const { return input < 64 && (weights >> input & 1U) != 0; }
};

struct Kernel : od_kernel_def {
  const Plugin* plugin;
};

// To the dispatcher and the plans, a partition is a call of `op`. The core supplies the callbacks
// of that and of its one kernel.
struct Partitioner : od_partitioner_def {
  const Plugin* plugin = nullptr;
  Operator op{};
  Kernel kernel{};
  std::shared_ptr<void> partitions{};  // the core's table of those that are alive
};

struct Extension {
  const char* name;
  uint32_t version;
  const void* table;
};

// It is immutable once constructed, but for its counter.
class Plugin : public od_registrar, public Collector {
 public:
  // Throws the reason if `definition` cannot be used with this runtime. `standard` is null for that
  // plugin itself, which alone may define operators whose names have no dot.
  Plugin(const od_api* api, const od_plugin_def& definition, const Device& cpu,
         const Plugin* standard, PluginOptions given_options = {});

  // A copy of `foreign` whose version and name have been checked.
  static od_plugin_def read_definition(const od_plugin_def* foreign);

  void add(const od_operator_def* foreign);
  void add(const od_kernel_def* foreign);
  void add(const od_space_def* foreign);
  void add(const od_thread_pool* foreign);
  void add(const od_block_type_def* foreign);
  void add(const od_format_def* foreign);
  void add(const od_fuser_def* foreign);
  Partitioner& add(const od_partitioner_def* foreign);
  void add(Extension extension);

  bool is_fallback() const { return (flags_ & OD_PLUGIN_FALLBACK) != 0; }
  bool has_loose_numerics() const { return (flags_ & OD_PLUGIN_LOOSE_NUMERICS) != 0; }
  bool is_backend() const { return !kernels.empty() || partitioner.has_value(); }
  bool owns_layout(std::string_view opaque) const {
    return opaque.substr(0, opaque.find('.')) == name;
  }
  // Each thing that no second plugin may define, as in `operator "acme.gelu"`.
  std::vector<std::string> claims() const;

  const std::string name;
  const std::string summary;
  DeclaredOptions options;
  std::vector<std::string> notes;
  std::deque<Operator> operators;
  std::deque<Kernel> kernels;
  std::deque<od_space_def> spaces;
  std::deque<Device> devices;
  std::deque<od_thread_pool> pools;
  std::deque<od_block_type_def> block_types;
  std::deque<od_format_def> formats;
  std::deque<od_fuser_def> fusers;
  std::optional<Partitioner> partitioner;
  std::deque<Extension> extensions;
  mutable std::atomic<int64_t> calls{0};

 private:
  const char* keep(std::string string) { return strings_.emplace_back(std::move(string)).c_str(); }
  const char* keep_name(const char* foreign, const char* what);
  void add_attribute(Operator& op, const od_attribute_def* foreign);

  const od_api* api_;
  const Device& cpu_;
  uint32_t flags_;
  const Plugin* standard_;
  std::deque<std::string> strings_;
  std::deque<Value> defaults_;
  std::shared_ptr<void> instance_;
};

}  // namespace opdock::registry
