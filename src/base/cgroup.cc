#include "base/cgroup.h"

#include <fstream>

namespace strop {
namespace {

/// The `position`th number in a file. There is none where the file is absent, or says `max` or -1.
std::optional<double> read_limit(const std::string& path, int position = 0) {
  std::ifstream file(path);
  double number = 0;
  for (int i = 0; i <= position; ++i) file >> number;
  return file && number > 0 ? std::optional(number) : std::nullopt;
}

double read_throttled_periods(const std::string& folder) {
  std::ifstream file(folder + "cpu.stat");
  double count = 0;
  for (std::string key; file >> key >> count;) {
    if (key == "nr_throttled") return count;
  }
  return 0;
}

void tighten(std::optional<double>& limit, std::optional<double> amount, std::optional<double> unit = 1) {
  if (amount && unit && (!limit || *amount / *unit < *limit)) limit = *amount / *unit;
}

}  // namespace

CgroupLimits read_cgroup_limits(const std::string& membership_file, const std::string& mount) {
  CgroupLimits limits;
  std::ifstream membership(membership_file);
  for (std::string id, controllers, group; std::getline(membership, id, ':') &&
                                           std::getline(membership, controllers, ':') &&
                                           std::getline(membership, group);) {
    const auto controls = [&](const char* name) { return ("," + controllers + ",").find(name) != std::string::npos; };
    // A container may see only the top of its hierarchy, so a folder that is not there is passed over.
    for (bool more = true; more;) {
      const std::string folder = mount + "/" + controllers + group + "/";
      limits.throttled_periods += read_throttled_periods(folder);
      if (controllers.empty()) {
        tighten(limits.cores, read_limit(folder + "cpu.max"), read_limit(folder + "cpu.max", 1));
        tighten(limits.memory_bytes, read_limit(folder + "memory.max"));
      } else if (controls(",cpu,")) {
        tighten(limits.cores, read_limit(folder + "cpu.cfs_quota_us"), read_limit(folder + "cpu.cfs_period_us"));
      } else if (controls(",memory,")) {
        tighten(limits.memory_bytes, read_limit(folder + "memory.limit_in_bytes"));
      }
      const size_t slash = group.rfind('/');
      more = slash != std::string::npos;
      if (more) group.resize(slash);
    }
  }
  return limits;
}

}  // namespace strop
