#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <linux/futex.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <csignal>
#include <cstring>
#include <fstream>
#include <memory>

#include "os/os.hpp"

namespace opdock::os {
namespace {

using Library = std::unique_ptr<void, int (*)(void*)>;

int64_t nanoseconds(const timespec& time) {
  return static_cast<int64_t>(static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec);
}

FileStatus status_in(const struct stat& status) {
  return {.device = status.st_dev,
          .inode = status.st_ino,
          .size = status.st_size,
          .links = status.st_nlink,
          .modified_ns = nanoseconds(status.st_mtim),
          .changed_ns = nanoseconds(status.st_ctim),
          .permissions = status.st_mode & 0777U,
          .is_regular = S_ISREG(status.st_mode)};
}

void* map(int64_t bytes, int flags, int file = -1) {
  void* mapped = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, file, 0);
  return mapped != MAP_FAILED ? mapped : nullptr;  // NOLINT(performance-no-int-to-ptr)
}

// Version 2 of cgroups has both numbers in one file, and version 1 a file for each. For no quota
// they say "max" and -1.
std::optional<int> quota_in(const std::string& folder, bool is_unified) {
  int64_t quota = 0;
  int64_t period = 0;
  if (is_unified) {
    std::ifstream(folder + "/cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min<int64_t>((quota - 1) / period + 1, INT_MAX));
}

// Any copy: that in a wheel has a longer name.
Library loaded_gomp() {
  const char* path = nullptr;
  const auto look = [](dl_phdr_info* library, size_t /*size*/, void* found) {
    if (std::strstr(library->dlpi_name, "/libgomp") == nullptr) return 0;
    *static_cast<const char**>(found) = library->dlpi_name;
    return 1;
  };
  dl_iterate_phdr(look, static_cast<void*>(&path));
  return {path != nullptr ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : nullptr, dlclose};
}

// With OMP_PROC_BIND or OMP_PLACES, GNU's OpenMP library pins the thread that loads it to one core,
// and only that library still knows the others. None if it has not done so.
std::optional<cpu_set_t> cores_before_pinning() {
  const Library openmp = loaded_gomp();
  // LLVM's library may go by that name too. It pins nothing until it is asked such questions.
  if (!openmp || dlsym(openmp.get(), "kmp_get_stacksize") != nullptr) return std::nullopt;
  const auto places = reinterpret_cast<int (*)()>(dlsym(openmp.get(), "omp_get_num_places"));
  const auto size = reinterpret_cast<int (*)(int)>(dlsym(openmp.get(), "omp_get_place_num_procs"));
  const auto list =
      reinterpret_cast<void (*)(int, int*)>(dlsym(openmp.get(), "omp_get_place_proc_ids"));
  if (places == nullptr || size == nullptr || list == nullptr || places() == 0) return std::nullopt;
  cpu_set_t cores{};
  for (int place = 0; place < places(); ++place) {
    std::vector<int> ids(size(place));
    list(place, ids.data());
    for (const int id : ids) CPU_SET(id, &cores);
  }
  return cores;
}

}  // namespace

std::error_code last_error() { return {errno, std::generic_category()}; }

const char* environment(const char* name) {
  const char* value = is_embedded() ? nullptr : secure_getenv(name);
  return value != nullptr && *value != '\0' ? value : nullptr;
}

int64_t process_id() { return getpid(); }

std::atomic<int> forks{0};

bool count_forks() {
  static const int status = pthread_atfork(nullptr, nullptr, [] { ++forks; });
  return status == 0;
}

std::optional<FileStatus> status_of(const std::string& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 ? std::optional(status_in(status)) : std::nullopt;
}

int64_t file_clock_ns() {
  timespec now{};
  clock_gettime(CLOCK_REALTIME_COARSE, &now);
  return nanoseconds(now);
}

// A directory_iterator ends the process if it finds no memory.
std::optional<std::vector<std::string>> names_in(const std::string& folder) {
  const std::unique_ptr<DIR, int (*)(DIR*)> opened(opendir(folder.c_str()), closedir);
  if (!opened) return std::nullopt;
  std::vector<std::string> names;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread has it
  while (const dirent* entry = readdir(opened.get())) names.emplace_back(entry->d_name);
  return names;
}

void sync_folder(const char* folder) noexcept {
  if (const int number = ::open(folder, O_RDONLY | O_CLOEXEC); number >= 0) {
    fsync(number);
    close(number);
  }
}

File::~File() {
  const int cause = errno;
  if (number_ >= 0) close(number_);
  errno = cause;
}

File File::open(const std::string& path) {
  return File(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}

File File::create(const std::string& path) {
  return File(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
}

File File::duplicate(int number) { return File(fcntl(number, F_DUPFD_CLOEXEC, 0)); }

File File::in_memory(int64_t bytes) {
  File file(memfd_create("opdock", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  const bool is_ready = file && ftruncate(file.number_, bytes) == 0 &&
                        fcntl(file.number_, F_ADD_SEALS, F_SEAL_SHRINK) == 0;
  return is_ready ? std::move(file) : File();
}

std::optional<FileStatus> File::status() const {
  struct stat status {};
  return fstat(number_, &status) == 0 ? std::optional(status_in(status)) : std::nullopt;
}

std::optional<size_t> File::read_at(int64_t offset, std::span<std::byte> target) const {
  size_t done = 0;
  while (done < target.size()) {
    const ssize_t got =
        pread(number_, &target[done], target.size() - done, offset + static_cast<off_t>(done));
    if (got == 0) break;
    if (got < 0 && errno != EINTR) return std::nullopt;
    done += std::max<ssize_t>(got, 0);
  }
  return done;
}

// Most file systems let a read overtake a write that is under way, but not this kind of seek.
void File::wait_for_writer() const { lseek(number_, 0, SEEK_DATA); }

bool File::write(std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = ::write(number_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes = bytes.subspan(written);
  }
  return true;
}

void File::try_to_set_permissions(uint32_t permissions) const { fchmod(number_, permissions); }

bool File::sync_and_close() { return fsync(number_) == 0 && close(release()) == 0; }

MemorySize memory_size() {
  struct sysinfo machine {};
  if (sysinfo(&machine) != 0) return {INT64_MAX, 0};
  return {static_cast<int64_t>(machine.totalram * machine.mem_unit),
          static_cast<int64_t>(machine.totalswap * machine.mem_unit)};
}

// Only aligned ranges can get huge pages.
void* map_huge_pages(int64_t bytes) {
  auto* mapped = static_cast<char*>(map(bytes + kHugePageBytes, MAP_PRIVATE | MAP_ANONYMOUS));
  if (mapped == nullptr) return nullptr;
  const auto lead = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(mapped) % kHugePageBytes);
  if (lead > 0) munmap(mapped, lead);
  munmap(mapped + lead + bytes, kHugePageBytes - lead);
  madvise(mapped + lead, bytes, MADV_HUGEPAGE);
  return mapped + lead;
}

bool has_address_space(int64_t bytes) {
  void* mapped = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return mapped != MAP_FAILED && munmap(mapped, bytes) == 0;  // NOLINT(performance-no-int-to-ptr)
}

void* map_locked(int64_t bytes) {
  void* mapped = map(bytes, MAP_PRIVATE | MAP_ANONYMOUS);
  // The sanitizers replace mlock with a function that does nothing.
  if (mapped == nullptr || mlock2(mapped, bytes, 0) == 0) return mapped;
  const int cause = errno;
  munmap(mapped, bytes);
  errno = cause;
  return nullptr;
}

void* map_shared(const File& file, int64_t bytes, bool is_needed_at_once) {
  return map(bytes, is_needed_at_once ? MAP_SHARED | MAP_POPULATE : MAP_SHARED, file.number());
}

void unmap(void* mapping, int64_t bytes) { munmap(mapping, bytes); }

bool advise(void* first, int64_t bytes, Advice advice) {
  constexpr int kPopulateWrite = 23;  // since Linux 5.14; older headers lack its name
  constexpr std::array kCodes{MADV_DONTNEED, MADV_HUGEPAGE, kPopulateWrite};
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  auto size = static_cast<size_t>(bytes);
  return std::align(page, page, first, size) == nullptr ||
         madvise(first, size - size % page, kCodes[static_cast<size_t>(advice)]) == 0;
}

void trim_heap() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

int allowed_cores() {
  std::optional<cpu_set_t> cores = cores_before_pinning();
  // That fails on a machine with more cores than the set has bits.
  if (!cores && sched_getaffinity(0, sizeof(cpu_set_t), &cores.emplace()) != 0) {
    return static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
  }
  return CPU_COUNT(&*cores);
}

std::optional<int> quota_in_cores(const std::string& root) {
  if (is_embedded()) return std::nullopt;
  std::optional<int> tightest;
  std::ifstream memberships(root + "/proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string path;
  while (std::getline(memberships, id, ':') && std::getline(memberships, controllers, ':') &&
         std::getline(memberships, path)) {
    const bool is_unified = controllers.empty();
    if (!is_unified && (',' + controllers + ',').find(",cpu,") == std::string::npos) continue;
    const std::string mount = root + (is_unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
    // A container may see its own cgroup as the root, which the way up ends at.
    for (path += '/'; path.find('/') != std::string::npos;) {
      path.erase(path.rfind('/'));
      if (const std::optional<int> quota = quota_in(mount + path, is_unified)) {
        tightest = std::min(*quota, tightest.value_or(INT_MAX));
      }
    }
  }
  return tightest;
}

void Thread::start(void (*body)(void*), void* argument) {
  body_ = body;
  argument_ = argument;
  sigset_t blocked;
  sigset_t hosts;
  sigfillset(&blocked);
  for (const int fault : {SIGBUS, SIGFPE, SIGILL, SIGPROF, SIGSEGV, SIGSYS, SIGTRAP}) {
    sigdelset(&blocked, fault);
  }
  const std::optional<cpu_set_t> cores = cores_before_pinning();
  const auto run = [](void* self) -> void* {
    static_cast<Thread*>(self)->body_(static_cast<Thread*>(self)->argument_);
    return nullptr;
  };
  pthread_sigmask(SIG_BLOCK, &blocked, &hosts);
  const int status = pthread_create(&handle_, nullptr, run, this);
  pthread_sigmask(SIG_SETMASK, &hosts, nullptr);
  if (status != 0) throw std::system_error(status, std::generic_category());

  if (!is_embedded()) pthread_setname_np(handle_, "opdock");  // that opens a file
  if (cores) pthread_setaffinity_np(handle_, sizeof *cores, &*cores);
}

void Thread::join() const { pthread_join(handle_, nullptr); }

void sleep_while(const std::atomic<uint32_t>& word, uint32_t value) {
  syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, nullptr, nullptr, 0);
}

void wake_one(const std::atomic<uint32_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, 1, nullptr, nullptr, 0);
}

bool system_reports_neon_dot() {
#ifdef HWCAP_ASIMDDP
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return false;
#endif
}

// In a virtual machine each of these questions leaves it, several times.
std::optional<int64_t> cache_bytes(int level) {
  static const std::array<int64_t, 3> kBytes{sysconf(_SC_LEVEL1_DCACHE_SIZE),
                                             sysconf(_SC_LEVEL2_CACHE_SIZE),
                                             sysconf(_SC_LEVEL3_CACHE_SIZE)};
  return kBytes[level - 1] > 0 ? std::optional(kBytes[level - 1]) : std::nullopt;
}

const char* const kLibraryExtension = ".so";

// The dynamic loader maps segments without checking that the file holds them, and the process then
// dies of SIGBUS.
const char* fault_of_library(const File& file) {
  const auto size = static_cast<uint64_t>(file.status().value_or(FileStatus()).size);
  const auto read = [&](auto& into, uint64_t offset) {
    return file.read_at(static_cast<int64_t>(offset),
                        std::as_writable_bytes(std::span(&into, 1))) == sizeof into;
  };
  Elf64_Ehdr header{};
  if (!read(header, 0) || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
    return "it is not a shared library";
  if (header.e_ident[EI_CLASS] != ELFCLASS64) return "it is a library for another architecture";
  for (uint64_t i = 0; i < header.e_phnum; ++i) {
    Elf64_Phdr segment{};
    if (!read(segment, header.e_phoff + i * sizeof segment) || segment.p_offset > size ||
        segment.p_filesz > size - segment.p_offset) {
      return "the library is truncated";
    }
  }
  return nullptr;
}

int lasting_library_mode() { return RTLD_NOW | RTLD_NODELETE; }

}  // namespace opdock::os
