// Matrix products. Each matrix is first widened into plain memory. They do not go to OpenBLAS,
// which maps 128 MiB for each core as it loads, and never returns if the process may not.
#include "opdock/cpp/registrar.hpp"
#include "reference/kernel.hpp"

namespace opdock::reference {
namespace {

template <class T>
struct Matrix {
  Matrix(int64_t row_count, int64_t column_count)
      : rows(row_count), columns(column_count), values(rows * columns) {}

  T& operator()(int64_t row, int64_t column) { return values[row * columns + column]; }
  const T& operator()(int64_t row, int64_t column) const { return values[row * columns + column]; }

  int64_t rows;
  int64_t columns;
  std::vector<T> values;
};

// Calls visit(row, column, offset) for the matrix of `x` that `batch` picks.
template <class Visit>
void for_each_entry(const Operand& x, Index batch, const Visit& visit) {
  batch.resize(batch.size() + 2);
  const int64_t first = x.offset(batch);
  const int down = x.rank() - 2;
  const int across = x.rank() - 1;
  for (int64_t row = 0; row < x.extent(down); ++row) {
    for (int64_t column = 0; column < x.extent(across); ++column) {
      visit(row, column, first + x.offset(down, row) + x.offset(across, column));
    }
  }
}

template <class T>
Matrix<T> widen(const Operand& x, const Index& batch) {
  Matrix<T> matrix(x.extent(x.rank() - 2), x.extent(x.rank() - 1));
  for_each_entry(x, batch, [&](int64_t row, int64_t column, int64_t at) {
    matrix(row, column) = x.get<T>(at);
  });
  return matrix;
}

struct Range {
  int64_t first;
  int64_t end;
};

// It goes by strips of `b`, which stay in the cache from one row to the next.
template <class T>
void add_products(const Matrix<T>& a, const Matrix<T>& b, Range rows, Range columns,
                  Matrix<T>& product) {
  constexpr int64_t kStripColumns = 128;
  for (int64_t first = columns.first; first < columns.end; first += kStripColumns) {
    const int64_t count = std::min(kStripColumns, columns.end - first);
    for (int64_t row = rows.first; row < rows.end; ++row) {
      T* sums = &product(row, first);
      for (int64_t k = 0; k < a.columns; ++k) {
        const T factor = a(row, k);
        const T* others = &b(k, first);
        for (int64_t column = 0; column < count; ++column) sums[column] += factor * others[column];
      }
    }
  }
}

// Each thread takes some rows of the result, or some columns if there are more of those.
template <class T>
Matrix<T> multiply(const Frame& frame, const Matrix<T>& a, const Matrix<T>& b) {
  constexpr double kLeastProductsOfThread = 1 << 18;
  Matrix<T> product(a.rows, b.columns);
  if (product.values.empty()) return product;
  const bool cuts_rows = a.rows >= b.columns;
  const int64_t side = std::max(a.rows, b.columns);
  const double products =
      static_cast<double>(product.values.size()) * static_cast<double>(a.columns);
  const auto threads = static_cast<int>(
      std::clamp<double>(products / kLeastProductsOfThread, 1,
                         static_cast<double>(std::min<int64_t>(frame.threads(), side))));
  frame.parallel_for(threads, [&](int thread) {
    const Range part{.first = side * thread / threads, .end = side * (thread + 1) / threads};
    const Range other{.first = 0, .end = std::min(a.rows, b.columns)};
    add_products(a, b, cuts_rows ? part : other, cuts_rows ? other : part, product);
  });
  return product;
}

template <class T>
void multiply_batches(const Frame& frame, Inputs in, const Operand& out) {
  for_each_index(out.shape().first(out.rank() - 2), [&](const Index& batch) {
    const Matrix<T> product = multiply(frame, widen<T>(in[0], batch), widen<T>(in[1], batch));
    for_each_entry(out, batch, [&](int64_t row, int64_t column, int64_t at) {
      out.set(at, product(row, column));
    });
  });
}

// Signed integers wrap to the same bits as unsigned ones.
ThreadedLoop matmul(const Signature& call) {
  return is_float(call.output().dtype()) ? multiply_batches<double> : multiply_batches<uint64_t>;
}

const char* unless_matrices(const Signature& call) {
  return call.input(0).rank() > 1 && call.input(1).rank() > 1 ? nullptr : "an operand has rank 1";
}

}  // namespace

void add_matmul(Registrar& registrar) {
  add_threaded_kernel(registrar, "matmul", {.follow = Follow::kNone, .objection = unless_matrices},
                      matmul);
}

}  // namespace opdock::reference
