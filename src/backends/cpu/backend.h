#pragma once

#include <functional>

#include "backends/cpu/kernels/kernels.h"
#include "runtime/backend.h"

namespace strop::cpu {

struct BackendOptions {
  int threads = 1;
  const Kernels& kernels = default_kernels();
  std::string precision = "f32";
  /// A node's own precision, or an empty one.
  std::function<std::string_view(const Node&)> precision_of;
  /// A folder for packed weights, or empty, and what tells this model from others there.
  std::string cache;
  std::string identity;
};

/// It refuses nothing: a node without a fast kernel runs with its reference kernel, inside the plan.
/// Fails on a precision that these kernels lack.
std::unique_ptr<Backend> make_backend(const BackendOptions& options);

}  // namespace strop::cpu
