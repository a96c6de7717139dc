#pragma once

#include <optional>
#include <string>
#include <vector>

#include "measure/compare.h"
#include "measure/profile.h"
#include "quantize/quantize.h"

namespace strop {

struct TuneOptions {
  Trial trial = {.time_limit = 100};
  std::string device = "cpu";
  /// As in `SessionOptions`, for each session that is tried.
  bool fallback = true;
  size_t max_device_memory = 0;
  /// The ONNX file to write. The default is `NAME.tuned.onnx`, in the current folder.
  std::string output;
  /// Also times the original model in the other engines that are installed.
  bool compares = true;
};

struct TuneStage {
  std::string name;
  std::string detail;
  size_t nodes = 0;
  size_t weight_bytes = 0;
  double seconds = 0;
  double error = 0;
};

/// A choice of precisions, as measured on the search samples.
struct CurvePoint {
  std::string label;
  double seconds = 0;
  quant::Score score;
  bool is_chosen = false;
};

/// The fastest point that should meet an error budget.
struct Offer {
  double max_error = 0;
  size_t point = 0;
};

struct LayerPrecision {
  std::string name;
  std::string op;
  std::string precision;
};

struct TuneReport {
  /// Of the tuned model, but with the original's name.
  Setup setup;
  std::string budget;
  std::vector<TuneStage> stages;
  /// The first point is exact.
  std::vector<CurvePoint> curve;
  std::vector<Offer> offers;
  /// The seconds of a run of the exact model, by number of threads.
  std::vector<std::pair<int, double>> thread_trials;
  std::vector<LayerPrecision> layers;
  size_t calibration_samples = 0;
  size_t search_samples = 0;
  /// On the held-out samples, against the original with every rewrite off.
  quant::Score score;
  std::vector<NodeProfile> hot_spots;
  std::vector<EngineResult> rivals;
  std::vector<std::string> notes;
  std::string model_path;
  std::string recipe_path;
  /// Where the page belongs. `tune` does not write it.
  std::string page_path;
  double seconds = 0;
  /// Why even the exact model misses the budget. Nothing is written then.
  std::string failure;
};

/// Simplifies a model, finds the fastest precisions and threads within the budget, checks the result, and writes it
/// with its recipe.
TuneReport tune(const ModelSource& source, const TuneOptions& options);

std::string to_text(const TuneReport& report);
std::string to_json(const TuneReport& report);

}  // namespace strop
