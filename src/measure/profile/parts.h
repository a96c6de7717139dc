#pragma once

// The stages that `profile` is made of.

#include <span>
#include <string_view>

#include "measure/profile.h"

namespace strop {

/// One report for each workload, from runs that take turns.
std::vector<ProfileReport> time_kernels(std::span<const Workload> workloads, const Schedule& schedule,
                                        bool measure_overhead);
/// Fills in each node's `inputs` and `output_dtype`, from the model at the sizes that were run.
void describe_operands(Model model, ProfileReport& report);

/// Summarises a Chrome trace of ONNX Runtime's or Strop's in one pass. Absent if `text` is JSON of another kind.
std::optional<ProfileReport> read_trace(std::string_view text);
/// Reads what `to_json` wrote.
ProfileReport read_saved_profile(std::string_view text);

/// Sorts the nodes, and works out their shares, `kernel_seconds` and the operator types.
void add_totals(ProfileReport& report);
/// The weightiest first.
std::vector<Finding> diagnose(const ProfileReport& report);

/// What ONNX Runtime's traces call an element type, such as `float`.
std::string_view trace_name_of(DType dtype);
/// Takes that name or `name_of`'s. Any other is `kUndefined`.
DType dtype_in_trace(std::string_view name);

}  // namespace strop
