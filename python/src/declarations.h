#pragma once

#include <nanobind/nanobind.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace strop::python {

/// Sizes by input name. An axis without one stays as it was declared.
using FixedAxes = std::map<std::string, std::vector<std::optional<int64_t>>>;

FixedAxes to_fixed_axes(const nanobind::dict& shapes);
/// Narrows what the inputs take. Fails on a size that a declaration rules out.
void fix_axes(Graph& graph, const FixedAxes& fixed);

/// What a model says of itself, its ports and its nodes, spelled as in the file.
void bind_declarations(nanobind::module_& module);

}  // namespace strop::python
