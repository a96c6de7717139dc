#include "ops/sampling.h"

#include <algorithm>

#include "backends/cpu/lower/lowerings.h"

namespace strop::cpu {
namespace {

bool leaves_alone(const Resize::AxisTaps& taps, int64_t size) {
  return taps.width == 1 && std::ssize(taps.indices) == size && taps.indices == row_major(size) &&
         std::count(taps.weights.begin(), taps.weights.end(), 1.0) == size;
}

/// Resizes one axis of `x`, which is dense in `order`.
View resize_axis(Planner& p, const View& x, const Ints& order, int64_t axis, const Resize::AxisTaps& taps) {
  const int64_t width = taps.width;
  const int64_t old_size = x.shape[axis];
  const int64_t new_size = std::ssize(taps.indices) / width;
  Shape shape = x.shape;
  shape[axis] = new_size;
  View out = p.allocate(DType::kF32, shape, order);
  const int64_t inner = out.strides[axis];
  const int64_t rows = out.size() / inner;
  const int64_t tasks = p.tasks(rows, static_cast<double>(rows * width) * (2 + 0.1 * static_cast<double>(inner)));
  const View scratch = p.allocate(DType::kI64, {p.threads(), round_up(width, 8)}, row_major(2));

  p.emit("resize", {x.buffer, out.buffer, scratch.buffer},
         [=, from = x.address(), to = out.address(), indices = taps.indices,
          weights = std::vector<float>(taps.weights.begin(), taps.weights.end())](const Frame& frame) {
           frame.pool.run(tasks, [&](int64_t task, int thread) {
             const Share share(rows, tasks, task);
             const float** sources = frame.at<const float*>(scratch.address()) + thread * scratch.strides[0];
             const float* line = frame.at(from) + share.begin / new_size * old_size * inner;
             float* result = frame.at(to) + share.begin * inner;
             for (int64_t done = 0, i = share.begin % new_size; done < share.size(); ++done, result += inner) {
               if (inner == 1) {
                 float sum = 0;
                 for (int64_t t = i * width; t < (i + 1) * width; ++t) sum += weights[t] * line[indices[t]];
                 *result = sum;
               } else {
                 for (int64_t t = 0; t < width; ++t) sources[t] = line + indices[i * width + t] * inner;
                 frame.kernels.blend(sources, &weights[i * width], width, result, inner);
               }
               if (++i == new_size) {
                 i = 0;
                 line += old_size * inner;
               }
             }
           });
         });
  return out;
}

bool lower_resize(Planner& p, const Resize& op) {
  if (!p.is_float(p.input(0))) return false;
  const std::vector<Resize::AxisTaps> taps = op.taps(p.facts());
  if (std::any_of(taps.begin(), taps.end(), [](const Resize::AxisTaps& axis) { return !axis.outside.empty(); }))
    return false;
  View x = p.view(p.input(0));
  // An axis of size 1 has no place in memory yet, and takes the one that it would have in a channels-last image.
  const Ints order = x.rank() > 2 && x.is_dense(channels_last(x.rank())) ? channels_last(x.rank()) : x.order();
  x = p.arranged(x, order);
  // The inner axes are the slow ones, so they go while the image is small: first when it grows, last when it shrinks.
  Ints sequence = order;
  if (p.fact(p.output()).size().value() > x.size()) std::reverse(sequence.begin(), sequence.end());
  for (const int64_t axis : sequence) {
    if (!leaves_alone(taps[axis], x.shape[axis])) x = resize_axis(p, x, order, axis, taps[axis]);
  }
  p.define(p.output(), x);
  return true;
}

/// A grid coordinate as a position among `size` pixels.
float locate(const GridSample& op, float coordinate, int64_t size) {
  const auto last = static_cast<float>(size - 1);
  float position =
      op.align_corners ? (coordinate + 1) / 2 * last : ((coordinate + 1) * static_cast<float>(size) - 1) / 2;
  if (op.padding == GridSample::Padding::kBorder) position = std::clamp(position, 0.0F, last);
  return position;
}

struct GridSampler {
  void run(const Frame& frame, Share points) const {
    const int64_t channels = image.shape[1];
    const int64_t height = image.shape[2];
    const int64_t width = image.shape[3];
    for (int64_t point = points.begin; point < points.end; ++point) {
      const float* sample = frame.at(image.address()) + point / points_per_sample * image.strides[0];
      const float x = locate(*op, frame.at(grid)[2 * point], width);
      const float y = locate(*op, frame.at(grid)[2 * point + 1], height);
      const float* rows[4];
      float weights[4];
      int count = 0;
      const auto take = [&](float column, float row, float weight) {
        // Compared as floats, so that a huge or NaN coordinate is never converted.
        if (!(column >= 0 && column < static_cast<float>(width) && row >= 0 && row < static_cast<float>(height)))
          return;
        rows[count] =
            sample + static_cast<int64_t>(row) * image.strides[2] + static_cast<int64_t>(column) * image.strides[3];
        weights[count++] = weight;
      };
      if (op->mode == GridSample::Mode::kNearest) {
        take(std::rint(x), std::rint(y), 1);
      } else {
        const float left = std::floor(x);
        const float top = std::floor(y);
        take(left, top, (left + 1 - x) * (top + 1 - y));
        take(left + 1, top, (x - left) * (top + 1 - y));
        take(left, top + 1, (left + 1 - x) * (y - top));
        take(left + 1, top + 1, (x - left) * (y - top));
      }
      frame.kernels.blend(rows, weights, count, frame.at(output) + point * channels, channels);
    }
  }

  const GridSample* op;
  View image;
  Address grid;
  Address output;
  int64_t points_per_sample;
};

bool lower_grid_sample(Planner& p, const GridSample& op) {
  if (!p.is_float(p.input(0)) || !p.is_float(p.input(1)) || p.fact(p.input(0)).rank() != 4 ||
      op.mode == GridSample::Mode::kCubic || op.padding == GridSample::Padding::kReflection) {
    return false;
  }
  const View image = p.in_rows(p.view(p.input(0)), channels_last(4));
  const View grid = p.arranged(p.view(p.input(1)), row_major(4));
  const View out = p.allocate(DType::kF32, p.shape(p.output()), channels_last(4));
  const int64_t points = grid.size() / 2;
  const GridSampler sampler{&op, image, grid.address(), out.address(), points / grid.shape[0]};
  const int64_t tasks = p.tasks(points, 50.0 * static_cast<double>(points) + 0.3 * static_cast<double>(out.size()));
  p.emit("grid-sample", {image.buffer, grid.buffer, out.buffer}, [=](const Frame& frame) {
    frame.pool.run(tasks, [&](int64_t task, int) { sampler.run(frame, Share(points, tasks, task)); });
  });
  p.define(p.output(), out);
  return true;
}

}  // namespace

Lowering find_sampling(const Node& node, Weights& /*weights*/) {
  return first_of({lowering_for(node, lower_resize), lowering_for(node, lower_grid_sample)});
}

}  // namespace strop::cpu
