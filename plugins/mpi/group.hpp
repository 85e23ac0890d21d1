// The processes that mpirun has started. MPI belongs to the process, so all runtimes share this.
#pragma once

#include <unistd.h>

#include <map>
#include <mutex>
#include <optional>

#include "mpi/library.hpp"

namespace opdock::mpi {

struct Place {
  int32_t rank;
  int32_t size;
};

// From the environment, without touching MPI. Null unless mpirun has started the process.
std::optional<Place> launched_place();

class Group {
 public:
  // One collective call. While it lives, no other thread makes one.
  class Turn {
   public:
    // Joins the others on first use. Unless all describe their call alike, it throws on every rank.
    Turn(Place place, const std::string& description);

    // `source` may be `target`.
    void all_reduce(const std::byte* source, std::byte* target, int64_t count, DType dtype,
                    std::string_view op) const;
    void broadcast(std::byte* data, int64_t bytes, int root) const;

   private:
    Group& group_;
    std::lock_guard<std::mutex> lock_;
  };

 private:
  static Group& of_process();

  void join(Place place);
  void agree(const std::string& description);
  [[noreturn]] void explain_disagreement(const std::string& description, int64_t longest);
  void leave() noexcept;
  MPI_Op operation(DType dtype, std::string_view reduction);

  std::mutex mutex_;
  Library mpi_;
  Place place_{};
  pid_t process_ = 0;
  MPI_Comm ranks_ = nullptr;  // our own, so that no message meets one of the host's
  std::map<MPI_User_function*, MPI_Op> operations_;
  bool is_for_one_thread_ = false;
  std::string ending_;  // why there can be no more calls
};

}  // namespace opdock::mpi
