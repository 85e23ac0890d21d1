// One push for each of many streams. See od_stream_push_many.
#pragma once

#include "core/streams/push/batches.hpp"
#include "core/streams/push/stream.hpp"

namespace opdock::core {

// Streams of one model, which go through its stages side by side on one thread.
class Crowd {
 public:
  // The stream expects these frames.
  struct Member {
    Stream* stream;
    int64_t frames;
    Stream::Buffers buffers;
  };

  // If a kernel fails, the streams of its crowd are reset.
  static void push_all(Context& context, std::vector<Member> members);

 private:
  Crowd(Context& context, std::span<const Member> members);

  void push(std::byte* work);
  void run_stage(size_t index, std::byte* work);
  // For `alike_`, which it leaves with those that did not fit.
  void run_batch(const Stage& stage, size_t index, const SizedStage& size, const Batch& batch,
                 std::byte* work);
  const Batch* batch_for(const SizedStage& size, size_t count) const;

  std::span<const Member> members_;
  const StreamModel& model_;
  std::map<std::pair<int, int64_t>, const Batch*> batches_;
  int64_t work_bytes_ = 0;
  std::vector<Stream::Cursor> cursors_;
  std::vector<size_t> active_;  // in this piece
  std::vector<size_t> alike_;   // those that run the same plan next
  std::vector<int64_t> done_;   // of each member, in this stage
  std::vector<std::byte*> bases_;
  std::vector<od_operand> operands_;
};

}  // namespace opdock::core
