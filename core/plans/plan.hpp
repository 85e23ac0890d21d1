// A planned graph on one device: a flat list of prepared kernels, whose operands have fixed places.
#pragma once

#include "core/graph/evaluate.hpp"
#include "core/plans/decisions.hpp"
#include "core/plans/executor.hpp"
#include "core/reports/explain.hpp"

namespace opdock::core {

struct Buffer {
  enum class Kind {
    kTemporary,  // in the arena
    kArgument,
    kConstant,  // see PlanConstant
    kResult,    // allocated on each call
    kAppended,  // a result whose storage an append finds or allocates
  };

  Kind kind = Kind::kTemporary;
  int index = 0;  // among those of its kind; results and appended ones count together
  int64_t bytes = 0;
  int parent = kNone;      // a buffer that it lies inside
  int64_t offset = 0;      // in the parent, or else in the arena
  int room = kNone;        // among the plan's, if a concat makes it
  bool has_parts = false;  // that lie inside it because a concat was placed
};

struct Place {
  int buffer = kNone;
  int64_t offset = 0;
  DescriptorRef desc;
  int origin = buffer;   // where its values were first written, before conversions and nesting
  bool is_open = false;  // a view whose range follows from sizes
};

// How a constant buffer is made from a constant edge.
struct PlanConstant {
  EdgeId edge;
  int64_t offset = 0;       // of the view that is converted
  registry::Route route{};  // empty to use the edge as it is
};

struct Instruction {
  SelectionRef selection;
  std::vector<Place> operands;  // the inputs, then the outputs
  std::shared_ptr<const Site> site;
  // For an append: `selection` writes everything to fresh storage, and this the rest to claimed
  // room.
  SelectionRef append{};

  // A conversion is explained in the record of the instruction that needed it.
  std::optional<registry::Conversion::Kind> conversion{};
  std::vector<OperandConversion> conversions{};
  // Concats that are complete after it, without having run. They are kept for the records.
  std::vector<Instruction> placed{};
  int node = kNone;  // if it stands for a whole one

  size_t input_count() const { return operands.size() - selection->outputs.size(); }
};

struct Plan : std::enable_shared_from_this<Plan> {
  const Device* device = nullptr;
  std::optional<od_replay_def> replay;  // if its calls may be recorded
  std::vector<Buffer> buffers;
  std::vector<Room> rooms;
  std::vector<PlanConstant> constants;
  std::vector<Instruction> instructions;
  std::vector<Place> results;

  // Once memory is assigned, places name only buffers that have no parent.
  std::vector<int> result_buffers;
  std::vector<int> appends;      // the instructions that may append
  std::vector<Launch> launches;  // their bases are buffers
  // What a call runs. A patched plan has only the instructions in which it differs from `original`,
  // and runs the others from there.
  std::vector<std::span<const Launch>> stretches;
  std::shared_ptr<const Plan> original;
  int64_t arena_bytes = 0;
  int64_t scratch_bytes = 0;
  size_t most_operands = 0;
  bool has_only_views = false;
  bool is_brief = false;  // as a Selection

  int add_buffer(const Buffer& buffer) {
    buffers.push_back(buffer);
    return static_cast<int>(buffers.size() - 1);
  }
};

// Turns decisions into instructions. Views become offsets. Throws OD_UNSUPPORTED if a node leaves
// `device`.
Plan lower(const Decisions& decisions, const Device& device);

// Has the producers of a concat's operands write straight into its result.
void place_concats(Context& context, Plan& plan);

// Places the temporaries in the arena. With `reuses`, they share memory once they are dead.
void assign_memory(Plan& plan, bool reuses);

// Once memory is assigned. An append gives two launches, of which each call runs one.
void list_launches(Plan& plan);

// The tensor at a place in an argument or a constant.
[[gnu::always_inline]] inline TensorRef given_tensor(const Plan& plan, const Place& place,
                                                     std::span<const TensorRef> constants,
                                                     Inputs arguments) {
  const Buffer& buffer = plan.buffers[place.buffer];
  Tensor& whole =
      buffer.kind == Buffer::Kind::kConstant ? *constants[buffer.index] : *arguments[buffer.index];
  return view_of(whole, place.desc, place.offset);
}

void run_kernels(Context& context, const Plan& plan, std::span<const TensorRef> constants,
                 Inputs arguments, Outputs results);

// Null results are made; otherwise all are written into, and have been checked.
[[gnu::always_inline]] inline void run_plan(Context& context, const Plan& plan,
                                            std::span<const TensorRef> constants, Inputs arguments,
                                            Outputs results) {
  if (!plan.has_only_views || (!results.empty() && results[0])) {
    return run_kernels(context, plan, constants, arguments, results);
  }
  for (size_t i = 0; i < results.size(); ++i) {
    results[i] = given_tensor(plan, plan.results[i], constants, arguments);
  }
}

}  // namespace opdock::core
