#pragma once

#include <complex>
#include <cstdint>
#include <vector>

namespace strop {

using Complex = std::complex<double>;

/// `exp(-2 pi i k / n)` for `k` of zero or more. It is exact on the axes.
Complex unit_root(int64_t k, int64_t n);

/// The forward discrete Fourier transform of one length, in O(n log n) for any n.
class Fft {
 public:
  explicit Fft(int64_t length);

  /// Transforms `length` values in place.
  void transform(std::vector<Complex>& values) const;

 private:
  void transform_power_of_two(std::vector<Complex>& values) const;

  std::vector<Complex> twiddles_;
  // Any other length is a convolution with a chirp, at a power of two (Bluestein's algorithm).
  std::vector<Complex> chirp_;
  std::vector<Complex> chirp_spectrum_;
};

}  // namespace strop
