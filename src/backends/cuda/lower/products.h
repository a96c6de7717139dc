#pragma once

// Products and convolutions with their operands in memory, and the ways to compute them.

#include "backends/cuda/planner.h"
#include "ops/window.h"

namespace strop::cuda {

/// `a @ b`. The results are numbered in row-major order.
struct ProductProblem {
  /// `[batch..., rows, depth]` and `[batch..., depth, columns]`, of one type and with the same batch axes, along which
  /// either may have a stride of 0. In both, the depth has a stride of 1. It, the offset and the other strides are
  /// multiples of 16 bytes.
  View a, b;
  /// Whether f32 operands may be rounded to tf32.
  bool allows_tf32 = false;
};

/// The results are `[images, channels, window.output...]`, and are numbered channels-last.
struct ConvolutionProblem {
  Shape output_shape() const;
  /// Of one group.
  int64_t inputs() const { return x.shape[1] / groups; }
  int64_t outputs() const { return is_transposed ? weights.shape[1] : weights.shape[0] / groups; }
  /// Whether the groups are too small for tiles.
  bool is_direct() const { return groups > 1 && inputs() < 8; }

  /// Of one type, with ONNX's axes. They may have more input channels than the node's, filled with zeros. `x` has its
  /// channels innermost. The weights have their input channels innermost, or if `is_direct()` their output channels.
  View x, weights;
  Window window;
  int64_t groups = 1;
  bool is_transposed = false;
  bool allows_tf32 = false;
};

/// `a @ b` by NumPy's rule, for formulas that are not empty. It stores both.
ProductProblem matrix_product(Planner& p, const Expr& a, const Expr& b);
/// Calls `product_options` when the epilogue is known.
std::function<std::vector<Option>(Planner&, const Epilogue&)> options_for(ProductProblem problem);

// The first is the best guess. They refer to `p` and `epilogue`.
std::vector<Option> product_options(Planner& p, const ProductProblem& problem, const Epilogue& epilogue);
std::vector<Option> convolution_options(Planner& p, const ConvolutionProblem& problem, const Epilogue& epilogue);

}  // namespace strop::cuda
