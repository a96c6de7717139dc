#include "engines/strop_engine.h"

#include <algorithm>
#include <ctime>
#include <fstream>
#include <map>

#include "base/cancel.h"
#include "base/version.h"
#include "engines/protocol.h"

namespace strop {
namespace {

// Bounds the memory that the samples of a timed stretch take.
constexpr size_t kMaxTimedRuns = 10'000'000;

double seconds_of(int64_t ns) { return static_cast<double>(ns) * 1e-9; }

/// Not from `getrusage`, whose peak a process inherits from the parent that started it.
size_t status_bytes(std::string_view field) {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (size_t kibibytes = 0; word == field && status >> kibibytes) return kibibytes << 10;
  }
  fail("cannot read the resident memory from /proc/self/status");
}

/// The user's node that a kernel is built round. A formula is called after the node that gives its result.
std::string name_of(const KernelInfo& kernel, const std::vector<SourceNode>& sources) {
  if (kernel.origins.empty()) return "(" + kernel.op + ")";
  const auto main = std::ranges::find(kernel.origins, kernel.op, [&](uint32_t i) { return sources.at(i).op_type; });
  return sources.at(main != kernel.origins.end() ? *main : kernel.origins.back()).name;
}

class StropEngine : public Engine {
 public:
  StropEngine(const ModelSource& model, const SessionOptions& options, const std::vector<NamedTensor>& inputs) {
    memory_.base = status_bytes("VmRSS:");
    int64_t start = now_ns();
    session_.emplace(model.read(), options);
    info_ = {.version = kVersion,
             .device = options.device,
             .threads = session_->threads(),
             .load_seconds = seconds_of(now_ns() - start)};
    memory_.loaded = status_bytes("VmRSS:");

    inputs_.resize(session_->inputs().size());
    for (const auto& [name, tensor] : inputs) inputs_[position_of(name)] = tensor.aligned();
    start = now_ns();
    session_->run(inputs_);
    info_.first_result_seconds = info_.load_seconds + seconds_of(now_ns() - start);
    memory_.peak = status_bytes("VmHWM:");
  }

  const EngineInfo& info() const override { return info_; }
  const EngineMemory& memory() const override { return memory_; }

  std::vector<NamedTensor> outputs() override {
    std::vector<NamedTensor> named;
    for (Tensor& tensor : session_->run(inputs_))
      named.push_back({session_->outputs()[named.size()].name, std::move(tensor)});
    return named;
  }

  Timing time(size_t runs, double seconds) override {
    Timing timing;
    const std::clock_t cpu_start = std::clock();
    const int64_t first = now_ns();
    for (int64_t end = first; timing.seconds.size() < runs ||
                              (seconds_of(end - first) < seconds && timing.seconds.size() < kMaxTimedRuns);) {
      check_cancelled();
      const int64_t start = now_ns();
      session_->run(inputs_);
      end = now_ns();
      timing.seconds.push_back(seconds_of(end - start));
    }
    timing.cpu_seconds = static_cast<double>(std::clock() - cpu_start) / CLOCKS_PER_SEC;
    return timing;
  }

  EngineProfile profile(size_t runs) override {
    EngineProfile profile;
    std::map<std::pair<std::string, std::string>, size_t> positions;
    const double weight = 1 / static_cast<double>(runs);
    Trace trace;
    for (size_t run = 0; run < runs; ++run) {
      check_cancelled();
      trace.clear();
      const int64_t start = now_ns();
      session_->run(inputs_, &trace);
      profile.run_seconds += weight * seconds_of(now_ns() - start);
      for (const auto& [kernel, start_ns, end_ns] : trace) {
        const std::string name = name_of(*kernel, session_->source_nodes());
        const auto [position, is_new] = positions.try_emplace({name, kernel->kernel}, positions.size());
        if (is_new) profile.nodes.push_back({name, kernel->op, kernel->kernel});
        profile.nodes[position->second].calls += weight;
        profile.nodes[position->second].seconds += weight * seconds_of(end_ns - start_ns);
      }
    }
    return profile;
  }

 private:
  size_t position_of(const std::string& name) const {
    const std::vector<Port>& ports = session_->inputs();
    auto port = std::ranges::find(ports, name, &Port::name);
    if (port == ports.end()) port = std::ranges::find(ports, name, [](const Port& own) { return as_sent(own.name); });
    return session_->input_index(port != ports.end() ? port->name : name);
  }

  std::optional<Session> session_;
  std::vector<Tensor> inputs_;
  EngineInfo info_;
  EngineMemory memory_;
};

}  // namespace

std::unique_ptr<Engine> open_strop(const ModelSource& model, const SessionOptions& options,
                                   const std::vector<NamedTensor>& inputs) {
  return std::make_unique<StropEngine>(model, options, inputs);
}

}  // namespace strop
