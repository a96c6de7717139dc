#include "ops/lines.h"

#include <algorithm>

#include "backends/cuda/lower/elementwise.h"
#include "backends/cuda/lower/lowerings.h"
#include "backends/cuda/lower/positions.h"

namespace strop::cuda {
namespace {

Shape with_size(Shape shape, size_t axis, int64_t size) {
  shape[axis] = size;
  return shape;
}

/// Lines that are sorted in runs of `run` elements. The last run may be shorter.
struct SortedRuns {
  Expr keys;
  /// Where each key stood in the input.
  Expr origins;
  int64_t run;
};

/// Merges each `fan_in` runs into one, and keeps the best `k` of it. An element's rank is the number of those that
/// precede it in every run, which binary searches find.
SortedRuns merged(Planner& p, const SortedRuns& from, size_t axis, int64_t fan_in, int64_t k, bool largest) {
  const Shape& shape = from.keys->shape;
  const int64_t count = shape[axis];
  const int64_t group = from.run * fan_in;
  const int64_t run = std::min(k, group);
  const Shape fewer = with_size(shape, axis, count / group * run + std::min(count % group, run));
  const View keys = p.allocate(working_type(from.keys->dtype), fewer);
  const View origins = p.allocate(from.origins->dtype, fewer);
  emit_for_each(p, "merge", shape, {&from.keys, 1}, [&](Code& code, const Position& at) {
    code.include("ranking.cuh");
    const Scalar key = from.keys->at(code, at);
    const std::string own = code.text(at[axis]);
    const std::string rank = code.variable(DType::kI64, "0");
    code.loop(fan_in, [&](const Index& other) {
      const std::string first = code.text(at[axis] / group * group + other * from.run);
      code.line("Idx low = {0}, high = smaller({0} + {1}, {2});", first, number(from.run), number(count));
      code.block("while (low < high)", [&] {
        code.line("const Idx middle = low + (high - low) / 2;");
        const Scalar rival = from.keys->at(code, with(at, axis, Index::variable("middle", count)));
        code.line("if (precedes<{}>({}, {}, middle < {})) low = middle + 1; else high = middle;", largest, rival.text,
                  key.text, own);
      });
      code.line("{} += low - {};", rank, first);
    });
    code.block(fmt::format("if ({} < {})", rank, number(run)), [&] {
      const Position place = with(at, axis, at[axis] / group * run + code.index(rank, run));
      code.store(keys, place, key);
      code.store(origins, place, from.origins->at(code, at));
    });
  });
  return {share(formula_of(keys)), share(formula_of(origins)), run};
}

void lower_top_k(Planner& p, const TopK& op) {
  // The first round compares with single elements, so it can take more runs.
  constexpr int64_t kFirstFanIn = 64;
  constexpr int64_t kFanIn = 16;
  const Expr x = p.reusable(p.input(0));
  const size_t axis = resolve_axis(op.axis, x->shape.size());
  const int64_t k = p.shape(p.output(p.output() != nullptr ? 0 : 1))[axis];
  Formula positions = derived_from({}, x->shape, DType::kI64);
  positions.at = [axis](Code& code, const Position& at) { return code.let(DType::kI64, code.text(at[axis])); };
  SortedRuns runs{x, share(std::move(positions)), 1};
  for (int64_t fan_in = kFirstFanIn; runs.keys->shape[axis] > runs.run; fan_in = kFanIn)
    runs = merged(p, runs, axis, std::min(fan_in, ceil_div(runs.keys->shape[axis], runs.run)), k, op.largest);
  Formula values = *runs.keys;
  values.narrow = x->narrow;
  p.define(p.output(), std::move(values));
  p.define(p.output(1), *runs.origins);
}

/// Running totals along `axis`, in `dtype`. A thread works through a chunk, from the total of the chunks before it,
/// which is a smaller problem of the same kind.
View scanned(Planner& p, const Expr& x, size_t axis, BinaryFn fn, bool exclusive, DType dtype) {
  constexpr int64_t kChunk = 64;
  const int64_t count = x->shape[axis];
  const DType wide = is_float(dtype) ? DType::kF64 : DType::kI64;
  // A product of one chunk could overflow where the running product does not.
  const bool is_serial = count <= 2 * kChunk || (fn == BinaryFn::kMul && is_float(dtype));
  const int64_t chunk = is_serial ? count : kChunk;
  const Shape chunks = with_size(x->shape, axis, ceil_div(count, chunk));
  const Scalar neutral = literal(fn == BinaryFn::kMul ? 1 : 0, wide);
  const auto walk = [&](Code& code, const Position& at, const Scalar& start, const std::optional<View>& to) {
    Scalar total{code.variable(wide, start.text), wide};
    code.loop(chunk, [&](const Index& i) {
      const Position own = with(at, axis, at[axis] * chunk + i);
      if (const std::string inside = code.within(own[axis], count); !inside.empty())
        code.line("if (!{}) break;", inside);
      const Scalar next = apply(code, fn, total, code.convert(x->at(code, own), wide));
      if (to) code.store(*to, own, exclusive ? total : next);
      code.line("{} = {};", total.text, next.text);
    });
    return total;
  };
  std::optional<View> starts;
  if (!is_serial) {
    const View totals = p.allocate(wide, chunks);
    emit_for_each(p, "totals", chunks, {&x, 1}, [&](Code& code, const Position& at) {
      code.store(totals, at, walk(code, at, neutral, std::nullopt));
    });
    starts = scanned(p, share(formula_of(totals)), axis, fn, true, wide);
  }
  const View result = p.allocate(dtype, x->shape);
  emit_for_each(p, "scan", chunks, {&x, 1}, [&](Code& code, const Position& at) {
    walk(code, at, starts ? code.load(*starts, at) : neutral, result);
  });
  return result;
}

void lower_cumulative(Planner& p, const Cumulative& op) {
  Expr x = p.formula(p.input(0));
  const size_t axis = resolve_axis(p.fact(p.input(1)).constant().to_int(), x->shape.size());
  const int64_t count = x->shape[axis];
  if (op.reverse) x = share(sliced(x, axis, count - 1, count, -1));
  const View totals = scanned(p, x, axis, op.multiplies ? BinaryFn::kMul : BinaryFn::kAdd, op.exclusive, x->dtype);
  p.define(p.output(), op.reverse ? totals.sliced(axis, count - 1, count, -1) : totals, false);
}

}  // namespace

Offer find_lines(const Node& node) {
  if (node.as<Cumulative>() && (node.input(1) == nullptr || !node.input(1)->is_constant()))
    return refuse("its axis is not a constant");
  return first_of({offer_for(node, lower_top_k), offer_for(node, lower_cumulative)});
}

}  // namespace strop::cuda
