#include "backends/cuda/driver/gpu.h"

#include <map>
#include <shared_mutex>

#include "backends/cuda/driver/libraries.h"
#include "base/fork.h"
#include "base/text.h"

namespace strop::cuda {
namespace {

// Waiting for a whole context is an error while any of its streams captures, and spoils the capture.
std::shared_mutex captures;

enum class Attribute { kMultiprocessors = 16, kMajor = 75, kMinor = 76, kSharedBytes = 97, kHasPools = 115 };

int attribute(int device, Attribute which) {
  int value = 0;
  check(driver().cuDeviceGetAttribute(&value, static_cast<int>(which), device), "describe itself");
  return value;
}

Chip describe_chip(int device) {
  char name[256] = {};
  check(driver().cuDeviceGetName(name, sizeof name - 1, device), "describe itself");
  const Chip chip{name, 10 * attribute(device, Attribute::kMajor) + attribute(device, Attribute::kMinor),
                  attribute(device, Attribute::kMultiprocessors), attribute(device, Attribute::kSharedBytes)};
  if (chip.capability < kOldestCapability) {
    throw Unavailable(fmt::format("the {} has compute capability {:.1f}, but Strop needs {:.1f}", chip.name,
                                  chip.capability / 10.0, kOldestCapability / 10.0),
                      {});
  }
  if (attribute(device, Attribute::kHasPools) == 0)
    throw Unavailable(fmt::format("the {} has no memory pools here, as under some virtual GPUs", chip.name), {});
  return chip;
}

}  // namespace

Handle borrowed_stream(uintptr_t stream) {
  return {Handle(), reinterpret_cast<void*>(stream != 0 ? stream : kDefaultStream)};
}

Handle callers_stream(uintptr_t stream) {
  const Handle borrowed = borrowed_stream(stream);
  int capturing = 0;
  check(driver().cuStreamIsCapturing(borrowed.get(), &capturing), "use the given stream");
  if (capturing != 0) fail("the stream is capturing a graph, which a run cannot be part of");
  return borrowed;
}

Handle lasting(const Handle& stream) {
  return reinterpret_cast<uintptr_t>(stream.get()) == kThreadStream ? borrowed_stream(kDefaultStream) : stream;
}

Gpu::Scope::Scope(const Gpu& gpu) { check(driver().cuCtxPushCurrent(gpu.context_), "make its context current"); }

Gpu::Scope::~Scope() {
  void* popped = nullptr;
  driver().cuCtxPopCurrent(&popped);
}

const Gpu& Gpu::open(int ordinal) {
  static std::mutex mutex;
  static auto& opened = *new std::map<int, Gpu>;  // Sessions may outlive static objects.
  const Driver& api = driver();
  const ForkSafeLock lock(mutex);
  if (const auto found = opened.find(ordinal); found != opened.end()) return found->second;

  int count = 0;
  check(api.cuDeviceGetCount(&count), "be counted");
  if (ordinal < 0 || ordinal >= count)
    throw Unavailable(fmt::format("there is no cuda:{}, since the driver finds {}", ordinal, plural(count, "GPU")), {});
  int device = 0;
  check(api.cuDeviceGet(&device, ordinal), "be opened");
  Gpu gpu;
  gpu.ordinal = ordinal;
  gpu.chip = describe_chip(device);
  // Graphs have kept the attribute since CUDA 12.3.
  gpu.overlaps_launches = gpu.chip.capability >= 90 && api.version >= 12030;
  check(api.cuDevicePrimaryCtxRetain(&gpu.context_, device), "make a context");
  return opened[ordinal] = gpu;
}

Handle Gpu::own(void* raw, std::function<void(void*)> release) const {
  return {raw, [this, release = std::move(release)](void* owned) {
            // Once the process is ending, the driver refuses every call, and has freed everything.
            if (driver_was_forked() || driver().cuCtxPushCurrent(context_) != 0) return;
            release(owned);
            driver().cuCtxPopCurrent(&owned);
          }};
}

Handle Gpu::new_stream() const {
  constexpr unsigned kNonBlocking = 1;
  void* stream = nullptr;
  check(driver().cuStreamCreate(&stream, kNonBlocking), "make a stream");
  return own(stream, driver().cuStreamDestroy);
}

Handle Gpu::new_event(bool timed) const {
  constexpr unsigned kUntimed = 2;
  void* event = nullptr;
  check(driver().cuEventCreate(&event, timed ? 0 : kUntimed), "make an event");
  return own(event, driver().cuEventDestroy);
}

Handle Gpu::new_pinned(size_t bytes) const {
  constexpr unsigned kPortableAndMapped = 3;
  void* memory = nullptr;
  const int result = driver().cuMemHostAlloc(&memory, bytes, kPortableAndMapped);
  if (result == kOutOfMemory)
    fail("the host cannot pin {} of memory for the GPU", format_bytes(static_cast<double>(bytes)));
  check(result, "pin memory of the host");
  return own(memory, driver().cuMemFreeHost);
}

Handle Gpu::capture(const std::function<void(void*)>& enqueue) const {
  // The stricter modes would make other threads' calls fail meanwhile.
  constexpr int kRelaxed = 2;
  const Handle stream = new_stream();
  const std::shared_lock capturing(captures);
  check(driver().cuStreamBeginCapture(stream.get(), kRelaxed), "capture a graph");
  std::exception_ptr failure;
  try {
    enqueue(stream.get());
  } catch (...) {
    failure = std::current_exception();
  }
  void* graph = nullptr;
  const int ended = driver().cuStreamEndCapture(stream.get(), &graph);
  const Handle captured = graph != nullptr ? own(graph, driver().cuGraphDestroy) : nullptr;
  if (failure) std::rethrow_exception(failure);
  check(ended, "capture a graph");
  void* executable = nullptr;
  check(driver().cuGraphInstantiateWithFlags(&executable, graph, 0), "instantiate a graph");
  return own(executable, driver().cuGraphExecDestroy);
}

void Gpu::wait() const {
  const Scope scope(*this);
  const std::lock_guard no_capture(captures);
  check(driver().cuCtxSynchronize(), "finish its work");
}

void record(const Handle& event, const Handle& stream) {
  check(driver().cuEventRecord(event.get(), stream.get()), "record an event");
}

void record_in_graph(const Handle& event, void* stream) {
  constexpr unsigned kAsNode = 1;
  check(driver().cuEventRecordWithFlags(event.get(), stream, kAsNode), "record an event");
}

void wait_on(const Handle& stream, const Handle& event) {
  check(driver().cuStreamWaitEvent(stream.get(), event.get(), 0), "order two streams");
}

bool has_happened(const Handle& event) {
  const int result = driver().cuEventQuery(event.get());
  if (result != kNotReady) check(result, "finish its work");
  return result == 0;
}

void wait_for_event(const Handle& event) { check(driver().cuEventSynchronize(event.get()), "finish its work"); }
void wait_for_stream(const Handle& stream) { check(driver().cuStreamSynchronize(stream.get()), "finish its work"); }

double seconds_between(const Handle& first, const Handle& second) {
  float milliseconds = 0;
  check(driver().cuEventElapsedTime(&milliseconds, first.get(), second.get()), "tell the time");
  return milliseconds * 1e-3;
}

}  // namespace strop::cuda
