#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "graph/model.h"

namespace strop::quant {

inline Tensor float_vector(std::span<const float> values) {
  Tensor tensor(DType::kF32, {std::ssize(values)});
  std::ranges::copy(values, tensor.mutable_data<float>().begin());
  return tensor;
}

/// A copy of a model with settled names, which takes new nodes in any order.
class Draft {
 public:
  explicit Draft(const Model& model) : model_(model.clone()) {
    for (Node& node : graph().nodes()) nodes_[node.name] = &node;
  }

  Graph& graph() { return *model_.graph; }
  Node& node(const std::string& name) { return *nodes_.at(name); }
  Value* constant(Tensor tensor, std::string name) { return graph().add_constant(std::move(tensor), std::move(name)); }

  /// `name` is that of the first output.
  Node& add(std::string op_type, const std::vector<Value*>& inputs, const std::string& name, Attributes attributes = {},
            size_t outputs = 1) {
    NodeInfo info{.op_type = std::move(op_type), .version = model_.opset(), .attributes = std::move(attributes)};
    Node& added = graph().add_node(std::move(info), inputs, outputs);
    added.output()->name = name;
    return added;
  }

  Model finish() {
    graph().collect();
    graph().sort();
    return std::move(model_);
  }

 private:
  Model model_;
  std::map<std::string, Node*> nodes_;
};

}  // namespace strop::quant
