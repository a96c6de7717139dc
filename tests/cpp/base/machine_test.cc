#include <gtest/gtest.h>

#include <atomic>
#include <ctime>
#include <fstream>
#include <thread>

#include "base/cgroup.h"
#include "base/thread_pool.h"
#include "io/scratch.h"

namespace strop::testing {
namespace {

/// Runs jobs of many sizes, and counts the tasks that did not run exactly once or that shared a thread number.
int faults_in_jobs(ThreadPool& pool) {
  std::atomic<int> faults = 0;
  for (int count = 0; count < 200; ++count) {
    std::vector<int> runs(count);
    std::vector<std::atomic<bool>> busy(pool.threads());
    pool.run(count, [&](int64_t task, int thread) {
      faults += busy.at(thread).exchange(true) ? 1 : 0;
      ++runs.at(task);
      busy[thread] = false;
    });
    faults += count - static_cast<int>(std::count(runs.begin(), runs.end(), 1));
  }
  return faults;
}

TEST(ThreadPool, RunsEveryTaskOnce) {
  for (const int threads : {1, 2, 7}) {
    ThreadPool pool(threads);
    EXPECT_EQ(faults_in_jobs(pool), 0);
  }
}

TEST(ThreadPool, ServesConcurrentAndNestedCallers) {
  ThreadPool pool(3);
  std::vector<std::jthread> callers;
  for (int i = 0; i < 4; ++i) callers.emplace_back([&] { EXPECT_EQ(faults_in_jobs(pool), 0); });
  pool.run(4, [&](int64_t, int) { EXPECT_EQ(faults_in_jobs(pool), 0); });
}

TEST(ThreadPool, SleepsWhileIdleAndWakesForWork) {
  using namespace std::chrono_literals;
  ThreadPool pool(3);
  for (int round = 0; round < 2; ++round) {
    const std::clock_t start = std::clock();
    std::this_thread::sleep_for(200ms);
    EXPECT_LT(std::clock() - start, CLOCKS_PER_SEC / 50);

    // Each task waits for the others, so the job needs every thread.
    std::atomic<int> arrived = 0;
    const auto deadline = std::chrono::steady_clock::now() + 20s;
    pool.run(3, [&](int64_t, int) {
      for (++arrived; arrived < 3 && std::chrono::steady_clock::now() < deadline;) std::this_thread::yield();
      EXPECT_EQ(arrived, 3);
    });
  }
}

CgroupLimits limits_of(const std::string& membership, const std::vector<std::pair<std::string, std::string>>& files) {
  const Scratch scratch;
  std::ofstream(scratch / "membership") << membership;
  for (const auto& [name, text] : files) {
    const std::filesystem::path path = scratch / ("mount/" + name);
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text << "\n";
  }
  return read_cgroup_limits(scratch / "membership", scratch / "mount");
}

TEST(Cgroup, Version2TakesTheTightestAncestor) {
  const CgroupLimits limits = limits_of("0::/pod/box\n", {{"pod/box/cpu.max", "max 100000"},
                                                          {"pod/cpu.max", "150000 100000"},
                                                          {"cpu.max", "400000 100000"},
                                                          {"pod/box/memory.max", "4096"},
                                                          {"pod/memory.max", "max"}});
  EXPECT_EQ(limits.cores, 1.5);
  EXPECT_EQ(limits.memory_bytes, 4096);
}

TEST(Cgroup, Version1InAContainerThatSeesOnlyItsOwnGroup) {
  const CgroupLimits limits = limits_of("5:cpuset:/docker/a\n4:cpu,cpuacct:/docker/a\n3:memory:/docker/a\n",
                                        {{"cpu,cpuacct/cpu.cfs_quota_us", "50000"},
                                         {"cpu,cpuacct/cpu.cfs_period_us", "100000"},
                                         {"memory/memory.limit_in_bytes", "8192"}});
  EXPECT_EQ(limits.cores, 0.5);
  EXPECT_EQ(limits.memory_bytes, 8192);
}

TEST(Cgroup, CountsThrottledPeriodsInEitherVersion) {
  const char* const stat = "nr_periods 9\nnr_throttled 4\nthrottled_time 77";
  EXPECT_EQ(limits_of("0::/pod/box\n", {{"pod/cpu.stat", stat}}).throttled_periods, 4);
  EXPECT_EQ(limits_of("4:cpu,cpuacct:/docker/a\n", {{"cpu,cpuacct/cpu.stat", stat}}).throttled_periods, 4);
  EXPECT_EQ(limits_of("0::/\n", {}).throttled_periods, 0);
}

TEST(Cgroup, NoLimitWhereNoneIsStated) {
  EXPECT_FALSE(limits_of("", {}).cores);
  EXPECT_FALSE(limits_of("not a membership", {{"cpu.max", "100 100"}}).cores);
  EXPECT_FALSE(limits_of("0::/\n", {{"cpu.max", "100 0"}}).cores);
  EXPECT_FALSE(limits_of("1:cpu:/\n", {{"cpu/cpu.cfs_quota_us", "-1"}, {"cpu/cpu.cfs_period_us", "100000"}}).cores);
}

}  // namespace
}  // namespace strop::testing
