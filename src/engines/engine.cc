// Choosing an engine, and driving one that is in a worker.

#include "engines/engine.h"

#include "base/error.h"
#include "base/log.h"
#include "engines/strop_engine.h"
#include "engines/worker.h"

namespace strop {
namespace {

constexpr std::string_view kVia = " via ";

class WorkerEngine : public Engine {
 public:
  WorkerEngine(const EngineChoice& choice, const ModelSource& model, const SessionOptions& options,
               std::vector<NamedTensor> inputs) {
    Request request = load_request(choice, model, options, std::move(inputs), file_);
    const int64_t start = now_ns();
    worker_.emplace(choice);
    const double greeting_seconds = static_cast<double>(now_ns() - start) * 1e-9;
    const Reply reply = worker_->ask(std::move(request));
    info_ = reply.info;
    info_.start_seconds += greeting_seconds;
    memory_ = reply.memory;
  }

  const EngineInfo& info() const override { return info_; }
  const EngineMemory& memory() const override { return memory_; }
  std::vector<NamedTensor> outputs() override { return worker_->ask({.kind = "run"}, allowance(1)).outputs; }

  Timing time(size_t runs, double seconds) override {
    return worker_->ask({.kind = "time", .runs = runs, .seconds = seconds}, allowance(runs) + seconds).timing;
  }

  EngineProfile profile(size_t runs) override {
    return worker_->ask({.kind = "profile", .runs = runs}, info_.load_seconds + allowance(runs)).profile;
  }

 private:
  double allowance(size_t runs) const { return run_allowance(info_, runs); }

  TemporaryModel file_;
  std::optional<Worker> worker_;
  EngineInfo info_;
  EngineMemory memory_;
};

/// Removes `separator` and what follows it from `text`, and returns what followed.
std::string cut_off(std::string_view& text, std::string_view separator, std::string_view what) {
  const size_t at = text.find(separator);
  if (at == std::string_view::npos) return {};
  const std::string rest(text.substr(at + separator.size()));
  if (rest.empty()) fail("the engine '{}' lacks its {}", text, what);
  text = text.substr(0, at);
  return rest;
}

}  // namespace

EngineChoice EngineChoice::parse(std::string_view text) {
  EngineChoice choice;
  choice.command = cut_off(text, kVia, "command");
  choice.file = cut_off(text, "=", "file");
  choice.provider = cut_off(text, ":", "provider");
  choice.name = text;
  const bool has_own_format = text == "litert" || text == "pytorch";
  if (choice.command.empty() && !has_own_format && text != "strop" && text != "onnxruntime" && text != "openvino") {
    fail(
        "'{}' is not an engine: choose strop, onnxruntime, openvino, litert=FILE or pytorch=FILE, or add ' via "
        "COMMAND'",
        text);
  }
  if (has_own_format && choice.file.empty()) fail("{0} needs its own file of the model, as in {0}=FILE", text);
  if ((has_own_format || text == "strop") && !choice.provider.empty()) fail("{} has no providers: use --device", text);
  return choice;
}

std::string EngineChoice::label() const {
  std::string text = name;
  if (!provider.empty()) text += ":" + provider;
  if (!file.empty()) text += "=" + file;
  if (!command.empty()) text += std::string(kVia) + command;
  return text;
}

std::unique_ptr<Engine> open_engine(const EngineChoice& choice, const ModelSource& model, const SessionOptions& options,
                                    std::vector<NamedTensor> inputs) {
  if (choice.is_in_process()) return open_strop(model, options, inputs);
  return std::make_unique<WorkerEngine>(choice, model, options, std::move(inputs));
}

std::vector<EngineChoice> installed_engines(std::string_view device) {
  std::vector<EngineChoice> engines(1);
  try {
    Worker worker({.name = "onnxruntime"});
    const Reply reply = worker.ask({.kind = "list", .options = {.device = std::string(device)}});
    engines.insert(engines.end(), reply.engines.begin(), reply.engines.end());
  } catch (const Error& error) {
    log(LogLevel::kWarning, "cannot look for other engines (STROP_PYTHON names the Python to use): {}", error.what());
  }
  return engines;
}

WorkerPrograms& worker_programs() {
  static WorkerPrograms programs;
  return programs;
}

}  // namespace strop
