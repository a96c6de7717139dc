#pragma once

#include "backends/cuda/planner.h"

namespace strop::cuda {

/// A node's lowering, or the reason why it has none. Both are empty for an operator of another family.
struct Offer {
  explicit operator bool() const { return lowering || !refusal.empty(); }

  Lowering lowering;
  std::string refusal;
};

inline Offer refuse(std::string why) { return {.refusal = std::move(why)}; }

/// It is never empty.
Offer find_lowering(const Node& node);

// Each serves one family of operators. The node's operands are all of types that kernels have.
Offer find_elementwise(const Node& node);
Offer find_movement(const Node& node);
Offer find_product(const Node& node);
Offer find_convolution(const Node& node);
Offer find_reduction(const Node& node);
Offer find_normalization(const Node& node);
Offer find_pool(const Node& node);
Offer find_attention(const Node& node);
Offer find_gather(const Node& node);
Offer find_pattern(const Node& node);
Offer find_padding(const Node& node);
Offer find_resize(const Node& node);
Offer find_scatter(const Node& node);
Offer find_lines(const Node& node);
Offer find_quantization(const Node& node);
Offer find_coded_product(const Node& node);
Offer find_recurrent(const Node& node);

/// Whether kernels hold the type as a byte of bits, which they can move and decode but not compute with.
inline bool is_opaque(DType dtype) { return dtype != DType::kU8 && type_name(dtype) == "u8"; }

/// Whether the node's output is a function of its inputs' elements at the same position.
bool joins_chains(const Node& node);

/// Defines the node's output as `combine` of `operands`, which are broadcast. It keeps an anchor where it can.
/// `extend`, if given, updates a plain tail for the node, from the other operands, or returns false if it cannot.
void define_elementwise(Planner& p, std::span<const Value* const> operands,
                        const std::function<Scalar(Code&, std::span<const Scalar>)>& combine,
                        const std::function<bool(PlainTail&, std::span<const Expr>)>& extend = {});

/// The `extend` of an addition.
bool add_to_tail(PlainTail& tail, std::span<const Expr> others);

template <typename T>
Offer offer_for(const Node& node, void (*lower)(Planner&, const T&)) {
  const T* op = node.as<T>();
  return {op == nullptr ? Lowering() : [=](Planner& planner) { lower(planner, *op); }};
}

/// The first that is not empty.
Offer first_of(std::initializer_list<Offer> offers);

}  // namespace strop::cuda
