// What all reference kernels have in common: they take operands as they are, and write one output.
#pragma once

#include <functional>

#include "opdock/cpp/signature.hpp"
#include "reference/operand.hpp"

namespace opdock {
class Frame;
class Registrar;
}  // namespace opdock

namespace opdock::reference {

inline constexpr double kNsPerElement = 10;

using Inputs = std::span<const Operand>;

// Writes every element of the output. Its padding is seen to afterwards.
using Loop = std::function<void(Inputs in, const Operand& out)>;
// One that uses the frame's threads.
using ThreadedLoop = std::function<void(const Frame& frame, Inputs in, const Operand& out)>;

// Whose layout the output takes, unless one is required of it. Where the ranks differ, it is plain.
enum class Follow { kLargestInput, kFirstInput, kNone };

struct Traits {
  Follow follow = Follow::kFirstInput;
  bool in_place = false;  // see OD_OFFER_IN_PLACE
  // Optional: gives the reason to decline a call, or null.
  const char* (*objection)(const Signature& call) = nullptr;
};

// `prepare` reads a call's attributes, and returns the loop for it.
void add_kernel(Registrar& registrar, std::string_view op, const Traits& traits,
                std::function<Loop(const Signature& call)> prepare);
void add_threaded_kernel(Registrar& registrar, std::string_view op, const Traits& traits,
                         std::function<ThreadedLoop(const Signature& call)> prepare);

// For an operator whose attributes, if any, show in its operands.
void add_loop(Registrar& registrar, std::string_view op, const Traits& traits, const Loop& loop);

// A copy of an attribute, for a loop to keep.
inline Shape list(const Signature& call, std::string_view name) {
  const Ints values = call.ints(name);
  return {values.begin(), values.end()};
}

// An index into `axis` of `x`, counted from its start.
inline int64_t position_of(int64_t index, const Operand& x, int64_t axis) {
  const int64_t extent = x.extent(axis);
  if (index < -extent || index >= extent) {
    fail(OD_OUT_OF_RANGE, "index ", index, " is out of range for axis ", axis, " of shape ",
         x.shape());
  }
  return index < 0 ? index + extent : index;
}

void add_detection(Registrar& registrar);
void add_elementwise(Registrar& registrar);
void add_fourier(Registrar& registrar);
void add_indexing(Registrar& registrar);
void add_matmul(Registrar& registrar);
void add_movement(Registrar& registrar);
void add_quantized(Registrar& registrar);
void add_random(Registrar& registrar);
void add_recurrent(Registrar& registrar);
void add_reductions(Registrar& registrar);
void add_windows(Registrar& registrar);

}  // namespace opdock::reference
