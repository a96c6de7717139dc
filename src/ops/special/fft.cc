#include "ops/special/fft.h"

#include <bit>
#include <numbers>

#include "base/cancel.h"
#include "base/memory.h"

namespace strop {

Complex unit_root(int64_t k, int64_t n) {
  const int64_t quarters = k % n * 4;
  Complex root = std::polar(1.0, -std::numbers::pi / 2 * static_cast<double>(quarters % n) / static_cast<double>(n));
  for (int64_t turn = 0; turn < quarters / n; ++turn) root = {root.imag(), -root.real()};
  return root;
}

Fft::Fft(int64_t length) {
  check_memory(length, 12 * sizeof(Complex));
  const auto n = static_cast<size_t>(length);
  const size_t padded = std::has_single_bit(n) ? n : std::bit_ceil(2 * n - 1);
  twiddles_.resize(padded / 2);
  for (int64_t k = 0; k < std::ssize(twiddles_); ++k) twiddles_[k] = unit_root(k, 2 * std::ssize(twiddles_));
  if (padded == n) return;

  chirp_spectrum_.resize(padded);
  for (int64_t k = 0, square = 0; k < length; square = (square + 2 * k++ + 1) % (2 * length)) {
    chirp_.push_back(unit_root(square, 2 * length));
    chirp_spectrum_[k] = chirp_spectrum_[(padded - k) % padded] = conj(chirp_[k]) / static_cast<double>(padded);
  }
  transform_power_of_two(chirp_spectrum_);
}

void Fft::transform(std::vector<Complex>& values) const {
  if (chirp_.empty()) return transform_power_of_two(values);
  for (size_t k = 0; k < chirp_.size(); ++k) values[k] *= chirp_[k];
  values.resize(chirp_spectrum_.size());
  transform_power_of_two(values);
  // Conjugating before and after turns the forward transform into the inverse one.
  for (size_t k = 0; k < values.size(); ++k) values[k] = conj(values[k] * chirp_spectrum_[k]);
  transform_power_of_two(values);
  values.resize(chirp_.size());
  for (size_t k = 0; k < chirp_.size(); ++k) values[k] = conj(values[k]) * chirp_[k];
}

void Fft::transform_power_of_two(std::vector<Complex>& values) const {
  check_cancelled();
  const size_t n = values.size();
  for (size_t i = 1, reversed = 0; i < n; ++i) {
    reversed ^= n - (n >> (std::countr_zero(i) + 1));
    if (i < reversed) std::swap(values[i], values[reversed]);
  }
  for (size_t half = 1; half < n; half *= 2) {
    const size_t stride = n / (2 * half);
    for (size_t first = 0; first < n; first += 2 * half) {
      for (size_t k = 0; k < half; ++k) {
        const Complex odd = values[first + half + k] * twiddles_[k * stride];
        values[first + half + k] = values[first + k] - odd;
        values[first + k] += odd;
      }
    }
  }
}

}  // namespace strop
