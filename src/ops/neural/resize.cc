#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "ops/math/facts.h"
#include "ops/neural/interpolation.h"
#include "ops/sampling.h"

namespace strop {
namespace {

enum class Mode { kNearest, kLinear, kCubic };
enum class Coordinates { kHalfPixel, kSymmetric, kPytorch, kAlignCorners, kAsymmetric, kPixelCentres, kCrop };
/// The last is what Upsample and opset 10 do: down when enlarging, and up when shrinking.
enum class Rounding { kHalfDown, kHalfUp, kFloor, kCeil, kByScale };
enum class Aspect { kStretch, kNotLarger, kNotSmaller };

constexpr double kMaxSize = 0x1p52;

/// How one axis changes.
struct Axis {
  Dim input;
  Dim output;
  /// Meaningful only where the sizes are constants.
  double scale = 1;
  double crop_start = 0;
  double crop_end = 1;
};

Dim scaled_size(const Dim& size, double scale) {
  if (!(scale > 0 && scale < kMaxSize)) fail("a scale must be positive and finite, but one is {}", scale);
  // A short binary fraction scales exactly, so the size can stay an expression.
  constexpr int64_t kDenominator = 256;
  if (const double numerator = scale * kDenominator; numerator == std::floor(numerator)) {
    const int64_t common = std::gcd(static_cast<int64_t>(numerator), kDenominator);
    return floor_div(size * (static_cast<int64_t>(numerator) / common), kDenominator / common);
  }
  if (!size.is_constant()) return Dim::unknown();
  // In single precision, so that 10 scaled by 0.7 is 7.
  const float result = static_cast<float>(size.value()) * static_cast<float>(scale);
  if (result > kMaxSize) fail("a scale of {} makes the output too large", scale);
  return static_cast<int64_t>(result);
}

/// Where output position `x` lies in the input.
template <typename T>
T source_coordinate(Coordinates coordinates, const Axis& axis, T x) {
  const auto input = static_cast<T>(axis.input.value());
  const auto output = static_cast<T>(axis.output.value());
  const auto scale = static_cast<T>(axis.scale);
  const auto start = static_cast<T>(axis.crop_start);
  const auto end = static_cast<T>(axis.crop_end);
  constexpr T kHalf = 0.5;
  switch (coordinates) {
    case Coordinates::kHalfPixel:
      return (x + kHalf) / scale - kHalf;
    case Coordinates::kSymmetric:
      return input / 2 * (1 - output / (scale * input)) + (x + kHalf) / scale - kHalf;
    case Coordinates::kPytorch:
      return output > 1 ? (x + kHalf) / scale - kHalf : 0;
    case Coordinates::kAlignCorners:
      return output > 1 ? x * (input - 1) / (output - 1) : 0;
    case Coordinates::kAsymmetric:
      return x / scale;
    case Coordinates::kPixelCentres:
      return (x + kHalf) / scale;
    default:
      return output > 1 ? start * (input - 1) + x * (end - start) * (input - 1) / (output - 1)
                        : kHalf * (start + end) * (input - 1);
  }
}

double round_to_pixel(Rounding rounding, double x, double scale) {
  switch (rounding) {
    case Rounding::kHalfDown:
      return std::ceil(x - 0.5);
    case Rounding::kHalfUp:
      return std::floor(x + 0.5);
    case Rounding::kFloor:
      return std::floor(x);
    case Rounding::kCeil:
      return std::ceil(x);
    default:
      return scale < 1 ? std::ceil(x) : std::floor(x);
  }
}

bool is_identity(const Resize::AxisTaps& taps, int64_t input) {
  if (taps.width != 1 || std::ssize(taps.indices) != input || !taps.outside.empty()) return false;
  for (int64_t i = 0; i < input; ++i) {
    if (taps.indices[i] != i) return false;
  }
  return true;
}

Tensor with_axis_size(const Tensor& x, size_t axis, int64_t size) {
  Shape shape = x.shape();
  shape[axis] = size;
  return {x.dtype(), shape};
}

Tensor pick_along(const Tensor& x, size_t axis, const Ints& indices) {
  Tensor y = with_axis_size(x, axis, std::ssize(indices));
  const Lines lines(x.shape(), axis, axis + 1);
  const size_t bytes = lines.inner * size_of(x.dtype());
  std::byte* to = y.mutable_bytes();
  for (int64_t outer = 0; outer < lines.outer; ++outer) {
    const std::byte* from = x.bytes() + outer * lines.length * bytes;
    for (int64_t index : indices) to = std::copy_n(from + index * bytes, bytes, to);
  }
  return y;
}

/// `x` is of doubles.
Tensor blend_along(const Tensor& x, size_t axis, const Resize::AxisTaps& taps) {
  Tensor y = with_axis_size(x, axis, std::ssize(taps.indices) / taps.width);
  const Lines lines(x.shape(), axis, axis + 1);
  double* to = y.mutable_data<double>().data();
  std::fill_n(to, y.size(), 0);
  CancelPoller poller;
  for (int64_t outer = 0; outer < lines.outer; ++outer) {
    const double* slab = x.data<double>().data() + outer * lines.length * lines.inner;
    for (size_t first = 0; first < taps.indices.size(); first += taps.width, to += lines.inner) {
      for (size_t t = first; t < first + taps.width; ++t) {
        if (taps.weights[t] == 0) continue;
        const double* from = slab + taps.indices[t] * lines.inner;
        for (int64_t i = 0; i < lines.inner; ++i) to[i] += taps.weights[t] * from[i];
      }
      poller.advance(taps.width * lines.inner);
    }
  }
  return y;
}

void fill_outside(Tensor& y, size_t axis, const Ints& outside, double value) {
  if (outside.empty()) return;
  const Lines lines(y.shape(), axis, axis + 1);
  const std::vector<double> row(lines.inner, value);
  for (int64_t outer = 0; outer < lines.outer; ++outer) {
    for (int64_t position : outside) store(std::span(row), y, (outer * lines.length + position) * lines.inner);
  }
}

}  // namespace

struct Resize::Settings {
  explicit Settings(const Node& node);

  std::vector<Axis> plan(Facts in) const;
  AxisTaps taps(const Axis& axis) const;

  Mode mode;
  Coordinates coordinates = Coordinates::kAsymmetric;
  Rounding rounding = Rounding::kByScale;
  Aspect aspect = Aspect::kStretch;
  bool antialias = false;
  bool exclude_outside = false;
  double cubic_coefficient = -0.75;
  Ints axes;
  /// Upsample's attribute, before opset 9.
  std::vector<float> scales;
  size_t scales_input = 1;

 private:
  std::vector<size_t> listed_axes(size_t rank) const;
  void apply_sizes(const Dims& sizes, const std::vector<size_t>& listed, std::vector<Axis>& plan) const;
  void blend_weights(double x, double stretch, int64_t input, std::span<int64_t> indices,
                     std::span<double> weights) const;
};

Resize::Settings::Settings(const Node& node) {
  const Attributes& a = node.attributes;
  mode = a.text("mode", "") == "bilinear" ? Mode::kLinear
                                          : static_cast<Mode>(a.choice("mode", {"nearest", "linear", "cubic"}));
  if (node.op_type == "Upsample" || node.version < 11) {
    scales = a.numbers("scales");
    return;
  }
  scales_input = 2;
  coordinates = static_cast<Coordinates>(a.choice(
      "coordinate_transformation_mode", {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                         "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}));
  rounding =
      static_cast<Rounding>(a.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}));
  aspect = static_cast<Aspect>(a.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"}));
  antialias = a.flag("antialias");
  exclude_outside = a.flag("exclude_outside");
  cubic_coefficient = a.number("cubic_coeff_a", -0.75F);
  axes = a.integers("axes");
}

std::vector<size_t> Resize::Settings::listed_axes(size_t rank) const {
  std::vector<size_t> listed(axes.empty() ? rank : 0);
  std::iota(listed.begin(), listed.end(), 0);
  for (int64_t axis : axes) {
    const size_t index = resolve_axis(axis, rank);
    if (std::ranges::count(listed, index) != 0) fail("'axes' lists axis {} twice", index);
    listed.push_back(index);
  }
  return listed;
}

void Resize::Settings::apply_sizes(const Dims& sizes, const std::vector<size_t>& listed,
                                   std::vector<Axis>& plan) const {
  double common = aspect == Aspect::kNotLarger ? kMaxSize : 0;
  bool known = true;
  for (size_t i = 0; i < listed.size(); ++i) {
    Axis& axis = plan[listed[i]];
    axis.output = as_size(sizes[i]);
    known = known && axis.input.is_constant() && axis.output.is_constant();
    if (!known || axis.input == 0) continue;
    axis.scale = static_cast<double>(axis.output.value()) / static_cast<double>(axis.input.value());
    common = aspect == Aspect::kNotLarger ? std::min(common, axis.scale) : std::max(common, axis.scale);
  }
  if (aspect == Aspect::kStretch) return;
  for (size_t index : listed) {
    Axis& axis = plan[index];
    axis.scale = common;
    axis.output =
        known ? Dim(static_cast<int64_t>(tame_coordinate(common * axis.input.value() + 0.5))) : Dim::unknown();
  }
}

std::vector<Axis> Resize::Settings::plan(Facts in) const {
  std::vector<Axis> result;
  for (const Dim& size : in[0].dims()) result.push_back({size, size});
  const std::vector<size_t> listed = listed_axes(result.size());
  const Dims one_each = {std::ssize(listed)};
  const auto given = [&](size_t i) { return in.has(i) && in[i].size().value() != 0; };

  if (scales_input == 2 && given(3)) {
    if (given(2)) fail("it takes scales or sizes, not both");
    require_integer(in[3]);
    require_shape(in[3], one_each, "the sizes");
    apply_sizes(in[3].elements(), listed, result);
  } else {
    std::vector<double> factors(scales.begin(), scales.end());
    if (given(scales_input)) {
      require_float(in[scales_input]);
      require_shape(in[scales_input], one_each, "the scales");
      factors = in[scales_input].constant().to_doubles();
    }
    if (factors.size() != listed.size()) fail("it needs {} scales or sizes, but has {}", listed.size(), factors.size());
    for (size_t i = 0; i < listed.size(); ++i) {
      Axis& axis = result[listed[i]];
      axis.scale = factors[i];
      axis.output = scaled_size(axis.input, axis.scale);
    }
  }
  for (const Axis& axis : result) {
    if (axis.input == 0 && axis.output.lower_bound() > 0) fail("an empty axis cannot be enlarged");
  }

  if (coordinates == Coordinates::kCrop && given(1)) {
    require_float(in[1]);
    require_shape(in[1], {2 * std::ssize(listed)}, "the region of interest");
    const std::vector<double> crop = in[1].constant().to_doubles();
    for (size_t i = 0; i < listed.size(); ++i) {
      result[listed[i]].crop_start = crop[i];
      result[listed[i]].crop_end = crop[listed.size() + i];
    }
  }
  return result;
}

void Resize::Settings::blend_weights(double x, double stretch, int64_t input, std::span<int64_t> indices,
                                     std::span<double> weights) const {
  int64_t index = static_cast<int64_t>(std::floor(x)) - std::ssize(indices) / 2 + 1;
  double sum = 0;
  for (size_t t = 0; t < indices.size(); ++t, ++index) {
    const double distance = (static_cast<double>(index) - x) / stretch;
    indices[t] = std::clamp<int64_t>(index, 0, input - 1);
    weights[t] = mode == Mode::kLinear ? linear_weight(distance) : cubic_weight(distance, cubic_coefficient);
    if (exclude_outside && indices[t] != index) weights[t] = 0;
    sum += weights[t];
  }
  if (sum == 0 || !(exclude_outside || antialias)) return;
  for (double& weight : weights) weight /= sum;
}

Resize::AxisTaps Resize::Settings::taps(const Axis& axis) const {
  const int64_t input = axis.input.value();
  const int64_t output = axis.output.value();
  const bool unchanged = input == output && axis.scale == 1 && axis.crop_start == 0 && axis.crop_end == 1;
  const bool picks = unchanged || output == 0 || mode == Mode::kNearest;
  const double stretch = antialias && axis.scale < 1 ? tame_coordinate(1 / axis.scale) : 1;
  AxisTaps result;
  if (!picks) result.width = 2 * static_cast<int64_t>(std::ceil((mode == Mode::kLinear ? 1 : 2) * stretch));
  result.indices = buffer<int64_t>(checked_mul(output, result.width));
  result.weights = buffer<double>(std::ssize(result.indices));
  if (picks) std::ranges::fill(result.weights, 1);
  if (unchanged) {
    std::iota(result.indices.begin(), result.indices.end(), 0);
    return result;
  }
  const auto last = static_cast<double>(input - 1);
  for (int64_t i = 0; i < output; ++i) {
    // Which pixel is nearest often hangs on the last bit, and models were made with engines that use single precision.
    const double single = tame_coordinate(source_coordinate(coordinates, axis, static_cast<float>(i)));
    if (coordinates == Coordinates::kCrop && (single < 0 || single > last)) result.outside.push_back(i);
    if (picks) {
      result.indices[i] = static_cast<int64_t>(std::clamp(round_to_pixel(rounding, single, axis.scale), 0.0, last));
      continue;
    }
    const double x = tame_coordinate(source_coordinate(coordinates, axis, static_cast<double>(i)));
    blend_weights(x, stretch, input, std::span(result.indices).subspan(i * result.width, result.width),
                  std::span(result.weights).subspan(i * result.width, result.width));
  }
  return result;
}

Resize::Resize(const Node& node)
    : extrapolation_value(node.attributes.number("extrapolation_value", 0)), settings_(new Settings(node)) {
  sizing_inputs = settings_->scales_input == 1 || settings_->coordinates == Coordinates::kCrop ? 0b1110 : 0b1100;
}

void Resize::infer(Facts in, std::span<Fact> out) const {
  require_at_most_inputs(in, 2 * settings_->scales_input);
  require_tensor(in[0]);
  if (settings_->mode != Mode::kNearest || settings_->coordinates == Coordinates::kCrop) require_numeric(in[0]);
  out[0].dtype = in[0].dtype;
  out[0].shape = unknown_dims(in[0].rank());
  Dims dims;
  for (const Axis& axis : settings_->plan(in)) dims.push_back(axis.output);
  out[0].shape = std::move(dims);
}

std::vector<Resize::AxisTaps> Resize::taps(Facts in) const {
  std::vector<AxisTaps> tables;
  for (const Axis& axis : settings_->plan(in)) tables.push_back(settings_->taps(axis));
  return tables;
}

void Resize::reference(const Call& call) const {
  const std::vector<AxisTaps> tables = taps(KnownFacts(call.in).get());
  Tensor& y = call.out[0];
  const bool blends = std::ranges::any_of(tables, [](const AxisTaps& table) { return table.width > 1; });
  Tensor x = blends ? call.in[0].cast(DType::kF64) : call.in[0];
  // Shrinking goes first, so that no step is larger than both the input and the output.
  for (const bool shrinking : {true, false}) {
    for (size_t axis = tables.size(); axis-- > 0;) {
      const int64_t input = call.in[0].shape()[axis];
      if ((y.shape()[axis] < input) != shrinking || is_identity(tables[axis], input)) continue;
      x = blends ? blend_along(x, axis, tables[axis]) : pick_along(x, axis, tables[axis].indices);
    }
  }
  if (blends) {
    assign_interpolated(x.mutable_data<double>(), y);
  } else {
    y = x;
  }
  for (size_t axis = 0; axis < tables.size(); ++axis) fill_outside(y, axis, tables[axis].outside, extrapolation_value);
}

}  // namespace strop
