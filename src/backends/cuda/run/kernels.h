#pragma once

#include <mutex>
#include <span>
#include <unordered_map>

#include "backends/cuda/driver/compiler.h"
#include "backends/cuda/driver/gpu.h"
#include "backends/cuda/run/disk_cache.h"
#include "backends/cuda/schedule.h"

namespace strop::cuda {

/// A kernel on the GPU.
struct Kernel {
  /// `parameters` are the words of its struct. With `overlaps`, it may be set up while the kernel before it runs.
  void launch(const Geometry& geometry, std::span<const DevicePointer> parameters, void* stream, bool overlaps) const;

  Handle module;
  void* function = nullptr;
  /// The most dynamic shared memory that it has been allowed.
  mutable int64_t shared_bytes = 0;
};

/// Enqueues a candidate, whose launches have `kernels`. Its kernels overlap where the GPU can: the first only if
/// `follows_kernel`, which is kept up to date.
void enqueue_candidate(const Gpu& gpu, const Candidate& candidate,
                       std::span<const std::shared_ptr<const Kernel>> kernels,
                       const std::function<DevicePointer(uint32_t)>& address, void* stream, bool& follows_kernel);

/// Compiles and loads kernels, each once for as long as something holds it.
class Kernels {
 public:
  Kernels(const Gpu& gpu, DiskCache& cache, int threads);

  /// One for each launch. Those that are neither loaded nor on disk are compiled side by side.
  /// With `failures`, one that cannot be loaded is null, and has the reason at its place there.
  std::vector<std::shared_ptr<const Kernel>> load(std::span<const Launch* const> launches,
                                                  std::vector<std::string>* failures = nullptr);
  const Compiler& compiler() const { return compiler_; }

 private:
  std::shared_ptr<const Kernel> loaded(const std::string& name);
  std::shared_ptr<const Kernel> load_image(const std::string& name, const std::string& image);
  void allow_shared_bytes(const Kernel& kernel, int64_t bytes);

  const Gpu& gpu_;
  DiskCache& cache_;
  int threads_;
  Compiler compiler_;
  std::mutex mutex_;
  std::unordered_map<std::string, std::weak_ptr<const Kernel>> loaded_;
};

}  // namespace strop::cuda
