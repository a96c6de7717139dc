#include "tune/tune.h"

#include "base/log.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/trial.h"

namespace strop::cli {
namespace {

class TuneCommand : public Command {
 public:
  TuneCommand()
      : Command("tune", "Simplify a model, and find its fastest precisions and threads within an error budget",
                {"strop tune model.onnx", "strop tune model.onnx --data samples.npz --max-error 1e-3 -o fast.onnx",
                 "strop bench fast.onnx --recipe fast.recipe.json"}) {
    add_model_argument(*this, model_);
    option("-o,--output", "FILE", "The model to write, with its recipe and page beside it [NAME.tuned.onnx]",
           into(options_.output));
    option("--device", "DEVICE", "Where to run: cpu, cuda or cuda:N [cpu]", into(options_.device));
    suggest({"cpu", "cuda"});
    add_device_limits(*this, options_.fallback, options_.max_device_memory);
    add_trial_options(*this, options_.trial);
    flag("--no-compare", "Do not time the other engines that are installed", options_.compares, false);
  }

  ExitStatus run() override {
    TuneReport report = tune(model_, options_);
    if (!report.failure.empty()) {
      results_.write(to_text(report), to_json(report));
      log(LogLevel::kError, "the budget is not met, so no model was written: {}", report.failure);
      return ExitStatus::kCheckFailed;
    }
    report.page_path = results_.page_or(report.page_path);
    results_.write(fmt::format("{}Report    {}\n", to_text(report), printable(report.page_path)), to_json(report));
    return ExitStatus::kDone;
  }

 private:
  ModelSource model_;
  TuneOptions options_;
  Results results_{*this, Results::kWithPage};
};

}  // namespace

std::unique_ptr<Command> tune_command() { return std::make_unique<TuneCommand>(); }

}  // namespace strop::cli
