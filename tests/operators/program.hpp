// A random chain of operators, in which each result is compared with the model's as it is made. The
// model then goes on from the backend's values, so rounding errors do not add up along the chain.
#pragma once

#include <list>

#include "operators/draw.hpp"
#include "operators/model.hpp"

namespace opdock::test {

struct Variable {
  std::string name;
  Tensor tensor;
  Array array;  // what it held when it was made
};

// One call, and what the model says of it.
struct Step {
  std::string op;
  std::vector<const Variable*> inputs;
  std::vector<Value> attributes;
  Array expected;
};

// A range of an axis, with its bounds resolved.
struct Span {
  int64_t first;
  int64_t count;
  int64_t step = 1;
};

// Any check that fails throws. Variables live until they are updated.
class Program {
 public:
  // With `tuned`, a reorder is a failure, and so is a fallback on the dtypes that `simd` covers.
  Program(const Session& session, uint64_t seed, bool tuned)
      : draw(seed), session_(session), tuned_(tuned) {}

  // An earlier result, or else a new input, of at least this rank.
  const Variable& pick(int least_rank = 0);
  void forget_results() { results_.clear(); }
  // New values, in some layout and often a view.
  const Variable& input(const Shape& shape, DType dtype);
  const Variable& input(const Array& array);

  const Variable& view(const Step& step);
  // Now and then also writes the result into a window of a larger tensor.
  const Variable& compute(const Step& step);
  // The result replaces the first input, which is often left as its storage's only owner.
  const Variable& update(const Step& step);
  // Checks that no variable has changed, and that all padding is zero.
  void finish();

  const std::string& listing() const { return listing_; }

  Draw draw;

 private:
  const Variable& keep(Tensor tensor, const Array& expected);
  const Variable& in_some_layout(const Array& array);
  const Variable& run(const Step& step, const std::function<Tensor(const Attributes&)>& call);
  void write_into_window(const Step& step, const Array& result);

  const Session& session_;
  bool tuned_;
  std::list<Variable> variables_;
  std::vector<const Variable*> results_;
  int count_ = 0;
  std::string listing_;
};

// The model of slice_update, and a slice with its model.
Array updated(const Array& x, const std::vector<Span>& spans, const Array& value);
Step slice_step(const Variable& x, const std::vector<Span>& spans);

// Each adds one random operator of its family.
void add_unary(Program& program);
void add_binary(Program& program);
void add_where(Program& program);
void add_cast(Program& program);
void add_slice(Program& program);
void add_rearrangement(Program& program);
void add_concat(Program& program);
void add_stack(Program& program);
void add_gather(Program& program);
void add_pad(Program& program);
void add_assignment(Program& program);
void add_reduction(Program& program);
void add_softmax(Program& program);

}  // namespace opdock::test
