#pragma once

#include "engines/engine.h"

namespace strop {

/// Strop itself, in this process.
std::unique_ptr<Engine> open_strop(const ModelSource& model, const SessionOptions& options,
                                   const std::vector<NamedTensor>& inputs);

}  // namespace strop
