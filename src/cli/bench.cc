#include "measure/bench.h"

#include "cli/commands.h"
#include "cli/options.h"
#include "io/files.h"

namespace strop::cli {
namespace {

class BenchCommand : public Command {
 public:
  BenchCommand()
      : Command("bench", "Measure latency, throughput, memory and the time to the first result",
                {"strop bench model.onnx --threads 2 --json result.json",
                 "strop bench model.onnx --sweep batch=1,4,16 --csv sweep.csv",
                 "strop bench model.onnx --streams 4 --p99-bound 0.015",
                 "strop bench new.onnx --baseline old.onnx --markdown gate.md --junit gate.xml"}) {
    add_workload_options(*this, workload_);
    add_schedule_options(*this, options_.schedule);
    option("--engine", "NAME", "The engine to measure, such as onnxruntime [strop]",
           [this](const std::string& text) { options_.engine = EngineChoice::parse(text); });
    suggest(engine_names());
    option("--streams", "N", "Also measure N callers at once [1]", into(options_.streams, 1));
    repeated("--sweep", "WHAT=N,...", "Vary batch, threads, streams or a named dimension, such as batch=1,4,16",
             [this](const std::string& text) { options_.sweeps.push_back(Sweep::parse(text)); });
    option("--p99-bound", "SECONDS", "Find the highest rate of Poisson arrivals that keeps P99 within this",
           [this](const std::string& text) { into(options_.p99_bound_seconds.emplace())(text); });
    option("--baseline", "FILE", "Fail on a regression from this model, or from this result of --json",
           [this](const std::string& path) { options_.baseline = baseline_file(path); });
    option("--max-regression", "PERCENT", "How much worse latency and memory may be [5]", [this](std::string text) {
      if (text.ends_with('%')) text.pop_back();
      into(options_.max_regression_percent)(text);
    });
    option("--csv", "FILE", "Write one row for each measured point", into(csv_path_));
    option("--markdown", "FILE", "Write the gate's verdict for a pull request", into(markdown_path_));
    option("--junit", "FILE", "Write the gate's verdict as JUnit XML", into(junit_path_));
  }

  ExitStatus run() override {
    if (!options_.baseline && !(markdown_path_.empty() && junit_path_.empty())) {
      fail("--markdown and --junit report on a gate, so they need --baseline");
    }
    options_.calibrate = results_.wants_json();
    const BenchReport report = bench(workload_, options_);
    results_.write(to_text(report), to_json(report));
    if (!csv_path_.empty()) write_file(csv_path_, to_csv(report));
    if (!markdown_path_.empty()) write_file(markdown_path_, to_markdown(report));
    if (!junit_path_.empty()) write_file(junit_path_, to_junit(report));

    if (!report.gate || report.gate->verdict() == GateVerdict::kPass) return ExitStatus::kDone;
    return report.gate->verdict() == GateVerdict::kFail ? ExitStatus::kCheckFailed : ExitStatus::kInconclusive;
  }

 private:
  Workload workload_;
  BenchOptions options_;
  std::string csv_path_;
  std::string markdown_path_;
  std::string junit_path_;
  Results results_{*this, Results::kWithPage};
};

}  // namespace

std::unique_ptr<Command> bench_command() { return std::make_unique<BenchCommand>(); }

}  // namespace strop::cli
