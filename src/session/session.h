#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/trace.h"
#include "graph/model.h"

namespace strop {

/// The shapes that one input may take.
struct ShapeRange {
  std::string input;
  Shape min;
  /// The shape that kernels are tuned for.
  Shape opt;
  Shape max;
};

struct SessionOptions {
  /// 0 takes every core that the process may use.
  int threads = 0;
  std::string device = "cpu";
  std::string precision = "f32";
  /// Off, the model runs as it was written, with no rewrite. Verification runs the original so.
  bool simplify = true;
  /// Runs every node with its reference kernel, in double precision. Slow; it is what fast kernels are judged by.
  bool reference_only = false;
  /// Exceptions to `precision`, by the names in `Session::source_nodes`. Where nodes are fused, the first that is named
  /// decides. An unknown name fails.
  std::vector<std::pair<std::string, std::string>> node_precisions;
  /// A folder that keeps packed weights from one load to the next, and shares them between processes.
  std::string cache;
  /// Off, a model that `device` cannot run wholly is an error.
  bool fallback = true;
  /// The most bytes that the session may hold on a GPU, or 0 for no limit.
  size_t max_device_memory = 0;
  /// Shapes that are prepared for as the model loads.
  std::vector<ShapeRange> shape_ranges;
};

/// Bytes on a GPU.
struct DeviceMemoryUse {
  size_t weights = 0;
  size_t arenas = 0;
  /// All that the session holds now, results included, and the most that it has held.
  size_t held = 0;
  size_t peak = 0;
};

/// How a run meets the caller's work on a GPU.
struct DeviceRun {
  /// The CUDA stream to work on. Without one, the run has finished when it returns.
  std::optional<uintptr_t> stream;
  /// Whether results stay on the GPU.
  bool outputs_on_device = false;
};

/// A model that is ready to run. It owns its weights, and any number of threads may run it at once.
class Session {
 public:
  explicit Session(const std::string& path, const SessionOptions& options = {});
  explicit Session(Model model, const SessionOptions& options = {});
  Session(Session&&) noexcept;
  Session& operator=(Session&&) noexcept;
  ~Session();

  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;
  /// What a trace's origins point into.
  const std::vector<SourceNode>& source_nodes() const;
  int threads() const;

  /// Takes inputs in the order of `inputs()`; an empty tensor stands for an input's default. Returns outputs in the
  /// order of `outputs()`, and they share memory with nothing. A `CancelScope` stops the run.
  std::vector<Tensor> run(std::span<const Tensor> inputs, Trace* trace = nullptr) const;
  std::vector<Tensor> run(std::span<const NamedTensor> inputs, Trace* trace = nullptr) const;
  /// As above. Inputs may be on the host or on the session's GPU in either form.
  std::vector<Tensor> run(std::span<const Tensor> inputs, const DeviceRun& how, Trace* trace = nullptr) const;
  /// All zeros on the CPU.
  DeviceMemoryUse device_memory() const;
  /// The position of an input. Fails on an unknown name, and lists the known ones.
  size_t input_index(std::string_view name) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// The instruction set that the CPU kernels use here, such as `AVX3`.
std::string cpu_instruction_set();
/// Measures the f32 FLOP/s of one core, on a loop of independent multiply-adds.
double measure_peak_flops();

}  // namespace strop
