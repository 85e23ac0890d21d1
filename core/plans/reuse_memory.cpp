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
std::vector<Life> lives_of(const Program& program) {
  std::vector<Life> lives(program.buffers.size());
  for (int i = 0; i < std::ssize(program.instructions); ++i) {
    for (const Place& place : program.instructions[i].operands) lives[place.buffer].include({i, i});
  }
  for (const Place& result : program.results) lives[result.buffer].last = kBeyondTheCall;
  for (size_t id = 0; id < lives.size(); ++id) {
    if (program.buffers[id].parent != kNone) lives[program.buffers[id].parent].include(lives[id]);
  }
  return lives;
}

// Where a kernel may overwrite its first input and that dies there, the two share their memory,
// which is still in a cache.
void overwrite_dying_inputs(Program& program) {
  const std::vector<Life> lives = lives_of(program);
  std::vector<int> root(program.buffers.size());
  for (int id = std::ssize(root) - 1; id >= 0; --id) {
    root[id] = program.buffers[id].parent == kNone ? id : root[program.buffers[id].parent];
  }
  for (int i = 0; i < std::ssize(program.instructions); ++i) {
    const Instruction& instruction = program.instructions[i];
    if ((instruction.plan->flags & OD_OFFER_IN_PLACE) == 0 || instruction.input_count() == 0)
      continue;
    const Place& input = instruction.operands[0];
    const Place& output = instruction.operands[instruction.input_count()];
    Buffer& buffer = program.buffers[input.buffer];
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
void flatten(Program& program) {
  for (auto buffer = program.buffers.rbegin(); buffer != program.buffers.rend(); ++buffer) {
    if (buffer->parent != kNone && program.buffers[buffer->parent].parent != kNone) {
      buffer->offset += program.buffers[buffer->parent].offset;
      buffer->parent = program.buffers[buffer->parent].parent;
    }
  }
  const auto lift = [&](Place& place) {
    const Buffer& buffer = program.buffers[place.buffer];
    if (buffer.parent != kNone)
      place = {buffer.parent, place.offset + buffer.offset, place.desc, place.origin};
  };
  for (Instruction& instruction : program.instructions) {
    std::ranges::for_each(instruction.operands, lift);
    program.most_operands = std::max(program.most_operands, instruction.operands.size());
  }
  std::ranges::for_each(program.results, lift);
}

}  // namespace

void assign_memory(Program& program, bool reuses) {
  if (reuses) overwrite_dying_inputs(program);
  flatten(program);

  const std::vector<Life> lives = lives_of(program);
  std::vector<std::vector<int>> born(program.instructions.size());
  std::vector<std::vector<int>> dying(program.instructions.size());
  for (int id = 0; id < std::ssize(lives); ++id) {
    Buffer& buffer = program.buffers[id];
    const bool temporary = buffer.kind == Kind::kTemporary && buffer.parent == kNone;
    if (buffer.kind == Kind::kAppended || (temporary && lives[id].last == kBeyondTheCall)) {
      if (temporary) buffer.kind = Kind::kResult;
      buffer.index = static_cast<int>(program.result_buffers.size());
      program.result_buffers.push_back(id);
    } else if (temporary && lives[id].last != kNone && buffer.bytes > 0) {
      born[lives[id].first].push_back(id);
      if (reuses) dying[lives[id].last].push_back(id);
    }
  }

  Arena arena;
  for (size_t i = 0; i < born.size(); ++i) {
    for (const int id : born[i])
      program.buffers[id].offset = arena.take(Allocator::aligned(program.buffers[id].bytes));
    for (const int id : dying[i])
      arena.give_back(program.buffers[id].offset, Allocator::aligned(program.buffers[id].bytes));
  }
  program.arena_bytes = arena.size();
  for (int i = 0; i < std::ssize(program.instructions); ++i) {
    const Instruction& instruction = program.instructions[i];
    if (instruction.tail) program.appends.push_back(i);
    program.scratch_bytes = std::max({program.scratch_bytes, instruction.plan->scratch_bytes,
                                      instruction.tail ? instruction.tail->scratch_bytes : 0});
  }
  program.has_only_views = program.instructions.empty() && program.result_buffers.empty();
}

}  // namespace opdock::core
