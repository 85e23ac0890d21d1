// The default thread pool.
#include <climits>
#include <cstdlib>

#include "opdock/cpp/registrar.hpp"
#include "os/os.hpp"
#include "pool/crew.hpp"

namespace opdock::pool {
namespace {

// As many as the affinity mask and the quota allow, or fewer if OMP_NUM_THREADS says so.
int default_threads() {
  // Launchers and schedulers set it to share a machine among processes.
  const char* variable = os::environment("OMP_NUM_THREADS");
  const int64_t asked = variable != nullptr ? std::strtol(variable, nullptr, 10) : 0;
  const int allowed = std::clamp(os::allowed_cores(), 1, os::quota_in_cores().value_or(INT_MAX));
  return asked > 0 && asked < allowed ? static_cast<int>(asked) : allowed;
}

// A forked child has none of its parent's workers, and finds their locks and states as they
// happened to be. So it starts a crew of its own.
class Pool {
 public:
  Pool() = default;
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() {
    for (std::unique_ptr<Generation> each(latest_); each; each.reset(each->parent)) {
      if (each->born_at != os::forks) each->crew.disown_threads();
    }
  }

  void run(const Loop& loop) noexcept {
    if (Crew* own = loop.count > 1 ? crew() : nullptr) return own->run(loop);
    for (int32_t index = 0; index < loop.count; ++index) loop.task(loop.argument, index);
  }

 private:
  struct Generation {
    int born_at = os::forks;
    Generation* parent = nullptr;  // kept, since another thread may be looking at it
    Crew crew;
  };

  // Null without memory.
  Crew* crew() noexcept {
    Generation* latest = latest_.load(std::memory_order_acquire);
    if (latest != nullptr && latest->born_at == os::forks) return &latest->crew;
    std::unique_ptr<Generation> fresh(new (std::nothrow) Generation);
    if (!fresh) return nullptr;
    fresh->parent = latest;
    return &(latest_.compare_exchange_strong(latest, fresh.get()) ? fresh.release() : latest)->crew;
  }

  std::atomic<Generation*> latest_{nullptr};
};

void add_pool(Registrar& registrar) {
  if (!os::count_forks()) fail(OD_OUT_OF_MEMORY, "cannot install the fork handler");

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
