#include "measure/inspect.h"

#include "cli/commands.h"
#include "cli/options.h"

namespace strop::cli {
namespace {

class InspectCommand : public Command {
 public:
  InspectCommand()
      : Command("inspect", "Show a model's interface, operators, FLOPs and weights",
                {"strop inspect model.onnx", "strop inspect model.onnx --dim batch=8 --json -"}) {
    add_model_argument(*this, model_);
    add_size_options(*this, sizes_);
  }

  ExitStatus run() override {
    const InspectReport report = inspect(model_, sizes_);
    results_.write(to_text(report), to_json(report));
    return ExitStatus::kDone;
  }

 private:
  ModelSource model_;
  SizeOptions sizes_;
  Results results_{*this};
};

}  // namespace

std::unique_ptr<Command> inspect_command() { return std::make_unique<InspectCommand>(); }

}  // namespace strop::cli
