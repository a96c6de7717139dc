#pragma once

#include "backends/cpu/chain.h"
#include "backends/cpu/lower/lowerings.h"

namespace strop::cpu {

/// A packed right operand: among the back end's weights, or in the arena if it is known only at run time.
struct RightOperand {
  const float* at(const Frame& frame) const { return packed != nullptr ? packed : frame.at(temporary); }

  const float* packed = nullptr;
  Address temporary;
  Arithmetic arithmetic = Arithmetic::kF32;
  Codebook codebook{};
};

/// A batch of products of one size, with their addresses still relative to a run's buffers.
struct Products {
  /// Offsets into A, into B and into the destination.
  struct Item {
    int64_t a;
    int64_t b;
    int64_t row;
    int64_t column;
  };

  std::vector<uint32_t> buffers() const;
  /// One of the products, in a run's memory.
  Product bind(const Frame& frame, const Item& item, const Destination& destination, int thread) const;
  Tiling tiling(const Planner& planner) const;
  StepFunction step(const Destination& destination, const Planner& planner) const;

  int64_t rows;
  int64_t depth;
  int64_t columns;
  Address a;
  int64_t a_stride = 0;
  std::optional<Patches> patches;
  Address zeros;
  RightOperand b;
  std::vector<Item> items = {Item{}};
  /// If A is yet to be narrowed, where each thread does that.
  std::optional<View> narrowed_rows;
  /// If B is yet to be packed, how it lies, and where each thread packs the matrix that it comes to.
  std::optional<std::pair<MatrixLayout, View>> packing;
};

/// Adds a step that packs `source`, which `matrices` describe.
RightOperand pack_at_run_time(Planner& planner, const View& source, const Matrices& matrices);

/// Packs a node's constant weights, for the arithmetic that suits them.
RightOperand pack_weights(Weights& weights, const Node& node, Matrices matrices, int64_t merged_taps = 1);
/// `x` as the left operand for `arithmetic`. Where that narrows, each row along the last axis of `order` becomes
/// `Runs`.
View left_operand(Planner& planner, const View& x, const Ints& order, Arithmetic arithmetic);

/// Has each thread narrow the rows of A as it comes to them.
void narrow_on_the_way(Planner& planner, Products& products);
/// Gives `products`, which has its sizes and its right operand, the rows of `x` along the last axis of `order`.
void take_rows(Planner& planner, Products& products, const View& x, const Ints& order);

/// Every row of `a` meets the same matrix, so the rows may stay in whatever order they lie in.
std::pair<Products, Ints> rows_times_matrix(Planner& planner, const View& a, RightOperand b, int64_t columns);

bool can_rescale(const Products& products);

/// Defines the node's output as the products' results, with channels on the last axis of `order`.
void defer_products(Planner& planner, Products products, const Ints& order, std::string_view kernel,
                    std::optional<Address> bias = {});
/// Adds the products to the plan at once. They write dense rows of `channels` into `to`.
void emit_products(Planner& planner, KernelInfo info, const Products& products, const View& to, int64_t channels,
                   std::optional<Address> bias = {});

/// Input `index` as dense floats, if the node has it.
std::optional<Address> bias_of(Planner& planner, size_t index);

}  // namespace strop::cpu
