#include "cli/commands.h"
#include "engines/engine.h"

namespace strop::cli {
namespace {

class WorkerCommand : public Command {
 public:
  WorkerCommand()
      : Command("worker", "Run models for another strop, which talks to this one on standard input and output",
                {"strop worker < requests > answers",
                 "strop compare model.onnx --engine strop --engine 'strop via ssh board strop worker'"}) {}

  ExitStatus run() override {
    serve_as_worker();
    return ExitStatus::kDone;
  }
};

}  // namespace

std::unique_ptr<Command> worker_command() { return std::make_unique<WorkerCommand>(); }

}  // namespace strop::cli
