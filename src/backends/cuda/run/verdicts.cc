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
  for (std::string* field : {&verdict.fastest, &verdict.general, &verdict.library_stamp}) std::getline(lines, *field);
  return verdict;
}

void Verdicts::store(const std::string& key, const Verdict& verdict) {
  cache_.store(key, fmt::format("{}\n{}\n{}\n", verdict.fastest, verdict.general, verdict.library_stamp));
  const ForkSafeLock lock(mutex_);
  known_[key] = verdict;
}

}  // namespace strop::cuda
