#include "cli/check/spy.hpp"

#include "cli/check/probes.hpp"

namespace opdock::cli::checker {
namespace {

constexpr double kProhibitiveNs = 1e15;

// The query that this thread is answering.
struct Asking {
  const SpiedKernel* kernel = nullptr;
  std::optional<int> kept{};  // the one offer to pass on
  int offers = 0;
};
thread_local Asking asking;

struct Prepared : PreparedKernel {
  const SpiedKernel* kernel;

  void destroy() const {
    if ((definition->prepare != nullptr || kernel->is_partitioner()) &&
        definition->destroy != nullptr)
      definition->destroy(object);
  }
};

void destroy_prepared(void* raw) {
  std::unique_ptr<Prepared>(static_cast<Prepared*>(raw))->destroy();
}

// A plugin that was built for another ABI version has shorter or longer structs.
template <class Struct>
Struct resized(const Struct* foreign) {
  Struct own{};
  std::memcpy(&own, foreign, std::min<size_t>(foreign->struct_size, sizeof own));
  own.struct_size = sizeof own;
  return own;
}

// An output that waits for its shape needs the runtime's own frame.
bool has_all_shapes(const od_frame& frame) {
  return std::ranges::none_of(
      std::span(frame.outputs, frame.output_count), [](const od_operand& output) {
        return std::ranges::count(DescView(output.desc).shape(), OD_UNKNOWN) > 0;
      });
}

}  // namespace

Spy& Spy::get() {
  static Spy spy;
  return spy;
}

// Definitions need no checks here: a runtime has accepted the plugin before.
Spy::Spy() : whole_api_(*od_get_api()), narrow_api_(*od_get_api()) {
  whole_api_.register_kernel = [](od_registrar* registrar, const od_kernel_def* foreign) {
    od_kernel_def own = resized(foreign);
    own.state = &get().kernels.emplace_back(
        SpiedKernel{own, own.op, own.name, own.space != nullptr ? own.space : "cpu"});
    own.prepared_bytes = nullptr;  // it would be given the spy's object
    own.query = query;
    own.prepare = prepare;
    if (own.rebind != nullptr) own.rebind = rebind;
    own.run = run;
    own.destroy = destroy_prepared;
    od_register_kernel(registrar, &own);
  };
  whole_api_.register_space = [](od_registrar* registrar, const od_space_def* space) {
    get().spaces.emplace_back(space->name, resized(space));
    od_register_space(registrar, space);
  };
  whole_api_.register_thread_pool = [](od_registrar* registrar, const od_thread_pool* pool) {
    get().pools.push_back(resized(pool));
    od_register_thread_pool(registrar, pool);
  };
  whole_api_.register_partitioner = add_partitioner;
  whole_api_.query_offer = take_offer;
  whole_api_.claims_add = [](od_claims* claims, const od_claim* claim) {
    od_claims_add(claims, claim);
    const std::lock_guard lock(get().mutex_);
    ++get().sightings_.claims;
  };

  // A plugin may keep one table for all its instances, so both answer alike after create.
  narrow_api_ = whole_api_;
  narrow_api_.register_kernel = [](od_registrar*, const od_kernel_def*) {};
  narrow_api_.register_space = [](od_registrar*, const od_space_def*) {};
  narrow_api_.register_thread_pool = [](od_registrar*, const od_thread_pool*) {};
  narrow_api_.register_fuser = [](od_registrar*, const od_fuser_def*) {};
  narrow_api_.register_partitioner = [](od_registrar*, const od_partitioner_def*) {};
}

od_plugin_def Spy::whole(const od_plugin_def& plugin) { return wrap(plugin, whole_api_); }
od_plugin_def Spy::without_backend(const od_plugin_def& plugin) {
  return wrap(plugin, narrow_api_);
}

od_plugin_def Spy::wrap(const od_plugin_def& plugin, od_api& api) {
  plugin_ = resized(&plugin);
  od_plugin_def wrapped = plugin_;
  wrapped.state = &api;
  wrapped.create = [](void* table, const od_api* /*api*/, od_registrar* registrar,
                      void** instance) {
    const od_plugin_def& real = get().plugin_;
    return real.create(real.state, static_cast<od_api*>(table), registrar, instance);
  };
  return wrapped;
}

void Spy::give(const Orders& orders, bool goes_on) {
  const int offer = goes_on ? orders_.offer : orders.offer;
  orders_ = orders;
  orders_.offer = offer;
  if (!goes_on) sightings_ = {};
}

Sightings Spy::sightings() {
  const std::lock_guard lock(mutex_);
  return sightings_;
}

// No error leaves as OD_UNSUPPORTED, which then always means that a call was declined.
od_error* Spy::watch(const SpiedKernel& kernel, const std::function<void()>& callback) {
  try {
    callback();
    return nullptr;
  } catch (const Breach& breach) {
    const std::lock_guard lock(mutex_);
    if (sightings_.breach.empty()) {
      sightings_.breach =
          text(kernel.op, kernel.is_partitioner() ? "" : "/", kernel.name, ": ", breach.what());
    }
    return od_error_create(OD_FAILED, breach.what());
  } catch (const std::exception& error) {
    return od_error_create(OD_FAILED, error.what());
  }
}

od_error* Spy::query(void* state, const od_signature* call, od_query* answers) {
  Spy& spy = get();
  const auto& kernel = *static_cast<const SpiedKernel*>(state);
  const auto ask = [&](std::optional<int> kept) {
    asking = {&kernel, kept};
    must(kernel.definition.query(kernel.definition.state, call, answers));
    return asking.offers;
  };
  return spy.watch(kernel, [&] {
    const bool is_ordered = &kernel == spy.orders_.kernel;
    const int offers = ask(is_ordered ? std::optional(spy.orders_.offer) : std::nullopt);
    if (!is_ordered) return;
    if (offers > 0 && offers <= spy.orders_.offer) ask(offers - 1);
    const std::lock_guard lock(spy.mutex_);
    spy.sightings_.offers = std::max(spy.sightings_.offers, offers);
  });
}

void Spy::take_offer(od_query* answers, const od_offer* offer) {
  Spy& spy = get();
  const int index = asking.offers++;
  if (asking.kept && *asking.kept != index) return;
  if (offer == nullptr || !(offer->cost_ns >= 0)) return od_query_offer(answers, offer);  // refused
  od_offer own = resized(offer);
  for (const SpiedKernel* ordered : {spy.orders_.kernel, spy.orders_.companion}) {
    if (ordered != nullptr && asking.kernel != nullptr && ordered->op == asking.kernel->op) {
      own.cost_ns = ordered == asking.kernel ? 0 : kProhibitiveNs;
    }
  }
  const std::lock_guard lock(spy.mutex_);
  const std::pair variant(own.variant, own.flags);
  own.variant = std::ranges::find(spy.variants_, variant) - spy.variants_.begin();
  if (own.variant == std::ssize(spy.variants_)) spy.variants_.push_back(variant);
  od_query_offer(answers, &own);
}

od_error* Spy::prepare(void* state, const od_signature* call, void** prepared,
                       int64_t* scratch_bytes) {
  return get().build(*static_cast<const SpiedKernel*>(state), nullptr, call, prepared,
                     scratch_bytes);
}

od_error* Spy::rebind(const void* earlier, const od_signature* call, void** prepared,
                      int64_t* scratch_bytes) {
  const auto& own = *static_cast<const Prepared*>(earlier);
  return get().build(*own.kernel, &own, call, prepared, scratch_bytes);
}

od_error* Spy::build(const SpiedKernel& kernel, const void* earlier, const od_signature* call,
                     void** prepared, int64_t* scratch_bytes) {
  const od_kernel_def& real = kernel.definition;
  return watch(kernel, [&] {
    od_signature signature = *call;
    uint32_t flags = 0;
    {
      const std::lock_guard lock(mutex_);
      std::tie(signature.variant, flags) = variants_.at(call->variant);
      if (earlier != nullptr && &kernel == orders_.kernel)
        sightings_.marks.insert("property rebinds");
    }
    const auto make = [&] {
      Prepared made{{&real, real.state, 0, flags}, &kernel};
      if (earlier != nullptr) {
        must(real.rebind(static_cast<const Prepared*>(earlier)->object, &signature, &made.object,
                         &made.scratch_bytes));
      } else if (real.prepare != nullptr) {
        must(real.prepare(real.state, &signature, &made.object, &made.scratch_bytes));
      }
      return made;
    };
    if (orders_.seeks_leaks && &kernel == orders_.kernel) {
      if (const int64_t bytes = bytes_leaked_by([&] { make().destroy(); }); bytes > 0) {
        throw Breach(text("each ", earlier != nullptr ? "rebind" : "prepare",
                          " and destroy leaks about ", bytes, " bytes"));
      }
    }
    auto made = std::make_unique<Prepared>(make());
    *scratch_bytes = made->scratch_bytes;
    *prepared = made.release();
  });
}

// Nothing goes to the plugin's cache on disk.
void Spy::add_partitioner(od_registrar* registrar, const od_partitioner_def* foreign) {
  Spy& spy = get();
  od_partitioner_def own = spy.partitioner_ = resized(foreign);
  auto as_kernel = sized<od_kernel_def>();
  as_kernel.run = own.run;
  as_kernel.destroy = own.destroy;
  const std::string device = own.device != nullptr ? own.device : "cpu";
  spy.partitioner = SpiedKernel{as_kernel, "", "partition", device.substr(0, device.find(':'))};
  own.cache = nullptr;
  own.save = nullptr;
  own.compile = compile;
  own.run = run;
  own.destroy = destroy_prepared;
  od_register_partitioner(registrar, &own);
}

od_error* Spy::compile(void* state, const od_partition* partition, void** compiled) {
  Spy& spy = get();
  const od_partitioner_def& real = spy.partitioner_;
  Prepared made{{&spy.partitioner->definition, nullptr, 0, 0}, &*spy.partitioner};
  if (od_error* error = real.compile(state, partition, &made.object)) return error;
  return spy.watch(*made.kernel, [&] {
    if (spy.orders_.reloads) {
      const auto append = [](void* sink, const void* bytes, int64_t count) -> od_error* {
        static_cast<std::string*>(sink)->append(static_cast<const char*>(bytes), count);
        return nullptr;
      };
      std::string bytes;
      od_error* error = real.save(made.object, append, &bytes);
      made.destroy();
      must(error);
      od_partition again = *partition;
      again.cached = bytes.data();
      again.cached_bytes = std::ssize(bytes);
      must(real.compile(state, &again, &made.object));
      std::ranges::fill(bytes, '\xff');  // they were only lent
    }
    *compiled = std::make_unique<Prepared>(made).release();
  });
}

od_error* Spy::run(const void* prepared, const od_frame* frame) {
  Spy& spy = get();
  const auto& own = *static_cast<const Prepared*>(prepared);
  return spy.watch(*own.kernel, [&] {
    const bool is_ordered = own.kernel == spy.orders_.kernel;
    if (is_ordered) {
      const std::lock_guard lock(spy.mutex_);
      ++spy.sightings_.runs;
    }
    const DescView lead(frame->input_count > 0 ? frame->inputs[0].desc : frame->outputs[0].desc);
    Lane lane{nullptr, lead.device()->index, frame->queue};
    for (const auto& [name, space] : spy.spaces) {
      if (name == own.kernel->space) lane.space = &space;
    }
    Marks marks;
    if (spy.orders_.inspects && has_all_shapes(*frame) &&
        (own.flags & OD_OFFER_MAKES_OBJECT) == 0 &&
        (lane.space != nullptr || own.kernel->space == "cpu")) {
      marks = inspect(own, *frame, lane, is_ordered && spy.orders_.decoys);
    } else {
      must(own.definition->run(own.object, frame));
    }
    if (!is_ordered) return;
    const DescView typed = own.kernel->op == "where" ? frame->outputs[0].desc : lead;
    marks.insert(text("dtype ", name_of(typed.dtype())));
    marks.insert(text("layout ", lead.tag(), lead.is_opaque() || lead.is_dense() ? "" : " view"));
    const std::lock_guard lock(spy.mutex_);
    spy.sightings_.marks.merge(marks);
  });
}

}  // namespace opdock::cli::checker
