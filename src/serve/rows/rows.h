#pragma once

#include <span>
#include <string>

#include "session/session.h"

// Whether requests to a model can be merged: row `r` of each output must depend on row `r` of the inputs alone, in the
// same way for every `r` and every number of rows. A row is a position on the first axis.
namespace strop::serve {

/// Follows the rows through the graph, and returns the first thing that may mix them, or nothing if none can. It takes
/// sizes with one name to be equal, and inputs with defaults to keep them.
std::string find_row_coupling(const Model& model);

/// Runs seeded rows alone and together, and returns how they differed, or nothing. It checks the engine's kernels as
/// well as the analysis. `tolerance` is for rounding, since the number of rows decides which kernels run.
std::string probe_rows(const Model& model, const Session& session, double tolerance);

/// Whether the inputs' shapes settle how much work a run is, whatever their values.
bool shapes_settle_work(const Model& model);

/// `parts` agree in all but their first size, and are not empty.
Tensor stack_rows(std::span<const Tensor> parts);
/// A view that keeps `whole` alive.
Tensor slice_rows(const Tensor& whole, int64_t first, int64_t count);

}  // namespace strop::serve
