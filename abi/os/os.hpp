// All that the core and the bundled plugins ask of the operating system and the processor. A port
// is a file beside linux.cpp. It is not installed, and is no part of the ABI.
//
// A function that fails says so by its result, and last_error() then has the cause.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

namespace opdock::os {

// The process

std::error_code last_error();
// Whether this copy is part of opdock::embedded, which reads nothing that it is not told to.
bool is_embedded();
// Null if it is unset or empty, if this copy is embedded, or if the process has privileges that its
// user lacks.
const char* environment(const char* name);
int64_t process_id();
// Has `forks` grow in each forked child. Only one call of this is needed.
bool count_forks();
extern std::atomic<int> forks;

// Files

struct FileStatus {
  uint64_t device = 0;
  uint64_t inode = 0;
  int64_t size = 0;
  uint64_t links = 0;
  int64_t modified_ns = 0;  // the contents
  int64_t changed_ns = 0;   // anything, its name too
  uint32_t permissions = 0;
  bool is_regular = false;
};

std::optional<FileStatus> status_of(const std::string& path);
// The time that a write would be stamped with now.
int64_t file_clock_ns();
std::optional<std::vector<std::string>> names_in(const std::string& folder);
// Makes a change of the names in it last through a power cut.
void sync_folder(const char* folder) noexcept;

// An open file, or none.
class File {
 public:
  File() = default;
  File(File&& other) noexcept : number_(other.release()) {}
  File& operator=(File other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~File();

  // For reading. It does not wait for the writer of a named pipe.
  static File open(const std::string& path);
  // For writing. The path must be free.
  static File create(const std::string& path);
  static File duplicate(int number);
  // Memory with no name, which no other process can shorten.
  static File in_memory(int64_t bytes);

  explicit operator bool() const { return number_ >= 0; }
  int number() const { return number_; }
  int release() { return std::exchange(number_, -1); }

  std::optional<FileStatus> status() const;
  // How many bytes it got: fewer than `target` holds only at the file's end.
  std::optional<size_t> read_at(int64_t offset, std::span<std::byte> target) const;
  // Returns once a write that another process has begun is done.
  void wait_for_writer() const;
  bool write(std::span<const std::byte> bytes) const;
  // Some file systems have none.
  void try_to_set_permissions(uint32_t permissions) const;
  bool sync_and_close();

 private:
  explicit File(int number) : number_(number) {}

  int number_ = -1;
};

// Memory. A mapping can be read and written, and is null if it fails.

inline constexpr int64_t kHugePageBytes = int64_t{2} << 20U;

struct MemorySize {
  int64_t physical;
  int64_t swap;
};
MemorySize memory_size();

void* map_huge_pages(int64_t bytes);
void* map_locked(int64_t bytes);
void* map_shared(const File& file, int64_t bytes, bool is_needed_at_once);
void unmap(void* mapping, int64_t bytes);
// Whether the process's limit leaves that much. It uses no memory to find out.
bool has_address_space(int64_t bytes);

enum class Advice { kDiscard, kUseHugePages, kNeededAtOnce };
// Of the whole pages in that range.
bool advise(void* first, int64_t bytes, Advice advice);
// Gives the free parts of the heap back to the system.
void trim_heap();

// Threads

// How many this process may run on.
int allowed_cores();
// The tightest CPU quota that this process is under, in cores, rounded up. `root` goes before the
// paths of the files that tell.
std::optional<int> quota_in_cores(const std::string& root = "");

// A thread that may run on all allowed cores, and leaves signals to the host's. Unless it is
// joined, it is forgotten, as it must be in a forked child.
class Thread {
 public:
  // Throws std::system_error.
  void start(void (*body)(void* argument), void* argument);
  void join() const;

 private:
  uintptr_t handle_ = 0;
  void (*body_)(void*) = nullptr;
  void* argument_ = nullptr;
};

// It may also return for no reason.
void sleep_while(const std::atomic<uint32_t>& word, uint32_t value);
void wake_one(const std::atomic<uint32_t>& word);

// For each turn of a loop that spins.
inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// The processor

struct Processor {
  bool has_avx2 = false;    // with FMA, F16C and BMI2
  bool has_avx512 = false;  // F, VL, DQ and BW
  bool has_avx_vnni = false;
  bool has_avx512_vnni = false;
  bool has_avx512_bf16 = false;
  bool has_neon_dot = false;
  unsigned amd_family = 0;  // 0 for other makes
};
const Processor& processor();
// Of the data cache at level 1, 2 or 3.
std::optional<int64_t> cache_bytes(int level);

// Has this thread take denormal floats as zero, and gives the mode to go back to.
uint64_t flush_denormals();
void restore_float_mode(uint64_t mode);

// Libraries

extern const char* const kLibraryExtension;

// What would keep the file from loading, or end the process if it were tried. Null for nothing.
const char* fault_of_library(const File& file);
// A mode for Boost.DLL: all symbols are bound at once, and the library is never unloaded.
int lasting_library_mode();

// What a port gives to processor.cpp.
bool system_reports_neon_dot();

}  // namespace opdock::os
