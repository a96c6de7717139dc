#include "backends/cpu/backend.h"

#include <algorithm>

#include "backends/cpu/lower/lowerings.h"

namespace strop::cpu {
namespace {

Arithmetic arithmetic_of(std::string_view precision, const Kernels& kernels) {
  if (precision == "f32") return Arithmetic::kF32;
  if (precision == "i16") return Arithmetic::kScaledI16Pairs;
  if (precision != "bf16") fail("precision '{}' is not available: the CPU has f32, i16 and bf16", precision);
  if (kernels.tile[static_cast<size_t>(Arithmetic::kBF16Pairs)][0][0] == nullptr) {
    fail("precision 'bf16' is not available: it needs AVX-512 BF16. 'i16' is as fast, and more accurate");
  }
  return Arithmetic::kBF16Pairs;
}

Weights::Wanted wanted_by(const BackendOptions& options) {
  return [options, usual = arithmetic_of(options.precision, options.kernels)](const Node& node) {
    const std::string_view own = options.precision_of ? options.precision_of(node) : "";
    return own.empty() ? usual : arithmetic_of(own, options.kernels);
  };
}

std::optional<WeightCache> cache_for(const BackendOptions& options, ThreadPool& pool) {
  if (options.cache.empty()) return std::nullopt;
  return WeightCache(options.cache, fmt::format("{} {} {}", options.kernels.name, options.precision, options.identity),
                     pool);
}

class CpuProgram : public Program {
 public:
  CpuProgram(Device& device, Weights& weights, const Region& region)
      : device_(device), region_(region), usage_(analyse_usage(region, joins_chains)) {
    for (const Node* node : region.nodes) {
      // What decides a shape is computed while planning, so its weights must not be packed away.
      const bool sizing = std::ranges::any_of(node->outputs(), [&](Value* v) { return region.sizing.contains(v); });
      lowerings_.push_back(sizing ? Lowering() : find_lowering(*node, weights));
    }
  }

  std::unique_ptr<Plan> specialise(std::vector<Fact> inputs) const override {
    return Planner(device_, region_, usage_).plan(std::move(inputs), lowerings_);
  }

 private:
  Device& device_;
  const Region& region_;
  UsageMap usage_;
  std::vector<Lowering> lowerings_;
};

class CpuBackend : public Backend {
 public:
  explicit CpuBackend(const BackendOptions& options)
      : device_(options.kernels, options.threads),
        weights_(device_, wanted_by(options), cache_for(options, device_.pool)) {}

  std::string_view name() const override { return "cpu"; }
  std::optional<std::string> refusal(const Node& /*node*/) const override { return std::nullopt; }
  std::unique_ptr<Program> compile(const Region& region) override {
    return std::make_unique<CpuProgram>(device_, weights_, region);
  }

 private:
  Device device_;
  Weights weights_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(const BackendOptions& options) { return std::make_unique<CpuBackend>(options); }

}  // namespace strop::cpu
