#pragma once

#include <memory>
#include <string>
#include <vector>

#include "quantize/calibration.h"

namespace strop::quant {

/// The first opsets with a scale for each channel, and for each block.
inline constexpr int kPerChannelOpset = 13;
inline constexpr int kBlockedOpset = 21;

enum class Mode { kStatic, kDynamic, kInt4, kF16 };

/// Where a static model's tensors are quantised.
enum class Form {
  /// Also the results of convolutions and residual sums, without which ONNX Runtime leaves them in float.
  kPortable,
  /// Only what layers read, which is the most accurate.
  kStrop,
  /// Symmetric int8 for what layers and residual sums read, with float biases.
  kTensorRt,
};

struct Scheme {
  Mode mode = Mode::kStatic;
  Form form = Form::kPortable;
  Method method = Method::kMinMax;
  double percentile = 99.999;
  bool corrects_bias = true;
  /// 7-bit weights, whose sums do not saturate in other engines on processors without VNNI.
  bool reduces_range = false;
  int block_size = 32;
};

/// One flag for each layer.
using Selection = std::vector<bool>;

/// Makes versions of one model with any of its layers quantised. It rounds each layer's weights once. The model and
/// the layers must outlive it.
class Quantizer {
 public:
  virtual ~Quantizer() = default;
  virtual Model apply(const Selection& chosen) = 0;
};

std::unique_ptr<Quantizer> static_quantizer(const Model& model, const Layers& layers, Calibration calibration,
                                            const Scheme& scheme, int threads);
std::unique_ptr<Quantizer> dynamic_quantizer(const Model& model, const Layers& layers, const Scheme& scheme);
std::unique_ptr<Quantizer> int4_quantizer(const Model& model, const Layers& layers, const Scheme& scheme);
/// Converts every node but the layers that are not chosen and the nodes `kept`. The interface stays float32.
std::unique_ptr<Quantizer> half_quantizer(const Model& model, const Layers& layers, const std::vector<Skipped>& kept);

/// The nodes that read or write a value that is too near the end of float16's range.
std::vector<Skipped> find_overflows(const Model& model, const Samples& samples, std::span<const size_t> indices,
                                    int threads, const Effort& effort);

}  // namespace strop::quant
