#pragma once

#include <optional>
#include <string>
#include <vector>

namespace strop {

struct Machine {
  std::string cpu;
  int logical_cpus = 0;
  /// Those that this process may use.
  int available_cores = 0;
  size_t memory_bytes = 0;
  std::string system;
  std::string compiler;
  /// Of the processor's frequency. Empty where the kernel does not control it.
  std::string governor;
  std::optional<double> quota_cores;
};

Machine this_machine();

/// Something that may have spoilt a measurement.
struct Warning {
  std::string kind;
  std::string message;
};

/// Counters that only grow. The difference of two tells what else the machine did between them.
struct Activity {
  double wall_seconds = 0;
  /// Of the CPUs that this process may use.
  double busy_seconds = 0;
  double stolen_seconds = 0;
  double throttled_periods = 0;
};

Activity activity_now();

/// `own_seconds` is the processor time that the measurement itself took.
std::vector<Warning> machine_warnings(const Machine& machine, const Activity& before, const Activity& after,
                                      double own_seconds);

}  // namespace strop
