#include "backends/cpu/backend.h"

#include <algorithm>

#include "backends/cpu/lower/lowerings.h"
#include "ops/movement.h"

namespace strop::cpu {
namespace {

UsageMap analyse(const Region& region) {
  UsageMap usage;
  const auto usage_of = [&](const Value* value) -> Usage& {
    return usage.try_emplace(value, Usage{.slot = static_cast<uint32_t>(usage.size())}).first->second;
  };
  // For each value, the last node of the one chain that all its readers belong to, or null if there is no such chain.
  std::unordered_map<const Value*, const Node*> chain_ends;
  const auto read = [&](const Value* value, const Node* chain_end) {
    ++usage_of(value).readers;
    const auto [entry, is_first] = chain_ends.try_emplace(value, chain_end);
    if (entry->second != chain_end) entry->second = nullptr;
  };

  for (const Value* output : region.outputs) {
    read(output, nullptr);
    usage_of(output).leaves_region = true;
  }
  for (auto node = region.nodes.rbegin(); node != region.nodes.rend(); ++node) {
    for (const Value* output : (*node)->outputs()) {
      if (output != nullptr) usage_of(output).stays_in_chain = chain_ends[output] != nullptr;
    }
    const Node* chain_end = nullptr;
    if (joins_chains(**node))
      chain_end = chain_ends[(*node)->output()] != nullptr ? chain_ends[(*node)->output()] : *node;
    for (const Value* input : (*node)->inputs()) {
      if (input == nullptr) continue;
      if (Usage& of_input = usage_of(input); (*node)->as<Concat>() != nullptr && (*node)->output() != nullptr)
        of_input.concat = *node;
      if (!(*node)->op->reads_only_shapes) read(input, chain_end);
    }
  }
  return usage;
}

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
      : device_(device), region_(region), usage_(analyse(region)) {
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
