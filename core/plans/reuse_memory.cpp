#include <map>
#include <set>

#include "core/plans/plan.hpp"

namespace opdock::core {
namespace {

using Kind = Buffer::Kind;

constexpr int kBeyondTheCall = INT32_MAX;

// The instructions between which a buffer, or one inside it, is used.
struct Life {
  int first = kBeyondTheCall;
  int last = kNone;

  void include(const Life& other) {
    first = std::min(first, other.first);
    last = std::max(last, other.last);
  }
};

// Hands out offsets by best fit.
class Arena {
 public:
  int64_t size() const { return size_; }

  int64_t take(int64_t bytes) {
    const auto fitting = by_size_.lower_bound({bytes, 0});
    if (fitting != by_size_.end()) {
      const auto [size, offset] = *fitting;
      remove(offset);
      if (size > bytes) insert(offset + bytes, size - bytes);
      return offset;
    }
    int64_t offset = size_;
    if (!gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == size_) {
      offset = gaps_.rbegin()->first;
      remove(offset);
    }
    size_ = Allocator::end_of(offset, bytes);
    return offset;
  }

  void give_back(int64_t offset, int64_t bytes) {
    if (gaps_.contains(offset + bytes)) bytes += remove(offset + bytes);
    if (const auto after = gaps_.lower_bound(offset); after != gaps_.begin()) {
      const auto [start, size] = *std::prev(after);
      if (start + size == offset) {
        offset = start;
        bytes += remove(start);
      }
    }
    insert(offset, bytes);
  }

 private:
  void insert(int64_t offset, int64_t bytes) {
    gaps_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }
  int64_t remove(int64_t offset) {
    const int64_t bytes = gaps_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  int64_t size_ = 0;
  std::map<int64_t, int64_t> gaps_;  // sizes by offset
  std::set<std::pair<int64_t, int64_t>> by_size_;
};

// A parent is always made after its children, so it has a higher index.
std::vector<Life> lives_of(const Plan& plan) {
  std::vector<Life> lives(plan.buffers.size());
  for (int i = 0; i < std::ssize(plan.instructions); ++i) {
    for (const Place& place : plan.instructions[i].operands) lives[place.buffer].include({i, i});
  }
  for (const Place& result : plan.results) lives[result.buffer].last = kBeyondTheCall;
  for (size_t id = 0; id < lives.size(); ++id) {
    if (plan.buffers[id].parent != kNone) lives[plan.buffers[id].parent].include(lives[id]);
  }
  return lives;
}

// Where a kernel may overwrite its first input and that dies there, the two share their memory,
// which is still in a cache.
void overwrite_dying_inputs(Plan& plan) {
  const std::vector<Life> lives = lives_of(plan);
  std::vector<int> root(plan.buffers.size());
  for (int id = std::ssize(root) - 1; id >= 0; --id) {
    root[id] = plan.buffers[id].parent == kNone ? id : root[plan.buffers[id].parent];
  }
  for (int i = 0; i < std::ssize(plan.instructions); ++i) {
    const Instruction& instruction = plan.instructions[i];
    if ((instruction.selection->flags & OD_OFFER_IN_PLACE) == 0 || instruction.input_count() == 0)
      continue;
    const Place& input = instruction.operands[0];
    const Place& output = instruction.operands[instruction.input_count()];
    Buffer& buffer = plan.buffers[input.buffer];
    const auto shares = [&](const Place& other) { return root[other.buffer] == input.buffer; };
    if (buffer.kind == Kind::kTemporary && buffer.parent == kNone &&
        lives[input.buffer].last == i && input.offset == 0 && input.desc->equals(*output.desc) &&
        input.desc->is_dense() && buffer.bytes == input.desc->span_bytes() &&
        input.buffer < output.buffer && std::ranges::count_if(instruction.operands, shares) == 1) {
      buffer.parent = output.buffer;
      buffer.offset = output.offset;
    }
  }
}

// Makes every place name a buffer that has no parent.
void flatten(Plan& plan) {
  for (auto buffer = plan.buffers.rbegin(); buffer != plan.buffers.rend(); ++buffer) {
    if (buffer->parent != kNone && plan.buffers[buffer->parent].parent != kNone) {
      buffer->offset += plan.buffers[buffer->parent].offset;
      buffer->parent = plan.buffers[buffer->parent].parent;
    }
    if (buffer->parent != kNone && buffer->has_parts) plan.buffers[buffer->parent].has_parts = true;
  }
  const auto lift = [&](Place& place) {
    const Buffer& buffer = plan.buffers[place.buffer];
    if (buffer.parent != kNone)
      place = {buffer.parent, place.offset + buffer.offset, place.desc, place.origin};
  };
  for (Instruction& instruction : plan.instructions) {
    std::ranges::for_each(instruction.operands, lift);
    plan.most_operands = std::max(plan.most_operands, instruction.operands.size());
  }
  std::ranges::for_each(plan.results, lift);
}

}  // namespace

void assign_memory(Plan& plan, bool reuses) {
  if (reuses) overwrite_dying_inputs(plan);
  flatten(plan);

  const std::vector<Life> lives = lives_of(plan);
  std::vector<std::vector<int>> born(plan.instructions.size());
  std::vector<std::vector<int>> dying(plan.instructions.size());
  for (int id = 0; id < std::ssize(lives); ++id) {
    Buffer& buffer = plan.buffers[id];
    const bool temporary = buffer.kind == Kind::kTemporary && buffer.parent == kNone;
    if (buffer.kind == Kind::kAppended || (temporary && lives[id].last == kBeyondTheCall)) {
      if (temporary) buffer.kind = Kind::kResult;
      buffer.index = static_cast<int>(plan.result_buffers.size());
      plan.result_buffers.push_back(id);
    } else if (temporary && lives[id].last != kNone && buffer.bytes > 0) {
      born[lives[id].first].push_back(id);
      if (reuses) dying[lives[id].last].push_back(id);
    }
  }

  Arena arena;
  for (size_t i = 0; i < born.size(); ++i) {
    for (const int id : born[i])
      plan.buffers[id].offset = arena.take(Allocator::aligned(plan.buffers[id].bytes));
    for (const int id : dying[i])
      arena.give_back(plan.buffers[id].offset, Allocator::aligned(plan.buffers[id].bytes));
  }
  plan.arena_bytes = arena.size();
  for (int i = 0; i < std::ssize(plan.instructions); ++i) {
    const Instruction& instruction = plan.instructions[i];
    if (instruction.append) plan.appends.push_back(i);
    plan.scratch_bytes = std::max({plan.scratch_bytes, instruction.selection->scratch_bytes,
                                   instruction.append ? instruction.append->scratch_bytes : 0});
  }
  plan.has_only_views = plan.instructions.empty() && plan.result_buffers.empty();
}

}  // namespace opdock::core
