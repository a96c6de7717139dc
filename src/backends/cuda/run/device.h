#pragma once

#include <map>
#include <semaphore>
#include <thread>

#include "backends/cuda/run/kernels.h"
#include "backends/cuda/run/layout.h"
#include "backends/cuda/run/pool.h"
#include "backends/cuda/run/verdicts.h"

namespace strop::cuda {

/// An arena, and the streams for runs in it.
struct Lane {
  Handle stream;
  /// For inputs that cross while the run before is still at work.
  Handle side_stream;
  /// Recorded after each run.
  Handle done;
  Handle arena;
  size_t arena_bytes = 0;
  std::thread::id last_thread;
  bool is_lent = false;
};

/// What one session holds of a GPU.
class Device {
 public:
  /// Throws `Unavailable`.
  Device(int ordinal, size_t memory_limit, const std::string& cache_folder, int threads);
  ~Device();

  /// A lane whose arena has `bytes`, until the pointer goes. Its `done` may not have happened yet. Under a memory
  /// limit there is one lane, and this waits for it.
  std::shared_ptr<Lane> lease(size_t bytes);
  /// Where each constant lies on the GPU. It is there when this returns, and stays while something holds it.
  std::vector<Handle> upload(std::span<const std::shared_ptr<const Constant>> constants);

  const Gpu& gpu;
  DiskCache cache;
  Kernels kernels;
  Verdicts verdicts{cache};
  const std::shared_ptr<Pool> pool;
  /// The name of one of the user's nodes, for profilers.
  std::function<std::string(uint32_t)> name_of_origin;

 private:
  Lane& choose_lane();

  struct Resident {
    std::shared_ptr<const Constant> constant;
    Handle memory;
  };

  int threads_;
  bool has_one_lane_;
  std::binary_semaphore turn_{1};
  Handle upload_stream_;
  std::mutex lanes_mutex_;
  std::vector<std::unique_ptr<Lane>> lanes_;
  std::mutex residents_mutex_;
  std::map<const Constant*, std::weak_ptr<Resident>> residents_;
};

}  // namespace strop::cuda
