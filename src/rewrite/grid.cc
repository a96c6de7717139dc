#include "rewrite/grid.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "ops/sampling.h"

namespace strop {
namespace {

// In pixels. A neighbour with so little weight changes the result by no more than rounding does.
constexpr double kNegligibleOffset = 2e-6;
// Of the image's size. Closer than this to the middle between two pixels, a runtime's rounding settles the nearest.
constexpr double kTieMargin = 1e-6;

/// The one pixel of an axis that a coordinate between -1 and 1 stands for.
std::optional<int64_t> sole_pixel(const GridSample& op, double unit, int64_t pixels) {
  const auto size = static_cast<double>(pixels);
  double point = op.align_corners ? (unit + 1) / 2 * (size - 1) : ((unit + 1) * size - 1) / 2;
  if (!std::isfinite(point) || pixels == 0) return std::nullopt;
  if (op.padding == GridSample::Padding::kBorder) point = std::clamp(point, 0.0, size - 1);
  const double pixel = std::round(point);
  const double reach = op.mode == GridSample::Mode::kNearest ? 0.5 - kTieMargin * size : kNegligibleOffset;
  if (pixel < 0 || pixel >= size || std::abs(point - pixel) > reach) return std::nullopt;
  return static_cast<int64_t>(pixel);
}

}  // namespace

std::vector<Ints> picked_pixels(const Node& grid_sample) {
  const GridSample& op = *grid_sample.as<GridSample>();
  const Tensor& grid = grid_sample.input(1)->fact.value;
  // Runtimes compute with a shorter float in different precisions.
  const bool is_precise = grid.dtype() == DType::kF32 || grid.dtype() == DType::kF64;
  if (op.mode == GridSample::Mode::kCubic || !is_precise || grid.size() == 0) return {};
  const int64_t rank = grid.dim(-1);
  Ints image;
  for (int64_t axis = 0; axis < rank; ++axis) image.push_back(grid_sample.input(0)->fact.dim(2 + axis).value());

  std::vector<Ints> picked(rank);
  // Row by row, so that most grids are turned down before much of them is read.
  const int64_t width = grid.dim(-2);
  const Tensor flat = grid.reshaped({grid.size()});
  for (int64_t first = 0; first < grid.size() / rank; first += width) {
    const std::vector<double> row = flat.strided({width * rank}, Ints{1}, first * rank).to_doubles();
    for (int64_t column = 0; column < width; ++column) {
      for (int64_t axis = rank - 1, rest = first + column; axis >= 0; rest /= grid.dim(1 + axis), --axis) {
        const std::optional<int64_t> pixel = sole_pixel(op, row[column * rank + rank - 1 - axis], image[axis]);
        if (!pixel) return {};
        const int64_t position = rest % grid.dim(1 + axis);
        if (position == std::ssize(picked[axis])) picked[axis].push_back(*pixel);
        if (picked[axis][position] != *pixel) return {};
      }
    }
  }
  return picked;
}

}  // namespace strop
