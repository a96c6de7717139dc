#include "backends/cuda/backend.h"

#include <charconv>

#include "backends/cuda/lower/lowerings.h"
#include "backends/cuda/program.h"
#include "backends/cuda/run/device.h"
#include "backends/cuda/run/tuner.h"
#include "backends/cuda/siblings.h"

namespace strop::cuda {
namespace {

Precision precision_named(std::string_view name, const Chip& chip) {
  if (name == "f32") return Precision::kF32;
  if (name == "f16") return Precision::kF16;
  if (name != "tf32" && name != "bf16")
    fail("precision '{}' is not available: a GPU has f32, tf32, f16 and bf16", name);
  if (chip.capability < 80) fail("precision '{}' is not available: the {} has only f32 and f16", name, chip.name);
  return name == "tf32" ? Precision::kTF32 : Precision::kBF16;
}

}  // namespace

std::optional<int> ordinal_of(std::string_view device) {
  if (device == "cuda") return 0;
  if (!device.starts_with("cuda:")) return std::nullopt;
  int ordinal = 0;
  const char* const last = device.data() + device.size();
  const auto [end, error] = std::from_chars(device.data() + 5, last, ordinal);
  if (error != std::errc() || end != last || ordinal < 0)
    fail("device '{}' is malformed: write cuda, or cuda:0, cuda:1 and so on", device);
  return ordinal;
}

std::vector<std::string> rules_to_skip(std::string_view device) {
  if (!ordinal_of(device)) return {};
  return {"multiply-codes"};  // Only floats have tiled kernels.
}

CudaBackend::CudaBackend(const BackendOptions& options)
    : options_(options),
      device_(options.imagined || options.shared
                  ? options.shared
                  : std::make_shared<Device>(options.ordinal, options.memory_limit, options.cache, options.threads)),
      chip_(device_ ? device_->gpu.chip : *options.imagined) {
  precision_named(options.precision, chip_);
}

CudaBackend::~CudaBackend() = default;

std::optional<DeviceRates> CudaBackend::rates() const {
  // The same for every GPU, so that a model is cut alike wherever it is inspected. They are those of a modest one.
  return DeviceRates{.seconds_per_copy = 10e-6,
                     .copied_bytes_per_second = 12e9,
                     .seconds_per_kernel = 1.5e-6,
                     .flops_per_second = 5e12,
                     .bytes_per_second = 300e9};
}

void CudaBackend::prepare(Graph& graph) const {
  merge_sibling_products(graph, [&](const Node& node) {
    return options_.precision_of ? options_.precision_of(node) : std::string_view();
  });
}

std::optional<std::string> CudaBackend::refusal(const Node& node) const {
  Offer offer = find_lowering(node);
  return offer.lowering ? std::nullopt : std::optional(std::move(offer.refusal));
}

std::unique_ptr<Program> CudaBackend::compile(const Region& region) {
  Blueprint blueprint{region, chip_, analyse_usage(region, joins_chains)};
  blueprint.writes_spare_options = tries_spare_options();
  for (const Node* node : region.nodes) {
    // The partitioner may add a node that has no lowering, if planning will compute it.
    const Offer offer = find_lowering(*node);
    blueprint.lowerings.push_back(offer.lowering ? offer.lowering : [=](Planner&) {
      fail("{} cannot run on the GPU: {}", describe(*node), offer.refusal);
    });
    const std::string_view own = options_.precision_of ? options_.precision_of(*node) : "";
    blueprint.precisions.push_back(precision_named(own.empty() ? options_.precision : own, chip_));
    for (const Value* input : node->inputs()) {
      if (input == nullptr || !input->is_constant()) continue;
      std::shared_ptr<const Constant>& constant = constants_[input];
      // It is read late, when the session's own copy has taken the place of the file's.
      const Tensor& tensor = input->fact.value;
      if (!constant)
        constant = std::make_shared<Constant>(
            tensor.dtype(), tensor.size(), [&tensor] { return tensor.aligned(); }, true);
      blueprint.constants.emplace(input, constant);
    }
  }
  return std::make_unique<CudaProgram>(device_.get(), std::move(blueprint), options_.threads);
}

}  // namespace strop::cuda
