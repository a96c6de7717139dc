#include "backends/cuda/formula.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace strop::cuda {
namespace {

/// `x` in another shape, where `source` gives the position in `x`.
Formula moved(const Expr& x, Shape shape, std::function<Position(const Position&)> source) {
  Formula result = derived_from({&x, 1}, std::move(shape), x->dtype);
  result.length = x->length;
  result.at = [x, source = std::move(source)](Code& code, const Position& at) { return x->at(code, source(at)); };
  return result;
}

Formula viewing(const Expr& x, const View& view) {
  Formula result = formula_of(view);
  result.dtype = x->dtype;
  result.narrow = x->narrow;
  result.nodes = x->nodes;
  return result;
}

/// `anchor` with `change` applied to each of its views. Absent if the layout cannot take it.
std::optional<Anchor> changed(Anchor anchor, const std::function<std::optional<View>(const View&)>& change) {
  const std::optional<View> layout = change(anchor.layout);
  if (!layout) return std::nullopt;
  anchor.layout = *layout;
  if (!anchor.tail) return anchor;
  bool follows = true;
  for (std::optional<View>* part : {&anchor.tail->bias, &anchor.tail->residual}) {
    if (*part) follows &= (*part = change(**part)).has_value();
  }
  if (!follows) anchor.tail.reset();
  return anchor;
}

}  // namespace

Formula formula_of(const View& view) {
  return {.shape = view.shape,
          .dtype = view.dtype,
          .at = [view](Code& code, const Position& at) { return code.load(view, at); },
          .order = view.order(),
          .view = view};
}

Formula derived_from(std::span<const Expr> operands, Shape shape, DType dtype) {
  Formula result{.shape = std::move(shape), .dtype = dtype};
  result.order = row_major(result.shape.size());
  for (const Expr& operand : operands) {
    result.narrow |= operand->narrow && is_float(dtype);
    result.length += operand->length;
    for (const Node* node : operand->nodes) {
      if (std::ranges::count(result.nodes, node) == 0) result.nodes.push_back(node);
    }
  }
  return result;
}

Formula permuted(const Expr& x, const Ints& permutation) {
  if (x->view) return viewing(x, x->view->permuted(permutation));
  Shape shape;
  Ints inverse(permutation.size());
  for (const int64_t axis : permutation) {
    inverse[axis] = std::ssize(shape);
    shape.push_back(x->shape[axis]);
  }
  Formula result = moved(x, shape, [inverse](const Position& at) {
    Position source;
    for (const int64_t axis : inverse) source.push_back(at[axis]);
    return source;
  });
  std::ranges::transform(x->order, result.order.begin(), [&](int64_t axis) { return inverse[axis]; });
  if (x->anchor) result.anchor = changed(*x->anchor, [&](const View& view) { return view.permuted(permutation); });
  return result;
}

std::optional<Formula> reshaped(const Expr& x, const Shape& shape) {
  if (x->view) {
    if (const std::optional<View> view = x->view->reshaped(shape)) return viewing(x, *view);
  }
  Formula result = moved(x, shape, [from = x->shape, strides = dense_strides(shape)](const Position& at) {
    return position_of(offset_at(at, strides), from);
  });
  View layout{.shape = x->shape, .strides = strides_in_order(x->shape, x->order)};
  layout.strides = strides_in_order(x->shape, layout.order_for_reshape(shape));
  result.order = layout.reshaped(shape)->order();
  if (!x->anchor) return result;
  result.anchor = changed(*x->anchor, [&](const View& view) { return view.reshaped(shape); });
  return result.anchor ? std::optional(result) : std::nullopt;
}

Formula sliced(const Expr& x, size_t axis, int64_t start, int64_t count, int64_t step) {
  if (x->view) return viewing(x, x->view->sliced(axis, start, count, step));
  Shape shape = x->shape;
  shape[axis] = count;
  Formula result = moved(x, shape, [=, stride = count > 1 ? step : 0](Position at) {
    at[axis] = at[axis] * stride + start;
    return at;
  });
  result.order = x->order;
  return result;
}

Formula broadcast_to(const Expr& x, const Shape& shape) {
  if (x->view) return viewing(x, x->view->broadcast_to(shape));
  Formula result = moved(x, shape, [from = x->shape](const Position& at) { return broadcast_position(at, from); });
  Ints inner = x->order;
  for (int64_t& axis : inner) axis += std::ssize(shape) - std::ssize(x->shape);
  result.order = with_innermost(result.order, inner);
  return result;
}

void Epilogue::write(Code& code, std::span<const Run> runs) const {
  const int outer_lanes = code.lanes;
  const Ints order = anchor().layout.order();
  std::vector<std::vector<Position>> positions(runs.size());
  std::vector<std::vector<Scalar>> values(runs.size());
  for (size_t i = 0; i < runs.size(); ++i) {
    code.lanes = static_cast<int>(std::bit_floor(runs[i].results.size()));
    for (const Scalar& result : runs[i].results) {
      anchor().producer->current = result;
      const Position& at =
          positions[i].emplace_back(position_of(runs[i].first + std::ssize(values[i]), to_.shape, order));
      code.when(runs[i].condition, [&] { return values[i].emplace_back(formula_->at(code, at)); }, {"0"});
    }
  }
  for (size_t i = 0; i < runs.size(); ++i) {
    const auto store = [&] { code.store(to_, positions[i], values[i]); };
    if (runs[i].condition.empty()) {
      store();
    } else if (!values[i].empty()) {
      code.block(fmt::format("if ({})", runs[i].condition), store);
    }
  }
  code.lanes = outer_lanes;
}

void Epilogue::write(Code& code, const Index& first, std::span<const Scalar> results) const {
  const Run run{first, {results.begin(), results.end()}};
  write(code, {&run, 1});
}

}  // namespace strop::cuda
