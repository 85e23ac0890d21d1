#include "registry/plugin.hpp"

#include <set>

#include "opdock/world.h"
#include "registry/limits.hpp"
#include "registry/spelling.hpp"

namespace opdock::registry {
namespace {

constexpr uint32_t kOperatorFlags = OD_OP_VIEW | OD_OP_MOVES_DATA | OD_OP_EFFECTS | OD_OP_RANDOM |
                                    OD_OP_ELEMENTWISE | OD_OP_NO_GRADIENT | OD_OP_TRACES_SIZES;

bool is_simple_name(std::string_view name) {
  return !name.empty() &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-") == std::string_view::npos;
}

template <class... Parts>
void demand(bool condition, const Parts&... parts) {
  if (!condition) fail(OD_BAD_FILE, parts...);
}

// Names without one are kept for what later versions make standard.
void demand_namespace(const char* kind, const char* name, const std::string& plugin) {
  demand(std::strchr(name, '.') != nullptr, kind, " \"", name, "\" needs a namespace, as in \"",
         plugin, '.', name, '"');
}

template <class... Callbacks>
bool all_set(Callbacks... callbacks) {
  return ((callbacks != nullptr) && ...);
}

}  // namespace

od_plugin_def Plugin::read_definition(const od_plugin_def* foreign) {
  const od_plugin_def definition = read_sized(foreign, "the plugin's definition");
  demand(definition.abi_version != 0, "it does not say which ABI version it was built for");
  const uint32_t needed =
      definition.min_abi_version != 0 ? definition.min_abi_version : definition.abi_version;
  demand(needed <= OD_ABI_VERSION, "it needs ABI version ", needed,
         ", but this runtime has version ", OD_ABI_VERSION);
  check_flags(definition.flags, OD_PLUGIN_FALLBACK | OD_PLUGIN_LOOSE_NUMERICS,
              "the plugin's definition");
  demand(is_simple_name(or_empty(definition.name)), "its name \"", or_empty(definition.name),
         "\" must be lowercase letters, digits, '_' and '-'");
  demand(all_set(definition.create), "it has no create function");
  return definition;
}

Plugin::Plugin(const od_api* api, const od_plugin_def& definition, const Device& cpu,
               const Plugin* standard, PluginOptions given_options)
    : name(definition.name),
      summary(or_empty(definition.summary)),
      options(std::move(given_options)),
      api_(api),
      cpu_(cpu),
      flags_(definition.flags),
      standard_(standard) {
  void* instance = nullptr;
  if (od_error* error = definition.create(definition.state, api, this, &instance)) {
    rethrow(api, error, "it failed to start");
  }
  if (definition.destroy != nullptr) instance_.reset(instance, definition.destroy);
  throw_mistake();
  std::vector<std::string> claimed = claims();
  std::ranges::sort(claimed);
  if (const auto twice = std::ranges::adjacent_find(claimed); twice != claimed.end()) {
    fail(OD_BAD_FILE, "it registers ", *twice, " twice");
  }
  // A kernel's full name has its plugin's in it, so no other plugin could repeat it.
  std::set<std::array<std::string_view, 3>> seen;
  for (const Kernel& kernel : kernels) {
    if (!seen.insert({kernel.op, kernel.name, kernel.space}).second) {
      fail(OD_BAD_FILE, "it registers kernel \"", name, '/', kernel.name, "\" for ", kernel.op,
           " on ", kernel.space, " twice");
    }
  }
}

const char* Plugin::keep_name(const char* foreign, const char* what) {
  demand(foreign != nullptr && *foreign != '\0', what, " has no name");
  return keep(foreign);
}

void Plugin::add(const od_operator_def* foreign) {
  Operator& op = operators.emplace_back();
  static_cast<od_operator_def&>(op) = read_sized(foreign, "an operator's definition");
  op.name = keep_name(op.name, "an operator");
  check_flags(op.flags, kOperatorFlags, op.name);
  op.summary = keep(or_empty(op.summary));
  op.version = std::max(op.version, 1U);
  op.standard = standard_ != nullptr ? standard_ : this;
  if (standard_ != nullptr) demand_namespace("operator", op.name, name);
  demand(all_set(op.infer), "operator \"", op.name, "\" has no shape rule");
  demand(op.min_inputs >= (op.has_flag(OD_OP_VIEW) ? 1 : 0) && op.min_inputs <= op.max_inputs,
         "operator \"", op.name, "\" has a wrong range of inputs");
  op.defaults.reserve(given(op.attributes, op.attribute_count, "the attributes").size());
  for (int i = 0; i < op.attribute_count; ++i) add_attribute(op, op.attributes[i]);
  op.attributes = nullptr;
  const auto saves = given(op.saves, op.save_count, "what the gradient saves");
  op.saved_operands.assign(saves.begin(), saves.end());
  if (saves.empty()) op.saved_operands = {op.gradient != nullptr ? UINT64_MAX : 0};
  op.saves = nullptr;
}

void Plugin::add_attribute(Operator& op, const od_attribute_def* foreign) {
  od_attribute_def attribute = read_sized(foreign, "an attribute's definition");
  attribute.name = keep_name(attribute.name, "an attribute");
  check_flags(attribute.flags, OD_ATTRIBUTE_REQUIRED, attribute.name);
  const od_value fallback = attribute.fallback != nullptr ? *attribute.fallback : od_value{};
  demand(attribute.kind >= OD_FLAG && attribute.kind <= OD_FLOATS &&
             (fallback.kind == OD_NONE || fallback.kind == attribute.kind),
         "attribute \"", attribute.name, "\" of \"", op.name, "\" or its default has a wrong kind");
  if (fallback.kind == OD_STRING) given(fallback.as.string, "an attribute's default");
  if (fallback.kind == OD_INTS) given(fallback.as.integers, fallback.count, "a default's integers");
  if (fallback.kind == OD_FLOATS) given(fallback.as.reals, fallback.count, "a default's floats");
  od_value& kept =
      op.defaults.emplace_back(*LentValues(defaults_.emplace_back(api_, fallback)).data());
  kept.key = attribute.name;
  attribute.fallback = &kept;
  op.schema.push_back(attribute);
}

void Plugin::add(const od_kernel_def* foreign) {
  Kernel kernel{read_sized(foreign, "a kernel's definition"), this};
  kernel.op = keep_name(kernel.op, "a kernel's operator");
  kernel.name = keep_name(kernel.name, "a kernel");
  kernel.space = kernel.space != nullptr ? keep(kernel.space) : cpu_.space;
  kernel.schema_version = std::max(kernel.schema_version, 1U);
  demand(all_set(kernel.query, kernel.run), "kernel \"", kernel.name, "\" for \"", kernel.op,
         "\" lacks query or run");
  kernels.push_back(kernel);
}

void Plugin::add(const od_space_def* foreign) {
  od_space_def& space = spaces.emplace_back(read_sized(foreign, "a space's definition"));
  space.name = keep_name(space.name, "a space");
  check_flags(space.flags, OD_DEVICE_HOST | OD_DEVICE_SHARED, space.name);
  demand(space.name != std::string_view(cpu_.space) && std::strchr(space.name, ':') == nullptr &&
             space.name == lowercase(space.name) &&
             (standard_ == nullptr || !std::string_view(space.name).starts_with("cpu_")),
         "a space cannot be named \"", space.name, '"');
  demand(standard_ == nullptr || (space.flags & OD_DEVICE_SHARED) == 0, "space \"", space.name,
         "\" cannot have OD_DEVICE_SHARED");
  demand(space.device_count >= 0 && space.device_count <= kMaxDevices, "space \"", space.name,
         "\" has ", space.device_count, " devices, but may have from 0 to ", kMaxDevices);
  const bool host = (space.flags & OD_DEVICE_HOST) != 0;
  const bool queues = all_set(space.queue_destroy, space.queue_wait, space.event_record,
                              space.event_happened, space.event_wait, space.event_destroy);
  demand(all_set(space.allocate, space.deallocate) && all_set(space.pin) == all_set(space.unpin) &&
             (host || all_set(space.upload, space.download)) &&
             queues == all_set(space.queue_create),
         "space \"", space.name, "\" lacks a callback");
  for (int64_t index = 0; index < space.device_count; ++index) {
    devices.emplace_back(space, index, cpu_);
  }
}

void Plugin::add(const od_thread_pool* foreign) {
  od_thread_pool& pool = pools.emplace_back(read_sized(foreign, "a thread pool"));
  pool.name = keep_name(pool.name, "a thread pool");
  demand(all_set(pool.parallel_for), "thread pool \"", pool.name, "\" has no parallel_for");
  demand(pool.default_threads >= 0, "thread pool \"", pool.name, "\" has negative default_threads");
}

void Plugin::add(const od_block_type_def* foreign) {
  od_block_type_def& type = block_types.emplace_back(read_sized(foreign, "a block type"));
  type.name = keep_name(type.name, "a block type");
  demand_namespace("block type", type.name, name);
  demand(all_set(type.make), "block type \"", type.name, "\" has no make function");
}

void Plugin::add(const od_format_def* foreign) {
  od_format_def& format = formats.emplace_back(read_sized(foreign, "a format"));
  format.name = keep_name(format.name, "a format");
  format.extension = keep(lowercase(or_empty(format.extension)));
  demand(all_set(format.load) && format.extension[0] == '.', "format \"", format.name,
         "\" needs a load function, and an extension that starts with a dot");
}

void Plugin::add(const od_fuser_def* foreign) {
  od_fuser_def& fuser = fusers.emplace_back(read_sized(foreign, "a fuser"));
  fuser.name = keep_name(fuser.name, "a fuser");
  check_flags(fuser.flags, OD_FUSER_ANY_SIZE, fuser.name);
  demand(all_set(fuser.claim), "fuser \"", fuser.name, "\" has no claim function");
}

Partitioner& Plugin::add(const od_partitioner_def* foreign) {
  demand(!partitioner, "it registers two partitioners");
  Partitioner& own = partitioner.emplace(Partitioner{read_sized(foreign, "a partitioner"), this});
  check_flags(own.flags, OD_PARTITIONER_ANY_SIZE, "the partitioner");
  demand(all_set(own.claim, own.compile, own.run), "its partitioner lacks claim, compile or run");
  demand(own.cache == nullptr || all_set(own.save), "its partitioner has a cache, but no save");
  if (own.layout != nullptr) Layout::parse(own.layout, 0);
  own.version = keep(or_empty(own.version));
  own.device = own.device != nullptr ? keep(own.device) : cpu_.name;
  own.layout = keep(own.layout != nullptr ? own.layout : "plain");
  if (own.cache != nullptr) own.cache = keep(own.cache);

  own.op.name = keep(name + ".partition");
  own.op.is_partition = true;
  own.op.version = 1;
  own.op.max_inputs = OD_VARIADIC;
  own.op.state = &own;
  const od_attribute_def id{sizeof id, OD_ATTRIBUTE_REQUIRED, "id", OD_INT, 1, nullptr};
  const od_attribute_def cost{sizeof cost, OD_ATTRIBUTE_REQUIRED, "cost_ns", OD_FLOAT, 1, nullptr};
  own.op.defaults.reserve(2);
  add_attribute(own.op, &id);
  add_attribute(own.op, &cost);
  own.kernel.plugin = this;
  own.kernel.schema_version = 1;
  own.kernel.op = own.op.name;
  own.kernel.name = "partition";
  own.kernel.space = cpu_.space;
  own.kernel.state = &own;
  return own;
}

void Plugin::add(Extension extension) {
  extension.name = keep_name(extension.name, "an extension");
  if (extension.name != std::string_view(OD_WORLD_EXTENSION)) {
    demand_namespace("extension", extension.name, name);
  }
  demand(extension.table != nullptr, "extension \"", extension.name, "\" has no table");
  extensions.push_back(extension);
}

std::vector<std::string> Plugin::claims() const {
  std::vector<std::string> claimed;
  const auto claim = [&](const auto& things, const char* what) {
    for (const auto& thing : things) claimed.push_back(text(what, " \"", thing.name, '"'));
  };
  claim(operators, "operator");
  if (partitioner) claim(std::span(&partitioner->op, 1), "operator");
  claim(spaces, "space");
  claim(block_types, "block type");
  claim(formats, "format");
  claim(extensions, "extension");
  return claimed;
}

}  // namespace opdock::registry
