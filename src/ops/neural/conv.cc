#include <algorithm>

#include "ops/math/facts.h"
#include "ops/math/wide.h"
#include "ops/neural/taps.h"
#include "ops/window.h"

namespace strop {
namespace {

using AutoPad = WindowAttributes::AutoPad;

/// Checks what both kinds of convolution ask of their operands, given the channels that the weights read and write.
void check_channels(const Fact& x, const Fact& weights, const Fact* bias, int64_t groups, const Dim& read,
                    const Dim& written) {
  if (!may_equal(x.dim(1), read)) {
    fail("the input has {} channels, but weights {} in {} group(s) need {}", to_string(x.dim(1)),
         to_string(weights.dims()), groups, to_string(read));
  }
  if (!may_equal(floor_mod(weights.dim(0), groups), 0)) {
    fail("weights {} do not divide into {} groups", to_string(weights.dims()), groups);
  }
  if (bias != nullptr && bias->shape) require_shape(*bias, {written}, "the bias");
}

void check_ranks(const Fact& x, const Fact& weights) {
  require_min_rank(x, 3, "the input");
  require_rank(weights, x.rank(), "the weights");
}

Ints kernel_of(const Shape& weights) { return {weights.begin() + 2, weights.end()}; }

/// The sizes of one group of a convolution.
struct GroupSizes {
  GroupSizes(const Call& call, int64_t groups)
      : inputs(call.in[0].dim(1) / groups),
        outputs(call.out[0].dim(1) / groups),
        input_area(element_count(spatial(call.in[0].shape()))),
        output_area(element_count(spatial(call.out[0].shape()))),
        taps(element_count(spatial(call.in[1].shape()))) {}

  int64_t inputs;
  int64_t outputs;
  int64_t input_area;
  int64_t output_area;
  int64_t taps;
};

void convolve(const Call& call, const Window& window, int64_t groups, std::vector<double>& sums) {
  const GroupSizes n(call, groups);
  const std::vector<double> x = call.in[0].to_doubles();
  const std::vector<double> weights = call.in[1].to_doubles();
  std::vector<double> columns = buffer<double>(checked_mul(n.inputs, n.output_area));
  const int64_t stride = window.strides.back();
  const int64_t images = call.in[0].dim(0) * groups;
  CancelPoller poller;
  Ints index(window.kernel.size());
  for (int64_t tap = 0; tap < n.taps; ++tap, next_index(index, window.kernel)) {
    const std::vector<TapRun> runs = tap_runs(window, index, window.output, spatial(call.in[0].shape()));
    if (runs.empty()) continue;
    std::ranges::fill(columns, 0);
    for (int64_t image = 0; image < images; ++image) {
      for (int64_t channel = 0; channel < n.inputs; ++channel) {
        const double* pixels = &x[(image * n.inputs + channel) * n.input_area];
        double* row = &columns[channel * n.output_area];
        for (const TapRun& run : runs) {
          for (int64_t i = 0; i < run.count; ++i) row[run.position + i] = pixels[run.pixel + i * stride];
        }
      }
      const double* filter = &weights[image % groups * n.outputs * n.inputs * n.taps + tap];
      multiply_add<double>({filter, n.inputs * n.taps, n.taps}, columns.data(),
                           &sums[image * n.outputs * n.output_area], n.outputs, n.inputs, n.output_area, poller);
    }
  }
}

void convolve_transposed(const Call& call, const Window& window, int64_t groups, std::vector<double>& sums) {
  const GroupSizes n(call, groups);
  const std::vector<double> x = call.in[0].to_doubles();
  const std::vector<double> weights = call.in[1].to_doubles();
  std::vector<double> row = buffer<double>(n.input_area);
  const int64_t images = call.in[0].dim(0) * groups;
  CancelPoller poller;
  Ints index(window.kernel.size());
  for (int64_t tap = 0; tap < n.taps; ++tap, next_index(index, window.kernel)) {
    const std::vector<TapRun> runs = tap_runs(window, index, spatial(call.in[0].shape()), window.output);
    if (runs.empty()) continue;
    for (int64_t image = 0; image < images; ++image) {
      for (int64_t channel = 0; channel < n.outputs; ++channel) {
        const double* filter = &weights[(image % groups * n.inputs * n.outputs + channel) * n.taps + tap];
        std::ranges::fill(row, 0);
        multiply_add<double>({filter, 0, n.outputs * n.taps}, &x[image * n.inputs * n.input_area], row.data(), 1,
                             n.inputs, n.input_area, poller);
        scatter_runs(runs, window.strides.back(), row.data(), &sums[(image * n.outputs + channel) * n.output_area]);
      }
    }
  }
}

/// The sizes of a transposed convolution's output before any padding is cut off.
Dims uncropped_dims(const ConvTranspose& conv, std::span<const Dim> input, const Ints& kernel) {
  const Ints spans = window_spans(conv.attributes, kernel, input.size());
  check_window_list(conv.output_padding, input.size(), 0, "output_padding");
  Dims dims;
  for (size_t i = 0; i < input.size(); ++i) {
    dims.push_back((input[i] - 1) * entry_or(conv.attributes.strides, i, 1) + spans[i] +
                   entry_or(conv.output_padding, i, 0));
  }
  return dims;
}

Dims cropped_dims(const ConvTranspose& conv, std::span<const Dim> input, const Ints& kernel) {
  const size_t rank = input.size();
  Dims dims = uncropped_dims(conv, input, kernel);
  if (!conv.output_shape.empty()) {
    // Some files list the batch and the channels too.
    const Ints sizes = conv.output_shape.size() == rank + 2 ? kernel_of(conv.output_shape) : conv.output_shape;
    check_window_list(sizes, rank, 0, "output_shape");
    return to_dims(sizes);
  }
  const WindowAttributes& a = conv.attributes;
  for (size_t i = 0; i < rank; ++i) {
    dims[i] = a.auto_pad >= AutoPad::kSameUpper ? input[i] * entry_or(a.strides, i, 1)
                                                : dims[i] - entry_or(a.pads, i, 0) - entry_or(a.pads, rank + i, 0);
    if (dims[i].upper_bound() < 0) fail("the padding {} is larger than the output", to_string(a.pads));
  }
  return dims;
}

}  // namespace

int64_t read_group_count(const Node& node, std::string_view name) {
  const int64_t groups = node.attributes.integer(name, 1);
  if (groups < 1) fail("'{}' must be positive, but is {}", name, groups);
  return groups;
}

std::vector<double> bias_over(const Shape& output, const Tensor* bias) {
  if (bias == nullptr) return buffer<double>(element_count(output));
  Shape channels(output.size() - 1, 1);
  channels[0] = output[1];
  return bias->reshaped(channels).broadcast_to(output).to_doubles();
}

double filter_size(const Fact& weights) {
  return static_cast<double>(product(std::span(weights.dims()).subspan(1)).value());
}

Dims conv_dims(const WindowAttributes& attributes, int64_t groups, const Fact& x, const Fact& weights,
               const Fact* bias) {
  check_ranks(x, weights);
  check_channels(x, weights, bias, groups, weights.dim(1) * groups, weights.dim(0));
  if (!all_constant(spatial(weights.dims()))) return image_dims(x.dim(0), weights.dim(0), unknown_dims(x.rank() - 2));
  const Dims sizes = attributes.output_dims(spatial(x.dims()), to_shape(spatial(weights.dims())));
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] == 0 && x.dims()[i + 2] != 0) {
      fail("the input {} is too small for the weights {}", to_string(x.dims()), to_string(weights.dims()));
    }
  }
  return image_dims(x.dim(0), weights.dim(0), sizes);
}

Conv::Conv(const Node& node) : attributes(node), groups(read_group_count(node, "group")) {}

void Conv::infer(Facts in, std::span<Fact> out) const {
  require_at_most_inputs(in, 3);
  out[0].dtype = common_float_dtype(in);
  if (in[1].shape) out[0].shape = unknown_dims(in[1].rank());
  out[0].shape = conv_dims(attributes, groups, in[0], in[1], in.has(2) ? &in[2] : nullptr);
}

Window Conv::window(const Shape& x, const Shape& weights) const {
  return attributes.resolve(spatial(x), kernel_of(weights));
}

void Conv::reference(const Call& call) const {
  std::vector<double> sums = bias_over(call.out[0].shape(), call.in.has(2) ? &call.in[2] : nullptr);
  if (call.in[0].size() != 0) convolve(call, window(call.in[0].shape(), call.in[1].shape()), groups, sums);
  call.out[0].assign(sums);
}

Cost Conv::cost(Facts in, std::span<const Fact> out) const {
  return with_multiply_adds(Operator::cost(in, out), element_total(out[0]) * filter_size(in[1]));
}

ConvTranspose::ConvTranspose(const Node& node)
    : attributes(node),
      groups(read_group_count(node, "group")),
      output_padding(node.attributes.integers("output_padding")),
      output_shape(node.attributes.integers("output_shape")) {}

void ConvTranspose::infer(Facts in, std::span<Fact> out) const {
  require_at_most_inputs(in, 3);
  out[0].dtype = common_float_dtype(in);
  const Fact& x = in[0];
  const Fact& weights = in[1];
  if (weights.shape) out[0].shape = unknown_dims(weights.rank());
  check_ranks(x, weights);
  const Dim channels = weights.dim(1) * groups;
  check_channels(x, weights, in.has(2) ? &in[2] : nullptr, groups, weights.dim(0), channels);
  out[0].shape =
      image_dims(x.dim(0), channels, cropped_dims(*this, spatial(x.dims()), to_shape(spatial(weights.dims()))));
}

Window ConvTranspose::window(const Shape& x, const Shape& weights) const {
  const Dims input = to_dims(spatial(x));
  Window result{.kernel = kernel_of(weights)};
  result.output = to_shape(cropped_dims(*this, input, result.kernel));
  const Shape uncropped = to_shape(uncropped_dims(*this, input, result.kernel));
  const bool automatic = !output_shape.empty() || attributes.auto_pad >= AutoPad::kSameUpper;
  for (size_t i = 0; i < input.size(); ++i) {
    const int64_t total = std::max<int64_t>(uncropped[i] - result.output[i], 0);
    const int64_t half = attributes.auto_pad == AutoPad::kSameUpper ? total / 2 : total - total / 2;
    result.strides.push_back(entry_or(attributes.strides, i, 1));
    result.dilations.push_back(entry_or(attributes.dilations, i, 1));
    result.pads_begin.push_back(automatic ? half : entry_or(attributes.pads, i, 0));
    result.pads_end.push_back(total - result.pads_begin.back());
  }
  return result;
}

void ConvTranspose::reference(const Call& call) const {
  std::vector<double> sums = bias_over(call.out[0].shape(), call.in.has(2) ? &call.in[2] : nullptr);
  if (call.in[0].size() != 0) convolve_transposed(call, window(call.in[0].shape(), call.in[1].shape()), groups, sums);
  call.out[0].assign(sums);
}

Cost ConvTranspose::cost(Facts in, std::span<const Fact> out) const {
  return with_multiply_adds(Operator::cost(in, out), element_total(in[0]) * filter_size(in[1]));
}

}  // namespace strop
