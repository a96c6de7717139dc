#include "cli/commands.h"
#include "cli/options.h"
#include "io/onnx.h"
#include "verify/report.h"

namespace strop::cli {
namespace {

class VerifyCommand : public Command {
 public:
  VerifyCommand()
      : Command("verify", "Check that two models give the same answers, or that Strop's rewrites keep one's",
                {"strop verify model.onnx slim.onnx", "strop verify model.onnx --engine onnxruntime --dim batch=8",
                 "strop verify model.onnx half.onnx --input test_data_set_0 --tolerance 1e-2"}) {
    required("A", "The original, which runs with every rewrite off", into(original_));
    option("B", "", "The model to compare with it [A, as Strop runs it]", into(candidate_));
    add_size_options(*this, options_.sizes);
    add_check_options(*this, options_);
    add_engine_options(*this, engine_);
    add_device_options(*this, engine_);
    option("--engine", "ENGINE", "What runs B: NAME[:PROVIDER][=FILE][ via COMMAND] [strop]",
           [this](const std::string& text) { choice_ = EngineChoice::parse(text); });
    suggest(engine_names());
  }

  ExitStatus run() override {
    options_.threads = engine_.threads;
    engine_.simplify = candidate_.empty();
    const Model original = read_model(original_);
    const Verification verification =
        verify(original, candidate_.empty() ? original.clone() : read_model(candidate_), options_, engine_, choice_);
    results_.write(to_text(verification), to_json(verification));
    if (verification.verdict == Verdict::kInconclusive) return ExitStatus::kInconclusive;
    return verification.verdict == Verdict::kSame ? ExitStatus::kDone : ExitStatus::kCheckFailed;
  }

 private:
  std::string original_;
  std::string candidate_;
  CheckOptions options_{.runs = 3};
  SessionOptions engine_;
  EngineChoice choice_;
  Results results_{*this, Results::kWithPage};
};

}  // namespace

std::unique_ptr<Command> verify_command() { return std::make_unique<VerifyCommand>(); }

}  // namespace strop::cli
