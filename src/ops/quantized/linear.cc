#include <algorithm>
#include <array>
#include <cmath>

#include "base/cancel.h"
#include "base/convert.h"
#include "ops/quantization.h"

namespace strop {
namespace {

DType optional_dtype(const Node& node, std::string_view name) {
  const int64_t number = node.attributes.integer(name, 0);
  return number == 0 ? DType::kUndefined : dtype_from_onnx(number);
}

void require_code_type(DType dtype) {
  const bool fits = is_integer(dtype) ? bits_of(dtype) <= 32 : is_float(dtype) && bits_of(dtype) <= 8;
  if (!fits && dtype != DType::kUndefined) fail("{} is not a quantised type", name_of(dtype));
}

/// Rounds doubles to the values that a float type can hold.
void round_to(DType dtype, std::span<double> values) {
  constexpr size_t kStep = 256;
  std::array<double, kStep> narrowed;
  for (size_t first = 0; first < values.size(); first += kStep) {
    const size_t count = std::min(kStep, values.size() - first);
    narrow(&values[first], count, dtype, narrowed.data());
    widen(dtype, narrowed.data(), count, &values[first]);
  }
}

/// A run of elements with the scale and zero point of each.
struct Run {
  std::span<double> values;
  std::span<double> scales;
  std::span<const double> zero_points;
};

/// Passes the input through `convert` in short runs, so that a large weight is never held as doubles.
template <typename Convert>
void convert_runs(const LinearQuantization& op, const Call& call, bool saturate, const Convert& convert) {
  const Tensor& x = call.in[0];
  Tensor& y = call.out[0];
  const ScaleLayout layout = op.layout(x.shape(), call.in[1].shape());
  const std::vector<double> all_scales = call.in[1].to_doubles();
  const std::vector<double> all_zeros = call.in.has(2) ? call.in[2].to_doubles() : std::vector(all_scales.size(), 0.0);
  constexpr size_t kRun = 512;
  std::array<double, kRun> values, scales, zeros;
  int64_t outer = 0, position = 0, inner = 0;
  for (int64_t first = 0; first < x.size(); first += kRun) {
    check_cancelled();
    const size_t count = std::min<int64_t>(kRun, x.size() - first);
    for (size_t i = 0; i < count; ++i) {
      const int64_t index = layout.index(outer, position, inner);
      scales[i] = all_scales[index];
      zeros[i] = all_zeros[index];
      if (++inner < layout.inner) continue;
      inner = 0;
      if (++position < layout.length) continue;
      position = 0;
      ++outer;
    }
    widen(x.dtype(), x.bytes() + first * size_of(x.dtype()), count, values.data());
    convert(Run{{values.data(), count}, {scales.data(), count}, {zeros.data(), count}});
    narrow(values.data(), count, y.dtype(), y.mutable_bytes() + first * size_of(y.dtype()), saturate);
  }
}

/// `std::clamp` would pass NaN through.
double clamp_code(double value, double low, double high) { return value > low ? std::min(value, high) : low; }

}  // namespace

LinearQuantization::LinearQuantization(const Node& node)
    : axis(node.attributes.integer("axis", 1)),
      block_size(node.attributes.integer("block_size", 0)),
      output_dtype(optional_dtype(node, "output_dtype")) {
  if (block_size < 0) fail("block_size is {}, which is negative", block_size);
}

ScaleLayout LinearQuantization::layout(const Shape& x, const Shape& scale) const {
  if (element_count(scale) == 1) return {.inner = element_count(x)};
  // A vector has only one axis to mean, and files often leave the attribute at its default.
  const size_t along = x.size() == 1 ? 0 : resolve_axis(axis, x.size());
  return {.kind = block_size > 0 ? ScaleLayout::Kind::kBlocked : ScaleLayout::Kind::kAxis,
          .outer = element_count(std::span(x).first(along)),
          .length = x[along],
          .inner = element_count(std::span(x).subspan(along + 1)),
          .block_size = std::clamp<int64_t>(block_size, 1, std::max<int64_t>(x[along], 1))};
}

void LinearQuantization::check_parameters(Facts in) const {
  const Fact& scale = in[1];
  if (in.has(2) && !may_equal(in[2].size(), scale.size())) {
    fail("the zero point is {}, but the scale is {}", describe(in[2]), describe(scale));
  }
  if (may_equal(scale.size(), 1)) return;
  Dims dims = in[0].dims();
  Dim& length = dims[dims.size() == 1 ? 0 : resolve_axis(axis, dims.size())];
  if (block_size == 0) return require_shape(scale, {length}, "the scale");
  length = ceil_div(length, Dim(block_size));
  require_shape(scale, dims, "the scale");
}

QuantizeLinear::QuantizeLinear(const Node& node)
    : LinearQuantization(node),
      saturate(node.attributes.flag("saturate", true)),
      precision(optional_dtype(node, "precision")) {
  if (precision != DType::kUndefined && !is_float(precision)) fail("precision must be a float type");
}

void QuantizeLinear::infer(Facts in, std::span<Fact> out) const {
  require_numeric(in[0]);
  require_numeric(in[1]);
  if (output_dtype == DType::kUndefined) {
    out[0].dtype = in.has(2) ? in[2].dtype : DType::kU8;
  } else {
    if (in.has(2)) require_dtype(in[2], output_dtype);
    out[0].dtype = output_dtype;
  }
  require_code_type(out[0].dtype);
  out[0].shape = in[0].shape;
  check_parameters(in);
}

void QuantizeLinear::reference(const Call& call) const {
  DType division = precision;
  if (division == DType::kUndefined) {
    const DType dtype = call.in[0].dtype();
    division = is_float(dtype) && dtype == call.in[1].dtype() ? dtype : DType::kF32;
  }
  const DType code = call.out[0].dtype();
  const bool integer = is_integer(code);
  const double span = std::ldexp(1.0, bits_of(code));
  const double low = is_signed(code) ? -span / 2 : 0;
  convert_runs(*this, call, saturate, [&](const Run& run) {
    round_to(division, run.values);
    round_to(division, run.scales);
    for (size_t i = 0; i < run.values.size(); ++i) run.values[i] /= run.scales[i];
    round_to(division, run.values);
    for (size_t i = 0; i < run.values.size(); ++i) {
      double& value = run.values[i];
      if (integer) {
        value = clamp_code(std::nearbyint(value) + run.zero_points[i], low, low + span - 1);
      } else if (run.zero_points[i] != 0) {  // Adding zero would lose the sign of -0.
        value += run.zero_points[i];
      }
    }
  });
}

void DequantizeLinear::infer(Facts in, std::span<Fact> out) const {
  require_code_type(in[0].dtype);
  require_float(in[1]);
  if (in.has(2)) {
    require_code_type(in[2].dtype);
    require_same_dtype(in[0], in[2]);
  }
  out[0].dtype = output_dtype != DType::kUndefined ? output_dtype : in[1].dtype;
  require_float(out[0]);
  out[0].shape = in[0].shape;
  check_parameters(in);
}

void DequantizeLinear::reference(const Call& call) const {
  convert_runs(*this, call, true, [](const Run& run) {
    for (size_t i = 0; i < run.values.size(); ++i) {
      run.values[i] = static_cast<float>(run.values[i] - run.zero_points[i]) * static_cast<float>(run.scales[i]);
    }
  });
}

void DynamicQuantizeLinear::infer(Facts in, std::span<Fact> out) const {
  require_dtype(in[0], DType::kF32);
  if (out.size() != 3) fail("it must have 3 outputs");
  out[0].dtype = DType::kU8;
  out[0].shape = in[0].shape;
  out[1] = {DType::kF32, {}};
  out[2] = {DType::kU8, {}};
}

DynamicQuantizeLinear::Parameters DynamicQuantizeLinear::parameters(float low, float high) {
  low = std::min(low, 0.0F);
  high = std::max(high, 0.0F);
  const float scale = low == high ? 1 : (high - low) / 255;
  return {scale, static_cast<uint8_t>(std::nearbyint(clamp_code(-low / scale, 0, 255)))};
}

void DynamicQuantizeLinear::reference(const Call& call) const {
  const auto x = call.in[0].data<float>();
  float low = 0, high = 0;
  for (const float value : x) {
    low = std::min(low, value);
    high = std::max(high, value);
  }
  const auto [scale, zero_point] = parameters(low, high);
  const auto y = call.out[0].mutable_data<uint8_t>();
  for (size_t i = 0; i < x.size(); ++i) {
    y[i] = static_cast<uint8_t>(clamp_code(std::nearbyint(x[i] / scale) + static_cast<float>(zero_point), 0, 255));
  }
  call.out[1].mutable_data<float>()[0] = scale;
  call.out[2].mutable_data<uint8_t>()[0] = zero_point;
}

}  // namespace strop
