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
    /// The control-flow node in whose body it lies, if any.
    std::string inside;
  };
  struct Copy {
    std::string tensor;
    bool to_device = false;
    /// Absent where only a run decides the size.
    std::optional<double> bytes;
    /// How many of the regions come before it.
    size_t position = 0;
    /// If not empty, it is made each time that this node runs its body.
    std::string inside;
  };
  struct Fallback {
    std::string op;
    std::string reason;
    std::vector<std::string> nodes;
  };

  std::string device;
  /// In the order in which they run. Those of a body follow its node.
  std::vector<Part> regions;
  /// With inputs and outputs on the host. Absent where the device's plans work on the host's tensors.
  std::optional<std::vector<Copy>> copies;
  std::vector<Fallback> fallbacks;
};

/// Partitions and compiles as a `Session` does, but opens no GPU. `sizes` count only for FLOPs and bytes.
DeviceReport place_on_device(const ModelSource& source, const SizeOptions& sizes, const SessionOptions& options);

std::string to_text(const DeviceReport& report);
/// Adds the field `placement` to the JSON of another report.
std::string with_placement(std::string_view json, const DeviceReport& report);

}  // namespace strop
