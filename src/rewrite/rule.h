#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "rewrite/match.h"
#include "rewrite/patch.h"
#include "rewrite/pattern.h"
#include "rewrite/simplify.h"

namespace strop {

/// When a rule joins in. The rules so far reach a fixed point before the next stage's are added, so that a formula is
/// recognised before a merge can disturb it.
enum class Stage { kClean, kFormulas, kMerge, kFinish };

/// A rewrite: a pattern, the conditions under which it holds, and what takes its place.
///
///     Var x;
///     Rule("fuse-swish", Level::kAll, "x * sigmoid(x) becomes Swish")
///         .match(x * op("Sigmoid", {x}))
///         .require("x is a float", [=](const Match& m) { return is_float(m.fact(x).dtype); })
///         .replace([=](const Match& m, Patch& p) { return p.add("Swish", {m[x]}); });
///
/// A guard or replacement that throws `Unknown` or `Error` just does not apply, so it may read facts as if all were
/// known. Several rules may share a name, and then count as one. All text must outlive the rule.
class Rule {
 public:
  using Guard = std::function<bool(const Match&)>;

  Rule(std::string_view name, Level level, std::string_view description);

  Rule& match(Pattern pattern);
  /// `sentence` states the condition, and is logged where it does not hold.
  Rule& require(std::string_view sentence, Guard guard);
  /// `build` returns what replaces the root's first output, or null to leave it.
  Rule& replace(std::function<Value*(const Match&, Patch&)> build);
  /// For rules that name what they replace themselves, with `Patch::replace`.
  Rule& rewrite(std::function<void(const Match&, Patch&)> build);

  /// By default, basic rules clean, extended ones merge, and the rest recognise formulas.
  Rule& in_stage(Stage stage);
  Rule& only_for(Consumer consumer);
  /// The first opset that has what the rule builds.
  Rule& since_opset(int opset);
  /// The patch counts only if it removes at least this many nodes more than it adds.
  Rule& only_if_it_saves(int nodes);

  const RuleInfo& info() const { return info_; }
  const Pattern& pattern() const { return pattern_; }
  Stage stage() const { return stage_; }
  bool serves(Consumer consumer, int opset) const;

  /// Checks the guards and fills `patch`. Returns false if the rule does not apply; the caller then discards the patch.
  bool propose(const Match& match, Patch& patch) const;

 private:
  struct Condition {
    std::string_view sentence;
    Guard guard;
  };

  RuleInfo info_;
  Stage stage_;
  std::optional<Consumer> consumer_;
  int since_opset_ = 0;
  std::optional<int> least_saving_;
  Pattern pattern_ = any_node();
  std::vector<Condition> conditions_;
  std::function<void(const Match&, Patch&)> build_;
};

}  // namespace strop
