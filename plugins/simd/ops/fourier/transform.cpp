#include "simd/ops/fourier/transform.hpp"

#include <array>
#include <bit>
#include <numbers>

namespace opdock::simd {
namespace {

constexpr int kLargestRadix = 13;

template <class T, int kRadix>
using Legs = std::array<std::complex<T>, kRadix>;

template <class T, int kRadix>
[[gnu::always_inline]] inline Legs<T, kRadix> butterfly(const Legs<T, kRadix>& a,
                                                        const Legs<T, kRadix>& roots) {
  const auto turned = [](std::complex<T> z) { return std::complex<T>(z.imag(), -z.real()); };
  if constexpr (kRadix == 2) {
    return {a[0] + a[1], a[0] - a[1]};
  } else if constexpr (kRadix == 4) {
    const std::complex<T> odd = turned(a[1] - a[3]);
    return {a[0] + a[2] + (a[1] + a[3]), a[0] - a[2] + odd, a[0] + a[2] - (a[1] + a[3]),
            a[0] - a[2] - odd};
  } else {
    // Legs j and kRadix - j share a cosine, and have opposite sines.
    Legs<T, kRadix> b;
    b[0] = a[0];
#pragma GCC unroll 6
    for (int k = 1; k <= kRadix / 2; ++k) {
      std::complex<T> even = a[0];
      std::complex<T> odd;
#pragma GCC unroll 6
      for (int j = 1; j <= kRadix / 2; ++j) {
        even += (a[j] + a[kRadix - j]) * roots[j * k % kRadix].real();
        odd += (a[j] - a[kRadix - j]) * roots[j * k % kRadix].imag();
      }
      b[0] += a[k] + a[kRadix - k];
      b[k] = even - turned(odd);
      b[kRadix - k] = even + turned(odd);
    }
    return b;
  }
}

// One pass of Stockham's algorithm, which needs no reordering. `stride` transforms lie interleaved.
template <class T, int kRadix>
void pass(const std::vector<std::complex<T>>& turns, int64_t stride, Split<T> from, Split<T> to) {
  const int64_t apart = std::ssize(turns) / kRadix;
  Legs<T, kRadix> roots;
  for (int k = 0; k < kRadix; ++k) roots[k] = turns[k * apart];
  for (int64_t first = 0; first < apart; first += stride) {
    Legs<T, kRadix> twiddles;
    for (int k = 0; k < kRadix; ++k) twiddles[k] = turns[k * first];
#ifndef __clang__
#pragma GCC ivdep
#endif
    for (int64_t i = 0; i < stride; ++i) {
      Legs<T, kRadix> legs;
#pragma GCC unroll 13
      for (int k = 0; k < kRadix; ++k) legs[k] = from.get(first + i + k * apart);
      legs = butterfly<T, kRadix>(legs, roots);
#pragma GCC unroll 13
      for (int k = 0; k < kRadix; ++k)
        to.set(kRadix * first + k * stride + i, k == 0 ? legs[0] : times(legs[k], twiddles[k]));
    }
  }
}

template <class T>
constexpr std::array<decltype(&pass<T, 2>), kLargestRadix + 1> kPasses{
    nullptr,    nullptr, pass<T, 2>, pass<T, 3>, pass<T, 4>,  pass<T, 5>, nullptr,
    pass<T, 7>, nullptr, nullptr,    nullptr,    pass<T, 11>, nullptr,    pass<T, 13>};

}  // namespace

std::complex<double> turn_by(int64_t step, int64_t steps) {
  return std::polar(1.0,
                    -2 * std::numbers::pi * static_cast<double>(step) / static_cast<double>(steps));
}

template <class T>
Transform<T>::Transform(int64_t length) : length_(length), turns_(length) {
  int64_t rest = length;
  for (const int radix : {4, 2, 3, 5, 7, 11, 13}) {
    for (; rest % radix == 0; rest /= radix) radices_.push_back(radix);
  }
  if (rest == 1) {
    for (int64_t i = 0; i < length; ++i) turns_[i] = std::complex<T>(turn_by(i, length));
    return;
  }
  const auto padded = static_cast<int64_t>(std::bit_ceil<uint64_t>(2 * length - 1));
  padded_ = std::make_unique<Transform>(padded);
  std::vector<T> memory(4 * padded);
  const Split<T> chirp{memory.data(), &memory[padded]};
  for (int64_t i = 0, square = 0; i < length; square = (square + 2 * i++ + 1) % (2 * length)) {
    turns_[i] = std::complex<T>(turn_by(square, 2 * length));
    for (const int64_t at : {i, (padded - i) % padded})
      chirp.set(at, std::conj(turns_[i]) / static_cast<T>(padded));
  }
  const Split<T> spectrum = padded_->run(chirp, {&memory[2 * padded], &memory[3 * padded]});
  for (int64_t i = 0; i < padded; ++i) chirp_spectrum_.push_back(spectrum.get(i));
}

template <class T>
int64_t Transform<T>::bytes() const {
  return (length_ + (padded_ ? 2 * room() : 0)) * int64_t{sizeof(std::complex<T>)};
}

template <class T>
Split<T> Transform<T>::run(Split<T> data, Split<T> spare) const {
  if (padded_) return convolve(data, spare);
  for (int64_t stride = 1; const int radix : radices_) {
    kPasses<T>[radix](turns_, stride, data, spare);
    std::swap(data, spare);
    stride *= radix;
  }
  return data;
}

template <class T>
Split<T> Transform<T>::convolve(Split<T> data, Split<T> spare) const {
  for (int64_t i = 0; i < room(); ++i)
    data.set(i, i < length_ ? times(data.get(i), turns_[i]) : T{0});
  const Split<T> spectrum = padded_->run(data, spare);
  if (spectrum.real == spare.real) spare = data;
  for (int64_t i = 0; i < room(); ++i) spectrum.set(i, times(spectrum.get(i), chirp_spectrum_[i]));
  const Split<T> swapped = padded_->run({spectrum.imag, spectrum.real}, {spare.imag, spare.real});
  const Split<T> result{swapped.imag, swapped.real};
  for (int64_t i = 0; i < length_; ++i) result.set(i, times(result.get(i), turns_[i]));
  return result;
}

template class Transform<float>;
template class Transform<double>;

}  // namespace opdock::simd
