#pragma once

#include <string>
#include <vector>

#include "ops/operator.h"

namespace strop {

/// Gives a node its definition, if it has none yet and Strop has one, and its outputs their facts. The outputs of an
/// unknown operator keep the facts that they have. Fails, naming the node, on one that is provably wrong.
///
/// Inside a subgraph nothing fails and the outputs stay unknown, since a branch may be wrong for the inputs that never
/// take it. A control-flow definition infers its bodies by calling `infer(Graph&)`.
void infer(Node& node);
void infer(Graph& graph);

/// `Operator::infer` with `Unknown` caught and the results checked against the limits. An error names the node.
std::vector<Fact> infer_outputs(const Node& node, Facts inputs);

/// The facts of a node's inputs, to pass as `Facts`.
std::vector<const Fact*> input_facts(const Node& node);
/// The cost of a node whose operands have static shapes; nothing otherwise.
Cost cost_of(const Node& node);

/// The nodes without a definition, in subgraphs too.
std::vector<const Node*> unsupported_nodes(const Graph& graph);
/// Fails with one message that lists every operator that has no definition.
void require_supported(const Graph& graph);

}  // namespace strop
