#pragma once

#include <vector>

#include "ops/operator.h"

namespace strop {

/// Runs one node with its reference kernel, after checking the inputs. An absent input is an empty tensor.
/// `subgraphs` is needed only for control flow. An error names the node.
std::vector<Tensor> evaluate(const Node& node, std::span<const Tensor> inputs, SubgraphRunner* subgraphs = nullptr);

/// Runs an inferred graph with reference kernels alone. It may read outer values only if they are constants.
std::vector<Tensor> interpret(const Graph& graph, std::vector<Tensor> inputs);

/// Runs an inferred node whose inputs and captures are all constants, subgraphs included.
std::vector<Tensor> evaluate_constant(const Node& node);

}  // namespace strop
