#pragma once

#include <functional>
#include <span>

#include "engines/host.h"

namespace strop::blackbox {

/// Seconds, and their standard error.
struct Estimate {
  double seconds = 0;
  double error = 0;
};

struct Reading {
  Estimate run;
  double input_seconds = 0;
  double output_seconds = 0;
  bool has_phases = false;
  size_t runs = 0;
};

/// Times the guests in rounds, in a new order each time, for as long as `go_on` asks after the fewest rounds that give
/// an error. It is told the rounds so far and the seconds of their runs.
///
/// What slows a whole round, such as a neighbour or a hot chip, is divided out, and medians ignore what hits one run.
/// So readings from one call can be compared with each other, but not with those of another.
std::vector<Reading> take_turns(std::span<Guest* const> guests, const std::function<bool(size_t, double)>& go_on);

}  // namespace strop::blackbox
