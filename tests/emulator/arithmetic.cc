// Arithmetic and comparison, on integers and floats.

#include <algorithm>
#include <cfenv>
#include <cmath>
#include <limits>

#include "machine.h"

namespace emulator {
namespace {

template <typename T>
using Wide = std::conditional_t<sizeof(T) == 8, std::conditional_t<std::is_signed_v<T>, __int128, unsigned __int128>,
                                std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>>;

// The handlers for a lambda over operands of one type.
template <typename T, typename F>
Handler unary(F) {
  return apply<F, T>;
}
template <typename T, typename F>
Handler binary(F) {
  return apply<F, T, T>;
}
template <typename T, typename Last = T, typename F>
Handler ternary(F) {
  return apply<F, T, T, Last>;
}

/// `add`, `sub` and `mad` that take or give a carry.
template <typename T>
void carrying(Warp& warp, const Instruction& instruction, uint32_t mask) {
  using U = std::make_unsigned_t<T>;
  const bool takes = instruction.name.size() == 4;
  const bool subtracts = instruction.name.starts_with("sub");
  each_lane(mask, [&](int lane) {
    const auto operand = [&](size_t i) { return get<T>(warp.in(instruction, i)[lane]); };
    unsigned __int128 first = U(operand(1));
    if (instruction.name.starts_with("mad"))
      first = U(Wide<T>(operand(1)) * operand(2) >> (instruction.has("hi") ? 8 * sizeof(T) : 0));
    const unsigned __int128 second = static_cast<unsigned __int128>(U(operand(instruction.operands.size() - 1))) +
                                     (takes ? warp.registers[kCarry][lane] : 0);
    const unsigned __int128 sum = subtracts ? first - second : first + second;
    if (instruction.has("cc")) warp.registers[kCarry][lane] = sum >> 8 * sizeof(T) != 0;
    warp.out(instruction)[lane] = U(sum);
  });
}

template <typename T>
Handler integer_handler(const Instruction& i) {
  constexpr int kBits = 8 * sizeof(T);
  const std::string& name = i.name;
  if (i.has("sat")) return nullptr;
  if (i.has("cc") || name == "addc" || name == "subc" || name == "madc") return carrying<T>;
  if (name == "add") return binary<uint64_t>(std::plus());
  if (name == "sub") return binary<uint64_t>(std::minus());
  if (name == "neg") return unary<uint64_t>(std::negate());
  if (name == "mul" && i.has("lo")) return binary<uint64_t>(std::multiplies());
  if (name == "mul" && i.has("hi")) return binary<T>([](T a, T b) { return T(Wide<T>(a) * b >> kBits); });
  if (name == "mul") return binary<T>([](T a, T b) { return uint64_t(Wide<T>(a) * b); });
  if (name == "mad" && i.has("lo")) return ternary<uint64_t>([](auto a, auto b, auto c) { return a * b + c; });
  if (name == "mad" && i.has("hi"))
    return ternary<T, uint64_t>([](T a, T b, uint64_t c) { return uint64_t(Wide<T>(a) * b >> kBits) + c; });
  if (name == "mad") return ternary<T, uint64_t>([](T a, T b, uint64_t c) { return uint64_t(Wide<T>(a) * b) + c; });
  if (name == "div") return binary<T>([](T a, T b) { return b == 0 ? T(-1) : T(Wide<T>(a) / b); });
  if (name == "rem") return binary<T>([](T a, T b) { return b == 0 ? T(-1) : T(Wide<T>(a) % b); });
  if (name == "abs") return unary<T>([](T a) { return a > 0 ? uint64_t(a) : -uint64_t(a); });
  if (name == "min") return binary<T>([](T a, T b) { return std::min(a, b); });
  if (name == "max") return binary<T>([](T a, T b) { return std::max(a, b); });
  return nullptr;
}

/// `add`, `mul` and `fma` with a rounding other than to nearest, or with saturation.
template <typename T>
void directed(Warp& warp, const Instruction& i, uint32_t mask) {
  std::fesetround(i.has("rm") ? FE_DOWNWARD : i.has("rp") ? FE_UPWARD : i.has("rz") ? FE_TOWARDZERO : FE_TONEAREST);
  each_lane(mask, [&](int lane) {
    const volatile T a = get<T>(warp.in(i, 1)[lane]);
    const volatile T b = get<T>(warp.in(i, 2)[lane]);
    const volatile T result = i.name == "add"   ? a + b
                              : i.name == "sub" ? a - b
                              : i.name == "mul" ? a * b
                                                : std::fma(T(a), T(b), get<T>(warp.in(i, 3)[lane]));
    warp.out(i)[lane] = put<T>(i.has("sat") ? std::fmin(std::fmax(T(result), T(0)), T(1)) : T(result));
  });
  std::fesetround(FE_TONEAREST);
}

/// The approximate functions are exact here, so tests do not see a GPU's last two bits.
template <typename T>
Handler float_handler(const Instruction& i) {
  constexpr T kNan = std::numeric_limits<T>::quiet_NaN();
  const std::string& name = i.name;
  const bool is_directed = i.has("rm") || i.has("rp") || i.has("rz") || i.has("sat");
  if (is_directed && (name == "add" || name == "sub" || name == "mul" || name == "fma")) return directed<T>;
  if (is_directed) return nullptr;
  if (name == "add") return binary<T>(std::plus());
  if (name == "sub") return binary<T>(std::minus());
  if (name == "mul") return binary<T>(std::multiplies());
  if (name == "div") return binary<T>(std::divides());
  if (name == "fma" || name == "mad") return ternary<T>([](T a, T b, T c) { return std::fma(a, b, c); });
  if (name == "neg") return unary<T>(std::negate());
  if (name == "abs") return unary<T>([](T a) { return std::abs(a); });
  if (name == "min" && i.has("NaN"))
    return binary<T>([](T a, T b) { return std::isunordered(a, b) ? kNan : std::min(a, b); });
  if (name == "max" && i.has("NaN"))
    return binary<T>([](T a, T b) { return std::isunordered(a, b) ? kNan : std::max(a, b); });
  if (name == "min") return binary<T>([](T a, T b) { return std::fmin(a, b); });
  if (name == "max") return binary<T>([](T a, T b) { return std::fmax(a, b); });
  if (name == "copysign") return binary<T>([](T sign, T a) { return std::copysign(a, sign); });
  if (name == "rcp") return unary<T>([](T a) { return 1 / a; });
  if (name == "sqrt") return unary<T>([](T a) { return std::sqrt(a); });
  if (name == "rsqrt") return unary<T>([](T a) { return 1 / std::sqrt(a); });
  if (name == "ex2") return unary<T>([](T a) { return std::exp2(a); });
  if (name == "lg2") return unary<T>([](T a) { return std::log2(a); });
  if (name == "sin") return unary<T>([](T a) { return std::sin(a); });
  if (name == "cos") return unary<T>([](T a) { return std::cos(a); });
  if (name == "tanh") return unary<T>([](T a) { return std::tanh(a); });
  if (name == "testp" && i.has("finite")) return unary<T>([](T a) { return std::isfinite(a); });
  if (name == "testp" && i.has("infinite")) return unary<T>([](T a) { return std::isinf(a); });
  return nullptr;
}

/// `variant` has a bit for each outcome that passes: less, equal, greater and unordered.
template <typename T>
void compare(Warp& warp, const Instruction& instruction, uint32_t mask) {
  const Row& left = warp.in(instruction, 1);
  const Row& right = warp.in(instruction, 2);
  Row& result = warp.out(instruction);
  each_lane(mask, [&, passing = instruction.variant](int lane) {
    const T a = get<T>(left[lane]);
    const T b = get<T>(right[lane]);
    result[lane] = (passing & (a < b ? 1 : a == b ? 2 : a > b ? 4 : 8)) != 0;
  });
}

Handler comparison(Instruction& i) {
  constexpr std::string_view kTests[] = {"",    "lt",  "eq",  "le",  "gt",  "ne",  "ge", "num",
                                         "nan", "ltu", "equ", "leu", "gtu", "neu", "geu"};
  const auto* test = std::ranges::find(kTests, i.modifiers[0]);
  if (test == std::end(kTests) || i.operands.size() != 3 || i.operands[0].slots.size() != 1) return nullptr;
  i.variant = static_cast<int>(test - kTests);
  const auto choose = []<typename T>(T) -> Handler { return compare<T>; };
  const Handler handler = for_integer(i.types[0], choose);
  return handler != nullptr ? handler : for_float(i.types[0], choose);
}

}  // namespace

bool decode_arithmetic(Instruction& i) {
  if (i.types.size() != 1) return false;
  if (i.name == "setp") return (i.run = comparison(i)) != nullptr;
  i.run = for_integer(i.types[0], [&]<typename T>(T) { return integer_handler<T>(i); });
  if (i.run == nullptr) i.run = for_float(i.types[0], [&]<typename T>(T) { return float_handler<T>(i); });
  return i.run != nullptr;
}

}  // namespace emulator
