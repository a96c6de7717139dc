#include "backends/cuda/run/plan.h"

#include <algorithm>
#include <cstring>

#include "backends/cuda/run/nvtx.h"
#include "backends/cuda/run/tensors.h"
#include "base/device.h"
#include "base/fork.h"
#include "base/log.h"

namespace strop::cuda {
namespace {

using Kind = Buffer::Kind;

struct Fault {
  int64_t happened;
  int64_t value;
};

/// Such as `Conv: conv1, relu1 (mma 64x64x32)`.
std::string range_name(const KernelInfo& info, const Device& device) {
  std::string names;
  for (const uint32_t origin : info.origins) {
    const std::string name = device.name_of_origin ? device.name_of_origin(origin) : "";
    if (!name.empty()) names += (names.empty() ? ": " : ", ") + name;
  }
  return fmt::format("{}{} ({})", info.op, names, info.kernel);
}

class CudaPlan : public Plan {
 public:
  CudaPlan(Device& device, Schedule schedule) : device_(device), schedule_(std::move(schedule)) {
    const Gpu::Scope scope(device.gpu);
    std::vector<const Launch*> launches;
    for (Step& step : schedule_.steps) {
      step.info.kernel = step.candidates[0].name;
      log(LogLevel::kInfo, "{} {} runs as {}", step.info.op, to_string(step.info.output_shape), step.info.kernel);
      for (const Launch& launch : step.candidates[0].launches) launches.push_back(&launch);
    }
    kernels_ = device.kernels.load(launches);
    place_buffers();
    schedule_.loaded.clear();
    for (Step& step : schedule_.steps) {
      infos_.push_back(std::make_shared<KernelInfo>(std::move(step.info)));
      for (Launch& launch : step.candidates[0].launches) launch.source = std::string();
    }
  }

  ~CudaPlan() override {
    // A run may still be reading the constants.
    device_.gpu.own(this, [this](void*) {
      for (const auto& [lane, instance] : instances_) driver().cuEventSynchronize(lane->done.get());
    });
  }

  void run(std::span<const Tensor* const> inputs, std::span<Tensor> outputs, Trace* trace) const override {
    const NvtxRange range("Strop run");
    const Gpu::Scope scope(device_.gpu);
    const std::shared_ptr<Lane> lane = device_.lease(arena_bytes_);
    Instance& instance = instance_in(*lane);
    const std::optional<uintptr_t> given = StreamScope::current();
    const Handle stream = given ? callers_stream(*given) : lane->stream;
    const bool is_busy = !has_happened(lane->done);
    if (is_busy) wait_on(stream, lane->done);
    // Even after a failure, the next run in this arena must wait for what was enqueued.
    const Handle finish(nullptr, [&](void*) { driver().cuEventRecord(lane->done.get(), stream.get()); });

    for (size_t i = 0; i < inputs.size(); ++i) {
      const std::optional<uint32_t> buffer = schedule_.inputs[i].buffer;
      if (!buffer) continue;
      const int64_t start = trace != nullptr ? now_ns() : 0;
      copy_from_tensor(*device_.pool, *inputs[i], address(*buffer, instance), stream,
                       is_busy ? lane->side_stream : nullptr);
      if (trace == nullptr) continue;
      wait_for_stream(stream);
      trace->push_back(
          copy_span(*inputs[i], inputs[i]->device() != nullptr ? "on the device" : "to the device", start));
    }
    if (trace != nullptr) {
      run_traced(instance, stream, *trace);
    } else if (!schedule_.steps.empty()) {
      if (!instance.graph)
        instance.graph = device_.gpu.capture([&](void* captured) { enqueue(instance, captured, {}); });
      check(driver().cuGraphLaunch(instance.graph.get(), stream.get()), "launch a graph");
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      const auto& [shape, buffer, known] = schedule_.outputs[i];
      outputs[i] = buffer ? copy_to_tensor(device_.pool, schedule_.buffers[*buffer].dtype, shape,
                                           address(*buffer, instance), stream)
                          : known;
    }
    raise_faults(instance, stream);
  }

 private:
  /// The plan in one lane's arena, whose address its graphs hold.
  struct Instance {
    DevicePointer arena = 0;
    Handle faults;
    Handle graph;
    Handle traced_graph;
    /// Before each step, and after the last.
    std::vector<Handle> marks;
  };

  void place_buffers() {
    Layout layout = lay_out_schedule(schedule_);
    arena_bytes_ = layout.arena_bytes;
    places_.assign(layout.offsets.begin(), layout.offsets.end());
    for (size_t step = 0; step < layout.born.size(); ++step)
      schedule_.steps[step].info.buffers = std::move(layout.born[step]);
    faults_ = std::move(layout.faults);
    for (size_t i = 0; i < faults_.size(); ++i) places_[faults_[i]] = i * sizeof(Fault);
    std::vector<std::shared_ptr<const Constant>> constants;
    for (const uint32_t buffer : layout.constants) constants.push_back(schedule_.buffers[buffer].constant);
    constants_ = device_.upload(constants);
    for (size_t i = 0; i < constants_.size(); ++i) places_[layout.constants[i]] = address_of(constants_[i]);
  }

  DevicePointer address(uint32_t buffer, const Instance& instance) const {
    const Kind kind = schedule_.buffers[buffer].kind;
    if (kind == Kind::kConstant) return places_[buffer];
    return places_[buffer] + (kind == Kind::kFault ? address_of(instance.faults) : instance.arena);
  }

  Instance& instance_in(const Lane& lane) const {
    const ForkSafeLock lock(mutex_);
    Instance& instance = instances_[&lane];
    if (instance.arena == address_of(lane.arena)) return instance;
    instance = {.faults = faults_.empty() ? nullptr : device_.gpu.new_pinned(faults_.size() * sizeof(Fault))};
    if (instance.faults) std::memset(instance.faults.get(), 0, faults_.size() * sizeof(Fault));
    instance.arena = address_of(lane.arena);
    return instance;
  }

  /// With `record_mark`, the steps are timed, and so do not overlap.
  void enqueue(const Instance& instance, void* stream, const std::function<void(const Handle&)>& record_mark) const {
    const auto mark = [&](size_t step) {
      if (record_mark) record_mark(instance.marks[step]);
    };
    const auto place = [&](uint32_t buffer) { return address(buffer, instance); };
    std::span kernels = kernels_;
    bool follows_kernel = false;
    for (size_t step = 0; step < schedule_.steps.size(); ++step) {
      mark(step);
      follows_kernel &= !record_mark;
      const NvtxRange range(is_watched() ? range_name(*infos_[step], device_) : "");
      const Candidate& candidate = schedule_.steps[step].candidates[0];
      enqueue_candidate(device_.gpu, candidate, kernels, place, stream, follows_kernel);
      kernels = kernels.subspan(candidate.launches.size());
    }
    mark(schedule_.steps.size());
  }

  /// The events are nodes of a graph, so that the host's pace of launching is not in the times. Under an NVTX tool the
  /// steps are launched one by one instead, each in its range.
  void run_traced(Instance& instance, const Handle& stream, Trace& trace) const {
    while (instance.marks.size() <= infos_.size()) instance.marks.push_back(device_.gpu.new_event(true));
    if (!instance.traced_graph && !is_watched()) {
      instance.traced_graph = device_.gpu.capture([&](void* captured) {
        enqueue(instance, captured, [&](const Handle& mark) { record_in_graph(mark, captured); });
      });
    }
    const int64_t start = now_ns();
    if (instance.traced_graph) {
      check(driver().cuGraphLaunch(instance.traced_graph.get(), stream.get()), "launch a graph");
    } else {
      enqueue(instance, stream.get(), [&](const Handle& mark) { record(mark, stream); });
    }
    wait_for_stream(stream);
    const auto time_of = [&](size_t mark) {
      return start + static_cast<int64_t>(seconds_between(instance.marks[0], instance.marks[mark]) * 1e9);
    };
    for (size_t step = 0; step < infos_.size(); ++step)
      trace.push_back({infos_[step], time_of(step), time_of(step + 1)});
  }

  void raise_faults(const Instance& instance, const Handle& stream) const {
    if (faults_.empty()) return;
    wait_for_stream(stream);
    auto* const reports = static_cast<Fault*>(instance.faults.get());
    for (size_t i = 0; i < faults_.size(); ++i) {
      if (reports[i].happened == 0) continue;
      const int64_t value = reports[i].value;
      std::fill_n(reports, faults_.size(), Fault{});
      schedule_.buffers[faults_[i]].raise(value);
    }
  }

  Device& device_;
  Schedule schedule_;
  std::vector<std::shared_ptr<const KernelInfo>> infos_;
  /// One for each launch.
  std::vector<std::shared_ptr<const Kernel>> kernels_;
  std::vector<Handle> constants_;
  /// For each buffer: a constant's address, or an offset into the arena or the faults.
  std::vector<DevicePointer> places_;
  std::vector<uint32_t> faults_;
  size_t arena_bytes_ = 0;
  mutable std::mutex mutex_;
  mutable std::map<const Lane*, Instance> instances_;
};

}  // namespace

std::unique_ptr<Plan> make_plan(Device& device, Schedule schedule) {
  return std::make_unique<CudaPlan>(device, std::move(schedule));
}

}  // namespace strop::cuda
