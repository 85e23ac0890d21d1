// What the host holds: a stream, and what other threads have left for it. The stream's own thread
// never waits for those, and frees nothing.
#pragma once

#include <atomic>

#include "core/streams/push/stream.hpp"

struct od_stream {};

namespace opdock::core {

class StreamHandle : public od_stream {
 public:
  explicit StreamHandle(const Stream& first);
  StreamHandle(const StreamHandle&) = delete;
  StreamHandle& operator=(const StreamHandle&) = delete;
  ~StreamHandle();

  // For the stream's own thread, which it brings up to date.
  Stream& stream() const;

  // The rest is for any thread.
  Runtime& runtime() const { return *runtime_; }
  const Control& control_named(std::string_view name) const;
  struct Setting {
    const Control* control;
    const void* bytes;
  };
  void set(std::span<const Setting> settings);
  void replace(const Stream& next);

 private:
  struct Turn {
    Stream stream;
    Turn* earlier = nullptr;  // among the retired
  };

  void take_controls() const;
  void free_retired();

  RuntimeRef runtime_;
  std::vector<Control> controls_;
  std::string ports_;
  mutable std::unique_ptr<Turn> current_;
  mutable std::atomic<Turn*> offered_{nullptr};
  mutable std::atomic<Turn*> retired_{nullptr};

  // A sequence lock: the version is odd while the values are being written.
  std::atomic<uint64_t> version_{0};
  std::vector<std::atomic<std::byte>> values_;
  mutable uint64_t taken_version_ = 0;
  mutable std::vector<std::byte> taken_;
};

}  // namespace opdock::core
