#include "plugins/views.h"

#include <algorithm>

namespace strop::plugins {
namespace {

strop_tensor typed(DType dtype, size_t rank) {
  if (is_container(dtype) || dtype == DType::kString) fail("a plug-in cannot take a {}", name_of(dtype));
  if (rank > STROP_MAX_RANK) fail("a plug-in cannot take a tensor of rank {}", rank);
  return {.dtype = static_cast<int32_t>(dtype), .rank = static_cast<int32_t>(rank)};
}

}  // namespace

void call(std::string_view context, const std::function<int(strop_error*)>& function) {
  strop_error error;
  error.message[0] = 0;
  if (function(&error) == 0) return;
  const std::string_view message(error.message, strnlen(error.message, sizeof error.message));
  fail("{}{}{}", context, context.empty() ? "" : ": ", message.empty() ? "the plug-in gave no reason" : message);
}

strop_tensor view_of(const Tensor& tensor) {
  strop_tensor view = typed(tensor.dtype(), tensor.rank());
  std::ranges::copy(tensor.shape(), view.shape);
  view.data = const_cast<std::byte*>(tensor.bytes());
  return view;
}

strop_tensor Views::tensor(const Fact& fact) {
  if (const Tensor known = fact.known_value()) return view_of(aligned_.emplace_back(known.aligned()));
  strop_tensor view = typed(fact.dtype, fact.shape ? fact.rank() : 0);
  if (!fact.shape) view.rank = STROP_UNKNOWN;
  for (int32_t i = 0; i < view.rank; ++i) view.shape[i] = fact.dim(i).is_constant() ? fact.dim(i).value() : -1;
  return view;
}

strop_value Views::value(const Value* value, const Fact& fact) {
  strop_value view{ids_.try_emplace(value, ids_.size()).first->second, tensor(fact)};
  if (!value->is_constant()) view.tensor.data = nullptr;  // It arrives with each run, even if it follows from shapes.
  return view;
}

strop_attribute Views::attribute(const Attribute& attribute) {
  strop_attribute view{.name = attribute.name.c_str(), .count = 1};
  const Attribute::Payload& payload = attribute.value;
  view.ints = std::get_if<int64_t>(&payload);
  view.floats = std::get_if<float>(&payload);
  if (const auto* ints = std::get_if<Ints>(&payload)) {
    view.count = ints->size();
    view.ints = ints->data();
  } else if (const auto* floats = std::get_if<std::vector<float>>(&payload)) {
    view.count = floats->size();
    view.floats = floats->data();
  } else if (const auto* text = std::get_if<std::string>(&payload)) {
    view.texts = texts_.emplace_back(1, text->c_str()).data();
  } else if (const auto* texts = std::get_if<std::vector<std::string>>(&payload)) {
    std::vector<const char*>& pointers = texts_.emplace_back();
    for (const std::string& each : *texts) pointers.push_back(each.c_str());
    view.count = pointers.size();
    view.texts = pointers.data();
  } else if (const auto* value = std::get_if<Tensor>(&payload)) {
    view.tensor = &tensors_.emplace_back(view_of(aligned_.emplace_back(value->aligned())));
  } else if (view.ints == nullptr && view.floats == nullptr) {
    fail("a plug-in cannot take an attribute of the kind that '{}' is", attribute.name);
  }
  return view;
}

strop_node Views::bare_node(const NodeInfo& info) {
  std::vector<strop_attribute>& attributes = attributes_.emplace_back();
  for (const Attribute& each : info.attributes) attributes.push_back(attribute(each));
  return {info.name.c_str(), info.domain.c_str(), info.op_type.c_str(),
          info.version,      attributes.size(),   attributes.data()};
}

strop_node Views::node(const Node& node, const std::function<const Fact&(const Value*)>& fact_of) {
  const auto list = [&](std::span<Value* const> operands) {
    std::vector<strop_value>& views = values_.emplace_back();
    for (const Value* each : operands)
      views.push_back(each != nullptr ? value(each, fact_of(each)) : strop_value{.id = STROP_UNKNOWN});
    return views.data();
  };
  strop_node view = bare_node(node);
  view.input_count = node.inputs().size();
  view.inputs = list(node.inputs());
  view.output_count = node.outputs().size();
  view.outputs = list(node.outputs());
  return view;
}

}  // namespace strop::plugins
