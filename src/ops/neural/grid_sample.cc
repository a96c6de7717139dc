#include <algorithm>
#include <cmath>

#include "ops/math/facts.h"
#include "ops/neural/interpolation.h"
#include "ops/neural/stencil.h"
#include "ops/neural/taps.h"
#include "ops/sampling.h"

namespace strop {

void Stencil::check_image(const Fact& x) {
  constexpr size_t kMaxAxes = 6;  // The number of taps is exponential in it.
  require_min_rank(x, 3, "the input");
  if (x.rank() - 2 > kMaxAxes) fail("the input {} has more than {} spatial axes", describe(x), kMaxAxes);
}

void Stencil::move_to(std::span<const double> point) {
  taps_.assign(1, {0, 1});
  for (size_t axis = 0; axis < point.size(); ++axis) {
    const double x = tame_coordinate(point[axis]);
    const int64_t width = mode_ == Mode::kNearest ? 1 : (mode_ == Mode::kLinear ? 2 : 4);
    const int64_t first = static_cast<int64_t>(width == 1 ? std::nearbyint(x) : std::floor(x)) - (width - 1) / 2;
    previous_.swap(taps_);
    taps_.clear();
    for (int64_t index = first; index < first + width; ++index) {
      const int64_t pixel = padded_index(index, image_[axis]);
      if (pixel < 0) continue;
      const double distance = static_cast<double>(index) - x;
      double weight = 1;
      if (width > 1) weight = width == 2 ? linear_weight(distance) : cubic_weight(distance, -0.75);
      for (const Tap& outer : previous_) taps_.push_back({outer.pixel * image_[axis] + pixel, outer.weight * weight});
    }
  }
}

int64_t Stencil::padded_index(int64_t index, int64_t size) const {
  if (index >= 0 && index < size) return index;
  if (padding_ == Padding::kZeros) return -1;
  if (padding_ == Padding::kBorder || size == 1) return std::clamp<int64_t>(index, 0, size - 1);
  // The mirror runs through the middle of the edge pixel, or along its outer side.
  const int64_t period = align_corners_ ? 2 * (size - 1) : 2 * size;
  const int64_t phase = (index % period + period) % period;
  return phase < size ? phase : period - phase - (align_corners_ ? 0 : 1);
}

GridSample::GridSample(const Node& node)
    : mode(static_cast<Mode>(
          node.attributes.choice("mode", {"linear", "nearest", "cubic", "bilinear", "nearest", "bicubic"}) % 3)),
      padding(static_cast<Padding>(node.attributes.choice("padding_mode", {"zeros", "border", "reflection"}))),
      align_corners(node.attributes.flag("align_corners")) {}

void GridSample::infer(Facts in, std::span<Fact> out) const {
  require_at_most_inputs(in, 2);
  const Fact& x = in[0];
  const Fact& grid = in[1];
  require_numeric(x);
  require_float(grid);
  out[0].dtype = x.dtype;
  Stencil::check_image(x);
  require_rank(grid, x.rank(), "the grid");
  const Dims sizes(grid.dims().begin() + 1, grid.dims().end() - 1);
  if (!may_equal(grid.dim(0), x.dim(0)) || !may_equal(grid.dim(-1), std::ssize(sizes))) {
    fail("the grid {} does not fit the input {}", to_string(grid.dims()), to_string(x.dims()));
  }
  out[0].shape = image_dims(x.dim(0), x.dim(1), sizes);
  if (x.size() == 0 && out[0].size().lower_bound() > 0) fail("the input {} has nothing to sample", describe(x));
}

void GridSample::reference(const Call& call) const {
  Tensor& y = call.out[0];
  const std::span<const int64_t> image = spatial(call.in[0].shape());
  const int64_t area = element_count(image);
  const int64_t positions = element_count(spatial(y.shape()));
  const int64_t channels = y.dim(1);
  const std::vector<double> x = call.in[0].to_doubles();
  const std::vector<double> grid = call.in[1].to_doubles();
  std::vector<double> result = buffer<double>(y.size());
  const size_t rank = image.size();
  const bool single = call.in[1].dtype() != DType::kF64 && mode == Mode::kNearest;
  const auto locate = [this](auto unit, auto size) {
    return align_corners ? (unit + 1) / 2 * (size - 1) : ((unit + 1) * size - 1) / 2;
  };
  Stencil stencil(image, mode, padding, align_corners);
  std::vector<double> point(rank);
  CancelPoller poller;
  for (int64_t sample = 0; sample < y.dim(0) * positions; ++sample) {
    for (size_t axis = 0; axis < rank; ++axis) {
      const double unit = grid[sample * rank + rank - 1 - axis];
      // A tie between two pixels is settled in the grid's own precision.
      point[axis] = single ? locate(static_cast<float>(unit), static_cast<float>(image[axis]))
                           : locate(unit, static_cast<double>(image[axis]));
    }
    stencil.move_to(point);
    for (int64_t c = 0, plane = sample / positions * channels; c < channels; ++c, ++plane) {
      result[plane * positions + sample % positions] = stencil.sample(&x[plane * area]);
    }
    poller.advance(channels * stencil.size());
  }
  assign_interpolated(result, y);
}

}  // namespace strop
