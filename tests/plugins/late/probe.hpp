// The extension through which tests look inside the `late` device.
#pragma once

#include <cstdint>

namespace late {

inline constexpr const char* kProbeName = "late.probe";
inline constexpr int64_t kDeviceBytes = int64_t{8} << 20U;
// The one number on which its sqrt fails.
inline constexpr float kPoison = -1234;

struct Probe {
  int64_t pending_tasks = 0;
  int64_t live_bytes = 0;
  void* last_native_queue = nullptr;
  mutable bool refuses_to_record = false;
};

}  // namespace late
