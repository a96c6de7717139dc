#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "graph/graph.h"

namespace strop {

/// A statement about a node, such as `rank(in0) <= 4 or attr(mode) in nearest, linear`. See docs/target-files.md.
class Condition {
 public:
  /// Fails on text that is no condition.
  explicit Condition(std::string_view text);

  /// Nothing if it holds, or depends on what is not known before the run. Otherwise a sentence that says why not.
  std::optional<std::string> breach(const Node& node) const;

  struct Term;

 private:
  std::string text_;
  std::shared_ptr<const Term> root_;
};

/// Such as `Conv` or `com.microsoft.FusedConv`.
std::string operator_name(const Node& node);
/// Fails on a name without a domain that ONNX does not have.
void check_operator_name(std::string_view name);

}  // namespace strop
