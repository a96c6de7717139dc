#include "ops/builder.h"

#include "ops/infer.h"

namespace strop {

void Builder::roll_back() {
  for (; !nodes_.empty(); nodes_.pop_back()) graph_.erase(*nodes_.back());
}

Node& Builder::add_node(NodeInfo info, std::span<Value* const> inputs, size_t output_count) {
  if (info.version == 0) info.version = info.domain.empty() ? opset_ : 1;
  if (before_ != nullptr && info.origins.empty()) info.origins = before_->origins;
  while (!inputs.empty() && inputs.back() == nullptr) inputs = inputs.first(inputs.size() - 1);
  Node& node = *nodes_.emplace_back(&graph_.add_node(std::move(info), inputs, output_count, before_));
  infer(node);
  if (!node.op) fail("opset {} has no {}", node.version, node.op_type);
  return node;
}

Value* Builder::add(std::string_view op_type, std::initializer_list<Value*> inputs, Attributes attributes) {
  return add_node({.op_type = std::string(op_type), .attributes = std::move(attributes)}, inputs, 1).output();
}

Value* Builder::scalar_like(const Value* like, double value) {
  if (like->fact.dtype == DType::kUndefined) throw Unknown{};
  return constant(Tensor::scalar(like->fact.dtype, value));
}

Value* Builder::cast(Value* x, DType dtype) {
  if (dtype == DType::kUndefined) throw Unknown{};
  return x->fact.dtype == dtype ? x : add("Cast", {x}, {{"to", static_cast<int64_t>(dtype)}});
}

Value* Builder::add_with_axes(std::string_view op_type, int input_since, Value* x, const Ints& axes,
                              Attributes attributes) {
  if (opset_ >= input_since) return add(op_type, {x, ints(axes)}, std::move(attributes));
  Ints spelled = axes;
  if (opset_ < 11) {  // Axes could not yet count from the end.
    for (int64_t& axis : spelled) {
      if (axis < 0) axis += static_cast<int64_t>(x->fact.rank() + (op_type == "Unsqueeze" ? axes.size() : 0));
    }
  }
  attributes.set("axes", std::move(spelled));
  return add(op_type, {x}, std::move(attributes));
}

Value* Builder::squeeze(Value* x, const Ints& axes) {
  return axes.empty() ? x : add_with_axes("Squeeze", 13, x, axes, {});
}

Value* Builder::unsqueeze(Value* x, const Ints& axes) {
  return axes.empty() ? x : add_with_axes("Unsqueeze", 13, x, axes, {});
}

Value* Builder::slice(Value* x, const Ints& starts, const Ints& ends, const Ints& axes, const Ints& steps) {
  if (opset_ >= 10)
    return add("Slice", {x, ints(starts), ints(ends), ints(axes), steps.empty() ? nullptr : ints(steps)});
  for (const int64_t step : steps) {
    if (step != 1) fail("Slice has no steps before opset 10");
  }
  return add("Slice", {x}, {{"starts", starts}, {"ends", ends}, {"axes", axes}});
}

Value* Builder::concat(const std::vector<Value*>& parts, int64_t axis) {
  return parts.size() == 1 ? parts[0]
                           : add_node({.op_type = "Concat", .attributes = {{"axis", axis}}}, parts, 1).output();
}

std::vector<Value*> Builder::split(Value* x, int64_t axis, const Ints& sizes) {
  NodeInfo info{.op_type = "Split", .attributes = {{"axis", axis}}};
  std::vector<Value*> inputs = {x};
  if (opset_ >= 13) {
    inputs.push_back(ints(sizes));
  } else {
    info.attributes.set("split", sizes);
  }
  const auto parts = add_node(std::move(info), inputs, sizes.size()).outputs();
  return {parts.begin(), parts.end()};
}

Value* Builder::reduce(std::string_view op_type, Value* x, const Ints& axes, bool keep_dims) {
  return add_with_axes(op_type, op_type == "ReduceSum" ? 13 : 18, x, axes, {{"keepdims", int64_t{keep_dims}}});
}

Value* Builder::clip(Value* x, double low, double high) {
  if (opset_ >= 11) return add("Clip", {x, scalar_like(x, low), scalar_like(x, high)});
  return add("Clip", {x}, {{"min", static_cast<float>(low)}, {"max", static_cast<float>(high)}});
}

Value* Builder::size_of_axis(Value* x, int64_t axis) {
  if (x->fact.shape && x->fact.dim(axis).is_constant()) return ints({x->fact.dim(axis).value()});
  return add("Gather", {add("Shape", {x}), ints({axis})});
}

}  // namespace strop
