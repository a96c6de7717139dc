#pragma once

#include "optimize/optimize.h"

namespace strop {

/// Times the model's other spellings on `options.engine`, one change at a time, and returns the options that give the
/// fastest. A change is kept only if it is faster beyond the noise, and gives the target no more to reject.
OptimizeOptions choose_fastest(const Model& model, const OptimizeOptions& options, OptimizeReport& report);

}  // namespace strop
