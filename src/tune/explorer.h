#pragma once

#include <memory>
#include <string>
#include <vector>

#include "quantize/judge.h"
#include "quantize/quantizer.h"
#include "tune/ladder.h"

namespace strop::tuning {

/// The errors at which the curve is always measured.
inline constexpr double kTypicalBudgets[] = {1e-4, 1e-3, 1e-2, 1e-1};

/// One choice of precisions, as measured on the search samples.
struct Point {
  Assignment assignment;
  /// Such as `12 int8, 42 i16`.
  std::string label;
  double seconds = 0;
  quant::Score score;
};

/// Measures choices of precisions for one model. The parts are its layers, and then all its other products as one.
/// All that it is given must outlive it.
class Explorer {
 public:
  /// Without `int8`, only the device's float precisions are tried.
  Explorer(const Model& model, const quant::Layers& layers, quant::Quantizer* int8, SessionOptions engine,
           quant::Judge& judge, std::vector<NamedTensor> inputs);

  /// Looks for the fastest points that meet `budget`, and each of the typical budgets.
  void explore(const quant::Budget& budget, const quant::Effort& effort);
  /// The first is exact.
  const std::vector<Point>& points() const { return points_; }
  /// Of the points that safely meet `budget` with less error than `below`, or else the exact one.
  const Point& fastest(const quant::Budget& budget, double below);
  /// Whether the time limit left something unmeasured.
  bool was_rushed() const { return was_rushed_; }

  Model model_for(const Assignment& assignment) const;
  SessionOptions options_for(const Assignment& assignment) const;
  Session load(const Assignment& assignment) const { return Session(model_for(assignment), options_for(assignment)); }
  const std::string& precision_of(const Assignment& assignment, size_t part) const {
    return precisions_[assignment[part]];
  }

 private:
  bool is_int8(size_t precision) const { return int8_ != nullptr && precision + 1 == precisions_.size(); }
  size_t parts() const { return layers_.size() + 1; }
  std::string label_of(const Assignment& assignment) const;
  std::vector<double> trace_parts(const Session& session) const;
  std::vector<double> time_parts(const Session& session) const;
  const Point& measure(const Assignment& assignment, const quant::Effort& effort);
  const Point& measure(const Assignment& assignment, const Session& session, const quant::Effort& effort);
  void measure_uniform(const quant::Effort& effort);
  void measure_errors(size_t precision, const quant::Effort& effort);

  const Model& model_;
  const std::vector<quant::Layer>& layers_;
  quant::Quantizer* int8_;
  SessionOptions engine_;
  quant::Judge& judge_;
  std::vector<NamedTensor> inputs_;
  Session exact_;
  std::vector<std::string> precisions_;
  /// One for each precision.
  std::vector<Forecast> forecasts_;
  std::vector<Point> points_;
  bool was_rushed_ = false;
};

}  // namespace strop::tuning
