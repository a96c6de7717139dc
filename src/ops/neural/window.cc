#include "ops/window.h"

#include <algorithm>
#include <utility>

#include "base/memory.h"
#include "ops/neural/taps.h"

namespace strop {

void check_window_list(const Ints& list, size_t count, int64_t least, std::string_view name) {
  if (!list.empty() && list.size() != count) fail("'{}' needs {} values, but has {}", name, count, list.size());
  for (int64_t value : list) {
    if (value < least || value > kMaxWindowSize) {
      fail("the values of '{}' must be from {} to {}, but one is {}", name, least, kMaxWindowSize, value);
    }
  }
}

Ints window_spans(const WindowAttributes& attributes, const Ints& kernel_shape, size_t rank) {
  if (rank == 0 || kernel_shape.size() != rank) {
    fail("the kernel is {}, but the input has {} spatial axes", to_string(kernel_shape), rank);
  }
  if (!attributes.kernel.empty() && attributes.kernel != kernel_shape) {
    fail("'kernel_shape' is {}, but the weights have {}", to_string(attributes.kernel), to_string(kernel_shape));
  }
  check_window_list(kernel_shape, rank, 1, "kernel_shape");
  check_window_list(attributes.strides, rank, 1, "strides");
  check_window_list(attributes.dilations, rank, 1, "dilations");
  check_window_list(attributes.pads, 2 * rank, 0, "pads");
  element_count(kernel_shape);  // Fails on overflow.
  Ints spans(rank);
  for (size_t i = 0; i < rank; ++i) {
    spans[i] = (kernel_shape[i] - 1) * entry_or(attributes.dilations, i, 1) + 1;
    if (spans[i] > kMaxWindowSize) fail("the dilated kernel spans {}, over the limit of {}", spans[i], kMaxWindowSize);
  }
  return spans;
}

Dims image_dims(const Dim& batch, const Dim& channels, const Dims& sizes) {
  Dims dims = {batch, channels};
  dims.insert(dims.end(), sizes.begin(), sizes.end());
  return dims;
}

WindowAttributes::WindowAttributes(const Node& node)
    : kernel(node.attributes.integers("kernel_shape")),
      strides(node.attributes.integers("strides")),
      dilations(node.attributes.integers("dilations")),
      pads(node.attributes.integers("pads")),
      auto_pad(AutoPad::kNotSet),
      ceil_mode(node.op_type.ends_with("Pool") && node.attributes.flag("ceil_mode")) {
  // Some exporters write an empty text for the default.
  if (!node.attributes.text("auto_pad", "").empty()) {
    auto_pad =
        static_cast<AutoPad>(node.attributes.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}));
  }
  if (auto_pad != AutoPad::kNotSet) pads.clear();
}

Dims WindowAttributes::output_dims(std::span<const Dim> input, const Ints& kernel_shape) const {
  const size_t rank = input.size();
  const Ints spans = window_spans(*this, kernel_shape, rank);
  Dims output;
  for (size_t i = 0; i < rank; ++i) {
    const int64_t stride = entry_or(strides, i, 1);
    // How far past the input's end the last window may start.
    int64_t overhang = entry_or(pads, rank + i, 0) - spans[i];
    if (ceil_mode) overhang = std::min<int64_t>(overhang + stride - 1, -1);
    if (auto_pad >= AutoPad::kSameUpper) overhang = -1;
    output.push_back(floor_div(input[i] + (entry_or(pads, i, 0) + overhang + stride), stride));
    if (output.back().upper_bound() < 0) {
      fail("the kernel spans {} on spatial axis {}, but the input has only {}", spans[i], i, to_string(input[i]));
    }
  }
  return output;
}

Window WindowAttributes::resolve(std::span<const int64_t> input, const Ints& kernel_shape) const {
  const size_t rank = input.size();
  Window window{.kernel = kernel_shape, .output = to_shape(output_dims(to_dims(input), kernel_shape))};
  const Ints spans = window_spans(*this, kernel_shape, rank);
  for (size_t i = 0; i < rank; ++i) {
    const int64_t stride = entry_or(strides, i, 1);
    int64_t begin = entry_or(pads, i, 0);
    int64_t end = entry_or(pads, rank + i, 0);
    if (auto_pad >= AutoPad::kSameUpper) {
      const int64_t total = std::max<int64_t>((window.output[i] - 1) * stride - input[i] + spans[i], 0);
      begin = auto_pad == AutoPad::kSameUpper ? total / 2 : total - total / 2;
      end = total - begin;
    }
    window.strides.push_back(stride);
    window.dilations.push_back(entry_or(dilations, i, 1));
    window.pads_begin.push_back(begin);
    window.pads_end.push_back(end);
  }
  return window;
}

StepRange::StepRange(int64_t start, int64_t step, int64_t count, int64_t size)
    : first(start < 0 ? ceil_div(-start, step) : 0),
      length(start < size ? std::max<int64_t>(std::min(count, ceil_div(size - start, step)) - first, 0) : 0) {}

std::vector<TapRun> tap_runs(const Window& window, const Ints& tap, std::span<const int64_t> positions,
                             std::span<const int64_t> image) {
  const Ints position_strides = dense_strides(positions);
  Ints pixel_strides = dense_strides(image);
  TapRun first{};
  Shape extent;
  for (size_t i = 0; i < tap.size(); ++i) {
    const int64_t start = tap[i] * window.dilations[i] - window.pads_begin[i];
    const StepRange range(start, window.strides[i], positions[i], image[i]);
    if (range.length == 0) return {};
    first.position += range.first * position_strides[i];
    first.pixel += (start + range.first * window.strides[i]) * pixel_strides[i];
    pixel_strides[i] *= range.length > 1 ? window.strides[i] : 0;
    extent.push_back(range.length);
  }
  first.count = std::exchange(extent.back(), 1);
  check_memory(element_count(extent), sizeof(TapRun));
  std::vector<TapRun> runs;
  Ints index(extent.size());
  do {
    runs.push_back({first.position + offset_of(index, position_strides), first.pixel + offset_of(index, pixel_strides),
                    first.count});
  } while (next_index(index, extent));
  return runs;
}

void scatter_runs(const std::vector<TapRun>& runs, int64_t stride, const double* by_position, double* pixels) {
  for (const TapRun& run : runs) {
    for (int64_t i = 0; i < run.count; ++i) pixels[run.pixel + i * stride] += by_position[run.position + i];
  }
}

}  // namespace strop
