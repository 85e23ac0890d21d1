// A planned graph on one device: a flat list of prepared kernels, whose operands have fixed places.
#pragma once

#include "core/graph/evaluate.hpp"
#include "core/plans/executor.hpp"
#include "core/reports/explain.hpp"

namespace opdock::core {

struct Buffer {
  enum class Kind {
    kTemporary,  // in the arena
    kArgument,
    kBound,     // a constant; see Binding
    kResult,    // allocated on each call
    kAppended,  // a result whose storage an append finds or allocates
  };

  Kind kind = Kind::kTemporary;
  int index = 0;  // among those of its kind; results and appended ones count together
  int64_t bytes = 0;
  int parent = kNone;          // a buffer that it lies inside
  int64_t offset = 0;          // in the parent, or else in the arena
  std::optional<Room> room{};  // if a concat makes it
};

struct Place {
  int buffer = kNone;
  int64_t offset = 0;
  DescriptorRef desc;
  int origin = buffer;  // where its values were first written, before conversions and nesting
};

// How a bound buffer is made from a constant edge.
struct Binding {
  EdgeId edge;
  int64_t offset = 0;       // of the view that is converted
  registry::Route route{};  // empty to use the edge as it is
};

struct Instruction {
  PlanRef plan;
  std::vector<Place> operands;  // the inputs, then the outputs
  std::shared_ptr<const Site> site;
  // For an append: `plan` writes everything to fresh storage, and this the rest to claimed room.
  PlanRef tail{};

  // A conversion is explained in the record of the instruction that needed it.
  std::optional<registry::Step::Kind> conversion{};
  std::vector<Conversion> conversions{};
  // Concats that are complete after it, without having run. They are kept for the records.
  std::vector<Instruction> placed{};

  size_t input_count() const { return operands.size() - plan->outputs.size(); }
};

struct Program : std::enable_shared_from_this<Program> {
  const Device* device = nullptr;
  std::optional<od_replay_def> replay;  // if its calls may be recorded
  std::vector<Buffer> buffers;
  std::vector<Binding> bindings;
  std::vector<Instruction> instructions;
  std::vector<Place> results;

  // Once memory is assigned, places name only buffers that have no parent.
  std::vector<int> result_buffers;
  std::vector<int> appends;      // the instructions that have a tail
  std::vector<Launch> launches;  // their bases are buffers
  int64_t arena_bytes = 0;
  int64_t scratch_bytes = 0;
  size_t most_operands = 0;
  bool has_only_views = false;
  bool is_brief = false;  // as a Plan

  int add_buffer(Buffer buffer) {
    buffers.push_back(std::move(buffer));
    return static_cast<int>(buffers.size() - 1);
  }
};

// Turns a graph whose layouts are chosen into instructions. Views become offsets. Throws
// OD_UNSUPPORTED if a node decomposes or leaves `device`.
Program lower(Context& context, const Graph& graph, const Device& device);

// Has the producers of a concat's operands write straight into its result.
void place_concats(Context& context, Program& program);

// Places the temporaries in the arena. With `reuses`, they share memory once they are dead.
void assign_memory(Program& program, bool reuses);

// Once memory is assigned. An append gives two launches, of which each call runs one.
void list_launches(Program& program);

// The tensor at a place in an argument or a bound buffer.
[[gnu::always_inline]] inline TensorRef given_tensor(const Program& program, const Place& place,
                                                     std::span<const TensorRef> bound,
                                                     Inputs arguments) {
  const Buffer& buffer = program.buffers[place.buffer];
  Tensor& whole =
      buffer.kind == Buffer::Kind::kBound ? *bound[buffer.index] : *arguments[buffer.index];
  return view_of(whole, place.desc, place.offset);
}

void run_kernels(Context& context, const Program& program, std::span<const TensorRef> bound,
                 Inputs arguments, Outputs results);

// Null results are made; otherwise all are written into, and have been checked.
[[gnu::always_inline]] inline void run(Context& context, const Program& program,
                                       std::span<const TensorRef> bound, Inputs arguments,
                                       Outputs results) {
  if (!program.has_only_views || (!results.empty() && results[0])) {
    return run_kernels(context, program, bound, arguments, results);
  }
  for (size_t i = 0; i < results.size(); ++i) {
    results[i] = given_tensor(program, program.results[i], bound, arguments);
  }
}

}  // namespace opdock::core
