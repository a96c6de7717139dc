#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "targets/condition.h"

namespace strop {

/// What a target does with a node, from best to worst.
enum class Placement { kAccelerated, kFallback, kRejected };

/// `accelerated`, `fallback` or `rejected`.
std::string_view name_of(Placement placement);

struct Ruling {
  Placement placement = Placement::kAccelerated;
  /// Empty for a node that is accelerated.
  std::string reason;
};

/// What an accelerator and its compiler take of ONNX. By default, everything. See docs/target-files.md.
struct Target {
  struct Limit {
    /// Empty stands for all.
    std::vector<std::string> operators;
    Condition condition;
    Placement otherwise;
  };

  std::string name;
  /// The documents that the facts come from, and what else the reader should know.
  std::vector<std::string> sources;
  std::vector<std::string> notes;
  /// Of the default domain. 0 is no bound.
  int lowest_opset = 0;
  int highest_opset = 0;
  bool needs_static_shapes = false;
  /// By `operator_name`.
  std::map<std::string, Placement> operators;
  Placement unlisted = Placement::kAccelerated;
  std::vector<Limit> limits;

  /// The worst that the lists and the limits say of an inferred node. Its subgraphs are not looked at.
  Ruling judge(const Node& node) const;
  /// The opset that the target takes and that is nearest to `opset`.
  int nearest_opset(int opset) const;
};

/// Takes the name of a target that Strop ships, or else the path of a file.
Target load_target(const std::string& name_or_path);
/// `name` serves where the text states none.
Target parse_target(std::string_view text, std::string name);

struct ShippedTarget {
  std::string_view name;
  std::string_view text;
};

std::span<const ShippedTarget> shipped_targets();
/// Fails, listing them all, on an unknown name.
std::string_view shipped_target_text(std::string_view name);

}  // namespace strop
