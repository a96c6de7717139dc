#include "machine.h"

#include <algorithm>
#include <climits>
#include <utility>

namespace emulator {
namespace {

using Flow = Instruction::Flow;

uint32_t lanes_passing(const Warp& warp, const Operand& guard, uint32_t mask) {
  if (guard.slots.empty()) return mask;
  const Row& row = warp.row(guard.slots[0]);
  uint32_t passing = 0;
  for (int lane = 0; lane < kLanes; ++lane) passing |= static_cast<uint32_t>(row[lane] & 1) << lane;
  return (guard.negated ? ~passing : passing) & mask;
}

/// Runs the lanes that are furthest back, which lets those that have parted meet again, up to a change of flow.
void step(Warp& warp, uint64_t& executed) {
  const uint32_t free = warp.alive & ~warp.at_barrier & ~warp.waiting;
  int at = INT_MAX;
  each_lane(free, [&](int lane) { at = std::min(at, warp.next[lane]); });
  uint32_t mask = 0;
  int next_group = INT_MAX;
  each_lane(warp.alive & ~warp.at_barrier, [&](int lane) {
    if (warp.next[lane] == at) mask |= 1U << lane;
    if (warp.next[lane] > at) next_group = std::min(next_group, warp.next[lane]);
  });
  warp.waiting &= ~mask;
  const auto send = [&](uint32_t lanes, int to) { each_lane(lanes, [&](int lane) { warp.next[lane] = to; }); };

  for (; at < next_group; ++at) {
    const Instruction& instruction = warp.module.code[at];
    const uint32_t active = lanes_passing(warp, instruction.guard, mask);
    ++executed;
    if (active == 0) continue;
    if (instruction.flow == Flow::kCollective) {
      // The mask of members is last, where an instruction has one.
      const uint64_t members =
          instruction.has("aligned") ? ~0U : warp.row(instruction.operands.back().slots[0])[std::countr_zero(active)];
      if (instruction.has("aligned") && warp.alive != ~0U) throw Fault("{} needs a whole warp", instruction.text);
      if ((members & warp.alive & ~mask) != 0) {
        warp.waiting |= mask;
        break;
      }
    }
    if (instruction.flow == Flow::kPlain || instruction.flow == Flow::kCollective) {
      try {
        instruction.run(warp, instruction, active);
      } catch (const Fault& fault) {
        throw Fault("{}: {}", instruction.text, fault.what());
      }
      continue;
    }
    send(mask, at + 1);
    if (instruction.flow == Flow::kExit) warp.alive &= ~active;
    if (instruction.flow == Flow::kBarrier) warp.at_barrier |= active;
    if (instruction.flow == Flow::kBranch) send(active, instruction.targets[0]);
    if (instruction.flow == Flow::kIndirect)
      each_lane(active, [&](int lane) {
        warp.next[lane] = instruction.targets.at(get<uint32_t>(warp.in(instruction, 0)[lane]));
      });
    // Lanes that wait for ones that have ended may go on.
    if (instruction.flow == Flow::kExit) warp.waiting = 0;
    return;
  }
  send(mask, at);
}

void start(Warp& warp, const std::array<unsigned, 3>& block) {
  const auto& [blocks, threads, shared_bytes, parameters, overlaps] = warp.launch;
  const unsigned first = warp.index * kLanes;
  const unsigned count = std::min<unsigned>(threads[0] * threads[1] * threads[2] - first, kLanes);
  warp.alive = ~0U >> (kLanes - count);
  warp.at_barrier = warp.waiting = 0;
  warp.in_turn = overlaps ? 0 : ~0U;
  warp.next.fill(warp.module.entry);
  warp.copy_groups.fill(0);
  for (int axis = 0; axis < 3; ++axis) {
    warp.registers[kBlockSize + axis].fill(threads[axis]);
    warp.registers[kBlock + axis].fill(block[axis]);
    warp.registers[kGridSize + axis].fill(blocks[axis]);
  }
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    warp.copies[lane].clear();
    warp.registers[kLaneId][lane] = lane;
    warp.registers[kThread][lane] = (first + lane) % threads[0];
    warp.registers[kThread + 1][lane] = (first + lane) / threads[0] % threads[1];
    warp.registers[kThread + 2][lane] = (first + lane) / threads[0] / threads[1];
  }
}

void run_block(std::vector<Warp>& warps, uint64_t& executed) {
  for (bool is_alive = true; is_alive; warps[0].shared.pass_barrier()) {
    is_alive = false;
    int barrier = -1;
    for (Warp& warp : warps) {
      warp.at_barrier = 0;
      while ((warp.alive & ~warp.at_barrier & ~warp.waiting) != 0) step(warp, executed);
      if (warp.waiting != 0) throw Fault("lanes of warp {} wait for each other at different instructions", warp.index);
      each_lane(warp.alive, [&](int lane) {
        if (std::exchange(is_alive, true) && warp.next[lane] != barrier)
          throw Fault("threads of one block are at different barriers");
        barrier = warp.next[lane];
      });
    }
  }
}

}  // namespace

std::byte* Warp::reach(Space space, const Operand& operand, int lane, size_t bytes, bool writes, bool is_atomic) {
  uint64_t address = row(operand.slots[0])[lane] + operand.offset;
  if (address % bytes != 0) throw Fault("{} bytes at {:#x} are not aligned", bytes, address);
  if (space == Space::kShared) address = static_cast<uint32_t>(address);
  if (space <= Space::kGlobal && address >= window_of(Space::kShared)) {
    space = static_cast<Space>((address >> 56) - 0xe0);
    address -= window_of(space);
  }
  const auto within = [&](const std::byte* data, size_t size) {
    if (address >= size || address + bytes > size)
      throw Fault("{} bytes at {:#x} are outside their space", bytes, address);
    return const_cast<std::byte*>(data) + address;
  };
  switch (space) {
    case Space::kGeneric:
    case Space::kGlobal: {
      GlobalMemory::Range& range = global.holding(address, bytes);
      range.is_written |= writes;
      if (range.is_written && (in_turn >> lane & 1) == 0)
        throw Fault("it races with the kernel before for {:#x}", address);
      return range.data + (address - range.start);
    }
    case Space::kShared:
      return is_atomic ? shared.unchecked(address, bytes) : shared.at(address, bytes, index, writes);
    case Space::kLocal:
      return within(local.data() + lane * module.local_bytes, module.local_bytes);
    case Space::kParameter:
      return within(launch.parameters.data(), launch.parameters.size());
    case Space::kTable:
      return within(module.tables.data(), module.tables.size());
  }
  throw Fault("{:#x} is no address", address);
}

uint64_t execute(const Module& module, const Launch& launch, GlobalMemory& memory) {
  SharedMemory shared;
  std::vector<Warp> warps;
  for (unsigned first = 0; first < launch.threads[0] * launch.threads[1] * launch.threads[2]; first += kLanes) {
    warps.push_back({module, launch, memory, shared, static_cast<int>(warps.size()), std::vector<Row>(module.registers),
                     std::vector<std::byte>(kLanes * module.local_bytes)});
  }
  uint64_t executed = 0;
  // The last block comes first, since a kernel may not count on any order.
  for (uint64_t block = uint64_t{launch.blocks[0]} * launch.blocks[1] * launch.blocks[2]; block-- > 0;) {
    const auto digit = [&](uint64_t below, unsigned count) { return static_cast<unsigned>(block / below % count); };
    shared.start_block(module.shared_bytes + launch.dynamic_shared_bytes);
    for (Warp& warp : warps) {
      start(warp, {digit(1, launch.blocks[0]), digit(launch.blocks[0], launch.blocks[1]),
                   digit(uint64_t{launch.blocks[0]} * launch.blocks[1], launch.blocks[2])});
    }
    run_block(warps, executed);
  }
  return executed;
}

}  // namespace emulator
