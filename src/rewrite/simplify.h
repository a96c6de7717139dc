#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/model.h"

namespace strop {

class Rule;

/// How far to go. Each level includes the ones before it.
enum class Level {
  /// Nothing changes.
  kNone,
  /// Folding, and removal of what does nothing.
  kBasic,
  /// Merging of neighbours, such as BatchNormalization into Conv, or one Transpose into another.
  kExtended,
  /// Also spelled-out formulas, such as layer normalisation, into their standard operators.
  kAll,
};

/// Takes `none`, `basic`, `extended` or `all`, and fails on anything else.
Level parse_level(std::string_view name);
std::string_view name_of(Level level);

/// Who gets the result.
enum class Consumer {
  /// Plain ONNX in the model's own opset, in few nodes and few bytes.
  kFile,
  /// Strop's back ends, which also know newer operators and those of the `strop` domain.
  kEngine,
};

/// Every reader of `from` is about to read `to`.
struct Replacement {
  Value* from;
  Value* to;
};

/// One use of a rule, just before it takes effect. Both regions stand in the graph, inferred and in topological order.
///
/// They compute the same from the values that they read and do not produce, provided that those agree with their facts:
/// a rule may rely on a symbolic size or element, and on `to` being an existing value that was proved equal.
struct Application {
  std::string_view rule;
  /// The node at which the rule matched. With `rule`, its origins identify the application from one run to the next.
  const Node& root;
  /// The nodes that compute each `from`. Some may have other readers, and stay.
  std::span<Node* const> old_nodes;
  /// Empty where every `to` is a constant or was there before.
  std::span<Node* const> new_nodes;
  std::span<const Replacement> replacements;
};

struct SimplifyOptions {
  Level level = Level::kAll;
  Consumer consumer = Consumer::kFile;
  /// Names from `list_rules` or `extra_rules`. Any other name fails.
  std::vector<std::string> skip;
  /// The bytes by which folding one node may grow the model's constants.
  size_t growth_budget = size_t{64} << 10;
  /// Tried before the standard rules, at every level but `kNone`. See `rewrite/rule.h`.
  std::vector<const Rule*> extra_rules;
  /// Called now and then with the nodes visited so far and an estimate of all visits, which may grow.
  std::function<void(size_t done, size_t total)> progress;
  /// Sees each application and returns whether it may go ahead. It must leave the graph as it is.
  std::function<bool(const Application&)> observer;
};

struct SimplifyReport {
  /// How often each rule took effect. Rules that never did are absent.
  std::map<std::string, size_t> applications;
  /// Sentences for the user, such as that a Dropout is in training mode.
  std::vector<std::string> warnings;
};

/// Infers `model` and rewrites it until no rule applies, in subgraphs and local functions too. The same model and
/// options always give the same result. Fails only on a model that is provably wrong.
SimplifyReport simplify(Model& model, const SimplifyOptions& options = {});

struct RuleInfo {
  std::string_view name;
  /// The lowest level that runs it.
  Level level;
  std::string_view description;
};

/// Every name that `SimplifyOptions::skip` takes, by level.
std::vector<RuleInfo> list_rules();

}  // namespace strop
