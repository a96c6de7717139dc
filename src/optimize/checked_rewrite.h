#pragma once

#include "optimize/optimize.h"

namespace strop {

/// Rewrites `model`, and fills in the report's rules and warnings.
void rewrite_unchecked(Model& model, const OptimizeOptions& options, OptimizeReport& report);

/// The same, but the result is compared with `original`. Each rewrite that changes an answer is found and left out.
void rewrite_checked(Model& model, Model original, const OptimizeOptions& options, OptimizeReport& report);

}  // namespace strop
