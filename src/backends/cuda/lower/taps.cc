#include "backends/cuda/lower/taps.h"

namespace strop::cuda {

Taps::Taps(ConvolutionProblem convolution, bool in_phases) : problem(std::move(convolution)) {
  const Window& w = problem.window;
  for (size_t axis = 0; axis < w.kernel.size(); ++axis) {
    phases.push_back(in_phases && problem.is_transposed && w.dilations[axis] == 1 ? w.strides[axis] : 1);
    grid.push_back(ceil_div(w.output[axis], phases[axis]));
    window.push_back(ceil_div(w.kernel[axis], phases[axis]));
  }
}

Index Taps::kernel_position(const Term& term, size_t axis) const {
  return (term.phase[axis] + problem.window.pads_begin[axis]) % phases[axis] + term.tap[axis] * phases[axis];
}

Contraction::Element Taps::pixel(Code& code, const Term& term) const {
  const Window& w = problem.window;
  Contraction::Element element{{term.image, term.group * problem.inputs() + term.input}};
  const auto require_within = [&](const Index& index, int64_t count) {
    element.condition = code.both(element.condition, code.within(index, count));
  };
  for (size_t axis = 0; axis < grid.size(); ++axis) {
    const Index reach = term.tap[axis] * w.dilations[axis];
    Index source;
    if (!problem.is_transposed) {
      source = term.point[axis] * w.strides[axis] + reach - w.pads_begin[axis];
    } else if (phases[axis] > 1) {
      source = term.point[axis] + (term.phase[axis] + w.pads_begin[axis]) / phases[axis] - reach;
      // The weight is zero there too, but an infinite pixel would make that NaN.
      require_within(kernel_position(term, axis), w.kernel[axis]);
    } else {
      const auto [quotient, remainder] = (term.point[axis] + w.pads_begin[axis] - reach).divide(w.strides[axis]);
      source = quotient;
      require_within(remainder, 1);
    }
    require_within(source, problem.x.shape[axis + 2]);
    element.position.push_back(source);
  }
  return element;
}

Contraction::Element Taps::weight(Code& code, const Term& term) const {
  Contraction::Element element{problem.is_transposed
                                   ? Position{term.group * problem.inputs() + term.input, term.output}
                                   : Position{term.group * problem.outputs() + term.output, term.input}};
  for (size_t axis = 0; axis < grid.size(); ++axis) {
    element.position.push_back(kernel_position(term, axis));
    element.condition = code.both(element.condition, code.within(element.position.back(), problem.window.kernel[axis]));
  }
  return element;
}

Contraction::Element Taps::result(Code& code, const Term& term) const {
  Contraction::Element element{{term.image, term.group * problem.outputs() + term.output}};
  for (size_t axis = 0; axis < grid.size(); ++axis) {
    element.position.push_back(term.point[axis] * phases[axis] + term.phase[axis]);
    element.condition = code.both(element.condition, code.within(element.position.back(), problem.window.output[axis]));
  }
  return element;
}

}  // namespace strop::cuda
