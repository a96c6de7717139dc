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

Handle current_stream() { return borrowed_stream(StreamScope::current().value_or(kDefaultStream)); }

/// Elements that are written by the work on one stream, and may be used on others.
class GpuMemory : public DeviceMemory {
 public:
  /// The pool's `memory`, which the work now on `stream` fills, and which is freed in that stream's order.
  GpuMemory(std::shared_ptr<Pool> pool, Handle memory, const Handle& stream)
      : pool_(std::move(pool)), stream_(lasting(stream)), memory_(std::move(memory)), writer_(stream_.get()) {
    record(written_ = pool_->gpu.new_event(), stream);
  }

  /// A caller's, as `borrow_tensor` describes it.
  GpuMemory(std::shared_ptr<Pool> pool, std::optional<uintptr_t> stream)
      : pool_(std::move(pool)),
        stream_(lasting(callers_stream(stream.value_or(kDefaultStream)))),
        is_waited_for_(!stream),
        sharers_{stream_} {}

  ~GpuMemory() override {
    try {
      const Gpu::Scope scope(pool_->gpu);
      // Whoever gets the pool's memory next does so in this stream's order.
      if (memory_) precede(stream_, true);
      if (is_waited_for_) std::ranges::for_each(uses_, wait_for_event);
    } catch (const Error&) {  // After a fork, a fault of the GPU or the driver's exit, nothing uses the memory.
    }
  }

  int ordinal() const override { return pool_->gpu.ordinal; }

  std::function<Tensor()> fetch(const Tensor& tensor) const override {
    const Gpu::Scope scope(pool_->gpu);
    const std::shared_ptr<Pool::Staging> staging = pool_->staging(tensor.byte_size());
    precede(stream_, false);
    if (tensor.size() > 0) {
      check(driver().cuMemcpyDtoHAsync(staging->memory.get(), elements_of(tensor), tensor.byte_size(), stream_.get()),
            "copy a tensor to the host");
    }
    record(staging->used, stream_);
    return [pool = pool_, staging, tensor] {
      const Gpu::Scope inner(pool->gpu);
      wait_for_event(staging->used);
      Tensor copy(tensor.dtype(), tensor.shape());
      std::memcpy(copy.mutable_bytes(), staging->memory.get(), copy.byte_size());
      return copy;
    };
  }

  Tensor duplicate(const Tensor& tensor) const override { return copy_to_device(pool_, tensor); }

  void share_with(uintptr_t stream) const override {
    const Gpu::Scope scope(pool_->gpu);
    precede(borrowed_stream(stream), false);
    const Handle sharer = lasting(borrowed_stream(stream));
    const ForkSafeLock lock(mutex_);
    if (std::ranges::count(sharers_, sharer) == 0) sharers_.push_back(sharer);
  }

  void wait() const override {
    const Gpu::Scope scope(pool_->gpu);
    const Handle written = [&] {
      const ForkSafeLock lock(mutex_);
      return written_;
    }();
    if (written) wait_for_event(written);
  }

  /// Has `enqueue` put work that reads or writes the elements on `stream`, in its turn.
  void use(const Handle& stream, bool writes, const std::function<void()>& enqueue) const {
    precede(stream, writes);
    enqueue();
    if (stream == stream_ && !writes && !is_waited_for_) return;
    // An event stands for the use, so that the stream need not outlive the tensor.
    const Handle done = pool_->gpu.new_event();
    record(done, stream);
    const ForkSafeLock lock(mutex_);
    uses_.erase(uses_.begin(), std::ranges::find_if_not(uses_, has_happened));
    uses_.push_back(done);
    if (writes) std::tie(written_, writer_) = std::pair(done, nullptr);
  }

 private:
  /// Makes later work on `stream` wait for what may write the elements, and if it `writes`, for what reads them.
  void precede(const Handle& stream, bool writes) const {
    const ForkSafeLock lock(mutex_);
    if (written_ && (writer_ == nullptr || stream.get() != writer_)) wait_on(stream, written_);
    for (size_t i = 0; writes && i < uses_.size(); ++i) wait_on(stream, uses_[i]);
    if (writes) order(stream_, stream);
    for (const Handle& sharer : sharers_) order(sharer, stream);
  }

  void order(const Handle& first, const Handle& second) const {
    if (first == second) return;
    const Handle reached = pool_->gpu.new_event();
    record(reached, first);
    wait_on(second, reached);
  }

  std::shared_ptr<Pool> pool_;
  Handle stream_;
  /// Null where it is a caller's.
  Handle memory_;
  bool is_waited_for_ = false;
  mutable std::mutex mutex_;
  mutable Handle written_;
  /// A stream that is known to follow `written_`.
  mutable void* writer_ = nullptr;
  /// The ends of Strop's own reads and writes that may be pending, the oldest first.
  mutable std::vector<Handle> uses_;
  /// Streams on which a caller may read or write the elements at any time.
  mutable std::vector<Handle> sharers_;
};

const GpuMemory* memory_of(const Tensor& tensor) { return static_cast<const GpuMemory*>(tensor.device()); }

template <typename Fill>
Tensor new_tensor(const std::shared_ptr<Pool>& pool, DType dtype, const Shape& shape, const Handle& stream, Fill fill) {
  const size_t bytes = element_count(shape) * size_of(dtype);
  const Handle memory = pool->allocate(bytes, stream, Pool::Use::kPassing, lasting(stream));
  fill(address_of(memory), bytes);
  return Tensor::on_device(dtype, shape, memory.get(), std::make_shared<GpuMemory>(pool, memory, stream));
}

/// Room for bytes that cross on `side_stream`. Null where there is none, since they can wait for `stream` instead.
Handle landing_for(Pool& pool, size_t bytes, const Handle& stream, const Handle& side_stream) {
  try {
    return side_stream && bytes > 0 ? pool.allocate(bytes, side_stream, Pool::Use::kPassing, stream) : nullptr;
  } catch (const OutOfMemory&) {
    return nullptr;
  }
}

}  // namespace

Tensor copy_to_tensor(const std::shared_ptr<Pool>& pool, DType dtype, const Shape& shape, DevicePointer from,
                      const Handle& stream) {
  return new_tensor(pool, dtype, shape, stream,
                    [&](DevicePointer to, size_t bytes) { copy_within(to, from, bytes, stream); });
}

void copy_from_tensor(Pool& pool, const Tensor& tensor, DevicePointer to, const Handle& stream,
                      const Handle& side_stream) {
  const size_t bytes = tensor.byte_size();
  if (const GpuMemory* memory = memory_of(tensor)) {
    check_reachable(memory->ordinal(), pool.gpu.ordinal);
    return memory->use(stream, false, [&] { copy_within(to, elements_of(tensor), bytes, stream); });
  }
  const Handle landing = landing_for(pool, bytes, stream, side_stream);
  const Handle& crossing = landing ? side_stream : stream;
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
    // After every part, since a failure of the next one frees the landing in this stream's order.
    if (landing) wait_on(stream, staging->used);
  }
  if (landing) copy_within(to, address_of(landing), bytes, stream);
}

std::shared_ptr<Pool> common_pool(int ordinal) {
  constexpr uint64_t kKeptBytes = 64 << 20;
  static std::mutex mutex;
  static auto& pools = *new std::map<int, std::shared_ptr<Pool>>;  // Tensors may outlive static objects.
  const Gpu& gpu = Gpu::open(ordinal);
  const ForkSafeLock lock(mutex);
  std::shared_ptr<Pool>& pool = pools[ordinal];
  if (!pool) pool = std::make_shared<Pool>(gpu, 0, kKeptBytes);
  return pool;
}

Tensor copy_to_device(const std::shared_ptr<Pool>& pool, const Tensor& source) {
  const Gpu::Scope scope(pool->gpu);
  const Handle stream = current_stream();
  return new_tensor(pool, source.dtype(), source.shape(), stream,
                    [&](DevicePointer to, size_t) { copy_from_tensor(*pool, source, to, stream); });
}

void overwrite(const Tensor& target, const Tensor& source) {
  const std::shared_ptr<Pool> pool = common_pool(target.device()->ordinal());
  const Gpu::Scope scope(pool->gpu);
  const Handle stream = current_stream();
  memory_of(target)->use(stream, true, [&] { copy_from_tensor(*pool, source, elements_of(target), stream); });
}

Tensor borrow_tensor(DType dtype, Shape shape, const void* data, int ordinal, std::optional<uintptr_t> stream) {
  if (dtype == DType::kString || is_container(dtype)) fail("a {} cannot be on a GPU", name_of(dtype));
  const std::shared_ptr<Pool> pool = common_pool(ordinal);
  const Gpu::Scope scope(pool->gpu);
  return Tensor::on_device(dtype, std::move(shape), data, std::make_shared<GpuMemory>(pool, stream), true);
}

void check_reachable(int ordinal, std::optional<int> own) {
  if (!own) fail("it is on cuda:{}, but the session does not run on a GPU", ordinal);
  if (*own != ordinal) fail("it is on cuda:{}, but is needed on cuda:{}", ordinal, *own);
}

}  // namespace strop::cuda
