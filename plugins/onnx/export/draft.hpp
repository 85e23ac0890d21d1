// An ONNX graph while it is being written. Its values are numbered, and get their names last.
#pragma once

#include "opdock/cpp/value.hpp"

namespace opdock::onnx::writer {

inline constexpr int64_t kOpset = 20;
inline constexpr int64_t kIrVersion = 9;  // the one that came with that opset

// A value of the graph. One that is left as it starts is an omitted input.
struct Wire {
  int id = -1;
  DType dtype = DType::kFloat32;

  bool operator==(const Wire&) const = default;
};
using Wires = std::vector<Wire>;

struct DraftAttribute {
  DraftAttribute(const char* key, int64_t integer) : name(key), kind(OD_INT), integers{integer} {}
  DraftAttribute(const char* key, Shape list)
      : name(key), kind(OD_INTS), integers(std::move(list)) {}
  DraftAttribute(const char* key, std::string word)
      : name(key), kind(OD_STRING), string(std::move(word)) {}
  static DraftAttribute of_real(const char* key, double value) {
    DraftAttribute attribute(key, Shape());
    attribute.kind = OD_FLOAT;
    attribute.real = static_cast<float>(value);
    return attribute;
  }

  bool operator==(const DraftAttribute&) const = default;

  std::string name;
  od_kind kind;
  Shape integers;
  std::string string;
  float real = 0;
  std::vector<float> reals{};
};
using DraftAttributes = std::vector<DraftAttribute>;

struct DraftNode {
  std::string type;
  Wires inputs;
  Wires outputs;
  DraftAttributes attributes;
  std::string site;  // the block that it came from
  // For a plugin's operator. The body of its function is encoded, or empty if it has none.
  std::string domain{};
  std::string body{};

  bool operator==(const DraftNode&) const = default;
};

struct DraftConstant {
  Wire wire;
  Tensor data;
  std::string parameter{};     // its path; empty for any other constant
  bool may_leave_one = false;  // it is a Reshape's target, in which one extent may be -1
};

struct DraftPort {
  std::string name;
  Wire wire;
  Shape shape;                      // OD_UNKNOWN where it is open
  std::vector<std::string> axes{};  // for each, a name that may be empty
};

struct Draft {
  Wire fresh(DType dtype) { return {wire_count++, dtype}; }

  // Its result has the dtype of its last input.
  Wire apply(const char* type, const Wires& operands, DraftAttributes attributes = {});
  Wire apply(const char* type, DType result, const Wires& operands,
             DraftAttributes attributes = {});
  // Its result has the dtype of `x`, its first input.
  Wire change(const char* type, Wire x, Wires rest, DraftAttributes attributes = {});
  Wire test(const char* type, const Wires& operands) { return apply(type, DType::kBool, operands); }
  Wires apply_many(const char* type, const std::vector<DType>& results, const Wires& operands,
                   DraftAttributes attributes = {});

  Wire constant(Tensor data, std::string parameter = "");
  Wire list(const Shape& values) { return constant(array(values)); }
  // A scalar of the dtype of `like`, which is not a 16-bit float.
  Wire number(double value, Wire like);

  // These add no node where there is nothing to do.
  Wire cast(Wire x, DType dtype);
  Wire transpose(Wire x, const Shape& axes);
  Wire squeeze(Wire x, const Shape& axes);
  Wire unsqueeze(Wire x, const Shape& axes);

  Wire where(Wire condition, Wire a, Wire b) { return apply("Where", {condition, a, b}); }
  Wire reshape(Wire x, const Shape& shape);
  Wire expand(Wire x, const Shape& shape) { return change("Expand", x, {list(shape)}); }
  Wire slice(Wire x, int64_t axis, int64_t begin, int64_t end, int64_t step = 1);
  // As a list of one.
  Wire extent(Wire x, int64_t axis);
  Wire join(const Wires& lists);
  // 0, 1, ... below a count that is a list of one.
  Wire counting(Wire count);

  std::string name;
  std::string note;
  std::vector<DraftPort> inputs;
  std::vector<DraftPort> outputs;
  std::vector<DraftConstant> constants;
  std::vector<DraftNode> nodes;
  int wire_count = 0;
  int64_t most_elements = 0;  // of any tensor in the trace
  bool reads_extents = true;  // forward does, so the trace may differ at another size
  std::string site;           // for the nodes that are added
};

int64_t element_type_of(DType dtype);

// In plain order.
std::string bytes_of(const Tensor& tensor);

}  // namespace opdock::onnx::writer
