#include "simd/loops/assembly.hpp"

#include "common/cost.hpp"

namespace opdock::simd {

void Assembly::add(int input, Ints shape, const View& to, const View& from, bool zeroes_padding) {
  size_ = size_of(to.desc.dtype());
  parts_.push_back({input, copies_.size(), 0});
  copies_.emplace_back(shape, to, from, Copy::Options{streaming_, zeroes_padding});
}

void Assembly::repeat_last(int input, int64_t shift) {
  parts_.push_back({input, parts_.back().copy, parts_.back().offset + shift * size_});
}

void Assembly::finish(const Signature& call, int64_t run_bytes) {
  for (Part& part : parts_) part.work_end = footprint_ += copies_[part.copy].footprint();
  threads_ = common::threads_for(call.machine(), common::traffic_ns(call.machine(), footprint_));
  // Parts of less than a few rectangles each cannot be cut into bands.
  constexpr int64_t kLongRun = 1024;
  constexpr int64_t kSmallPart = 64 << 10;
  interleaved_ = parts_.size() > 1 && run_bytes < kLongRun &&
                 footprint_ / std::ssize(parts_) >= kSmallPart * threads_;
}

void Assembly::run(const Frame& frame) const {
  share_out(frame, threads_, [&](Share share, int /*thread*/) {
    if (interleaved_) {
      share.for_each_band(footprint_ / std::ssize(parts_), [&](Share band) {
        for (const Part& part : parts_) run_part(frame, part, band);
      });
    } else if (threads_ == 1) {
      for (const Part& part : parts_) run_part(frame, part, share);
    } else {
      run_in_turn(frame, share);
    }
    if (streaming_) finish_streaming();
  });
}

// Takes the parts, and the fractions of parts, that lie within a share of the whole footprint.
void Assembly::run_in_turn(const Frame& frame, Share share) const {
  const auto begin = static_cast<int64_t>(share.begin * footprint_);
  const auto end = static_cast<int64_t>(share.end * footprint_);
  auto part = std::ranges::upper_bound(parts_, begin, {}, &Part::work_end);
  for (; part != parts_.end(); ++part) {
    const int64_t work = copies_[part->copy].footprint();
    const int64_t start = part->work_end - work;
    if (start >= end) break;
    run_part(frame, *part,
             {begin <= start ? 0 : static_cast<double>(begin - start) / work,
              end >= part->work_end ? 1 : static_cast<double>(end - start) / work});
  }
}

}  // namespace opdock::simd
