#include "blackbox/worker_check.h"
#include "cli/commands.h"
#include "cli/options.h"

namespace strop::cli {
namespace {

class WorkerCommand : public Command {
 public:
  WorkerCommand()
      : Command("worker", "Run models for another strop on standard input and output, or check another worker",
                {"strop worker < requests > answers",
                 "strop compare model.onnx --engine strop --engine 'strop via ssh board strop worker'",
                 "strop worker --check 'npu via ssh board python3 worker.py'"}) {
    option("--check", "ENGINE", "Check that this engine's worker follows the protocol",
           [this](const std::string& text) { checked_ = EngineChoice::parse(text); });
    suggest(engine_names());
    option("--model", "FILE", "The model to check with [a small convolution]",
           [this](const std::string& path) { options_.model = model_file(path); });
    add_engine_options(*this, options_.engine);
    option("--tolerance", "X", "The error allowed in the check, relative to an output's scale [0.01]",
           into(options_.tolerance));
    option("--timeout", "SECONDS", "How long the check waits for an answer [60]", into(timeout_seconds_));
  }

  ExitStatus run() override {
    if (!checked_) {
      serve_as_worker();
      return ExitStatus::kDone;
    }
    checked_->timeout_seconds = timeout_seconds_;
    const WorkerCheck check = check_worker(*checked_, options_);
    results_.write(to_text(check), to_json(check));
    return check.passed() ? ExitStatus::kDone : ExitStatus::kCheckFailed;
  }

 private:
  std::optional<EngineChoice> checked_;
  WorkerCheckOptions options_;
  double timeout_seconds_ = 60;
  Results results_{*this};
};

}  // namespace

std::unique_ptr<Command> worker_command() { return std::make_unique<WorkerCommand>(); }

}  // namespace strop::cli
