#pragma once

#include <set>

#include "backends/cuda/run/device.h"

namespace strop::cuda {

/// A candidate with its kernels loaded.
struct Entrant {
  Candidate* candidate;
  std::vector<std::shared_ptr<const Kernel>> kernels;
  /// Why it is out of the running, if it is.
  std::string failure;
  /// Its weights on the GPU.
  std::vector<Handle> constants;
  double seconds = 0;
  /// Whether the failure is no fault of anything, and so needs no warning.
  bool is_unsuitable = false;
};

/// Where one step's candidates run, on seeded data in buffers of their own. Anything here may throw `OutOfMemory`.
class Trial {
 public:
  /// The kernels that a trial needs for itself.
  static std::vector<Launch> tools();

  /// `shared` are the temporaries that the step has in common with others: its operands and results.
  Trial(Device& device, const Schedule& schedule, const std::set<uint32_t>& shared,
        std::span<const std::shared_ptr<const Kernel>> tools, std::span<Entrant> entrants);
  ~Trial();
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;

  /// Runs each entrant once, and fails those whose results are not those of the first that ran.
  void check_results();
  /// Sets the time of those that are left.
  void time();

 private:
  void add_buffer(uint32_t buffer, bool is_shared);
  void reset(uint32_t buffer);
  /// Returns how many warps ran.
  int64_t run_tool(size_t tool, int64_t count, std::initializer_list<DevicePointer> parameters);
  bool agrees(uint32_t buffer);
  void check_entrant(Entrant& entrant, const Entrant* reference);
  bool keeps_nan(const Entrant& entrant, const Request& request);
  Handle capture(const Entrant& entrant, int repeats);
  double seconds_of(const Handle& graph);

  Device& device_;
  const Schedule& schedule_;
  std::span<const std::shared_ptr<const Kernel>> tools_;
  std::span<Entrant> entrants_;
  Handle stream_, start_, stop_;
  std::shared_ptr<Pool::Staging> figures_;
  std::map<uint32_t, Handle> places_;
  /// For each buffer that is judged, what the reference left in it.
  std::map<uint32_t, Handle> expected_;
  double tolerance_;
  /// The least that the host waited for any entrant's run.
  double least_wait_;
};

}  // namespace strop::cuda
