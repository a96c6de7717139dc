#include <cmath>

#include "graph/graph.h"
#include "io/tensor_files.h"

namespace strop {
namespace {

/// A number as its nearest double and, if it is an integer type's, its 64 bits. Together they tell any two apart.
struct Numbers {
  explicit Numbers(const Tensor& tensor)
      : dtype(tensor.dtype()), reals(tensor.to_doubles()), bits(is_float(dtype) ? Ints() : tensor.to_ints()) {}

  /// Whether `reals[i]` is the number itself.
  bool is_exact(size_t i) const {
    if (is_float(dtype)) return true;
    if (dtype == DType::kU64)
      return reals[i] < 0x1p64 && static_cast<uint64_t>(reals[i]) == static_cast<uint64_t>(bits[i]);
    return reals[i] < 0x1p63 && static_cast<int64_t>(reals[i]) == bits[i];
  }

  std::string text(size_t i) const {
    if (is_float(dtype)) return fmt::format("{}", reals[i]);
    return dtype == DType::kU64 ? std::to_string(static_cast<uint64_t>(bits[i])) : std::to_string(bits[i]);
  }

  DType dtype;
  std::vector<double> reals;
  Ints bits;
};

bool same_number(const Numbers& a, const Numbers& b, size_t i) {
  if (a.reals[i] != b.reals[i]) return std::isnan(a.reals[i]) && std::isnan(b.reals[i]);
  if (!is_float(a.dtype) && !is_float(b.dtype)) return a.bits[i] == b.bits[i];
  return a.is_exact(i) && b.is_exact(i);
}

/// Takes the content out of an optional that was read as a sequence.
Tensor unwrap_optional(const Tensor& tensor, const Fact& content) {
  if (tensor.dtype() != DType::kSequence) return tensor;
  if (content.dtype == DType::kSequence && tensor.item_dtype() != DType::kSequence) return tensor;
  if (tensor.items().size() > 1) fail("expected an optional, but got a sequence of {} items", tensor.items().size());
  return tensor.items().empty() ? Tensor() : tensor.items()[0];
}

}  // namespace

Tensor convert_losslessly(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype || dtype == DType::kUndefined) return tensor;
  if (!is_numeric(tensor.dtype()) || !is_numeric(dtype))
    fail("cannot convert {} to {}", describe(tensor), name_of(dtype));
  Tensor converted = tensor.cast(dtype);
  const Numbers before(tensor), after(converted);
  for (size_t i = 0; i < before.reals.size(); ++i) {
    if (same_number(before, after, i)) continue;
    fail("cannot convert {} to {} without loss: {} would become {}", name_of(tensor.dtype()), name_of(dtype),
         before.text(i), after.text(i));
  }
  return converted;
}

Tensor convert_for_port(const Tensor& tensor, const Port& port) {
  const Fact& declared = port.declared;
  const Tensor value = port.is_optional ? unwrap_optional(tensor, declared) : tensor;
  if (is_numeric(value.dtype()) && is_numeric(declared.dtype)) return convert_losslessly(value, declared.dtype);
  if (value.dtype() != DType::kSequence || declared.item_dtype == DType::kUndefined) return value;
  std::vector<Tensor> items;
  for (const Tensor& item : value.items()) items.push_back(convert_losslessly(item, declared.item_dtype));
  return Tensor::sequence(declared.item_dtype, std::move(items));
}

}  // namespace strop
