#pragma once

#include <functional>
#include <limits>
#include <string_view>

#include "base/cancel.h"
#include "base/trace.h"

namespace strop::quant {

/// How long a job may go on, and whom it tells what it is doing.
class Effort {
 public:
  using Progress = std::function<void(std::string_view)>;

  explicit Effort(Progress progress = {}, double seconds = std::numeric_limits<double>::infinity())
      : progress_(std::move(progress)), end_(now() + seconds) {}

  static double now() { return static_cast<double>(now_ns()) * 1e-9; }
  double seconds_left() const { return end_ - now(); }
  bool is_spent() const { return seconds_left() <= 0; }
  /// A step that may take this share of what is left.
  Effort part(double share) const { return Effort(progress_, seconds_left() * share); }
  Effort without_limit() const { return Effort(progress_); }

  void report(std::string_view activity) const {
    check_cancelled();
    if (progress_) progress_(activity);
  }

 private:
  Progress progress_;
  double end_;
};

}  // namespace strop::quant
