#include "blackbox/worker_check.h"

#include <algorithm>
#include <cmath>
#include <list>
#include <numeric>

#include "base/text.h"
#include "engines/worker.h"
#include "measure/engine.h"
#include "measure/json.h"
#include "ops/builder.h"
#include "verify/probe.h"

namespace strop {
namespace {

using Outcome = WorkerCheck::Outcome;

constexpr std::string_view kOutcomeNames[] = {"passed", "failed", "skipped"};
constexpr size_t kRuns = 3;
constexpr double kStretchSeconds = 0.1;

/// What any accelerator takes. Its sides differ, so that a wrong layout shows.
Model small_convolution() {
  constexpr int kOpset = 13;
  Model model;
  model.ir_version = 7;
  model.opsets = {{"", kOpset}};
  model.graph->name = "check";
  std::vector<double> weights(size_t{8} * 3 * 3 * 3);
  for (size_t i = 0; i < weights.size(); ++i) weights[i] = std::sin(static_cast<double>(i));
  Builder b(*model.graph, nullptr, kOpset);
  Value* x = model.graph->add_input({.name = "x", .declared = {DType::kF32, {1, 3, 16, 24}}});
  Value* y = b.add("Relu", {b.add("Conv", {x, b.constant(Tensor::from_doubles(DType::kF32, {8, 3, 3, 3}, weights))})});
  model.graph->add_output({.name = "y", .declared = y->fact.type()}, y);
  return model;
}

/// Thrown by a step for something that a worker need not have.
struct Absent {
  std::string what;
};

class Checker {
 public:
  Checker(const EngineChoice& choice, const WorkerCheckOptions& options)
      : choice_(choice), options_(options), result_{choice.label()} {
    if (!options_.model.read) options_.model = {"(convolution)", small_convolution};
    inputs_ = make_feed({.model = options_.model}).inputs;
    expected_ = run_once({}, options_.model.read(), {.threads = 1, .simplify = false}, inputs_);
  }

  WorkerCheck run() && {
    step("greeting", &Checker::greet);
    step("errors", &Checker::refuse);
    step("load", &Checker::load_first);
    step("run", &Checker::run_first);
    step("time", &Checker::time);
    step("phases", &Checker::phases);
    step("slots", &Checker::slots);
    step("profile", &Checker::profile);
    step("exit", &Checker::exit);
    return std::move(result_);
  }

 private:
  void step(const char* name, std::string (Checker::*work)()) {
    WorkerCheck::Step step{name};
    try {
      if (!result_.steps.empty() && (!worker_ || worker_->is_lost())) throw Absent{"the worker has ended"};
      step.detail = (this->*work)();
    } catch (const Absent& absent) {
      step = {name, Outcome::kSkipped, absent.what};
    } catch (const Error& error) {
      step = {name, Outcome::kFailed, error.what()};
    }
    result_.steps.push_back(std::move(step));
  }

  Reply ask_loaded(Request request) {
    if (!is_loaded_) throw Absent{"no model was loaded"};
    return worker_->ask(std::move(request));
  }

  void expect_error(Request request, std::string_view what) {
    try {
      worker_->ask(std::move(request));
    } catch (const Error& error) {
      if (worker_->is_lost()) fail("{} must get an error as its answer, but {}", what, error.what());
      return;
    }
    fail("{} must get an error as its answer", what);
  }

  Reply load(size_t slot, const std::vector<NamedTensor>& inputs) {
    Request request = load_request(choice_, options_.model, options_.engine, inputs, files_.emplace_back());
    request.slot = slot;
    return worker_->ask(std::move(request));
  }

  std::string compare(const std::vector<NamedTensor>& outputs) const {
    double worst = 0;
    for (const NamedTensor& expected : expected_) {
      const Difference difference = difference_at(expected, outputs);
      if (!difference.cause.empty()) fail("output '{}': {}", expected.name, difference.cause);
      if (difference.error > options_.tolerance)
        fail("output '{}' differs from Strop's by {:.1e} of its scale", expected.name, difference.error);
      worst = std::max(worst, difference.error);
    }
    return fmt::format("outputs within {:.1e} of Strop's", worst);
  }

  std::string greet() {
    worker_.emplace(choice_, true);
    return fmt::format("protocol {}", kProtocolVersion);
  }

  std::string refuse() {
    expect_error({.kind = "run"}, "a run before any load");
    expect_error({.kind = "unheard-of"}, "an unknown request");
    return "it answers bad requests with errors, and carries on";
  }

  std::string load_first() {
    const EngineInfo info = load(0, inputs_).info;
    is_loaded_ = true;
    if (!(info.load_seconds >= 0 && info.first_result_seconds >= info.load_seconds))
      fail("first_result_seconds must include load_seconds");
    return fmt::format("version {} on {}, in {}", info.version, info.device, format_seconds(info.load_seconds));
  }

  std::string run_first() {
    compare(ask_loaded({.kind = "run"}).outputs);
    return compare(ask_loaded({.kind = "run"}).outputs);
  }

  std::string time() {
    const size_t runs = ask_loaded({.kind = "time", .runs = kRuns}).timing.seconds.size();
    if (runs != kRuns) fail("it was asked for {} runs and no seconds, and made {}", kRuns, runs);
    const int64_t start = now_ns();
    const std::vector<double> times =
        ask_loaded({.kind = "time", .runs = 1, .seconds = kStretchSeconds}).timing.seconds;
    const double wall = seconds_since(start), sum = std::accumulate(times.begin(), times.end(), 0.0);
    if (wall < 0.9 * kStretchSeconds) fail("it was asked to go on for {} s, and stopped sooner", kStretchSeconds);
    if (sum > 1.1 * wall)
      fail("its runs add up to {}, but it answered in {}: times are in seconds", format_seconds(sum),
           format_seconds(wall));
    if (sum == 0) fail("every run took no time");
    return fmt::format("{} a run", format_seconds(sum / static_cast<double>(times.size())));
  }

  std::string phases() {
    const Reply reply = ask_loaded({.kind = "time", .runs = kRuns, .phases = true});
    if (reply.input_seconds.empty()) throw Absent{"optional: input and output times will be estimated"};
    for (size_t i = 0; i < reply.input_seconds.size(); ++i) {
      if (reply.input_seconds[i] + reply.output_seconds[i] > reply.timing.seconds[i] * (1 + 1e-9))
        fail("a run's seconds must include those of its input and its output");
    }
    return "it times inputs and outputs apart";
  }

  std::string slots() {
    if (!worker_->greeting().has_slots) throw Absent{"optional: each piece of a black-box profile will start a worker"};
    if (!is_loaded_) throw Absent{"no model was loaded"};
    load(1, inputs_);
    load(2, make_feed({.model = options_.model, .inputs = {.seed = 1}}).inputs);
    compare(worker_->ask({.kind = "run", .slot = 1}).outputs);
    worker_->ask({.kind = "unload", .slot = 2});
    expect_error({.kind = "run", .slot = 2}, "a run of an unloaded slot");
    compare(worker_->ask({.kind = "run", .slot = 1}).outputs);
    return "it keeps several models apart";
  }

  std::string profile() {
    if (!worker_->greeting().has_profiler) throw Absent{"optional: it will be profiled as a black box"};
    try {
      const size_t nodes = ask_loaded({.kind = "profile", .runs = kRuns}).profile.nodes.size();
      if (nodes == 0) fail("its profile is empty");
      return plural(nodes, "node");
    } catch (const Error& error) {
      if (choice_.command.empty() && !worker_->is_lost()) throw Absent{error.what()};
      fail("{} (a worker without a profiler says \"profiler\": false in its greeting)", error.what());
    }
  }

  std::string exit() {
    if (!worker_->ends_with_its_input()) fail("it must exit when its input ends");
    return "it ends with its input";
  }

  const EngineChoice& choice_;
  WorkerCheckOptions options_;
  WorkerCheck result_;
  std::vector<NamedTensor> inputs_;
  std::vector<NamedTensor> expected_;
  std::list<TemporaryModel> files_;
  std::optional<Worker> worker_;
  bool is_loaded_ = false;
};

std::string outcome_of(const WorkerCheck::Step& step) {
  return std::string(kOutcomeNames[static_cast<size_t>(step.outcome)]);
}

}  // namespace

bool WorkerCheck::passed() const { return std::ranges::count(steps, Outcome::kFailed, &Step::outcome) == 0; }

WorkerCheck check_worker(const EngineChoice& choice, const WorkerCheckOptions& options) {
  if (!choice.file.empty() && !options.model.read) fail("an engine with its own file needs the ONNX model too");
  return Checker(choice, options).run();
}

std::string to_text(const WorkerCheck& check) {
  Table table("<<<");
  for (const WorkerCheck::Step& step : check.steps) table.add_row({step.name, outcome_of(step), step.detail});
  return fmt::format("{}\n\n{}\nThe worker {} the protocol.\n", printable(check.engine), table.str(),
                     check.passed() ? "follows" : "breaks");
}

std::string to_json(const WorkerCheck& check) {
  const auto step_json = [](const WorkerCheck::Step& step) {
    return Json{{"name", step.name}, {"outcome", outcome_of(step)}, {"detail", step.detail}};
  };
  Json json = report_header("worker");
  json.update({{"engine", check.engine}, {"passed", check.passed()}, {"steps", array_of(check.steps, step_json)}});
  return dump(json);
}

}  // namespace strop
