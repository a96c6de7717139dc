// Static INT8, as pairs of QuantizeLinear and DequantizeLinear.

#include <cmath>
#include <optional>
#include <set>

#include "quantize/crew.h"
#include "quantize/draft.h"
#include "quantize/quantizer.h"
#include "quantize/weights.h"

namespace strop::quant {
namespace {

constexpr float kLeastScale = 1e-12F;
// Leaves an int32 sum room for the products.
constexpr double kLargestBiasCode = 1 << 29;

struct Grid {
  Grid(Range range, bool symmetric) {
    scale = range.magnitude() == 0
                ? 1
                : std::max(symmetric ? range.high / 127 : range.high / 255 - range.low / 255, kLeastScale);
    zero_point = symmetric ? Tensor::scalar(DType::kI8, 0)
                           : Tensor::scalar(DType::kU8, std::min(std::round(-range.low / scale), 255.0F));
  }

  float scale;
  Tensor zero_point;
};

/// What does not depend on the choice of layers.
struct Knowledge {
  const Layers& layers;
  Calibration calibration;
  Scheme scheme;
  int threads;
  std::map<std::string, Grid> grids;
  std::vector<std::optional<ByteWeights>> weights;
};

bool only_moves(const Node& node) {
  return node.is("MaxPool") || node.is("Reshape") || node.is("Flatten") || node.is("Transpose") || node.is("Squeeze") ||
         node.is("Unsqueeze");
}

class Writer {
 public:
  Writer(const Model& model, Knowledge& known, const Selection& chosen)
      : known_(known), layers_(known.layers.layers), chosen_(chosen), draft_(model) {}

  Model write() {
    round_weights();
    choose_tensors();
    for (const std::string& name : folded_) fold_into_normalization(name);
    for (size_t i = 0; i < layers_.size(); ++i) {
      Node& node = draft_.node(layers_[i].name);
      chosen_[i] ? quantize_layer(i, node) : rescale_layer(layers_[i], node);
    }
    for (const auto& [name, value] : shared_) {
      Value* restored = dequantized(value);
      const std::vector<Use> uses(value->uses().begin(), value->uses().end());
      for (const Use& use : uses) {
        if (use.node != restored->producer()->input(0)->producer()) use.node->set_input(use.index, restored);
      }
    }
    return draft_.finish();
  }

 private:
  std::span<const float> factors_of(const std::string& tensor) const {
    const auto found = known_.calibration.tensors.find(tensor);
    return found != known_.calibration.tensors.end() ? found->second.factors : std::span<const float>();
  }

  bool folds(const std::string& tensor) const {
    return !factors_of(tensor).empty() && known_.layers.operands.at(tensor).smoothing == Smoothing::kIntoProducer;
  }

  std::span<const float> folded_factors(const std::string& tensor) const {
    return folded_.contains(tensor) ? factors_of(tensor) : std::span<const float>();
  }

  void choose_tensors() {
    std::set<const Value*> wanted, convolved;
    for (size_t i = 0; i < layers_.size(); ++i) {
      const Layer& layer = layers_[i];
      if (!chosen_[i]) continue;
      const Node& node = draft_.node(layer.name);
      if (folds(layer.input)) folded_.insert(layer.input);
      if (factors_of(layer.input).empty()) wanted.insert(node.input(0));
      if (!layer.is_conv() || known_.scheme.form == Form::kStrop) continue;
      Value* result = after_activation(node.output());
      convolved.insert(result);
      if (known_.scheme.form != Form::kPortable) continue;
      shared_[result->name] = result;
      if (folds(layer.result)) folded_.insert(layer.result);
    }
    // A residual that is quantised for a layer anyway may as well be added as it is.
    for (const Node& node : draft_.graph().nodes()) {
      for (size_t side = 0; node.is("Add") && side < 2; ++side) {
        Value* residual = node.input(side);
        if (convolved.contains(node.input(1 - side)) && wanted.contains(residual)) shared_[residual->name] = residual;
      }
    }
  }

  /// A tensor that only rearranges a quantised one keeps its grid, so that it is not rounded twice.
  const Grid& grid_of(const Value* value) const {
    const Value* source = value;
    while (factors_of(value->name).empty() && source->producer() != nullptr && only_moves(*source->producer())) {
      source = source->producer()->input(0);
      if (shared_.contains(source->name)) return grid_of(source);
    }
    return known_.grids.at(value->name);
  }

  Value* dequantized(Value* value) {
    Value*& restored = restored_[value];
    if (restored != nullptr) return restored;
    const std::string& name = value->name;
    const Grid& grid = grid_of(value);
    if (const std::span<const float> factors = factors_of(name); !factors.empty() && !folds(name)) {
      Tensor inverses = Tensor::scalar(DType::kF32, 1).broadcast_to({std::ssize(factors)}).clone();
      divide_along(inverses, 0, factors);
      value = draft_.add("Mul", {value, draft_.constant(inverses, name + "_smoothing")}, name + "_smoothed").output();
    }
    Value* scale = draft_.constant(Tensor::scalar(DType::kF32, grid.scale), name + "_scale");
    Value* zero_point = draft_.constant(grid.zero_point, name + "_zero_point");
    Value* codes = draft_.add("QuantizeLinear", {value, scale, zero_point}, name + "_quantized").output();
    return restored = draft_.add("DequantizeLinear", {codes, scale, zero_point}, name + "_dequantized").output();
  }

  Value* dequantized(const Tensor& codes, const Tensor& scales, size_t axis, const std::string& name) {
    const std::vector<Value*> inputs = {
        draft_.constant(codes, name + "_quantized"), draft_.constant(scales, name + "_scale"),
        draft_.constant(Tensor::zeros(codes.dtype(), scales.shape()), name + "_zero_point")};
    return draft_.add("DequantizeLinear", inputs, name, {{"axis", static_cast<int64_t>(axis)}}).output();
  }

  void divide_input(Node& node, size_t index, std::span<const float> divisors) {
    if (node.input(index) == nullptr || divisors.empty()) return;
    Tensor values = node.input(index)->fact.value.clone();
    divide_along(values, 0, divisors);
    node.set_input(index, draft_.constant(values, node.input(index)->name));
  }

  void fold_into_normalization(const std::string& tensor) {
    const Layer& reader = layers_[known_.layers.operands.at(tensor).readers[0]];
    Node& producer = *draft_.node(reader.name).input(0)->producer();
    if (!producer.is("LayerNormalization")) return;
    divide_input(producer, 1, factors_of(tensor));
    divide_input(producer, 2, factors_of(tensor));
  }

  /// A float layer takes part in the smoothing of its quantised neighbours.
  void rescale_layer(const Layer& layer, Node& node) {
    const std::span<const float> inputs = folded_factors(layer.input), outputs = folded_factors(layer.result);
    if (inputs.empty() && outputs.empty()) return;
    Filters filters = layer.filters();
    filters.rescale(inputs, outputs);
    node.set_input(1, draft_.constant(layer.in_own_order(filters.values), node.input(1)->name));
    divide_input(node, 2, outputs);
  }

  void round_weights() {
    std::vector<size_t> missing;
    for (size_t i = 0; i < layers_.size(); ++i) {
      if (chosen_[i] && !known_.weights[i]) missing.push_back(i);
    }
    Crew(missing.size() > 1 ? known_.threads : 1).run(missing.size(), [&](size_t i) {
      known_.weights[missing[i]] = rounded(layers_[missing[i]]);
    });
  }

  ByteWeights rounded(const Layer& layer) {
    const Node& node = draft_.node(layer.name);
    const TensorStatistics& statistics = known_.calibration.tensors.at(layer.input);
    Filters filters = layer.filters();
    filters.rescale(statistics.factors, {});
    std::vector<float> least_scales;
    for (const double bias : node.input(2) != nullptr ? node.input(2)->fact.value.to_doubles() : std::vector<double>())
      least_scales.push_back(
          static_cast<float>(std::abs(bias) / known_.grids.at(layer.input).scale / kLargestBiasCode));
    ByteWeights weights = round_to_bytes(std::move(filters), known_.scheme.reduces_range ? 63 : 127, least_scales,
                                         known_.scheme.corrects_bias ? statistics.means : std::span<const float>());
    weights.codes = layer.in_own_order(weights.codes);
    return weights;
  }

  /// A MatMul's bias is the constant of an Add that follows it.
  void correct_following_bias(const Node& product, const std::vector<float>& drift) {
    Node* add = only_reader(*product.output());
    if (add == nullptr || !add->is("Add")) return;
    const size_t side = add->input(0) == product.output() ? 1 : 0;
    const Value& bias = *add->input(side);
    if (!bias.is_constant() || bias.fact.value.shape() != Shape{std::ssize(drift)}) return;
    Tensor corrected = bias.fact.value.clone();
    for (size_t i = 0; i < drift.size(); ++i) corrected.mutable_data<float>()[i] -= drift[i];
    add->set_input(side, draft_.constant(corrected, bias.name));
  }

  void quantize_layer(size_t index, Node& node) {
    const Layer& layer = layers_[index];
    const ByteWeights& weights = *known_.weights[index];
    const std::span<const float> divisors = folded_factors(layer.result);
    Tensor scales = float_vector(weights.scales);
    divide_along(scales, 0, divisors);
    const float input_scale = grid_of(node.input(0)).scale;
    node.set_input(0, dequantized(node.input(0)));
    node.set_input(1, dequantized(weights.codes, scales, layer.output_axis, layer.name + "_weights"));
    if (node.is("MatMul")) return correct_following_bias(node, weights.drift);

    Tensor bias =
        node.input(2) != nullptr ? node.input(2)->fact.value.clone() : Tensor::zeros(DType::kF32, scales.shape());
    const std::span<float> values = bias.mutable_data<float>();
    for (size_t i = 0; i < values.size(); ++i) values[i] -= weights.drift[i];
    divide_along(bias, 0, divisors);
    if (known_.scheme.form != Form::kPortable) return node.set_input(2, draft_.constant(bias, layer.name + "_bias"));

    Tensor codes(DType::kI32, bias.shape()), bias_scales = scales.clone();
    for (size_t i = 0; i < values.size(); ++i) {
      const float scale = bias_scales.mutable_data<float>()[i] *= input_scale;
      const double code = std::clamp<double>(std::round(double{values[i]} / scale), INT32_MIN, INT32_MAX);
      codes.mutable_data<int32_t>()[i] = std::isnan(code) ? 0 : static_cast<int32_t>(code);
    }
    node.set_input(2, dequantized(codes, bias_scales, 0, layer.name + "_bias"));
  }

  Knowledge& known_;
  const std::vector<Layer>& layers_;
  const Selection& chosen_;
  Draft draft_;
  /// The tensors whose producers write them smoothed.
  std::set<std::string> folded_;
  /// The tensors that every reader gets quantised.
  std::map<std::string, Value*> shared_;
  std::map<const Value*, Value*> restored_;
};

/// A method clips the room that is left for other samples as much as it clips those that were seen.
Range with_room(Range range, const TensorStatistics& statistics, bool symmetric) {
  const Range seen = statistics.histogram.range, room = seen.joined(statistics.reach);
  const auto widened = [](float end, float from, float to) { return from != 0 ? end * (to / from) : to; };
  if (!symmetric) return {widened(range.low, seen.low, room.low), widened(range.high, seen.high, room.high)};
  const float end = widened(range.high, seen.magnitude(), room.magnitude());
  return {-end, end};
}

/// In `Relu(a + b)`, any `a` below minus the largest `b` gives zero, so its codes need not go lower.
void trim_rectified_sums(const Model& model, const Calibration& calibration, std::map<std::string, Range>& ranges) {
  for (const Node& node : model.graph->nodes()) {
    const Node* reader = node.is("Add") ? only_reader(*node.output()) : nullptr;
    if (reader == nullptr || !reader->is("Relu")) continue;
    for (size_t side = 0; side < 2; ++side) {
      const Value& addend = *node.input(side);
      const auto own = ranges.find(addend.name), other = ranges.find(node.input(1 - side)->name);
      if (own != ranges.end() && other != ranges.end() && only_reader(addend) == &node &&
          calibration.tensors.at(other->first).factors.empty())
        own->second.low = std::max(own->second.low, -other->second.high);
    }
  }
}

class StaticQuantizer : public Quantizer {
 public:
  StaticQuantizer(const Model& model, const Layers& layers, Calibration calibration, const Scheme& scheme, int threads)
      : model_(model), known_{layers, std::move(calibration), scheme, threads} {
    const bool symmetric = scheme.form == Form::kTensorRt;
    std::map<std::string, Range> ranges;
    for (auto& [name, statistics] : known_.calibration.tensors) {
      const Range chosen = choose_range(statistics.histogram, scheme.method, scheme.percentile, symmetric);
      ranges[name] = with_room(chosen, statistics, symmetric);
      statistics.histogram = {};
    }
    trim_rectified_sums(model, known_.calibration, ranges);
    for (const auto& [name, range] : ranges) known_.grids.try_emplace(name, range, symmetric);
    known_.weights.resize(layers.layers.size());
  }

  Model apply(const Selection& chosen) override { return Writer(model_, known_, chosen).write(); }

 private:
  const Model& model_;
  Knowledge known_;
};

}  // namespace

std::unique_ptr<Quantizer> static_quantizer(const Model& model, const Layers& layers, Calibration calibration,
                                            const Scheme& scheme, int threads) {
  return std::make_unique<StaticQuantizer>(model, layers, std::move(calibration), scheme, threads);
}

}  // namespace strop::quant
