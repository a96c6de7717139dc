#pragma once

#include <map>
#include <string>
#include <vector>

#include "quantize/effort.h"
#include "quantize/histogram.h"
#include "quantize/layers.h"
#include "quantize/samples.h"

namespace strop::quant {

struct TensorStatistics {
  /// One for each channel, or none. The rest describes the tensor after it is divided by them.
  std::vector<float> factors;
  /// One for each channel, or none.
  std::vector<float> means;

  /// Without counts, it serves only the min-max method.
  Histogram histogram;
  /// What other samples may reach, if the tensor is smoothed.
  Range reach;
};

/// What a model's tensors hold on real data.
struct Calibration {
  std::string fingerprint;
  size_t samples = 0;
  std::map<std::string, TensorStatistics> tensors;
};

struct CalibrationOptions {
  /// Evens out the channels of the tensors where that is predicted to pay.
  bool smooths = true;
  /// Also observes what convolutions write.
  bool observes_results = true;
  int threads = 0;
  /// Off, only extremes are found, which is much faster.
  bool counts_values = false;
};

/// Stops early, with fewer samples, when the effort is spent.
Calibration calibrate(const Model& model, const Layers& layers, const Samples& samples, std::span<const size_t> indices,
                      const CalibrationOptions& options, const Effort& effort);

void write_calibration(const Calibration& calibration, const std::string& path);
/// Fails unless the file was made for `model`.
Calibration read_calibration(const std::string& path, const Model& model, const Layers& layers);

/// The model with the main graph's tensors `names` as its outputs.
Model with_observed(const Model& model, const std::vector<std::string>& names);

}  // namespace strop::quant
