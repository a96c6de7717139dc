// Products and convolutions of quantised operands, which are widened for the ordinary kernels.

#include "backends/cuda/lower/factors.h"
#include "backends/cuda/lower/lowerings.h"
#include "backends/cuda/lower/products.h"
#include "backends/cuda/lower/sweep.h"
#include "ops/quantization.h"

namespace strop::cuda {
namespace {

/// Operand `i` less its zero point. A vector of zero points is followed by `trailing_axes` axes.
Expr centred(Planner& p, size_t i, size_t trailing_axes) {
  // Symmetric weights stay a constant.
  const auto is_zero = [](const Tensor& known) {
    return known && known.same_bits(Tensor::zeros(known.dtype(), known.shape()));
  };
  if (p.input(i + 2) == nullptr || is_zero(p.fact(p.input(i + 2)).value)) return p.formula(p.input(i));
  const Expr given = p.reusable(p.input(i + 2));
  Shape shape = element_count(given->shape) == 1 ? Shape() : given->shape;
  if (shape.size() == 1) shape.resize(1 + trailing_axes, 1);
  const Expr zeros = share(*reshaped(given, shape));
  const Expr x = p.formula(p.input(i));
  Formula result = derived_from(std::array{x, zeros}, x->shape, DType::kI32);
  result.at = [=](Code& code, const Position& at) {
    const Scalar own = x->at(code, at);
    return code.let(DType::kI32, fmt::format("{} - {}", own.text, zeros->at(code, broadcast_position(at, shape)).text));
  };
  return share(std::move(result));
}

void lower_matmul_integer(Planner& p, const MatMulInteger& /*op*/) {
  const Ints order = row_major(p.shape(p.output()).size());
  if (p.fact(p.input(0)).size() == 0) return p.define(p.output(), products(p, order));
  const Expr a = centred(p, 0, 1);
  p.define(p.output(), products(p, order, options_for(matrix_product(p, a, centred(p, 1, 0)))));
}

void lower_conv_integer(Planner& p, const ConvInteger& op) {
  const Shape x = p.shape(p.input(0));
  const Shape weights = p.shape(p.input(1));
  const Ints order = channels_last(x.size());
  if (element_count(x) == 0 || element_count(weights) == 0) return p.define(p.output(), products(p, order));
  ConvolutionProblem problem{{.shape = x}, {.shape = weights}, op.conv.window(x, weights), op.conv.groups};
  const Expr pixels = centred(p, 0, 0);
  const Expr filters = centred(p, 1, weights.size() - 1);
  if (problem.is_direct()) {
    p.emit(pixels, problem.x = p.allocate(DType::kI32, x, order));
    p.emit(filters, problem.weights = p.allocate(DType::kI32, weights, with_innermost(row_major(x.size()), {1, 0})));
  } else {
    problem.x = padded_along(p, pixels, 1, weights[1]);
    problem.weights = padded_along(p, filters, 1, weights[1]);
  }
  p.define(p.output(), products(p, order, [problem](Planner& planner, const Epilogue& epilogue) {
             return convolution_options(planner, problem, epilogue);
           }));
}

/// As `[columns, depth]`.
Expr decoded_weights(Planner& p, const CodedMatMul& op) {
  const std::array parts = {p.reusable(p.input(1)), p.reusable(p.input(2)), p.reusable(p.input(3))};
  const Shape& blocks = parts[1]->shape;
  Formula result = derived_from(parts, {blocks[0], blocks[1] * op.block_size}, parts[1]->dtype);
  result.at = [parts, &op](Code& code, const Position& at) {
    const auto [byte, part] = at[1].divide(8 / op.bits);
    const Position block = {at[0], at[1] / op.block_size};
    const Scalar bits = parts[0]->at(code, {at[0], byte});
    const Scalar own =
        code.let(DType::kI32, fmt::format("{} >> {} & {}", bits.text, code.text(part * op.bits), (1 << op.bits) - 1));
    const Scalar scale = parts[1]->at(code, block);
    return code.let(scale.dtype, fmt::format("({} - {}) * {}", own.text, parts[2]->at(code, block).text, scale.text));
  };
  return share(std::move(result));
}

/// Decodes each weight where it is multiplied, once for each row of `x`.
Formula swept_product(Planner& p, const Expr& weights) {
  const Shape& matrix = weights->shape;
  const Expr given = p.reusable(p.input(0));
  const Expr x = share(*reshaped(given, {element_count(given->shape) / matrix[1], matrix[1]}));
  Formula terms = derived_from(std::array{x, weights}, {x->shape[0], matrix[0], matrix[1]}, x->dtype);
  terms.at = [=](Code& code, const Position& at) {
    const Scalar factor = x->at(code, {at[0], at[2]});
    return code.let(x->dtype, fmt::format("{} * {}", factor.text, weights->at(code, {at[1], at[2]}).text));
  };
  const Sweep sweep{share(std::move(terms)), {2}, {sum_of(working_type(x->dtype))}};
  return *reshaped(share(for_each_line(p, sweep, {x->shape[0], matrix[0]}, x->dtype,
                                       [](Code&, const Element& line) { return line.totals[0]; })),
                   p.shape(p.output()));
}

void lower_coded_matmul(Planner& p, const CodedMatMul& op) {
  // With more rows, it pays to write the weights out for the tiles.
  constexpr int64_t kMostSweptRows = 4;
  const Shape shape = p.shape(p.output());
  const Ints order = row_major(shape.size());
  if (p.fact(p.input(0)).size() == 0) return p.define(p.output(), products(p, order));
  const Expr weights = decoded_weights(p, op);
  if (element_count(shape) <= kMostSweptRows * shape.back()) return p.define(p.output(), swept_product(p, weights));
  const ProductProblem problem = matrix_product(p, p.formula(p.input(0)), share(permuted(weights, {1, 0})));
  p.define(p.output(), products(p, order, options_for(problem)));
}

}  // namespace

Offer find_coded_product(const Node& node) {
  return first_of({offer_for(node, lower_matmul_integer), offer_for(node, lower_conv_integer),
                   offer_for(node, lower_coded_matmul)});
}

}  // namespace strop::cuda
