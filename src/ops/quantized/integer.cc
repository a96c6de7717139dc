#include "ops/matrix.h"
#include "ops/quantization.h"

namespace strop {
namespace {

/// Checks the two operands' types, and their zero points'.
void require_bytes(Facts in) {
  for (const size_t i : {0, 1}) {
    if (in[i].dtype != DType::kI8 && in[i].dtype != DType::kU8 && in[i].dtype != DType::kUndefined) {
      fail("expected int8 or uint8, but got {}", describe(in[i]));
    }
    if (in.has(i + 2)) require_same_dtype(in[i], in[i + 2]);
  }
}

/// Checks the zero point of a matrix that is summed over `summed`, which is -1 or -2.
void require_fits_matrix(const Fact& zero_point, const Fact& matrix, int64_t summed) {
  if (may_equal(zero_point.size(), 1)) return;
  Dims dims = matrix.dims();
  if (dims.size() < 2) fail("the zero point of a vector must have one element, but is {}", describe(zero_point));
  if (zero_point.rank() == 1) return require_shape(zero_point, {matrix.dim(-3 - summed)}, "the zero point");
  dims[resolve_axis(summed, dims.size())] = 1;
  require_broadcasts_to(zero_point, dims, "the zero point");
}

/// Operand `i` less its zero point, in a `wide` type. A vector of zero points is followed by `trailing_axes` axes.
Tensor centred(const Call& call, size_t i, size_t trailing_axes, DType wide) {
  const Tensor& x = call.in[i];
  if (!call.in.has(i + 2)) return x.cast(wide);
  Ints values = x.to_ints();
  const Tensor& zero_point = call.in[i + 2];
  if (zero_point.size() == 1) {
    const int64_t zero = zero_point.to_int();
    for (int64_t& value : values) value -= zero;
  } else {
    Shape shape = zero_point.shape();
    if (shape.size() == 1) shape.resize(1 + trailing_axes, 1);
    const Ints zeros = zero_point.reshaped(shape).broadcast_to(x.shape()).to_ints();
    for (size_t k = 0; k < values.size(); ++k) values[k] -= zeros[k];
  }
  return Tensor::from_ints(wide, x.shape(), values);
}

Cost with_products(Cost cost, const Fact& output, const Dim& depth) {
  cost.flops = cost.matrix_flops = 2 * static_cast<double>(output.size().value()) * static_cast<double>(depth.value());
  return cost;
}

}  // namespace

void MatMulInteger::infer(Facts in, std::span<Fact> out) const {
  require_bytes(in);
  out[0].dtype = DType::kI32;
  out[0].shape = matmul_dims(in[0].dims(), in[1].dims());
  if (in.has(2)) require_fits_matrix(in[2], in[0], -1);
  if (in.has(3)) require_fits_matrix(in[3], in[1], -2);
}

void MatMulInteger::reference(const Call& call) const {
  call.out[0] = matmul(centred(call, 0, 1, DType::kI32), centred(call, 1, 0, DType::kI32));
}

Cost MatMulInteger::cost(Facts in, std::span<const Fact> out) const {
  return with_products(Operator::cost(in, out), out[0], in[0].dim(-1));
}

void ConvInteger::infer(Facts in, std::span<Fact> out) const {
  require_bytes(in);
  out[0].dtype = DType::kI32;
  const Fact x(DType::kF64, in[0].dims());
  const Fact weights(DType::kF64, in[1].dims());
  Fact y;
  conv.infer(std::vector{&x, &weights}, {&y, 1});
  out[0].shape = y.shape;
  if (in.has(2) && !may_equal(in[2].size(), 1)) {
    fail("the input's zero point must have one element, but is {}", describe(in[2]));
  }
  if (in.has(3) && !may_equal(in[3].size(), 1)) require_shape(in[3], {weights.dim(0)}, "the weights' zero point");
}

void ConvInteger::reference(const Call& call) const {
  // A double holds every sum exactly.
  const Tensor x = centred(call, 0, 0, DType::kF64);
  const Tensor weights = centred(call, 1, call.in[1].rank() - 1, DType::kF64);
  Tensor y(DType::kF64, call.out[0].shape());
  conv.reference({std::vector{&x, &weights}, {&y, 1}});
  call.out[0] = y.cast(DType::kI32);
}

Cost ConvInteger::cost(Facts in, std::span<const Fact> out) const {
  return with_products(Operator::cost(in, out), out[0], product(std::span(in[1].dims()).subspan(1)));
}

}  // namespace strop
