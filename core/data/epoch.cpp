#include "core/data/epoch.hpp"

#include <condition_variable>
#include <thread>

#include "os/os.hpp"

namespace opdock::core {

// Each takes the first batch that nobody has, while that is within a window ahead of the consumer.
class Epoch::Workers {
 public:
  Workers(const Loader& loader, const Loader::Order& order, int64_t first)
      : loader_(loader), order_(order), claimed_(first), taken_(first) {
    const int64_t count = std::min(loader.workers(), loader.batches() - first);
    window_.resize(count * loader.prefetch());
    try {
      while (std::ssize(threads_) < count) threads_.emplace_back([this] { work(); });
    } catch (const std::system_error& error) {
      stop();
      fail(OD_FAILED, "loader: cannot start worker ", threads_.size(), ": ", error.what());
    } catch (...) {
      stop();
      throw;
    }
  }
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers() { stop(); }

  OwnedValue take(const Context& context) {
    constexpr std::chrono::milliseconds kBetweenNotices(50);
    std::unique_lock lock(mutex_);
    std::optional<Outcome>& slot = slot_of(taken_);
    while (!slot) {
      // The notice is repeated, so that an interpreter can look for signals.
      lock.unlock();
      context.announce_long_work();
      lock.lock();
      made_.wait_for(lock, kBetweenNotices, [&] { return slot.has_value(); });
    }
    Outcome outcome = std::move(*slot);
    slot.reset();
    ++taken_;
    lock.unlock();
    room_.notify_one();
    if (outcome.failure) std::rethrow_exception(outcome.failure);
    return std::move(outcome.batch);
  }

 private:
  struct Outcome {
    OwnedValue batch;
    std::exception_ptr failure;
  };

  std::optional<Outcome>& slot_of(int64_t batch) { return window_[batch % std::ssize(window_)]; }

  void work() noexcept {
    std::unique_ptr<Context> context;
    while (const std::optional<int64_t> batch = claim()) {
      Outcome outcome = make(context, *batch);
      const std::lock_guard lock(mutex_);
      slot_of(*batch) = std::move(outcome);
      made_.notify_one();
    }
  }

  std::optional<int64_t> claim() {
    std::unique_lock lock(mutex_);
    room_.wait(lock, [&] { return is_stopped_ || claimed_ - taken_ < std::ssize(window_); });
    if (is_stopped_ || claimed_ == loader_.batches()) return std::nullopt;
    return claimed_++;
  }

  Outcome make(std::unique_ptr<Context>& context, int64_t batch) const noexcept {
    try {
      if (!context) context = std::make_unique<Context>(loader_.runtime());
      const Context::Entry entry(*context);
      OwnedValue made = loader_.make_batch(*context, order_, batch);
      context->wait();  // nobody else would hear of a failure on this context's queues
      return {std::move(made), nullptr};
    } catch (...) {
      return {OwnedValue(), std::current_exception()};
    }
  }

  void stop() noexcept {
    {
      const std::lock_guard lock(mutex_);
      is_stopped_ = true;
    }
    room_.notify_all();
    for (std::thread& thread : threads_) thread.join();
  }

  const Loader& loader_;
  const Loader::Order& order_;
  std::mutex mutex_;
  std::condition_variable room_;
  std::condition_variable made_;
  std::vector<std::optional<Outcome>> window_;
  int64_t claimed_;
  int64_t taken_;
  bool is_stopped_ = false;
  std::vector<std::thread> threads_;
};

Epoch::Epoch(Loader& loader, int64_t number, int64_t first_batch)
    : loader_(&loader), next_(first_batch), process_(os::process_id()) {
  if (number < 0)
    fail(OD_INVALID_ARGUMENT, "loader: the epoch's number, ", number, ", is negative");
  if (first_batch < 0 || first_batch > loader.batches()) {
    fail(OD_OUT_OF_RANGE, "loader: cannot start at batch ", first_batch, " of ", loader.batches());
  }
  order_ = loader.order(number);
  if (loader.workers() > 0) workers_ = std::make_unique<Workers>(loader, order_, first_batch);
}

Epoch::~Epoch() { forget_a_parents_workers(); }

// A forked child has neither their threads nor a mutex that it can trust, so it cannot free them.
void Epoch::forget_a_parents_workers() noexcept {
  if (workers_ && process_ != os::process_id()) static_cast<void>(workers_.release());
}

OwnedValue Epoch::next(Context& context) {
  if (&context.runtime() != &loader_->runtime()) {
    fail(OD_INVALID_ARGUMENT, "the loader belongs to another runtime");
  }
  if (next_ == loader_->batches()) return OwnedValue();
  forget_a_parents_workers();
  const int64_t batch = next_++;
  return workers_ ? workers_->take(context) : loader_->make_batch(context, order_, batch);
}

}  // namespace opdock::core
