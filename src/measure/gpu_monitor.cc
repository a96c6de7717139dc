#include "measure/gpu_monitor.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <sstream>

namespace strop {
namespace {

// From NVML's interface.
constexpr int kSmClock = 1;
constexpr int kMemoryClock = 2;
constexpr int kDieSensor = 0;
constexpr unsigned kTextSize = 96;
// The power cap, a hardware slowdown, both thermal slowdowns and the power brake.
constexpr unsigned long long kHeldDown = 0x04 | 0x08 | 0x20 | 0x40 | 0x80;

struct Memory {
  unsigned long long total, free, used;
};

/// The index or the UUID of the GPU that CUDA numbers as `device` does. Empty if it is hidden.
std::string visible_gpu(std::string_view device) {
  const size_t colon = device.find(':');
  std::string id(colon == std::string_view::npos ? "0" : device.substr(colon + 1));
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible == nullptr) return id;
  std::istringstream list(visible);
  for (int position = std::atoi(id.c_str()); position >= 0; --position) {
    if (!std::getline(list, id, ',')) return {};
  }
  return id;
}

}  // namespace

class GpuMonitor::Nvml {
 public:
  ~Nvml() {
    if (started_) call("nvmlShutdown");
    if (library_ != nullptr) dlclose(library_);
  }

  /// Whether the function exists and succeeded.
  template <typename... Args>
  bool call(const char* name, Args... args) const {
    void* function = library_ != nullptr ? dlsym(library_, name) : nullptr;
    return function != nullptr && reinterpret_cast<int (*)(Args...)>(function)(args...) == 0;
  }

  /// For a function whose last argument receives its result.
  template <typename T, typename... Args>
  std::optional<T> get(const char* name, Args... args) const {
    T value{};
    return call(name, args..., &value) ? std::optional(value) : std::nullopt;
  }

  template <typename... Args>
  std::string text(const char* name, Args... args) const {
    char buffer[kTextSize + 1] = {};
    return call(name, args..., &buffer[0], kTextSize) ? buffer : "";
  }

 private:
  void* library_ = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
  bool started_ = call("nvmlInit_v2");
};

GpuMonitor::GpuMonitor(std::string_view device) : nvml_(std::make_unique<Nvml>()) {
  const std::string id = visible_gpu(device);
  if (id.empty()) return;
  const bool found = id.starts_with("GPU-") || id.starts_with("MIG-")
                         ? nvml_->call("nvmlDeviceGetHandleByUUID", id.c_str(), &device_)
                         : nvml_->call("nvmlDeviceGetHandleByIndex_v2", unsigned(std::atoi(id.c_str())), &device_);
  if (!found) return;
  record_ = {.name = nvml_->text("nvmlDeviceGetName", device_),
             .driver = nvml_->text("nvmlSystemGetDriverVersion"),
             .max_sm_mhz = nvml_->get<unsigned>("nvmlDeviceGetMaxClockInfo", device_, kSmClock)};
  if (const auto memory = nvml_->get<Memory>("nvmlDeviceGetMemoryInfo", device_)) {
    record_->memory_bytes = memory->total;
    used_at_start_ = memory->used;
  }
}

GpuMonitor::~GpuMonitor() = default;

void GpuMonitor::sample() {
  if (!record_) return;
  GpuRecord& gpu = *record_;
  if (const auto memory = nvml_->get<Memory>("nvmlDeviceGetMemoryInfo", device_)) {
    const size_t growth = memory->used - std::min<size_t>(memory->used, used_at_start_);
    gpu.peak_bytes = std::max(gpu.peak_bytes.value_or(0), growth);
  }
  for (const auto& [lowest, clock] : {std::pair(&gpu.sm_mhz, kSmClock), std::pair(&gpu.memory_mhz, kMemoryClock)}) {
    if (const auto mhz = nvml_->get<unsigned>("nvmlDeviceGetClockInfo", device_, clock)) {
      *lowest = std::min(lowest->value_or(*mhz), *mhz);
    }
  }
  if (const auto celsius = nvml_->get<unsigned>("nvmlDeviceGetTemperature", device_, kDieSensor)) {
    gpu.celsius = std::max(gpu.celsius.value_or(0), *celsius);
  }
  const auto reasons = nvml_->get<unsigned long long>("nvmlDeviceGetCurrentClocksThrottleReasons", device_);
  gpu.throttled |= (reasons.value_or(0) & kHeldDown) != 0;
}

}  // namespace strop
