#include "device.h"

#include <cstdio>
#include <cstdlib>
#include <utility>

namespace emulator {

thread_local int context_depth = 0;

int64_t setting(const char* name, int64_t absent) {
  const char* text = std::getenv(fmt::format("EMULATOR_{}", name).c_str());
  return text != nullptr ? std::atoll(text) : absent;
}

Device& device() {
  static auto* const only = new Device;
  return *only;
}

CUstream_st& Device::stream(CUstream handle) {
  if (handle == nullptr || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD) return default_stream;
  if (!streams.contains(handle)) throw Fault("a stream is used that is destroyed, or never was one");
  return *handle;
}

void Device::enqueue(CUstream handle, std::function<void()> action) {
  CUstream_st& own = stream(handle);
  own.ends_in_kernel = false;
  if (own.capture) return own.capture->push_back(std::move(action));
  own.last = std::make_shared<Work>(Work{{own.last}, std::move(action)});
}

void Device::finish(const std::shared_ptr<Work>& work) {
  for (std::vector<std::shared_ptr<Work>> stack = {work}; !stack.empty();) {
    const std::shared_ptr<Work> top = stack.back();
    if (top && !top->after.empty()) {
      stack.push_back(std::move(top->after.back()));
      top->after.pop_back();
      continue;
    }
    stack.pop_back();
    if (!top || !top->action) continue;
    std::exchange(top->action, nullptr)();
    top->finished_at = clock;
  }
}

void Device::finish_all() {
  finish(default_stream.last);
  for (const CUstream each : streams) finish(each->last);
  for (const std::shared_ptr<Work>& work : std::exchange(orphans, {})) finish(work);
}

CUresult call(const char* name, const std::function<void()>& body) {
  const std::scoped_lock lock(device().mutex);
  ++device().counts[name];
  if (context_depth == 0) return CUDA_ERROR_INVALID_CONTEXT;
  if (device().failure != CUDA_SUCCESS) return device().failure;
  try {
    body();
    return CUDA_SUCCESS;
  } catch (const Refusal& refusal) {
    return refusal.result;
  } catch (const Fault& fault) {
    std::fprintf(stderr, "emulator: %s\n", fault.what());
    return device().failure = CUDA_ERROR_LAUNCH_FAILED;
  }
}

}  // namespace emulator

/// For tests: how often a function was called, or `kernels`, `overlapping kernels`, `bytes to device`, `bytes to host`
/// or `bytes allocated`.
extern "C" int64_t emulator_count(const char* name) {
  emulator::Device& device = emulator::device();
  const std::scoped_lock lock(device.mutex);
  return name == std::string_view("bytes allocated") ? static_cast<int64_t>(device.allocated) : device.counts[name];
}
