// The kernel of all_reduce and broadcast_from.
#pragma once

#include "mpi/group.hpp"
#include "opdock/cpp/kernel.hpp"

namespace opdock::mpi {

class Collective {
 public:
  static void query(Query& query, Place place);
  Collective(const Signature& call, Place place);

  int64_t scratch_bytes() const { return scratch_bytes_; }
  void run(const Frame& frame) const;

 private:
  // One operand, sent from where it is, or several small ones that are first put side by side.
  struct Message {
    DType dtype;
    std::vector<int> operands;
    int64_t bytes;
  };

  void add_to_message(int operand, const DescView& desc);
  void send(const Group::Turn& turn, const Message& message, const std::byte* source,
            std::byte* target) const;

  Place place_;
  std::string reduction_;  // empty for a broadcast
  int root_ = 0;
  std::string description_;
  std::vector<Message> messages_;
  int64_t scratch_bytes_ = 0;
};

}  // namespace opdock::mpi
