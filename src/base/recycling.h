#pragma once

namespace strop {

/// While it lives, large blocks that this thread gets from `allocate` come from, and go back to, a small store that
/// the process keeps. It is for a run's results: fresh pages cost more to map and clear than most kernels take to fill.
class RecyclingScope {
 public:
  RecyclingScope();
  ~RecyclingScope();
  RecyclingScope(const RecyclingScope&) = delete;
  RecyclingScope& operator=(const RecyclingScope&) = delete;

 private:
  bool outer_;
};

/// Empties that store, and gives the allocator's free memory back to the system.
void release_free_memory();

}  // namespace strop
