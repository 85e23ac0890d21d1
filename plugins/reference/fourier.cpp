// Fourier transforms, by their definition.
#include <cmath>
#include <complex>
#include <numbers>

#include "reference/kernel.hpp"

namespace opdock::reference {
namespace {

double finite_or_nan(double x) { return std::isfinite(x) ? x : NAN; }

std::vector<std::complex<double>> circle_of(int64_t n) {
  std::vector<std::complex<double>> points(n);
  for (int64_t i = 0; i < n; ++i) {
    points[i] =
        std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(i) / static_cast<double>(n));
    if (2 * i == n) points[i] = -1;
  }
  return points;
}

void rfft(Inputs in, const Operand& out) {
  const Operand& x = in[0];
  const int last = x.rank() - 1;
  const int64_t n = x.extent(last);
  const auto circle = circle_of(n);
  for_each_line(x.shape(), last, [&](Index index) {
    const int64_t start = x.offset(index);
    index.push_back(0);
    for (int64_t bin = 0; bin <= n / 2; ++bin) {
      std::complex<double> sum;
      for (int64_t i = 0; i < n; ++i)
        sum += finite_or_nan(x.get<double>(start + x.offset(last, i))) * circle[i * bin % n];
      index[last] = bin;
      for (const int part : {0, 1}) {
        index.back() = part;
        out.set(index, part == 0 ? sum.real() : sum.imag());
      }
    }
  });
}

void irfft(Inputs in, const Operand& out) {
  const Operand& x = in[0];
  const int last = out.rank() - 1;
  const int64_t n = out.extent(last);
  const auto circle = circle_of(n);
  for_each_index(out.shape(), [&](const Index& index) {
    Index first = index;
    first.back() = 0;
    first.push_back(0);
    const int64_t start = x.offset(first);
    double sum = 0;
    for (int64_t bin = 0; bin <= n / 2; ++bin) {
      const auto part = [&](int which) {
        return finite_or_nan(
            x.get<double>(start + x.offset(last, bin) + x.offset(last + 1, which)));
      };
      const std::complex<double> turn = circle[index.back() * bin % n];
      sum += 2 * bin % n == 0 ? part(0) * turn.real()
                              : 2 * (part(0) * turn.real() + part(1) * turn.imag());
    }
    out.set(index, sum / static_cast<double>(n));
  });
}

}  // namespace

void add_fourier(Registrar& registrar) {
  add_loop(registrar, "rfft", {Follow::kNone}, rfft);
  add_loop(registrar, "irfft", {Follow::kNone}, irfft);
}

}  // namespace opdock::reference
