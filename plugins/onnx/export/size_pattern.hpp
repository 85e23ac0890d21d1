// What a graph has as plain numbers, although they follow from the extents of its inputs: as traces
// at other sizes suggest, and further ones must confirm.
#pragma once

#include "onnx/export/draft.hpp"

namespace opdock::onnx::writer {

// Axes of the inputs that always have the same extent.
struct OpenAxis {
  std::string words() const { return name == "batch" ? "a batch" : "an extent"; }
  std::string name;
  int64_t example;
  std::vector<std::pair<size_t, size_t>> places;  // an input, and an axis of it
};

// Both add() and confirm() fail with OD_UNSUPPORTED, and say why, if no one graph serves all the
// drafts so far.
class SizePattern {
 public:
  // Borrows `example`.
  explicit SizePattern(const Draft& example);

  std::span<const OpenAxis> axes() const { return axes_; }
  // Their extents in the example.
  const Shape& examples() const { return examples_; }

  // In `other` that axis has `size`, and nothing else has changed.
  void add(const OpenAxis& axis, const Draft& other, int64_t size);
  // `sizes` has an extent for each axis.
  void confirm(const Draft& draft, Ints sizes);

  // The example's graph, with what depends on the axes computed from them.
  Draft opened() const;

 private:
  // An integer: a sum of multiples of the axes, or a multiple of the product of some.
  struct Formula {
    static std::optional<Formula> through(int64_t example, Ints examples, Ints others, Ints sizes);
    bool varies() const { return std::ranges::count(slopes, 0) < std::ssize(slopes); }
    std::optional<int64_t> at(Ints sizes) const;

    int64_t base;  // what the sum or the product starts with
    Shape slopes;
    bool is_product = false;
  };
  using Formulas = std::vector<Formula>;

  struct Rule {
    enum class Kind { kSame, kValues, kFilled, kCounting };

    Kind kind = Kind::kSame;
    Formulas formulas{};    // for its values, or else for its shape
    std::string filling{};  // the bytes of the one value
  };

  std::string words_for(Ints sizes) const;
  void require_same_nodes(const Draft& draft, Ints sizes) const;
  Rule rule_for(size_t constant) const;
  std::optional<Formulas> fit(const Shape& example, const std::vector<Shape>& others) const;
  static bool follows(const Rule& rule, const Tensor& example, const Tensor& data, Ints sizes);
  Wire compute(Draft& draft, const Formulas& formulas, Wires& extents) const;

  const Draft* example_;
  std::vector<OpenAxis> axes_;
  Shape examples_;
  // For each axis: another size, and the constants there.
  Shape other_sizes_;
  std::vector<std::vector<DraftConstant>> others_;
  std::vector<Rule> rules_;  // for the example's constants
  std::vector<DraftPort> inputs_;
  std::vector<DraftPort> outputs_;
};

}  // namespace opdock::onnx::writer
