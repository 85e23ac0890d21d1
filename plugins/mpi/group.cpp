#include "mpi/group.hpp"

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "mpi/reductions.hpp"

namespace opdock::mpi {
namespace {

// MPI counts in ints.
constexpr int64_t kLargestMessage = int64_t{1} << 30U;
constexpr std::string_view kEnded = "has ended";

std::optional<int32_t> from_environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  int32_t number = 0;
  const std::string_view digits = value != nullptr ? value : "";
  if (std::from_chars(digits.begin(), digits.end(), number).ec != std::errc()) return std::nullopt;
  return number;
}

// FNV-1a, which is the same on every machine, less its top bit.
int64_t hash_of(std::string_view description) {
  uint64_t hash = 0xcbf29ce484222325U;
  for (const unsigned char c : description) hash = (hash ^ c) * 0x100000001b3U;
  return static_cast<int64_t>(hash >> 1U);
}

// The line of `own` in which it first differs from `other`.
std::string_view differing_line(std::string_view own, std::string_view other) {
  const size_t at = std::ranges::mismatch(own, other).in1 - own.begin();
  const size_t start = own.substr(0, at).rfind('\n') + 1;
  return own.substr(start, own.find('\n', start) - start);
}

}  // namespace

std::optional<Place> launched_place() {
  const std::optional<int32_t> rank = from_environment("OMPI_COMM_WORLD_RANK");
  const std::optional<int32_t> size = from_environment("OMPI_COMM_WORLD_SIZE");
  if (!rank || !size || *rank < 0 || *rank >= *size) return std::nullopt;
  return Place{*rank, *size};
}

// Never destroyed, since a host may finalize MPI in an exit handler of its own.
Group& Group::of_process() {
  static Group* const group = std::make_unique<Group>().release();
  return *group;
}

void Group::join(Place place) {
  int is_over = 0;
  int is_started = 0;
  int level = 0;
  mpi_.check(mpi_.MPI_Finalized(&is_over));
  if (is_over != 0) fail(OD_FAILED, "the host has finalized MPI");
  mpi_.check(mpi_.MPI_Initialized(&is_started));
  process_ = getpid();
  if (is_started == 0) {
    mpi_.check(mpi_.MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level));
    mpi_.check(mpi_.MPI_Comm_set_errhandler(mpi_.world, mpi_.errors_return));
    const auto finalize = [] {
      const Group& group = of_process();
      int is_done = 0;
      if (group.process_ != getpid()) return;
      group.mpi_.MPI_Finalized(&is_done);
      if (is_done == 0) group.mpi_.MPI_Finalize();
    };
    if (std::atexit(finalize) != 0) fail(OD_OUT_OF_MEMORY, "cannot install the exit handler");
  }
  mpi_.check(mpi_.MPI_Query_thread(&level));
  is_for_one_thread_ = level < MPI_THREAD_SERIALIZED;
  place_ = place;
  mpi_.check(mpi_.MPI_Comm_dup(mpi_.world, &ranks_));
  mpi_.check(mpi_.MPI_Comm_set_errhandler(ranks_, mpi_.errors_return));

  // Whoever finalizes MPI, it first deletes the attributes of this communicator.
  const auto copy = [](MPI_Comm, int, void*, void*, void*, int* is_copied) {
    *is_copied = 0;
    return MPI_SUCCESS;
  };
  const auto on_finalize = [](MPI_Comm, int, void* group, void*) {
    static_cast<Group*>(group)->leave();
    return MPI_SUCCESS;
  };
  int key = 0;
  mpi_.check(mpi_.MPI_Comm_create_keyval(copy, on_finalize, &key, nullptr));
  mpi_.check(mpi_.MPI_Comm_set_attr(mpi_.self, key, this));
}

// Ending is one more call, so a rank that still waits for this one gets an error instead.
void Group::leave() noexcept {
  const std::lock_guard lock(mutex_);
  // An error here only says that another rank was not ending, which that rank reports.
  try {
    if (ending_.empty()) agree(std::string(kEnded));
    ending_ = "the host has finalized MPI";
  } catch (...) {  // NOLINT(bugprone-empty-catch)
  }
}

void Group::agree(const std::string& description) {
  const int64_t hash = hash_of(description);
  std::array<int64_t, 3> facts{hash, -hash, std::ssize(description)};
  mpi_.check(mpi_.MPI_Allreduce(MPI_IN_PLACE, facts.data(), facts.size(), mpi_.type(DType::kInt64),
                                mpi_.op("max"), ranks_));
  if (facts[0] != -facts[1]) explain_disagreement(description, facts[2]);
}

void Group::explain_disagreement(const std::string& description, int64_t longest) {
  const int width = static_cast<int>(longest) + 1;
  std::string own = description;
  own.resize(width);
  std::string all(own.size() * place_.size, '\0');
  mpi_.check(
      mpi_.MPI_Allgather(own.data(), width, mpi_.byte, all.data(), width, mpi_.byte, ranks_));
  const auto of = [&](int rank) { return std::string_view(&all[own.size() * rank]); };
  int other = 0;
  for (int rank = place_.size - 1; rank >= 0; --rank) {
    if (of(rank) == kEnded) ending_ = text("rank ", rank, ' ', kEnded);
    if (of(rank) != of(0)) other = rank;
  }
  if (!ending_.empty()) fail(OD_FAILED, ending_);
  fail(OD_INVALID_ARGUMENT, "rank 0 ", differing_line(of(0), of(other)), ", but rank ", other, ' ',
       differing_line(of(other), of(0)));
}

MPI_Op Group::operation(DType dtype, std::string_view reduction) {
  if (is_float(dtype) && reduction == "sum") return mpi_.op(reduction);
  MPI_User_function* function = combiner_for(dtype, reduction);
  MPI_Op& made = operations_[function];
  if (made == nullptr) mpi_.check(mpi_.MPI_Op_create(function, /*commute=*/1, &made));
  return made;
}

Group::Turn::Turn(Place place, const std::string& description)
    : group_(of_process()), lock_(group_.mutex_) {
  if (!group_.ending_.empty()) fail(OD_FAILED, group_.ending_);
  if (group_.ranks_ == nullptr) group_.join(place);
  if (group_.process_ != getpid()) fail(OD_FAILED, "a forked child is not one of the ranks");
  int may_call = 1;
  if (group_.is_for_one_thread_) group_.mpi_.check(group_.mpi_.MPI_Is_thread_main(&may_call));
  if (may_call == 0) fail(OD_FAILED, "the host has initialized MPI for its main thread only");
  group_.agree(description);
}

void Group::Turn::all_reduce(const std::byte* source, std::byte* target, int64_t count, DType dtype,
                             std::string_view op) const {
  const Library& mpi = group_.mpi_;
  for (int64_t first = 0; first < count; first += kLargestMessage) {
    const int64_t at = first * size_of(dtype);
    mpi.check(mpi.MPI_Allreduce(source == target ? MPI_IN_PLACE : source + at, target + at,
                                static_cast<int>(std::min(count - first, kLargestMessage)),
                                mpi.type(dtype), group_.operation(dtype, op), group_.ranks_));
  }
}

void Group::Turn::broadcast(std::byte* data, int64_t bytes, int root) const {
  const Library& mpi = group_.mpi_;
  for (int64_t at = 0; at < bytes; at += kLargestMessage) {
    mpi.check(mpi.MPI_Bcast(data + at, static_cast<int>(std::min(bytes - at, kLargestMessage)),
                            mpi.byte, root, group_.ranks_));
  }
}

}  // namespace opdock::mpi
