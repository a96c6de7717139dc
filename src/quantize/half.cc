// Conversion to float16.

#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.h"
#include "optimize/float_type.h"
#include "quantize/quantizer.h"

namespace strop::quant {
namespace {

// Half of the largest float16, since other data may reach further.
constexpr float kSafeMagnitude = 32752;

float magnitude_of(const Tensor& tensor) {
  float largest = 0;
  const Tensor aligned = tensor.aligned();
  for (const float x : aligned.data<float>()) {
    if (std::isfinite(x)) largest = std::max(largest, std::abs(x));
  }
  return largest;
}

class HalfQuantizer : public Quantizer {
 public:
  HalfQuantizer(const Model& model, const Layers& layers, const std::vector<Skipped>& kept)
      : model_(model), layers_(layers.layers) {
    for (const Skipped& node : kept) kept_.insert(node.name);
  }

  Model apply(const Selection& chosen) override {
    std::set<std::string> kept = kept_;
    for (size_t i = 0; i < layers_.size(); ++i) {
      if (!chosen[i]) kept.insert(layers_[i].name);
    }
    Model model = model_.clone();
    convert_float_type(model, DType::kF16,
                       {.keeps_interface = true, .keeps = [&](const Node& node) { return kept.contains(node.name); }});
    return model;
  }

 private:
  const Model& model_;
  const std::vector<Layer>& layers_;
  std::set<std::string> kept_;
};

}  // namespace

std::unique_ptr<Quantizer> half_quantizer(const Model& model, const Layers& layers, const std::vector<Skipped>& kept) {
  return std::make_unique<HalfQuantizer>(model, layers, kept);
}

std::vector<Skipped> find_overflows(const Model& model, const Samples& samples, std::span<const size_t> indices,
                                    int threads, const Effort& effort) {
  std::map<const Value*, float> magnitudes;
  std::vector<const Value*> observed;
  std::vector<std::string> names;
  const auto note = [&](const Value* value) {
    if (value == nullptr || value->fact.dtype != DType::kF32 || !magnitudes.emplace(value, 0).second) return;
    if (value->is_constant()) {
      magnitudes[value] = magnitude_of(value->fact.value);
    } else {
      observed.push_back(value);
      names.push_back(value->name);
    }
  };
  for (const Node& node : model.graph->nodes()) {
    std::ranges::for_each(node.inputs(), note);
    std::ranges::for_each(node.outputs(), note);
  }

  const Session session(with_observed(model, names), {.threads = threads, .simplify = false});
  for (size_t done = 0; done < indices.size() && (done == 0 || !effort.is_spent()); ++done) {
    effort.report(fmt::format("looking for overflows: sample {} of {}", done + 1, indices.size()));
    const std::vector<Tensor> tensors = samples.run(session, indices[done]);
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (tensors[i]) magnitudes[observed[i]] = std::max(magnitudes[observed[i]], magnitude_of(tensors[i]));
    }
  }

  std::vector<Skipped> overflows;
  for (const Node& node : model.graph->nodes()) {
    std::vector<const Value*> values(node.outputs().begin(), node.outputs().end());
    values.insert(values.end(), node.inputs().begin(), node.inputs().end());
    const auto large =
        std::ranges::find_if(values, [&](const Value* value) { return magnitudes[value] > kSafeMagnitude; });
    if (large == values.end()) continue;
    overflows.push_back(
        {node.name, node.op_type,
         fmt::format("'{}' reaches {:.3g}, and float16 ends at 65504", (*large)->name, magnitudes[*large])});
  }
  return overflows;
}

}  // namespace strop::quant
