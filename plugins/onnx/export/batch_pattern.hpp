// How a block's graph follows from the batch size, as two traces suggest and others must confirm.
#pragma once

#include "onnx/export/draft.hpp"

namespace opdock::onnx::writer {

// Both the constructor and confirm() fail with OD_UNSUPPORTED, and say why, if no one graph serves
// all the drafts so far.
class BatchPattern {
 public:
  // Borrows `example`. The sizes differ.
  BatchPattern(const Draft& example, int64_t batch, const Draft& other, int64_t size);

  void confirm(const Draft& draft, int64_t size);

  // The example's graph, with what depends on the batch computed from it.
  Draft opened() const;

 private:
  // A list of integers, as slope * batch + offset.
  struct Line {
    static std::optional<Line> through(Ints first, int64_t batch, Ints second, int64_t size);
    bool gives(Ints list, int64_t size) const;

    Shape slope, offset;
  };

  // With neither line, the constant is the same for all sizes.
  struct Rule {
    std::optional<Line> values{};
    std::optional<Line> shape{};
    std::string filling{};  // the bytes of the one value that fills `shape`
  };

  void require_same_nodes(const Draft& draft, int64_t size) const;
  static Rule rule_for(const DraftConstant& constant, int64_t batch, const Tensor& other,
                       int64_t size);
  static bool follows(const Rule& rule, const Tensor& example, const Tensor& data, int64_t size);

  const Draft& example_;
  std::vector<Rule> rules_;  // for its constants
  std::vector<DraftPort> inputs_;
  std::vector<DraftPort> outputs_;
};

}  // namespace opdock::onnx::writer
