#pragma once

#include <bit>
#include <cstring>
#include <span>
#include <type_traits>

#include "memory.h"
#include "ptx.h"

namespace emulator {

struct Launch {
  std::array<unsigned, 3> blocks;
  std::array<unsigned, 3> threads;
  size_t dynamic_shared_bytes;
  std::vector<std::byte> parameters;
  /// Whether it may start before the kernel before it has ended.
  bool overlaps;
};

/// Runs a kernel to its end, and returns how many instructions its warps took.
uint64_t execute(const Module& module, const Launch& launch, GlobalMemory& memory);

/// A `cp.async`. It lands only when it is waited for, so a missing wait shows.
struct PendingCopy {
  uint64_t to;
  int bytes;
  int group;
  std::array<std::byte, 16> data;
};

struct Warp {
  const Row& row(Slot slot) const { return slot >= 0 ? registers[slot] : module.constants[~slot]; }
  const Row& in(const Instruction& instruction, size_t operand, size_t part = 0) const {
    return row(instruction.operands[operand].slots[part]);
  }
  Row& out(const Instruction& instruction, size_t part = 0) { return registers[instruction.operands[0].slots[part]]; }
  /// The memory that an address operand of one lane points to. It must be aligned to `bytes`.
  std::byte* reach(Space space, const Operand& address, int lane, size_t bytes, bool writes, bool is_atomic = false);

  const Module& module;
  const Launch& launch;
  GlobalMemory& global;
  SharedMemory& shared;
  int index;
  std::vector<Row> registers;
  std::vector<std::byte> local;
  std::array<std::vector<PendingCopy>, kLanes> copies;
  std::array<int, kLanes> copy_groups;
  /// The lanes that have not ended, those at the block's barrier, and those that wait for the rest of the warp.
  uint32_t alive, at_barrier, waiting;
  std::array<int, kLanes> next;
  /// The lanes that have waited for the kernel before, which may be running until then.
  uint32_t in_turn;
};

template <typename T>
T get(uint64_t bits) {
  T value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

/// A signed integer is extended, as a load or a conversion into a wider register does.
template <typename T>
uint64_t put(T value) {
  if constexpr (std::is_same_v<T, float>)
    return std::bit_cast<uint32_t>(value);
  else if constexpr (std::is_same_v<T, double>)
    return std::bit_cast<uint64_t>(value);
  else
    return static_cast<uint64_t>(value);
}

template <typename Action>
void each_lane(uint32_t mask, const Action& action) {
  if (mask == ~0U) {
    for (int lane = 0; lane < kLanes; ++lane) action(lane);
  } else {
    for (; mask != 0; mask &= mask - 1) action(std::countr_zero(mask));
  }
}

/// The handler for `d = F()(a, ...)`, where the operands have the types `Ts`.
template <typename F, typename... Ts>
void apply(Warp& warp, const Instruction& instruction, uint32_t mask) {
  [&]<size_t... I>(std::index_sequence<I...>) {
    const Row* const rows[] = {&warp.in(instruction, I + 1)...};
    Row& result = warp.out(instruction);
    each_lane(mask, [&](int lane) { result[lane] = put(F()(get<Ts>((*rows[I])[lane])...)); });
  }
  (std::index_sequence_for<Ts...>());
}

/// Calls `choose` with a zero of the integer type, and returns its handler, or null for another type.
template <typename Choose>
Handler for_integer(Type type, const Choose& choose) {
  // clang-format off
  switch (type) {
    case Type::kS16: return choose(int16_t{});
    case Type::kU16: return choose(uint16_t{});
    case Type::kS32: return choose(int32_t{});
    case Type::kU32: return choose(uint32_t{});
    case Type::kS64: return choose(int64_t{});
    case Type::kU64: return choose(uint64_t{});
    default: return nullptr;
  }
  // clang-format on
}

template <typename Choose>
Handler for_float(Type type, const Choose& choose) {
  return type == Type::kF32 ? choose(0.0F) : (type == Type::kF64 ? choose(0.0) : nullptr);
}

/// The value of a float of any scalar type.
double float_from(Type type, uint64_t bits);

}  // namespace emulator
