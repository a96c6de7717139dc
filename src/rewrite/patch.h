#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "ops/builder.h"
#include "rewrite/simplify.h"

namespace strop {

class Scope;

/// What a rule proposes: new nodes, which stand in the graph but have no readers yet, and the values that they replace.
/// Unless it is applied, it takes its nodes out again when it dies.
///
/// New nodes go just before the root, in the model's own opset for a file and in the newest one for the engine.
class Patch : public Builder {
 public:
  Patch(Node& root, int opset, Scope& scope, const SimplifyOptions& options);
  ~Patch();
  Patch(const Patch&) = delete;
  Patch& operator=(const Patch&) = delete;

  Node& root() const { return root_; }
  /// What the nodes before the root have already computed.
  Scope& scope() const { return scope_; }
  bool is_for_file() const { return options_.consumer == Consumer::kFile; }

  /// A node like `original`, with other inputs and with the attributes in `changes` set anew.
  Node& copy(const Node& original, const std::vector<Value*>& inputs, const Attributes& changes = {});
  /// Likewise, with one input changed.
  Node& copy(const Node& original, size_t index, Value* input, const Attributes& changes = {});
  /// Moves a new node to just before `place`, for a rule that replaces more than its root.
  Node& put_before(Node& added, Node& place);
  /// A constant that is named after the one that it stands in for, if there is one.
  Value* constant_like(const Value* original, Tensor tensor);
  /// Copies in the nodes of a graph without inputs, and returns its outputs.
  std::vector<Value*> inline_graph(const Graph& body);

  /// Every reader of `from` is to read `to`. Nothing happens if `from` is absent or unread.
  void replace(Value* from, Value* to);
  /// Notes that the rule's proof looked through a node that its pattern does not cover.
  void rely_on(Node& node) { context_.push_back(&node); }
  /// Gives up, with a sentence for the log. Returns null, for the rule to return.
  std::nullptr_t refuse(std::string_view reason);
  /// Whether the growth budget allows `bytes` of new constants that are made from `sources`. A source pays its share
  /// only if it has no other reader than its one node.
  bool can_afford(size_t bytes, std::span<Value* const> sources) const;

  // The rest is for the driver.

  /// Drops new nodes that came to nothing, and returns whether what is left is a change that keeps types and shapes.
  bool finish();
  std::string_view refusal() const { return refusal_; }
  ptrdiff_t saved_nodes() const { return std::ssize(dying_) - std::ssize(added_); }
  /// Asks the observer, if there is one.
  bool is_approved(std::string_view rule) const;
  /// Hands names and origins to the new nodes, redirects the readers, and erases what is then dead.
  void apply();
  /// The new nodes that stand just before the root, in order.
  std::vector<Node*> nodes_at_root() const;

 private:
  void find_dying_nodes();
  void hand_over_identity();
  std::vector<Node*> old_region() const;

  Node& root_;
  Scope& scope_;
  const SimplifyOptions& options_;
  std::vector<Replacement> replacements_;
  /// Inlined nodes, and after `finish` all new ones.
  std::vector<Node*> added_;
  std::vector<std::pair<Node*, Node*>> moves_;
  std::vector<Node*> context_;
  /// Each comes before the nodes that it reads.
  std::vector<Node*> dying_;
  std::string_view refusal_;
  bool is_inlining_ = false;
  bool is_applied_ = false;
};

/// Erases a node that nothing reads, and frees the elements of the constants that only it read.
void erase_and_release(Node& node);

}  // namespace strop
