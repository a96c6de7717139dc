#include "tune/tune.h"

#include <algorithm>
#include <filesystem>

#include "backends/cuda/backend.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"
#include "io/files.h"
#include "io/onnx.h"
#include "optimize/census.h"
#include "optimize/optimize.h"
#include "quantize/report.h"
#include "quantize/search.h"
#include "rewrite/opset.h"
#include "runtime/quiet_repeats.h"
#include "session/recipe.h"
#include "tune/explorer.h"
#include "verify/report.h"

namespace strop {
namespace {

using namespace quant;
using tuning::Explorer;
using tuning::Point;

constexpr double kStageSeconds = 0.4;
constexpr double kThreadSeconds = 0.25;
// More threads must be this much faster.
constexpr double kWorthMoreThreads = 0.95;
constexpr size_t kHotSpots = 10;
// After a miss on the held-out samples, the next choice has at most this share of the error.
constexpr double kRetreat = 0.7;

class Tuner {
 public:
  Tuner(const ModelSource& source, const TuneOptions& options)
      : source_(source),
        options_(options),
        trial_(options.trial),
        effort_(trial_.progress, trial_.time_limit),
        engine_{.threads = trial_.threads,
                .device = options.device,
                .fallback = options.fallback,
                .max_device_memory = options.max_device_memory},
        is_on_gpu_(cuda::ordinal_of(options.device).has_value()),
        model_(source.read()),
        samples_(trial_.open(model_)),
        reference_(model_.clone(), {.threads = trial_.threads, .device = options.device, .simplify = false}) {}

  TuneReport run() {
    const double start = Effort::now();
    name_files();
    if (trial_.held_out == 0) fail("the result is judged on held-out samples, so there must be some");
    split_ = split_samples(samples_.count,
                           {!samples_.are_generated, true, trial_.held_out, trial_.seed, trial_.budget.counts_rows()});
    report_.budget = trial_.budget.describe();
    if (samples_.are_generated)
      report_.notes.push_back("With no data, errors are measured on generated inputs, and INT8 is not tried.");
    samples_.run(reference_, split_.search[0]);
    inputs_ = samples_.get(split_.search[0], reference_.inputs());
    add_stage("original", "as written, with no rewrite", model_, 0);

    simplify();
    choose_threads();
    layers_ = find_layers(model_, trial_.excluded, /*matrices_only=*/false);
    const std::unique_ptr<Quantizer> int8 = make_int8(effort_.part(0.15));
    Judge judge(reference_, samples_, split_.search, trial_.budget, /*remembers=*/true);
    Explorer explorer(model_, layers_, int8.get(), engine_, judge, inputs_);
    explorer.explore(trial_.budget, effort_.part(0.7));
    report_.search_samples = judge.size();
    if (explorer.was_rushed())
      report_.notes.push_back("The time limit shortened the search. A longer one may find a faster choice.");
    add_stage("simplified", "exact", model_, explorer.points()[0].score.error);

    const Point& chosen = choose(explorer);
    record_curve(explorer, chosen);
    if (report_.failure.empty()) deliver(explorer, chosen);
    report_.setup.model = source_.name;
    report_.seconds = Effort::now() - start;
    return std::move(report_);
  }

 private:
  void name_files() {
    const std::string stem = source_.path.empty() ? "model" : std::filesystem::path(source_.path).stem().string();
    std::string base = report_.model_path = options_.output.empty() ? stem + ".tuned.onnx" : options_.output;
    if (base.ends_with(".onnx")) base.resize(base.rfind('.'));
    report_.recipe_path = base + ".recipe.json";
    report_.page_path = base + ".html";
    // A folder that cannot be written should not cost a whole search.
    const AtomicFile trial_file(report_.model_path);
  }

  void add_stage(std::string name, std::string detail, const Model& model, double error) {
    const Census census = take_census(model);
    report_.stages.push_back({std::move(name), std::move(detail), census.nodes, census.weight_bytes, 0, error});
  }

  void simplify() {
    const OptimizeReport result = optimize(model_, {.freeze_defaults = has_weights_as_inputs(model_),
                                                    .check = {.inputs = inputs_, .threads = trial_.threads},
                                                    .progress = trial_.progress});
    if (result.failed()) {
      report_.notes.push_back("The model is left as it was written, since simplifying changed it. " +
                              summarize(*result.check));
      model_ = source_.read();
    }
    for (const LeftOut& fault : result.left_out)
      report_.notes.push_back(
          fmt::format("The rule {} changed the answers at {}, and was left out.", fault.rule, fault.node));
    tries_int8_ = !samples_.are_generated && !is_on_gpu_;
    if (is_on_gpu_ && !samples_.are_generated)
      report_.notes.push_back("INT8 is not tried, since a GPU computes quantised layers in floats.");
    if (tries_int8_ && model_.opset() < kPerChannelOpset) {
      try {
        Model raised = model_.clone();
        raise_opset(raised, kPerChannelOpset);
        model_ = std::move(raised);
      } catch (const Error& error) {
        tries_int8_ = false;
        report_.notes.push_back(fmt::format("INT8 is not tried: {}.", error.what()));
      }
    }
    settle_names(model_);
  }

  /// The counts go down by halves for as long as that costs nothing.
  void choose_threads() {
    if (trial_.threads != 0) return;
    effort_.report("choosing the number of threads");
    engine_.threads = available_cores();
    while (engine_.threads > 1 && !is_on_gpu_) {
      SessionOptions fewer = engine_;
      fewer.threads = engine_.threads / 2;
      const Session first(model_.clone(), engine_), second(model_.clone(), fewer);
      const Session* const pair[] = {&first, &second};
      const std::vector<double> seconds = race(pair, inputs_, kThreadSeconds);
      if (report_.thread_trials.empty()) report_.thread_trials.emplace_back(engine_.threads, seconds[0]);
      report_.thread_trials.emplace_back(fewer.threads, seconds[1]);
      if (seconds[0] < seconds[1] * kWorthMoreThreads) return;
      engine_ = fewer;
    }
  }

  std::unique_ptr<Quantizer> make_int8(const Effort& effort) {
    if (!tries_int8_ || layers_.layers.empty()) return nullptr;
    Calibration calibration = calibrate(model_, layers_, samples_, split_.calibration,
                                        {.observes_results = false, .threads = trial_.threads}, effort);
    report_.calibration_samples = calibration.samples;
    return static_quantizer(model_, layers_, std::move(calibration), {.form = Form::kStrop}, trial_.threads);
  }

  const Point& choose(Explorer& explorer) {
    Judge judge(reference_, samples_, split_.held_out, trial_.budget, /*remembers=*/false);
    for (double below = std::numeric_limits<double>::infinity();;) {
      effort_.report("timing the best choices");
      const Point& point = explorer.fastest(trial_.budget, below);
      report_.score = judge.score(explorer.load(point.assignment), effort_.part(0.35));
      const std::string shortfall = trial_.budget.shortfall(report_.score);
      if (shortfall.empty()) return point;
      if (&point == explorer.points().data()) {
        report_.failure = "even in f32, " + shortfall;
        return point;
      }
      report_.notes.push_back(fmt::format(
          "The choice '{}' missed the budget on the held-out samples ({}), so a more accurate one took its place.",
          point.label, shortfall));
      below = point.score.error * kRetreat;
    }
  }

  void record_curve(const Explorer& explorer, const Point& chosen) {
    const std::vector<Point>& points = explorer.points();
    for (const Point& point : points)
      report_.curve.push_back({point.label, point.seconds, point.score, &point == &chosen});
    for (const double max_error : tuning::kTypicalBudgets) {
      Offer& offer = report_.offers.emplace_back(Offer{max_error});
      for (size_t i = 0; i < points.size(); ++i) {
        if (points[i].score.error_bound <= max_error && points[i].seconds < points[offer.point].seconds)
          offer.point = i;
      }
    }
    for (size_t i = 0; i < layers_.layers.size(); ++i)
      report_.layers.push_back(
          {layers_.layers[i].name, layers_.layers[i].op, explorer.precision_of(chosen.assignment, i)});
  }

  void time_rivals() {
    if (effort_.is_spent()) return report_.notes.push_back("The time limit left no room to time other engines.");
    effort_.report("timing other engines");
    CompareOptions options{.engines = installed_engines(options_.device),
                           .timeout_seconds = std::clamp(effort_.seconds_left(), 1.0, 300.0)};
    std::erase_if(options.engines, [](const EngineChoice& choice) { return choice.name == "strop"; });
    if (options.engines.empty()) return;
    const Workload workload{source_, {.threads = trial_.threads, .device = options_.device}, {.given = inputs_}};
    report_.rivals = compare(workload, {.warmup_seconds = 0.1, .seconds = kStageSeconds}, options).engines;
  }

  /// The last measurements are of the files, as a user would load them.
  void deliver(const Explorer& explorer, const Point& chosen) {
    if (options_.compares) time_rivals();
    effort_.report("writing and measuring the result");
    const Session simplified(model_.clone(), engine_);
    write_model(explorer.model_for(chosen.assignment), report_.model_path);
    const Model written = read_model(report_.model_path);
    write_recipe(report_.recipe_path, written, explorer.options_for(chosen.assignment),
                 fmt::format("{}: {}", chosen.label, summarize(report_.score)));
    const SessionOptions options = with_recipe(report_.recipe_path, written);
    add_stage("tuned", fmt::format("{}; {}", chosen.label, plural(options.threads, "thread")), written,
              report_.score.error);

    const Session tuned(written.clone(), options);
    const Session* const sessions[] = {&reference_, &simplified, &tuned};
    const std::vector<double> seconds = race(sessions, inputs_, kStageSeconds);
    for (size_t i = 0; i < seconds.size(); ++i) report_.stages[i].seconds = seconds[i];

    ProfileReport profiled =
        profile({model_file(report_.model_path), options, {.given = inputs_}}, {.warmup_seconds = 0.05, .runs = 5});
    report_.setup = std::move(profiled.setup);
    for (InputUsed& input : report_.setup.inputs) input.generated = samples_.are_generated;
    profiled.nodes.resize(std::min(profiled.nodes.size(), kHotSpots));
    report_.hot_spots = std::move(profiled.nodes);
  }

  const ModelSource& source_;
  const TuneOptions& options_;
  const Trial& trial_;
  Effort effort_;
  SessionOptions engine_;
  bool is_on_gpu_;
  Model model_;
  Samples samples_;
  Session reference_;
  Split split_;
  /// The sample that everything is timed on.
  std::vector<NamedTensor> inputs_;
  Layers layers_;
  bool tries_int8_ = false;
  TuneReport report_;
};

}  // namespace

TuneReport tune(const ModelSource& source, const TuneOptions& options) {
  const QuietRepeats quiet;
  return Tuner(source, options).run();
}

}  // namespace strop
