// A Python dataset as the source of a loader's samples.
#pragma once

#include <map>
#include <mutex>
#include <unordered_map>

#include "native/values.hpp"

namespace opdock::python {

// Has the thread let go of the lock when its calls turn long.
void unlock_on_long_work(Thread& thread);

// Made, used and destroyed with the lock, but for `fetch`, which takes it.
class SampleSource {
 public:
  explicit SampleSource(nb::object dataset);
  SampleSource(const SampleSource&) = delete;
  SampleSource& operator=(const SampleSource&) = delete;
  ~SampleSource();

  // Sets `length`, `state` and `fetch`. It must outlive the loader.
  void describe(od_loader_def& definition);

  // If `error` came from an exception of the dataset's, this throws that, and otherwise `error`.
  [[noreturn]] void rethrow(const Error& error) const;
  void forget_exceptions() { exceptions_.clear(); }

  // Lets go of the samples that it has kept. No batch may be in the making.
  void release_samples();

  // Whether this thread is some loader's worker.
  static bool is_on_worker() { return is_on_worker_; }

  // While it is set, a fetch fails before its next sample.
  std::atomic<bool> is_cancelled{false};

 private:
  class Copies;
  class Sample;

  static od_error* fetch(void* raw, od_context* context, const int64_t* indices, int32_t count,
                         od_value* samples, int32_t* failed) noexcept;
  void fetch_locked(Thread& thread, Ints indices, od_value* samples, int32_t& at);

  std::unique_lock<std::timed_mutex> take_turn(Thread& thread);
  void look_for_reuse(const Sample& sample, int64_t index);
  void forget_tried();

  static inline thread_local bool is_on_worker_ = false;
  nb::object dataset_;
  nb::dict exceptions_;  // by the message that stands for each
  std::map<const od_context*, std::unique_ptr<Copies>> copies_;

  // Workers take turns at the first samples, and for good if two of those share memory: one would
  // overwrite the other's.
  std::timed_mutex turn_;
  int samples_to_try_;
  bool reuses_memory_ = false;
  std::vector<nb::object> tried_;                     // so that no address comes twice by chance
  std::unordered_map<const void*, int64_t> indices_;  // of the sample that had each address
};

}  // namespace opdock::python
