#pragma once

#include "backends/cuda/lower/contraction.h"
#include "backends/cuda/lower/products.h"

namespace strop::cuda {

/// Says which pixel and which weight meet in each output of a convolution.
///
/// Most taps of a transposed convolution with a stride fall between the pixels. Outputs that are a stride apart use the
/// same taps, so with `in_phases` each such set is a convolution of its own, over its own taps alone.
class Taps {
 public:
  Taps(ConvolutionProblem problem, bool in_phases);

  /// One term of one output. The three positions are within `phases`, `grid` and `window`.
  struct Term {
    Index image, group, input, output;
    Position phase, point, tap;
  };

  Contraction::Element pixel(Code& code, const Term& term) const;
  Contraction::Element weight(Code& code, const Term& term) const;
  Contraction::Element result(Code& code, const Term& term) const;

  const ConvolutionProblem problem;
  /// For each spatial axis: how many phases there are, and the outputs and the taps of one.
  Shape phases, grid, window;

 private:
  Index kernel_position(const Term& term, size_t axis) const;
};

/// For small groups, such as those of a depthwise convolution.
std::vector<Option> direct_options(Planner& p, const ConvolutionProblem& problem, const Epilogue& epilogue);

}  // namespace strop::cuda
