#include "measure/compare.h"

#include "cli/commands.h"
#include "cli/options.h"

namespace strop::cli {
namespace {

class CompareCommand : public Command {
 public:
  CompareCommand()
      : Command("compare", "Run a model on each installed engine, and recommend one",
                {"strop compare model.onnx --threads 4", "strop compare model.onnx --aim memory --json engines.json",
                 "strop compare model.onnx --engine strop --engine litert=model.tflite --engine pytorch=model.pt2"}) {
    add_workload_options(*this, workload_);
    add_schedule_options(*this, schedule_);
    repeated("--engine", "ENGINE", "NAME[:PROVIDER][=FILE][ via COMMAND] [all that are installed]",
             [this](const std::string& text) { options_.engines.push_back(EngineChoice::parse(text)); });
    suggest(engine_names());
    option("--aim", "AIM", "latency, throughput, memory or portability [latency]",
           [this](const std::string& text) { options_.aim = parse_aim(text); });
    suggest({"latency", "throughput", "memory", "portability"});
    option("--max-error", "X", "The most that a recommended engine may be off [1e-3 in f32, else 5e-2]",
           [this](const std::string& text) { into(options_.max_error.emplace())(text); });
    option("--timeout", "SECONDS", fmt::format("When to give up on a silent engine [{}]", options_.timeout_seconds),
           into(options_.timeout_seconds));
  }

  ExitStatus run() override {
    const CompareReport report = compare(workload_, schedule_, options_);
    results_.write(to_text(report), to_json(report));
    return recommend(report.engines, report.aim).engine.empty() ? ExitStatus::kCheckFailed : ExitStatus::kDone;
  }

 private:
  Workload workload_;
  Schedule schedule_;
  CompareOptions options_;
  Results results_{*this, Results::kWithPage};
};

}  // namespace

std::unique_ptr<Command> compare_command() { return std::make_unique<CompareCommand>(); }

}  // namespace strop::cli
