#include "backends/cuda/run/trial.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "backends/cuda/vendor/request.h"
#include "base/cancel.h"

namespace strop::cuda {
namespace {

using Kind = Buffer::Kind;
using Figures = std::array<float, 4>;

constexpr size_t kSeed = 0;
constexpr size_t kCompare = 1;
constexpr int kToolThreads = 256;
constexpr int64_t kMostToolBlocks = 1024;
constexpr int kWarpsInBlock = kToolThreads / 32;

/// The mean difference that rounding explains, over the mean magnitude.
double tolerance_of(DType dtype) {
  if (dtype == DType::kBF16) return 2e-2;
  return dtype == DType::kF16 ? 3e-3 : (dtype == DType::kF32 ? 5e-5 : 1e-10);
}

double tolerance_of(Precision precision) {
  if (precision == Precision::kF32) return 0;
  return tolerance_of(precision == Precision::kBF16 ? DType::kBF16 : DType::kF16);
}

/// Bytes are taken for quantised codes. Other integers may be indices or masks, and get 0 or, more often, 1.
std::array<float, 2> seeded_range(DType dtype) {
  if (is_float(dtype)) return {-1, 1};
  return dtype == DType::kI8 || dtype == DType::kU8 ? std::array{0.0F, 127.0F} : std::array{0.75F, 1.75F};
}

}  // namespace

std::vector<Launch> Trial::tools() {
  std::vector<Launch> launches;
  for (const char* name : {"Seed", "Compare"}) {
    launches.push_back({fmt::format("#include \"prelude.cuh\"\n#include \"trial.cuh\"\nusing Op = {};\nKERNEL({})\n",
                                    name, kToolThreads)});
  }
  return launches;
}

Trial::Trial(Device& device, const Schedule& schedule, const std::set<uint32_t>& shared,
             std::span<const std::shared_ptr<const Kernel>> tools, std::span<Entrant> entrants)
    : device_(device),
      schedule_(schedule),
      tools_(tools),
      entrants_(entrants),
      stream_(device.gpu.new_stream()),
      start_(device.gpu.new_event(true)),
      stop_(device.gpu.new_event(true)),
      figures_(device.pool->staging(kMostToolBlocks * kWarpsInBlock * sizeof(Figures))),
      tolerance_(tolerance_of(schedule.precision)),
      least_wait_(std::numeric_limits<double>::infinity()) {
  std::vector<std::shared_ptr<const Constant>> constants;
  std::vector<std::pair<Entrant*, uint32_t>> readers;
  for (Entrant& entrant : entrants) {
    if (!entrant.failure.empty()) continue;
    for (const auto [index, writes] : entrant.candidate->accesses()) {
      const Buffer& buffer = schedule.buffers[index];
      if (is_float(buffer.dtype)) tolerance_ = std::max(tolerance_, tolerance_of(buffer.dtype));
      if (buffer.kind == Kind::kConstant) {
        constants.push_back(buffer.constant);
        readers.emplace_back(&entrant, index);
        continue;
      }
      if (!places_.contains(index)) add_buffer(index, shared.contains(index));
      const bool is_judged = buffer.kind == Kind::kCounters || (writes && shared.contains(index));
      if (is_judged && !expected_.contains(index))
        expected_[index] = device.pool->allocate(buffer.bytes(), stream_, Pool::Use::kPassing);
    }
  }
  const std::vector<Handle> uploaded = device.upload(constants);
  for (size_t i = 0; i < uploaded.size(); ++i)
    readers[i].first->constants.push_back(places_[readers[i].second] = uploaded[i]);
}

Trial::~Trial() {
  // The plan, on another stream, can take this memory once the frees have happened.
  driver().cuStreamSynchronize(stream_.get());
  places_.clear();
  expected_.clear();
  driver().cuStreamSynchronize(stream_.get());
}

void Trial::add_buffer(uint32_t buffer, bool is_shared) {
  places_[buffer] = device_.pool->allocate(schedule_.buffers[buffer].bytes(), stream_, Pool::Use::kPassing);
  if (is_shared) reset(buffer);
}

int64_t Trial::run_tool(size_t tool, int64_t count, std::initializer_list<DevicePointer> parameters) {
  const int64_t blocks = std::clamp<int64_t>(ceil_div(count, 4 * kToolThreads), 1, kMostToolBlocks);
  tools_[tool]->launch({{blocks, 1, 1}, kToolThreads}, parameters, stream_.get(), false);
  return blocks * kWarpsInBlock;
}

void Trial::reset(uint32_t index) {
  const Buffer& buffer = schedule_.buffers[index];
  const DevicePointer place = address_of(places_.at(index));
  if (buffer.kind != Kind::kTemporary)
    return check(driver().cuMemsetD8Async(place, 0, buffer.bytes(), stream_.get()), "clear memory");
  run_tool(kSeed, buffer.size,
           {place, static_cast<DevicePointer>(buffer.dtype), static_cast<DevicePointer>(buffer.size), index,
            std::bit_cast<DevicePointer>(seeded_range(buffer.dtype))});
}

bool Trial::agrees(uint32_t index) {
  const Buffer& buffer = schedule_.buffers[index];
  const int64_t warps =
      run_tool(kCompare, buffer.size,
               {address_of(places_.at(index)), address_of(expected_.at(index)), address_of(figures_->memory),
                static_cast<DevicePointer>(buffer.dtype), static_cast<DevicePointer>(buffer.size)});
  wait_for_stream(stream_);
  double differences = 0;
  double magnitudes = 0;
  float worst = 0;
  float largest = 0;
  for (const Figures& warp : std::span(static_cast<const Figures*>(figures_->memory.get()), warps)) {
    differences += warp[0];
    worst = std::max(worst, warp[1]);
    magnitudes += warp[2];
    largest = std::max(largest, warp[3]);
  }
  // Where the results are rounded or quantised, a few may fall on the other side of a step.
  const double step = std::max(largest * std::max(4 * tolerance_, 1.0 / 64), is_float(buffer.dtype) ? 0.0 : 1.0);
  return differences <= tolerance_ * magnitudes && worst <= step;
}

Handle Trial::capture(const Entrant& entrant, int repeats) {
  const auto address = [this](uint32_t buffer) { return address_of(places_.at(buffer)); };
  return device_.gpu.capture([&](void* stream) {
    record_in_graph(start_, stream);
    bool follows_kernel = false;
    for (int i = 0; i < repeats; ++i)
      enqueue_candidate(device_.gpu, *entrant.candidate, entrant.kernels, address, stream, follows_kernel);
    record_in_graph(stop_, stream);
  });
}

double Trial::seconds_of(const Handle& graph) {
  check(driver().cuGraphLaunch(graph.get(), stream_.get()), "launch a graph");
  wait_for_stream(stream_);
  return seconds_between(start_, stop_);
}

void Trial::check_entrant(Entrant& entrant, const Entrant* reference) {
  for (const auto& [buffer, copy] : expected_) reset(buffer);
  const Handle graph = capture(entrant, 1);
  wait_for_stream(stream_);
  const int64_t start = now_ns();
  entrant.seconds = seconds_of(graph);
  least_wait_ = std::min(least_wait_, static_cast<double>(now_ns() - start) * 1e-9);
  for (const auto& [buffer, copy] : expected_) {
    if (reference == nullptr) {
      check(driver().cuMemcpyDtoDAsync(address_of(copy), address_of(places_.at(buffer)),
                                       schedule_.buffers[buffer].bytes(), stream_.get()),
            "copy a tensor");
    } else if (!agrees(buffer)) {
      fail("its results differ from those of {}", reference->candidate->name);
    }
  }
}

bool Trial::keeps_nan(const Entrant& entrant, const Request& request) {
  if (schedule_.buffers[request.x.buffer].kind != Kind::kTemporary) return false;
  constexpr unsigned char kNanBytes = 0xff;
  check(driver().cuMemsetD8Async(address_of(places_.at(request.x.buffer)), kNanBytes,
                                 schedule_.buffers[request.x.buffer].bytes(), stream_.get()),
        "fill memory");
  seconds_of(capture(entrant, 1));
  const size_t size = size_of(request.y.dtype);
  const DevicePointer first = address_of(places_.at(request.y.buffer)) + request.y.offset * size;
  check(driver().cuMemcpyDtoHAsync(figures_->memory.get(), first, size, stream_.get()), "copy a result to the host");
  reset(request.x.buffer);
  wait_for_stream(stream_);
  return std::isnan(Tensor::borrow(request.y.dtype, {}, figures_->memory.get(), nullptr).to_double());
}

void Trial::check_results() {
  const Entrant* reference = nullptr;
  for (Entrant& entrant : entrants_) {
    if (!entrant.failure.empty()) continue;
    check_cancelled();
    try {
      check_entrant(entrant, reference);
      if (reference == nullptr) reference = &entrant;
      // Neither library says what its ReLU makes of NaN. A zero would hide a fault upstream.
      const std::optional<LibraryCall>& call = entrant.candidate->call;
      entrant.is_unsuitable = call && call->request->relu && !keeps_nan(entrant, *call->request);
      if (entrant.is_unsuitable) entrant.failure = "its ReLU loses NaN";
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error& error) {
      // A kernel that faults takes the context with it.
      if (driver().cuStreamSynchronize(stream_.get()) != 0) fail("{}, in {}", error.what(), entrant.candidate->name);
      entrant.failure = error.what();
    }
  }
}

void Trial::time() {
  // A graph this long hides the cost of its events. The budget lets a network of 50 distinct layers take a second.
  constexpr double kGraphSeconds = 400e-6;
  constexpr double kStepSeconds = 20e-3;
  constexpr double kMostRepeats = 12;
  constexpr double kMostRounds = 3;
  constexpr double kHopeless = 1.5;
  std::vector<std::pair<Entrant*, Handle>> running;
  for (Entrant& entrant : entrants_) {
    if (entrant.failure.empty()) running.emplace_back(&entrant, nullptr);
  }
  if (running.empty()) return;
  // A first run is noisy, but not so noisy that one this far behind could win.
  const double quickest =
      std::ranges::min(running, {}, [](const auto& each) { return each.first->seconds; }).first->seconds;
  std::erase_if(running, [&](const auto& each) { return each.first->seconds > 4 * quickest + kGraphSeconds; });
  const int repeats = static_cast<int>(std::clamp(kGraphSeconds / least_wait_, 1.0, kMostRepeats));
  const double affordable = kStepSeconds / (least_wait_ * repeats * static_cast<double>(running.size()));
  // Where one launch is long, the first run has timed it well enough.
  const int rounds = static_cast<int>(std::clamp(affordable, repeats > 1 ? 1.0 : 0.0, kMostRounds));
  // They take turns, so that a change of the GPU's clock favours none.
  for (int round = 0; round < rounds && running.size() > 1; ++round) {
    double best = std::numeric_limits<double>::infinity();
    for (auto& [entrant, graph] : running) {
      if (!graph) graph = capture(*entrant, repeats);
      entrant->seconds = std::min(entrant->seconds, seconds_of(graph) / repeats);
      best = std::min(best, entrant->seconds);
    }
    if (round > 0) std::erase_if(running, [&](const auto& each) { return each.first->seconds > kHopeless * best; });
  }
}

}  // namespace strop::cuda
