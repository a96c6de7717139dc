// Convolutions whose groups are too small for tiles. A thread has a few neighbouring channels of a few neighbouring
// outputs, which share their weights and most of their pixels.

#include <algorithm>

#include "backends/cuda/lower/taps.h"

namespace strop::cuda {
namespace {

// The most terms of one output that are written out, rather than looped over.
constexpr int64_t kMostWritten = 12;

/// One thread's share of the outputs and of their terms.
struct Patch {
  Patch(const Taps& taps, int64_t point_count) : points(point_count), threads(taps.problem.output_shape()) {
    const int64_t width = taps.window.back();
    const int64_t inputs = taps.problem.inputs();
    // Eight channels fill a load of 16-bit floats, but leave too few registers for much else.
    channels = is_half(taps.problem.x.dtype) && points == 4 && width * inputs <= 3 ? 8 : 4;
    while (threads[1] % channels != 0) channels /= 2;
    threads[1] /= channels;
    threads.back() = ceil_div(threads.back(), points);

    looped = taps.window;
    looped.push_back(inputs);
    written = Shape(looped.size(), 1);
    std::swap(written.back(), looped.back());
    if (width * inputs <= kMostWritten) std::swap(written[looped.size() - 2], looped[looped.size() - 2]);
  }

  int64_t points;
  int64_t channels;
  /// With the axes of the output.
  Shape threads;
  /// With an axis for each of the window's, and one for the input channels. Each axis is 1 in one of them.
  Shape looped, written;
};

/// The term at `step`, among the window's axes and the input channels, of the thread's output number `sum`.
Taps::Term term_of(const Taps& taps, const Patch& patch, const Position& thread, int64_t sum, const Position& step) {
  const auto [group, output] = (thread[1] * patch.channels + sum % patch.channels).divide(taps.problem.outputs());
  Position point(thread.begin() + 2, thread.end());
  point.back() = point.back() * patch.points + sum / patch.channels;
  return {thread[0], group, step.back(), output, Position(point.size()), point, {step.begin(), step.end() - 1}};
}

Scalar load_or_zero(Code& code, const View& view, const Contraction::Element& element) {
  // A load gives zeros where it is not wanted, so the choice that `when` adds is left unused.
  Scalar value = literal(0, view.dtype);
  code.when(
      element.condition, [&] { return value = code.load(view, element.position); }, value);
  return value;
}

Launch direct_kernel(const Planner& p, const Taps& taps, const Patch& patch, const Epilogue& epilogue) {
  const ConvolutionProblem& problem = taps.problem;
  const Ints order = channels_last(problem.x.rank());
  const Ints strides = strides_in_order(problem.output_shape(), order);
  Code code = p.code();
  code.lanes = static_cast<int>(patch.channels);
  const Geometry geometry = code.for_each_thread(element_count(patch.threads), [&](const Index& index) {
    const Position thread = position_of(index, patch.threads, order);
    std::vector<Scalar> sums(patch.points * patch.channels);
    for (Scalar& sum : sums) sum = {code.variable(problem.x.dtype, "0"), working_type(problem.x.dtype)};

    // Unrolled, it waits for all its loads at once.
    constexpr int64_t kMostUnrolled = 400;
    const int64_t terms = element_count(patch.looped) * element_count(patch.written) * std::ssize(sums);
    code.line("#pragma unroll{}", terms <= kMostUnrolled ? "" : " 1");
    code.loop(element_count(patch.looped), [&](const Index& round) {
      Ints offsets(patch.written.size());
      do {
        Position step = position_of(round, patch.looped);
        for (size_t axis = 0; axis < step.size(); ++axis) step[axis] = step[axis] + offsets[axis];
        for (int64_t sum = 0; sum < std::ssize(sums); ++sum) {
          const Taps::Term term = term_of(taps, patch, thread, sum, step);
          const Scalar pixel = load_or_zero(code, problem.x, taps.pixel(code, term));
          const Scalar weight = load_or_zero(code, problem.weights, taps.weight(code, term));
          code.line("{} += {} * {};", sums[sum].text, pixel.text, weight.text);
        }
      } while (next_index(offsets, patch.written));
    });

    std::vector<Epilogue::Run> runs;
    for (int64_t first = 0; first < std::ssize(sums); first += patch.channels) {
      const auto [position, condition] =
          taps.result(code, term_of(taps, patch, thread, first, Position(patch.looped.size())));
      runs.push_back({offset_at(position, strides), {&sums[first], &sums[first] + patch.channels}, condition});
    }
    epilogue.write(code, runs);
  });
  return std::move(code).finish(geometry);
}

double cycles_of(const Taps& taps, const Patch& patch, const Chip& chip) {
  const Window& window = taps.problem.window;
  const int64_t terms = element_count(patch.written);
  const int64_t pixels = std::min(patch.points * terms, (patch.points - 1) * window.strides.back() + terms);
  // A load comes with its address and its condition, and each of its elements may have to be widened.
  const int64_t round = patch.points * patch.channels * terms + (pixels + terms) * (patch.channels + 4);
  const int64_t instructions = 50 + element_count(patch.looped) * round + patch.points * (patch.channels * 4 + 8);
  // A multiprocessor has four schedulers, each of which needs a few warps to be busy.
  const double warps = static_cast<double>(element_count(patch.threads)) / (32 * 4 * chip.multiprocessors);
  return static_cast<double>(instructions) * std::max(warps, 3.0);
}

}  // namespace

std::vector<Option> direct_options(Planner& p, const ConvolutionProblem& problem, const Epilogue& epilogue) {
  const auto taps = std::make_shared<const Taps>(problem, false);
  std::vector<Estimate> estimates;
  for (const int64_t points : {1, 2, 4, 7}) {
    const Patch patch(*taps, points);
    const auto write = [&p, taps, patch, &epilogue] {
      return Candidate{.launches = {direct_kernel(p, *taps, patch, epilogue)}};
    };
    estimates.push_back({cycles_of(*taps, patch, p.chip()), {fmt::format("direct {}", points), write}});
  }
  return ranked(std::move(estimates));
}

}  // namespace strop::cuda
