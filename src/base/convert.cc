#include "base/convert.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/error.h"

namespace strop {
namespace {

/// A sign, an exponent and a mantissa in 16 bits or fewer.
struct SmallFloat {
  enum class Specials {
    kIeee,            // The top exponent holds the infinities and NaNs.
    kTopCodeIsNan,    // No infinity.
    kMinusZeroIsNan,  // No infinity, and one zero.
    kNone,
  };

  int exponent_bits;
  int mantissa_bits;
  int bias;
  Specials specials;

  uint32_t sign_bit() const { return 1U << (exponent_bits + mantissa_bits); }

  uint32_t largest_code() const {
    const uint32_t top = sign_bit() - 1;
    if (specials == Specials::kIeee) return top - (1U << mantissa_bits);
    return specials == Specials::kTopCodeIsNan ? top - 1 : top;
  }

  uint32_t nan_code(uint32_t sign) const {
    if (specials == Specials::kIeee) return sign | (largest_code() + 1) | (1U << (mantissa_bits - 1));
    return specials == Specials::kTopCodeIsNan ? sign | (sign_bit() - 1) : sign_bit();
  }

  static double power_of_two(int exponent) {
    return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
  }

  double decode(uint32_t code) const {
    if (specials == Specials::kMinusZeroIsNan && code == sign_bit()) return NAN;
    const uint32_t magnitude = code & (sign_bit() - 1);
    const int exponent = static_cast<int>(magnitude >> mantissa_bits);
    const uint32_t mantissa = (magnitude & ((1U << mantissa_bits) - 1)) | (exponent != 0 ? 1U << mantissa_bits : 0);
    double value = mantissa * power_of_two(std::max(exponent, 1) - bias - mantissa_bits);
    if (magnitude > largest_code()) {
      value = specials == Specials::kIeee && magnitude == largest_code() + 1 ? INFINITY : NAN;
    }
    return (code & sign_bit()) != 0 ? -value : value;
  }

  uint32_t encode(double value, bool saturate) const {
    const uint32_t sign = std::signbit(value) ? sign_bit() : 0;
    if (std::isnan(value)) return nan_code(sign);
    const double magnitude = std::min(std::abs(value), 1e60);
    const int exponent = std::max(static_cast<int>(std::bit_cast<uint64_t>(magnitude) >> 52) - 1023, 1 - bias);
    // A mantissa that rounds up to 2 carries into the exponent by itself.
    const uint32_t code = (static_cast<uint32_t>(exponent + bias - 1) << mantissa_bits) +
                          static_cast<uint32_t>(std::rint(magnitude * power_of_two(mantissa_bits - exponent)));
    if (code == 0 && specials == Specials::kMinusZeroIsNan) return 0;
    if (code <= largest_code()) return sign | code;
    if (saturate || specials == Specials::kNone) return sign | largest_code();
    return specials == Specials::kIeee ? sign | (largest_code() + 1) : nan_code(sign);
  }
};

SmallFloat small_float(DType dtype) {
  using enum SmallFloat::Specials;
  switch (dtype) {
    case DType::kF16:
      return {5, 10, 15, kIeee};
    case DType::kBF16:
      return {8, 7, 127, kIeee};
    case DType::kF8E4M3FN:
      return {4, 3, 7, kTopCodeIsNan};
    case DType::kF8E4M3FNUZ:
      return {4, 3, 8, kMinusZeroIsNan};
    case DType::kF8E5M2:
      return {5, 2, 15, kIeee};
    case DType::kF8E5M2FNUZ:
      return {5, 2, 16, kMinusZeroIsNan};
    case DType::kF6E2M3:
      return {2, 3, 1, kNone};
    case DType::kF6E3M2:
      return {3, 2, 3, kNone};
    case DType::kF4E2M1:
      return {2, 1, 1, kNone};
    default:
      fail("{} is not a numeric type", name_of(dtype));
  }
}

/// float8e8m0 is a bare exponent. This rounds up, which is ONNX's default.
uint8_t encode_exponent(double value, bool saturate) {
  if (std::isnan(value)) return 255;
  const double exponent = std::ceil(std::log2(std::abs(value))) + 127;
  if (exponent > 254) return saturate ? 254 : 255;
  return static_cast<uint8_t>(std::max(exponent, 0.0));
}

int64_t truncate(double value) {
  if (std::isnan(value)) return 0;
  if (value >= 0x1p63) return std::numeric_limits<int64_t>::max();
  return static_cast<int64_t>(std::max(value, -0x1p63));
}

template <typename To, typename From>
To convert(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    if (std::is_same_v<To, uint64_t> && value >= 0x1p63) {
      return static_cast<To>(value < 0x1p64 ? static_cast<uint64_t>(value) : std::numeric_limits<uint64_t>::max());
    }
    return static_cast<To>(truncate(value));
  } else {
    return static_cast<To>(value);
  }
}

/// Calls `visit` with a value of the C++ type that is `dtype`, if there is one.
template <typename Visitor>
bool visit_native(DType dtype, Visitor visit) {
  switch (dtype) {
    case DType::kF32:
      visit(float{});
      return true;
    case DType::kF64:
      visit(double{});
      return true;
    case DType::kI8:
      visit(int8_t{});
      return true;
    case DType::kU8:
      visit(uint8_t{});
      return true;
    case DType::kI16:
      visit(int16_t{});
      return true;
    case DType::kU16:
      visit(uint16_t{});
      return true;
    case DType::kI32:
      visit(int32_t{});
      return true;
    case DType::kU32:
      visit(uint32_t{});
      return true;
    case DType::kI64:
      visit(int64_t{});
      return true;
    case DType::kU64:
      visit(uint64_t{});
      return true;
    default:
      return false;
  }
}

template <typename Wide>
void widen_any(DType dtype, const void* from, size_t count, Wide* to) {
  const auto each = [&]<typename Stored>(Stored stored, auto decode) {
    for (size_t i = 0; i < count; ++i) {
      std::memcpy(&stored, static_cast<const char*>(from) + i * sizeof(Stored), sizeof(Stored));
      to[i] = convert<Wide>(decode(stored));
    }
  };
  if (visit_native(dtype, [&](auto native) { each(native, [](auto x) { return x; }); })) return;
  if (dtype == DType::kBool) return each(uint8_t{}, [](uint8_t x) { return x != 0; });
  if (is_integer(dtype)) {
    const int mask = (1 << bits_of(dtype)) - 1;
    const int sign = is_signed(dtype) ? 1 << (bits_of(dtype) - 1) : 0;
    return each(uint8_t{}, [=](uint8_t x) { return ((x & mask) ^ sign) - sign; });
  }
  if (dtype == DType::kF8E8M0)
    return each(uint8_t{}, [](uint8_t x) { return x == 255 ? NAN : std::ldexp(1.0, x - 127); });
  const auto decode = [format = small_float(dtype)](uint32_t code) { return format.decode(code); };
  size_of(dtype) == 2 ? each(uint16_t{}, decode) : each(uint8_t{}, decode);
}

template <typename Wide>
void narrow_any(const Wide* from, size_t count, DType dtype, void* to, bool saturate) {
  const auto each = [&]<typename Stored>(Stored stored, auto encode) {
    for (size_t i = 0; i < count; ++i) {
      stored = convert<Stored>(encode(from[i]));
      std::memcpy(static_cast<char*>(to) + i * sizeof(Stored), &stored, sizeof(Stored));
    }
  };
  if (visit_native(dtype, [&](auto native) { each(native, [](Wide x) { return x; }); })) return;
  if (dtype == DType::kBool) return each(uint8_t{}, [](Wide x) { return x != 0; });
  if (is_integer(dtype)) {
    return each(uint8_t{}, [mask = (1 << bits_of(dtype)) - 1](Wide x) { return convert<int64_t>(x) & mask; });
  }
  if (dtype == DType::kF8E8M0) {
    return each(uint8_t{}, [=](Wide x) { return encode_exponent(static_cast<double>(x), saturate); });
  }
  const bool clamp = saturate && size_of(dtype) == 1;
  const auto encode = [format = small_float(dtype), clamp](Wide x) {
    return format.encode(static_cast<double>(x), clamp);
  };
  size_of(dtype) == 2 ? each(uint16_t{}, encode) : each(uint8_t{}, encode);
}

}  // namespace

void widen(DType dtype, const void* from, size_t count, double* to) { widen_any(dtype, from, count, to); }
void widen(DType dtype, const void* from, size_t count, int64_t* to) { widen_any(dtype, from, count, to); }

void narrow(const double* from, size_t count, DType dtype, void* to, bool saturate) {
  narrow_any(from, count, dtype, to, saturate);
}
void narrow(const int64_t* from, size_t count, DType dtype, void* to) { narrow_any(from, count, dtype, to, true); }

}  // namespace strop
