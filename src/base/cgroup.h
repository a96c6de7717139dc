#pragma once

#include <optional>
#include <string>

namespace strop {

/// The tightest limits that a process's control groups and their ancestors set, in version 1 or 2.
struct CgroupLimits {
  std::optional<double> cores;
  std::optional<double> memory_bytes;
  /// How often their CPU quotas have paused them so far.
  double throttled_periods = 0;
};

CgroupLimits read_cgroup_limits(const std::string& membership_file = "/proc/self/cgroup",
                                const std::string& mount = "/sys/fs/cgroup");

}  // namespace strop
