#include "ops/control/shared.h"

#include <algorithm>

#include "base/memory.h"
#include "ops/infer.h"
#include "ops/tensor/shared.h"

namespace strop {
namespace {

// What a tensor costs beyond its elements: itself in a growing vector, its shape and its allocation's bookkeeping.
constexpr size_t kTensorOverhead = 512;
// Every pass over a body infers the loops inside it again, so the work would be exponential without these two.
constexpr int kMostPasses = 4;
constexpr int kDeepestRefinedLoop = 2;

int loop_depth(const Graph& body) {
  int depth = 0;
  for (const Node* owner = body.owner(); owner != nullptr; owner = owner->graph().owner()) depth += !owner->is("If");
  return depth;
}

/// Weakens `assumed` until it also holds for `next`, and returns whether it had to. A size that differs from the one in
/// `initial` was given up before.
bool weaken(Fact& assumed, const Fact& initial, const Fact& next) {
  if (!assumed.shape) return false;
  if (!next.shape || next.shape->size() != assumed.shape->size()) {
    assumed.shape.reset();
    return true;
  }
  bool changed = false;
  for (size_t i = 0; i < assumed.shape->size(); ++i) {
    Dim& dim = (*assumed.shape)[i];
    if (dim != (*initial.shape)[i] || dim == (*next.shape)[i]) continue;
    dim = Dim::unknown();
    changed = true;
  }
  return changed;
}

}  // namespace

Tensor concatenate(std::span<const Tensor> parts, int64_t axis) {
  if (parts.empty()) fail("there is nothing to join");
  const size_t along = resolve_axis(axis, parts[0].rank());
  Shape shape = parts[0].shape();
  int64_t total = 0;
  for (const Tensor& part : parts) {
    if (part.rank() == shape.size()) shape[along] = part.shape()[along];
    if (part.dtype() != parts[0].dtype() || part.shape() != shape) {
      fail("cannot join {} and {}", describe(parts[0]), describe(part));
    }
    total = checked_add(total, shape[along]);
  }
  shape[along] = total;
  Tensor whole(parts[0].dtype(), std::move(shape));
  int64_t start = 0;
  for (const Tensor& part : parts) {
    copy_along(along, part, 0, whole, start, part.shape()[along]);
    start += part.shape()[along];
  }
  return whole.dtype() == DType::kString ? whole.clone() : whole;
}

Tensor stack(std::span<const Tensor> parts, int64_t axis) {
  std::vector<Tensor> layers;
  for (const Tensor& part : parts) {
    Shape shape = part.shape();
    shape.insert(shape.begin() + resolve_axis(axis, shape.size() + 1), 1);
    layers.push_back(part.reshaped(std::move(shape)));
  }
  return concatenate(layers, axis);
}

Tensor section(const Tensor& x, size_t axis, int64_t start, int64_t count) {
  const Ints strides = dense_strides(x.shape());
  Shape shape = x.shape();
  shape[axis] = count;
  return x.strided(std::move(shape), strides, start * strides[axis]);
}

Tensor layer(const Tensor& x, size_t axis, int64_t position) {
  Shape shape = x.shape();
  shape.erase(shape.begin() + axis);
  return section(x, axis, position, 1).reshaped(std::move(shape));
}

void append_item(std::vector<Tensor>& items, const Tensor& item) {
  if (!item) fail("expected a tensor, but got an empty optional");
  check_memory(items.size() + 1, kTensorOverhead);
  items.push_back(item.owned());
}

Fact element_type(const Fact& fact) {
  Fact type = fact.type();
  type.shape.reset();
  return type;
}

Fact sequence_fact(DType item_dtype) {
  Fact fact;
  fact.dtype = DType::kSequence;
  fact.item_dtype = item_dtype;
  return fact;
}

void require_signature(const Graph& body, size_t inputs, size_t outputs) {
  if (body.inputs().size() != inputs || body.outputs().size() != outputs) {
    fail("its subgraph must have {} inputs and {} outputs, but has {} and {}", inputs, outputs, body.inputs().size(),
         body.outputs().size());
  }
  if (std::ranges::count(body.outputs(), nullptr) > 0) fail("an output of its subgraph has no value");
}

void require_element_type(const Tensor& value, const Fact& fact) {
  const auto fits = [](DType own, DType wanted) { return wanted == DType::kUndefined || own == wanted; };
  if (value && !(fits(value.dtype(), fact.dtype) && fits(value.item_dtype(), fact.item_dtype))) {
    fail("expected {}, but got {}", describe(element_type(fact)), describe(value));
  }
}

std::vector<Fact> CarriedValues::infer(Graph& body, std::vector<Fact> initial) const {
  for (Fact& fact : initial) fact = fact.type();
  std::vector<Fact> assumed = initial;
  const int passes = loop_depth(body) <= kDeepestRefinedLoop ? kMostPasses : 1;
  for (int pass = 1, changed = 1; changed != 0; ++pass) {
    for (size_t i = 0; i < assumed.size(); ++i) {
      if (pass == passes) assumed[i].shape.reset();
      body.inputs()[first_input + i]->fact = assumed[i];
    }
    strop::infer(body);
    changed = 0;
    for (size_t i = 0; i < assumed.size(); ++i) {
      changed += weaken(assumed[i], initial[i], body.outputs()[first_output + i]->fact);
    }
  }
  // A size that varies has another value after the last iteration than it had during it.
  for (size_t i = 0; i < assumed.size(); ++i) {
    for (size_t d = 0; assumed[i].shape && d < assumed[i].shape->size(); ++d) {
      if ((*assumed[i].shape)[d] != (*initial[i].shape)[d]) (*assumed[i].shape)[d] = Dim::unknown();
    }
  }
  return assumed;
}

void CarriedValues::pass_on(const Graph& body, std::span<Tensor> results, std::span<Tensor> arguments) const {
  for (size_t i = 0; i < arguments.size(); ++i) {
    require_element_type(results[first_output + i], body.inputs()[first_input + i]->fact);
    arguments[i] = std::move(results[first_output + i]);
  }
}

Fact stacked_fact(const Fact& each, int64_t axis, const Dim& count) {
  require_tensor(each);
  Fact stacked = each.type();
  if (!stacked.shape) return stacked;
  Dims& dims = *stacked.shape;
  for (Dim& dim : dims) {
    if (!dim.is_constant() && count.lower_bound() < 1) dim = Dim::unknown();
  }
  dims.insert(dims.begin() + resolve_axis(axis, dims.size() + 1), count);
  return stacked;
}

Tensor stack_iterations(std::span<const Tensor> values, const Graph& body, size_t index, int64_t axis) {
  if (!values.empty()) return stack(values, axis);
  const Fact& inferred = body.outputs()[index]->fact;
  const Fact& declared = body.output_ports[index].declared;
  Shape shape;
  for (const Dim& dim : inferred.shape.value_or(declared.shape.value_or(Dims()))) {
    shape.push_back(dim.is_constant() ? dim.value() : 0);
  }
  shape.insert(shape.begin() + resolve_axis(axis, shape.size() + 1), 0);
  return {inferred.dtype != DType::kUndefined ? inferred.dtype : declared.dtype, std::move(shape)};
}

}  // namespace strop
