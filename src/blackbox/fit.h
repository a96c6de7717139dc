#pragma once

#include "blackbox/pieces.h"
#include "blackbox/turns.h"

namespace strop::blackbox {

/// What the engine spends on any graph, however little it computes.
struct Overhead {
  double call_seconds = 0;
  double seconds_per_input_byte = 0;
  double seconds_per_output_byte = 0;

  double of(const Traffic& traffic) const {
    return call_seconds + seconds_per_input_byte * traffic.input_bytes + seconds_per_output_byte * traffic.output_bytes;
  }
};

struct Observation {
  Range range;
  Traffic traffic;
  Estimate time;
};

/// A piece and its two parts, timed in turns.
struct Split {
  Observation parent;
  Observation left;
  Observation right;
  double crossing_bytes = 0;

  size_t cut() const { return left.range.end; }
  /// What the parts take beyond their parent and the overhead: changes of layout, and fusion that is lost.
  Estimate cost(const Overhead& overhead) const;
};

struct Timings {
  /// They cover the model, in order.
  std::vector<Observation> groups;
  /// The parts of the first cut that were cut again. They took turns with the groups.
  std::vector<Observation> halves;
  std::vector<Split> splits;
};

struct Fit {
  std::vector<std::pair<Range, Estimate>> groups;
  /// Each cut, and its seconds.
  std::vector<std::pair<size_t, double>> cuts;
  /// What the groups save when each runs alone and stays in the cache. It is part of their fitted times.
  double cache_seconds = 0;

  /// Of one or more groups, with the doubt about which side pays for the cuts at its ends.
  Estimate time_of(Range range) const;
};

/// Explains every observed time as a sum of non-negative ones. The time of the whole model is not used, so that it can
/// check the result.
Fit fit(const Timings& timings, const Overhead& overhead);

}  // namespace strop::blackbox
