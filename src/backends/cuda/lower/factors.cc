#include "backends/cuda/lower/factors.h"

#include <algorithm>
#include <cstring>

#include "backends/cuda/lower/contraction.h"
#include "backends/cuda/lower/elementwise.h"
#include "backends/cuda/lower/lowerings.h"

namespace strop::cuda {
namespace {

bool is_in_chunks(const View& view, size_t inner) {
  const int64_t chunk = chunk_size(view.dtype);
  for (size_t axis = 0; axis < view.rank(); ++axis) {
    if (axis == inner ? view.strides[axis] != 1 : view.shape[axis] > 1 && view.strides[axis] % chunk != 0) return false;
  }
  return view.offset % chunk == 0;
}

View padded_constant(Planner& p, const View& from, DType dtype, const Shape& shape, int64_t length) {
  const auto pad = [=](const Tensor& all) {
    const Tensor dense = all.strided(from.shape, from.strides, from.offset).cast(dtype);
    Tensor padded = Tensor::zeros(dtype, shape);
    const size_t size = size_of(dtype);
    for (int64_t run = 0; run < shape[0]; ++run)
      std::memcpy(padded.mutable_bytes() + run * shape[1] * size, dense.bytes() + run * length * size, length * size);
    return padded;
  };
  const std::string key = fmt::format("runs of {} {} {} {} {}", length, name_of(dtype), to_string(from.shape),
                                      to_string(from.strides), from.offset);
  return p.constant(p.constant_of(from)->derived(key, dtype, element_count(shape), pad), shape);
}

Scalar scaled(Code& code, const Scalar& x, double factor) {
  if (factor == 1) return x;
  // An integer factor wraps, as the product does.
  const Scalar wide = literal(factor, is_float(x.dtype) ? x.dtype : DType::kI64);
  return apply(code, BinaryFn::kMul, x, code.convert(wide, x.dtype));
}

}  // namespace

DType factor_type(const Planner& p) {
  // A recurrent node may leave out its first output.
  const DType own = p.fact(p.output() != nullptr ? p.output() : p.input(0)).dtype;
  if (own == DType::kBF16 && p.chip().capability < 80) return DType::kF32;
  return p.storage_type({.dtype = own, .narrow = true});
}

bool allows_tf32(const Planner& p) { return p.precision() == Precision::kTF32 && factor_type(p) == DType::kF32; }

View in_chunks(Planner& p, const Value* value, int64_t axis, int64_t length) {
  const DType dtype = factor_type(p);
  const Ints order = with_innermost(row_major(p.fact(value).rank()), {axis});
  if (length % chunk_size(dtype) == 0) {
    const std::optional<View> held = p.held(value)->view;
    if (held && held->dtype == dtype && is_in_chunks(*held, axis)) return *held;
    if (View dense = p.stored(value, dtype, order); is_in_chunks(dense, axis)) return dense;
  }
  return padded_along(p, p.formula(value), axis, length);
}

View padded_along(Planner& p, const Expr& x, int64_t axis, int64_t length) {
  Shape shape = x->shape;
  const Ints order = with_innermost(row_major(shape.size()), {axis});
  const View padded = padded_runs(p, share(permuted(x, order)), length);
  shape[axis] = shape[axis] / length * padded.shape[1];
  return laid_out(padded, shape, order);
}

View padded_runs(Planner& p, const Expr& x, int64_t length) {
  const DType dtype = factor_type(p);
  const Shape shape = {element_count(x->shape) / length, round_up(length, chunk_size(dtype))};
  if (x->view && p.constant_of(*x->view)) return padded_constant(p, *x->view, dtype, shape, length);
  Formula padded = derived_from({&x, 1}, shape, x->dtype);
  padded.at = [x, length](Code& code, const Position& at) {
    const auto element = [&] {
      return x->at(code, position_of(at[0] * length + code.index(code.text(at[1]), length), x->shape));
    };
    return code.when(code.within(at[1], length), element, literal(0, x->dtype));
  };
  const View view = p.allocate(dtype, shape);
  p.emit(share(std::move(padded)), view);
  return view;
}

View laid_out(View dense, const Shape& shape, const Ints& order) {
  dense.shape = shape;
  dense.strides = strides_in_order(shape, order);
  return dense;
}

Formula products(Planner& p, const Ints& order, std::function<std::vector<Option>(Planner&, const Epilogue&)> options) {
  const DType dtype = p.fact(p.output()).dtype;
  const Shape shape = p.shape(p.output());
  if (!options) return {shape, dtype, [dtype](Code&, const Position&) { return literal(0, dtype); }, order};
  Formula sums =
      p.produce(shape, dtype, order, {}, [options = std::move(options)](Planner& planner, const Epilogue& epilogue) {
        planner.emit(epilogue.info, options(planner, epilogue));
      });
  sums.narrow = is_float(dtype);
  return sums;
}

Formula with_bias(Formula sums, const Expr& bias, double alpha, double beta) {
  if (!bias && alpha == 1) return sums;
  std::vector<Expr> parts = {share(std::move(sums))};
  const Formula& plain = *parts[0];
  if (bias) parts.push_back(share(broadcast_to(bias, plain.shape)));
  Formula result = derived_from(parts, plain.shape, plain.dtype);
  result.at = [=](Code& code, const Position& at) {
    const Scalar product = scaled(code, parts[0]->at(code, at), alpha);
    if (parts.size() == 1) return product;
    return apply(code, BinaryFn::kAdd, product, scaled(code, parts[1]->at(code, at), beta));
  };
  result.order = plain.order;
  result.anchor = plain.anchor;
  if (result.anchor && (alpha != 1 || beta != 1 || !add_to_tail(*result.anchor->tail, std::span(parts).subspan(1))))
    result.anchor->tail.reset();
  return result;
}

}  // namespace strop::cuda
