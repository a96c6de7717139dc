#include "ops/tensor/shared.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <numeric>

#include "base/limits.h"
#include "base/strided_copy.h"
#include "ops/movement.h"

namespace strop {
namespace {

bool is_small(const Fact& fact) {
  return fact.has_static_shape() && element_count(to_shape(fact.dims())) <= kMaxSymbolicElements;
}

}  // namespace

KnownFacts::KnownFacts(Operands<Tensor> tensors) : facts_(tensors.size()), present_(tensors.size()) {
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors.has(i)) present_[i] = &(facts_[i] = Fact::of(tensors[i]));
  }
}

int64_t resolve_index(int64_t index, int64_t size) {
  if (index < -size || index >= size) fail("index {} is out of range for an axis of size {}", index, size);
  return index < 0 ? index + size : index;
}

void require_indices(const Fact& fact) {
  if (fact.dtype != DType::kI32 && fact.dtype != DType::kI64 && fact.dtype != DType::kUndefined) {
    fail("indices must be int32 or int64, but are {}", describe(fact));
  }
}

void require_one_element(const Fact& fact, std::string_view what) {
  require_tensor(fact);
  if (fact.shape && !may_equal(fact.size(), 1)) fail("{} must have one element, but is {}", what, describe(fact));
}

Dims list_elements(const Fact& fact, std::string_view what) {
  require_integer(fact);
  if (fact.rank() > 1) fail("{} must be a vector, but is {}", what, describe(fact));
  if (fact.size().value() > static_cast<int64_t>(2 * kMaxRank)) {
    fail("{} is {}, which is past the rank limit of {}", what, describe(fact), kMaxRank);
  }
  return fact.elements();
}

Ints resolve_distinct_axes(const Ints& axes, size_t rank) {
  Ints resolved;
  for (const int64_t axis : axes) {
    const auto index = static_cast<int64_t>(resolve_axis(axis, rank));
    if (std::ranges::find(resolved, index) != resolved.end()) fail("axis {} is listed twice", axis);
    resolved.push_back(index);
  }
  return resolved;
}

Ints counting(size_t count) {
  Ints values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

Dim as_size(const Dim& element) {
  if (element.upper_bound() < 0) fail("the size {} is negative", to_string(element));
  return element.lower_bound() == std::numeric_limits<int64_t>::min() ? Dim::unknown() : element;
}

Dim common_size(const Dim& a, const Dim& b, std::string_view what) {
  if (!may_equal(a, b)) fail("{} differ: {} and {}", what, to_string(a), to_string(b));
  return b.is_constant() || (!a.is_constant() && a.name().empty() && !b.name().empty()) ? b : a;
}

Dims joined(std::span<const Dim> first, std::span<const Dim> second) {
  Dims dims(first.begin(), first.end());
  dims.insert(dims.end(), second.begin(), second.end());
  return dims;
}

void trace_elements(const Operator& op, Facts in, size_t data_inputs, std::span<Fact> out) {
  bool any_known = false;
  for (size_t i = 0; i < data_inputs; ++i) {
    if (!is_small(in[i])) return;
    any_known |= in[i].has_elements();
  }
  if (!any_known || !std::ranges::all_of(out, is_small)) return;

  Dims pool;
  std::vector<Tensor> inputs(in.size());
  std::vector<const Tensor*> present(in.size());
  for (size_t i = 0; i < in.size(); ++i) {
    if (i < data_inputs) {
      Ints positions;
      for (Dim& element : in[i].elements()) {
        positions.push_back(std::ssize(pool));
        pool.push_back(std::move(element));
      }
      inputs[i] = Tensor::from_ints(DType::kI64, to_shape(in[i].dims()), positions);
    } else if (in.has(i)) {
      inputs[i] = in[i].known_value().aligned();
      if (!inputs[i]) return;
    }
    if (inputs[i]) present[i] = &inputs[i];
  }

  std::vector<Tensor> results;
  for (const Fact& fact : out) results.emplace_back(DType::kI64, to_shape(fact.dims()));
  if (std::ranges::any_of(results, [](const Tensor& result) { return result.size() > 0; })) {
    op.reference({present, results});
  }
  for (size_t i = 0; i < out.size(); ++i) {
    Dims& elements = out[i].symbolic.emplace();
    for (const int64_t position : results[i].data<int64_t>()) elements.push_back(pool[position]);
  }
}

AxisSplit::AxisSplit(const Shape& shape, size_t axis)
    : outer(element_count(std::span(shape).first(axis))),
      length(shape[axis]),
      inner(element_count(std::span(shape).subspan(axis + 1))) {}

void copy_run(const Tensor& from, int64_t from_offset, Tensor& to, int64_t to_offset, int64_t count) {
  const size_t width = size_of(to.dtype());
  if (count > 0) std::memcpy(to.mutable_bytes() + to_offset * width, from.bytes() + from_offset * width, count * width);
}

void copy_along(size_t axis, const Tensor& from, int64_t from_start, Tensor& to, int64_t to_start, int64_t count) {
  const auto [outer, from_length, inner] = AxisSplit(from.shape(), axis);
  if (count * inner == 0) return;
  const int64_t to_length = to.shape()[axis];
  for (int64_t o = 0; o < outer; ++o) {
    copy_run(from, (o * from_length + from_start) * inner, to, (o * to_length + to_start) * inner, count * inner);
  }
}

void take_into(const Tensor& from, size_t axis, std::span<const int64_t> positions, Tensor& to) {
  if (to.size() == 0) return;
  const auto [outer, length, inner] = AxisSplit(from.shape(), axis);
  const size_t run = inner * size_of(from.dtype());
  std::byte* target = to.mutable_bytes();
  for (int64_t o = 0; o < outer; ++o) {
    for (const int64_t position : positions) {
      std::memcpy(target, from.bytes() + (o * length + position) * run, run);
      target += run;
    }
  }
}

Tensor take(const Tensor& from, size_t axis, std::span<const int64_t> positions) {
  Shape shape = from.shape();
  shape[axis] = std::ssize(positions);
  Tensor result(from.dtype(), std::move(shape));
  take_into(from, axis, positions, result);
  return result;
}

void fill_with(const Tensor& value, Tensor& to) {
  if (to.size() == 0) return;
  strided_copy(Shape{to.size()}, size_of(to.dtype()), value.bytes(), Ints{0}, to.mutable_bytes(), Ints{1});
}

}  // namespace strop
