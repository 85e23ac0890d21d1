// Writing a plugin:
//
//   void add_all(opdock::Registrar& registrar) { registrar.add_kernel<Relu>("relu", "loop"); }
//   OPDOCK_PLUGIN(add_all, "acme", "Acme's kernels")
#pragma once

#include <tuple>

#include "opdock/cpp/kernel.hpp"

namespace opdock {

struct KernelOptions {
  std::string op;
  std::string name;
  std::string space = "cpu";
  uint32_t schema_version = 1;
};

namespace detail {
using Instance = std::vector<std::shared_ptr<void>>;
}

class Registrar {
 public:
  Registrar(const od_api* api, od_registrar* raw, detail::Instance& instance)
      : api_(api), raw_(raw), instance_(instance) {}

  const od_api* api() const { return api_; }
  od_registrar* get() const { return raw_; }

  // Makes an object that lives as long as the plugin does in this runtime.
  template <class T, class... Arguments>
  T& keep(Arguments&&... arguments) {
    auto object = std::make_shared<T>(std::forward<Arguments>(arguments)...);
    instance_.push_back(object);
    return *object;
  }

  void add_note(const std::string& note) { api_->register_note(raw_, note.c_str()); }

  // These declare a key of [plugins.options.PLUGIN], and give what the policy has for it.
  template <class T>
  requires std::is_arithmetic_v<T> T option(const char* name, const char* summary, T fallback) {
    constexpr od_kind kKind = std::is_same_v<T, bool> ? OD_FLAG
                              : std::is_integral_v<T> ? OD_INT
                                                      : OD_FLOAT;
    const od_value* value = find_option(name, summary, kKind, 0);
    if (value == nullptr) return fallback;
    return kKind == OD_FLOAT ? static_cast<T>(value->as.real) : static_cast<T>(value->as.integer);
  }
  std::string option(const char* name, const char* summary, std::string_view fallback) {
    const od_value* value = find_option(name, summary, OD_STRING, 0);
    return std::string(value != nullptr ? value->as.string : fallback);
  }
  // Absolute, or else empty.
  std::string path_option(const char* name, const char* summary) {
    const od_value* value = find_option(name, summary, OD_STRING, OD_OPTION_PATH);
    return value != nullptr ? value->as.string : "";
  }

  // `bound` is copied, and follows the first argument of the kernel's query and constructor.
  template <class Kernel, class... Bound>
  void add_kernel(const KernelOptions& options, Bound... bound) {
    using Glue = KernelGlue<Kernel, Bound...>;
    auto definition = sized<od_kernel_def>();
    definition.schema_version = options.schema_version;
    definition.op = options.op.c_str();
    definition.name = options.name.c_str();
    definition.space = options.space.c_str();
    definition.state = &keep<Glue>(Glue{api_, {std::move(bound)...}});
    definition.query = Glue::query;
    definition.prepare = Glue::prepare;
    definition.run = Glue::run;
    definition.destroy = Glue::destroy;
    if constexpr (requires(const Kernel& kernel) { kernel.prepared_bytes(); }) {
      definition.prepared_bytes = [](const void* prepared) -> int64_t {
        return static_cast<const typename Glue::Prepared*>(prepared)->kernel.prepared_bytes();
      };
    }
    if constexpr (std::is_constructible_v<Kernel, const Kernel&, const Signature&>) {
      definition.rebind = [](const void* raw, const od_signature* call, void** result,
                             int64_t* scratch_bytes) {
        const auto& earlier = *static_cast<const typename Glue::Prepared*>(raw);
        return Glue::build(earlier, call, result, scratch_bytes);
      };
    }
    api_->register_kernel(raw_, &definition);
  }

  template <class Kernel, class... Bound>
  void add_kernel(std::string_view op, std::string_view name, Bound... bound) {
    add_kernel<Kernel>(KernelOptions{std::string(op), std::string(name)}, std::move(bound)...);
  }

 private:
  const od_value* find_option(const char* name, const char* summary, od_kind kind, uint32_t flags) {
    const od_option_def definition{sizeof definition, flags, name, summary, kind, 0};
    return api_->register_option(raw_, &definition);
  }

  template <class Kernel, class... Bound>
  struct KernelGlue {
    const od_api* api;
    std::tuple<Bound...> bound;

    struct Prepared {
      Prepared(const KernelGlue& glue, const Signature& call)
          : api(glue.api),
            kernel(std::apply(
                [&](const Bound&... values) {
                  if constexpr (std::is_constructible_v<Kernel, const Signature&,
                                                        const Bound&...>) {
                    return Kernel(call, values...);
                  } else {
                    static_assert(std::is_empty_v<Kernel>,
                                  "a kernel with state is built from a Signature");
                    return Kernel();
                  }
                },
                glue.bound)) {}
      Prepared(const Prepared& earlier, const Signature& call)
          : api(earlier.api), kernel(earlier.kernel, call) {}
      const od_api* api;
      Kernel kernel;
    };

    static od_error* query(void* state, const od_signature* call, od_query* raw) {
      const auto& glue = *static_cast<KernelGlue*>(state);
      return guard(glue.api, [&] {
        Query query(glue.api, call, raw);
        std::apply([&](const Bound&... values) { Kernel::query(query, values...); }, glue.bound);
      });
    }

    static od_error* prepare(void* state, const od_signature* call, void** result,
                             int64_t* scratch_bytes) {
      return build(*static_cast<KernelGlue*>(state), call, result, scratch_bytes);
    }

    template <class Source>
    static od_error* build(const Source& source, const od_signature* call, void** result,
                           [[maybe_unused]] int64_t* scratch_bytes) {
      return guard(source.api, [&] {
        auto prepared = std::make_unique<Prepared>(source, Signature(call));
        if constexpr (requires(const Kernel& kernel) { kernel.scratch_bytes(); }) {
          *scratch_bytes = prepared->kernel.scratch_bytes();
        }
        *result = prepared.release();
      });
    }

    static od_error* run(const void* state, const od_frame* frame) {
      const auto& prepared = *static_cast<const Prepared*>(state);
      return guard(prepared.api, [&] { prepared.kernel.run(Frame(prepared.api, frame)); });
    }

    static void destroy(void* state) {
      std::unique_ptr<Prepared>(static_cast<Prepared*>(state)).reset();
    }
  };

  const od_api* api_;
  od_registrar* raw_;
  detail::Instance& instance_;
};

// The definition of a plugin that `Add` fills. The strings must outlive its use.
template <void (*Add)(Registrar&)>
constexpr od_plugin_def plugin_def(const char* name, const char* summary, uint32_t flags = 0) {
  auto definition = sized<od_plugin_def>();
  definition.abi_version = OD_TARGET_ABI;
  definition.flags = flags;
  definition.name = name;
  definition.summary = summary;
  definition.create = [](void* /*state*/, const od_api* api, od_registrar* raw, void** result) {
    return guard(api, [&] {
      auto instance = std::make_unique<detail::Instance>();
      Registrar registrar(api, raw, *instance);
      Add(registrar);
      *result = instance.release();
    });
  };
  definition.destroy = [](void* raw) {
    const std::unique_ptr<detail::Instance> instance(static_cast<detail::Instance*>(raw));
    while (!instance->empty()) instance->pop_back();  // later objects may use earlier ones
  };
  return definition;
}

}  // namespace opdock

// Exports the plugin that `add` fills. The other arguments are those of plugin_def.
#define OPDOCK_PLUGIN(add, ...)                                                        \
  OD_PLUGIN_ENTRY {                                                                    \
    static constexpr od_plugin_def kDefinition = opdock::plugin_def<add>(__VA_ARGS__); \
    return &kDefinition;                                                               \
  }
