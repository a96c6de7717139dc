#include "backends/cuda/driver/api.h"

#include "backends/cuda/driver/libraries.h"
#include "base/fork.h"

namespace strop::cuda {
namespace {

constexpr int kOldestDriver = 12000;
constexpr const char* kNewerDriver = "install NVIDIA's driver 525 or newer, as with 'sudo ubuntu-drivers install'";

/// One more than `fork_count()` was when the driver started.
std::atomic<uint64_t> started_at = 0;

std::string words_for(const Driver& api, int result) {
  const char* words = nullptr;
  api.cuGetErrorString(result, &words);
  return fmt::format("{} (error {})", words != nullptr ? words : "unknown", result);
}

[[noreturn]] void explain_failed_start(const Driver& api, int result) {
  constexpr int kNoDevice = 100;
  constexpr int kMismatch = 803;
  constexpr int kCompatibilityUnsupported = 804;
  if (result == kNoDevice) {
    if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES"))
      throw Unavailable(fmt::format("the driver finds no GPU, with CUDA_VISIBLE_DEVICES='{}'", visible),
                        "unset CUDA_VISIBLE_DEVICES");
    throw Unavailable("the driver finds no GPU",
                      "see whether 'nvidia-smi' lists one; start a container with '--gpus all'");
  }
  if (result == kMismatch || result == kCompatibilityUnsupported) {
    throw Unavailable(fmt::format("{} does not match the driver in the kernel", api.path),
                      "reboot if the driver was updated, or take that folder off LD_LIBRARY_PATH");
  }
  throw Unavailable(fmt::format("the driver does not start: {}", words_for(api, result)), "see what 'nvidia-smi' says");
}

Driver start() {
  const Library library("libcuda.so.1", {});
  if (!library) {
    throw Unavailable(fmt::format("NVIDIA's driver is missing ({})", library.error()),
                      fmt::format("{}; start a container with '--gpus all'", kNewerDriver));
  }
  Driver api{.path = library.path()};
  int (*get_version)(int*) = nullptr;
  library.bind(get_version, "cuDriverGetVersion", kNewerDriver);
  if (get_version(&api.version) != 0)
    throw Unavailable(fmt::format("{} is a stub, and not a driver", api.path), "take its folder off LD_LIBRARY_PATH");
  if (api.version < kOldestDriver) {
    throw Unavailable(fmt::format("the driver serves CUDA {}, but Strop needs {}", cuda_version_text(api.version),
                                  cuda_version_text(kOldestDriver)),
                      kNewerDriver);
  }
#define STROP_BIND(name, suffix, ...) library.bind(api.name, #name #suffix, kNewerDriver);
  STROP_DRIVER_FUNCTIONS(STROP_BIND)
#undef STROP_BIND
  if (const int result = api.cuInit(0); result != 0) explain_failed_start(api, result);
  started_at = fork_count() + 1;
  return api;
}

}  // namespace

const Driver& driver() {
  if (driver_was_forked()) {
    throw Unavailable("this process was forked after CUDA had started",
                      "start workers with multiprocessing's 'spawn', or make the session after the fork");
  }
  static const Driver* const api = new Driver(start());  // Sessions may outlive static objects.
  return *api;
}

bool driver_was_forked() { return started_at != 0 && started_at != fork_count() + 1; }

void check(int result, const char* doing) {
  if (result == kOutOfMemory) throw OutOfMemory(fmt::format("it cannot {}", doing));
  if (result != 0) fail("the GPU cannot {}: {}", doing, words_for(driver(), result));
}

std::string cuda_version_text(int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

}  // namespace strop::cuda
