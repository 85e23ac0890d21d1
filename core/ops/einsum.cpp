// einsum, as one matrix product for each pair of operands from left to right.
#include <map>

#include "core/ops/parts.hpp"
#include "core/ops/rules.hpp"
#include "core/ops/standard.hpp"
#include "opdock/cpp/definitions.hpp"
#include "opdock/cpp/indexing.hpp"
#include "opdock/cpp/reduce.hpp"

namespace opdock::ops {
namespace {

// One for each axis: a letter, or for an axis of the ellipsis its negative distance from the end.
using Labels = Shape;

constexpr std::string_view kEllipsis = "...";

bool contains(const Labels& labels, int64_t label) { return std::ranges::count(labels, label) > 0; }

template <class List>
List joined(List first, const std::type_identity_t<List>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

template <class Test>
Labels filtered(Labels labels, const Test& keeps) {
  std::erase_if(labels, std::not_fn(keeps));
  return labels;
}

// The letters of an operand or of the result.
struct Subscripts {
  explicit Subscripts(std::string spelling) {
    if (const size_t at = spelling.find(kEllipsis); at != std::string::npos) {
      ellipsis = at;
      spelling.erase(at, kEllipsis.size());
    }
    for (const char letter : spelling) {
      if ((letter < 'a' || letter > 'z') && (letter < 'A' || letter > 'Z')) {
        fail(OD_INVALID_ARGUMENT, "its equation has a stray '",
             letter > ' ' && letter < 127 ? letter : '?', '\'');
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

struct Labelled {
  int axis_of(int64_t label) const {
    return static_cast<int>(std::ranges::find(labels, label) - labels.begin());
  }
  Sizes extents_of(const Labels& some) const {
    Sizes extents;
    for (const int64_t label : some) extents.push_back(tensor.size(axis_of(label)));
    return extents;
  }
  Tensor ordered(const Labels& order) const {
    Shape axes;
    for (const int64_t label : order) axes.push_back(axis_of(label));
    return transpose(tensor, axes);
  }
  Tensor matrices(const Labels& batch, const Labels& rows, const Labels& columns) const {
    return reshape(
        ordered(joined(joined(batch, rows), columns)),
        joined(extents_of(batch), {product_of(extents_of(rows)), product_of(extents_of(columns))}));
  }

  void take_diagonals() {
    for (int axis = tensor.rank() - 1; axis > 0; --axis) {
      const int first = axis_of(labels[axis]);
      if (first == axis) continue;
      Shape beside_first = first_axes(tensor.rank());
      std::rotate(beside_first.begin() + first + 1, beside_first.begin() + axis,
                  beside_first.begin() + axis + 1);
      const Tensor places = counting(tensor, tensor.extent(axis));
      tensor = index(transpose(tensor, beside_first), {places, places}, Shape{first, first + 1});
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
Labels matched(const Labelled& a, const Labelled& b) {
  return filtered(a.labels, [&](int64_t label) {
    return contains(b.labels, label) &&
           a.tensor.size(a.axis_of(label)) == b.tensor.size(b.axis_of(label));
  });
}

Labelled contract(Labelled a, Labelled b, const Labels& needed) {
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
  Sizes shape = product.sizes();
  shape.resize(batch.size());
  return {reshape(product, joined(joined(shape, a.extents_of(rows)), b.extents_of(columns))),
          joined(joined(batch, rows), columns)};
}

// Without an arrow, the result has the ellipsis and then the letters that occur once, in order.
Subscripts result_term(const std::string& equation, size_t arrow, const Labels& letters) {
  if (arrow == std::string::npos) {
    Subscripts term{std::string(kEllipsis)};
    term.letters =
        filtered(letters, [&](int64_t letter) { return std::ranges::count(letters, letter) == 1; });
    std::ranges::sort(term.letters);
    return term;
  }
  Subscripts term(equation.substr(arrow + 2));
  for (const int64_t letter : term.letters) {
    if (contains(letters, letter) && std::ranges::count(term.letters, letter) == 1) continue;
    fail(OD_INVALID_ARGUMENT, "in its equation, '", static_cast<char>(letter),
         "' must be in an operand and just once in the result");
  }
  return term;
}

// The labels of a call's operands, and of its result.
struct Equation {
  explicit Equation(const Signature& call) {
    std::string equation(call.string("equation"));
    std::erase(equation, ' ');
    const size_t arrow = equation.find("->");
    std::vector<Subscripts> terms;
    Labels letters;
    for (size_t begin = 0, last = std::min(arrow, equation.size()); begin <= last;) {
      const size_t end = std::min(equation.find(',', begin), last);
      letters = joined(letters, terms.emplace_back(equation.substr(begin, end - begin)).letters);
      begin = end + 1;
    }
    if (std::ssize(terms) != call.input_count()) {
      fail(OD_INVALID_ARGUMENT, "its equation has ", terms.size(), " operands, but it has ",
           call.input_count());
    }
    int64_t ellipsis_rank = 0;
    for (int i = 0; const Subscripts& term : terms) {
      const int64_t unnamed = call.input(i).rank() - std::ssize(term.letters);
      if (unnamed < 0 || (unnamed > 0 && !term.ellipsis)) {
        fail(OD_INVALID_ARGUMENT, "operand ", i, " has shape ", call.input(i).shape(),
             ", but needs at ", unnamed < 0 ? "least " : "most ", term.letters.size(), " axes");
      }
      ellipsis_rank = std::max(ellipsis_rank, unnamed);
      operands.push_back(term.labels(unnamed));
      ++i;
    }
    result = result_term(equation, arrow, letters).labels(ellipsis_rank);
  }

  std::vector<Labels> operands;
  Labels result;
};

void infer_einsum(Inference& call) {
  const Equation equation(call);
  std::map<int64_t, int64_t> extents;
  for (int i = 0; i < call.input_count(); ++i) {
    const Labels& labels = equation.operands[i];
    const Ints shape = call.input(i).shape();
    for (size_t axis = 0; axis < labels.size(); ++axis) {
      const auto first = std::ranges::find(labels, labels[axis]) - labels.begin();
      if (shape[first] != shape[axis])
        fail(OD_INVALID_ARGUMENT, "shape ", shape, " has no diagonal over axes ", first, " and ",
             axis);
      int64_t& known = extents.try_emplace(labels[axis], 1).first->second;
      if (known != shape[axis] && known != 1 && shape[axis] != 1) {
        fail(OD_INVALID_ARGUMENT, "with operand ", i, ", of shape ", shape,
             ", one label has the extents ", known, " and ", shape[axis]);
      }
      if (known == 1) known = shape[axis];
    }
  }
  Shape shape;
  for (const int64_t label : equation.result) shape.push_back(extents[label]);
  call.add_output(unify(call, Domain::kNumbers), shape);
}

Results decompose_einsum(const Signature& call, const Results& inputs) {
  const Equation equation(call);
  const DType dtype = call.output().dtype();
  Labelled total;
  for (size_t i = 0; i < inputs.size(); ++i) {
    Labelled next{cast(inputs[i], dtype), equation.operands[i]};
    next.take_diagonals();
    Labels needed = equation.result;
    for (size_t later = i + 1; later < inputs.size(); ++later)
      needed = joined(needed, equation.operands[later]);
    total = i == 0 ? std::move(next) : contract(std::move(total), std::move(next), needed);
  }
  total.sum_all_but(equation.result);
  return {cast(total.ordered(equation.result), dtype)};
}

}  // namespace

void add_einsum(Registrar& registrar) {
  add_operator(registrar, {.name = "einsum",
                           .summary = "Sums of products, over the axes that an equation names",
                           .max_inputs = OD_VARIADIC,
                           .attributes = {AttributeDef::required("equation", OD_STRING)},
                           .flags = OD_OP_TRACES_SIZES,
                           .infer = infer_einsum,
                           .decompose = decompose_einsum});
}

}  // namespace opdock::ops
