// Loads, stores, atomic operations and asynchronous copies.

#include <algorithm>

#include "machine.h"

namespace emulator {
namespace {

template <typename T>
void load(Warp& warp, const Instruction& i, uint32_t mask) {
  const size_t count = i.operands[0].slots.size();
  each_lane(mask, [&](int lane) {
    const auto* from = reinterpret_cast<const T*>(warp.reach(i.space, i.operands[1], lane, count * sizeof(T), false));
    for (size_t part = 0; part < count; ++part) warp.out(i, part)[lane] = put(from[part]);
  });
}

template <typename T>
void store(Warp& warp, const Instruction& i, uint32_t mask) {
  const size_t count = i.operands[1].slots.size();
  each_lane(mask, [&](int lane) {
    auto* to = reinterpret_cast<T*>(warp.reach(i.space, i.operands[0], lane, count * sizeof(T), true));
    for (size_t part = 0; part < count; ++part) to[part] = get<T>(warp.in(i, 1, part)[lane]);
  });
}

template <typename T>
T updated(const Instruction& i, T old, T operand, T replacement) {
  if (i.has("add")) return old + operand;
  if (i.has("min")) return std::min(old, operand);
  if (i.has("max")) return std::max(old, operand);
  if (i.has("exch")) return operand;
  if (i.has("cas")) return old == operand ? replacement : old;
  if (i.has("inc")) return old >= operand ? 0 : old + 1;
  if constexpr (std::is_integral_v<T>) {
    if (i.has("or")) return old | operand;
    if (i.has("and")) return old & operand;
  }
  throw Fault("the operation is not known");
}

template <typename T>
void atomic(Warp& warp, const Instruction& i, uint32_t mask) {
  const size_t address = i.name == "atom" ? 1 : 0;
  each_lane(mask, [&](int lane) {
    T& place = *reinterpret_cast<T*>(warp.reach(i.space, i.operands[address], lane, sizeof(T), true, true));
    const T old = place;
    place = updated(i, old, get<T>(warp.in(i, address + 1)[lane]), get<T>(warp.in(i, i.operands.size() - 1)[lane]));
    if (address == 1) warp.out(i)[lane] = put(old);
  });
}

void start_copy(Warp& warp, const Instruction& i, uint32_t mask) {
  each_lane(mask, [&](int lane) {
    const int bytes = get<int>(warp.in(i, 2)[lane]);
    const int read = get<int>(warp.in(i, i.operands.size() - 1)[lane]);
    if (read > bytes || (i.has("cg") && bytes != 16)) throw Fault("it cannot copy {} of {} bytes", read, bytes);
    PendingCopy copy{get<uint32_t>(warp.in(i, 0)[lane] + i.operands[0].offset), bytes, warp.copy_groups[lane], {}};
    if (read > 0) std::memcpy(copy.data.data(), warp.reach(Space::kGlobal, i.operands[1], lane, bytes, false), read);
    // The bytes may change at any time from now on.
    std::memset(warp.reach(Space::kShared, i.operands[0], lane, bytes, true), 0xff, bytes);
    warp.copies[lane].push_back(copy);
  });
}

void commit_copies(Warp& warp, const Instruction& /*i*/, uint32_t mask) {
  each_lane(mask, [&](int lane) { ++warp.copy_groups[lane]; });
}

void wait_for_copies(Warp& warp, const Instruction& i, uint32_t mask) {
  each_lane(mask, [&](int lane) {
    const int first_pending = warp.copy_groups[lane] - (i.operands.empty() ? -1 : get<int>(warp.in(i, 0)[lane]));
    std::erase_if(warp.copies[lane], [&](const PendingCopy& copy) {
      if (copy.group < first_pending)
        std::memcpy(warp.shared.at(copy.to, copy.bytes, warp.index, true), copy.data.data(), copy.bytes);
      return copy.group < first_pending;
    });
  });
}

template <typename Choose>
Handler for_width(Type type, const Choose& choose) {
  if (type == Type::kS8) return choose(int8_t{});
  if (type == Type::kS16) return choose(int16_t{});
  if (type == Type::kS32) return choose(int32_t{});
  const int bytes = bytes_of(type);
  return bytes == 1   ? choose(uint8_t{})
         : bytes == 2 ? choose(uint16_t{})
         : bytes == 4 ? choose(uint32_t{})
                      : choose(uint64_t{});
}

Handler handler_for(const Instruction& i) {
  const std::string& name = i.name;
  if (name == "ld" || name == "ldu") return for_width(i.types[0], []<typename T>(T) -> Handler { return load<T>; });
  if (name == "st") return for_width(i.types[0], []<typename T>(T) -> Handler { return store<T>; });
  if (name == "atom" || name == "red") {
    const auto choose = []<typename T>(T) -> Handler { return atomic<T>; };
    return i.types[0] >= Type::kF32 ? for_float(i.types[0], choose) : for_integer(i.types[0], choose);
  }
  if (name == "cp" && !i.has("bulk")) {
    return i.has("commit_group") ? commit_copies
                                 : (i.has("wait_group") || i.has("wait_all") ? wait_for_copies : start_copy);
  }
  if (name == "griddepcontrol" && i.has("wait"))
    return [](Warp& warp, const Instruction&, uint32_t mask) { warp.in_turn |= mask; };
  // Kernels and blocks run one after another here.
  if (name == "membar" || name == "fence" || name == "griddepcontrol" || name == "prefetch")
    return [](Warp&, const Instruction&, uint32_t) {};
  if (name == "trap") return [](Warp&, const Instruction&, uint32_t) { throw Fault("the kernel stopped itself"); };
  return nullptr;
}

}  // namespace

bool decode_access(Instruction& instruction) { return (instruction.run = handler_for(instruction)) != nullptr; }

}  // namespace emulator
