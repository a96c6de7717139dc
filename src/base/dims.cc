// The functions of base/dim.h that work on whole shapes.

#include <algorithm>

#include "base/dim.h"
#include "base/error.h"

namespace strop {

Dim product(std::span<const Dim> dims) {
  Dim result = 1;
  for (const Dim& dim : dims) result = result * dim;
  return result;
}

Dims broadcast(const Dims& a, const Dims& b) {
  Dims result = a.size() >= b.size() ? a : b;
  for (size_t i = 1; i <= std::min(a.size(), b.size()); ++i) {
    const Dim& x = a[a.size() - i];
    const Dim& y = b[b.size() - i];
    if (x.is_constant() && y.is_constant() && x != y && x != 1 && y != 1) {
      fail("shapes {} and {} do not broadcast", to_string(a), to_string(b));
    }
    result[result.size() - i] = broadcast(x, y);
  }
  return result;
}

bool may_equal(const Dims& a, const Dims& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](const Dim& x, const Dim& y) { return may_equal(x, y); });
}

bool all_constant(std::span<const Dim> dims) {
  return std::all_of(dims.begin(), dims.end(), [](const Dim& dim) { return dim.is_constant(); });
}

Dims to_dims(std::span<const int64_t> shape) { return {shape.begin(), shape.end()}; }

Shape to_shape(std::span<const Dim> dims) {
  Shape shape(dims.size());
  for (size_t i = 0; i < dims.size(); ++i) shape[i] = dims[i].value();
  return shape;
}

Dims unknown_dims(size_t rank) {
  Dims dims(rank);
  for (Dim& dim : dims) dim = Dim::unknown();
  return dims;
}

std::string to_string(const Dims& dims) {
  std::string text = "[";
  for (size_t i = 0; i < dims.size(); ++i) text += (i == 0 ? "" : ", ") + to_string(dims[i]);
  return text + "]";
}

}  // namespace strop
