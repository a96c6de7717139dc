#include "measure/profile.h"

#include "blackbox/black_box.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "io/files.h"

namespace strop::cli {
namespace {

class ProfileCommand : public Command {
 public:
  ProfileCommand()
      : Command("profile", "Show where the time goes, by operator and by node",
                {"strop profile model.onnx", "strop profile model.onnx --dim batch=8 --top 0 --trace trace.json",
                 "strop profile new.onnx --baseline old.onnx --html difference.html",
                 "strop profile model.onnx --engine onnxruntime",
                 "strop profile model.onnx --engine 'npu via ssh board python3 worker.py' --budget 120",
                 "strop profile onnxruntime_profile.json"}) {
    add_workload_options(*this, workload_);
    add_schedule_options(*this, schedule_);
    option("--engine", "NAME", "Such as onnxruntime. One without a profiler is timed as a black box [strop]",
           [this](const std::string& text) { options_.engine = EngineChoice::parse(text); });
    suggest(engine_names());
    flag("--black-box", "Time only whole graphs, even if the engine has a profiler", is_black_box_);
    option("--budget", "SECONDS", "How long to spend on a black box, compiling included [60]",
           into(black_box_.seconds));
    option("--compiles", "N", "The most pieces to compile on a black box [300]", into(black_box_.compiles));
    option("--baseline", "FILE", "Show the difference from this model, trace or result of --json",
           [this](const std::string& path) { options_.baseline = model_file(path); });
    flag("--overhead", "Also measure what profiling adds to a run", options_.measure_overhead);
    option("--top", "N", "How many nodes to list; 0 lists all [20]", into(top_));
    option("--trace", "FILE", "Write a Chrome trace, which Perfetto opens", into(trace_path_));
  }

  ExitStatus run() override {
    if (is_black_box_ || !has_profiler(options_.engine)) {
      check_black_box_options(options_, !trace_path_.empty());
      const BlackBoxReport report = profile_black_box(workload_, options_.engine, black_box_);
      results_.write(to_text(report, top_), to_json(report));
      return ExitStatus::kDone;
    }
    const ProfileReport report = profile(workload_, schedule_, options_);
    if (!trace_path_.empty()) write_file(trace_path_, to_chrome_trace(report));
    results_.write(to_text(report, top_), to_json(report));
    return ExitStatus::kDone;
  }

 private:
  Workload workload_;
  Schedule schedule_;
  ProfileOptions options_;
  bool is_black_box_ = false;
  BlackBoxOptions black_box_;
  int top_ = 20;
  std::string trace_path_;
  Results results_{*this, Results::kWithPage};
};

}  // namespace

std::unique_ptr<Command> profile_command() { return std::make_unique<ProfileCommand>(); }

}  // namespace strop::cli
