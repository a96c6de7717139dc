#pragma once

#include "backends/cuda/planner.h"
#include "backends/cuda/run/repertoire.h"

namespace strop::cuda {

class Device;

class CudaProgram : public Program {
 public:
  /// Without a device it gives schedules, but no plans.
  CudaProgram(Device* device, Blueprint blueprint, int threads)
      : device_(device), blueprint_(std::move(blueprint)), threads_(threads) {}

  /// With every candidate, or with those of `choices` alone.
  Schedule schedule(std::vector<Fact> inputs, const Choices* choices = nullptr) const;
  std::unique_ptr<Plan> specialise(std::vector<Fact> inputs) const override;
  /// The first sample gets tuned kernels of its own. The others follow its choices, with kernels that take their sizes
  /// as parameters. It must not overlap with any other call.
  void rehearse(std::span<const std::vector<Fact>> samples) const override;

 private:
  struct Rehearsed {
    bool covers(const std::vector<Fact>& inputs) const;

    std::vector<Shape> least, optimal, most;
    Choices choices;
    Repertoire repertoire;
    /// Kernels and weights, which would otherwise go with the plans that use them.
    std::vector<std::shared_ptr<const void>> kept;
  };

  Device* device_;
  Blueprint blueprint_;
  int threads_;
  mutable std::optional<Rehearsed> rehearsed_;
};

}  // namespace strop::cuda
