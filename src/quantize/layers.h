#pragma once

#include <map>
#include <string>
#include <vector>

#include "graph/model.h"

namespace strop::quant {

/// Weights as `[outputs, depth, taps]`, whatever the operator's own order.
struct Filters {
  std::span<float> row(int64_t output) {
    return values.mutable_data<float>().subspan(output * depth * taps, depth * taps);
  }
  /// The input channel that `output`'s first weights multiply.
  int64_t first_channel(int64_t output) const { return output / (outputs / groups) * depth; }
  /// Multiplies by one factor for each input channel, and divides by one for each output. Either list may be empty.
  void rescale(std::span<const float> inputs, std::span<const float> divisors);

  Tensor values;
  int64_t outputs;
  int64_t depth;
  int64_t taps;
  int64_t groups;
};

/// A Conv, MatMul or Gemm of the main graph whose weights are constant.
struct Layer {
  bool is_conv() const { return op == "Conv"; }
  int64_t outputs() const { return weights.shape()[output_axis]; }
  int64_t channels() const { return weights.shape()[1 - output_axis] * groups; }
  /// A fresh copy.
  Filters filters() const;
  /// The reverse, for a tensor that has the filters' order.
  Tensor in_own_order(const Tensor& filters) const;

  std::string name;
  std::string op;
  std::string input;
  /// A convolution's output, after any Relu or Clip that alone reads it.
  std::string result;
  Tensor weights;
  size_t output_axis = 0;
  int64_t groups = 1;
};

/// Where the factors that even out a tensor's channels can go.
enum class Smoothing { kNowhere, kIntoProducer, kIntoMul };

/// A tensor that layers read.
struct Operand {
  /// Positions in `Layers::layers`.
  std::vector<size_t> readers;
  /// 0 if the readers disagree about which axis holds them.
  int64_t channels = 0;
  bool channels_last = false;
  Smoothing smoothing = Smoothing::kNowhere;
};

struct Skipped {
  std::string name;
  std::string op;
  std::string reason;
};

struct Layers {
  std::vector<Layer> layers;
  std::map<std::string, Operand> operands;
  /// Products that cannot be quantised.
  std::vector<Skipped> skipped;
};

/// Whether a product has weights that are an input's default, as older exporters wrote them.
bool has_weights_as_inputs(const Model& model);
/// Gives the main graph's nodes and values unique, printable names, and makes these nodes the model's source nodes.
void settle_names(Model& model);
/// The model must have settled names. With `matrices_only`, convolutions are skipped.
Layers find_layers(Model& model, const std::vector<std::string>& excluded, bool matrices_only);

/// Whether `excluded` holds the name or the type of `node`.
bool is_excluded(const Node& node, const std::vector<std::string>& excluded);
/// The node that alone reads `value`, or null.
Node* only_reader(const Value& value);
/// `value`, or the output of the Relu or Clip that alone reads it.
Value* after_activation(Value* value);
/// Multiplies each slice along `axis` by the reciprocal of its divisor, in place.
void divide_along(Tensor& tensor, size_t axis, std::span<const float> divisors);

}  // namespace strop::quant
