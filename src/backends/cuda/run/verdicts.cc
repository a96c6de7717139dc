#include "backends/cuda/run/verdicts.h"

#include <fmt/core.h>

#include <sstream>

#include "base/fork.h"

namespace strop::cuda {

std::optional<Verdict> Verdicts::find(const std::string& key, bool reads_disk) {
  const ForkSafeLock lock(mutex_);
  if (const auto found = known_.find(key); found != known_.end()) return found->second;
  const std::optional<std::string> entry = reads_disk ? cache_.find(key) : std::nullopt;
  if (!entry) return std::nullopt;
  Verdict& verdict = known_[key];
  std::istringstream lines(*entry);
  std::getline(std::getline(lines, verdict.fastest), verdict.general);
  for (std::string stamp; std::getline(lines, stamp);) verdict.stamps.push_back(stamp);
  return verdict;
}

void Verdicts::store(const std::string& key, const Verdict& verdict) {
  std::string entry = fmt::format("{}\n{}\n", verdict.fastest, verdict.general);
  for (const std::string& stamp : verdict.stamps) entry += stamp + "\n";
  cache_.store(key, entry);
  const ForkSafeLock lock(mutex_);
  known_[key] = verdict;
}

}  // namespace strop::cuda
