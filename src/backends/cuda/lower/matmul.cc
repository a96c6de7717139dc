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

size_t depth_axis(size_t rank, bool has_depth_last) { return rank - (has_depth_last || rank == 1 ? 1 : 2); }

/// As `[batch..., rows or columns, depth]`, where the view has its depth as its last axis or as the one before.
View depth_last(const View& view, bool has_depth_last) {
  if (view.rank() == 1) return *view.reshaped({1, view.shape[0]});
  return has_depth_last ? view : transposed(view);
}

View with_batch(const View& matrices, Shape batch) {
  batch.insert(batch.end(), matrices.shape.end() - 2, matrices.shape.end());
  return matrices.broadcast_to(batch);
}

/// Both have their depth last.
ProductProblem problem_of(const Planner& p, const View& a, const View& columns) {
  const View b = transposed(columns);
  const std::optional<View> all_rows = a.reshaped({a.size() / a.shape.back(), a.shape.back()});
  if (b.rank() == 2 && all_rows) return {*all_rows, b, allows_tf32(p)};
  Shape batch = to_shape(matmul_dims(to_dims(a.shape), to_dims(b.shape)));
  batch.resize(batch.size() - 2);
  return {with_batch(a, batch), with_batch(b, batch), allows_tf32(p)};
}

Formula product_of(Planner& p, bool transpose_a, bool transpose_b) {
  const Ints order = row_major(p.fact(p.output()).rank());
  if (p.fact(p.input(0)).size() == 0) return products(p, order);
  const auto factor = [&](const Value* value, bool has_depth_last) {
    const size_t axis = depth_axis(p.fact(value).rank(), has_depth_last);
    return depth_last(in_chunks(p, value, static_cast<int64_t>(axis), p.shape(value)[axis]), has_depth_last);
  };
  const View a = factor(p.input(0), !transpose_a);
  return products(p, order, options_for(problem_of(p, a, factor(p.input(1), transpose_b))));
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

ProductProblem matrix_product(Planner& p, const Expr& a, const Expr& b) {
  const auto factor = [&](const Expr& x, bool has_depth_last) {
    const size_t axis = depth_axis(x->shape.size(), has_depth_last);
    return depth_last(padded_along(p, x, static_cast<int64_t>(axis), x->shape[axis]), has_depth_last);
  };
  const View rows = factor(a, true);
  return problem_of(p, rows, factor(b, false));
}

std::function<std::vector<Option>(Planner&, const Epilogue&)> options_for(ProductProblem problem) {
  return [problem = std::move(problem)](Planner& p, const Epilogue& epilogue) {
    return product_options(p, problem, epilogue);
  };
}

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
