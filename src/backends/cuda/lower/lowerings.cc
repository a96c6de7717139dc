#include "backends/cuda/lower/lowerings.h"

namespace strop::cuda {
namespace {

constexpr Offer (*kFamilies[])(const Node&) = {
    find_quantization, find_elementwise, find_movement,    find_reduction,     find_normalization, find_pool,
    find_gather,       find_pattern,     find_padding,     find_resize,        find_scatter,       find_lines,
    find_attention,    find_product,     find_convolution, find_coded_product, find_recurrent,
};

bool takes_opaque_types(const Node& node) {
  return find_movement(node) || find_gather(node) || find_quantization(node);
}

std::optional<std::string> type_refusal(const Node& node) {
  for (const std::span<Value* const> operands : {node.inputs(), node.outputs()}) {
    for (const Value* operand : operands) {
      if (operand == nullptr) continue;
      if (is_opaque(operand->fact.dtype) ? takes_opaque_types(node) : !type_name(operand->fact.dtype).empty()) continue;
      if (operand->fact.dtype == DType::kUndefined)
        return fmt::format("the type of '{}' is not known before the run", operand->name);
      return fmt::format("there are no kernels for {}", name_of(operand->fact.dtype));
    }
  }
  return std::nullopt;
}

}  // namespace

Offer find_lowering(const Node& node) {
  // Planning computes its outputs.
  if (node.op->reads_only_shapes) return {[](Planner&) {}};
  if (std::optional<std::string> why = type_refusal(node)) return refuse(*why);
  for (const auto find : kFamilies) {
    if (Offer offer = find(node)) return offer;
  }
  return refuse(fmt::format("there is no kernel for {}", node.op_type));
}

Offer first_of(std::initializer_list<Offer> offers) {
  for (const Offer& offer : offers) {
    if (offer) return offer;
  }
  return {};
}

}  // namespace strop::cuda
