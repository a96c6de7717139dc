#include <algorithm>
#include <cmath>

#include "ops/math/facts.h"
#include "ops/math/parts.h"
#include "ops/math/wide.h"

namespace strop {
namespace {

/// By elimination with partial pivoting, which spoils `matrix`.
double determinant(double* matrix, int64_t n, CancelPoller& poller) {
  const Less less(DType::kF64);
  double result = 1;
  for (int64_t column = 0; column < n; ++column) {
    double* top = matrix + column * n;
    double* pivot = top;
    for (double* row = top + n; row != matrix + n * n; row += n) {
      if (less(std::abs(pivot[column]), std::abs(row[column]))) pivot = row;
    }
    if (pivot[column] == 0) return 0;
    if (pivot != top) {
      std::swap_ranges(top, top + n, pivot);
      result = -result;
    }
    result *= top[column];
    for (double* row = top + n; row != matrix + n * n; row += n) {
      const double factor = row[column] / top[column];
      for (int64_t i = column + 1; i < n; ++i) row[i] -= factor * top[i];
    }
    poller.advance(n * n);
  }
  return result;
}

struct Det : Operator {
  explicit Det(const Node& /*node*/) {}

  void infer(Facts in, std::span<Fact> out) const override {
    require_at_most_inputs(in, 1);
    const Fact& x = in[0];
    require_float(x);
    out[0].dtype = x.dtype;
    require_min_rank(x, 2, "the input");
    if (!may_equal(x.dim(-1), x.dim(-2))) fail("the matrices of {} are not square", describe(x));
    out[0].shape = Dims(x.dims().begin(), x.dims().end() - 2);
  }

  void reference(const Call& call) const override {
    const Tensor& x = call.in[0];
    CancelPoller poller;
    for_each_line<double>(x, Lines(x.shape(), x.rank() - 2, x.rank()), [&](int64_t i, std::span<double> matrix) {
      const double value = determinant(matrix.data(), x.dim(-1), poller);
      store(std::span(&value, 1), call.out[0], i);
    });
  }
};

}  // namespace

void register_determinant(Registry& registry) { registry.add<Det>("Det", 11); }

}  // namespace strop
