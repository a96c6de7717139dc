#pragma once

#include <initializer_list>
#include <span>
#include <string_view>
#include <vector>

#include "graph/graph.h"

namespace strop {

/// Adds nodes to a graph, spelled for one opset, and infers each as it is added. A node that is wrong fails.
class Builder {
 public:
  /// Nodes go before `before`, or at the end if it is null, and take over its origins.
  Builder(Graph& graph, Node* before, int opset) : graph_(graph), before_(before), opset_(opset) {}

  Graph& graph() const { return graph_; }
  int opset() const { return opset_; }
  /// The nodes added so far, in order.
  std::span<Node* const> nodes() const { return nodes_; }
  /// Erases them again.
  void roll_back();

  /// The general form. In the default domain, a `version` of 0 stands for the builder's opset.
  Node& add_node(NodeInfo info, std::span<Value* const> inputs, size_t output_count);
  /// A default-domain node with one output. A null input is left out.
  Value* add(std::string_view op_type, std::initializer_list<Value*> inputs, Attributes attributes = {});

  Value* constant(Tensor tensor) { return graph_.add_constant(std::move(tensor)); }
  /// An int64 vector.
  Value* ints(const Ints& values) { return constant(Tensor::vector(values)); }
  /// A scalar with the element type of `like`. Throws `Unknown` if that is not known.
  Value* scalar_like(const Value* like, double value);

  // Operators whose spelling depends on the opset, or that are too common to spell out.
  Value* cast(Value* x, DType dtype);
  /// In `shape`, 0 copies a size and -1 takes the rest.
  Value* reshape(Value* x, const Ints& shape) { return add("Reshape", {x, ints(shape)}); }
  Value* transpose(Value* x, const Ints& permutation) { return add("Transpose", {x}, {{"perm", permutation}}); }
  Value* squeeze(Value* x, const Ints& axes);
  Value* unsqueeze(Value* x, const Ints& axes);
  /// Steps need opset 10.
  Value* slice(Value* x, const Ints& starts, const Ints& ends, const Ints& axes, const Ints& steps = {});
  Value* concat(const std::vector<Value*>& parts, int64_t axis);
  std::vector<Value*> split(Value* x, int64_t axis, const Ints& sizes);
  /// `op_type` is one of the `Reduce*` family.
  Value* reduce(std::string_view op_type, Value* x, const Ints& axes, bool keep_dims);
  Value* clip(Value* x, double low, double high);
  /// The size of one axis, as an int64 vector of one element.
  Value* size_of_axis(Value* x, int64_t axis);

 private:
  /// Passes `axes` as an attribute before opset `input_since`, and as an input from then on.
  Value* add_with_axes(std::string_view op_type, int input_since, Value* x, const Ints& axes, Attributes attributes);

  Graph& graph_;
  Node* before_;
  int opset_;
  std::vector<Node*> nodes_;
};

}  // namespace strop
