#include "optimize/optimize.h"

#include "base/log.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/target_option.h"
#include "io/onnx.h"
#include "targets/lowering.h"

namespace strop::cli {
namespace {

void print_rules() {
  Table table("<<<");
  for (const RuleInfo& rule : list_rules()) {
    table.add_row({std::string(rule.name), std::string(name_of(rule.level)), std::string(rule.description)});
  }
  for (const RuleInfo& rule : list_lowering_rules()) {
    table.add_row({std::string(rule.name), "--target", std::string(rule.description)});
  }
  fmt::print("{}", table.str(""));
}

std::vector<std::string> rule_names() {
  std::vector<std::string> names;
  for (const RuleInfo& rule : list_rules()) names.emplace_back(rule.name);
  return names;
}

class OptimizeCommand : public Command {
 public:
  OptimizeCommand()
      : Command("optimize", "Write a smaller, plain ONNX model, and check that its answers are unchanged",
                {"strop optimize model.onnx slim.onnx", "strop optimize model.onnx slim.onnx --dim batch=1 --opset 20",
                 "strop optimize model.onnx backbone.onnx --outputs features --dtype fp16",
                 "strop optimize model.onnx npu.onnx --target rk3588 --dim batch=1", "strop optimize --list-rules"}) {
    option("IN", "", "The model", into(in_));
    option("OUT", "", "Where to write the result, which may be IN [nowhere: only report]", into(out_));
    add_rewrite_options();
    add_interface_options();
    flag("--external-data", "Put the weights in OUT.data [only past 2 GB]", write_.external_data);
    flag("--no-verify", "Do not check the result", options_.verify, false);
    SizeOptions& sizes = options_.check.sizes;
    repeated("--check-shape", "NAME:SIZES", "As --shape, but only for the check",
             [&sizes](const std::string& text) { sizes.add_shape(text); });
    repeated("--check-dim", "NAME=N", "As --dim, but only for the check",
             [&sizes](const std::string& text) { sizes.add_dim(text); });
    add_check_options(*this, options_.check);
    option("--threads", "N", "Threads for the check and for --engine [every available core]",
           into(options_.check.threads, 1));
  }

  ExitStatus run() override {
    if (list_rules_) {
      print_rules();
      return ExitStatus::kDone;
    }
    if (in_.empty()) fail("IN is required (see 'strop optimize --help')");
    options_.progress = progress_printer();
    Model model = read_model(in_);
    const OptimizeReport report = optimize(model, options_);
    for (const std::string& warning : report.warnings) log(LogLevel::kWarning, "{}", warning);
    if (report.failed()) {
      log(LogLevel::kError, "the answers changed and no rule is at fault, so nothing was written");
    } else if (!out_.empty()) {
      options_.progress("writing");
      write_model(model, out_, write_);
    }
    results_.write(to_text(report), to_json(report));
    if (report.failed() || (report.placement && !report.placement->is_accepted())) return ExitStatus::kCheckFailed;
    const bool is_inconclusive = report.check && report.check->verdict == Verdict::kInconclusive;
    return is_inconclusive ? ExitStatus::kInconclusive : ExitStatus::kDone;
  }

 private:
  void add_rewrite_options() {
    SimplifyOptions& rules = options_.simplify;
    option("--level", "LEVEL", "none, basic, extended or all [all]",
           [&rules](const std::string& text) { rules.level = parse_level(text); });
    suggest({"none", "basic", "extended", "all"});
    repeated("--skip", "RULE", "Leave a rule out", into(rules.skip));
    suggest_from(rule_names);
    flag("--list-rules", "List the rules with their levels, and do nothing else", list_rules_);
    option("--size-threshold", "BYTES", fmt::format("How much folding one node may add [{}]", rules.growth_budget),
           into(rules.growth_budget));
    flag("--keep-weights", "Fold and change no initializer", options_.keep_weights);
    option("--opset", "N", "Move the model to this opset [its own, or the target's nearest]", into(options_.opset, 1));
    add_target_option(*this, options_.target, "Fit the model to this target");
    option("--engine", "ENGINE", "Time other spellings on NAME[:PROVIDER][ via COMMAND], and keep the fastest",
           [this](const std::string& text) { options_.engine = EngineChoice::parse(text); });
    suggest(engine_names());
    option("--dtype", "TYPE", "Convert the model to fp16 or fp32",
           [this](const std::string& text) { options_.float_type = parse_float_type(text); });
    suggest({"fp16", "fp32"});
  }

  void add_interface_options() {
    add_size_options(*this, options_.sizes);
    repeated("--inputs", "NAME[:TYPE]", "Start the graph at this tensor", into(options_.inputs));
    repeated("--outputs", "NAME[:TYPE]", "End the graph at this tensor", into(options_.outputs));
    repeated("--drop-output", "NAME", "Remove an output", into(options_.drop_outputs));
    flag("--freeze-defaults", "Take initializers that are also inputs as constants", options_.freeze_defaults);
  }

  std::string in_;
  std::string out_;
  bool list_rules_ = false;
  OptimizeOptions options_;
  WriteOptions write_;
  Results results_{*this};
};

}  // namespace

std::unique_ptr<Command> optimize_command() { return std::make_unique<OptimizeCommand>(); }

}  // namespace strop::cli
