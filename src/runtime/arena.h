#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

namespace strop {

/// A buffer that is needed from step `first` through step `last`.
struct Lifetime {
  size_t bytes = 0;
  size_t first = 0;
  size_t last = 0;
};

struct ArenaLayout {
  std::vector<size_t> offsets;
  size_t bytes = 0;
};

/// Places buffers, each on a cache line of its own, so that no two that are needed at once overlap.
ArenaLayout lay_out(std::span<const Lifetime> buffers);

/// Lends arenas to runs. It keeps as many as ever ran at once, each as large as the largest plan that used it.
class ArenaPool {
 public:
  class Lease {
   public:
    Lease(ArenaPool& pool, size_t bytes);
    ~Lease();
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;

    std::byte* data() const { return memory_.get(); }

   private:
    ArenaPool& pool_;
    std::shared_ptr<std::byte> memory_;
    size_t bytes_ = 0;
  };

 private:
  std::mutex mutex_;
  std::vector<std::pair<std::shared_ptr<std::byte>, size_t>> idle_;
};

}  // namespace strop
