#include "backends/cpu/plan.h"

#include <hwy/base.h>

#include <algorithm>

#include "base/cancel.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/recycling.h"

namespace strop::cpu {

uint32_t CpuPlan::add(Buffer buffer) {
  buffers_.push_back(buffer);
  return buffers_.size() - 1;
}

uint32_t CpuPlan::add_temporary(size_t bytes) {
  check_memory(bytes, 1);
  return add({.kind = Kind::kTemporary, .lifetime = {.bytes = bytes, .first = SIZE_MAX}});
}

uint32_t CpuPlan::add_input(size_t index) { return add({Kind::kInput, index}); }

uint32_t CpuPlan::add_constant(Tensor tensor) {
  constants_.push_back(std::move(tensor));
  return add({Kind::kConstant, constants_.size() - 1});
}

void CpuPlan::make_output(uint32_t buffer, DType dtype, Shape shape) {
  buffers_[buffer].kind = Kind::kOutput;
  buffers_[buffer].place = outputs_.size();
  outputs_.emplace_back(dtype, std::move(shape));
}

bool CpuPlan::fills_temporary(const View& view) const {
  const Buffer& buffer = buffers_[view.buffer];
  return buffer.kind == Kind::kTemporary && view.offset == 0 &&
         view.size() * size_of(view.dtype) == buffer.lifetime.bytes;
}

const Tensor* CpuPlan::constant(uint32_t buffer) const {
  return buffers_[buffer].kind == Kind::kConstant ? &constants_[buffers_[buffer].place] : nullptr;
}

void CpuPlan::add_step(KernelInfo info, std::span<const uint32_t> buffers, StepFunction run) {
  for (const uint32_t buffer : buffers) {
    Lifetime& lifetime = buffers_[buffer].lifetime;
    lifetime.first = std::min(lifetime.first, steps_.size());
    lifetime.last = steps_.size();
  }
  if (log_enabled(LogLevel::kDebug))
    log(LogLevel::kDebug, "{} {} runs as {}", info.op, to_string(info.output_shape), info.kernel);
  steps_.push_back({std::move(run), std::make_shared<KernelInfo>(std::move(info))});
}

void CpuPlan::seal() {
  std::vector<Buffer*> used;
  std::vector<Lifetime> lifetimes;
  for (Buffer& buffer : buffers_) {
    if (buffer.kind != Kind::kTemporary || buffer.lifetime.first == SIZE_MAX) continue;
    used.push_back(&buffer);
    lifetimes.push_back(buffer.lifetime);
  }
  const ArenaLayout layout = lay_out(lifetimes);
  for (size_t i = 0; i < used.size(); ++i) used[i]->place = layout.offsets[i];
  arena_bytes_ = layout.bytes;

  for (const auto& [kind, place, life] : buffers_) {
    if (life.first == SIZE_MAX || life.bytes == 0) continue;
    const size_t last = kind == Kind::kOutput ? steps_.size() - 1 : life.last;
    steps_[life.first].info->buffers.push_back(
        {life.bytes, last + 1 - life.first, kind == Kind::kOutput ? std::nullopt : std::optional(place)});
  }
}

void CpuPlan::run(std::span<const Tensor* const> inputs, std::span<Tensor> outputs, Trace* trace) const {
  {
    const RecyclingScope recycling;
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = Tensor(outputs_[i].first, outputs_[i].second);
  }

  // The table of buffers lives at the end of the arena.
  const ArenaPool::Lease arena(device_.arenas, arena_bytes_ + buffers_.size() * sizeof(std::byte*));
  auto** table = reinterpret_cast<std::byte**>(arena.data() + arena_bytes_);
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const size_t place = buffers_[i].place;
    switch (buffers_[i].kind) {
      case Kind::kTemporary:
        table[i] = arena.data() + place;
        break;
      case Kind::kOutput:
        table[i] = outputs[place].mutable_bytes();
        break;
      case Kind::kInput:
        table[i] = const_cast<std::byte*>(inputs[place]->bytes());
        break;
      case Kind::kConstant:
        table[i] = const_cast<std::byte*>(constants_[place].bytes());
        break;
    }
  }

#if HWY_IS_ASAN
  // An overrun within the arena would go unseen.
  std::vector<std::shared_ptr<std::byte>> separate;
  for (size_t i = 0; i < buffers_.size(); ++i) {
    if (buffers_[i].kind == Kind::kTemporary)
      table[i] = separate.emplace_back(allocate(buffers_[i].lifetime.bytes)).get();
  }
#endif

  const Frame frame{device_.kernels, device_.pool, table};
  int64_t start = trace != nullptr ? now_ns() : 0;
  for (size_t i = 0; i < steps_.size(); ++i) {
    if (i % 16 == 15) check_cancelled();
    steps_[i].run(frame);
    if (trace != nullptr) start = trace->emplace_back(TraceSpan{steps_[i].info, start, now_ns()}).end_ns;
  }
}

}  // namespace strop::cpu
