#include "ops/reduction.h"

#include <algorithm>

#include "backends/cpu/chain.h"
#include "backends/cpu/lower/lowerings.h"

namespace strop::cpu {
namespace {

// A longer strided axis is folded in parts: threads can share them, and a sum's error stays small.
constexpr int64_t kLongestPart = 256;

/// Folds dense `[outer, length, inner]` to `[outer, parts, inner]`.
struct Folding {
  void run(const Frame& frame, Share units) const {
    constexpr int64_t kBatch = 64;
    const int64_t bands = ceil_div(inner, band);
    for (int64_t unit = units.begin; unit < units.end; ++unit) {
      const int64_t result = unit / bands;
      const int64_t column = unit % bands * band;
      const Share part(length, parts, result % parts);
      const float* in = frame.at(from) + (result / parts * length + part.begin) * inner + column;
      float* out = frame.at(to) + result * inner + column;
      if (inner == 1) {
        *out = frame.kernels.fold(fold, in, part.size());
        continue;
      }
      const float* rows[kBatch];
      for (int64_t done = 0; done < part.size();) {
        int64_t count = 0;
        if (done > 0) rows[count++] = out;
        while (count < kBatch && done < part.size()) rows[count++] = in + done++ * inner;
        frame.kernels.fold_rows(fold, rows, count, out, std::min(band, inner - column));
      }
    }
  }

  Fold fold;
  Address from;
  Address to;
  int64_t outer;
  int64_t length;
  int64_t inner;
  int64_t parts = 1;
  int64_t band = 256;
};

void emit_folding(Planner& p, Folding folding) {
  if (folding.inner > 1 && folding.length > kLongestPart && folding.parts == 1) {
    Folding first = folding;
    first.parts = ceil_div(folding.length, kLongestPart);
    first.to = p.allocate(folding.outer * first.parts * folding.inner).address();
    emit_folding(p, first);
    folding.from = first.to;
    folding.length = first.parts;
  }
  const int64_t units = folding.outer * folding.parts * ceil_div(folding.inner, folding.band);
  const int64_t tasks = p.tasks(units, 20.0 * static_cast<double>(units) +
                                           0.15 * static_cast<double>(folding.outer * folding.length * folding.inner));
  p.emit("reduce", {folding.from.buffer, folding.to.buffer}, [=](const Frame& frame) {
    frame.pool.run(tasks, [&](int64_t task, int) { folding.run(frame, Share(units, tasks, task)); });
  });
}

/// The order nearest to `x`'s own in which the reduced axes stand together.
Ints gathering_order(const View& x, const Ints& axes) {
  const auto is_reduced = [&](int64_t axis) {
    return x.shape[axis] > 1 && std::binary_search(axes.begin(), axes.end(), axis);
  };
  Ints order = x.order();
  std::stable_partition(std::find_if(order.begin(), order.end(), is_reduced), order.end(), is_reduced);
  return order;
}

bool lower_reduce(Planner& p, const Reduce& op) {
  using enum Reduce::Kind;
  if (!p.is_float(p.input(0)) || op.kind == kProd || op.kind == kLogSumExp) return false;
  const Ints axes = op.axes(p.facts());
  View x = p.view(p.input(0));
  const Ints order = gathering_order(x, axes);
  if (op.kind == kL1 || op.kind == kL2 || op.kind == kSumSquare) {
    x = materialise(p, op.kind == kL1 ? apply({Op::kAbs}, {leaf(x)}) : apply(Op::kMul, leaf(x), leaf(x)), DType::kF32,
                    x.shape, order);
  }
  x = p.arranged(x, order);

  Shape kept = x.shape;
  for (const int64_t axis : axes) kept[axis] = 1;
  const View out = p.allocate(DType::kF32, kept, order);
  Folding folding{
      op.kind == kMax ? Fold::kMax : op.kind == kMin ? Fold::kMin : Fold::kSum, x.address(), out.address(), 1, 1, 1};
  for (const int64_t axis : order)
    (kept[axis] != x.shape[axis] ? folding.length
     : folding.length == 1       ? folding.outer
                                 : folding.inner) *= x.shape[axis];
  if (folding.length == 1) std::swap(folding.outer, folding.inner);
  emit_folding(p, folding);

  const View result = *out.reshaped(p.shape(p.output()));
  if (op.kind == kMean) {
    define_chain(p, apply(Op::kDiv, leaf(result), leaf(p.scalar(static_cast<double>(folding.length)))));
  } else if (op.kind == kL2 || op.kind == kLogSum) {
    define_chain(p, apply({op.kind == kL2 ? Op::kSqrt : Op::kLog}, {leaf(result)}));
  } else {
    p.define(p.output(), result);
  }
  return true;
}

}  // namespace

Lowering find_reduction(const Node& node, Weights& /*weights*/) { return lowering_for(node, lower_reduce); }

}  // namespace strop::cpu
