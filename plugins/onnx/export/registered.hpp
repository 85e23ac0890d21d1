// The operator "D.T" of a plugin is written as a node of the domain D and the type T. If it
// decomposes, the file also defines that as a function, so that any reader can run it.
#pragma once

#include <map>

#include "onnx/export/draft.hpp"

namespace opdock::onnx::writer {

class RegisteredOperators {
 public:
  // Those of the current runtime. Asking for them takes far longer than a small trace does.
  RegisteredOperators();

  std::vector<Value> names() const;
  bool has(std::string_view op) const { return decomposes_.contains(op); }
  // `node` and `tensors` are a trace's.
  Wires write(Draft& draft, const Value& node, std::span<const Value> tensors,
              const Wires& inputs) const;

 private:
  // A function's body keeps only those that do not decompose.
  RegisteredOperators for_a_body() const;

  std::map<std::string, bool, std::less<>> decomposes_;
};

}  // namespace opdock::onnx::writer
