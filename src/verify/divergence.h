#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engines/engine.h"

namespace strop {

/// Where an output's difference, or its NaN, comes from.
struct Divergence {
  bool is_nan = false;
  std::string output;
  /// The first tensor that is at fault, and the node that makes it. An input has no node.
  std::string tensor;
  std::vector<SourceNode> nodes;
  /// The nodes round it that run as one kernel, or between which the models share no tensor. Where `nodes` has
  /// several too, the fault could not be narrowed to one.
  std::vector<SourceNode> group;
  /// The tensor's, and the largest among the compared tensors that its nodes read.
  double error = 0;
  double input_error = 0;
  std::vector<std::string> notes;
};

struct DivergenceSearch {
  /// Null to look for a NaN in the candidate alone.
  const Model* original = nullptr;
  const Model& candidate;
  EngineChoice engine;
  SessionOptions options;
  std::vector<NamedTensor> inputs;
  /// The output to explain.
  std::string output;
  double tolerance = 0;
  /// About how many bytes of each model's intermediate tensors one run may bring back.
  double batch_bytes = 256e6;
};

/// Reads the tensors at which Strop's kernels end, a batch at a time, and follows the fault back from the output for as
/// long as it lasts. So a difference that dies out, as where a name has been reused, is not blamed. Fails if a model
/// cannot run.
Divergence find_divergence(const DivergenceSearch& search);

/// A few lines for a terminal.
std::string to_text(const Divergence& divergence);

}  // namespace strop
