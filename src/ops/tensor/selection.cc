// Operators that select by value, so that their outputs' sizes depend on the data.

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/cancel.h"
#include "base/memory.h"
#include "ops/tensor/shared.h"

namespace strop {
namespace {

void require_comparable(const Fact& fact) {
  if (fact.dtype != DType::kString) require_numeric(fact);
}

Ints nonzero_positions(const Tensor& x) {
  Ints positions;
  if (x.dtype() == DType::kString) {
    const auto strings = x.data<std::string_view>();
    for (int64_t i = 0; i < x.size(); ++i) {
      if (!strings[i].empty()) positions.push_back(i);
    }
  } else {
    const std::vector<double> values = x.to_doubles();
    for (int64_t i = 0; i < x.size(); ++i) {
      if (values[i] != 0) positions.push_back(i);
    }
  }
  return positions;
}

struct NonZero : Operator {
  explicit NonZero(const Node& /*node*/) { data_dependent = true; }

  void infer(Facts in, std::span<Fact> out) const override {
    require_comparable(in[0]);
    out[0] = Fact(DType::kI64, unknown_dims(2));
    (*out[0].shape)[0] = std::ssize(in[0].dims());
  }

  void reference(const Call& call) const override {
    const Shape& shape = call.in[0].shape();
    const Ints positions = nonzero_positions(call.in[0]);
    const Ints strides = dense_strides(shape);
    call.out[0] = Tensor(DType::kI64, {std::ssize(shape), std::ssize(positions)});
    auto coordinate = call.out[0].mutable_data<int64_t>().begin();
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      for (const int64_t position : positions) *coordinate++ = position / strides[axis] % shape[axis];
    }
  }
};

/// Selects along an axis, or from the flattened input if there is none.
struct Selection : Operator {
  explicit Selection(const Node& node) {
    data_dependent = true;
    if (node.attributes.has("axis")) axis = node.attributes.get<int64_t>("axis");
  }

  Dims selected_dims(const Fact& x, const Dim& count) const {
    if (!axis) return {count};
    Dims dims = x.dims();
    dims[resolve_axis(*axis, dims.size())] = count;
    return dims;
  }

  std::pair<Tensor, size_t> source_and_axis(const Tensor& x) const {
    return axis ? std::pair(x, resolve_axis(*axis, x.rank())) : std::pair(x.reshaped({x.size()}), size_t{0});
  }

  std::optional<int64_t> axis;
};

struct Compress : Selection {
  using Selection::Selection;

  void infer(Facts in, std::span<Fact> out) const override {
    require_tensor(in[0]);
    require_dtype(in[1], DType::kBool);
    if (in[1].shape) require_rank(in[1], 1, "the condition");
    out[0].dtype = in[0].dtype;
    out[0].shape = selected_dims(in[0], Dim::unknown());
  }

  void reference(const Call& call) const override {
    const auto [x, along] = source_and_axis(call.in[0]);
    Ints positions = nonzero_positions(call.in[1]);
    positions.erase(std::ranges::lower_bound(positions, x.shape()[along]), positions.end());
    call.out[0] = take(x, along, positions);
  }
};

/// An integer for each element, such that the integers sort as the elements do. NaNs come last, and are all equal.
Ints sort_keys(const Tensor& x) {
  if (x.dtype() == DType::kString) {
    const auto strings = x.data<std::string_view>();
    std::vector<std::string_view> sorted(strings.begin(), strings.end());
    std::ranges::sort(sorted);
    Ints keys;
    for (const std::string_view text : strings) keys.push_back(std::ranges::lower_bound(sorted, text) - sorted.begin());
    return keys;
  }
  if (!is_float(x.dtype())) {
    Ints keys = x.to_ints();
    if (x.dtype() == DType::kU64) {
      for (int64_t& key : keys) key ^= INT64_MIN;
    }
    return keys;
  }
  Ints keys;
  for (const double value : x.to_doubles()) {
    const auto magnitude = std::bit_cast<int64_t>(std::abs(value));
    keys.push_back(std::isnan(value) ? INT64_MAX : value < 0 ? -magnitude : magnitude);
  }
  return keys;
}

struct Unique : Selection {
  explicit Unique(const Node& node) : Selection(node), sorted(node.attributes.flag("sorted", true)) {
    if (node.outputs().size() > 4) fail("it has more than 4 outputs");
  }

  void infer(Facts in, std::span<Fact> out) const override {
    require_comparable(in[0]);
    const Dim count = Dim::unknown();
    out[0].dtype = in[0].dtype;
    for (size_t i = 1; i < out.size(); ++i) out[i] = Fact(DType::kI64, {i == 2 ? Dim::unknown() : count});
    out[0].shape = selected_dims(in[0], count);
    if (out.size() > 2) out[2].shape = Dims{axis ? in[0].dim(*axis) : in[0].size()};
  }

  void reference(const Call& call) const override {
    const auto [x, along] = source_and_axis(call.in[0]);
    const AxisSplit split(x.shape(), along);
    check_memory(split.length, 8 * sizeof(int64_t));
    const Ints keys = sort_keys(x);
    const int64_t width = split.outer * split.inner;
    const auto precedes = [&](int64_t a, int64_t b) {
      for (int64_t i = 0; i < width; ++i) {
        const int64_t* column = &keys[i / split.inner * split.length * split.inner + i % split.inner];
        if (column[a * split.inner] != column[b * split.inner])
          return column[a * split.inner] < column[b * split.inner];
      }
      return false;
    };
    Ints order = counting(split.length);
    std::ranges::stable_sort(order, precedes);
    check_cancelled();

    Ints firsts;
    Ints first_of(split.length);
    for (const int64_t i : order) {
      if (firsts.empty() || precedes(firsts.back(), i)) firsts.push_back(i);
      first_of[i] = firsts.back();
    }
    if (!sorted) std::ranges::sort(firsts);
    Ints inverse(split.length);
    Ints counts(firsts.size());
    for (int64_t group = 0; group < std::ssize(firsts); ++group) inverse[firsts[group]] = group;
    for (int64_t i = 0; i < split.length; ++i) ++counts[inverse[i] = inverse[first_of[i]]];

    call.out[0] = take(x, along, firsts);
    const Ints* const lists[] = {&firsts, &inverse, &counts};
    for (size_t i = 1; i < call.out.size(); ++i) call.out[i] = Tensor::vector(*lists[i - 1]);
  }

  bool sorted;
};

}  // namespace

void register_selections(Registry& registry) {
  registry.add<NonZero>("NonZero", 9);
  registry.add<Compress>("Compress", 9);
  registry.add<Unique>("Unique", 11);
}

}  // namespace strop
