#pragma once

#include <functional>
#include <string_view>

#include "graph/graph.h"

namespace strop::cuda {

/// Turns products of one input with constant weights, such as the queries, keys and values of attention, into one
/// product and a Split. That is one kernel, which fills more of the chip. Nodes of different precisions stay apart.
void merge_sibling_products(Graph& graph, const std::function<std::string_view(const Node&)>& precision_of);

}  // namespace strop::cuda
