#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "graph/graph.h"

namespace strop {

/// The value of a term in a condition. An operand or attribute that is absent gives none, and a list gives several.
using Item = std::variant<double, std::string>;
using Items = std::vector<Item>;

enum class TermKind { kNumber, kType, kOperator, kAttribute, kWord, kTest };

/// Something that a condition can ask of a tensor, such as `rank(in0)`.
struct Property {
  std::string_view name;
  TermKind kind;
  /// Appends the answer for `value`. Throws `Unknown` if it is not known before the run.
  void (*read)(const Value& value, Items& items);
};

/// Fails, listing them all, on an unknown name.
const Property& find_property(std::string_view name);

/// `in0`, `out1` or `all`.
class OperandChoice {
 public:
  OperandChoice() = default;
  explicit OperandChoice(std::string_view word);
  /// `all` stands for the outputs, and the inputs that are not constants.
  std::vector<const Value*> of(const Node& node) const;

 private:
  enum class Side { kAll, kInput, kOutput };

  Side side_ = Side::kAll;
  size_t index_ = 0;
};

Items attribute_items(const Node& node, std::string_view name);
std::string describe(const Items& items);

}  // namespace strop
