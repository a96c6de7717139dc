#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "graph/graph.h"
#include "rewrite/pattern.h"

namespace strop {

/// One way in which a pattern fits the graph.
class Match {
 public:
  /// The node whose result the whole pattern stands for.
  Node& root() const { return *root_; }
  /// Null for an optional input that is absent, and for a part of an alternative that was not taken.
  Value* operator[](const Pattern& part) const;
  const Fact& fact(const Pattern& part) const { return (*this)[part]->fact; }
  Node& node(const Pattern& part) const { return *(*this)[part]->producer(); }
  /// The definition of the node that `part` matched, which must be a `T`.
  template <typename T>
  const T& op(const Pattern& part) const {
    return *node(part).as<T>();
  }
  /// The value of a `Scalar`, or `absent` if it matched nothing.
  double number(const Pattern& scalar, double absent = 0) const;
  /// The nodes that the pattern covers.
  std::vector<Node*> nodes() const;

 private:
  friend class Matcher;

  struct Binding {
    const Pattern::Spec* spec;
    Value* value;
    /// The pattern stands for the value's negation or reciprocal, whichever `inverted_in` has.
    Pattern::Kind inverted_in;
  };
  struct Covered {
    Node* node;
    bool may_be_shared;
  };

  const Binding* find(const Pattern::Spec& spec) const;

  Node* root_ = nullptr;
  std::vector<Binding> bindings_;
  std::vector<Covered> covered_;
};

/// Offers `accept` each way in which `pattern` matches at `root`, until it takes one. Near misses are logged for
/// `rule`.
///
/// All matched nodes lie in the root's graph, and unless the pattern allows it, nothing else reads them.
bool find_match(const Pattern& pattern, Node& root, std::string_view rule,
                const std::function<bool(const Match&)>& accept);

/// Says at log level debug why `rule` leaves `node` alone.
void log_refusal(std::string_view rule, const Node& node, std::string_view reason);

}  // namespace strop
