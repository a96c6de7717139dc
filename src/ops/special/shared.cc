#include "ops/special/shared.h"

#include "ops/tensor/shared.h"

namespace strop {

Dim scalar_size(const Fact& fact, std::string_view what) {
  require_integer(fact);
  require_one_element(fact, what);
  return fact.has_elements() ? as_size(fact.elements()[0]) : Dim::unknown();
}

DType numeric_dtype(const Attributes& attributes, std::string_view name, DType absent) {
  if (!attributes.has(name)) return absent;
  const DType dtype = dtype_from_onnx(attributes.get<int64_t>(name));
  if (!is_numeric(dtype)) fail("{} must be a numeric type, but is {}", name, name_of(dtype));
  return dtype;
}

}  // namespace strop
