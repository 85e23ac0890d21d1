// rfft and irfft. A signal of even length is a complex one of half that: its even samples are the
// real parts.
#include <bit>

#include "opdock/cpp/registrar.hpp"
#include "simd/gemm/rows.hpp"
#include "simd/gemm/tiles.hpp"
#include "simd/gemm/windows.hpp"
#include "simd/ops/fourier/transform.hpp"
#include "simd/ops/ops.hpp"

namespace opdock::simd {
namespace {

bool is_inverse(const Signature& call) { return call.op() == "irfft"; }
DescView signals_of(const Signature& call) {
  return is_inverse(call) ? call.output() : call.input(0);
}

double fourier_ns(const Signature& call) {
  const DescView signals = signals_of(call);
  const auto passes = static_cast<double>(std::bit_width<uint64_t>(signals.shape().back()));
  return cycles_ns(call.machine(),
                   cost::kFourierCycles * passes * static_cast<double>(signals.elements()));
}

template <class T>
class RealFourier {
 public:
  static void query(Query& query) {
    if (query.output().dtype() != dtype_of<T>())
      return query.decline(text("it takes ", name_of(dtype_of<T>())));
    query.offer({.cost_ns = cost::kCallNs + common::threaded_ns(query.machine(), fourier_ns(query)),
                 .flags = OD_OFFER_REAL_TIME,
                 .inputs = {or_plain(query.input(0), kNoAxis)},
                 .outputs = {Desc::plain(query.output())}});
  }

  explicit RealFourier(const Signature& call)
      : is_inverse_(is_inverse(call)),
        n_(signals_of(call).shape().back()),
        rows_(signals_of(call).elements() / n_),
        starts_(call.input(0), Rows(call.input(0).shape(), signals_of(call).rank() - 1)),
        step_(call.input(0).stride(signals_of(call).rank() - 1)),
        part_step_(call.input(0).strides().back()),
        threads_(static_cast<int>(
            std::min<int64_t>(common::threads_for(call.machine(), fourier_ns(call)), rows_))),
        transform_(n_ % 2 == 0 ? n_ / 2 : n_) {
    for (int64_t bin = 0; n_ % 2 == 0 && bin < n_ / 2; ++bin) turns_.emplace_back(turn_by(bin, n_));
  }

  int64_t prepared_bytes() const { return transform_.bytes() + std::span(turns_).size_bytes(); }
  int64_t scratch_bytes() const { return threads_ * 4 * pitch() * int64_t{sizeof(T)}; }

  void run(const Frame& frame) const {
    frame.parallel_for(threads_, [&](int thread) {
      T* own = frame.scratch<T>() + thread * 4 * pitch();
      const Split<T> data{own, own + pitch()};
      const Split<T> spare{own + 2 * pitch(), own + 3 * pitch()};
      const Interval mine = Interval{0, rows_}.share(thread, threads_);
      for (int64_t row = mine.begin; row < mine.end; ++row) {
        const T* x = frame.input<T>(0) + starts_(row);
        is_inverse_ ? backward(x, data, spare, frame.output<T>() + row * n_)
                    : forward(x, data, spare, frame.output<T>() + row * 2 * (n_ / 2 + 1));
      }
    });
  }

 private:
  using Complex = std::complex<T>;

  int64_t pitch() const { return padded_pitch(transform_.room()); }

  // A line that is not finite gives NaN throughout. A transform's first value is the line's sum.
  static bool is_spoiled(Split<T> transformed, std::span<T> results) {
    if (std::isfinite(transformed.real[0]) && std::isfinite(transformed.imag[0])) return false;
    std::ranges::fill(results, std::numeric_limits<T>::quiet_NaN());
    return true;
  }

  void forward(const T* x, Split<T> data, Split<T> spare, T* y) const {
    const int64_t half = n_ / 2;
    auto* bins = reinterpret_cast<Complex*>(y);
    if (n_ % 2 != 0) {
      for (int64_t i = 0; i < n_; ++i) data.set(i, x[i * step_]);
      const Split<T> z = transform_.run(data, spare);
      if (is_spoiled(z, {y, y + 2 * (half + 1)})) return;
      for (int64_t bin = 0; bin <= half; ++bin) bins[bin] = z.get(bin);
      return bins[0].imag(0);
    }
    for (int64_t i = 0; i < half; ++i) data.set(i, {x[2 * i * step_], x[(2 * i + 1) * step_]});
    const Split<T> z = transform_.run(data, spare);
    if (is_spoiled(z, {y, y + 2 * (half + 1)})) return;
    bins[0] = z.real[0] + z.imag[0];
    bins[half] = z.real[0] - z.imag[0];
    for (int64_t bin = 1; bin < half; ++bin) {
      const Complex mirror = std::conj(z.get(half - bin));
      const Complex odd = times(z.get(bin) - mirror, turns_[bin]);
      bins[bin] = (z.get(bin) + mirror + Complex(odd.imag(), -odd.real())) * T{0.5};
    }
  }

  void backward(const T* x, Split<T> data, Split<T> spare, T* y) const {
    const int64_t half = n_ / 2;
    const auto bin = [&](int64_t i) {
      return Complex(x[i * step_], i == 0 || 2 * i == n_ ? 0 : x[i * step_ + part_step_]);
    };
    for (int64_t i = 0; n_ % 2 != 0 && i < n_; ++i)
      data.set(i, i <= half ? bin(i) : std::conj(bin(n_ - i)));
    for (int64_t i = 0; n_ % 2 == 0 && i < half; ++i) {
      const Complex mirror = std::conj(bin(half - i));
      const Complex odd = times(bin(i) - mirror, std::conj(turns_[i]));
      data.set(i, bin(i) + mirror + Complex(-odd.imag(), odd.real()));
    }
    const Split<T> swapped = transform_.run({data.imag, data.real}, {spare.imag, spare.real});
    if (is_spoiled(swapped, {y, y + n_})) return;
    const T scale = T{1} / static_cast<T>(n_);
    for (int64_t i = 0; i < n_; ++i)
      y[i] = scale *
             (n_ % 2 != 0 ? swapped.imag[i] : (i % 2 == 0 ? swapped.imag : swapped.real)[i / 2]);
  }

  bool is_inverse_;
  int64_t n_;
  int64_t rows_;
  RowStarts starts_;
  int64_t step_;
  int64_t part_step_;
  int threads_;
  Transform<T> transform_;
  std::vector<Complex> turns_;
};

}  // namespace

void add_fourier_kernels(Registrar& registrar) {
  for (const char* op : {"rfft", "irfft"}) {
    registrar.add_kernel<RealFourier<float>>(op, "float32");
    registrar.add_kernel<RealFourier<double>>(op, "float64");
  }
}

}  // namespace opdock::simd
