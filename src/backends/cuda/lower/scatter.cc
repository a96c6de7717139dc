// Operators that write at positions that another input gives. Where indices repeat, the results are the CPU's.

#include <algorithm>

#include "backends/cuda/lower/elementwise.h"
#include "backends/cuda/lower/lowerings.h"
#include "backends/cuda/lower/positions.h"
#include "ops/indexing.h"

namespace strop::cuda {
namespace {

using Reduction = Scatter::Reduction;

/// Each update goes to its own position in the data, except on one axis.
struct Scattering {
  Expr data;
  Expr updates;
  size_t axis;
  /// Has the shape of the updates, or one that is broadcast to it where the data's axis is as long as theirs.
  Expr targets;
};

Index target_at(Code& code, const Scattering& s, const Position& at) {
  return code.index(s.targets->at(code, broadcast_position(at, s.targets->shape)).text, s.data->shape[s.axis]);
}

/// A kernel finds the last update of each place, and the result reads that one.
Formula replaced(Planner& p, const Scattering& s) {
  const int64_t count = s.updates->shape[s.axis];
  Shape places = s.data->shape;
  for (size_t axis = 0; axis < places.size(); ++axis) {
    if (s.targets->shape[axis] != s.updates->shape[axis]) places[axis] = 1;
  }
  const View last = p.allocate(counting_type(count), places);
  p.emit(share(filled(places, literal(-1, last.dtype))), last);
  emit_for_each(p, "claim", s.targets->shape, {&s.targets, 1}, [&](Code& code, const Position& at) {
    const std::string place = code.address(last, with(at, s.axis, target_at(code, s, at)), true);
    code.line("atomicMax({}, {}({}));", place, type_name(last.dtype), code.text(at[s.axis]));
  });
  Formula result = derived_from(std::array{s.data, s.updates, share(formula_of(last))}, s.data->shape, s.data->dtype);
  result.at = [=](Code& code, const Position& at) {
    const Scalar update = code.load(last, broadcast_position(at, places));
    const Scalar own = s.data->at(code, at);
    return code.when(
        code.let(DType::kBool, update.text + " >= 0").text,
        [&] { return s.updates->at(code, with(at, s.axis, code.index(update.text, count))); }, own);
  };
  return result;
}

BinaryFn function_of(Reduction reduction) {
  if (reduction == Reduction::kMax) return BinaryFn::kMax;
  if (reduction == Reduction::kMin) return BinaryFn::kMin;
  return reduction == Reduction::kMul ? BinaryFn::kMul : BinaryFn::kAdd;
}

/// Atomic sums would differ from run to run. So several threads go through each line of updates in order, and each
/// applies those whose targets it owns.
Formula reduced(Planner& p, const Scattering& s, Reduction reduction) {
  const DType dtype = s.data->dtype;
  const Shape& shape = s.data->shape;
  const int64_t count = s.updates->shape[s.axis];
  const View totals = p.allocate(is_float(dtype) ? DType::kF64 : dtype, shape);
  p.emit(s.data, totals);
  std::optional<View> terms;
  if (reduction == Reduction::kMean) {
    terms = p.allocate(counting_type(count + 1), shape);
    p.emit(share(filled(shape, literal(1, terms->dtype))), *terms);
  }
  const int64_t lines = element_count(s.updates->shape) / count;
  const int64_t owners = std::clamp<int64_t>(int64_t{p.chip().multiprocessors} * 512 / lines, 1, shape[s.axis]);
  Shape threads = s.updates->shape;
  threads[s.axis] = owners;
  emit_for_each(p, "apply", threads, std::array{s.targets, s.updates}, [&](Code& code, const Position& own) {
    code.loop(count, [&](const Index& i) {
      const Position at = with(own, s.axis, i);
      const Index target = target_at(code, s, at);
      code.block(fmt::format("if ({} == 0)", code.text(target % owners - own[s.axis])), [&] {
        const Position place = with(at, s.axis, target);
        const std::string total = code.address(totals, place, true);
        const Scalar update = code.convert(s.updates->at(code, at), totals.dtype);
        code.line("*{} = {};", total,
                  apply(code, function_of(reduction), code.let(totals.dtype, "*" + total), update).text);
        if (terms) code.line("++*{};", code.address(*terms, place, true));
      });
    });
  });
  Formula result = derived_from({}, shape, dtype);
  result.at = [=](Code& code, const Position& at) {
    Scalar total = code.load(totals, at);
    if (terms) total = code.let(total.dtype, fmt::format("{} / {}", total.text, code.load(*terms, at).text));
    return code.convert(total, dtype);
  };
  return result;
}

void define_scattered(Planner& p, const Scatter& op, const Scattering& s) {
  Expr result = s.data;
  if (element_count(s.updates->shape) != 0)
    result = share(op.reduction == Reduction::kNone ? replaced(p, s) : reduced(p, s, op.reduction));
  p.define(p.output(), *reshaped(result, p.shape(p.output())));
}

void lower_scatter_elements(Planner& p, const ScatterElements& op) {
  const Expr data = p.formula(p.input(0));
  const Expr indices = p.reusable(p.input(1));
  const size_t axis = resolve_axis(op.axis, data->shape.size());
  Formula targets = derived_from({&indices, 1}, indices->shape, DType::kI64);
  targets.at = [=, along = AxisIndices(p, p.input(1), data->shape[axis])](Code& code, const Position& at) {
    return code.let(DType::kI64, code.text(along.resolve(code, indices->at(code, at))));
  };
  define_scattered(p, op, {data, p.formula(p.input(2)), axis, share(std::move(targets))});
}

/// The data and the updates are seen as matrices, whose rows are scattered.
void lower_scatter_nd(Planner& p, const ScatterND& op) {
  const Expr data = p.formula(p.input(0));
  Shape rows = p.shape(p.input(1));
  const Shape places(data->shape.begin(), data->shape.begin() + rows.back());
  rows.pop_back();
  const int64_t width = element_count(data->shape) / element_count(places);
  const TupleIndices tuples(p, p.input(1), places);
  Formula targets = derived_from({&tuples.formula(), 1}, {element_count(rows), 1}, DType::kI64);
  targets.at = [=](Code& code, const Position& at) {
    return code.let(DType::kI64,
                    code.text(offset_at(tuples.resolve(code, position_of(at[0], rows)), dense_strides(places))));
  };
  if (element_count(rows) == 0) return p.define(p.output(), *data);
  const Expr updates = share(*reshaped(p.formula(p.input(2)), {element_count(rows), width}));
  define_scattered(p, op,
                   {share(*reshaped(data, {element_count(places), width})), updates, 0, share(std::move(targets))});
}

void lower_max_unpool(Planner& p, const MaxUnpool& /*op*/) {
  const Fact y = p.fact(p.output());
  const int64_t size = y.size().value();
  const Shape flat = {p.fact(p.input(0)).size().value()};
  const Expr zeros = share(filled({size}, literal(0, y.dtype)));
  if (flat[0] == 0) return p.define(p.output(), *reshaped(zeros, p.shape(p.output())));
  const Expr indices = share(*reshaped(p.formula(p.input(1)), flat));
  const Bounds bounds(p, p.input(1), 0, size - 1, [y](int64_t index) { MaxUnpool::fail_on_index(index, y); });
  Formula targets = derived_from({&indices, 1}, flat, DType::kI64);
  targets.at = [=](Code& code, const Position& at) { return bounds.checked(code, indices->at(code, at)); };
  const Scattering scattering{zeros, share(*reshaped(p.formula(p.input(0)), flat)), 0, share(std::move(targets))};
  p.define(p.output(), *reshaped(share(replaced(p, scattering)), p.shape(p.output())));
}

/// The element of `fresh` at `at`, but at `offset` on `axis`, or `otherwise` if there is none.
Scalar fresh_or(Code& code, const Expr& fresh, const Position& at, size_t axis, const Scalar& offset,
                const Scalar& otherwise) {
  const int64_t count = fresh->shape[axis];
  if (count == 0) return otherwise;
  return code.when(
      code.let(DType::kBool, fmt::format("u64({}) < u64({})", offset.text, number(count))).text,
      [&] { return fresh->at(code, with(at, axis, code.index(offset.text, count))); }, otherwise);
}

void lower_tensor_scatter(Planner& p, const TensorScatter& op) {
  const Expr cache = p.formula(p.input(0));
  const Expr fresh = p.formula(p.input(1));
  const size_t axis = resolve_axis(op.axis, cache->shape.size());
  const int64_t capacity = cache->shape[axis];
  const int64_t count = fresh->shape[axis];
  Expr starts = share(filled({cache->shape[0]}, literal(0, DType::kI64)));
  std::optional<Bounds> bounds;
  if (p.input(2) != nullptr) {
    starts = p.reusable(p.input(2));
    bounds.emplace(p, p.input(2), 0, op.circular ? INT64_MAX : capacity - count,
                   [=, &op](int64_t start) { op.check_start(start, count, capacity); });
  }
  Formula result = derived_from(std::array{cache, fresh, starts}, cache->shape, cache->dtype);
  result.at = [=, &op](Code& code, const Position& at) {
    Scalar start = starts->at(code, {at[0]});
    if (bounds) start = bounds->checked(code, start);
    const char* spelling = op.circular ? "({0} - {1} % {2} + {2}) % {2}" : "{0} - {1}";
    const Scalar offset =
        code.let(DType::kI64, fmt::format(fmt::runtime(spelling), code.text(at[axis]), start.text, number(capacity)));
    return fresh_or(code, fresh, at, axis, offset, cache->at(code, at));
  };
  p.define(p.output(), std::move(result));
}

void lower_extend_cache(Planner& p, const ExtendCache& /*op*/) {
  constexpr size_t kAxis = 2;
  const Shape shape = p.shape(p.output());
  const Expr fresh = p.formula(p.input(0));
  const Expr starts = p.reusable(p.input(1));
  const Scalar zero = literal(0, fresh->dtype);
  const Expr past = p.input(3) != nullptr ? readable(p.formula(p.input(3))) : share(filled({0, 0, 0, 0}, zero));
  const int64_t added = fresh->shape[kAxis];
  const int64_t past_length = past->shape[kAxis];
  const Bounds bounds(p, p.input(1), 0, std::min(past_length, shape[kAxis] - added),
                      [=](int64_t start) { ExtendCache::check_start(start, added, past_length, shape[kAxis]); });
  Formula result = derived_from(std::array{fresh, starts, past}, shape, fresh->dtype);
  result.at = [=](Code& code, const Position& at) {
    const Scalar start = bounds.checked(code, starts->at(code, {at[0]}));
    const Scalar offset = code.let(DType::kI64, fmt::format("{} - {}", code.text(at[kAxis]), start.text));
    const Scalar old = code.when(
        code.let(DType::kBool, offset.text + " < 0").text, [&] { return past->at(code, at); }, zero);
    return fresh_or(code, fresh, at, kAxis, offset, old);
  };
  p.define(p.output(), std::move(result));
}

}  // namespace

Offer find_scatter(const Node& node) {
  if (const auto* op = node.as<Scatter>(); op != nullptr && node.input(0) != nullptr) {
    const DType dtype = node.input(0)->fact.dtype;
    if (op->reduction == Reduction::kMean && !is_float(dtype)) return refuse("it takes means of integers");
    if (op->reduction != Reduction::kNone && dtype == DType::kBool) return refuse("it combines bools");
  }
  return first_of({offer_for(node, lower_scatter_elements), offer_for(node, lower_scatter_nd),
                   offer_for(node, lower_max_unpool), offer_for(node, lower_tensor_scatter),
                   offer_for(node, lower_extend_cache)});
}

}  // namespace strop::cuda
