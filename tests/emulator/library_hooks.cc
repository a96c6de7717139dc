#include "library_hooks.h"

#include "device.h"

namespace emulator {
namespace {

bool enter(const char* name) {
  return call(name, [] {}) == CUDA_SUCCESS;
}

bool enqueue(CUstream stream, const char* name, double microseconds, std::function<void(const Reach&)> work) {
  const auto action = [name, microseconds, work = std::move(work)] {
    work([](uint64_t address, size_t bytes) { return device().memory.at(address, bytes); });
    device().clock += microseconds;
    ++device().counts[name];
  };
  return call("library calls", [&] { device().enqueue(stream, action); }) == CUDA_SUCCESS;
}

}  // namespace
}  // namespace emulator

const emulator::LibraryHooks emulator_library_hooks = {emulator::setting, emulator::enter, emulator::enqueue};
