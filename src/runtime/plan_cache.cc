#include "runtime/plan_cache.h"

#include <algorithm>

#include "base/fork.h"

namespace strop {

PlanCache::PlanCache(const Region& region, std::unique_ptr<Program> program) : program_(std::move(program)) {
  for (const Value* input : region.inputs) is_sizing_.push_back(region.sizing.contains(input));
}

std::shared_ptr<const Plan> PlanCache::find(std::span<const Tensor* const> inputs) const {
  const auto matches = [](const Key& key, const Tensor* input) {
    return key.dtype == input->dtype() && key.shape == input->shape() && (!key.value || key.value.same_bits(*input));
  };
  const ForkSafeLock lock(mutex_);
  const auto found = std::find_if(entries_.begin(), entries_.end(), [&](const Entry& entry) {
    return std::equal(entry.keys.begin(), entry.keys.end(), inputs.begin(), matches);
  });
  if (found == entries_.end()) return nullptr;
  std::rotate(entries_.begin(), found, found + 1);
  return entries_.front().plan;
}

std::shared_ptr<const Plan> PlanCache::plan_for(std::span<const Tensor* const> inputs) const {
  if (std::shared_ptr<const Plan> plan = find(inputs)) return plan;

  // Planning holds no lock, so that a new shape does not stall the other callers.
  Entry entry;
  std::vector<Fact> facts;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& input = *inputs[i];
    entry.keys.push_back({input.dtype(), input.shape(), is_sizing_[i] ? input.clone() : Tensor()});
    facts.emplace_back(input.dtype(), to_dims(input.shape())).value = entry.keys.back().value;
  }
  std::shared_ptr<const Plan> plan = entry.plan = program_->specialise(std::move(facts));

  Entry evicted;  // It dies after the lock is released, since a plan may own an operator that Python defines.
  const ForkSafeLock lock(mutex_);
  if (entries_.size() == kCapacity) {
    evicted = std::move(entries_.back());
    entries_.pop_back();
  }
  entries_.insert(entries_.begin(), std::move(entry));
  return plan;
}

}  // namespace strop
