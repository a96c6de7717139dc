#include "measure/machine.h"

#include <fmt/core.h>
#include <sched.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <cstdio>
#include <fstream>

#include "base/cgroup.h"
#include "base/limits.h"
#include "base/trace.h"

namespace strop {
namespace {

// The kernel counts busy time in ticks of 10 ms, so a shorter measurement cannot be judged.
constexpr double kShortestJudged = 0.2;
constexpr double kOtherCoresTolerated = 0.25;
constexpr double kStolenCoresTolerated = 0.05;

/// Arm's kernels give no name, only a part number.
std::string cpu_name() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    const size_t colon = line.find(": ");
    if (colon == std::string::npos) continue;
    if (line.starts_with("model name")) return line.substr(colon + 2);
    if (line.starts_with("CPU part")) return "Arm part " + line.substr(colon + 2);
  }
  return "unknown";
}

}  // namespace

Machine this_machine() {
  utsname system{};
  uname(&system);
  Machine machine{.cpu = cpu_name(),
                  .logical_cpus = static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN)),
                  .available_cores = available_cores(),
                  .memory_bytes = static_cast<size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)),
                  .system = fmt::format("{} {} {}", system.sysname, system.release, system.machine),
                  .compiler = __VERSION__,
                  .quota_cores = read_cgroup_limits().cores};
  std::ifstream(fmt::format("/sys/devices/system/cpu/cpu{}/cpufreq/scaling_governor", sched_getcpu())) >>
      machine.governor;
  return machine;
}

Activity activity_now() {
  Activity activity{.wall_seconds = static_cast<double>(now_ns()) * 1e-9,
                    .throttled_periods = read_cgroup_limits().throttled_periods};
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof allowed, &allowed);
  const auto ticks_per_second = static_cast<double>(sysconf(_SC_CLK_TCK));
  std::ifstream file("/proc/stat");
  std::string line;
  std::getline(file, line);  // The sum over all CPUs.
  while (std::getline(file, line)) {
    int cpu = 0;
    double user = 0, nice = 0, system = 0, interrupts = 0, soft_interrupts = 0, stolen = 0;
    if (std::sscanf(line.c_str(), "cpu%d %lf %lf %lf %*f %*f %lf %lf %lf", &cpu, &user, &nice, &system, &interrupts,
                    &soft_interrupts, &stolen) != 7) {
      break;
    }
    if (!CPU_ISSET(cpu, &allowed)) continue;
    activity.busy_seconds += (user + nice + system + interrupts + soft_interrupts) / ticks_per_second;
    activity.stolen_seconds += stolen / ticks_per_second;
  }
  return activity;
}

std::vector<Warning> machine_warnings(const Machine& machine, const Activity& before, const Activity& after,
                                      double own_seconds) {
  std::vector<Warning> warnings;
  if (!machine.governor.empty() && machine.governor != "performance") {
    warnings.push_back({"frequency_scaling",
                        fmt::format("the '{}' governor varies the processor's frequency; 'performance' gives steadier "
                                    "times",
                                    machine.governor)});
  }
  if (const double periods = after.throttled_periods - before.throttled_periods; periods > 0) {
    warnings.push_back({"throttling", fmt::format("the container's CPU quota paused it in {:.0f} periods; use fewer "
                                                  "threads or raise the quota",
                                                  periods)});
  }
  const double seconds = after.wall_seconds - before.wall_seconds;
  if (seconds < kShortestJudged) return warnings;
  if (const double cores = (after.busy_seconds - before.busy_seconds - own_seconds) / seconds;
      cores > kOtherCoresTolerated) {
    warnings.push_back({"other_load", fmt::format("other programs kept {:.1f} cores busy", cores)});
  }
  if (const double cores = (after.stolen_seconds - before.stolen_seconds) / seconds; cores > kStolenCoresTolerated) {
    warnings.push_back({"stolen_time", fmt::format("the virtual machine's host took away {:.2f} cores", cores)});
  }
  return warnings;
}

}  // namespace strop
