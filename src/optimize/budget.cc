#include "optimize/budget.h"

#include <algorithm>

#include "base/log.h"
#include "optimize/census.h"

namespace strop {
namespace {

// About what a node takes in a file with its names and operands, so that folding it pays for itself.
constexpr size_t kFreeGrowth = 256;
// A small fold adds at most this part of the budget for one.
constexpr size_t kSmallFoldDivisor = 16;
// What one round may add beyond the budget for one fold, as a share of the weights.
constexpr double kShareOfWeights = 0.04;

/// Each round is kept or dropped as a whole. If one stopped when the budget ran out, a second run would carry on.
class Rounds {
 public:
  using Filter = std::function<bool(const Application&)>;

  Rounds(Model& model, const SimplifyOptions& options, const Filter& filter)
      : model_(model), options_(options), filter_(filter) {}

  /// Simplifies with at most `limit` bytes of growth for each rewrite.
  void run(size_t limit) { add(simplify(model_, limited_to(limit))); }

  /// Likewise, but does nothing and returns false if the rewrites together would add too much.
  bool run_if_affordable(size_t limit) {
    Model trial = model_.clone();
    SimplifyOptions unobserved = limited_to(limit);
    unobserved.observer = filter_;
    SimplifyReport report = simplify(trial, unobserved);
    const double growth = weight_bytes(trial) - weight_bytes(model_);
    if (growth > static_cast<double>(options_.growth_budget) + kShareOfWeights * weight_bytes(model_)) {
      log(LogLevel::kInfo, "rewrites of up to {} bytes each would add {} in all, and are left out", limit, growth);
      return false;
    }
    if (options_.observer) {
      trial = Model();
      run(limit);
    } else {
      model_ = std::move(trial);
      add(std::move(report));
    }
    return true;
  }

  const SimplifyReport& report() const { return report_; }

 private:
  static double weight_bytes(const Model& model) { return static_cast<double>(take_census(model).weight_bytes); }

  SimplifyOptions limited_to(size_t limit) const {
    SimplifyOptions options = options_;
    options.growth_budget = limit;
    if (filter_) {
      options.observer = [this](const Application& application) {
        return filter_(application) && (!options_.observer || options_.observer(application));
      };
    }
    return options;
  }

  void add(SimplifyReport round) {
    for (const auto& [rule, count] : round.applications) report_.applications[rule] += count;
    report_.warnings = std::move(round.warnings);  // They describe the model as it now is.
  }

  Model& model_;
  const SimplifyOptions& options_;
  const Filter& filter_;
  SimplifyReport report_;
};

}  // namespace

SimplifyReport simplify_within_budget(Model& model, const SimplifyOptions& options, const Rounds::Filter& filter) {
  const size_t limit = options.growth_budget;
  Rounds rounds(model, options, filter);
  if (!rounds.run_if_affordable(limit)) {
    rounds.run(std::min(limit, kFreeGrowth));
    if (limit / kSmallFoldDivisor > kFreeGrowth) rounds.run_if_affordable(limit / kSmallFoldDivisor);
    // A second run starts with this very question, and so gets the same answer.
    rounds.run_if_affordable(limit);
  }
  return rounds.report();
}

}  // namespace strop
