#pragma once

#include "graph/model.h"
#include "rewrite/simplify.h"

namespace strop {

inline constexpr RuleInfo kInlineFunctions = {"inline-functions", Level::kBasic,
                                              "Replaces each call of a local function with its body"};

/// Inlines the calls of local functions, drops the functions that nothing calls any more, and returns the number of
/// calls. Fails on recursion. A file has one opset for each domain, so there a function that imports another stays.
size_t inline_functions(Model& model, Consumer consumer);

}  // namespace strop
