// A complex Fourier transform of any length, which allocates nothing once it is made. The libraries
// for this either allocate as they run, or keep scratch in a plan that threads would have to share.
#pragma once

#include <complex>
#include <memory>
#include <vector>

namespace opdock::simd {

// The real parts, and apart from them the imaginary ones.
template <class T>
struct Split {
  std::complex<T> get(int64_t i) const { return {real[i], imag[i]}; }
  void set(int64_t i, std::complex<T> value) const {
    real[i] = value.real();
    imag[i] = value.imag();
  }

  T* real;
  T* imag;
};

// Without the library's search for infinities.
template <class T>
std::complex<T> times(std::complex<T> a, std::complex<T> b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

// exp(-2 pi i step / steps)
std::complex<double> turn_by(int64_t step, int64_t steps);

template <class T>
class Transform {
 public:
  explicit Transform(int64_t length);

  // How many elements each of the four arrays needs.
  int64_t room() const { return padded_ ? padded_->length_ : length_; }
  int64_t bytes() const;
  // Gives `data` or `spare`, whichever has the result. With the parts swapped it is the inverse.
  Split<T> run(Split<T> data, Split<T> spare) const;

 private:
  Split<T> convolve(Split<T> data, Split<T> spare) const;

  int64_t length_;
  std::vector<int> radices_;
  std::vector<std::complex<T>> turns_;  // once around the circle; or else the chirp
  // A length with a large prime factor is a convolution with a chirp (Bluestein).
  std::unique_ptr<Transform> padded_;
  std::vector<std::complex<T>> chirp_spectrum_;
};

}  // namespace opdock::simd
