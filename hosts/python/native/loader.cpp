// Workers must be gone before a fork and before the interpreter ends, and may be stopped by an
// interrupt. A batch does not depend on who makes it, so an epoch is then simply released, and
// started again at its position when the next batch is wanted.
#include "native/loader.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <thread>

#include "native/samples.hpp"

namespace opdock::python {
namespace {

using LoaderHandle = detail::Handle<od_loader, &od_api::loader_retain, &od_api::loader_release>;

class Pass;

// The interpreter's lock guards these, and all of a Pass.
int pauses = 0;  // while there is any, epochs start without workers
auto& passes = *std::make_unique<std::vector<std::weak_ptr<Pass>>>().release();

template <class Work>
void without_lock(const Work& work) {
  PyThreadState* saved = PyEval_SaveThread();
  work();
  unless_ended([&] { PyEval_RestoreThread(saved); });
}

class Pass {
 public:
  Pass(nb::object data, bool has_arrays, const od_loader_def& definition)
      : definition_(definition) {
    if (has_arrays) {
      arrays_.add(data);
      definition_.arrays = arrays_.data();
    } else {
      source_.emplace(std::move(data)).describe(definition_);
    }
    length = od_loader_length(create(definition_.workers).get());
  }
  Pass(const Pass&) = delete;
  Pass& operator=(const Pass&) = delete;
  ~Pass() { stop(); }

  void begin(int64_t number, int64_t first_batch) {
    const Turn turn(*this);
    stop();
    number_ = number;
    position = first_batch;
    start();
  }

  // None after the last.
  nb::object next() {
    const Turn turn(*this);
    while (position < length) {
      if (workers_ != wanted_workers()) stop();
      if (epoch_ == nullptr) start();
      OwnedValue batch;
      try {
        take(batch);
      } catch (...) {
        const bool is_cancelled = source_ && source_->is_cancelled;
        if (!is_cancelled) ++position;
        stop();
        if (!is_cancelled) throw;
        if (interrupt_) std::rethrow_exception(std::exchange(interrupt_, nullptr));
        continue;
      }
      if (++position == length || (source_ && source_->is_cancelled)) stop();
      return to_python(batch);
    }
    return nb::none();
  }

  void stop_workers() {
    if (workers_ == 0 || user_ == std::this_thread::get_id()) return;
    if (source_) source_->is_cancelled = true;
    while (workers_ > 0 && user_ != std::thread::id()) pause();
    if (workers_ == 0) return;
    const Turn turn(*this);
    stop();
  }

  // In a forked child, for a pass that another thread was in the middle of.
  void abandon_other_thread() {
    if (user_ == std::thread::id() || user_ == std::this_thread::get_id()) return;
    user_ = {};
    epoch_ = nullptr;
    workers_ = 0;
  }

  int64_t length = 0;
  int64_t position = 0;

 private:
  // The runtime's epoch is used by one thread at a time, which may let go of the lock meanwhile.
  class Turn {
   public:
    explicit Turn(Pass& pass) : pass_(pass) {
      if (pass.user_ == std::this_thread::get_id()) {
        fail(OD_INVALID_ARGUMENT, "a batch was asked for while the same epoch was making one");
      }
      while (pass.user_ != std::thread::id()) pause();
      pass.user_ = std::this_thread::get_id();
    }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() { pass_.user_ = {}; }

   private:
    Pass& pass_;
  };

  static void pause() {
    without_lock([] { std::this_thread::sleep_for(std::chrono::microseconds(100)); });
  }

  int32_t wanted_workers() const { return pauses > 0 ? 0 : definition_.workers; }

  LoaderHandle create(int32_t workers) const {
    od_loader_def definition = definition_;
    definition.workers = workers;
    Thread& thread = Thread::current();
    LoaderHandle loader(thread.api(), nullptr);
    thread.check(od_loader_create(thread.get(), &definition, loader.slot()));
    return loader;
  }

  void start() {
    const LoaderHandle loader = create(wanted_workers());
    if (source_) source_->is_cancelled = false;
    check(loader.api(), od_epoch_start(loader.get(), number_, position, &epoch_));
    workers_ = wanted_workers();
  }

  void stop() noexcept {
    if (source_) source_->is_cancelled = true;
    od_epoch* epoch = std::exchange(epoch_, nullptr);
    workers_ > 0 ? without_lock([&] { od_epoch_release(epoch); }) : od_epoch_release(epoch);
    workers_ = 0;
    if (!source_) return;
    source_->release_samples();
    source_->forget_exceptions();
  }

  void take(OwnedValue& batch) {
    Thread& thread = Thread::current();
    const bool may_wait = source_ && workers_ > 0;
    // Within a callback the context may be a plugin's, whose notice is not ours to replace.
    const bool watches = may_wait && thread.callback_depth == 0;
    if (watches) od_context_on_long_work(thread.get(), look_for_signals, this);
    if (may_wait && !watches) thread.unlock();
    od_error* failure = od_epoch_next(thread.get(), epoch_, &batch);
    if (watches) unlock_on_long_work(thread);
    try {
      thread.check(failure);
    } catch (const Error& error) {
      if (!source_) throw;
      source_->rethrow(error);
    }
    if (interrupt_) fail(OD_FAILED, "interrupted");
  }

  static void look_for_signals(void* raw) noexcept {
    Pass& self = *static_cast<Pass*>(raw);
    Thread& thread = Thread::current();
    unlock_on_long_work(thread);  // for whatever a handler calls
    thread.relock();
    if (!self.interrupt_ && PyErr_CheckSignals() != 0) {
      self.interrupt_ = std::make_exception_ptr(nb::python_error());
      self.source_->is_cancelled = true;
    }
    od_context_on_long_work(thread.get(), look_for_signals, raw);
    thread.unlock();
  }

  od_loader_def definition_;
  Lent arrays_{Lent::Arrays::kCopy};
  std::optional<SampleSource> source_;
  int64_t number_ = 0;
  od_epoch* epoch_ = nullptr;
  int32_t workers_ = 0;  // of that epoch
  std::thread::id user_;
  std::exception_ptr interrupt_;
};

// The collector may run on a worker, which cannot wait for itself. The main thread then does that.
void destroy(Pass* pass) {
  const auto now = [](void* raw) {
    std::default_delete<Pass>()(static_cast<Pass*>(raw));
    return 0;
  };
  SampleSource::is_on_worker() ? Py_AddPendingCall(now, pass) : now(pass);
}

std::vector<std::shared_ptr<Pass>> live_passes() {
  std::vector<std::shared_ptr<Pass>> live;
  for (const std::weak_ptr<Pass>& known : passes) {
    if (std::shared_ptr<Pass> pass = known.lock()) live.push_back(std::move(pass));
  }
  return live;
}

void pause_workers() {
  ++pauses;
  if (SampleSource::is_on_worker()) return;
  for (const std::shared_ptr<Pass>& pass : live_passes()) pass->stop_workers();
}

void resume_workers(bool is_child) {
  --pauses;
  if (!is_child) return;
  for (const std::shared_ptr<Pass>& pass : live_passes()) pass->abandon_other_thread();
}

struct Batches {
  Batches(nb::object data, bool has_arrays, int64_t batch_size, bool shuffle, bool drop_last,
          uint64_t seed, int32_t workers, int32_t prefetch, int32_t shard, int32_t shard_count,
          const std::optional<std::string>& device) {
    auto definition = sized<od_loader_def>();
    definition.flags = (shuffle ? OD_LOADER_SHUFFLE : 0) | (drop_last ? OD_LOADER_DROP_LAST : 0);
    definition.batch_size = batch_size;
    definition.seed = seed;
    definition.workers = workers;
    definition.prefetch = prefetch;
    definition.shard = shard;
    definition.shard_count = shard_count;
    definition.device = device ? Thread::current().device(*device) : nullptr;
    pass.reset(std::make_unique<Pass>(std::move(data), has_arrays, definition).release(), destroy);
    std::erase_if(passes, [](const std::weak_ptr<Pass>& known) { return known.expired(); });
    passes.emplace_back(pass);
  }

  std::shared_ptr<Pass> pass;
};

}  // namespace

void add_loader(nb::module_& module) {
  using nb::literals::operator""_a;
  nb::class_<Batches>(module, "Batches")
      .def(nb::init<nb::object, bool, int64_t, bool, bool, uint64_t, int32_t, int32_t, int32_t,
                    int32_t, const std::optional<std::string>&>(),
           "data"_a, "has_arrays"_a, "batch_size"_a = 1, "shuffle"_a = false, "drop_last"_a = false,
           "seed"_a = 0, "workers"_a = 0, "prefetch"_a = 0, "shard"_a = 0, "shard_count"_a = 0,
           "device"_a = nb::none())
      .def("begin", [](Batches& self, int64_t number,
                       int64_t first_batch) { self.pass->begin(number, first_batch); })
      .def("next", [](Batches& self) { return self.pass->next(); })
      .def_prop_ro("length", [](const Batches& self) { return self.pass->length; })
      .def_prop_ro("position", [](const Batches& self) { return self.pass->position; });
  module.def("pause_workers", pause_workers);
  module.def("resume_workers", resume_workers);
}

}  // namespace opdock::python
