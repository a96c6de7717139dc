#pragma once

#include <map>

#include "backends/cuda/schedule.h"

namespace strop::cuda {

/// Kernels that serve ranges of shapes. Launches of one step whose sources differ only in their `number`s get one
/// kernel, in which the numbers that differ are parameters.
class Repertoire {
 public:
  /// Notes the launches of each step's first candidate.
  void learn(const Schedule& schedule);
  /// Ends the learning, and returns a launch of each kernel.
  std::vector<Launch> finish();
  /// Puts those kernels in place of the schedule's own. Returns how many launches none of them serves.
  size_t apply(Schedule& schedule) const;

 private:
  struct Family {
    Launch example;
    /// The numbers of each launch, until `finish`.
    std::vector<Ints> rows;
    /// For each number, its parameter, or -1 if it is always the example's.
    std::vector<int> parameters;
  };

  /// By step, and by source without its numbers.
  std::map<std::pair<std::string, std::string>, Family> families_;
};

}  // namespace strop::cuda
