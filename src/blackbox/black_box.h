#pragma once

#include "engines/host.h"
#include "measure/profile.h"

namespace strop {

struct BlackBoxOptions {
  /// The time to aim at, compiling included. The first cut and the last five rounds of timing are made in any case.
  double seconds = 60;
  /// The most pieces to compile. A cut takes two.
  int compiles = 300;
  /// A group with less than this share of the time is not cut further.
  double finest_share = 0.01;
};

/// Why a group was not cut further.
enum class GroupLimit { kOneNode, kFused, kTooClose, kRefused, kSmall, kBudget };

/// Such as `fused`. docs/black-box.md lists them.
std::string_view name_of(GroupLimit limit);

struct BlackBoxReport {
  /// Its `nodes` are the groups, each with all its members as `fused`. Its `run_seconds` are the whole model's, without
  /// the input and the output.
  ProfileReport profile;

  struct Group {
    /// Half the width of the 95% interval.
    double error_seconds = 0;
    /// Its place in the model's order.
    size_t position = 0;
    GroupLimit limit = GroupLimit::kOneNode;
  };
  /// One for each of `profile.nodes`.
  std::vector<Group> groups;

  double run_error_seconds = 0;
  double input_seconds = 0;
  double output_seconds = 0;
  /// Whether the worker timed those two. Otherwise they follow from the times of empty graphs.
  bool has_phases = false;
  /// The part of a run that an empty graph takes too.
  double call_seconds = 0;
  /// The sum of the groups' times as each ran alone, and what the fit took from that and added to it.
  double alone_seconds = 0;
  double cut_seconds = 0;
  double cache_seconds = 0;
  size_t compiles = 0;
  double elapsed_seconds = 0;

  /// The groups and one call, over the whole run, which the fit did not see.
  double coverage() const { return (profile.kernel_seconds + call_seconds) / profile.run_seconds; }
};

/// Time by operator, from the times of whole graphs only.
BlackBoxReport profile_black_box(const Workload& workload, const EngineChoice& engine, const BlackBoxOptions& options);
BlackBoxReport profile_black_box(const Workload& workload, Host& host, const BlackBoxOptions& options);

/// Fails on what needs a profiler.
void check_black_box_options(const ProfileOptions& options, bool wants_trace);

/// Lists the `top` slowest groups, or all if that is 0.
std::string to_text(const BlackBoxReport& report, size_t top);
std::string to_json(const BlackBoxReport& report);

}  // namespace strop
