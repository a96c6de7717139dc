#include "backends/cuda/run/layout.h"

#include "runtime/arena.h"

namespace strop::cuda {
namespace {

std::map<uint32_t, Lifetime> lifetimes_in(const Schedule& schedule) {
  std::map<uint32_t, Lifetime> lifetimes;
  const auto use = [&](std::optional<uint32_t> buffer, size_t step) {
    if (!buffer) return;
    // `lay_out` adds a cache line, which makes a whole number of alignments again.
    constexpr size_t kCacheLine = 64;
    const size_t padded = round_up(static_cast<int64_t>(schedule.buffers[*buffer].bytes()) + 1, kBufferAlignment);
    lifetimes.try_emplace(*buffer, Lifetime{padded - kCacheLine, step}).first->second.last = step;
  };
  for (const Terminal& input : schedule.inputs) use(input.buffer, 0);
  for (size_t step = 0; step < schedule.steps.size(); ++step) {
    for (const Access& access : schedule.steps[step].candidates[0].accesses()) use(access.buffer, step);
  }
  for (const Terminal& output : schedule.outputs) use(output.buffer, schedule.steps.size());
  return lifetimes;
}

}  // namespace

Layout lay_out_schedule(const Schedule& schedule) {
  const size_t steps = schedule.steps.size();
  Layout layout{.offsets = std::vector<size_t>(schedule.buffers.size())};
  layout.born.resize(steps);
  std::vector<uint32_t> temporaries;
  std::vector<Lifetime> lifetimes;
  for (const auto& [buffer, lifetime] : lifetimes_in(schedule)) {
    const Buffer::Kind kind = schedule.buffers[buffer].kind;
    if (kind == Buffer::Kind::kConstant) layout.constants.push_back(buffer);
    if (kind == Buffer::Kind::kFault) layout.faults.push_back(buffer);
    if (kind != Buffer::Kind::kTemporary) continue;
    temporaries.push_back(buffer);
    lifetimes.push_back(lifetime);
  }
  const ArenaLayout arena = lay_out(lifetimes);
  layout.arena_bytes = kCounterBytes + arena.bytes;
  for (size_t i = 0; i < temporaries.size(); ++i) {
    layout.offsets[temporaries[i]] = kCounterBytes + arena.offsets[i];
    const auto [bytes, first, last] = lifetimes[i];
    if (first < steps)
      layout.born[first].push_back(
          {schedule.buffers[temporaries[i]].bytes(), std::min(last + 1, steps) - first, arena.offsets[i]});
  }
  return layout;
}

}  // namespace strop::cuda
