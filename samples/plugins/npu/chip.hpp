// Stands for a vendor's driver. The chip runs an image of instructions and weights on tensors in
// its own memory, at any size. It has no way to run a single operator.
#pragma once

#include <cstring>
#include <opdock/plugin.hpp>

namespace npu {

using opdock::Shape;

enum class Opcode : int32_t { kConstant, kAdd, kRelu, kMatmul, kConv };

// Registers hold tensors. Those of a call's inputs and outputs are named by the image's header.
struct Instruction {
  Opcode opcode;
  int32_t result;
  std::array<int32_t, 3> operands{-1, -1, -1};
  // A constant's rank and extents, whose elements follow; or a convolution's strides and padding.
  std::array<int32_t, 7> numbers{};
};

// What follows it: the registers of the inputs, those of the outputs, and the instructions.
struct Header {
  int32_t registers;
  int32_t inputs;
  int32_t outputs;
};

struct Register {
  Shape shape;
  std::vector<float> elements;
};

inline Register add(const Register& a, const Register& b) {
  Register sum{a.shape.size() > b.shape.size() ? a.shape : b.shape, {}};
  const auto extent = [](const Register& x, size_t from_end) {
    return from_end < x.shape.size() ? x.shape.rbegin()[from_end] : 1;
  };
  for (size_t i = 0; i < sum.shape.size(); ++i)
    sum.shape.rbegin()[i] = extent(a, i) == 1 ? extent(b, i) : extent(a, i);
  const auto broadcast = [&](const Register& x, int64_t place) {
    int64_t own = 0;
    for (int64_t i = 0, stride = 1; i < std::ssize(sum.shape); stride *= extent(x, i++)) {
      own += place % extent(sum, i) % extent(x, i) * stride;
      place /= extent(sum, i);
    }
    return x.elements[own];
  };
  for (int64_t i = 0; i < opdock::element_count(sum.shape); ++i)
    sum.elements.push_back(broadcast(a, i) + broadcast(b, i));
  return sum;
}

inline Register matmul(const Register& x, const Register& weight) {
  const int64_t depth = weight.shape[0];
  const int64_t columns = weight.shape[1];
  Register y{x.shape, {}};
  y.shape.back() = columns;
  y.elements.resize(opdock::element_count(y.shape));
  for (int64_t i = 0; i < std::ssize(x.elements); ++i) {
    for (int64_t n = 0; n < columns; ++n)
      y.elements[i / depth * columns + n] +=
          x.elements[i] * weight.elements[i % depth * columns + n];
  }
  return y;
}

inline Register conv(const Register& x, const Register& weight, const Register* bias,
                     const std::array<int32_t, 7>& numbers) {
  const auto [down, across, top, left, bottom, right, unused] = numbers;
  const Shape& w = weight.shape;
  const int64_t height = (x.shape[2] + top + bottom - w[2]) / down + 1;
  const int64_t width = (x.shape[3] + left + right - w[3]) / across + 1;
  Register y{{x.shape[0], w[0], height, width}, {}};
  y.elements.resize(opdock::element_count(y.shape));
  for (int64_t i = 0; i < std::ssize(y.elements); ++i) {
    const int64_t image = i / (w[0] * height * width);
    const int64_t filter = i / (height * width) % w[0];
    const float* tap = weight.elements.data() + filter * w[1] * w[2] * w[3];
    float sum = bias != nullptr ? bias->elements[filter] : 0;
    for (int64_t t = 0; t < w[1] * w[2] * w[3]; ++t) {
      const int64_t row = i / width % height * down - top + t / w[3] % w[2];
      const int64_t column = i % width * across - left + t % w[3];
      if (row < 0 || row >= x.shape[2] || column < 0 || column >= x.shape[3]) continue;
      const int64_t plane = image * w[1] + t / (w[2] * w[3]);
      sum += tap[t] * x.elements[(plane * x.shape[2] + row) * x.shape[3] + column];
    }
    y.elements[i] = sum;
  }
  return y;
}

// The operands are the inputs and then the outputs, in the chip's memory.
inline void execute(std::string_view image, std::span<const od_operand> operands) {
  const auto read = [&](void* target, size_t bytes) {
    image.remove_prefix(image.copy(static_cast<char*>(target), bytes));
  };
  Header header{};
  read(&header, sizeof header);
  std::vector<int32_t> ports(header.inputs + header.outputs);
  read(ports.data(), ports.size() * sizeof(int32_t));
  const auto memory = [&](int port) {
    return static_cast<float*>(operands[port].buffer) + operands[port].offset / sizeof(float);
  };
  std::vector<Register> registers(header.registers);
  for (int port = 0; port < header.inputs; ++port) {
    const opdock::DescView desc(operands[port].desc);
    registers[ports[port]] = {{desc.shape().begin(), desc.shape().end()},
                              {memory(port), memory(port) + desc.elements()}};
  }
  for (Instruction next{}; !image.empty();) {
    read(&next, sizeof next);
    const auto operand = [&](int i) {
      return next.operands[i] < 0 ? nullptr : &registers[next.operands[i]];
    };
    Register& result = registers[next.result];
    if (next.opcode == Opcode::kConstant) {
      result.shape.assign(&next.numbers[1], &next.numbers[1] + next.numbers[0]);
      result.elements.resize(opdock::element_count(result.shape));
      read(result.elements.data(), result.elements.size() * sizeof(float));
    } else if (next.opcode == Opcode::kRelu) {
      result = *operand(0);
      for (float& element : result.elements) element = element < 0 ? 0 : element;
    } else if (next.opcode == Opcode::kConv) {
      result = conv(*operand(0), *operand(1), operand(2), next.numbers);
    } else {
      result = (next.opcode == Opcode::kAdd ? add : matmul)(*operand(0), *operand(1));
    }
  }
  for (int port = header.inputs; port < std::ssize(ports); ++port)
    std::ranges::copy(registers[ports[port]].elements, memory(port));
}

}  // namespace npu
