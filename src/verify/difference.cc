#include "verify/difference.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/convert.h"

namespace strop {
namespace {

/// Masks put numbers such as -1e4 or -3e38 among ordinary ones. Were they to set the scale they would hide every error,
/// so each number from this size up is measured against itself.
constexpr double kSentinel = 1e4;
constexpr int64_t kChunk = 1024;

Difference unbounded(std::string cause) { return {std::numeric_limits<double>::infinity(), std::move(cause)}; }

Difference compare_floats(const Tensor& actual, const Tensor& expected) {
  double scale = 0, worst = 0, worst_large = 0;
  bool has_number = false;
  double a[kChunk], e[kChunk];
  for (int64_t start = 0; start < expected.size(); start += kChunk) {
    const int64_t count = std::min(kChunk, expected.size() - start);
    widen(actual.dtype(), actual.bytes() + start * size_of(actual.dtype()), count, a);
    widen(expected.dtype(), expected.bytes() + start * size_of(expected.dtype()), count, e);
    for (int64_t i = 0; i < count; ++i) {
      has_number |= !std::isnan(e[i]);
      if (!std::isfinite(a[i]) || !std::isfinite(e[i])) {
        if (a[i] == e[i] || (std::isnan(a[i]) && std::isnan(e[i]))) continue;
        return unbounded(fmt::format("element {} is {:.6g}, not {:.6g}", start + i, a[i], e[i]));
      }
      const double size = std::abs(e[i]), gap = std::abs(a[i] - e[i]);
      if (size >= kSentinel) {
        worst_large = std::max(worst_large, gap / size);
      } else {
        scale = std::max(scale, size);
        worst = std::max(worst, gap);
      }
    }
  }
  // Zeros have no scale of their own.
  const double error = std::max(worst / (scale > 0 ? scale : 1), worst_large);
  return {.error = error, .vacuous = expected.size() > 0 && !has_number};
}

Difference compare_exactly(const Tensor& actual, const Tensor& expected) {
  const size_t size = size_of(expected.dtype());
  int64_t differing = 0;
  for (int64_t i = 0; i < expected.size(); ++i) {
    differing += expected.dtype() == DType::kString
                     ? actual.data<std::string_view>()[i] != expected.data<std::string_view>()[i]
                     : std::memcmp(actual.bytes() + i * size, expected.bytes() + i * size, size) != 0;
  }
  return {.error = differing == 0 ? 0 : static_cast<double>(differing) / static_cast<double>(expected.size())};
}

Difference compare_items(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected) {
  if (actual.size() != expected.size()) {
    return unbounded(fmt::format("it has {} items, not {}", actual.size(), expected.size()));
  }
  Difference worst;
  bool vacuous = !expected.empty();
  for (size_t i = 0; i < expected.size(); ++i) {
    Difference item = measure_difference(actual[i], expected[i]);
    vacuous &= item.vacuous;
    if (item.error > worst.error) worst = std::move(item);
  }
  worst.vacuous = vacuous;
  return worst;
}

}  // namespace

Difference measure_difference(const Tensor& actual, const Tensor& expected) {
  if (actual.dtype() != expected.dtype() || (!is_container(actual.dtype()) && actual.shape() != expected.shape())) {
    return unbounded(fmt::format("it is {}, not {}", describe(actual), describe(expected)));
  }
  if (!expected) return {};
  if (is_container(expected.dtype())) return compare_items(actual.items(), expected.items());
  return is_float(expected.dtype()) ? compare_floats(actual, expected) : compare_exactly(actual, expected);
}

}  // namespace strop
