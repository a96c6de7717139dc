#include "quantize/quantize.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/error.h"
#include "base/text.h"
#include "optimize/census.h"
#include "optimize/optimize.h"
#include "quantize/search.h"
#include "rewrite/opset.h"

namespace strop {
namespace {

using namespace quant;

constexpr double kRaceSeconds = 0.25;
// A smaller difference may be the machine's noise.
constexpr double kClearlySlower = 1.03;

void check(const QuantizeOptions& options) {
  const Scheme& scheme = options.scheme;
  const Trial& trial = options.trial;
  const bool has_data = trial.samples || !trial.data.empty();
  if (!(scheme.percentile > 50 && scheme.percentile <= 100))
    fail("the percentile must be over 50 and at most 100, not {}", scheme.percentile);
  if (scheme.block_size < 16 || !std::has_single_bit(static_cast<unsigned>(scheme.block_size)))
    fail("the block size must be a power of two from 16, not {}", scheme.block_size);
  if (scheme.mode != Mode::kStatic && !(options.calibration.empty() && options.save_calibration.empty()))
    fail("only static quantisation has a calibration to load or save");
  if (scheme.mode == Mode::kStatic && !has_data && options.calibration.empty())
    fail("static quantisation needs data or a saved calibration. The dynamic mode needs neither");
  if (trial.budget.is_set() && !has_data) fail("a budget needs data to be judged on");
  if (trial.budget.is_set() && (!options.verify || trial.held_out == 0))
    fail("a budget is judged on held-out samples, so the check cannot be off");
}

class Job {
 public:
  Job(Model& model, const QuantizeOptions& options)
      : model_(model),
        options_(options),
        trial_(options.trial),
        effort_(trial_.progress, trial_.time_limit),
        samples_(trial_.open(model)),
        original_(model.clone()),
        report_{.scheme = options.scheme,
                .budget = trial_.budget.describe(),
                .inputs_are_generated = samples_.are_generated} {}

  QuantizeReport run() {
    prepare();
    const bool searches = trial_.budget.is_set() || options_.measures_layers;
    // A saved calibration gets its share too, so that the samples which it saw are not the held-out ones.
    const bool calibrates = mode() == Mode::kF16 || mode() == Mode::kStatic;
    split_ = split_samples(samples_.count, {calibrates, searches, options_.verify ? trial_.held_out : 0, trial_.seed,
                                            trial_.budget.counts_rows()});
    make_quantizer(effort_.part(searches ? 0.3 : 0.7));

    Selection chosen(layers_.layers.size(), true);
    if (searches) chosen = search();
    for (size_t i = 0; i < chosen.size(); ++i)
      report_.layers[i].is_quantized = chosen[i] && report_.layers[i].reason.empty();
    if (!report_.failure.empty()) return std::move(report_);
    effort_.report("rounding weights");
    Model result = quantizer_->apply(chosen);
    report_.bytes = take_census(result).weight_bytes;
    if (!split_.held_out.empty()) judge(result);
    quantizer_.reset();
    model_ = std::move(result);
    return std::move(report_);
  }

 private:
  Mode mode() const { return options_.scheme.mode; }
  Session load(Model model) const { return Session(std::move(model), {.threads = trial_.threads}); }

  const Session& reference() {
    if (!reference_)
      reference_.emplace(original_.clone(), SessionOptions{.threads = trial_.threads, .simplify = false});
    return *reference_;
  }

  void prepare() {
    report_.float_bytes = take_census(model_).weight_bytes;
    // The final check covers these rewrites too.
    optimize(model_, {.freeze_defaults = has_weights_as_inputs(model_), .verify = false, .progress = trial_.progress});
    const int needed = mode() == Mode::kInt4 ? kBlockedOpset : mode() == Mode::kF16 ? 0 : kPerChannelOpset;
    if (model_.opset() < needed) raise_opset(model_, needed);
    settle_names(model_);
    layers_ = find_layers(model_, trial_.excluded, mode() == Mode::kDynamic || mode() == Mode::kInt4);
    if (layers_.layers.empty() && mode() != Mode::kF16) {
      if (layers_.skipped.empty()) fail("the model has no Conv, MatMul or Gemm to quantise");
      fail("no layer can be quantised. Of '{}', {}", layers_.skipped[0].name, layers_.skipped[0].reason);
    }
    for (const Layer& layer : layers_.layers) report_.layers.push_back({layer.name, layer.op});
  }

  void note_kept(const std::vector<Skipped>& nodes) {
    for (const Skipped& node : nodes) {
      const auto layer = std::ranges::find(report_.layers, node.name, &LayerReport::name);
      if (layer != report_.layers.end() && !node.name.empty()) {
        layer->reason = node.reason;
      } else {
        report_.layers.push_back({.name = node.name, .op = node.op, .reason = node.reason});
      }
    }
  }

  void make_quantizer(const Effort& effort) {
    if (mode() == Mode::kF16) {
      std::vector<Skipped> kept = find_overflows(model_, samples_, split_.calibration, trial_.threads, effort);
      for (const Node& node : model_.graph->nodes()) {
        if (is_excluded(node, trial_.excluded)) kept.push_back({node.name, node.op_type, "it was excluded"});
      }
      report_.calibration_samples = split_.calibration.size();
      if (samples_.are_generated)
        report_.warnings.push_back("Overflows were looked for on generated inputs. Real data may reach further.");
      quantizer_ = half_quantizer(model_, layers_, kept);
      return note_kept(kept);
    }
    note_kept(layers_.skipped);
    quantizer_ = mode() == Mode::kDynamic ? dynamic_quantizer(model_, layers_, options_.scheme)
                 : mode() == Mode::kInt4
                     ? int4_quantizer(model_, layers_, options_.scheme)
                     : static_quantizer(model_, layers_, calibration(effort), options_.scheme, trial_.threads);
  }

  Calibration calibration(const Effort& effort) {
    const bool saves = !options_.save_calibration.empty();
    const CalibrationOptions how{options_.smooths, saves || options_.scheme.form == Form::kPortable, trial_.threads,
                                 saves || options_.scheme.method != Method::kMinMax};
    Calibration found = options_.calibration.empty()
                            ? calibrate(model_, layers_, samples_, split_.calibration, how, effort)
                            : read_calibration(options_.calibration, model_, layers_);
    if (saves) write_calibration(found, options_.save_calibration);
    report_.calibration_samples = found.samples;
    if (options_.calibration.empty() && found.samples < split_.calibration.size())
      report_.warnings.push_back("The time limit cut calibration short.");
    for (size_t i = 0; i < layers_.layers.size(); ++i) {
      report_.layers[i].is_smoothed = !found.tensors.at(layers_.layers[i].input).factors.empty();
      if (report_.layers[i].is_smoothed && !options_.smooths)
        fail("the saved calibration is of smoothed tensors, so smoothing cannot be off");
    }
    return found;
  }

  /// Quantises the least sensitive layers, as many as meet the budget.
  Selection search() {
    const size_t count = layers_.layers.size();
    const Budget& budget = trial_.budget;
    Judge judge(reference(), samples_, split_.search, budget, /*remembers=*/true);
    Score missed = judge.score(load(quantizer_->apply(Selection(count, true))), effort_.part(0.1));
    judge.shorten(report_.search_samples = missed.samples);
    const bool all_fit = budget.is_safely_met(missed);
    if (all_fit && !options_.measures_layers) return Selection(count, true);

    const auto load_with = [&](const Selection& chosen) { return load(quantizer_->apply(chosen)); };
    const auto [errors, are_grouped] =
        measure_sensitivities(count, load_with, judge, "quantisation", effort_.part(0.45));
    if (are_grouped)
      report_.warnings.push_back("The time limit had neighbouring layers' sensitivities measured together.");
    for (size_t i = 0; i < count; ++i) report_.layers[i].sensitivity = errors[i];
    if (all_fit) return Selection(count, true);

    std::vector<size_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&errors = errors](size_t i) { return errors[i]; });
    const auto first = [&](size_t steps) {
      Selection chosen(count);
      for (const size_t i : std::span(order).first(steps)) chosen[i] = true;
      return chosen;
    };
    size_t fewest_missed = count;
    const auto fits = [&](size_t steps) {
      effort_.report(fmt::format("trying {} of {}", steps, plural(count, "layer")));
      const Score score = judge.score(load_with(first(steps)));
      if (budget.is_safely_met(score)) return true;
      missed = score;
      fewest_missed = steps;
      return false;
    };
    size_t steps = last_good_step(std::max<size_t>(count, 1) - 1, fits, effort_.part(0.7));
    if (steps + 1 < fewest_missed) report_.warnings.push_back("The time limit cut the search short.");
    if (const std::string shortfall = budget.shortfall(missed); steps == 0 && !shortfall.empty()) {
      report_.failure = fmt::format("with only {} quantised, {}", plural(fewest_missed, "layer"), shortfall);
    } else if (steps == 0) {
      steps = fewest_missed;
      report_.warnings.push_back(fmt::format(
          "Even {} met the budget only narrowly in the search, so other data may miss it.", plural(steps, "layer")));
    }
    for (size_t rank = steps; rank < count; ++rank) {
      report_.layers[order[rank]].reason =
          fmt::format("alone it adds an error of {:.2g}, number {} by sensitivity", errors[order[rank]], count - rank);
    }
    return first(steps);
  }

  void judge(const Model& result) {
    const Session session = load(result.clone());
    report_.score =
        Judge(reference(), samples_, split_.held_out, trial_.budget, false).score(session, effort_.part(0.8));
    if (const std::string shortfall = trial_.budget.shortfall(*report_.score); !shortfall.empty())
      report_.failure = "on the held-out samples " + shortfall;
    reference_.reset();

    effort_.report("timing");
    const Session floats = load(model_.clone());
    const Session* const sessions[] = {&floats, &session};
    const std::vector<double> seconds =
        race(sessions, samples_.get(split_.held_out[0], session.inputs()), kRaceSeconds);
    report_.float_seconds = seconds[0];
    report_.seconds = seconds[1];
    if (seconds[1] > seconds[0] * kClearlySlower) {
      report_.warnings.push_back(
          fmt::format("The result is slower than the float model in Strop on this machine: {} against {}.",
                      format_seconds(seconds[1]), format_seconds(seconds[0])));
    }
  }

  Model& model_;
  const QuantizeOptions& options_;
  const Trial& trial_;
  Effort effort_;
  Samples samples_;
  Model original_;
  QuantizeReport report_;
  Layers layers_;
  Split split_;
  std::unique_ptr<Quantizer> quantizer_;
  std::optional<Session> reference_;
};

}  // namespace

quant::Samples Trial::open(const Model& model) const {
  if (!(time_limit > 0)) fail("the time limit must be positive, not {}", time_limit);
  Samples opened = samples        ? *samples
                   : data.empty() ? generate_samples(model, sizes, seed)
                                  : open_samples(data, model, image, sizes);
  if (opened.count == 0) fail("the data holds no samples");
  if (opened.are_generated && !budget.labels.empty()) fail("labels need data");
  budget.check(opened.count);
  return opened;
}

QuantizeReport quantize(Model& model, const QuantizeOptions& options) {
  check(options);
  return Job(model, options).run();
}

}  // namespace strop
