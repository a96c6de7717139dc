#include "measure/bench.h"

#include "cli/commands.h"
#include "cli/options.h"

namespace strop::cli {
namespace {

class BenchCommand : public Command {
 public:
  BenchCommand()
      : Command("bench", "Measure latency, throughput, memory and the time to the first result",
                {"strop bench model.onnx --threads 2",
                 "strop bench model.onnx --shape input:8x3x224x224 --runs 500 --json result.json"}) {
    add_workload_options(*this, workload_);
    add_schedule_options(*this, schedule_);
  }

  ExitStatus run() override {
    const BenchReport report = bench(workload_, schedule_);
    results_.write(to_text(report), to_json(report));
    return ExitStatus::kDone;
  }

 private:
  Workload workload_;
  Schedule schedule_;
  Results results_{*this};
};

}  // namespace

std::unique_ptr<Command> bench_command() { return std::make_unique<BenchCommand>(); }

}  // namespace strop::cli
