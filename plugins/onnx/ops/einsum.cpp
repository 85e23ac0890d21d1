// Einsum, as one matrix product for each pair of operands from left to right.
#include "onnx/ops/parts.hpp"

namespace opdock::onnx {
namespace {

// One for each axis: a letter, or for an axis of the ellipsis its negative distance from the end.
using Labels = Shape;

constexpr std::string_view kEllipsis = "...";

bool contains(const Labels& labels, int64_t label) { return std::ranges::count(labels, label) > 0; }

Labels joined(Labels first, const Labels& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

template <class Test>
Labels filtered(Labels labels, const Test& keeps) {
  std::erase_if(labels, std::not_fn(keeps));
  return labels;
}

// The letters of an operand or of the result.
struct Term {
  explicit Term(std::string spelling) {
    if (const size_t at = spelling.find(kEllipsis); at != std::string::npos) {
      ellipsis = at;
      spelling.erase(at, kEllipsis.size());
    }
    for (const char letter : spelling) {
      if ((letter < 'a' || letter > 'z') && (letter < 'A' || letter > 'Z')) {
        fail(OD_BAD_FILE, "its equation has a stray '", printable({&letter, 1}), '\'');
      }
      letters.push_back(letter);
    }
  }

  Labels labels(int64_t ellipsis_rank) const {
    Labels all = letters;
    for (int64_t i = 1; ellipsis && i <= ellipsis_rank; ++i)
      all.insert(all.begin() + *ellipsis, -i);
    return all;
  }

  Labels letters;
  std::optional<size_t> ellipsis;
};

struct Operand {
  int axis_of(int64_t label) const {
    return static_cast<int>(std::ranges::find(labels, label) - labels.begin());
  }
  Shape extents_of(const Labels& some) const {
    Shape extents;
    for (const int64_t label : some) extents.push_back(tensor.extent(axis_of(label)));
    return extents;
  }
  Tensor ordered(const Labels& order) const {
    Shape axes;
    for (const int64_t label : order) axes.push_back(axis_of(label));
    return transpose(tensor, axes);
  }
  Tensor matrices(const Labels& batch, const Labels& rows, const Labels& columns) const {
    return reshape(ordered(joined(joined(batch, rows), columns)),
                   joined(extents_of(batch),
                          {element_count(extents_of(rows)), element_count(extents_of(columns))}));
  }

  void take_diagonals() {
    for (int axis = tensor.rank() - 1; axis > 0; --axis) {
      const int first = axis_of(labels[axis]);
      if (first == axis) continue;
      if (tensor.extent(first) != tensor.extent(axis)) {
        fail(OD_INVALID_ARGUMENT, "shape ", tensor.shape(), " has no diagonal over axes ", first,
             " and ", axis);
      }
      const Tensor places = counting(tensor, tensor.extent(axis));
      tensor = index(move_axis(tensor, axis, first + 1), {places, places}, Shape{first, first + 1});
      labels.erase(labels.begin() + axis);
    }
  }

  void sum_all_but(const Labels& kept) {
    Shape axes;
    for (int axis = 0; axis < tensor.rank(); ++axis) {
      if (!contains(kept, labels[axis])) axes.push_back(axis);
    }
    if (!axes.empty()) tensor = sum(tensor, axes);
    std::erase_if(labels, [&](int64_t label) { return !contains(kept, label); });
  }

  Tensor tensor;
  Labels labels;
};

// The axes of `a` that `b` has and that do not just broadcast.
Labels matched(const Operand& a, const Operand& b) {
  return filtered(a.labels, [&](int64_t label) {
    if (!contains(b.labels, label)) return false;
    const int64_t own = a.tensor.extent(a.axis_of(label));
    const int64_t other = b.tensor.extent(b.axis_of(label));
    if (own != other && own != 1 && other != 1) {
      fail(OD_INVALID_ARGUMENT, "shapes ", a.tensor.shape(), " and ", b.tensor.shape(),
           " give one label the extents ", own, " and ", other);
    }
    return own == other;
  });
}

Operand contract(Operand a, Operand b, const Labels& needed) {
  const Labels kept = joined(needed, matched(a, b));
  a.sum_all_but(kept);
  b.sum_all_but(kept);
  const auto in_a = [&](int64_t label) { return contains(a.labels, label); };
  const auto in_b = [&](int64_t label) { return contains(b.labels, label); };
  const auto is_needed = [&](int64_t label) { return contains(needed, label); };
  const Labels batch = filtered(filtered(a.labels, in_b), is_needed);
  const Labels inner = filtered(a.labels, std::not_fn(is_needed));
  const Labels rows = filtered(a.labels, std::not_fn(in_b));
  const Labels columns = filtered(b.labels, std::not_fn(in_a));
  const Tensor product = call(inner.empty() ? "multiply" : "matmul",
                              {a.matrices(batch, rows, inner), b.matrices(batch, inner, columns)});
  Shape shape = product.shape();
  shape.resize(batch.size());
  return {reshape(product, joined(joined(shape, a.extents_of(rows)), b.extents_of(columns))),
          joined(joined(batch, rows), columns)};
}

// Without an arrow, the result has the ellipsis and then the letters that occur once, in order.
Term result_term(const std::string& equation, size_t arrow, const Labels& letters) {
  if (arrow == std::string::npos) {
    Term term{std::string(kEllipsis)};
    term.letters =
        filtered(letters, [&](int64_t letter) { return std::ranges::count(letters, letter) == 1; });
    std::ranges::sort(term.letters);
    return term;
  }
  Term term(equation.substr(arrow + 2));
  for (const int64_t letter : term.letters) {
    if (contains(letters, letter) && std::ranges::count(term.letters, letter) == 1) continue;
    fail(OD_BAD_FILE, "in its equation, '", static_cast<char>(letter),
         "' must be in an operand and just once in the result");
  }
  return term;
}

}  // namespace

Step einsum_step(NodeReader& node, const char* /*op*/) {
  const std::optional<std::string_view> given = node.string("equation");
  if (!given) fail(OD_BAD_FILE, "attribute \"equation\" is missing");
  std::string equation(*given);
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  std::vector<Term> terms;
  Labels letters;
  for (size_t begin = 0, last = std::min(arrow, equation.size()); begin <= last;) {
    const size_t end = std::min(equation.find(',', begin), last);
    letters = joined(letters, terms.emplace_back(equation.substr(begin, end - begin)).letters);
    begin = end + 1;
  }
  if (terms.size() != node.input_count()) {
    fail(OD_BAD_FILE, "its equation has ", terms.size(), " operands, but it has ",
         node.input_count());
  }
  return [terms, result = result_term(equation, arrow, letters)](NodeCall& io) {
    std::vector<Operand> operands;
    int64_t ellipsis_rank = 0;
    for (size_t i = 0; i < terms.size(); ++i) {
      const auto named = static_cast<int>(terms[i].letters.size());
      const Tensor& x = ranked(io, i, named, terms[i].ellipsis ? INT32_MAX : named);
      ellipsis_rank = std::max<int64_t>(ellipsis_rank, x.rank() - named);
      operands.push_back({x, terms[i].labels(x.rank() - named)});
      operands.back().take_diagonals();
    }
    const Labels wanted = result.labels(ellipsis_rank);
    Operand total = operands[0];
    for (size_t i = 1; i < operands.size(); ++i) {
      Labels needed = wanted;
      for (size_t j = i + 1; j < operands.size(); ++j) needed = joined(needed, operands[j].labels);
      total = contract(std::move(total), operands[i], needed);
    }
    total.sum_all_but(wanted);
    io.give(cast(total.ordered(wanted), io.tensor(0).dtype()));
  };
}

}  // namespace opdock::onnx
