// Calls are caught by rewriting the import tables of the loaded libraries. Unlike a replaced
// malloc, that costs the other subcommands nothing and works beside a sanitizer.
#include "cli/check/probes.hpp"

#include <dlfcn.h>
#include <link.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <string_view>
#include <utility>

// Null without a sanitizer that keeps its own heap.
extern "C" [[gnu::weak]] size_t __sanitizer_get_current_allocated_bytes();

namespace opdock::cli::checker {
namespace {

struct Watched {
  const char* symbol;
  const char* deed;
};

constexpr std::array<Watched, 21> kWatched{{
    {"malloc", "allocates"},
    {"calloc", "allocates"},
    {"realloc", "allocates"},
    {"aligned_alloc", "allocates"},
    {"posix_memalign", "allocates"},
    {"memalign", "allocates"},
    {"_Znwm", "allocates"},
    {"_Znam", "allocates"},
    {"_ZnwmSt11align_val_t", "allocates"},
    {"_ZnamSt11align_val_t", "allocates"},
    {"_ZnwmRKSt9nothrow_t", "allocates"},
    {"_ZnamRKSt9nothrow_t", "allocates"},
    {"pthread_mutex_lock", "locks"},
    {"pthread_mutex_timedlock", "locks"},
    {"pthread_rwlock_rdlock", "locks"},
    {"pthread_rwlock_wrlock", "locks"},
    {"pthread_spin_lock", "locks"},
    {"mtx_lock", "locks"},
    {"sem_wait", "locks"},
    {"__cxa_guard_acquire", "locks"},
    {"GOMP_critical_start", "locks"},
}};

// All of those take at most three integers or pointers, and give one.
using Function = uintptr_t (*)(uintptr_t, uintptr_t, uintptr_t);
std::array<Function, kWatched.size()> originals;

thread_local bool watching = false;
thread_local const Watched* first_call = nullptr;

template <size_t kIndex>
uintptr_t hook(uintptr_t a, uintptr_t b, uintptr_t c) {
  if (watching && first_call == nullptr) first_call = &kWatched[kIndex];
  return originals[kIndex](a, b, c);
}

constexpr auto kHooks = []<size_t... kIndices>(std::index_sequence<kIndices...>) {
  return std::array<Function, sizeof...(kIndices)>{hook<kIndices>...};
}
(std::make_index_sequence<kWatched.size()>());

template <class T>
T* at(uintptr_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

void hook_imports(uintptr_t base, const ElfW(Dyn) * dynamic) {
  std::array<uintptr_t, DT_JMPREL + 1> entries{};
  for (; dynamic->d_tag != DT_NULL; ++dynamic) {
    if (dynamic->d_tag < std::ssize(entries)) entries[dynamic->d_tag] = dynamic->d_un.d_ptr;
  }
  // Some loaders have added the base already.
  const auto address = [&](int tag) { return entries[tag] + (entries[tag] < base ? base : 0); };
  const auto page = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  for (const auto& [table, bytes] : {std::pair(DT_JMPREL, DT_PLTRELSZ), {DT_RELA, DT_RELASZ}}) {
    for (size_t i = 0; i < entries[bytes] / sizeof(ElfW(Rela)); ++i) {
      const ElfW(Rela)& relocation = at<ElfW(Rela)>(address(table))[i];
      const ElfW(Sym)& symbol = at<ElfW(Sym)>(address(DT_SYMTAB))[ELF64_R_SYM(relocation.r_info)];
      if (symbol.st_name == 0 || relocation.r_addend != 0) continue;
      const std::string_view name = at<char>(address(DT_STRTAB)) + symbol.st_name;
      const size_t index = std::ranges::find(kWatched, name, &Watched::symbol) - kWatched.begin();
      const uintptr_t slot = base + relocation.r_offset;
      if (index < kWatched.size() && originals[index] != nullptr &&
          mprotect(at<void>(slot / page * page), page, PROT_READ | PROT_WRITE) == 0) {
        *at<Function>(slot) = kHooks[index];
      }
    }
  }
}

int hook_library(dl_phdr_info* library, size_t /*size*/, void* /*state*/) {
  const std::string_view path = library->dlpi_name;
  if (path.find('/') == std::string_view::npos || path.find("san.so") != std::string_view::npos) {
    return 0;  // this program, the kernel's own library, or a sanitizer
  }
  for (int i = 0; i < library->dlpi_phnum; ++i) {
    if (library->dlpi_phdr[i].p_type != PT_DYNAMIC) continue;
    hook_imports(library->dlpi_addr,
                 at<ElfW(Dyn)>(library->dlpi_addr + library->dlpi_phdr[i].p_vaddr));
  }
  return 0;
}

bool is_sanitized() { return &__sanitizer_get_current_allocated_bytes != nullptr; }

// While this is set, Linux turns a system call of the thread that asked into SIGSYS.
thread_local volatile char traps_system_calls = 0;
thread_local volatile int first_system_call = -1;

bool trap_system_calls([[maybe_unused]] bool on) {
#if defined(__x86_64__) && defined(PR_SET_SYSCALL_USER_DISPATCH)
  if (is_sanitized()) return false;  // its own bookkeeping makes some
  struct sigaction action {};
  action.sa_flags = SA_SIGINFO;
  action.sa_sigaction = [](int /*signal*/, siginfo_t* info, void* context) {
    traps_system_calls = 0;
    first_system_call = info->si_syscall;
    static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_RIP] -= 2;  // now make the call
  };
  if (!on) return prctl(PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_OFF, 0, 0, 0) == 0;
  return sigaction(SIGSYS, &action, nullptr) == 0 &&
         prctl(PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_ON, 0, 0, &traps_system_calls) == 0;
#else
  return false;
#endif
}

int64_t heap_bytes() {
  if (is_sanitized()) return static_cast<int64_t>(__sanitizer_get_current_allocated_bytes());
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
}

}  // namespace

std::string install_probes() {
  for (size_t i = 0; i < kWatched.size(); ++i) {
    originals[i] = reinterpret_cast<Function>(dlsym(RTLD_DEFAULT, kWatched[i].symbol));
  }
  dl_iterate_phdr(hook_library, nullptr);
  if (trap_system_calls(true) && trap_system_calls(false)) return "";
  return std::string("system calls of real-time kernels are not checked: that needs ") +
         (is_sanitized() ? "a build without sanitizers" : "Linux 5.11 on x86-64");
}

std::string first_real_time_breach(const std::function<void()>& work) {
  first_call = nullptr;
  first_system_call = -1;
  const bool traps = trap_system_calls(true);
  watching = true;
  traps_system_calls = 1;
  work();
  traps_system_calls = 0;
  watching = false;
  if (traps) trap_system_calls(false);
  if (first_call != nullptr) return std::string(first_call->deed) + " (" + first_call->symbol + ')';
  return first_system_call < 0 ? "" : "makes system call " + std::to_string(first_system_call);
}

int64_t bytes_leaked_by(const std::function<void()>& cycle) {
  // A cache or another thread grows the heap in some rounds; a leak does in all. The threads of a
  // device's driver can take several to fill their malloc caches.
  constexpr int kRounds = 16;
  constexpr int kCycles = 32;
  int64_t least = INT64_MAX;
  for (int round = 0; round < kRounds && least > 0; ++round) {
    const int64_t before = heap_bytes();
    for (int i = 0; i < kCycles; ++i) cycle();
    least = std::min(least, (heap_bytes() - before) / kCycles);
  }
  return std::max<int64_t>(least, 0);
}

}  // namespace opdock::cli::checker
