// DequantizePacked, which reads the block formats of GGUF files.

#include <algorithm>
#include <array>
#include <cmath>

#include "base/cancel.h"
#include "base/convert.h"
#include "ops/operator.h"
#include "ops/quantized/parts.h"

namespace strop {
namespace {

/// The fields of one block, by byte offset.
struct Block {
  float number(DType dtype, int offset) const {
    double value;
    widen(dtype, bytes + offset, 1, &value);
    return static_cast<float>(value);
  }
  float half(int offset) const { return number(DType::kF16, offset); }
  int signed_byte(int offset) const { return static_cast<int8_t>(bytes[offset]); }

  /// Code `i` of an array in which each run of `run` bytes holds first the codes in their lowest `bits` bits, then
  /// those in the next, and so on.
  int code(int offset, int bits, int run, int i) const {
    const int codes_in_run = run * 8 / bits;
    const int within = i % codes_in_run;
    return (bytes[offset + i / codes_in_run * run + within % run] >> (within / run * bits)) & ((1 << bits) - 1);
  }

  const uint8_t* bytes;
};

constexpr std::array kNonLinear = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
/// Twice the values of float4e2m1.
constexpr std::array kDoubledFloat4 = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

float times(float scale, int code) { return scale * static_cast<float>(code); }

int five_bits(Block b, int offset, int i) { return b.code(offset + 4, 4, 16, i) | b.code(offset, 1, 1, i) << 4; }

float q2_k(Block b, int i) {
  const int scales = b.bytes[i / 16];
  return times(times(b.half(80), scales & 15), b.code(16, 2, 32, i)) - times(b.half(82), scales >> 4);
}

float q3_k(Block b, int i) {
  const int scale = (b.code(96, 4, 8, i / 16) | b.code(104, 2, 4, i / 16) << 4) - 32;
  return times(times(b.half(108), scale), (b.code(32, 2, 32, i) | b.code(0, 1, 32, i) << 2) - 4);
}

/// Q4_K and Q5_K have a 6-bit scale and minimum for each 32 codes.
float with_scale_and_minimum(Block b, int i, int code) {
  const int part = i / 32;
  const auto six_bits = [&](int which) {
    const int byte = b.bytes[4 + 4 * which + part % 4];
    return part < 4 ? byte & 63 : ((b.bytes[8 + part] >> 4 * which) & 15) | (byte >> 6) << 4;
  };
  return times(times(b.half(0), six_bits(0)), code) - times(b.half(2), six_bits(1));
}

float q6_k(Block b, int i) {
  return times(times(b.half(208), b.signed_byte(192 + i / 16)),
               (b.code(0, 4, 64, i) | b.code(128, 2, 32, i) << 4) - 32);
}

float iq4_xs(Block b, int i) {
  const int scale = (b.code(4, 4, 1, i / 32) | b.code(2, 2, 1, i / 32) << 4) - 32;
  return times(times(b.half(0), scale), kNonLinear[b.code(8, 4, 16, i)]);
}

/// A byte is a fraction whose leading base-3 digits are codes. The runs are of 32, 16 and 4 bytes.
float tq1_0(Block b, int i) {
  constexpr std::array kPowers = {1, 3, 9, 27, 81};
  const int offset = i < 160 ? 0 : i < 240 ? 32 : 48;
  const int run = i < 160 ? 32 : i < 240 ? 16 : 4;
  const int within = i - 5 * offset;
  const int fraction = (b.bytes[offset + within % run] * kPowers[within / run]) & 255;
  return times(b.half(52), fraction * 3 / 256 - 1);
}

float mxfp4(Block b, int i) { return times(std::ldexp(1.0F, b.bytes[0] - 128), kDoubledFloat4[b.code(1, 4, 16, i)]); }

float nvfp4(Block b, int i) {
  const int scale = b.bytes[i / 16];
  const int exponent = (scale >> 3) & 15;
  const int significand = scale == 127 ? 0 : (scale & 7) + (exponent > 0 ? 8 : 0);
  const float half_scale = std::ldexp(static_cast<float>(significand), std::max(exponent, 1) - 11);
  return times(half_scale, kDoubledFloat4[b.code(4, 4, 8, i)]);
}

struct Format {
  std::string_view name;
  int elements;
  int bytes;
  float (*element)(Block b, int i);
};

constexpr Format kFormats[] = {
    {"gguf:q1_0", 128, 18, [](Block b, int i) { return times(b.half(0), 2 * b.code(2, 1, 1, i) - 1); }},
    {"gguf:q2_0", 64, 18, [](Block b, int i) { return times(b.half(0), b.code(2, 2, 1, i) - 1); }},
    {"gguf:q4_0", 32, 18, [](Block b, int i) { return times(b.half(0), b.code(2, 4, 16, i) - 8); }},
    {"gguf:q4_1", 32, 20, [](Block b, int i) { return times(b.half(0), b.code(4, 4, 16, i)) + b.half(2); }},
    {"gguf:q5_0", 32, 22, [](Block b, int i) { return times(b.half(0), five_bits(b, 2, i) - 16); }},
    {"gguf:q5_1", 32, 24, [](Block b, int i) { return times(b.half(0), five_bits(b, 4, i)) + b.half(2); }},
    {"gguf:q8_0", 32, 34, [](Block b, int i) { return times(b.half(0), b.signed_byte(2 + i)); }},
    {"gguf:q8_1", 32, 36, [](Block b, int i) { return times(b.half(0), b.signed_byte(4 + i)); }},
    {"gguf:q2_k", 256, 84, q2_k},
    {"gguf:q3_k", 256, 110, q3_k},
    {"gguf:q4_k", 256, 144, [](Block b, int i) { return with_scale_and_minimum(b, i, b.code(16, 4, 32, i)); }},
    {"gguf:q5_k", 256, 176,
     [](Block b, int i) { return with_scale_and_minimum(b, i, b.code(48, 4, 32, i) | b.code(16, 1, 32, i) << 4); }},
    {"gguf:q6_k", 256, 210, q6_k},
    {"gguf:q8_k", 256, 292, [](Block b, int i) { return times(b.number(DType::kF32, 0), b.signed_byte(4 + i)); }},
    {"gguf:iq4_nl", 32, 18, [](Block b, int i) { return times(b.half(0), kNonLinear[b.code(2, 4, 16, i)]); }},
    {"gguf:iq4_xs", 256, 136, iq4_xs},
    {"gguf:tq1_0", 256, 54, tq1_0},
    {"gguf:tq2_0", 256, 66, [](Block b, int i) { return times(b.half(64), b.code(0, 2, 32, i) - 1); }},
    {"gguf:mxfp4", 32, 17, mxfp4},
    {"gguf:nvfp4", 64, 36, nvfp4},
};

const Format& find_format(const std::string& name) {
  for (const Format& format : kFormats) {
    if (format.name == name) return format;
  }
  fail("the format '{}' is not supported", name);
}

struct DequantizePacked : Operator {
  explicit DequantizePacked(const Node& node)
      : format(find_format(node.attributes.get<std::string>("format"))),
        shape(node.attributes.get<Ints>("shape")),
        dtype(dtype_from_onnx(node.attributes.integer("output_dtype", 1))) {
    if (!is_float(dtype)) fail("output_dtype must be a float type");
    if (shape.empty() || shape.back() % format.elements != 0) {
      fail("the shape {} must end in a multiple of {}", to_string(shape), format.elements);
    }
  }

  void infer(Facts in, std::span<Fact> out) const override {
    require_dtype(in[0], DType::kU8);
    require_shape(in[0], {checked_mul(element_count(shape) / format.elements, format.bytes)}, "the packed input");
    out[0] = {dtype, to_dims(shape)};
  }

  void reference(const Call& call) const override {
    const auto bytes = call.in[0].data<uint8_t>();
    std::byte* to = call.out[0].mutable_bytes();
    std::vector<double> values(format.elements);
    for (size_t first = 0; first < bytes.size(); first += format.bytes, to += values.size() * size_of(dtype)) {
      check_cancelled();
      for (int i = 0; i < format.elements; ++i) values[i] = format.element({&bytes[first]}, i);
      narrow(values.data(), values.size(), dtype, to);
    }
  }

  const Format& format;
  Shape shape;
  DType dtype;
};

}  // namespace

void register_gguf(Registry& registry) { registry.add<DequantizePacked>("DequantizePacked", 29); }

}  // namespace strop
