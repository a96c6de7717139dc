#include "ops/normalization.h"

#include <algorithm>
#include <cmath>

#include "ops/math/facts.h"
#include "ops/math/wide.h"

namespace strop {
namespace {

struct Moments {
  double mean = 0;
  double variance = 0;

  double inverse_deviation(double epsilon) const { return 1 / std::sqrt(variance + epsilon); }
};

/// Unless `centred`, the mean is taken to be zero.
Moments moments_of(std::span<const double> values, bool centred = true) {
  const auto count = static_cast<double>(values.size());
  Moments moments;
  if (centred) {
    for (double value : values) moments.mean += value;
    moments.mean /= count;
  }
  for (double value : values) moments.variance += (value - moments.mean) * (value - moments.mean);
  moments.variance /= count;
  return moments;
}

void standardise(std::span<double> values, double mean, double factor, double bias) {
  for (double& value : values) value = (value - mean) * factor + bias;
}

/// The moments of each channel over the whole batch. `lines` runs along the channels.
std::vector<Moments> batch_moments(const Tensor& x, const Lines& lines) {
  const Tensor by_channel = x.reshaped({lines.outer, lines.length, lines.inner}).transposed(Ints{1, 0, 2});
  std::vector<Moments> moments = buffer<Moments>(lines.length);
  for_each_line<double>(by_channel, Lines(by_channel.shape(), 1, 3),
                        [&](int64_t channel, std::span<double> values) { moments[channel] = moments_of(values); });
  return moments;
}

}  // namespace

LayerNorm::LayerNorm(const Node& node, bool is_centred)
    : centred(is_centred),
      axis(node.attributes.integer("axis", -1)),
      epsilon(node.attributes.number("epsilon", 1e-5F)),
      statistics_dtype(dtype_from_onnx(node.attributes.integer("stash_type", 1))) {
  if (!is_float(statistics_dtype)) fail("'stash_type' must be a float type, but is {}", name_of(statistics_dtype));
}

void LayerNorm::infer(Facts in, std::span<Fact> out) const {
  require_at_most_inputs(in, 3);
  if (out.size() > (centred ? 3 : 2)) fail("it has too many outputs");
  require_float(in[0]);
  // RMSNormalization's result has the type of its scale, which may differ from that of `x`.
  out[0].dtype = common_float_dtype(in, centred ? 0 : 1);
  for (Fact& statistic : out.subspan(1)) statistic.dtype = statistics_dtype;
  Dims dims = in[0].dims();
  const size_t first = resolve_axis(axis, dims.size());
  out[0].shape = dims;
  std::fill(dims.begin() + static_cast<ptrdiff_t>(first), dims.end(), Dim(1));
  for (Fact& statistic : out.subspan(1)) statistic.shape = dims;
  require_broadcasts_to(in[1], in[0].dims(), "the scale");
  if (in.has(2)) require_broadcasts_to(in[2], in[0].dims(), "the bias");
}

void LayerNorm::reference(const Call& call) const {
  const Tensor& x = call.in[0];
  if (x.size() == 0) {
    for (Tensor& statistic : call.out.subspan(1)) statistic.assign(std::vector<double>(statistic.size(), NAN));
    return;
  }
  const Lines lines(x.shape(), resolve_axis(axis, x.rank()), x.rank());
  const Tensor bias_tensor = call.in.has(2) ? call.in[2] : Tensor::scalar(DType::kF32, 0);
  BroadcastReader scales(call.in[1], x.shape());
  BroadcastReader biases(bias_tensor, x.shape());
  std::vector<double> scale = buffer<double>(lines.length);
  std::vector<double> bias = buffer<double>(lines.length);
  for_each_line<double>(x, lines, [&](int64_t row, std::span<double> values) {
    const Moments moments = moments_of(values, centred);
    const double statistics[] = {moments.mean, moments.inverse_deviation(epsilon)};
    scales.read<double>(scale);
    biases.read<double>(bias);
    for (size_t i = 0; i < values.size(); ++i)
      values[i] = (values[i] - moments.mean) * statistics[1] * scale[i] + bias[i];
    store(values, call.out[0], row * lines.length);
    for (size_t i = 1; i < call.out.size(); ++i)
      store(std::span(&statistics[centred ? i - 1 : i], 1), call.out[i], row);
  });
}

GroupNorm::GroupNorm(const Node& node)
    : groups(0), epsilon(node.attributes.number("epsilon", 1e-5F)), affine_by_group(false) {
  if (node.op_type != "GroupNormalization") return;
  groups = node.attributes.get<int64_t>("num_groups");
  affine_by_group = node.version < 21;
  if (groups < 1) fail("'num_groups' must be positive, but is {}", groups);
}

void GroupNorm::infer(Facts in, std::span<Fact> out) const {
  require_at_most_inputs(in, 3);
  out[0].dtype = common_float_dtype(in);
  require_min_rank(in[0], 2, "the input");
  out[0].shape = in[0].dims();
  const Dim& channels = in[0].dim(1);
  if (groups != 0 && !may_equal(floor_mod(channels, groups), 0)) {
    fail("{} channels do not divide into {} groups", to_string(channels), groups);
  }
  const Dims affine = {affine_by_group ? Dim(groups) : channels};
  require_shape(in[1], affine, "the scale");
  require_shape(in[2], affine, "the bias");
}

void GroupNorm::reference(const Call& call) const {
  const Tensor& x = call.in[0];
  const int64_t count = groups == 0 ? x.dim(1) : groups;
  const std::vector<double> scale = call.in[1].to_doubles();
  const std::vector<double> bias = call.in[2].to_doubles();
  const int64_t parts = std::ssize(scale) / count;
  const Lines lines({x.dim(0) * count, x.size() / x.dim(0) / count}, 1);
  const int64_t part_size = lines.length / parts;
  for_each_line<double>(x, lines, [&](int64_t line, std::span<double> values) {
    const Moments moments = moments_of(values);
    for (int64_t part = 0; part < parts; ++part) {
      const int64_t i = line % count * parts + part;
      standardise(values.subspan(part * part_size, part_size), moments.mean,
                  moments.inverse_deviation(epsilon) * scale[i], bias[i]);
    }
    store(values, call.out[0], line * lines.length);
  });
}

BatchNorm::BatchNorm(const Node& node)
    : epsilon(node.attributes.number("epsilon", 1e-5F)),
      momentum(node.attributes.number("momentum", 0.9F)),
      training(node.attributes.flag("training_mode")),
      by_element_(node.version < 9 && !node.attributes.flag("spatial", true)) {
  // Before opset 14, asking for the statistics is what turns training on.
  if (node.version < 14) {
    for (size_t i = 1; i < node.outputs().size(); ++i) training = training || node.output(i) != nullptr;
  }
}

void BatchNorm::infer(Facts in, std::span<Fact> out) const {
  require_at_most_inputs(in, 5);
  if (out.size() > 5) fail("it has too many outputs");
  for (size_t i = 0; i < 5; ++i) require_float(in[i]);
  const Fact& x = in[0];
  out[0].dtype = x.dtype;
  for (Fact& statistic : out.subspan(1)) statistic.dtype = in[3].dtype;
  require_min_rank(x, 1, "the input");
  out[0].shape = x.dims();
  Dims channels = {x.rank() > 1 ? x.dim(1) : Dim(1)};
  if (by_element_ && in[1].rank() > 1) channels.assign(x.dims().begin() + 1, x.dims().end());
  for (Fact& statistic : out.subspan(1)) statistic.shape = channels;
  require_shape(in[1], channels, "the scale");
  require_shape(in[2], channels, "the bias");
  require_shape(in[3], channels, "the mean");
  require_shape(in[4], channels, "the variance");
}

void BatchNorm::reference(const Call& call) const {
  const Tensor& x = call.in[0];
  const Lines channels(x.shape(), 1, std::min(x.rank(), 1 + call.in[1].rank()));
  const std::vector<double> scale = call.in[1].to_doubles();
  const std::vector<double> bias = call.in[2].to_doubles();
  const std::vector<double> mean = call.in[3].to_doubles();
  const std::vector<double> variance = call.in[4].to_doubles();
  std::vector<Moments> moments = training ? batch_moments(x, channels) : buffer<Moments>(channels.length);
  for (int64_t c = 0; c < channels.length; ++c) {
    if (!training) moments[c] = {mean[c], variance[c]};
    const double statistics[] = {std::lerp(moments[c].mean, mean[c], momentum),
                                 std::lerp(moments[c].variance, variance[c], momentum), moments[c].mean,
                                 moments[c].variance};
    for (size_t i = 1; i < call.out.size(); ++i) store(std::span(&statistics[i - 1], 1), call.out[i], c);
  }
  if (x.size() == 0) return;
  const Lines planes({channels.outer * channels.length, channels.inner}, 1);
  for_each_line<double>(x, planes, [&](int64_t plane, std::span<double> values) {
    const int64_t c = plane % channels.length;
    standardise(values, moments[c].mean, moments[c].inverse_deviation(epsilon) * scale[c], bias[c]);
    store(values, call.out[0], plane * planes.length);
  });
}

}  // namespace strop
