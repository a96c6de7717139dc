#pragma once

#include <optional>
#include <vector>

#include "ops/operator.h"
#include "runtime/backend.h"

namespace strop {

/// A node's outputs, for one set of input shapes.
struct Outcome {
  /// Each has a static shape, and a value if that follows from shapes and constants.
  std::vector<Fact> outputs;
  /// Absent where every output has a value, so that nothing is left to run.
  std::optional<Cost> cost;
};

/// Infers a node of `region`, and computes it at once if its inputs are known and its results are small or decide a
/// shape. An input that was left out is null.
Outcome infer_and_fold(const Region& region, const Node& node, const std::vector<const Fact*>& inputs);

/// Sets the facts of a region's outputs from those of its inputs. Returns false, and sets none, if the inputs are not
/// known well enough or do not fit.
bool infer_region(const Region& region, std::span<const Fact> inputs, std::span<Fact> outputs);

}  // namespace strop
