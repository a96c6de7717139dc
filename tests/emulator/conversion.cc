#include <algorithm>
#include <cmath>

#include "machine.h"

namespace emulator {
namespace {

enum Variant { kNearest, kAway, kToZero, kDown, kUp, kModeMask = 7, kToWhole = 8, kSaturating = 16 };

bool is_float(Type type) { return type >= Type::kF16; }
bool is_signed(Type type) {
  return type == Type::kS8 || type == Type::kS16 || type == Type::kS32 || type == Type::kS64;
}

__int128 integer_from(Type type, uint64_t bits) {
  const int spare = 64 - 8 * bytes_of(type);
  return is_signed(type) ? __int128{static_cast<int64_t>(bits << spare) >> spare} : __int128{bits << spare >> spare};
}

long double to_whole(long double x, int mode) {
  if (mode == kNearest) return std::nearbyint(x);
  return mode == kAway ? std::round(x) : mode == kToZero ? std::trunc(x) : mode == kDown ? std::floor(x) : std::ceil(x);
}

/// `x` with no more than `digits` significant bits, of which none is below `2^lowest`.
long double rounded(long double x, int digits, int lowest, int mode) {
  if (!std::isfinite(x) || x == 0) return x;
  const int unit = std::max(std::ilogb(x) - digits + 1, lowest);
  return std::ldexp(to_whole(std::ldexp(x, -unit), mode), unit);
}

uint64_t half_bits(long double x) {
  if (std::isnan(x)) return 0x7fff;
  const uint64_t sign = std::signbit(x) ? 0x8000 : 0;
  const auto size = static_cast<float>(std::abs(x));
  if (size > 65504) return sign | 0x7c00;
  return sign | (size < 0x1p-14F ? static_cast<uint32_t>(size * 0x1p24F)
                                 : (std::bit_cast<uint32_t>(size) - (112U << 23)) >> 13);
}

uint64_t float_bits(Type type, long double x, int mode) {
  if (type == Type::kF16 || type == Type::kF16x2) return half_bits(rounded(x, 11, -24, mode));
  if (type == Type::kBF16 || type == Type::kBF16x2)
    return std::isnan(x) ? 0x7fff : put(static_cast<float>(rounded(x, 8, -133, mode))) >> 16;
  if (type == Type::kTF32) return put(static_cast<float>(rounded(x, 11, -136, mode)));
  if (type == Type::kF32) return put(static_cast<float>(mode == kNearest ? x : rounded(x, 24, -149, mode)));
  return put(static_cast<double>(mode == kNearest ? x : rounded(x, 53, -1074, mode)));
}

uint64_t converted(Type to, Type from, int variant, uint64_t bits) {
  if (!is_float(to) && !is_float(from) && (variant & kSaturating) == 0)
    return static_cast<uint64_t>(integer_from(to, static_cast<uint64_t>(integer_from(from, bits))));
  long double x = is_float(from) ? float_from(from, bits) : static_cast<long double>(integer_from(from, bits));
  if ((variant & kToWhole) != 0) x = to_whole(x, variant & kModeMask);
  if (is_float(to))
    return float_bits(to, (variant & kSaturating) != 0 ? std::fmin(std::fmax(x, 0.0L), 1.0L) : x, variant & kModeMask);
  if (std::isnan(x)) return bytes_of(to) == 8 || from == Type::kF64 ? uint64_t{1} << (8 * bytes_of(to) - 1) : 0;
  const long double limit = std::ldexp(1.0L, 8 * bytes_of(to) - (is_signed(to) ? 1 : 0));
  return static_cast<uint64_t>(static_cast<__int128>(std::clamp(x, is_signed(to) ? -limit : 0, limit - 1)));
}

void convert(Warp& warp, const Instruction& i, uint32_t mask) {
  each_lane(mask, [&](int lane) {
    const auto one = [&](size_t operand) {
      return converted(i.types[0], i.types[1], i.variant, warp.in(i, operand)[lane]);
    };
    warp.out(i)[lane] = i.operands.size() == 3 ? one(1) << 16 | one(2) : one(1);
  });
}

/// `variant` is 1 toward a generic address, and -1 from one.
void convert_address(Warp& warp, const Instruction& i, uint32_t mask) {
  each_lane(mask, [&](int lane) { warp.out(i)[lane] = warp.in(i, 1)[lane] + i.variant * window_of(i.space); });
}

/// The conversions that indices take, which are most.
Handler quick_conversion(Type to, Type from) {
  constexpr auto kSame = [](auto a) { return a; };
  if (is_float(to) || bytes_of(to) < 4) return nullptr;
  return for_integer(from, [&]<typename T>(T) -> Handler { return apply<decltype(kSame), T>; });
}

}  // namespace

double float_from(Type type, uint64_t bits) {
  if (type == Type::kF64) return get<double>(bits);
  if (type == Type::kBF16) return get<float>(bits << 16);
  if (type == Type::kTF32) return get<float>(bits & ~uint64_t{0x1fff});
  if (type != Type::kF16) return get<float>(bits);
  const uint32_t size = bits & 0x7fff;
  const float value = size < 0x400 ? static_cast<float>(size) * 0x1p-24F
                                   : get<float>((size << 13) + ((size >= 0x7c00 ? 224U : 112U) << 23));
  return (bits & 0x8000) != 0 ? -value : value;
}

bool decode_conversion(Instruction& i) {
  if (i.name == "cvta") {
    i.variant = i.has("to") ? -1 : 1;
    i.run = convert_address;
    return true;
  }
  if (i.name != "cvt" || i.has("relu") || i.has("satfinite")) return false;
  for (const auto& [name, mode] :
       {std::pair("rn", kNearest), {"rna", kAway}, {"rz", kToZero}, {"rm", kDown}, {"rp", kUp}}) {
    if (i.has(name)) i.variant = mode;
    if (i.has(std::string(name) + "i")) i.variant = mode | kToWhole;
  }
  if (i.has("sat")) i.variant |= kSaturating;
  if (i.variant == 0) i.run = quick_conversion(i.types[0], i.types[1]);
  if (i.run == nullptr) i.run = convert;
  return true;
}

}  // namespace emulator
