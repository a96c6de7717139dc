#include "backends/cuda/lower/factors.h"
#include "backends/cuda/lower/library_options.h"
#include "backends/cuda/lower/lowerings.h"
#include "backends/cuda/lower/taps.h"

namespace strop::cuda {
namespace {

Shape with_first(int64_t first, Shape rest) {
  rest.insert(rest.begin(), first);
  return rest;
}

/// A batch for each group and phase, a row for each pixel of the output, and a depth of all the taps' channels.
Contraction contraction_of(const ConvolutionProblem& problem) {
  const auto taps = std::make_shared<const Taps>(problem, true);
  const Shape batch = with_first(problem.groups, taps->phases);
  const Shape rows = with_first(problem.x.shape[0], taps->grid);
  const auto term = [=](const Index& matrix, const Index& row, const Index& column, const Index& k) {
    const Position phase = position_of(matrix, batch);
    const Position point = position_of(row, rows);
    const auto [tap, input] = k.divide(taps->problem.inputs());
    return Taps::Term{point[0],
                      phase[0],
                      input,
                      column,
                      {phase.begin() + 1, phase.end()},
                      {point.begin() + 1, point.end()},
                      position_of(tap, taps->window)};
  };
  return {
      .batches = element_count(batch),
      .rows = element_count(rows),
      .columns = problem.outputs(),
      .depth = element_count(taps->window) * problem.inputs(),
      .left = problem.x,
      .right = problem.weights,
      .in_left = [=](Code& code, auto matrix, auto row, auto k) { return taps->pixel(code, term(matrix, row, 0, k)); },
      .in_right = [=](Code& code, auto matrix, auto column,
                      auto k) { return taps->weight(code, term(matrix, 0, column, k)); },
      .in_results = [=](Code& code, auto matrix, auto row,
                        auto column) { return taps->result(code, term(matrix, row, column, 0)); },
      .result_strides = strides_in_order(problem.output_shape(), channels_last(problem.x.rank())),
      .allows_tf32 = problem.allows_tf32};
}

/// Whether to gather the taps of the last axis as channels. Padding each of an image's three channels to a chunk would
/// more than double the depth.
bool gathers_last_axis(const ConvolutionProblem& problem, DType dtype) {
  constexpr int64_t kMostPerPixel = 32;
  return !problem.is_transposed && problem.groups == 1 && problem.inputs() < chunk_size(dtype) &&
         problem.window.kernel.back() * problem.inputs() / kMostPerPixel < problem.window.strides.back();
}

/// Stores the operands of an equal convolution, whose window is one pixel wide.
void gather_last_axis(Planner& p, ConvolutionProblem& problem) {
  const Ints order = channels_last(problem.x.rank());
  Window& window = problem.window;
  const int64_t channels = problem.inputs();
  const int64_t length = window.kernel.back() * channels;
  const View runs = padded_runs(p, share(permuted(p.formula(p.input(1)), order)), length);
  Shape shape = problem.weights.shape;
  shape[1] = runs.shape[1];
  shape.back() = 1;
  problem.weights = laid_out(runs, shape, order);

  const Expr x = p.reusable(p.input(0));
  shape = x->shape;
  shape[1] = runs.shape[1];
  shape.back() = window.output.back();
  Formula gathered = derived_from({&x, 1}, shape, x->dtype);
  gathered.at = [x, window, channels, length](Code& code, Position at) {
    const std::string is_tap = code.within(at[1], length);
    const auto [tap, channel] = at[1].divide(channels);
    at[1] = channel;
    at.back() = at.back() * window.strides.back() + tap * window.dilations.back() - window.pads_begin.back();
    return code.when(
        code.both(is_tap, code.within(at.back(), x->shape.back())), [&] { return x->at(code, at); },
        literal(0, x->dtype));
  };
  problem.x = p.allocate(runs.dtype, shape, order);
  p.emit(share(std::move(gathered)), problem.x);
  window.kernel.back() = window.strides.back() = window.dilations.back() = 1;
  window.pads_begin.back() = window.pads_end.back() = 0;
}

/// Fills in the views of a problem that has only their shapes.
void store_operands(Planner& p, ConvolutionProblem& problem) {
  const DType dtype = factor_type(p);
  const size_t rank = problem.x.rank();
  if (problem.is_direct()) {
    const std::optional<View> held = p.held(p.input(0))->view;
    const bool serves = held && held->dtype == dtype && held->strides[1] == 1;
    problem.x = serves ? *held : p.stored(p.input(0), dtype, channels_last(rank));
    problem.weights =
        p.stored(p.input(1), dtype, with_innermost(row_major(rank), problem.is_transposed ? Ints{0, 1} : Ints{1, 0}));
  } else if (gathers_last_axis(problem, dtype)) {
    gather_last_axis(p, problem);
  } else {
    const int64_t inputs = problem.inputs();
    problem.x = in_chunks(p, p.input(0), 1, inputs);
    problem.weights = in_chunks(p, p.input(1), problem.is_transposed ? 0 : 1, inputs);
  }
}

template <typename Op>
void lower_convolution(Planner& p, const Op& op) {
  const Shape x = p.shape(p.input(0));
  const Shape weights = p.shape(p.input(1));
  Expr bias;
  if (p.input(2) != nullptr)
    bias = share(*reshaped(p.reusable(p.input(2)), with_first(p.shape(p.output())[1], Shape(x.size() - 2, 1))));
  const Ints order = channels_last(x.size());
  if (element_count(x) == 0 || element_count(weights) == 0)
    return p.define(p.output(), with_bias(products(p, order), bias));

  ConvolutionProblem problem{
      {.shape = x},  {.shape = weights}, op.window(x, weights), op.groups, std::is_same_v<Op, ConvTranspose>,
      allows_tf32(p)};
  store_operands(p, problem);
  const auto options = [problem](Planner& planner, const Epilogue& epilogue) {
    return convolution_options(planner, problem, epilogue);
  };
  p.define(p.output(), with_bias(products(p, order, options), bias));
}

}  // namespace

Shape ConvolutionProblem::output_shape() const {
  return with_first(x.shape[0], with_first(groups * outputs(), window.output));
}

std::vector<Option> convolution_options(Planner& p, const ConvolutionProblem& problem, const Epilogue& epilogue) {
  return with_libraries(problem.is_direct() ? direct_options(p, problem, epilogue)
                                            : contraction_options(p, contraction_of(problem), epilogue),
                        p, problem, epilogue);
}

Offer find_convolution(const Node& node) {
  return first_of({offer_for(node, lower_convolution<Conv>), offer_for(node, lower_convolution<ConvTranspose>)});
}

}  // namespace strop::cuda
