#include <cmath>

#include "backends/cuda/lower/contraction.h"
#include "backends/cuda/lower/factors.h"
#include "backends/cuda/lower/library_options.h"
#include "backends/cuda/lower/lowerings.h"
#include "backends/cuda/lower/products.h"
#include "ops/matrix.h"

namespace strop::cuda {
namespace {

View transposed(View matrices) {
  const size_t last = matrices.rank() - 1;
  std::swap(matrices.shape[last - 1], matrices.shape[last]);
  std::swap(matrices.strides[last - 1], matrices.strides[last]);
  return matrices;
}

/// As `[batch..., rows or columns, depth]`, where the value has its depth as its last axis or as the one before.
View depth_last(Planner& p, const Value* value, bool has_depth_last) {
  const Shape shape = p.shape(value);
  const int64_t axis = std::ssize(shape) - (has_depth_last || shape.size() == 1 ? 1 : 2);
  const View view = in_chunks(p, value, axis, shape[axis]);
  if (view.rank() == 1) return *view.reshaped({1, view.shape[0]});
  return has_depth_last ? view : transposed(view);
}

View with_batch(const View& matrices, Shape batch) {
  batch.insert(batch.end(), matrices.shape.end() - 2, matrices.shape.end());
  return matrices.broadcast_to(batch);
}

Formula product_of(Planner& p, bool transpose_a, bool transpose_b) {
  const Shape shape = p.shape(p.output());
  if (p.fact(p.input(0)).size() == 0) return products(p, row_major(shape.size()));
  View a = depth_last(p, p.input(0), !transpose_a);
  View b = transposed(depth_last(p, p.input(1), transpose_b));
  const Shape batch(shape.begin(), shape.begin() + static_cast<int64_t>(std::max(a.rank(), b.rank())) - 2);
  const std::optional<View> all_rows = a.reshaped({a.size() / a.shape.back(), a.shape.back()});
  const ProductProblem problem = b.rank() == 2 && all_rows
                                     ? ProductProblem{*all_rows, b, allows_tf32(p)}
                                     : ProductProblem{with_batch(a, batch), with_batch(b, batch), allows_tf32(p)};
  return products(p, row_major(shape.size()), [problem](Planner& planner, const Epilogue& epilogue) {
    return product_options(planner, problem, epilogue);
  });
}

void lower_matmul(Planner& p, const MatMul& /*op*/) { p.define(p.output(), product_of(p, false, false)); }

void lower_gemm(Planner& p, const Gemm& op) {
  const Expr bias = p.input(2) != nullptr && op.beta != 0 ? p.reusable(p.input(2)) : nullptr;
  p.define(p.output(), with_bias(product_of(p, op.transpose_a, op.transpose_b), bias, op.alpha, op.beta));
}

Contraction contraction_of(const ProductProblem& problem) {
  const View& a = problem.a;
  const View b = transposed(problem.b);
  // The innermost batch axes that share their `b` count as rows.
  auto split = static_cast<int64_t>(a.rank()) - 2;
  while (split > 0 && (b.shape[split - 1] == 1 || b.strides[split - 1] == 0)) --split;
  const Shape batch(a.shape.begin(), a.shape.begin() + split);
  const Shape rows(a.shape.begin() + split, a.shape.end() - 1);
  const int64_t columns = problem.b.shape.back();

  const auto in_left = [=](Code&, const Index& matrix, const Index& row, const Index& k) {
    Position at = position_of(matrix, batch);
    for (const Index& index : position_of(row, rows)) at.push_back(index);
    at.push_back(k);
    return Contraction::Element{at};
  };
  const auto in_right = [=, rank = b.rank()](Code&, const Index& matrix, const Index& column, const Index& k) {
    Position at = position_of(matrix, batch);
    at.resize(rank - 2);
    at.insert(at.end(), {column, k});
    return Contraction::Element{at};
  };
  const auto in_results = [](Code&, const Index& matrix, const Index& row, const Index& column) {
    return Contraction::Element{{matrix, row, column}};
  };
  const Shape results = {element_count(batch), element_count(rows), columns};
  return {results[0],
          results[1],
          columns,
          a.shape.back(),
          a,
          b,
          in_left,
          in_right,
          in_results,
          dense_strides(results),
          problem.allows_tf32};
}

bool is_small_integer(float value) { return std::abs(value) < 0x1p31F && value == std::trunc(value); }

}  // namespace

std::vector<Option> product_options(Planner& p, const ProductProblem& problem, const Epilogue& epilogue) {
  return with_libraries(contraction_options(p, contraction_of(problem), epilogue), p, problem, epilogue);
}

Offer find_product(const Node& node) {
  const Gemm* gemm = node.as<Gemm>();
  if (gemm != nullptr && !is_float(node.input(0)->fact.dtype) &&
      !(is_small_integer(gemm->alpha) && is_small_integer(gemm->beta)))
    return refuse("it scales integers by an alpha or beta that is not a 32-bit integer");
  return first_of({offer_for(node, lower_matmul), offer_for(node, lower_gemm)});
}

}  // namespace strop::cuda
