// Starts a real plugin with a function table of its own, which puts a fault before each callback
// that the plugin registers.
#include <dlfcn.h>

#include <memory>
#include <vector>

#include "faults/injector.hpp"
#include "opdock/cpp/error.hpp"
#include "opdock/experimental/replay.h"

namespace opdock::test {
namespace {

od_error* injected() { return od_error_create(OD_FAILED, kInjected); }

struct Instance {
  std::vector<std::shared_ptr<void>> definitions;  // the plugin's own
  std::shared_ptr<void> inner;
};

// The one whose create is running.
Instance*& starting() {
  static Instance* instance = nullptr;
  return instance;
}

// A copy of a definition, whose state is the original.
template <class Definition>
class Wrapped {
 public:
  explicit Wrapped(const Definition* real) : own(*real) {
    const auto kept = std::make_shared<Definition>(*real);
    starting()->definitions.push_back(kept);
    own.state = kept.get();
  }

  // Those that can give an error may fail.
  template <auto... Callbacks>
  Wrapped& wrap() {
    ((own.*Callbacks = own.*Callbacks != nullptr ? Through<Callbacks>::call : nullptr), ...);
    return *this;
  }

  Definition own;

 private:
  template <auto Callback>
  struct Through;
  template <class Result, class... Arguments, Result (*Definition::*Callback)(void*, Arguments...)>
  struct Through<Callback> {
    static Result call(void* state, Arguments... arguments) {
      if constexpr (std::is_same_v<Result, od_error*>) {
        if (callback_fails()) return injected();
      }
      const Definition& real = *static_cast<Definition*>(state);
      return (real.*Callback)(real.state, arguments...);
    }
  };
};

// What prepare, rebind or compile made, with the definition that it belongs to.
template <class Definition>
struct Made {
  // `make` fills in the plugin's own object.
  template <class Make>
  static od_error* create(const Definition& real, void** result, const Make& make) {
    if (callback_fails()) return injected();
    return guard(od_get_api(), [&] {
      auto made = std::make_unique<Made>(Made{real, real.state});
      check(od_get_api(), make(&made->inner));
      *result = made.release();
    });
  }
  static const Made& of(const void* state) { return *static_cast<const Made*>(state); }
  static od_error* run(const void* state, const od_frame* frame) {
    return callback_fails() ? injected() : of(state).real.run(of(state).inner, frame);
  }

  const Definition& real;
  void* inner;
};

void register_kernel(od_registrar* registrar, const od_kernel_def* real) {
  using Prepared = Made<od_kernel_def>;
  od_kernel_def own = Wrapped(real).wrap<&od_kernel_def::query>().own;
  own.prepare = [](void* state, const od_signature* call, void** result, int64_t* scratch_bytes) {
    const auto& kernel = *static_cast<od_kernel_def*>(state);
    return Prepared::create(kernel, result, [&](void** inner) {
      return kernel.prepare != nullptr ? kernel.prepare(kernel.state, call, inner, scratch_bytes)
                                       : nullptr;
    });
  };
  own.run = Prepared::run;
  own.destroy = [](void* state) {
    const std::unique_ptr<Prepared> prepared(static_cast<Prepared*>(state));
    const od_kernel_def& kernel = prepared->real;
    if (kernel.prepare != nullptr && kernel.destroy != nullptr) kernel.destroy(prepared->inner);
  };
  const auto prepared_bytes = [](const void* state) {
    return Prepared::of(state).real.prepared_bytes(Prepared::of(state).inner);
  };
  if (own.prepared_bytes != nullptr) own.prepared_bytes = prepared_bytes;
  const auto rebind = [](const void* state, const od_signature* call, void** result,
                         int64_t* scratch_bytes) {
    const Prepared& earlier = Prepared::of(state);
    return Prepared::create(earlier.real, result, [&](void** inner) {
      return earlier.real.rebind(earlier.inner, call, inner, scratch_bytes);
    });
  };
  if (own.rebind != nullptr) own.rebind = rebind;
  od_register_kernel(registrar, &own);
}

void register_partitioner(od_registrar* registrar, const od_partitioner_def* real) {
  using Compiled = Made<od_partitioner_def>;
  od_partitioner_def own = Wrapped(real).wrap<&od_partitioner_def::claim>().own;
  own.compile = [](void* state, const od_partition* partition, void** result) {
    const auto& compiler = *static_cast<od_partitioner_def*>(state);
    return Compiled::create(compiler, result, [&](void** inner) {
      return compiler.compile(compiler.state, partition, inner);
    });
  };
  const auto save = [](const void* state, od_error* (*write)(void*, const void*, int64_t),
                       void* sink) {
    const Compiled& compiled = Compiled::of(state);
    return callback_fails() ? injected() : compiled.real.save(compiled.inner, write, sink);
  };
  if (own.save != nullptr) own.save = save;
  own.run = Compiled::run;
  own.destroy = [](void* state) {
    const std::unique_ptr<Compiled> compiled(static_cast<Compiled*>(state));
    compiled->real.destroy(compiled->inner);
  };
  od_register_partitioner(registrar, &own);
}

void register_space(od_registrar* registrar, const od_space_def* real) {
  using Space = od_space_def;
  Space own = Wrapped(real)
                  .wrap<&Space::allocate, &Space::deallocate, &Space::upload, &Space::download,
                        &Space::queue_create, &Space::queue_destroy, &Space::queue_wait,
                        &Space::event_record, &Space::event_happened, &Space::event_destroy,
                        &Space::pin, &Space::unpin, &Space::queue_native>()
                  .own;
  // Its error is that of the work, which is over by then.
  const auto wait = [](void* state, void* event) {
    const auto& space = *static_cast<Space*>(state);
    od_error* error = space.event_wait(space.state, event);
    return error == nullptr && callback_fails() ? injected() : error;
  };
  if (own.event_wait != nullptr) own.event_wait = wait;
  od_register_space(registrar, &own);
}

void register_extension(od_registrar* registrar, const char* name, uint32_t version,
                        const void* table) {
  if (std::string_view(name).ends_with(".replay")) {
    using Replay = od_replay_def;
    const auto own =
        std::make_shared<Replay>(Wrapped(static_cast<const Replay*>(table))
                                     .wrap<&Replay::begin, &Replay::launch, &Replay::destroy>()
                                     .own);
    // Even if it fails, the queue has stopped recording.
    own->end = [](void* state, void* queue, void** recording) {
      const auto& real = *static_cast<Replay*>(state);
      od_error* error = real.end(real.state, queue, recording);
      if (error != nullptr || !callback_fails()) return error;
      real.destroy(real.state, *recording);
      return injected();
    };
    starting()->definitions.push_back(own);
    table = own.get();
  }
  od_register_extension(registrar, name, version, table);
}

template <auto Register, auto... Callbacks, class Definition>
void register_wrapped(od_registrar* registrar, const Definition* real) {
  Register(registrar, &Wrapped(real).template wrap<Callbacks...>().own);
}

od_api fallible_api() {
  od_api api = *od_get_api();
  api.register_kernel = register_kernel;
  api.register_partitioner = register_partitioner;
  api.register_space = register_space;
  api.register_extension = register_extension;
  api.register_operator = register_wrapped<od_register_operator, &od_operator_def::infer,
                                           &od_operator_def::decompose, &od_operator_def::gradient>;
  api.register_block_type = register_wrapped<od_register_block_type, &od_block_type_def::make>;
  api.register_format =
      register_wrapped<od_register_format, &od_format_def::load, &od_format_def::save,
                       &od_format_def::load_bytes, &od_format_def::describe>;
  api.register_fuser = register_wrapped<od_register_fuser, &od_fuser_def::claim>;
  return api;
}

od_error* create(void* state, const od_api* /*api*/, od_registrar* registrar, void** result) {
  static const od_api kApi = fallible_api();
  const auto& real = *static_cast<const od_plugin_def*>(state);
  if (callback_fails()) return injected();
  return guard(&kApi, [&] {
    auto instance = std::make_unique<Instance>();
    starting() = instance.get();
    void* inner = nullptr;
    check(&kApi, real.create(real.state, &kApi, registrar, &inner));
    if (real.destroy != nullptr) instance->inner.reset(inner, real.destroy);
    *result = instance.release();
  });
}

}  // namespace

od_plugin_def fallible_plugin(const char* path) {
  void* library = dlopen(path, RTLD_NOW);
  if (library == nullptr) fail(OD_NOT_FOUND, "cannot open ", path);
  const od_plugin_def* real =
      reinterpret_cast<const od_plugin_def* (*)()>(dlsym(library, "opdock_plugin"))();
  od_plugin_def own = *real;
  own.state = const_cast<od_plugin_def*>(real);
  own.create = create;
  own.destroy = [](void* raw) { std::default_delete<Instance>()(static_cast<Instance*>(raw)); };
  return own;
}

}  // namespace opdock::test
