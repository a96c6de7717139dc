#pragma once

#include "graph/model.h"

namespace strop {

/// Makes a model ready for the back ends: functions are inlined, composites expanded, `Constant` nodes turned into
/// constants, and everything is inferred. Fails, listing them all, if there are unsupported operators.
///
/// With `simplify`, the rewrite rules run too, and may use operators that the model's opset lacks and those of the
/// `strop` domain. The result is for running, never for writing.
void prepare_for_engine(Model& model, bool simplify, std::vector<std::string> skipped_rules = {});

}  // namespace strop
