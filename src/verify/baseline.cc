#include "verify/baseline.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/cancel.h"
#include "graph/walk.h"
#include "rewrite/prepare.h"
#include "verify/difference.h"
#include "verify/noise.h"
#include "verify/probe.h"
#include "verify/sizes.h"

namespace strop {
namespace {

/// Where one element dominates an output, each sample is a single draw, and a few may all be small by chance.
constexpr int kMaxNoiseSamples = 8;
/// The noise is the largest of a few samples, and a right result is one more sample.
constexpr double kNoiseMargin = 3;
/// A tolerance past this would let a wrong result through.
constexpr double kUselessTolerance = 0.25;
/// Made-up inputs can keep a Loop from ending.
constexpr int64_t kLoopSeconds = 30;

constexpr SizeClass kSizeClasses[] = {SizeClass::kSmall, SizeClass::kSmallUneven, SizeClass::kTypical};

struct TimedOut {};

std::string timeout_note(std::string_view which) {
  return fmt::format("the {} model was still in a Loop after {} s", which, kLoopSeconds);
}

/// The position of the port called `name`, or the size of the list.
size_t position_of(const std::vector<Port>& ports, const std::string& name) {
  return std::ranges::find(ports, name, &Port::name) - ports.begin();
}

void add_note(std::vector<std::string>& notes, std::string note) {
  if (std::ranges::count(notes, note) == 0) notes.push_back(std::move(note));
}

}  // namespace

Baseline::Baseline(Model original, CheckOptions options)
    : original_(std::move(original)), options_(std::move(options)) {
  if (options_.runs < 1) fail("a check needs at least one run");
  if (!(options_.tolerance >= 0)) fail("the tolerance cannot be {}", options_.tolerance);
  InputRequest request{.sizes = options_.sizes, .given = std::move(options_.inputs)};
  read_input_files(original_, options_.files, request);
  options_.inputs = std::move(request.given);
  resolve_sizes(*original_.graph, options_.sizes, options_.inputs);
  is_random_ = seed_random_operators(original_);
  for_each_node(original_, [&](const Node& node) { may_loop_forever_ |= node.is("Loop"); });
  std::optional<Session> session;
  try {
    session = load(original_, {.simplify = false});
  } catch (const Error& error) {
    load_error_ = error.what();
    notes_.push_back(fmt::format("the original cannot run: {}", load_error_));
    return;
  }
  record_runs(*session);
  if (!is_random_) return;
  // Each run draws new numbers, and a candidate will not make the runs that were refused.
  session = load(original_, {.simplify = false});
  for (Run& run : runs_) run.outputs = session->run(run.inputs.tensors);
}

Session Baseline::load(const Model& model, SessionOptions engine) const {
  Model copy = model.clone();
  seed_random_operators(copy);
  if (engine.threads == 0) engine.threads = options_.threads;
  return Session(std::move(copy), engine);
}

std::vector<Tensor> Baseline::execute(const Session& session, std::span<const Tensor> inputs) const {
  if (!may_loop_forever_ || !options_.inputs.empty()) return session.run(inputs);
  const int64_t deadline = now_ns() + kLoopSeconds * 1'000'000'000;
  const CancelScope limit([&] { return now_ns() > deadline; });
  try {
    return session.run(inputs);
  } catch (const Cancelled&) {
    if (now_ns() <= deadline) throw;
    throw TimedOut{};
  }
}

void Baseline::record_runs(const Session& session) {
  for (int i = 0; i < options_.runs; ++i) {
    Run run;
    const InputRequest request{
        .sizes = options_.sizes,
        .given = options_.inputs,
        .size_class = kSizeClasses[i % std::size(kSizeClasses)],
        .seed = options_.seed + i,
        .fill = options_.fill,
        .trial = [&](std::span<const Tensor> inputs) { run.outputs = execute(session, inputs); }};
    try {
      run.inputs = make_inputs(original_, request);
    } catch (const Error& error) {
      if (runs_.empty() && (!options_.inputs.empty() || !options_.sizes.empty())) throw;
      add_note(notes_, fmt::format("the original does not run on made-up inputs: {}", error.what()));
      continue;
    } catch (const TimedOut&) {
      notes_.push_back(timeout_note("original"));
      return;
    }
    run.noise.resize(run.outputs.size());
    runs_.push_back(std::move(run));
    if (runs_.back().inputs.generated.empty()) return;
  }
}

bool Baseline::is_complete() const {
  for (size_t i = 0; i < original_.graph->outputs().size(); ++i) {
    const auto says_something = [&](const Run& run) {
      return !measure_difference(run.outputs[i], run.outputs[i]).vacuous;
    };
    if (!std::ranges::any_of(runs_, says_something)) return false;
  }
  return !runs_.empty();
}

RunCheck Baseline::compare_run(const Run& run, const Session& session, Kinship kinship) const {
  const Graph& graph = *original_.graph;
  const bool converts = kinship == Kinship::kStranger;
  std::vector<Tensor> inputs;
  for (const Port& port : session.inputs()) {
    const size_t i = position_of(graph.input_ports, port.name);
    const Tensor input = i < run.inputs.tensors.size() ? run.inputs.tensors[i] : Tensor();
    inputs.push_back(converts ? convert_float(input, port.declared.dtype) : input);
  }
  std::vector<Tensor> outputs;
  std::string failure;
  try {
    outputs = execute(session, inputs);
  } catch (const Error& error) {
    failure = fmt::format("the run failed: {}", error.what());
  } catch (const TimedOut&) {
    failure = timeout_note("second");
  }

  std::vector<NamedTensor> named;
  for (const Tensor& output : outputs) named.push_back({session.outputs()[named.size()].name, output});
  return check_outputs(run, named, failure, kinship);
}

RunCheck Baseline::check_outputs(const Run& run, std::span<const NamedTensor> outputs, const std::string& failure,
                                 Kinship kinship) const {
  const Graph& graph = *original_.graph;
  const bool converts = kinship == Kinship::kStranger;
  RunCheck check{.assumed = run.inputs.assumed, .generated = !run.inputs.generated.empty()};
  for (size_t i = 0; i < run.outputs.size(); ++i) {
    const std::string& name = graph.output_ports[i].name;
    const Tensor& expected = run.outputs[i];
    Difference difference{std::numeric_limits<double>::infinity(), failure.empty() ? "it is missing" : failure};
    const auto found = std::ranges::find(outputs, name, &NamedTensor::name);
    const Tensor actual = found != outputs.end() ? found->tensor : Tensor();
    if (found != outputs.end())
      difference = measure_difference(converts ? convert_float(actual, expected.dtype()) : actual, expected);
    check.outputs.push_back({.name = name,
                             .verdict = difference.vacuous ? Verdict::kInconclusive : Verdict::kSame,
                             .error = difference.error,
                             .note = difference.vacuous ? "it is all NaN in both" : difference.cause,
                             .has_nan = has_nan(actual),
                             .failed_to_run = !failure.empty()});
  }
  return check;
}

std::vector<NamedTensor> Baseline::inputs_of(size_t run) const {
  std::vector<NamedTensor> inputs;
  for (const Tensor& input : runs_[run].inputs.tensors)
    inputs.push_back({original_.graph->input_ports[inputs.size()].name, input});
  return inputs;
}

void Baseline::sample_noise() {
  Random random(options_.seed + ++noise_samples_);
  Model model = original_.clone();
  prepare_for_engine(model, /*simplify=*/false);
  jitter_constants(*model.graph, random);
  // A copy of the model that the jitter breaks, or whose outputs change shape, says nothing about their noise.
  try {
    const Session session = load(model, {.simplify = false});
    for (Run& run : runs_) {
      std::vector<Tensor> inputs;
      for (const Tensor& input : run.inputs.tensors) inputs.push_back(jitter(input, random));
      const std::vector<Tensor> outputs = execute(session, inputs);
      for (size_t i = 0; i < outputs.size(); ++i) {
        const double error = measure_difference(outputs[i], run.outputs[i]).error;
        if (std::isfinite(error)) run.noise[i] = std::max(run.noise[i], error);
      }
    }
  } catch (const Error&) {
  } catch (const TimedOut&) {
  }
}

bool Baseline::judge(Verification& verification) const {
  bool missed = false, hopeless = false;
  for (size_t r = 0; r < runs_.size(); ++r) {
    for (size_t i = 0; i < runs_[r].outputs.size(); ++i) {
      OutputCheck& output = verification.runs[r].outputs[i];
      output.tolerance = options_.tolerance;
      if (output.error <= output.tolerance) continue;
      if (noise_samples_ > 0) {
        for (const Run& run : runs_) output.noise = std::max(output.noise.value_or(0), run.noise[i]);
        output.tolerance = std::max(options_.tolerance, kNoiseMargin * *output.noise);
      }
      output.verdict = output.error > output.tolerance        ? Verdict::kDifferent
                       : output.tolerance > kUselessTolerance ? Verdict::kInconclusive
                                                              : Verdict::kSame;
      if (output.verdict == Verdict::kInconclusive) output.note = "rounding alone changes the original as much";
      missed |= output.verdict == Verdict::kDifferent;
      hopeless |= std::isinf(output.error);
    }
  }
  return missed && !hopeless;
}

Verification Baseline::compare(const Model& candidate, SessionOptions engine, Kinship kinship,
                               const EngineChoice& choice) {
  Verification verification{.notes = notes_, .engine = choice.label()};
  if (runs_.empty()) {
    verification.verdict = Verdict::kInconclusive;
    return verification;
  }
  try {
    if (choice.is_in_process()) {
      const Session session = load(candidate, std::move(engine));
      for (const Run& run : runs_) verification.runs.push_back(compare_run(run, session, kinship));
    } else {
      for (size_t i = 0; i < runs_.size(); ++i) {
        const std::vector<NamedTensor> outputs = run_once(choice, candidate.clone(), engine, inputs_of(i));
        verification.runs.push_back(check_outputs(runs_[i], outputs, {}, kinship));
      }
    }
  } catch (const Error& error) {
    if (kinship == Kinship::kStranger) throw;
    return {.verdict = Verdict::kDifferent, .notes = {fmt::format("the result does not load: {}", error.what())}};
  }
  while (judge(verification) && noise_samples_ < kMaxNoiseSamples) sample_noise();

  // An output is settled by any run that says something about it, unless another finds it different.
  for (size_t i = 0; i < original_.graph->outputs().size(); ++i) {
    const auto found = [&](Verdict verdict) {
      return std::ranges::any_of(verification.runs,
                                 [&](const RunCheck& run) { return run.outputs[i].verdict == verdict; });
    };
    if (found(Verdict::kDifferent)) {
      verification.verdict = Verdict::kDifferent;
    } else if (!found(Verdict::kSame)) {
      const OutputCheck& output = verification.runs.front().outputs[i];
      verification.verdict = std::max(verification.verdict, Verdict::kInconclusive);
      verification.notes.push_back(fmt::format("output '{}' was not checked: {}", output.name, output.note));
    }
  }
  if (is_random_ && kinship == Kinship::kStranger && verification.verdict == Verdict::kDifferent) {
    verification.verdict = Verdict::kInconclusive;
    verification.notes.emplace_back("random operators draw the same numbers only where they have the same names");
  }
  return verification;
}

}  // namespace strop
