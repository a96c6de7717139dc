#pragma once

#include <string>
#include <vector>

#include "measure/workload.h"
#include "targets/placement.h"

namespace strop {

struct OperatorCount {
  /// With its domain, as in `com.microsoft.FusedConv`.
  std::string op;
  /// In the file, subgraphs included.
  size_t nodes = 0;
  Cost cost;
};

struct WeightCount {
  DType dtype = DType::kUndefined;
  size_t elements = 0;
  size_t bytes = 0;
};

struct InspectReport {
  std::string model;
  int64_t ir_version = 0;
  std::vector<OpsetImport> opsets;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// Costliest first.
  std::vector<OperatorCount> operators;
  size_t nodes = 0;
  /// By element type, and in all.
  std::vector<WeightCount> weights;
  WeightCount all_weights;

  /// One run at the sizes asked for and `assumed`, after constants are folded. An `If` counts its costlier branch.
  Cost cost;
  std::vector<AssumedSize> assumed;
  /// The nodes that `cost` leaves out: loops, unknown operators, and those whose shapes only the run decides.
  size_t uncounted_nodes = 0;

  std::vector<std::string> unsupported;
  /// Why a `Session` would refuse the model, or why it cannot run at these sizes. Empty if nothing is wrong.
  std::string problem;
  /// If a target was given.
  std::optional<PlacementReport> placement;
};

/// Fails only on a file that cannot be read, or on `sizes` that the model's inputs forbid. With a
/// target, it also fails on a model that is provably wrong.
InspectReport inspect(const ModelSource& source, const SizeOptions& sizes, const std::optional<Target>& target = {});

std::string to_text(const InspectReport& report);
std::string to_json(const InspectReport& report);

}  // namespace strop
