#include "support/tensors.h"

#include <cmath>
#include <random>

#include "base/error.h"

namespace strop::testing {

Tensor random_tensor(Shape shape, uint64_t seed, double low, double high, DType dtype) {
  std::mt19937_64 generator(seed);
  std::uniform_real_distribution<double> uniform(low, high);
  std::vector<double> values(element_count(shape));
  for (double& value : values) value = uniform(generator);
  return Tensor::from_doubles(dtype, std::move(shape), values);
}

double relative_error(const Tensor& actual, const Tensor& expected) {
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) return INFINITY;
  const std::vector<double> a = actual.to_doubles();
  const std::vector<double> e = expected.to_doubles();
  double difference = 0;
  double norm = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    if (!std::isfinite(a[i]) || !std::isfinite(e[i])) {
      if (a[i] != e[i] && !(std::isnan(a[i]) && std::isnan(e[i]))) return INFINITY;
      continue;
    }
    difference += (a[i] - e[i]) * (a[i] - e[i]);
    norm += e[i] * e[i];
  }
  return difference == 0 ? 0 : std::sqrt(difference / norm);
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return {};
}

}  // namespace strop::testing
