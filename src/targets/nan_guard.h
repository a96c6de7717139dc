#pragma once

#include "rewrite/rule.h"
#include "targets/target.h"

namespace strop {

/// Exporters follow attention's Softmax with `Where(IsNaN(w), 0, w)`, for rows that a mask hides entirely. This rule
/// removes that where no mask can, if `target` does not accelerate it. `target` must outlive the rule.
Rule remove_nan_guard(const Target& target);

}  // namespace strop
