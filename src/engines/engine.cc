// Choosing an engine, and driving one that is in a worker.

#include "engines/engine.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "base/error.h"
#include "base/limits.h"
#include "base/log.h"
#include "engines/process.h"
#include "engines/protocol.h"
#include "engines/strop_engine.h"
#include "io/onnx.h"

namespace strop {
namespace {

/// The text of python/strop/worker.py. Carrying it lets any interpreter be a worker, with or without Strop's package.
constexpr char kPythonWorker[] =
#include "python_worker.inc"
    ;

constexpr std::string_view kVia = " via ";
constexpr double kExitSeconds = 2;

std::vector<std::string> python_worker() {
  const char* chosen = std::getenv("STROP_PYTHON");
  return {chosen != nullptr && *chosen != 0 ? chosen : worker_programs().python, "-c", kPythonWorker};
}

std::vector<std::string> arguments_of(const EngineChoice& choice) {
  if (!choice.command.empty()) return {"/bin/sh", "-c", choice.command};
  return choice.name == "strop" ? worker_programs().strop : python_worker();
}

/// A worker that has said its greeting.
class Worker {
 public:
  Worker(const std::vector<std::string>& arguments, bool is_ours, double timeout_seconds)
      : process_(arguments), is_ours_(is_ours), timeout_seconds_(timeout_seconds) {
    const int protocol = exchange(nullptr, 0).protocol;
    if (protocol != kProtocolVersion)
      fail("the worker speaks version {} of the protocol, and this Strop {}", protocol, kProtocolVersion);
  }
  // Another's worker may have things to tidy, on another machine.
  ~Worker() { process_.finish(is_ours_ ? 0 : kExitSeconds); }

  Reply ask(Request request, double expected_seconds = 0) {
    request.settle = !is_ours_;  // A signal would reach only `ssh` or the like.
    return exchange(&request, expected_seconds);
  }

 private:
  Reply exchange(const Request* request, double expected_seconds) {
    if (is_lost_) fail("the worker has ended");
    Reply reply;
    try {
      process_.allow(timeout_seconds_ + expected_seconds);
      process_.resume();
      if (request != nullptr) channel_.send(encode(*request));
      const std::optional<Frame> frame = channel_.receive();
      if (!frame) fail("the worker {}", process_.finish(kExitSeconds));
      reply = decode_reply(*frame, request != nullptr ? request->kind : kGreeting);
    } catch (...) {
      is_lost_ = true;
      process_.finish(0);
      throw;
    }
    // Thread pools spin for a while after their last task, on the cores that the next engine needs.
    if (is_ours_) process_.pause();
    if (!reply.error.empty()) fail("{}", reply.error);
    return reply;
  }

  Process process_;
  Channel channel_{[this](char* buffer, size_t capacity) { return process_.read(buffer, capacity); },
                   [this](std::string_view bytes) { return process_.write(bytes); }};
  bool is_ours_;
  bool is_lost_ = false;
  double timeout_seconds_;
};

/// A model from memory, as a file for as long as this lives.
class TemporaryModel {
 public:
  TemporaryModel() = default;
  TemporaryModel(const TemporaryModel&) = delete;
  ~TemporaryModel() {
    std::error_code ignored;
    if (!folder_.empty()) std::filesystem::remove_all(folder_, ignored);
  }

  std::string write(const Model& model) {
    std::string folder = std::filesystem::temp_directory_path() / "strop-XXXXXX";
    if (mkdtemp(folder.data()) == nullptr) fail("cannot make the folder {}: {}", folder, std::strerror(errno));
    folder_ = folder;
    write_model(model, folder_ + "/model.onnx");
    return folder_ + "/model.onnx";
  }

 private:
  std::string folder_;
};

class WorkerEngine : public Engine {
 public:
  WorkerEngine(const EngineChoice& choice, const ModelSource& model, const SessionOptions& options,
               std::vector<NamedTensor> inputs) {
    Request request{.kind = "load",
                    .engine = choice.name,
                    .provider = choice.provider,
                    .options = options,
                    .inputs = std::move(inputs)};
    if (options.threads == 0) request.options.threads = available_cores();
    if (!choice.file.empty()) {
      request.path = choice.file;
      const Model read = model.read();
      for (const Port& port : read.graph->output_ports) request.output_names.push_back(port.name);
    } else if (!choice.command.empty()) {
      const auto bytes = std::make_shared<const std::string>(serialize_model(model.read()));
      request.model = Tensor::borrow(DType::kU8, {std::ssize(*bytes)}, bytes->data(), bytes);
    } else {
      request.path = model.path.empty() ? file_.write(model.read()) : model.path;
    }

    const int64_t start = now_ns();
    worker_.emplace(arguments_of(choice), choice.command.empty(), choice.timeout_seconds);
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
    Timing timing = worker_->ask({.kind = "time", .runs = runs, .seconds = seconds}, allowance(runs) + seconds).timing;
    if (timing.seconds.size() < runs) fail("the worker timed {} runs, not {}", timing.seconds.size(), runs);
    if (!std::ranges::all_of(timing.seconds, [](double time) { return std::isfinite(time) && time >= 0; }))
      fail("the worker reported a time that cannot be");
    return timing;
  }

  EngineProfile profile(size_t runs) override {
    return worker_->ask({.kind = "profile", .runs = runs}, info_.load_seconds + allowance(runs)).profile;
  }

 private:
  /// The first run is the slowest, and the machine may have become busier since.
  double allowance(size_t runs) const {
    return 2 * static_cast<double>(runs) * (info_.first_result_seconds - info_.load_seconds);
  }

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
    Worker worker(python_worker(), true, engines[0].timeout_seconds);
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
