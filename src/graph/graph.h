#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "graph/attribute.h"
#include "graph/fact.h"

namespace strop {

class Graph;
class Node;
class Operator;

/// Input `index` of `node`. A graph's outputs are the inputs of its sink node.
struct Use {
  Node* node;
  uint32_t index;
};

/// A graph input, a constant or a node's output.
class Value {
 public:
  /// A hint: the writer makes names unique, and gives a value at the interface the name of its port.
  std::string name;
  Fact fact;

  Graph& graph() const { return *graph_; }
  /// Null for inputs and constants.
  Node* producer() const { return producer_; }
  /// Which output of the producer this is.
  size_t index() const { return index_; }
  bool is_input() const { return is_input_; }
  bool is_constant() const { return fact.is_constant(); }
  /// Every reader, in no order. Graph outputs and nodes inside subgraphs count.
  std::span<const Use> uses() const { return uses_; }
  void replace_uses_with(Value* replacement);

 private:
  friend class Graph;
  friend class Node;

  Graph* graph_ = nullptr;
  Node* producer_ = nullptr;
  uint32_t index_ = 0;
  bool is_input_ = false;
  std::vector<Use> uses_;
};

/// The part of a node that is not its wiring.
struct NodeInfo {
  std::string op_type;
  /// Empty for ONNX's default domain.
  std::string domain;
  /// The opset of `domain` that gives the node its meaning.
  int version = 0;
  /// Fixed once the node is in a graph: a rewrite makes a new node.
  Attributes attributes;
  std::string name;
  /// Encoded `NodeProto` fields that Strop only carries along.
  std::string extra_fields;
  /// The user's nodes that this one came from, as sorted indices into `Model::source_nodes`.
  std::vector<uint32_t> origins;
};

class Node : public NodeInfo {
 public:
  Node(Graph& graph, NodeInfo info) : NodeInfo(std::move(info)), graph_(&graph) {}
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;

  /// The typed definition, set by `infer`. Null where Strop does not know the operator.
  std::shared_ptr<const Operator> op;

  /// The definition, if it is a `T`.
  template <typename T>
  const T* as() const {
    return dynamic_cast<const T*>(op.get());
  }
  /// Whether this is the default domain's operator `type`.
  bool is(std::string_view type) const { return domain.empty() && op_type == type; }

  Graph& graph() const { return *graph_; }
  /// In both lists, null is an optional operand that was left out.
  std::span<Value* const> inputs() const { return inputs_; }
  std::span<Value* const> outputs() const { return outputs_; }
  /// Null past the end, too.
  Value* input(size_t i) const { return i < inputs_.size() ? inputs_[i] : nullptr; }
  Value* output(size_t i = 0) const { return i < outputs_.size() ? outputs_[i] : nullptr; }
  /// Grows the list if it must.
  void set_input(size_t i, Value* value);
  /// Leaves out an output that nothing reads.
  void drop_output(size_t i);

  std::vector<Graph*> subgraphs() const;
  /// The values from outside this node that its subgraphs read, at any depth, in order of first use.
  std::vector<Value*> captures() const;
  void add_origins(std::span<const uint32_t> more);

  /// Whether this stands for its graph's outputs.
  bool is_sink() const;
  /// An erased node can still be asked this, until `Graph::collect`.
  bool is_erased() const { return erased_; }

 private:
  friend class Graph;

  Graph* graph_;
  std::vector<Value*> inputs_;
  /// Where each input's `Use` stands in that value's list, so that removing it takes constant time.
  std::vector<uint32_t> use_slots_;
  std::vector<Value*> outputs_;
  std::list<Node>::iterator position_;
  bool erased_ = false;
};

/// Such as `Conv node 'stem/conv'`. A node without a name is called after its first output.
std::string describe(const Node& node);

/// An input or output as the file declares it.
struct Port {
  std::string name;
  /// Binding for a main graph's input; elsewhere a hint, which real files get wrong.
  Fact declared;
  bool is_optional = false;
  /// An input's initializer, which the caller may override.
  Tensor default_value;
  /// The `ValueInfoProto` as read. While it is not empty, the writer uses it in place of `declared`.
  std::string encoded;
};

/// Nodes in topological order, and the values between them. A node of a subgraph reads outer values directly.
class Graph {
 public:
  Graph();
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  std::string name;
  /// Encoded `GraphProto` fields that Strop only carries along.
  std::string extra_fields;
  std::vector<Port> input_ports;
  std::vector<Port> output_ports;

  /// The node that holds this graph as an attribute, or null.
  Node* owner() const { return owner_; }
  /// Whether `other` is this graph or lies anywhere inside it.
  bool contains(const Graph& other) const;

  std::span<Value* const> inputs() const { return inputs_; }
  std::span<Value* const> outputs() const { return sink_.inputs(); }
  Node& sink() { return sink_; }
  const Node& sink() const { return sink_; }
  /// For reading and for changing nodes in place. Add, move and erase them only through the methods below.
  std::list<Node>& nodes() { return nodes_; }
  const std::list<Node>& nodes() const { return nodes_; }
  /// The constants that this graph holds and something reads, oldest first.
  std::vector<Value*> constants() const;

  Value* add_input(Port port);
  void add_output(Port port, Value* value);
  /// The input must have no readers.
  void remove_input(size_t i);
  void remove_output(size_t i);
  Value* add_constant(Tensor tensor, std::string value_name = {});
  /// Inserts a node before `before`, or at the end if that is null or the sink. It takes over the subgraphs among its
  /// attributes.
  Node& add_node(NodeInfo info, std::span<Value* const> inputs, size_t output_count, Node* before = nullptr);
  void move_before(Node& node, Node* before);
  /// Nothing may read the node's outputs any more, or the caller must erase those readers too.
  void erase(Node& node);
  /// Frees erased nodes and constants without readers, in subgraphs too. Pointers to them die here.
  void collect();
  /// Restores topological order, moving as little as it can, in subgraphs too. Fails on a cycle.
  void sort();

 private:
  Value* add_value();
  void detach(Node& node);
  std::list<Node>::iterator position_before(Node* before);

  Node* owner_ = nullptr;
  std::vector<std::unique_ptr<Value>> values_;
  std::vector<Value*> inputs_;
  std::list<Node> nodes_;
  std::list<Node> erased_nodes_;
  Node sink_;
};

}  // namespace strop
