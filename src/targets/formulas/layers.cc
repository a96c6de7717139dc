// Normalisations, reductions and matrix products.

#include <algorithm>
#include <limits>

#include "ops/infer.h"
#include "ops/matrix.h"
#include "ops/normalization.h"
#include "ops/reduction.h"
#include "rewrite/queries.h"
#include "targets/formulas/formula.h"

namespace strop {
namespace {

/// The last `count` axes, counted from the end.
Ints last_axes(size_t count) {
  Ints axes = identity_permutation(count);
  for (int64_t& axis : axes) axis -= std::ssize(axes);
  return axes;
}

Expr standardized(Expr x, const Ints& axes, bool centred, float epsilon) {
  const DType dtype = x.fact().dtype;
  x = widened(x);
  if (centred) x = x - x.reduce("ReduceMean", axes);
  return (x / ((x * x).reduce("ReduceMean", axes) + epsilon).op("Sqrt")).as(dtype);
}

Expr layer_norm(Expr x, const Node& node) {
  const auto* norm = node.as<LayerNorm>();
  if (norm == nullptr) fail("it is a composite");
  const size_t rank = x.fact().rank();
  const Expr unit = standardized(x, last_axes(rank - resolve_axis(norm->axis, rank)), norm->centred, norm->epsilon);
  const Expr scaled = unit.as(node.input(1)->fact.dtype) * x.with(node.input(1));
  return node.input(2) != nullptr ? scaled + x.with(node.input(2)) : scaled;
}

/// Some compilers fail on an attribute that is left to its default.
Expr layer_norm_with_attributes(Expr x, const Node& node) {
  const auto* norm = node.as<LayerNorm>();
  if (norm == nullptr || (node.attributes.has("axis") && node.attributes.has("epsilon"))) fail("it has both");
  return x.with(x.b->add(node.op_type, {x.value, node.input(1), node.input(2)},
                         {{"axis", norm->axis}, {"epsilon", norm->epsilon}}));
}

Expr by_channel(Expr x, Value* values) {
  Ints shape(x.fact().rank() - 1, 1);
  shape[0] = -1;
  return x.with(values).reshape(shape).as(x.fact().dtype);
}

Expr group_norm(Expr x, const Node& node, bool by_instance_norm) {
  const GroupNorm& norm = *node.as<GroupNorm>();
  const int64_t groups = norm.groups != 0 ? norm.groups : x.fact().dim(1).value();
  const auto affine = [&](Expr y) { return y * by_channel(y, node.input(1)) + by_channel(y, node.input(2)); };
  const auto filled = [&](double value) {
    return x.b->constant(Tensor::scalar(x.fact().dtype, value).broadcast_to({groups}));
  };
  Expr y = x.reshape({0, groups, -1});
  y = by_instance_norm
          ? x.with(x.b->add("InstanceNormalization", {y.value, filled(1), filled(0)}, {{"epsilon", norm.epsilon}}))
          : standardized(y, {-1}, true, norm.epsilon);
  return norm.affine_by_group ? affine(y).op("Reshape", x.op("Shape")) : affine(y.op("Reshape", x.op("Shape")));
}

Expr batch_norm(Expr x, const Node& node) {
  const BatchNorm& norm = *node.as<BatchNorm>();
  if (norm.training || node.input(1)->fact.rank() != 1 || x.fact().rank() < 2) fail("it is not by channel");
  const auto statistic = [&](size_t i) { return by_channel(x, node.input(i)); };
  return (x - statistic(3)) * (statistic(1) / (statistic(4) + norm.epsilon).op("Sqrt")) + statistic(2);
}

Expr reduction(Expr x, const Node& node) {
  using enum Reduce::Kind;
  const Reduce& reduce = *node.as<Reduce>();
  const Ints axes = reduce.axes(input_facts(node));
  const auto sum = [&](Expr terms) { return terms.reduce("ReduceSum", axes, reduce.keep_dims); };
  const auto count = [&] { return static_cast<double>(product(permuted(x.fact().dims(), axes)).value()); };
  if (reduce.kind == kL1) return sum(x.op("Abs"));
  if (reduce.kind == kSumSquare) return sum(x * x);
  x = widened(x);
  if (reduce.kind == kL2) return sum(x * x).op("Sqrt");
  if (reduce.kind == kLogSum) return sum(x).op("Log");
  if (count() == 0) fail("it reduces nothing");
  if (reduce.kind == kMean) return sum(x) / count();
  if (reduce.kind == kSum) return x.reduce("ReduceMean", axes, reduce.keep_dims) * count();
  if (reduce.kind != kLogSumExp) {
    return -(-x).reduce(reduce.kind == kMin ? "ReduceMax" : "ReduceMin", axes, reduce.keep_dims);
  }
  // The clip keeps a row that is all -inf from giving NaN.
  const double largest = std::numeric_limits<float>::max();
  const Expr shift = x.reduce("ReduceMax", axes).clip(-largest, largest);
  const Expr kept = (x - shift).op("Exp").reduce("ReduceSum", axes).op("Log") + shift;
  return reduce.keep_dims ? kept : x.with(x.b->squeeze(kept.value, axes));
}

Expr global_pool(Expr x, const Node& node) {
  return x.reduce(node.is("GlobalMaxPool") ? "ReduceMax" : "ReduceMean", last_axes(x.fact().rank() - 2));
}

Expr softmax(Expr x, const Node& node) {
  const Softmax& op = *node.as<Softmax>();
  const size_t rank = x.fact().rank();
  const Ints axes = op.through_last_axis ? last_axes(rank - resolve_axis(op.axis, rank)) : Ints{op.axis};
  x = widened(x);
  const Expr shifted = x - x.reduce("ReduceMax", axes);
  const Expr powers = shifted.op("Exp");
  const Expr total = powers.reduce("ReduceSum", axes);
  return op.kind == Softmax::Kind::kLog ? shifted - total.op("Log") : powers / total;
}

Expr softmax_on_last_axis(Expr x, const Node& node) {
  const Softmax& op = *node.as<Softmax>();
  Ints order = identity_permutation(x.fact().rank());
  std::swap(order[resolve_axis(op.axis, order.size())], order.back());
  if (op.through_last_axis || std::ranges::is_sorted(order)) fail("its axis is the last");
  return x.op("Transpose", {{"perm", order}}).op(node.op_type).op("Transpose", {{"perm", order}});
}

Expr scaled_attention(Expr q, const Node& node) {
  const ScaledAttention& attention = *node.as<ScaledAttention>();
  Expr scores = q.op("MatMul", q.with(node.input(1))) * attention.scale;
  if (node.input(3) != nullptr) scores = scores + q.with(node.input(3));
  Expr weights = scores.op("Softmax");
  if (attention.nan_to_zero) weights = weights.op("IsNaN").choose(q.number(0), weights);
  return weights.op("MatMul", q.with(node.input(2)));
}

Expr gemm(Expr a, const Node& node) {
  const Gemm& op = *node.as<Gemm>();
  const auto oriented = [](Expr x, bool transposed) {
    if (x.fact().rank() < 2 && transposed) fail("a vector is transposed");
    return transposed ? x.op("Transpose", {{"perm", matrix_transposition(x.fact().rank())}}) : x;
  };
  const auto scaled = [](Expr x, float factor) {
    if (factor != 1 && !is_float(x.fact().dtype)) fail("integers are scaled");
    return factor == 1 ? x : x * factor;
  };
  const Expr product =
      scaled(oriented(a, op.transpose_a).op("MatMul", oriented(a.with(node.input(1)), op.transpose_b)), op.alpha);
  return node.input(2) != nullptr && op.beta != 0 ? product + scaled(a.with(node.input(2)), op.beta) : product;
}

}  // namespace

void add_layer_formulas(Formulas& formulas) {
  const auto by_instances = [](Expr x, const Node& node) { return group_norm(x, node, true); };
  const auto by_means = [](Expr x, const Node& node) { return group_norm(x, node, false); };
  formulas.insert(
      formulas.end(),
      {{"lower-layer-norm",
        "Spells out LayerNormalization and RMSNormalization, or just their default attributes",
        {"LayerNormalization"},
        of_first_input(layer_norm_with_attributes)},
       {"lower-layer-norm",
        "",
        {"LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"},
        of_first_input(layer_norm)},
       {"lower-normalization",
        "Spells out group, instance and batch normalisation",
        {"GroupNormalization"},
        of_first_input(by_instances)},
       {"lower-normalization", "", {"GroupNormalization", "InstanceNormalization"}, of_first_input(by_means)},
       {"lower-normalization", "", {"BatchNormalization"}, of_first_input(batch_norm)},
       {"lower-reduction",
        "Writes a reduction or a global pool with another reduction",
        {"ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum",
         "ReduceSumSquare"},
        of_first_input(reduction)},
       {"lower-reduction", "", {"GlobalAveragePool", "GlobalMaxPool"}, of_first_input(global_pool)},
       {"lower-softmax",
        "Moves a softmax to the last axis, or spells it out",
        {"Softmax", "LogSoftmax", "Hardmax"},
        of_first_input(softmax_on_last_axis)},
       {"lower-attention", "", {"ScaledAttention"}, of_first_input(scaled_attention)},
       {"lower-gemm", "Turns Gemm into MatMul and Add", {"Gemm"}, of_first_input(gemm)},
       {"lower-softmax", "", {"Softmax", "LogSoftmax"}, of_first_input(softmax)}});
}

}  // namespace strop
