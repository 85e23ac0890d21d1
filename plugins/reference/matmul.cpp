// Matrix products. Each matrix is first widened into plain memory.
#include "opdock/cpp/registrar.hpp"
#include "reference/kernel.hpp"

#ifdef OPDOCK_HAS_OPENBLAS
#include <cblas.h>

#include "common/openmp.hpp"
#include "os/os.hpp"
#endif

namespace opdock::reference {
namespace {

template <class T>
struct Matrix {
  Matrix(int64_t row_count, int64_t column_count)
      : rows(row_count), columns(column_count), values(rows * columns) {}

  T& operator()(int64_t row, int64_t column) { return values[row * columns + column]; }
  T operator()(int64_t row, int64_t column) const { return values[row * columns + column]; }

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

struct Loops {
  template <class T>
  static Matrix<T> multiply(const Frame& /*frame*/, const Matrix<T>& a, const Matrix<T>& b) {
    Matrix<T> product(a.rows, b.columns);
    for (int64_t row = 0; row < a.rows; ++row) {
      for (int64_t k = 0; k < a.columns; ++k) {
        for (int64_t column = 0; column < b.columns; ++column) {
          product(row, column) += a(row, k) * b(k, column);
        }
      }
    }
    return product;
  }
};

#ifdef OPDOCK_HAS_OPENBLAS
using Dgemm = decltype(&cblas_dgemm);

// A plain call would go to any BLAS that the host has loaded globally, as PyTorch does MKL, and
// that one would not heed our thread count. This plugin's own handle leads to the one it was linked
// with.
Dgemm linked_dgemm() {
  void* found = os::linked_symbol(reinterpret_cast<void*>(&linked_dgemm), "cblas_dgemm");
  return found != nullptr ? reinterpret_cast<Dgemm>(found) : cblas_dgemm;
}

struct Blas {
  // Each thread takes some rows of the result, or some columns if there are more of those.
  static Matrix<double> multiply(const Frame& frame, const Matrix<double>& a,
                                 const Matrix<double>& b) {
    // BLAS has 32-bit extents, and only prints a complaint about an empty one.
    const auto [least, most] = std::minmax({a.rows, a.columns, b.columns});
    if (least == 0 || most > std::numeric_limits<blasint>::max())
      return Loops::multiply(frame, a, b);
    constexpr double kLeastProductsOfThread = 1 << 18;
    static const Dgemm dgemm = linked_dgemm();
    Matrix<double> product(a.rows, b.columns);
    const bool cuts_rows = a.rows >= b.columns;
    const int64_t side = std::max(a.rows, b.columns);
    const double products =
        static_cast<double>(product.values.size()) * static_cast<double>(a.columns);
    const auto threads = static_cast<int>(
        std::clamp<double>(products / kLeastProductsOfThread, 1,
                           static_cast<double>(std::min<int64_t>(frame.threads(), side))));
    frame.parallel_for(threads, [&](int thread) {
      const int64_t first = side * thread / threads;
      const int64_t count = side * (thread + 1) / threads - first;
      const int64_t row = cuts_rows ? first : 0;
      const int64_t column = cuts_rows ? 0 : first;
      const common::WithoutOpenMp one_thread;
      dgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, cuts_rows ? count : a.rows,
            cuts_rows ? b.columns : count, a.columns, 1, &a.values[row * a.columns], a.columns,
            &b.values[column], b.columns, 0, &product(row, column), b.columns);
    });
    return product;
  }
};
using FloatMethod = Blas;
#else
using FloatMethod = Loops;
#endif

template <class T, class Method>
void multiply_batches(const Frame& frame, Inputs in, const Operand& out) {
  for_each_index(out.shape().first(out.rank() - 2), [&](const Index& batch) {
    const Matrix<T> product =
        Method::multiply(frame, widen<T>(in[0], batch), widen<T>(in[1], batch));
    for_each_entry(out, batch, [&](int64_t row, int64_t column, int64_t at) {
      out.set(at, product(row, column));
    });
  });
}

// Signed integers wrap to the same bits as unsigned ones.
ThreadedLoop matmul(const Signature& call) {
  return is_float(call.output().dtype()) ? multiply_batches<double, FloatMethod>
                                         : multiply_batches<uint64_t, Loops>;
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
