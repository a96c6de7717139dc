#include "engines/host.h"

#include <algorithm>

#include "base/log.h"
#include "engines/worker.h"

namespace strop {
namespace {

class WorkerGuest : public Guest {
 public:
  WorkerGuest(std::shared_ptr<Worker> worker, size_t slot, EngineInfo info)
      : worker_(std::move(worker)), slot_(slot), info_(std::move(info)) {}

  ~WorkerGuest() override {
    try {
      if (slot_ != 0 && !worker_->is_lost()) worker_->ask({.kind = "unload", .slot = slot_});
    } catch (const std::exception& error) {
      log(LogLevel::kDebug, "cannot unload a model: {}", error.what());
    }
  }

  const EngineInfo& info() const override { return info_; }

  std::vector<NamedTensor> outputs() override {
    return worker_->ask({.kind = "run", .slot = slot_}, allowance(1)).outputs;
  }

  std::vector<RunTime> time(size_t runs) override {
    const Reply reply = worker_->ask({.kind = "time", .runs = runs, .slot = slot_, .phases = true}, allowance(runs));
    std::vector<RunTime> times;
    for (size_t i = 0; i < reply.timing.seconds.size(); ++i) {
      RunTime& time = times.emplace_back(RunTime{.run = reply.timing.seconds[i]});
      if (reply.input_seconds.empty()) continue;
      const double input = reply.input_seconds[i], output = reply.output_seconds[i];
      time = {input, std::max(time.run - input - output, 0.0), output, true};
    }
    return times;
  }

 private:
  double allowance(size_t runs) const { return run_allowance(info_, runs); }

  std::shared_ptr<Worker> worker_;
  size_t slot_;
  EngineInfo info_;
};

class WorkerHost : public Host {
 public:
  WorkerHost(const EngineChoice& choice, SessionOptions options)
      : choice_(choice), options_(std::move(options)), shared_(std::make_shared<Worker>(choice, true)) {
    if (!shared_->greeting().has_slots) shared_.reset();
  }

  std::unique_ptr<Guest> load(const ModelSource& model, std::vector<NamedTensor> inputs) override {
    TemporaryModel file;
    Request request = load_request(choice_, model, options_, std::move(inputs), file);
    const size_t slot = request.slot = shared_ ? ++last_slot_ : 0;
    const std::shared_ptr<Worker> worker = shared_ ? shared_ : std::make_shared<Worker>(choice_);
    return std::make_unique<WorkerGuest>(worker, slot, worker->ask(std::move(request)).info);
  }

  bool is_lost() const override { return shared_ && shared_->is_lost(); }

 private:
  EngineChoice choice_;
  SessionOptions options_;
  std::shared_ptr<Worker> shared_;
  size_t last_slot_ = 0;
};

}  // namespace

std::unique_ptr<Host> open_host(const EngineChoice& choice, const SessionOptions& options) {
  return std::make_unique<WorkerHost>(choice, options);
}

bool has_profiler(const EngineChoice& choice) {
  return choice.command.empty() || Worker(choice).greeting().has_profiler;
}

}  // namespace strop
