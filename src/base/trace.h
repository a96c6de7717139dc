#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/shape.h"

namespace strop {

/// The work in an operator or a kernel. A multiply-add counts as two FLOPs.
struct Cost {
  double flops = 0;
  /// The part of `flops` that is in matrix products and convolutions.
  double matrix_flops = 0;
  double bytes = 0;

  Cost& operator+=(const Cost& other) {
    flops += other.flops;
    matrix_flops += other.matrix_flops;
    bytes += other.bytes;
    return *this;
  }
};

/// Memory that a plan keeps for some of its steps.
struct BufferInfo {
  size_t bytes;
  /// How many steps need it, from the one that lists it.
  size_t steps;
  /// Where it lies in the arena. A result of the plan is not there.
  std::optional<size_t> offset;
};

/// What one step of a plan does, in the user's terms.
struct KernelInfo {
  /// The operator that the step is built round, such as `Conv`.
  std::string op;
  /// The code that runs it, such as `depthwise`. It is `reference` for an operator's reference kernel.
  std::string kernel;
  /// The user's nodes that it stands for, as indices into `Model::source_nodes`.
  std::vector<uint32_t> origins;
  Shape output_shape;
  Cost cost;
  /// The buffers whose life starts with this step.
  std::vector<BufferInfo> buffers;
};

struct TraceSpan {
  std::shared_ptr<const KernelInfo> kernel;
  int64_t start_ns;
  int64_t end_ns;
};

/// One span for each kernel that ran, in order. Spans do not nest: control flow shows as the kernels of its bodies.
using Trace = std::vector<TraceSpan>;

/// The monotonic clock.
int64_t now_ns();

}  // namespace strop
