#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace strop {

/// A figure that the device does not give is absent.
struct GpuRecord {
  std::string name;
  std::string driver;
  std::optional<size_t> memory_bytes;
  /// The most that the whole device's memory in use has grown since the monitor was made.
  std::optional<size_t> peak_bytes;
  /// The lowest clocks and the highest temperature that were sampled.
  std::optional<unsigned> sm_mhz;
  std::optional<unsigned> max_sm_mhz;
  std::optional<unsigned> memory_mhz;
  std::optional<unsigned> celsius;
  /// Whether heat or a power limit held the clocks down.
  bool throttled = false;
};

/// Watches an NVIDIA GPU through NVML, which comes with the driver and is loaded at run time.
class GpuMonitor {
 public:
  /// Watches the GPU that `device` names, as in `cuda:1`, or else the first.
  explicit GpuMonitor(std::string_view device);
  ~GpuMonitor();

  void sample();
  /// Absent where there is no such GPU.
  const std::optional<GpuRecord>& record() const { return record_; }

 private:
  class Nvml;
  std::unique_ptr<Nvml> nvml_;
  void* device_ = nullptr;
  size_t used_at_start_ = 0;
  std::optional<GpuRecord> record_;
};

}  // namespace strop
