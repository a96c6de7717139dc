#include "backends/cuda/run/tensors.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "base/device.h"
#include "base/error.h"
#include "base/fork.h"

namespace strop::cuda {
namespace {

DevicePointer elements_of(const Tensor& tensor) { return reinterpret_cast<DevicePointer>(tensor.bytes()); }

void copy_within(DevicePointer to, DevicePointer from, size_t bytes, const Handle& stream) {
  if (bytes > 0) check(driver().cuMemcpyDtoDAsync(to, from, bytes, stream.get()), "copy a tensor");
}

/// Elements that are written by the work on one stream, and may be read on others.
class GpuMemory : public DeviceMemory {
 public:
  GpuMemory(std::shared_ptr<Pool> pool, std::shared_ptr<const void> memory, Handle stream)
      : pool_(std::move(pool)),
        stream_(std::move(stream)),
        written_(pool_->gpu.new_event()),
        memory_(std::move(memory)) {
    record(written_, stream_);
    // Whoever gets the memory next does so in this stream's order, which must then follow every reader's.
    release_ = pool_->gpu.own(this, [this](void*) {
      for (const Handle& reader : readers_) {
        driver().cuEventRecord(written_.get(), reader.get());
        driver().cuStreamWaitEvent(stream_.get(), written_.get(), 0);
      }
    });
  }

  int ordinal() const override { return pool_->gpu.ordinal; }

  std::function<Tensor()> fetch(const Tensor& tensor) const override {
    const Gpu::Scope scope(pool_->gpu);
    const std::shared_ptr<Pool::Staging> staging = pool_->staging(tensor.byte_size());
    if (tensor.size() > 0) {
      check(driver().cuMemcpyDtoHAsync(staging->memory.get(), elements_of(tensor), tensor.byte_size(), stream_.get()),
            "copy a tensor to the host");
    }
    record(staging->used, stream_);
    return [pool = pool_, staging, tensor] {
      const Gpu::Scope inner(pool->gpu);
      Tensor copy(tensor.dtype(), tensor.shape());
      wait_for_event(staging->used);
      std::memcpy(copy.mutable_bytes(), staging->memory.get(), copy.byte_size());
      return copy;
    };
  }

  Tensor duplicate(const Tensor& tensor) const override {
    const Gpu::Scope scope(pool_->gpu);
    return copy_to_tensor(pool_, tensor.dtype(), tensor.shape(), elements_of(tensor), stream_);
  }

  void share_with(uintptr_t stream) const override {
    const Gpu::Scope scope(pool_->gpu);
    read_on(borrowed_stream(stream));
  }

  void wait() const override {
    const Gpu::Scope scope(pool_->gpu);
    wait_for_event(written_);
  }

  void read_on(const Handle& stream) const {
    if (stream == stream_) return;
    wait_on(stream, written_);
    const ForkSafeLock lock(mutex_);
    if (std::ranges::count(readers_, stream) == 0) readers_.push_back(stream);
  }

 private:
  std::shared_ptr<Pool> pool_;
  Handle stream_;
  Handle written_;
  std::shared_ptr<const void> memory_;
  mutable std::mutex mutex_;
  mutable std::vector<Handle> readers_;
  /// It goes first.
  Handle release_;
};

/// What serves the callers' own tensors on a GPU: a pool for their copies, and a stream that waits for nothing.
const std::pair<std::shared_ptr<Pool>, Handle>& common_resources(const Gpu& gpu) {
  static std::mutex mutex;
  static auto& resources =
      *new std::map<int, std::pair<std::shared_ptr<Pool>, Handle>>;  // Tensors may outlive statics.
  const ForkSafeLock lock(mutex);
  auto& own = resources[gpu.ordinal];
  if (!own.first) own = {std::make_shared<Pool>(gpu, 0), gpu.new_stream()};
  return own;
}

}  // namespace

Tensor copy_to_tensor(const std::shared_ptr<Pool>& pool, DType dtype, const Shape& shape, DevicePointer from,
                      const Handle& stream) {
  const size_t bytes = element_count(shape) * size_of(dtype);
  const Handle memory = pool->allocate(bytes, stream, Pool::Use::kPassing);
  copy_within(address_of(memory), from, bytes, stream);
  return Tensor::on_device(dtype, shape, memory.get(), std::make_shared<GpuMemory>(pool, memory, stream));
}

void copy_from_tensor(Pool& pool, const Tensor& tensor, DevicePointer to, const Handle& stream,
                      const Handle& side_stream) {
  const size_t bytes = tensor.byte_size();
  if (const auto* memory = static_cast<const GpuMemory*>(tensor.device())) {
    if (memory->ordinal() != pool.gpu.ordinal)
      fail("a tensor is on cuda:{}, but the session runs on cuda:{}", memory->ordinal(), pool.gpu.ordinal);
    memory->read_on(stream);
    return copy_within(to, elements_of(tensor), bytes, stream);
  }
  const Handle landing = side_stream ? pool.allocate(bytes, side_stream, Pool::Use::kPassing, stream) : nullptr;
  const Handle& crossing = side_stream ? side_stream : stream;
  // The host fills one part while the one before crosses.
  constexpr size_t kPart = 2 << 20;
  for (size_t done = 0; done < bytes; done += kPart) {
    const size_t count = std::min(kPart, bytes - done);
    const std::shared_ptr<Pool::Staging> staging = pool.staging(count);
    std::memcpy(staging->memory.get(), tensor.bytes() + done, count);
    check(driver().cuMemcpyHtoDAsync((landing ? address_of(landing) : to) + done, staging->memory.get(), count,
                                     crossing.get()),
          "copy a tensor from the host");
    record(staging->used, crossing);
    if (landing && done + count == bytes) wait_on(stream, staging->used);
  }
  if (landing) copy_within(to, address_of(landing), bytes, stream);
}

Tensor borrow_tensor(DType dtype, Shape shape, const void* data, int ordinal, std::optional<uintptr_t> stream,
                     std::shared_ptr<const void> owner) {
  const Gpu& gpu = Gpu::open(ordinal);
  const Gpu::Scope scope(gpu);
  const auto& [pool, idle_stream] = common_resources(gpu);
  const auto memory =
      std::make_shared<GpuMemory>(pool, std::move(owner), stream ? borrowed_stream(*stream) : idle_stream);
  return Tensor::on_device(dtype, std::move(shape), data, memory, true);
}

}  // namespace strop::cuda
