#pragma once

#include "measure/workload.h"

namespace strop {

/// What a `Session` runs where, in the user's names.
struct DeviceReport {
  struct Part {
    /// `cpu` also stands for a node that runs by itself.
    std::string device;
    std::vector<SourceNode> nodes;
    double flops = 0;
    /// What it reads from other regions and gives to them.
    double input_bytes = 0;
    double output_bytes = 0;
  };
  struct Fallback {
    std::string op;
    std::string reason;
    std::vector<std::string> nodes;
  };

  std::string device;
  /// The main graph's regions, in the order in which they run.
  std::vector<Part> regions;
  std::vector<Fallback> fallbacks;
};

/// Partitions and compiles as a `Session` does. `sizes` count only for FLOPs and bytes.
DeviceReport place_on_device(const ModelSource& source, const SizeOptions& sizes, const SessionOptions& options);

std::string to_text(const DeviceReport& report);
/// Adds the field `placement` to the JSON of another report.
std::string with_placement(std::string_view json, const DeviceReport& report);

}  // namespace strop
