#include "core/streams/push/crowd.hpp"

namespace opdock::core {
namespace {

// Fewer leave most of a batch idle.
constexpr size_t kFewestInNarrow = 3;
constexpr size_t kFewestInWide = 11;

}  // namespace

void Crowd::push_all(Context& context, std::vector<Member> members) {
  const auto model_of = [](const Member& member) { return &member.stream->model(); };
  std::ranges::stable_sort(members, {}, model_of);
  const int most_threads = context.dispatcher().machine().threads;
  const int64_t width =
      std::clamp<int64_t>(ceil_div(std::ssize(members), most_threads), 1, Batches::kWide);
  std::vector<Crowd> crowds;
  int64_t work_bytes = 0;
  for (auto first = members.begin(); first != members.end();) {
    const auto last =
        std::find_if(first, first + std::min(width, members.end() - first),
                     [&](const Member& member) { return model_of(member) != model_of(*first); });
    crowds.push_back(Crowd(context, {std::exchange(first, last), last}));
    work_bytes = std::max(work_bytes, crowds.back().work_bytes_);
  }
  const auto threads = static_cast<int32_t>(std::min<size_t>(most_threads, crowds.size()));
  auto* work = static_cast<std::byte*>(
      context.scratch(context.runtime().cpu(), threads * work_bytes + 1).buffer());
  std::vector<std::exception_ptr> failures(crowds.size());
  std::atomic<size_t> taken = 0;
  auto serve = [&](int32_t thread) {
    for (size_t i = taken++; i < crowds.size(); i = taken++) {
      try {
        crowds[i].push(work + thread * work_bytes);
      } catch (...) {
        for (const Member& member : crowds[i].members_) member.stream->reset();
        failures[i] = std::current_exception();
      }
    }
  };
  const od_thread_pool& pool = context.dispatcher().pool();
  const auto task = [](void* own, int32_t thread) {
    (*static_cast<decltype(serve)*>(own))(thread);
  };
  threads > 1 ? pool.parallel_for(pool.state, threads, task, &serve) : serve(0);
  for (const std::exception_ptr& failure : failures) {
    try {
      if (failure) std::rethrow_exception(failure);
    } catch (const Error& error) {
      fail(error.code(), error.what(), "; the streams that were pushed with it have been reset");
    }
  }
}

// It plans here, so that no task has to.
Crowd::Crowd(Context& context, std::span<const Member> members)
    : members_(members), model_(members[0].stream->model()), done_(members.size()) {
  for (const Member& member : members)
    cursors_.push_back(
        {&member.buffers, member.stream->state_.progress.pushed, member.frames, nullptr});
  for (size_t i = 0; members.size() >= kFewestInNarrow && i < model_.stages.size(); ++i) {
    const Stage& stage = model_.stages[i];
    std::map<const SizedStage*, size_t> counts;
    for (const Member& member : members) {
      const int64_t due = member.stream->next_.done[i] - member.stream->state_.progress.done[i];
      if (due > 0) ++counts[&stage.size_for(due)];
    }
    for (const auto& [size, count] : counts) {
      const int64_t width = count >= kFewestInWide ? Batches::kWide : Batches::kNarrow;
      const Batch* batch = count >= kFewestInNarrow
                               ? model_.batches->find(context, model_, stage, *size, width)
                               : nullptr;
      if (batch == nullptr) continue;
      batches_[{size->index, width}] = batch;
      work_bytes_ = std::max(work_bytes_, batch->work_bytes);
      bases_.resize(std::max(bases_.size(), 1 + batch->offsets.size()));
      operands_.resize(std::max(operands_.size(), batch->plan.most_operands()));
    }
  }
}

void Crowd::push(std::byte* work) {
  const FlushToZero flushing;
  for (const Member& member : members_) std::ranges::fill(member.stream->given_, 0);
  active_.resize(members_.size());
  std::iota(active_.begin(), active_.end(), 0);
  while (!active_.empty()) {
    for (const size_t i : active_) members_[i].stream->start_piece(cursors_[i], false);
    for (size_t stage = 0; stage < model_.stages.size(); ++stage) run_stage(stage, work);
    for (const size_t i : active_) members_[i].stream->end_piece(cursors_[i]);
    std::erase_if(active_, [&](size_t i) {
      return members_[i].stream->state_.progress.pushed ==
             cursors_[i].first_frame + cursors_[i].frames;
    });
  }
}

const Batch* Crowd::batch_for(const SizedStage& size, size_t count) const {
  auto found = batches_.find({size.index, Batches::kWide});
  if (found == batches_.end() || count < kFewestInWide)
    found = batches_.find({size.index, Batches::kNarrow});
  return found != batches_.end() && count >= kFewestInNarrow ? found->second : nullptr;
}

void Crowd::run_stage(size_t index, std::byte* work) {
  const Stage& stage = model_.stages[index];
  for (const size_t i : active_) done_[i] = members_[i].stream->state_.progress.done[index];
  const auto due_of = [&](size_t i) { return members_[i].stream->next_.done[index] - done_[i]; };
  for (const size_t first : active_) {
    while (due_of(first) > 0) {
      const SizedStage& size = stage.size_for(due_of(first));
      alike_.clear();
      std::ranges::copy_if(active_, std::back_inserter(alike_), [&](size_t i) {
        return due_of(i) > 0 && &stage.size_for(due_of(i)) == &size;
      });
      while (const Batch* batch = batch_for(size, alike_.size()))
        run_batch(stage, index, size, *batch, work);
      for (const size_t i : alike_)
        done_[i] += members_[i].stream->run_units(stage, done_[i], due_of(i), nullptr);
    }
    members_[first].stream->end_stage(index, false);
  }
}

void Crowd::run_batch(const Stage& stage, size_t index, const SizedStage& size, const Batch& batch,
                      std::byte* work) {
  const int64_t count = std::min(batch.width, std::ssize(alike_));
  bases_[0] = work;
  std::ranges::transform(batch.offsets, bases_.begin() + 1,
                         [&](int64_t offset) { return work + offset; });
  size_t operand = 0;
  const auto next_place = [&](int64_t row) {
    const size_t own = operand++;
    return bases_[1 + own] + row * batch.pitches[own];
  };
  // Rows to spare repeat the last stream, since stale bytes might be bad indices.
  for (int64_t row = 0; row < batch.width; ++row) {
    const size_t member = alike_[std::min(row, count - 1)];
    const Stream& stream = *members_[member].stream;
    operand = 0;
    for (const Source& source : stage.sources) {
      const int64_t frames = source.is_loop ? -source.offset : source.frames(size.units);
      stream.state_.read(source.ring, done_[member] * source.stride + source.offset, frames,
                         next_place(row), frames);
    }
    for (const int cell : stage.cells)
      std::copy_n(stream.state_.cell(cell), model_.cells[cell].first->desc().bytes(),
                  next_place(row));
    for (const Control& control : model_.controls)
      std::copy_n(stream.controls_.data() + control.offset, control.first->desc().bytes(),
                  next_place(row));
  }
  batch.plan.run(bases_.data(), operands_.data(), *model_.dispatcher, nullptr);
  const size_t first_result = operand;
  for (int64_t row = 0; row < count; ++row) {
    const Stream& stream = *members_[alike_[row]].stream;
    int64_t& done = done_[alike_[row]];
    const int64_t units = std::min(size.units, stream.next_.done[index] - done);
    operand = first_result;
    for (const Sink& sink : stage.sinks)
      stream.state_.write(sink.ring, done * sink.frames, units * sink.frames, next_place(row),
                          size.units * sink.frames);
    for (const int cell : stage.cells)
      std::copy_n(next_place(row), model_.cells[cell].first->desc().bytes(),
                  stream.state_.cell(cell));
    done += units;
  }
  alike_.erase(alike_.begin(), alike_.begin() + count);
}

}  // namespace opdock::core
