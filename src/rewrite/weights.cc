#include "rewrite/weights.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/dim.h"
#include "base/error.h"
#include "base/strided_copy.h"

namespace strop {
namespace {

// A loop of fixed length is vectorised even at -O2.
constexpr int64_t kLanes = 16;

/// `factor(i)` multiplies element `i`. Returns whether all products are finite.
template <typename Factor>
bool scale_floats(const std::byte* from, float* to, int64_t count, Factor factor) {
  int overflows = 0;
  const auto scale = [&](int64_t first, auto lanes) {
    float values[kLanes];
    std::memcpy(values, from + first * sizeof(float), lanes * sizeof(float));
    for (int64_t i = 0; i < lanes; ++i) {
      values[i] *= factor(first + i);
      overflows |= !(std::abs(values[i]) <= std::numeric_limits<float>::max());
    }
    std::memcpy(to + first, values, lanes * sizeof(float));
  };
  int64_t done = 0;
  for (; done + kLanes <= count; done += kLanes) scale(done, std::integral_constant<int64_t, kLanes>());
  for (; done < count; ++done) scale(done, std::integral_constant<int64_t, 1>());
  return overflows == 0;
}

}  // namespace

Tensor scale_runs(const Tensor& weights, std::span<const double> factors, int64_t run) {
  const int64_t count = std::ssize(factors);
  if (weights.size() == 0 || count * run == 0 || weights.size() % (count * run) != 0) {
    fail("the weights do not fit the factors");
  }
  if (weights.dtype() != DType::kF32) {
    const Tensor column = Tensor::from_doubles(DType::kF64, {count, 1}, factors);
    const Tensor runs = weights.reshaped({weights.size() / (count * run), count, run});
    return round_to(weights.dtype(), combine(runs, column, std::multiplies())).reshaped(weights.shape());
  }
  const std::vector<float> narrow(factors.begin(), factors.end());
  Tensor result(DType::kF32, weights.shape());
  const int64_t step = run == 1 ? count : run;
  for (int64_t first = 0; first < weights.size(); first += step) {
    const std::byte* from = weights.bytes() + first * sizeof(float);
    float* to = result.mutable_data<float>().data() + first;
    const bool finite =
        run == 1 ? scale_floats(from, to, step, [each = narrow.data()](int64_t i) { return each[i]; })
                 : scale_floats(from, to, step, [all = narrow[first / run % count]](int64_t) { return all; });
    if (!finite) fail("a scaled weight is not finite");
  }
  return result;
}

Tensor combine(const Tensor& a, const Tensor& b, const std::function<double(double, double)>& function) {
  const Shape shape = to_shape(broadcast(to_dims(a.shape()), to_dims(b.shape())));
  std::vector<double> values = a.broadcast_to(shape).to_doubles();
  std::ranges::transform(values, b.broadcast_to(shape).to_doubles(), values.begin(), function);
  return round_to(DType::kF64, Tensor::from_doubles(DType::kF64, shape, values));
}

Tensor round_to(DType dtype, const Tensor& tensor) {
  Tensor result = tensor.cast(dtype);
  if (!std::ranges::all_of(result.to_doubles(), [](double value) { return std::isfinite(value); })) {
    fail("a constant is not finite");
  }
  return result;
}

Tensor join(const std::vector<Tensor>& parts, size_t axis) {
  Shape shape = parts.front().shape();
  shape[axis] = 0;
  for (const Tensor& part : parts) shape[axis] += part.shape()[axis];
  Tensor result(parts.front().dtype(), shape);
  const Ints strides = dense_strides(shape);
  const size_t width = size_of(result.dtype());
  std::byte* to = result.mutable_bytes();
  for (const Tensor& part : parts) {
    if (part.size() == 0) continue;
    strided_copy(part.shape(), width, part.bytes(), dense_strides(part.shape()), to, strides);
    to += part.shape()[axis] * strides[axis] * width;
  }
  return result;
}

}  // namespace strop
