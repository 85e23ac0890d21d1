// Limits that turn runaway input into a quick refusal. docs/limits.md lists them for users.
#pragma once

#include <cstddef>
#include <cstdint>

namespace opdock::registry {

inline constexpr int kMaxRank = 24;
inline constexpr int kMaxTiles = 8;
inline constexpr int kMaxThreads = 1024;
inline constexpr int kMaxDevices = 1024;
inline constexpr int kMaxValueNesting = 64;
inline constexpr int kMaxCallNesting = 256;
inline constexpr size_t kMaxTraceNodes = 1U << 18U;
inline constexpr size_t kMaxSegments = 1024;
inline constexpr size_t kMaxPolicyBytes = 1U << 20U;
inline constexpr size_t kMaxPolicyKeyDepth = 16;
inline constexpr size_t kMaxHeaderBytes = 16U << 20U;
inline constexpr size_t kMaxProfileEvents = 1U << 20U;
inline constexpr size_t kMaxCachedSelections = 4096;
inline constexpr int64_t kMaxCachedSelectionBytes = 128 << 20;
inline constexpr size_t kMaxCachedTraces = 32;
inline constexpr size_t kMaxCachedTemplates = 32;
inline constexpr size_t kMaxCachedBindings = 256;
inline constexpr int64_t kMaxCachedBindingBytes = 32 << 20;
inline constexpr size_t kMaxRecordings = 64;

}  // namespace opdock::registry
