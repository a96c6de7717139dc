#include "graph/fact.h"

#include "base/error.h"

namespace strop {

Fact Fact::of(Tensor tensor) {
  Fact fact;
  fact.dtype = tensor.dtype();
  fact.item_dtype = tensor.item_dtype();
  if (tensor && !is_container(tensor.dtype())) fact.shape = to_dims(tensor.shape());
  fact.value = std::move(tensor);
  return fact;
}

const Dims& Fact::dims() const {
  if (is_container(dtype)) fail("expected a tensor, but got a {}", name_of(dtype));
  if (!shape) throw Unknown{};
  return *shape;
}

const Tensor& Fact::constant() const {
  if (!value) throw Unknown{};
  return value;
}

Tensor Fact::known_value() const {
  if (value || !symbolic || !all_constant(*symbolic) || !has_static_shape()) return value;
  return Tensor::from_ints(dtype, to_shape(*shape), to_shape(*symbolic));
}

Ints Fact::ints() const {
  if (value) return value.to_ints();
  if (!symbolic) throw Unknown{};
  return to_shape(*symbolic);
}

bool Fact::has_elements() const {
  return symbolic || (value && value.size() <= kMaxSymbolicElements && (is_integer(dtype) || dtype == DType::kBool));
}

Dims Fact::elements() const {
  if (value) return to_dims(value.to_ints());
  if (symbolic) return *symbolic;
  const int64_t count = size().value();
  if (count > kMaxSymbolicElements) throw Unknown{};
  Dims unknowns(count);
  for (Dim& element : unknowns) element = Dim::unknown_integer();
  return unknowns;
}

Fact Fact::type() const {
  Fact fact;
  fact.dtype = dtype;
  fact.item_dtype = item_dtype;
  fact.shape = shape;
  return fact;
}

std::string describe(const Fact& fact) {
  if (is_container(fact.dtype)) return fmt::format("{} of {}", name_of(fact.dtype), name_of(fact.item_dtype));
  return std::string(name_of(fact.dtype)) + (fact.shape ? to_string(*fact.shape) : "[...]");
}

}  // namespace strop
