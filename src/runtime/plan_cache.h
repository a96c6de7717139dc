#pragma once

#include <mutex>

#include "runtime/backend.h"

namespace strop {

/// A region's program, and its most recently used plans by input shapes and sizing values.
class PlanCache {
 public:
  static constexpr size_t kCapacity = 32;

  PlanCache(const Region& region, std::unique_ptr<Program> program);

  std::shared_ptr<const Plan> plan_for(std::span<const Tensor* const> inputs) const;
  const Program& program() const { return *program_; }

 private:
  struct Key {
    DType dtype;
    Shape shape;
    /// Only for a sizing input.
    Tensor value;
  };
  struct Entry {
    std::vector<Key> keys;
    std::shared_ptr<const Plan> plan;
  };

  std::shared_ptr<const Plan> find(std::span<const Tensor* const> inputs) const;

  std::unique_ptr<Program> program_;
  std::vector<bool> is_sizing_;
  mutable std::mutex mutex_;
  /// The most recently used comes first.
  mutable std::vector<Entry> entries_;
};

}  // namespace strop
