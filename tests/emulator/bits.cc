// Moves, selection and work on bits.

#include <algorithm>

#include "machine.h"

namespace emulator {
namespace {

template <typename... Ts, typename F>
Handler over(F) {
  return apply<F, Ts...>;
}

uint64_t low_bits(uint64_t value, unsigned count) { return count >= 64 ? value : value & ((uint64_t{1} << count) - 1); }

/// `mov` from a list of parts, or into one.
void regroup(Warp& warp, const Instruction& instruction, uint32_t mask) {
  const size_t outputs = instruction.operands[0].slots.size();
  const size_t inputs = instruction.operands[1].slots.size();
  const size_t bits = 8 * bytes_of(instruction.types[0]);
  each_lane(mask, [&](int lane) {
    uint64_t whole = 0;
    for (size_t i = 0; i < inputs; ++i)
      whole |= low_bits(warp.in(instruction, 1, i)[lane], bits / inputs) << i * bits / inputs;
    for (size_t i = 0; i < outputs; ++i) warp.out(instruction, i)[lane] = whole >> i * bits / outputs;
  });
}

uint32_t permute_bytes(uint32_t a, uint32_t b, uint32_t selectors) {
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i, selectors >>= 4) {
    const auto byte = static_cast<uint8_t>((uint64_t{b} << 32 | a) >> 8 * (selectors & 7));
    result |= ((selectors & 8) == 0 ? byte : (byte < 128 ? 0U : 255U)) << 8 * i;
  }
  return result;
}

Handler funnel_shift(const Instruction& i) {
  using U = uint32_t;
  if (!i.has("wrap")) return nullptr;
  if (i.has("l"))
    return over<U, U, U>([](U low, U high, U count) { return (uint64_t{high} << 32 | low) << (count & 31) >> 32; });
  return over<U, U, U>([](U low, U high, U count) { return (uint64_t{high} << 32 | low) >> (count & 31); });
}

/// `dp4a`, whose two types say whose bytes have signs.
template <typename A, typename B>
Handler dot_of_bytes() {
  return over<uint32_t, uint32_t, uint32_t>([](uint32_t a, uint32_t b, uint32_t sum) {
    for (int shift = 0; shift < 32; shift += 8) sum += static_cast<A>(a >> shift) * static_cast<B>(b >> shift);
    return sum;
  });
}

/// `dp2a.lo`: the two halves of one word times the two low bytes of another.
template <typename A, typename B>
Handler dot_of_halves() {
  return over<uint32_t, uint32_t, uint32_t>([](uint32_t a, uint32_t b, uint32_t sum) {
    for (int i = 0; i < 2; ++i) sum += static_cast<A>(a >> 16 * i) * static_cast<B>(b >> 8 * i);
    return sum;
  });
}

template <typename T>
Handler sized_handler(const Instruction& i) {
  using U = std::make_unsigned_t<T>;
  constexpr uint32_t kBits = 8 * sizeof(T);
  if (i.name == "shl")
    return over<uint64_t, uint32_t>([](uint64_t a, uint32_t count) { return count >= kBits ? 0 : a << count; });
  if (i.name == "shr") {
    return over<T, uint32_t>(
        [](T a, uint32_t count) { return T(count < kBits ? a >> count : (a >> (kBits - 1)) >> 1); });
  }
  if (i.name == "clz") return over<U>([](U a) { return std::countl_zero(a); });
  if (i.name == "popc") return over<U>([](U a) { return std::popcount(a); });
  if (i.name == "bfe") {
    return over<T, uint8_t, uint8_t>([](T a, uint32_t first, uint32_t count) {
      if (count == 0) return T{0};
      const uint32_t end = std::min(first + count, +kBits);
      return T(T(U(a) << (kBits - end)) >> std::min(kBits - end + first, kBits - 1));
    });
  }
  if (i.name == "bfi") {
    return over<uint64_t, uint64_t, uint8_t, uint8_t>(
        [](uint64_t field, uint64_t base, uint32_t first, uint32_t count) {
          return first >= kBits ? base
                                : (base & ~(low_bits(~uint64_t{0}, count) << first)) | low_bits(field, count) << first;
        });
  }
  return nullptr;
}

Handler handler_for(const Instruction& i) {
  using U = uint64_t;
  const std::string& name = i.name;
  if (name == "mov" && i.operands[0].slots.size() + i.operands[1].slots.size() > 2) return regroup;
  if (name == "mov") return over<U>([](U a) { return a; });
  if (name == "selp") return over<U, U, U>([](U a, U b, U chosen) { return (chosen & 1) != 0 ? a : b; });
  if (name == "and") return over<U, U>(std::bit_and());
  if (name == "or") return over<U, U>(std::bit_or());
  if (name == "xor") return over<U, U>(std::bit_xor());
  if (name == "not") return over<U>(std::bit_not());
  if (name == "shf") return funnel_shift(i);
  if (name == "prmt" && i.modifiers.size() == 1)
    return over<uint32_t, uint32_t, uint32_t>([](auto... operands) { return permute_bytes(operands...); });
  return for_integer(i.types[0], [&]<typename T>(T) { return sized_handler<T>(i); });
}

}  // namespace

bool decode_bits(Instruction& instruction) {
  if (instruction.name == "dp4a" && instruction.types[0] == instruction.types[1]) {
    const bool has_signs = instruction.types[0] == Type::kS32;
    instruction.run = has_signs ? dot_of_bytes<int8_t, int8_t>() : dot_of_bytes<uint8_t, uint8_t>();
    return true;
  }
  if (instruction.name == "dp2a" && instruction.has("lo")) {
    const Handler handlers[2][2] = {{dot_of_halves<uint16_t, uint8_t>(), dot_of_halves<uint16_t, int8_t>()},
                                    {dot_of_halves<int16_t, uint8_t>(), dot_of_halves<int16_t, int8_t>()}};
    instruction.run = handlers[instruction.types[0] == Type::kS32][instruction.types[1] == Type::kS32];
    return true;
  }
  return instruction.types.size() == 1 && (instruction.run = handler_for(instruction)) != nullptr;
}

}  // namespace emulator
