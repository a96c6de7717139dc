#pragma once

#include <functional>
#include <unordered_map>

#include "backends/cuda/chip.h"
#include "backends/cuda/constant.h"
#include "runtime/backend.h"

namespace strop::cuda {

class Device;

struct BackendOptions {
  int ordinal = 0;
  /// For compiling kernels and packing weights.
  int threads = 1;
  std::string precision = "f32";
  /// A node's own precision, or nothing.
  std::function<std::string_view(const Node&)> precision_of;
  /// The folder for compiled kernels and tuning results, in place of the usual one.
  std::string cache;
  size_t memory_limit = 0;
  /// Plans for this chip, and opens no GPU. Its programs can give schedules, but no plans.
  std::optional<Chip> imagined;
  /// That of another back end, whose memory and limit this one then shares.
  std::shared_ptr<Device> shared;
};

/// The ordinal in `cuda` or `cuda:N`. Absent for another device's name. Fails on a malformed one.
std::optional<int> ordinal_of(std::string_view device);

/// The rewrite rules that would slow a model down on `device`, if that is a GPU.
std::vector<std::string> rules_to_skip(std::string_view device);

class CudaBackend : public Backend {
 public:
  /// Throws `Unavailable`.
  explicit CudaBackend(const BackendOptions& options);
  ~CudaBackend() override;

  std::string_view name() const override { return "cuda"; }
  std::optional<DeviceRates> rates() const override;
  void prepare(Graph& graph) const override;
  std::optional<std::string> refusal(const Node& node) const override;
  /// The result is a `CudaProgram`.
  std::unique_ptr<Program> compile(const Region& region) override;

  /// Null where the chip is imagined.
  const std::shared_ptr<Device>& device() const { return device_; }

 private:
  BackendOptions options_;
  std::shared_ptr<Device> device_;
  Chip chip_;
  /// Regions that read one constant share it.
  std::unordered_map<const Value*, std::shared_ptr<const Constant>> constants_;
};

}  // namespace strop::cuda
