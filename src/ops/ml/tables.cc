#include "ops/ml/tables.h"

#include <cstring>

namespace strop {
namespace {

Tensor to_vector(const Attribute& attribute) {
  if (const auto* ints = std::get_if<Ints>(&attribute.value)) return Tensor::vector(*ints);
  if (const auto* floats = std::get_if<std::vector<float>>(&attribute.value)) {
    return Tensor::borrow(DType::kF32, {std::ssize(*floats)}, floats->data(), nullptr).clone();
  }
  if (const auto* texts = std::get_if<std::vector<std::string>>(&attribute.value)) {
    return Tensor::from_strings({std::ssize(*texts)}, *texts);
  }
  const auto* tensor = std::get_if<Tensor>(&attribute.value);
  if (tensor == nullptr || !(is_numeric(tensor->dtype()) || tensor->dtype() == DType::kString)) {
    fail("the attribute {} must be a list of numbers or strings", attribute.name);
  }
  return tensor->clone().reshaped({tensor->size()});
}

}  // namespace

Tensor find_list(const Node& node, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    const Attribute* attribute = node.attributes.find(name);
    if (attribute == nullptr) continue;
    if (Tensor list = to_vector(*attribute); list.size() > 0) return list;
  }
  return {};
}

Tensor required_list(const Node& node, std::initializer_list<std::string_view> names) {
  Tensor list = find_list(node, names);
  if (list) return list;
  std::string choices;
  for (const std::string_view name : names) choices.append(choices.empty() ? "" : " or ").append(name);
  fail("the attribute {} is required, and must not be empty", choices);
}

std::vector<double> find_numbers(const Node& node, std::initializer_list<std::string_view> names) {
  const Tensor list = find_list(node, names);
  return list ? list.to_doubles() : std::vector<double>();
}

void copy_element(const Tensor& from, int64_t j, Tensor& to, int64_t i) {
  const size_t size = size_of(from.dtype());
  std::memcpy(to.mutable_bytes() + i * size, from.bytes() + j * size, size);
}

}  // namespace strop
