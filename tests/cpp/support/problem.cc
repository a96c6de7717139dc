#include "support/problem.h"

#include <algorithm>
#include <numeric>

namespace strop::testing {

Shape Dice::shape(int64_t rank, int64_t most) {
  Shape sizes(rank);
  for (int64_t& each : sizes) each = size(most);
  return sizes;
}

Shape Dice::broadcastable_to(Shape shape) {
  for (int64_t& each : shape) each = one_in(3) ? 1 : each;
  if (one_in(3)) shape.erase(shape.begin(), shape.begin() + between(0, std::ssize(shape)));
  return shape;
}

Ints Dice::permutation(size_t rank) {
  Ints axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  std::shuffle(axes.begin(), axes.end(), generator_);
  return axes;
}

Tensor Problem::random(const Shape& shape, double low, double high) {
  return random_tensor(shape, seed(), low, high, dtype);
}

Value* Problem::input(Tensor argument) {
  Value* value = graph().add_input(
      {.name = "x" + std::to_string(arguments.size()), .declared = {argument.dtype(), to_dims(argument.shape())}});
  value->fact = graph().input_ports.back().declared;
  arguments.push_back(std::move(argument));
  return value;
}

Value* Problem::operand(const Shape& shape, double low, double high) { return operand_of(dtype, shape, low, high); }

Value* Problem::operand_of(DType type, const Shape& shape, double low, double high) {
  if (shape.empty() || element_count(shape) == 0 || one_in(2)) {
    return input(type == DType::kBool ? random_tensor(shape, seed(), 0, 2, DType::kU8).cast(type)
                                      : random_tensor(shape, seed(), low, high, type));
  }
  Shape source = shape;
  const int64_t axis = between(0, std::ssize(shape) - 1);
  switch (between(0, 5)) {
    case 0:
      source[axis] = 1;
      return add("Expand", {operand_of(type, source, low, high), ints(shape)});
    case 1:
      std::swap(source[axis], source.back());
      return reshape(operand_of(type, source, low, high), shape);
    case 2:
    case 3: {
      const int64_t step = one_of({1, 1, 2, -1});
      const int64_t span = shape[axis] * std::abs(step);
      source[axis] = span + 2;
      return slice(operand_of(type, source, low, high), {step > 0 ? 1 : span}, {step > 0 ? span + 1 : 0}, {axis},
                   {step});
    }
    default: {
      const Ints axes = permutation(shape.size());
      for (size_t i = 0; i < axes.size(); ++i) source[axes[i]] = shape[i];
      return transpose(operand_of(type, source, low, high), axes);
    }
  }
}

Shape shape_of(const Value* value) { return to_shape(value->fact.dims()); }

std::string listing(const Graph& graph) {
  std::vector<const Value*> seen;
  const auto names = [&](std::span<Value* const> values) {
    std::string text;
    for (const Value* value : values) {
      if (value == nullptr) continue;
      const size_t number = std::find(seen.begin(), seen.end(), value) - seen.begin();
      text += (value->is_constant() ? " #" : " %") + std::to_string(number);
      if (number < seen.size()) continue;
      seen.push_back(value);
      text += ":" + describe(value->fact);
    }
    return text;
  };
  std::string text;
  for (const Node& node : graph.nodes()) {
    text += node.op_type + names(node.inputs());
    text += " ->" + names(node.outputs()) + "\n";
  }
  return text + "outputs" + names(graph.outputs()) + "\n";
}

}  // namespace strop::testing
