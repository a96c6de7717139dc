#include "cli/bench.h"

#include "cli/commands.h"
#include "cli/handover.h"
#include "cli/options.h"
#include "io/files.h"
#include "measure/bench.h"

namespace strop::cli {
namespace {

class BenchCommand : public Command {
 public:
  explicit BenchCommand(EndpointOpener open)
      : Command("bench", "Measure latency, throughput, memory and the time to the first result",
                {"strop bench model.onnx --threads 2 --json result.json",
                 "strop bench model.onnx --sweep batch=1,4,16 --csv sweep.csv",
                 "strop bench model.onnx --streams 4 --p99-bound 0.015",
                 "strop bench new.onnx --baseline old.onnx --markdown gate.md --junit gate.xml",
                 "strop bench --url http://localhost:8000 model --streams 16 --p99-bound 0.05"}),
        open_endpoint_(std::move(open)) {
    option("--url", "URL", "Load a server of the Open Inference Protocol: http, https, grpc or grpcs",
           [this](const std::string& url) {
             if (url.empty()) fail("it is empty");
             client_.url = url;
             workload_.model.read = []() -> Model { fail("{}", kServersOwn); };
           });
    option("MODEL", "", "An ONNX file, or with --url the name of one of the server's models",
           [this](const std::string& text) {
             if (client_.url.empty()) workload_.model = model_file(text);
             client_.model = text;
           });
    add_run_options(*this, workload_);
    add_schedule_options(*this, options_.schedule);
    option("--engine", "NAME", "The engine to measure, such as onnxruntime [strop]",
           [this](const std::string& text) { options_.engine = EngineChoice::parse(text); });
    suggest(engine_names());
    option("--streams", "N", "Also measure N callers at once [1]", into(options_.streams, 1));
    repeated("--sweep", "WHAT=N,...", "Vary batch, threads, streams or a named dimension, such as batch=1,4,16",
             [this](const std::string& text) { options_.sweeps.push_back(Sweep::parse(text)); });
    option("--p99-bound", "SECONDS", "Find the highest rate of Poisson arrivals that keeps P99 within this",
           [this](const std::string& text) { into(options_.p99_bound_seconds.emplace())(text); });
    repeated("--rate", "N", "Send this many Poisson arrivals a second, in place of that search",
             [this](const std::string& text) { into(options_.rates.emplace_back())(text); });
    option("--baseline", "FILE", "Fail on a regression from this model, URL, or result of --json",
           [this](const std::string& text) { baseline_ = text; });
    option("--max-regression", "PERCENT", "How much worse latency and memory may be [5]", [this](std::string text) {
      if (text.ends_with('%')) text.pop_back();
      into(options_.max_regression_percent)(text);
    });
    flag("--no-calibrate", "Save time where the result of --json will never be a baseline", calibrate_, false);
    option("--csv", "FILE", "Write one row for each measured point", into(csv_path_));
    option("--markdown", "FILE", "Write the gate's verdict for a pull request", into(markdown_path_));
    option("--junit", "FILE", "Write the gate's verdict as JUnit XML", into(junit_path_));
    option("--token-file", "FILE", fmt::format("The server's bearer token [{}]", serve::kClientTokenVariable),
           into(client_.token_file));
    option("--ca", "FILE", "The authorities to trust for TLS, as PEM [the system's]", into(client_.ca_file));
    option("--timeout", "SECONDS", fmt::format("When a request to the server has failed [{}]", client_.timeout_seconds),
           into(client_.timeout_seconds));
  }

  ExitStatus run() override {
    if (!baseline_ && !(markdown_path_.empty() && junit_path_.empty())) {
      fail("--markdown and --junit report on a gate, so they need --baseline");
    }
    if (client_.url.empty()) {
      if (!workload_.model.read) fail("MODEL is required, unless there is a --url (see 'strop bench --help')");
      if (!client_.token_file.empty() || !client_.ca_file.empty()) fail("--token-file and --ca need --url");
    } else {
      connect();
    }
    if (baseline_ && !options_.baseline) options_.baseline = baseline_file(*baseline_);
    options_.calibrate = calibrate_ && results_.wants_json();
    const BenchReport report = bench(workload_, options_);
    results_.write(to_text(report), to_json(report));
    if (!csv_path_.empty()) write_file(csv_path_, to_csv(report));
    if (!markdown_path_.empty()) write_file(markdown_path_, to_markdown(report));
    if (!junit_path_.empty()) write_file(junit_path_, to_junit(report));

    if (report.losses().failed > 0) return ExitStatus::kCheckFailed;
    if (!report.gate || report.gate->verdict() == GateVerdict::kPass) return ExitStatus::kDone;
    return report.gate->verdict() == GateVerdict::kFail ? ExitStatus::kCheckFailed : ExitStatus::kInconclusive;
  }

 private:
  static constexpr std::string_view kServersOwn =
      "with --url, the engine, device, precision, threads, recipe, cache and simplifying are the server's own settings";

  void connect() {
    const SessionOptions& given = workload_.engine;
    const SessionOptions usual;
    if (given.device != usual.device || given.precision != usual.precision || given.threads != usual.threads ||
        given.cache != usual.cache || given.simplify != usual.simplify || given.fallback != usual.fallback ||
        given.max_device_memory != usual.max_device_memory || !given.shape_ranges.empty() ||
        !options_.engine.is_in_process()) {
      fail("{}", kServersOwn);
    }
    if (!open_endpoint_) hand_over_to_server_program(own_arguments());
    options_.endpoint = open_endpoint_(client_);
    workload_.model = options_.endpoint->model();
    if (!baseline_ || baseline_->find("://") == std::string::npos) return;

    serve::ClientOptions other = client_;
    other.url = *baseline_;
    other.model = other.url.find("/v2/models/") == std::string::npos ? workload_.model.name : "";
    const std::shared_ptr<const Endpoint> endpoint = open_endpoint_(other);
    options_.baseline = {.model = endpoint->model(), .endpoint = endpoint};
    options_.baseline->model.name = other.url;
  }

  EndpointOpener open_endpoint_;
  serve::ClientOptions client_;
  std::optional<std::string> baseline_;
  bool calibrate_ = true;
  Workload workload_;
  BenchOptions options_;
  std::string csv_path_;
  std::string markdown_path_;
  std::string junit_path_;
  Results results_{*this, Results::kWithPage};
};

}  // namespace

std::unique_ptr<Command> bench_command_with(EndpointOpener open) {
  return std::make_unique<BenchCommand>(std::move(open));
}

std::unique_ptr<Command> bench_command() { return bench_command_with(nullptr); }

}  // namespace strop::cli
