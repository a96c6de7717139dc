#pragma once

#include <functional>

#include "backends/cpu/device.h"
#include "backends/view.h"
#include "runtime/backend.h"

namespace strop::cpu {

/// One run's memory, as a step sees it.
struct Frame {
  template <typename T = float>
  T* at(Address address) const {
    return reinterpret_cast<T*>(buffers[address.buffer] + address.bytes);
  }
  /// Null if there is no address.
  const float* at(const std::optional<Address>& address) const { return address ? at(*address) : nullptr; }

  const Kernels& kernels;
  ThreadPool& pool;
  std::byte* const* buffers;
};

using StepFunction = std::function<void(const Frame&)>;

/// A list of steps over numbered buffers. The planner fills it, and calls `seal` once.
class CpuPlan : public Plan {
 public:
  explicit CpuPlan(Device& device) : device_(device) {}

  uint32_t add_temporary(size_t bytes);
  uint32_t add_input(size_t index);
  /// The tensor must be aligned.
  uint32_t add_constant(Tensor tensor);
  /// Makes a temporary of the right size the region's next output.
  void make_output(uint32_t buffer, DType dtype, Shape shape);
  bool is_temporary(uint32_t buffer) const { return buffers_[buffer].kind == Kind::kTemporary; }
  /// Whether `view` is all of a temporary.
  bool fills_temporary(const View& view) const;
  /// The tensor behind a constant buffer, or null.
  const Tensor* constant(uint32_t buffer) const;

  /// `buffers` are all that `run` reads or writes.
  void add_step(KernelInfo info, std::span<const uint32_t> buffers, StepFunction run);
  /// Lays out the arena.
  void seal();

  void run(std::span<const Tensor* const> inputs, std::span<Tensor> outputs, Trace* trace) const override;

 private:
  enum class Kind { kTemporary, kInput, kOutput, kConstant };
  struct Buffer {
    Kind kind;
    /// The index of an input, output or constant, or a temporary's offset in the arena.
    size_t place = 0;
    Lifetime lifetime{.first = SIZE_MAX};
  };
  struct Step {
    StepFunction run;
    std::shared_ptr<KernelInfo> info;
  };

  uint32_t add(Buffer buffer);

  Device& device_;
  std::vector<Buffer> buffers_;
  std::vector<Tensor> constants_;
  std::vector<std::pair<DType, Shape>> outputs_;
  std::vector<Step> steps_;
  size_t arena_bytes_ = 0;
};

}  // namespace strop::cpu
