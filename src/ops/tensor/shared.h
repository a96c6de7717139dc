#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "ops/operator.h"

namespace strop {

// Each registers the operators of one file in this folder.
void register_reshaping(Registry& registry);
void register_generators(Registry& registry);
void register_gathers(Registry& registry);
void register_scatters(Registry& registry);
void register_padding(Registry& registry);
void register_rearranging(Registry& registry);
void register_selections(Registry& registry);

/// A mask for `Operator::sizing_inputs`.
template <typename... Positions>
constexpr uint32_t inputs_at(Positions... positions) {
  return ((uint32_t{1} << positions) | ...);
}

/// A kernel's inputs as facts, so that it can share code with inference.
class KnownFacts {
 public:
  explicit KnownFacts(Operands<Tensor> tensors);
  KnownFacts(const KnownFacts&) = delete;
  KnownFacts& operator=(const KnownFacts&) = delete;

  Facts get() const { return present_; }

 private:
  std::vector<Fact> facts_;
  std::vector<const Fact*> present_;
};

/// int32 or int64.
void require_indices(const Fact& fact);
/// A scalar, or any other shape with one element, as exporters often write it.
void require_one_element(const Fact& fact, std::string_view what);
/// The elements of a list of integers, such as a shape or axes. Throws `Unknown` if its length is not known.
Dims list_elements(const Fact& fact, std::string_view what);
/// Fails on an axis that is out of range or listed twice.
Ints resolve_distinct_axes(const Ints& axes, size_t rank);
/// 0, 1, ... up to `count`.
Ints counting(size_t count);
/// A size that was read from a tensor. Fails on a negative one, and gives an unknown for one that may be anything.
Dim as_size(const Dim& element);
/// The better known of two sizes that must be equal. `what` names them in the error.
Dim common_size(const Dim& a, const Dim& b, std::string_view what);
/// `first` followed by `second`.
Dims joined(std::span<const Dim> first, std::span<const Dim> second);

/// Gives the outputs of an operator that only moves elements their symbolic values, by running its kernel on the
/// elements' positions. The first `data_inputs` inputs hold the elements, and the others say where they go.
void trace_elements(const Operator& op, Facts in, size_t data_inputs, std::span<Fact> out);

/// A shape seen as three axes: those before one axis, that axis, and those after it.
struct AxisSplit {
  AxisSplit(const Shape& shape, size_t axis);

  int64_t outer;
  int64_t length;
  int64_t inner;
};

// These copy bytes, so strings in the result are views of the source's.

/// Copies `count` elements between offsets that are in elements.
void copy_run(const Tensor& from, int64_t from_offset, Tensor& to, int64_t to_offset, int64_t count);
/// Copies `count` positions of `axis` between tensors that agree on their other axes.
void copy_along(size_t axis, const Tensor& from, int64_t from_start, Tensor& to, int64_t to_start, int64_t count);
/// Fills `to` with the given positions of `axis`, which must be in range.
void take_into(const Tensor& from, size_t axis, std::span<const int64_t> positions, Tensor& to);
Tensor take(const Tensor& from, size_t axis, std::span<const int64_t> positions);
/// Sets every element to the first of `value`.
void fill_with(const Tensor& value, Tensor& to);

}  // namespace strop
