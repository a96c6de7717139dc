#pragma once

#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "quantize/judge.h"
#include "quantize/quantizer.h"

namespace strop {

/// The data, and what must hold on it. `quantize` and `tune` share these.
struct Trial {
  /// Opens `data`, or takes `samples`, or else generates some. Checks the budget against them.
  quant::Samples open(const Model& model) const;

  std::string data;
  /// In place of `data`.
  std::optional<quant::Samples> samples;
  ImageOptions image;
  /// For images and generated inputs.
  SizeOptions sizes;
  quant::Budget budget;
  /// As `SplitRequest::held_out`.
  std::optional<size_t> held_out;
  uint64_t seed = 0;
  /// Names or types of nodes that are not to be quantised.
  std::vector<std::string> excluded;
  /// 0 takes every core that the process may use.
  int threads = 0;
  /// Seconds. Steps use fewer samples or stop early to keep within it.
  double time_limit = std::numeric_limits<double>::infinity();
  quant::Effort::Progress progress;
};

struct QuantizeOptions {
  Trial trial;
  quant::Scheme scheme;
  bool smooths = true;
  /// Measures each layer's sensitivity even where the budget does not call for it.
  bool measures_layers = false;
  /// Off, every sample calibrates, and neither error nor speed is measured.
  bool verify = true;
  /// Files to take the calibration from, and to write it to.
  std::string calibration;
  std::string save_calibration;
};

// These fail, listing the choices, on a name that is not one.
quant::Mode parse_mode(std::string_view name);
quant::Form parse_form(std::string_view name);
quant::Method parse_method(std::string_view name);

struct LayerReport {
  std::string name;
  std::string op;
  bool is_quantized = false;
  bool is_smoothed = false;
  /// The error of the outputs when this layer alone is quantised.
  std::optional<double> sensitivity;
  /// Why it stays in float.
  std::string reason;
};

struct QuantizeReport {
  quant::Scheme scheme;
  std::string budget;
  /// The model's layers in order, and then the nodes that could not be quantised.
  std::vector<LayerReport> layers;
  size_t calibration_samples = 0;
  size_t search_samples = 0;
  bool inputs_are_generated = false;
  /// On the held-out samples.
  std::optional<quant::Score> score;
  size_t float_bytes = 0;
  size_t bytes = 0;
  std::optional<double> float_seconds;
  std::optional<double> seconds;
  std::vector<std::string> warnings;
  /// Why the budget is not met. The model must then not be used.
  std::string failure;
};

/// Simplifies `model`, and quantises as many of its layers as the budget allows.
QuantizeReport quantize(Model& model, const QuantizeOptions& options);

std::string to_text(const QuantizeReport& report);
std::string to_json(const QuantizeReport& report);

}  // namespace strop
