#include "ops/reduction.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/math/facts.h"
#include "ops/math/symbolic.h"
#include "ops/math/wide.h"

namespace strop {
namespace {

using enum Reduce::Kind;

template <typename T, typename Function>
T fold(std::span<T> values, T result, Function function) {
  for (T value : values) result = function(result, value);
  return result;
}

double reduce_line(Reduce::Kind kind, DType dtype, std::span<double> v) {
  constexpr double kInfinity = INFINITY;
  switch (kind) {
    case kSum:
      return std::accumulate(v.begin(), v.end(), 0.0);
    case kMean:
      return reduce_line(kSum, dtype, v) / static_cast<double>(v.size());
    case kMax:
      return fold(v, -kInfinity, [](double a, double b) { return b > a || std::isnan(b) ? b : a; });
    case kMin:
      return fold(v, kInfinity, [](double a, double b) { return b < a || std::isnan(b) ? b : a; });
    case kProd:
      return fold(v, 1.0, [](double a, double b) { return a * b; });
    case kL1:
      return fold(v, 0.0, [](double a, double b) { return a + std::abs(b); });
    case kSumSquare:
      return fold(v, 0.0, [](double a, double b) { return a + b * b; });
    case kL2:
      return std::sqrt(reduce_line(kSumSquare, dtype, v));
    case kLogSum:
      return std::log(reduce_line(kSum, dtype, v));
    default:
      return log_sum_exp(v);
  }
}

bool is_exact_on_integers(Reduce::Kind kind) { return kind != kL2 && kind != kLogSum && kind != kLogSumExp; }

int64_t reduce_line(Reduce::Kind kind, DType dtype, std::span<int64_t> v) {
  const Less less(dtype);
  constexpr int64_t kZero = 0;
  switch (kind) {
    case kSum:
      return fold(v, kZero, [](int64_t a, int64_t b) { return plus(a, b); });
    case kMax:
      return fold(v, lowest_of(dtype), [=](int64_t a, int64_t b) { return std::max(a, b, less); });
    case kMin:
      return fold(v, highest_of(dtype), [=](int64_t a, int64_t b) { return std::min(a, b, less); });
    case kProd:
      return fold(v, int64_t{1}, [](int64_t a, int64_t b) { return times(a, b); });
    case kL1:
      return fold(v, kZero, [=](int64_t a, int64_t b) { return less(b, kZero) ? minus(a, b) : plus(a, b); });
    case kSumSquare:
      return fold(v, kZero, [](int64_t a, int64_t b) { return plus(a, times(b, b)); });
    default:
      if (v.empty()) return 0;
      const int64_t sum = reduce_line(kSum, dtype, v);
      return dtype == DType::kU64 ? static_cast<int64_t>(static_cast<uint64_t>(sum) / v.size()) : sum / std::ssize(v);
  }
}

template <typename T>
void reduce_lines(Reduce::Kind kind, const Tensor& x, const Lines& lines, Tensor& y) {
  std::vector<T> result = buffer<T>(y.size());
  for_each_line<T>(x, lines, [&](int64_t i, std::span<T> line) { result[i] = reduce_line(kind, x.dtype(), line); });
  y.assign(result);
}

/// A reduction to one element is the binary function folded over all of them.
void reduce_symbols(Reduce::Kind kind, Facts in, Fact& out) {
  if (kind != kSum && kind != kProd && kind != kMax && kind != kMin) return;
  if (out.dtype != DType::kI64 || !carries_symbols(in, 1, out) || out.size() != 1 || in[0].size() == 0) return;
  BinaryFn fn = kind == kSum ? BinaryFn::kAdd : BinaryFn::kMul;
  if (kind == kMax || kind == kMin) fn = kind == kMax ? BinaryFn::kMax : BinaryFn::kMin;
  const Dims elements = in[0].elements();
  try {
    out.symbolic = Dims{std::accumulate(elements.begin() + 1, elements.end(), elements[0],
                                        [=](const Dim& a, const Dim& b) { return apply_symbolic(fn, a, b); })};
  } catch (const Error&) {
    out.symbolic.reset();  // An overflow, which wraps in the kernel.
  }
}

}  // namespace

Reduce::Reduce(const Node& node, Kind reduce_kind)
    : kind(reduce_kind),
      keep_dims(node.attributes.flag("keepdims", true)),
      axes_(node.attributes.integers("axes")),
      spatial_(node.op_type.starts_with("Global")),
      empty_means_none_(node.attributes.flag("noop_with_empty_axes")) {
  sizing_inputs = 0b10;
}

Ints Reduce::axes(Facts in) const {
  const size_t rank = in[0].rank();
  Ints list = axes_;
  if (in.has(1)) list = in[1].size() == 0 ? Ints() : in[1].ints();
  if (spatial_ || (list.empty() && !empty_means_none_)) {
    list.clear();
    for (size_t axis = spatial_ ? 2 : 0; axis < rank; ++axis) list.push_back(static_cast<int64_t>(axis));
  }
  for (int64_t& axis : list) axis = static_cast<int64_t>(resolve_axis(axis, rank));
  std::ranges::sort(list);
  list.erase(std::unique(list.begin(), list.end()), list.end());
  return list;
}

void Reduce::infer(Facts in, std::span<Fact> out) const {
  require_at_most_inputs(in, spatial_ ? 1 : 2);
  require_numeric(in[0]);
  if (in.has(1)) require_integer(in[1]);
  out[0].dtype = in[0].dtype;
  if (spatial_) require_min_rank(in[0], 2, "the input");
  const Dims& x = in[0].dims();
  if (keep_dims) out[0].shape = unknown_dims(x.size());
  const Ints reduced = axes(in);
  Dims dims;
  for (size_t axis = 0; axis < x.size(); ++axis) {
    if (!std::ranges::binary_search(reduced, static_cast<int64_t>(axis))) {
      dims.push_back(x[axis]);
    } else if (keep_dims) {
      dims.emplace_back(1);
    }
  }
  out[0].shape = std::move(dims);
  reduce_symbols(kind, in, out[0]);
}

void Reduce::reference(const Call& call) const {
  const Ints reduced = axes(KnownFacts(call.in).get());
  Tensor x = call.in[0];
  size_t first = reduced.empty() ? x.rank() : reduced.front();
  if (!reduced.empty() && reduced.back() - reduced.front() >= std::ssize(reduced)) {
    Ints order(x.rank());
    std::iota(order.begin(), order.end(), 0);
    std::stable_partition(order.begin(), order.end(),
                          [&](int64_t axis) { return !std::ranges::binary_search(reduced, axis); });
    x = x.transposed(order);
    first = x.rank() - reduced.size();
  }
  const Lines lines(x.shape(), first, first + reduced.size());
  if (!is_float(x.dtype()) && is_exact_on_integers(kind)) {
    reduce_lines<int64_t>(kind, x, lines, call.out[0]);
  } else {
    reduce_lines<double>(kind, x, lines, call.out[0]);
  }
}

Cost Reduce::cost(Facts in, std::span<const Fact> out) const {
  Cost total = Operator::cost(in, out);
  total.flops = element_total(in[0]);
  return total;
}

Softmax::Softmax(const Node& node, Kind softmax_kind)
    : kind(softmax_kind),
      axis(node.attributes.integer("axis", node.version < 13 ? 1 : -1)),
      through_last_axis(node.version < 13) {}

void Softmax::infer(Facts in, std::span<Fact> out) const {
  require_at_most_inputs(in, 1);
  out[0].dtype = common_float_dtype(in);
  resolve_axis(axis, in[0].rank());
  out[0].shape = in[0].dims();
}

void Softmax::reference(const Call& call) const {
  const Tensor& x = call.in[0];
  const size_t first = resolve_axis(axis, x.rank());
  const Lines lines(x.shape(), first, through_last_axis ? x.rank() : first + 1);
  transform_lines<double>(x, lines, call.out[0], [this](std::span<double> line) {
    if (kind == Kind::kSoftmax) return softmax_in_place(line);
    const auto largest = std::ranges::max_element(line);
    if (kind == Kind::kHardmax) {
      std::ranges::fill(line, 0);
      *largest = 1;
      return;
    }
    // The peak goes first, since a huge one would absorb the logarithm.
    const double peak = *largest;
    for (double& value : line) value -= peak;
    const double total = log_sum_exp(line);
    for (double& value : line) value -= total;
  });
}

}  // namespace strop
