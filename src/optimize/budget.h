#pragma once

#include "rewrite/simplify.h"

namespace strop {

/// Like `simplify`, but it also bounds the growth of all the weights together: by twice `options.growth_budget` and
/// about 8% of their size, apart from results of a few hundred bytes. It may replace the model's graphs with copies.
/// Unlike the observer, `filter` also sees the rewrites of trials. It may be null.
SimplifyReport simplify_within_budget(Model& model, const SimplifyOptions& options,
                                      const std::function<bool(const Application&)>& filter);

}  // namespace strop
