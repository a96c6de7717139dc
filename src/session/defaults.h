#pragma once

#include "graph/graph.h"

namespace strop {

/// Whether most of the weights are inputs' defaults, as older exporters wrote them.
bool keeps_weights_as_inputs(const Graph& graph);

/// Makes each default a constant. The inputs stay, unread.
void make_defaults_constant(Graph& graph);

}  // namespace strop
