#pragma once

#include <optional>
#include <string>
#include <vector>

#include "measure/workload.h"

namespace strop {

struct RunReport {
  Setup setup;
  /// Of this one run, which includes making the plan, and for a split model loading the pieces.
  double seconds = 0;
  std::vector<NamedTensor> outputs;
};

/// Gives the tensors `outputs`, if any are named, in place of the model's own. A split model runs piece by piece.
RunReport run(Workload workload, const std::vector<std::string>& outputs = {});

/// Over a tensor's finite elements.
struct Range {
  double min = 0;
  double max = 0;
  double mean = 0;
};

struct TensorSummary {
  /// Absent where no element is a finite number.
  std::optional<Range> range;
  size_t nans = 0;
  size_t infinities = 0;
  /// The first few elements.
  std::vector<std::string> first;
};

TensorSummary summarize(const Tensor& tensor);

std::string to_text(const RunReport& report);
std::string to_json(const RunReport& report);

}  // namespace strop
