#include <algorithm>

#include "backends/cpu/lower/convolution.h"

namespace strop::cpu {

void lower_depthwise(Planner& p, const Convolution& conv, const View& weights) {
  const View& x = conv.x;
  const Window& window = conv.window;
  const View taps = p.arranged(weights, with_innermost(row_major(weights.rank()), {0}));
  // With one spatial axis, the image has one row.
  const bool is_2d = x.rank() == 4;
  const auto vertical = [&](const Ints& list, int64_t otherwise) { return is_2d ? list[0] : otherwise; };
  const int64_t height = is_2d ? x.shape[2] : 1;
  const int64_t kernel_height = vertical(window.kernel, 1);
  const int64_t stride = vertical(window.strides, 1);
  const int64_t dilation = vertical(window.dilations, 1);
  const int64_t pad = vertical(window.pads_begin, 0);
  const int64_t output_height = vertical(window.output, 1);
  const int64_t input_row_stride = is_2d ? x.strides[2] : 0;
  const int64_t sample_stride = x.strides[0];

  const DepthwiseRow prototype{.input_row_step = input_row_stride * dilation,
                               .input_pixel_stride = x.strides.back(),
                               .input_width = x.shape.back(),
                               .kernel_width = window.kernel.back(),
                               .stride = window.strides.back(),
                               .dilation = window.dilations.back(),
                               .pad = window.pads_begin.back(),
                               .output_width = window.output.back(),
                               .channels = conv.outputs};
  const int64_t rows = x.shape[0] * output_height;
  const int64_t tasks = p.tasks(
      rows, static_cast<double>(rows * prototype.output_width) * static_cast<double>(taps.size()) / p.kernels().lanes);

  p.defer(channels_last(x.rank()), "depthwise", conv.bias, {x.buffer, taps.buffer},
          [=, input = x.address(), kernel = taps.address()](const Destination& to) -> StepFunction {
            return [=](const Frame& frame) {
              frame.pool.run(tasks, [&](int64_t task, int) {
                const Share share(rows, tasks, task);
                DepthwiseRow row = prototype;
                row.output_pixel_stride = to.row_stride;
                for (int64_t r = share.begin; r < share.end; ++r) {
                  const int64_t top = r % output_height * stride - pad;
                  const int64_t first = std::min(top < 0 ? ceil_div(-top, dilation) : 0, kernel_height);
                  const int64_t end = top < height ? std::min(ceil_div(height - top, dilation), kernel_height) : 0;
                  row.kernel_rows = std::max<int64_t>(end - first, 0);
                  row.input = frame.at(input) + r / output_height * sample_stride +
                              (end > first ? top + first * dilation : 0) * input_row_stride;
                  row.weights = frame.at(kernel) + first * row.kernel_width * row.channels;
                  row.output = to.output_at(frame, r * row.output_width);
                  row.epilogue = to.epilogue_at(frame, r * row.output_width);
                  frame.kernels.depthwise(row);
                }
              });
            };
          });
}

}  // namespace strop::cpu
