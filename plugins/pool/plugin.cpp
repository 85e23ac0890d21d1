// The default thread pool.
#include <pthread.h>

#include "opdock/cpp/registrar.hpp"
#include "pool/cores.hpp"
#include "pool/crew.hpp"

namespace opdock::pool {
namespace {

// How many forks lie between the first process and this one. A fork handler takes no argument, so
// all runtimes share this.
std::atomic<int> forks{0};

// A forked child has none of its parent's workers, and finds their locks and states as they
// happened to be. So it starts a crew of its own.
class Pool {
 public:
  Pool() = default;
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() {
    for (std::unique_ptr<Generation> each(latest_); each; each.reset(each->parent)) {
      if (each->born_at != forks) each->crew.disown_threads();
    }
  }

  void run(const Loop& loop) noexcept {
    if (Crew* own = loop.count > 1 ? crew() : nullptr) return own->run(loop);
    for (int32_t index = 0; index < loop.count; ++index) loop.task(loop.argument, index);
  }

 private:
  struct Generation {
    int born_at = forks;
    Generation* parent = nullptr;  // kept, since another thread may be looking at it
    Crew crew;
  };

  // Null without memory.
  Crew* crew() noexcept {
    Generation* latest = latest_.load(std::memory_order_acquire);
    if (latest != nullptr && latest->born_at == forks) return &latest->crew;
    std::unique_ptr<Generation> fresh(new (std::nothrow) Generation);
    if (!fresh) return nullptr;
    fresh->parent = latest;
    return &(latest_.compare_exchange_strong(latest, fresh.get()) ? fresh.release() : latest)->crew;
  }

  std::atomic<Generation*> latest_{nullptr};
};

void add_pool(Registrar& registrar) {
  static const int status = pthread_atfork(nullptr, nullptr, [] { ++forks; });
  if (status != 0) fail(OD_OUT_OF_MEMORY, "cannot install the fork handler");

  auto pool = sized<od_thread_pool>();
  pool.name = "pool";
  pool.default_threads = default_threads();
  pool.state = &registrar.keep<Pool>();
  pool.parallel_for = [](void* state, int32_t count, void (*task)(void*, int32_t), void* argument) {
    static_cast<Pool*>(state)->run({count, task, argument});
  };
  registrar.api()->register_thread_pool(registrar.get(), &pool);
}

}  // namespace
}  // namespace opdock::pool

OPDOCK_PLUGIN(opdock::pool::add_pool, "pool", "The default thread pool")
