#include "kernels/gpu_trial.h"

#include <gtest/gtest.h>

#include "backends/cuda/backend.h"
#include "backends/cuda/driver/compiler.h"
#include "backends/cuda/program.h"
#include "runtime/partition.h"

namespace strop::testing {
namespace {

bool is_taken(const char* variable, int seed) {
  const char* share = std::getenv(variable);
  return share != nullptr && seed % std::stoi(share) == 0;
}

}  // namespace

bool runs_on_gpu(int seed) { return is_taken("STROP_GPU_TRIALS", seed); }
bool is_compiled(int seed) { return is_taken("STROP_COMPILED_TRIALS", seed); }

std::unique_ptr<Backend> open_gpu() { return std::make_unique<cuda::CudaBackend>(cuda::BackendOptions{.threads = 2}); }

void compile_for_a_chip(const Trial& trial, Backend& remainder) {
  static const std::pair<cuda::Chip, const char*> kTargets[] = {
      {{}, "f16"}, {{"T4", 75, 40, 64 << 10}, "f16"}, {{"A100", 80, 108, 163 << 10}, "tf32"},
      {{}, "f32"}, {{"T4", 75, 40, 64 << 10}, "f32"}, {{"RTX 5090", 120, 170, 99 << 10}, "bf16"}};
  static size_t calls = 0;
  const auto& [chip, precision] = kTargets[calls++ % std::size(kTargets)];
  cuda::CudaBackend backend({.precision = precision, .imagined = chip});
  const cuda::Compiler compiler(chip.capability, 13000);
  Backend* const backends[] = {&backend, &remainder};
  for (const Placement& placement : partition(trial.graph(), backends)) {
    const Region& region = placement.region;
    std::vector<Fact> inputs;
    for (const Value* input : region.inputs) {
      if (input->fact.has_static_shape() && !region.sizing.contains(input)) inputs.push_back(input->fact.type());
    }
    if (placement.backend != &backend || inputs.size() < region.inputs.size()) continue;
    const std::unique_ptr<Program> program = backend.compile(region);
    for (const cuda::Step& step : dynamic_cast<cuda::CudaProgram&>(*program).schedule(inputs).steps) {
      for (const cuda::Candidate& candidate : step.candidates) {
        for (const cuda::Launch& launch : candidate.launches) {
          EXPECT_TRUE(compiler.compile(launch.source).starts_with("\177ELF")) << candidate.name;
          EXPECT_LE(launch.geometry.shared_bytes, chip.shared_bytes) << candidate.name << " on the " << chip.name;
        }
      }
    }
  }
}

}  // namespace strop::testing
