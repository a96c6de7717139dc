#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "rewrite/simplify.h"
#include "targets/placement.h"
#include "verify/verify.h"

namespace strop {

struct OptimizeOptions {
  // What the user changes on purpose. The check starts from the model as these leave it.
  SizeOptions sizes;
  /// Tensors to cut the graph at, as `NAME` or `NAME:TYPE`.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<std::string> drop_outputs;
  /// Takes an initializer that is also an input as a constant.
  bool freeze_defaults = false;

  /// 0 keeps the model's own, or takes the nearest that the target has.
  int opset = 0;
  /// No rule brings in what it lacks, and what it lacks is rewritten into what it has.
  std::optional<Target> target;
  /// Where there is a choice of spelling, each is timed on this engine, at the check's sizes.
  std::optional<EngineChoice> engine;
  /// Its `observer` and `progress` are not used.
  SimplifyOptions simplify;
  /// No rule may fold or change an initializer of the main graph.
  bool keep_weights = false;
  /// float16 or float32. The conversion comes after the check, and its error is only measured.
  std::optional<DType> float_type;

  bool verify = true;
  CheckOptions check;
  /// Called often with what is being done.
  std::function<void(std::string_view)> progress;
};

/// Takes `fp16` or `fp32`, in any spelling, and fails on anything else.
DType parse_float_type(std::string_view name);

struct Census {
  /// Nodes by operator, in subgraphs and functions too.
  std::map<std::string, size_t> operators;
  size_t nodes = 0;
  size_t weight_bytes = 0;
};

/// A rewrite that the check found wrong, and that the result does not have.
struct LeftOut {
  std::string rule;
  /// The node that it matched.
  std::string node;
  std::string evidence;
};

/// The rewrites that were checked one by one: those in subgraphs, and all where the whole model cannot be checked.
struct RegionTally {
  size_t checked = 0;
  /// By rule, those that could not be run alone either.
  std::map<std::string, size_t> unchecked;
};

/// Another spelling of the model, timed against the best so far.
struct Alternative {
  /// Such as `spell out Gelu`.
  std::string change;
  /// If not empty, why it was not timed.
  std::string failure;
  /// The medians of one run. The first is 0 if the engine could not run the best so far.
  double seconds_without = 0;
  double seconds_with = 0;
  bool kept = false;
};

struct OptimizeReport {
  Census before;
  Census after;
  std::map<std::string, size_t> rules;
  std::vector<std::string> warnings;
  /// Absent with the check off.
  std::optional<Verification> check;
  std::vector<LeftOut> left_out;
  std::optional<RegionTally> regions;
  /// How far `float_type` moved the outputs, where that could be measured.
  std::optional<double> conversion_error;
  /// Of the result, if there is a target.
  std::optional<PlacementReport> placement;
  /// Absent without an engine.
  std::optional<std::vector<Alternative>> alternatives;

  /// The answers changed and no rewrite explains why, so the model must not be used.
  bool failed() const { return check && check->verdict == Verdict::kDifferent; }
};

/// Simplifies `model` into plain ONNX, and checks that its answers are unchanged.
OptimizeReport optimize(Model& model, const OptimizeOptions& options = {});

/// The tables of operators and rules, and what the check found.
std::string to_text(const OptimizeReport& report);
std::string to_json(const OptimizeReport& report);

}  // namespace strop
