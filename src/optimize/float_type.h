#pragma once

#include <functional>

#include "graph/model.h"

namespace strop {

struct FloatTypeOptions {
  bool keeps_interface = false;
  /// Picks further nodes that keep the old type.
  std::function<bool(const Node&)> keeps;
};

/// Turns a float32 model into a float16 one or the reverse, weights and interface included. Returns the number of nodes
/// that keep the old type between Casts: those whose operator does not take the new one or is unknown, and those that
/// compute sizes.
size_t convert_float_type(Model& model, DType to, const FloatTypeOptions& options = {});

}  // namespace strop
