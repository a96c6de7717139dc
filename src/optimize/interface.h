#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/model.h"

namespace strop {

// Changes to a main graph's inputs and outputs that the user asks for.

/// Makes the named tensors the graph's inputs or outputs, and drops what is then not needed. An empty list leaves that
/// end alone. `NAME:TYPE` also gives the port another element type, through a Cast.
void cut_graph(Model& model, const std::vector<std::string>& inputs, const std::vector<std::string>& outputs);

void drop_outputs(Graph& graph, const std::vector<std::string>& names);

/// Turns the inputs from position `first` on that have a default into constants.
void freeze_defaults(Graph& graph, size_t first = 0);
/// The reverse: each constant becomes a new last input, which no rule can fold.
void thaw_constants(Graph& graph);

/// Declares the sizes of the outputs that inference has found to be constant.
void declare_output_sizes(Graph& graph);

/// Takes NumPy's names, and `fp16`, `f16`, `bf16` and the like.
std::optional<DType> parse_dtype(std::string_view name);

}  // namespace strop
