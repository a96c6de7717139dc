#include "optimize/tuning.h"

#include <algorithm>

#include "measure/engine.h"
#include "measure/statistics.h"
#include "optimize/census.h"
#include "optimize/checked_rewrite.h"
#include "optimize/float_type.h"

namespace strop {
namespace {

constexpr size_t kTurns = 10;
constexpr double kTurnSeconds = 0.05;
/// Two loads of one file differ by about this much.
constexpr double kLeastGain = 0.02;

/// Operators that stand for a formula, and that an engine may run faster either way.
constexpr std::string_view kFused[] = {"Attention",   "Einsum",           "Gelu",
                                       "Gemm",        "GridSample",       "GroupNormalization",
                                       "HardSigmoid", "HardSwish",        "LayerNormalization",
                                       "Mish",        "RMSNormalization", "Swish"};

struct Variant {
  OptimizeOptions options;
  std::shared_ptr<Model> model;
  std::map<std::string, size_t> rules;
  Census census;
  size_t rejected = 0;
  std::unique_ptr<Engine> engine;
};

struct Change {
  std::string label;
  std::function<void(OptimizeOptions&)> make;
};

std::vector<Change> changes_to(const Variant& variant) {
  std::vector<Change> changes;
  for (const auto& [rule, count] : variant.rules) {
    if (!rule.starts_with("lower-")) continue;
    changes.push_back(
        {"skip " + rule, [name = rule](OptimizeOptions& options) { options.simplify.skip.push_back(name); }});
  }
  for (const std::string_view fused : kFused) {
    const std::string op(fused);
    if (!variant.census.operators.contains(op)) continue;
    changes.push_back({"spell out " + op, [op](OptimizeOptions& options) {
                         if (!options.target) options.target.emplace();
                         options.target->operators[op] = Placement::kRejected;
                       }});
  }
  return changes;
}

class Tuner {
 public:
  Tuner(const Model& start, const OptimizeOptions& options) : start_(start), options_(options) {}

  Variant build(OptimizeOptions options) const {
    Variant variant{std::move(options), std::make_shared<Model>(start_.clone())};
    OptimizeReport report;
    rewrite_unchecked(*variant.model, variant.options, report);
    if (options_.float_type) convert_float_type(*variant.model, *options_.float_type);
    variant.rules = std::move(report.rules);
    variant.census = take_census(*variant.model);
    if (options_.target) {
      variant.rejected =
          place(variant.model->clone(), *options_.target, options_.check.sizes).share(Placement::kRejected).nodes;
    }
    return variant;
  }

  void load(Variant& variant) const {
    const CheckOptions& check = options_.check;
    const Workload workload{.model = {"the model", [model = variant.model] { return model->clone(); }},
                            .engine = {.threads = check.threads},
                            .inputs = {.sizes = check.sizes, .given = check.inputs, .seed = check.seed},
                            .files = check.files};
    variant.engine = open_engine(*options_.engine, workload, make_feed(workload));
  }

  /// Leaves the faster in `best`.
  Alternative attempt(const Change& change, Variant& best) const {
    Alternative result{change.label};
    OptimizeOptions options = best.options;
    change.make(options);
    Variant other = build(std::move(options));
    try {
      if (other.rejected > best.rejected) fail("the target would reject it");
      if (other.census.operators == best.census.operators) fail("it changes nothing");
      load(other);
      std::vector<double> without, with;
      for (size_t turn = 0; turn < 2 * kTurns; ++turn) {
        const bool is_other = (turn + 1) / 2 % 2 == 1;  // A, B, B, A: neither always goes first.
        if (Engine* engine = (is_other ? other : best).engine.get()) {
          engine->time(1);
          (is_other ? with : without).push_back(median(engine->time(1, kTurnSeconds).seconds));
        }
      }
      result.seconds_without = without.empty() ? 0 : median(without);
      result.seconds_with = median(with);
      result.kept = without.empty() || ratio_interval(ratios(with, without)).high < 1 - kLeastGain;
    } catch (const Error& error) {
      result.failure = error.what();
    }
    if (result.kept) best = std::move(other);
    return result;
  }

 private:
  const Model& start_;
  const OptimizeOptions& options_;
};

}  // namespace

OptimizeOptions choose_fastest(const Model& model, const OptimizeOptions& options, OptimizeReport& report) {
  if (!options.engine->file.empty()) fail("the engine must load each spelling itself, so it cannot be given a file");
  const Tuner tuner(model, options);
  Variant best = tuner.build(options);
  std::string refusal;
  try {
    tuner.load(best);
  } catch (const Error& error) {  // Another spelling may be one that the engine takes.
    refusal = error.what();
  }
  report.alternatives.emplace();
  for (const Change& change : changes_to(best)) {
    if (options.progress) options.progress(fmt::format("timing on {}: {}", options.engine->label(), change.label));
    report.alternatives->push_back(tuner.attempt(change, best));
  }
  if (!best.engine) throw Error(refusal);
  return best.options;
}

}  // namespace strop
