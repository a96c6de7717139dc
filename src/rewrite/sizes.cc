#include "rewrite/sizes.h"

#include <algorithm>

#include "rewrite/queries.h"
#include "rewrite/scope.h"

namespace strop {
namespace {

constexpr int kOpsetWithAllowZero = 14;
constexpr int kOpsetWithShapeRange = 15;

bool is_nonzero(const Dim& size, const Dim& nonzero) {
  return size.lower_bound() > 0 || exact_quotient(nonzero, size) ||
         exact_quotient(size, nonzero).value_or(0).lower_bound() > 0;
}

bool can_copy(const Dims& from, const Dims& to, size_t axis) { return axis < from.size() && from[axis] == to[axis]; }

/// A Reshape's target without `allowzero`, in which 0 copies a size and -1 takes the rest.
std::optional<Ints> constant_target(const Dims& from, const Dims& to, const Dim& nonzero) {
  Ints target;
  bool may_be_empty = false;
  for (size_t i = 0; i < to.size(); ++i) {
    if (to[i].is_constant() && to[i] != 0) {
      target.push_back(to[i].value());
    } else if (can_copy(from, to, i)) {
      target.push_back(0);
      may_be_empty |= !is_nonzero(to[i], nonzero);
    } else {
      target.push_back(-1);
    }
  }
  const auto rests = std::ranges::count(target, -1);
  return rests == 0 || (rests == 1 && !may_be_empty) ? std::optional(target) : std::nullopt;
}

/// The axes of size 1 that `longer` has beyond `shorter`, if that is all that they differ in.
std::optional<Ints> extra_unit_axes(const Dims& longer, const Dims& shorter) {
  Ints axes;
  size_t next = 0;
  for (int64_t i = 0; i < std::ssize(longer); ++i) {
    if (next < shorter.size() && longer[i] == shorter[next]) {
      ++next;
    } else if (longer[i] == 1) {
      axes.push_back(i);
    } else {
      return std::nullopt;
    }
  }
  return next == shorter.size() ? std::optional(axes) : std::nullopt;
}

Value* find_vector(const Patch& p, std::span<const Dim> elements) {
  Fact fact(DType::kI64, {std::ssize(elements)});
  fact.symbolic.emplace(elements.begin(), elements.end());
  for (const Node* added : p.nodes()) {
    const Fact& made = added->output()->fact;
    if (made.dtype == fact.dtype && made.shape == fact.shape && made.symbolic == fact.symbolic) return added->output();
  }
  return p.scope().find_sizes(fact);
}

/// Where a run of wanted sizes can be had: among the elements of `value`, or among its axes.
struct Source {
  Value* value = nullptr;
  bool from_axes = false;
  Ints indices;
};

Source longest_source(const Patch& p, std::span<const Dim> wanted, Value* nearby) {
  Source best;
  const auto consider = [&](Value* value, bool from_axes) {
    const Dims& has = from_axes ? value->fact.dims() : *value->fact.symbolic;
    Ints indices;
    for (const Dim& size : wanted) {
      const auto found = std::ranges::find(has, size);
      if (found == has.end() || (!from_axes && value->fact.rank() == 0 && !indices.empty())) break;
      indices.push_back(found - has.begin());
    }
    if (indices.size() > best.indices.size()) best = {value, from_axes, std::move(indices)};
  };
  for (const Scope::Place& place : p.scope().elements_equal_to(wanted[0])) consider(place.value, false);
  if (const auto axis = p.scope().input_axis_of(wanted[0])) consider(axis->value, true);
  if (nearby != nullptr && nearby->fact.shape) consider(nearby, true);
  return best;
}

Value* take_from(Patch& p, const Source& source) {
  const Ints& indices = source.indices;
  Value* vector = source.value;
  if (source.from_axes) {
    const bool is_run = std::ranges::adjacent_find(indices, [](auto a, auto b) { return b != a + 1; }) == indices.end();
    if (is_run && p.opset() >= kOpsetWithShapeRange) {
      return p.add("Shape", {source.value}, {{"start", indices.front()}, {"end", indices.back() + 1}});
    }
    vector = find_vector(p, source.value->fact.dims());
    if (vector == nullptr) vector = p.add("Shape", {source.value});
  }
  if (vector->fact.rank() == 0) return p.unsqueeze(vector, {0});
  if (indices == identity_permutation(vector->fact.size().value())) return vector;
  return p.add("Gather", {vector, p.ints(indices)});
}

/// A vector that holds as many of the first elements of `wanted` as one node can give.
Value* build_run(Patch& p, std::span<const Dim> wanted, Value* nearby) {
  const Source source = longest_source(p, wanted, nearby);
  size_t constants = 0;
  while (constants < wanted.size() && wanted[constants].is_constant()) ++constants;
  // Constants at the end of a run cost nothing by themselves.
  size_t worth_a_node = source.indices.size();
  while (worth_a_node > 0 && wanted[worth_a_node - 1].is_constant()) --worth_a_node;
  for (size_t count = wanted.size(); count > constants && count >= worth_a_node; --count) {
    if (Value* existing = find_vector(p, wanted.first(count))) return existing;
  }
  if (constants > 0) return p.ints(to_shape(wanted.first(constants)));
  return source.value != nullptr ? take_from(p, source) : nullptr;
}

}  // namespace

std::optional<Dim> exact_quotient(const Dim& a, const Dim& b) {
  if (b == 0) return std::nullopt;
  Dim quotient = floor_div(a, b);
  return quotient * b == a ? std::optional(std::move(quotient)) : std::nullopt;
}

Dim nonzero_sizes(const Node& node) {
  if (!node.is("Reshape") || !node.input(1)->fact.has_elements() || !node.output()->fact.shape) return 1;
  const Dims target = node.input(1)->fact.elements();
  const auto rest = std::ranges::find(target, Dim(-1));
  if (rest == target.end()) return 1;
  Dims others = node.output()->fact.dims();
  others.erase(others.begin() + (rest - target.begin()));
  std::erase_if(others, [](const Dim& size) { return size.is_constant(); });
  return product(others);
}

Value* build_sizes(Patch& p, const Dims& elements, Value* nearby) {
  if (all_constant(elements)) return p.ints(to_shape(elements));
  std::vector<Value*> parts;
  for (std::span<const Dim> rest = elements; !rest.empty();) {
    Value* part = parts.emplace_back(build_run(p, rest, nearby));
    if (part == nullptr) return nullptr;
    rest = rest.subspan(part->fact.size().value());
  }
  return p.concat(parts, 0);
}

Value* reshape_in_one_node(Patch& p, Value* x, const Dims& dims, const Dim& nonzero) {
  if (x->fact.shape == dims) return x;
  const Dims from = x->fact.shape.value_or(Dims());
  if (const auto target = constant_target(from, dims, nonzero)) return p.reshape(x, *target);
  if (!x->fact.shape) return nullptr;
  if (const auto axes = extra_unit_axes(from, dims)) return p.squeeze(x, *axes);
  if (const auto axes = extra_unit_axes(dims, from)) return p.unsqueeze(x, *axes);
  // Before opset 9, Flatten takes only floats.
  for (int64_t axis = 0; dims.size() == 2 && is_float(x->fact.dtype) && axis < std::ssize(from); ++axis) {
    if (product(std::span(from).first(axis)) == dims[0] && product(std::span(from).subspan(axis)) == dims[1]) {
      return p.add("Flatten", {x}, {{"axis", axis}});
    }
  }
  return nullptr;
}

Value* reshape_to(Patch& p, Value* x, const Dims& dims, const Dim& nonzero) {
  if (Value* result = reshape_in_one_node(p, x, dims, nonzero)) return result;
  // A size that turns out to be 0 must not be taken as an order to copy another.
  bool needs_allow_zero = false;
  for (size_t i = 0; i < dims.size(); ++i) {
    needs_allow_zero |= !is_nonzero(dims[i], nonzero) && !can_copy(x->fact.dims(), dims, i);
  }
  if (needs_allow_zero && p.opset() < kOpsetWithAllowZero) return nullptr;
  Value* target = build_sizes(p, dims, x);
  if (target == nullptr) return nullptr;
  return p.add("Reshape", {x, target}, needs_allow_zero ? Attributes{{"allowzero", int64_t{1}}} : Attributes());
}

}  // namespace strop
