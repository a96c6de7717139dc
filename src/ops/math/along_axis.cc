#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/arg_extreme.h"
#include "ops/lines.h"
#include "ops/math/facts.h"
#include "ops/math/parts.h"
#include "ops/math/wide.h"

// Operators that rank or accumulate each line along one axis.

namespace strop {
namespace {

/// The positions of the `count` largest or smallest elements of each line, best first, in a tensor whose lines have
/// that length. Of equal elements the first comes first, unless `prefer_last`.
template <typename T>
void rank_lines(const Tensor& x, int64_t axis, bool largest, bool prefer_last, Tensor& positions) {
  const Lines from(x.shape(), axis);
  const Lines to(Shape{from.outer, positions.size() / from.count(), from.inner}, 1);
  const std::span<int64_t> result = positions.mutable_data<int64_t>();
  const Less less(x.dtype());
  Ints order = buffer<int64_t>(from.length);
  for_each_line<T>(x, from, [&](int64_t line, std::span<T> values) {
    std::iota(order.begin(), order.end(), 0);
    std::partial_sort(order.begin(), order.begin() + to.length, order.end(), [&](int64_t a, int64_t b) {
      if (less(values[a], values[b])) return !largest;
      if (less(values[b], values[a])) return largest;
      return prefer_last ? a > b : a < b;
    });
    for (int64_t i = 0, start = to.start(line); i < to.length; ++i) result[start + i * to.inner] = order[i];
  });
}

void rank_any_lines(const Tensor& x, int64_t axis, bool largest, bool prefer_last, Tensor& positions) {
  (is_float(x.dtype()) ? rank_lines<double> : rank_lines<int64_t>)(x, axis, largest, prefer_last, positions);
}

Cost one_step_per_input_element(Cost cost, Facts in) {
  cost.flops = element_total(in[0]);
  return cost;
}

class LogCumSumExp : public Operator {
 public:
  explicit LogCumSumExp(const Node& node) : axis_(node.attributes.integer("axis", 0)) {}

  void infer(Facts in, std::span<Fact> out) const override {
    require_at_most_inputs(in, 1);
    require_float(in[0]);
    out[0] = in[0].type();
    resolve_axis(axis_, in[0].rank());
  }

  void reference(const Call& call) const override {
    transform_lines<double>(call.in[0], Lines(call.in[0].shape(), axis_), call.out[0], [](std::span<double> line) {
      for (size_t i = 1; i < line.size(); ++i) line[i] = log_sum_exp(line.subspan(i - 1, 2));
    });
  }

 private:
  int64_t axis_;
};

}  // namespace

TopK::TopK(const Node& node)
    : axis(node.attributes.integer("axis", -1)), largest(node.attributes.flag("largest", true)) {
  if (node.version < 10) count_ = node.attributes.get<int64_t>("k");
  sizing_inputs = inputs_at(1);
}

void TopK::infer(Facts in, std::span<Fact> out) const {
  require_at_most_inputs(in, count_ ? 1 : 2);
  if (out.size() > 2) fail("it has too many outputs");
  require_numeric(in[0]);
  out[0].dtype = in[0].dtype;
  if (out.size() > 1) out[1].dtype = DType::kI64;
  Dims dims = in[0].dims();
  Dim& size = dims[resolve_axis(axis, dims.size())];
  const Dim count = as_size(count_ ? Dim(*count_) : count_of(in[1]));
  if (count.lower_bound() > size.upper_bound()) {
    fail("k is {}, but the axis has only {} elements", to_string(count), to_string(size));
  }
  size = count;
  for (Fact& fact : out) fact.shape = dims;
}

void TopK::reference(const Call& call) const {
  const Tensor& x = call.in[0];
  Tensor positions(DType::kI64, call.out[0].shape());
  rank_any_lines(x, axis, largest, false, positions);
  const Lines from(x.shape(), axis);
  const Lines to(positions.shape(), axis);
  const std::span<const int64_t> chosen = positions.data<int64_t>();
  for (int64_t line = 0; line < to.count(); ++line) {
    for (int64_t i = 0, at = to.start(line); i < to.length; ++i, at += to.inner) {
      copy_run(x, from.start(line) + chosen[at] * from.inner, call.out[0], at, 1);
    }
  }
  if (call.out.size() > 1) call.out[1] = std::move(positions);
}

Cost TopK::cost(Facts in, std::span<const Fact> out) const {
  return one_step_per_input_element(Operator::cost(in, out), in);
}

Dim TopK::count_of(const Fact& k) {
  require_integer(k);
  require_one_element(k, "k");
  return k.has_static_shape() ? k.elements()[0] : Dim::unknown();
}

Cumulative::Cumulative(const Node& node, bool is_product)
    : multiplies(is_product), exclusive(node.attributes.flag("exclusive")), reverse(node.attributes.flag("reverse")) {}

void Cumulative::infer(Facts in, std::span<Fact> out) const {
  require_at_most_inputs(in, 2);
  require_numeric(in[0]);
  require_integer(in[1]);
  require_one_element(in[1], "the axis");
  out[0] = in[0].type();
  if (in[1].is_constant()) resolve_axis(in[1].value.to_int(), in[0].rank());
}

void Cumulative::reference(const Call& call) const {
  const Tensor& x = call.in[0];
  const Lines lines(x.shape(), call.in[1].to_int());
  if (is_float(x.dtype())) {
    transform_lines<double>(x, lines, call.out[0], [this](std::span<double> line) { accumulate(line); });
  } else {
    transform_lines<int64_t>(x, lines, call.out[0], [this](std::span<int64_t> line) { accumulate(line); });
  }
}

template <typename T>
void Cumulative::accumulate(std::span<T> line) const {
  T total = multiplies ? 1 : 0;
  for (size_t i = 0; i < line.size(); ++i) {
    T& value = line[reverse ? line.size() - 1 - i : i];
    const T before = total;
    total = multiplies ? times(total, value) : plus(total, value);
    value = exclusive ? before : total;
  }
}

ArgExtreme::ArgExtreme(const Node& node, bool finds_largest)
    : largest(finds_largest),
      axis(node.attributes.integer("axis", 0)),
      keep_dims(node.attributes.flag("keepdims", true)),
      prefer_last(node.attributes.flag("select_last_index")) {}

void ArgExtreme::infer(Facts in, std::span<Fact> out) const {
  require_at_most_inputs(in, 1);
  require_numeric(in[0]);
  out[0].dtype = DType::kI64;
  Dims dims = in[0].dims();
  const auto size = dims.begin() + static_cast<ptrdiff_t>(resolve_axis(axis, dims.size()));
  const bool is_empty = *size == 0;
  *size = 1;
  if (is_empty && product(dims).lower_bound() > 0) fail("axis {} of {} is empty", axis, describe(in[0]));
  if (!keep_dims) dims.erase(size);
  out[0].shape = std::move(dims);
}

void ArgExtreme::reference(const Call& call) const {
  rank_any_lines(call.in[0], axis, largest, prefer_last, call.out[0]);
}

Cost ArgExtreme::cost(Facts in, std::span<const Fact> out) const {
  return one_step_per_input_element(Operator::cost(in, out), in);
}

void register_along_axis(Registry& registry) {
  registry.add<ArgExtreme, true>("ArgMax");
  registry.add<ArgExtreme, false>("ArgMin");
  registry.add<TopK>("TopK");
  registry.add<Cumulative, false>("CumSum", 11);
  registry.add<Cumulative, true>("CumProd", 26);
  registry.add<LogCumSumExp>("LogCumSumExp", 29);
}

}  // namespace strop
