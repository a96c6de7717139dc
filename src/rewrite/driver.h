#pragma once

#include <set>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "rewrite/rule.h"

namespace strop {

inline constexpr RuleInfo kRemoveDeadNodes = {"remove-dead-nodes", Level::kBasic,
                                              "Removes nodes whose results nothing reads"};

/// Applies rules to a graph and its subgraphs until none applies.
///
/// It sweeps through the nodes in order. At each it brings the facts up to date and tries the rules, and the nodes of a
/// patch are the next that it visits. So a chain collapses in one sweep, and a few sweeps suffice for any graph.
class Driver {
 public:
  /// `opset` is that of new nodes.
  Driver(std::span<const Rule* const> rules, int opset, const SimplifyOptions& options, SimplifyReport& report);

  /// A function's body is inferred as far as it can be without its caller.
  void run(Graph& graph, bool is_function_body = false);

 private:
  /// Returns whether any rule joined.
  bool add_rules_of(Stage stage);
  void sweep(Graph& graph, Scope* outer);
  void remove_dead_nodes(Graph& graph);
  void update_facts(Node& node) const;
  /// Applies the first rule that fits, and puts the nodes that need a visit on `pending`.
  bool rewrite(Node& node, Scope& scope, std::vector<Node*>& pending);
  void count(std::string_view rule, const Node& node);
  void report_progress(size_t still_to_visit);

  std::span<const Rule* const> rules_;
  int opset_;
  const SimplifyOptions& options_;
  SimplifyReport& report_;
  bool removes_dead_nodes_;
  bool is_function_body_ = false;

  /// The rules in play, in their given order. Those for any type are in every list, and alone under the empty name.
  std::unordered_map<std::string_view, std::vector<const Rule*>> rules_by_type_;
  std::set<std::pair<const Node*, const Rule*>> vetoed_;
  size_t changes_ = 0;
  size_t change_limit_ = 0;
  size_t visits_ = 0;
};

}  // namespace strop
