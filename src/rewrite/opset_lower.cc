// What each opset changed in an operator that was already there, and how to undo it.

#include <algorithm>

#include "ops/builder.h"
#include "ops/infer.h"
#include "ops/reduction.h"
#include "rewrite/opset.h"
#include "rewrite/queries.h"

namespace strop {
namespace {

/// The node that is to take the place of `node`.
struct Draft {
  const Node& node;
  Attributes attributes;
  std::vector<Value*> inputs;

  Value* constant(Tensor tensor) const { return node.graph().add_constant(std::move(tensor)); }
  void set_input(size_t i, Value* value) {
    inputs.resize(std::max(inputs.size(), i + 1));
    inputs[i] = value;
  }
};

void ints_to_attribute(Draft& d, const std::string& name) {
  const Value* values = d.inputs.size() > 1 ? d.inputs[1] : nullptr;
  if (values != nullptr && values->fact.size() != 0) d.attributes.set(name, values->fact.ints());
  d.inputs.resize(1);
}

void axes_to_attribute(Draft& d) {
  ints_to_attribute(d, "axes");
  if (d.attributes.flag("noop_with_empty_axes") && !d.attributes.has("axes")) fail("it reduces no axis");
  d.attributes.erase("noop_with_empty_axes");
}

void split_13(Draft& d) { ints_to_attribute(d, "split"); }

void split_18(Draft& d) {
  if (!d.attributes.has("num_outputs")) return;
  d.attributes.erase("num_outputs");
  const int64_t count = std::ssize(d.node.outputs());
  const int64_t size = d.node.input(0)->fact.dim(d.attributes.integer("axis", 0)).value();
  Ints sizes(count, ceil_div(size, count));
  sizes.back() = size - (count - 1) * sizes.front();
  d.set_input(1, d.constant(Tensor::vector(sizes)));
}

void softmax_13(Draft& d) {
  const int64_t axis = d.attributes.integer("axis", -1);
  if (axis != -1 && axis + 1 != std::ssize(d.node.input(0)->fact.dims())) fail("its axis is not the last");
  d.attributes.set("axis", axis);
}

/// The two meanings of a 0 differ only where the result is empty.
void reshape_14(Draft& d) {
  const Fact& shape = d.node.input(1)->fact;
  if (d.attributes.flag("allowzero") && shape.has_elements() && std::ranges::count(shape.elements(), Dim(0)) > 0) {
    fail("its result is empty");
  }
  d.attributes.erase("allowzero");
}

/// Spreads values for some axes, or several runs of them, over all axes.
std::vector<double> for_all_axes(const Value& values, const Ints& axes, size_t rank, std::vector<double> all) {
  const std::vector<double> given = values.fact.constant().to_doubles();
  if (given.size() * rank != all.size() * axes.size()) fail("its axes do not fit its other operands");
  for (size_t i = 0; i < given.size(); ++i) {
    all[i / axes.size() * rank + resolve_axis(axes[i % axes.size()], rank)] = given[i];
  }
  return all;
}

void pad_18(Draft& d) {
  if (d.node.input(3) == nullptr) return;
  const size_t rank = d.node.input(0)->fact.rank();
  const auto pads = for_all_axes(*d.node.input(1), d.node.input(3)->fact.ints(), rank, std::vector<double>(2 * rank));
  d.inputs[1] = d.constant(Tensor::from_doubles(DType::kI64, {std::ssize(pads)}, pads));
  d.inputs.resize(3);
}

void pad_19(Draft& d) {
  if (d.attributes.text("mode", "") == "wrap") fail("the mode wrap is new");
}

void resize_13(Draft& d) {
  for (const size_t i : {1, 2}) {
    if (i >= d.inputs.size() || d.inputs[i] == nullptr) d.set_input(i, d.constant(Tensor::zeros(DType::kF32, {0})));
  }
}

void resize_18(Draft& d) {
  const Ints axes = d.attributes.integers("axes");
  d.attributes.erase("axes");
  if (axes.empty()) return;
  if (d.attributes.text("coordinate_transformation_mode", "") == "tf_crop_and_resize") fail("it crops only some axes");
  const size_t rank = d.node.input(0)->fact.rank();
  if (d.node.input(3) != nullptr) {
    d.inputs[3] = d.constant(Tensor::vector(to_shape(d.node.output()->fact.dims())));
  } else {
    const auto scales = for_all_axes(*d.node.input(2), axes, rank, std::vector<double>(rank, 1));
    d.inputs[2] = d.constant(Tensor::from_doubles(DType::kF32, {std::ssize(scales)}, scales));
  }
}

void resize_19(Draft& d) {
  if (d.attributes.text("coordinate_transformation_mode", "") == "half_pixel_symmetric") {
    fail("the mode half_pixel_symmetric is new");
  }
}

void roi_align_16(Draft& d) {
  if (d.attributes.text("coordinate_transformation_mode", "") != "output_half_pixel")
    fail("the mode half_pixel is new");
  d.attributes.erase("coordinate_transformation_mode");
}

void scatter_18(Draft& d) {
  const std::string reduction = d.attributes.text("reduction", "");
  if (reduction == "min" || reduction == "max") fail("the reduction {} is new", reduction);
}

void grid_sample_20(Draft& d) {
  if (d.node.input(0)->fact.rank() != 4) fail("it has other than two spatial axes");
  const std::string mode = d.attributes.text("mode", "linear");
  if (mode == "linear" || mode == "cubic") d.attributes.set("mode", "bi" + mode);
}

void dft_20(Draft& d) {
  const int64_t axis = d.node.input(2) != nullptr ? d.node.input(2)->fact.ints().at(0) : -2;
  d.attributes.set("axis", static_cast<int64_t>(resolve_axis(axis, d.node.input(0)->fact.rank())));
  d.inputs.resize(2);
}

void group_norm_21(Draft& /*d*/) { fail("its scale and bias are for each channel"); }

void quantize_13(Draft& d) {
  if (d.node.input(1)->fact.rank() != 0) fail("its scale is not a scalar");
  d.attributes.erase("axis");
}

void quantize_19(Draft& d) {
  if (d.node.input(1)->fact.dtype != DType::kF32) fail("its scale is not a float32");
}

void quantize_21(Draft& d) {
  const DType stored = (d.node.is("QuantizeLinear") ? d.node.output() : d.node.input(0))->fact.dtype;
  if (bits_of(stored) == 16) fail("{} is new", name_of(stored));
}

void dropout_12(Draft& d) {
  if (d.node.input(2) != nullptr && scalar_of(d.node.input(2)) != 0) fail("it may be in training mode");
  d.attributes.erase("seed");
  d.inputs.resize(1);
}

void attention_24(Draft& d) {
  const Value* mask = d.node.input(3);
  if (d.node.input(6) != nullptr) fail("nonpad_kv_seqlen is new");
  if (mask != nullptr && mask->fact.dim(-1) != d.node.input(1)->fact.dim(-2)) fail("its mask may be short");
}

void no_dilations(Draft& d) {
  if (!std::ranges::all_of(d.attributes.integers("dilations"), [](int64_t step) { return step == 1; })) {
    fail("dilations are new");
  }
  d.attributes.erase("dilations");
}

/// Refuses the inputs whose type `is_new`.
template <bool (*is_new)(DType)>
void new_types(Draft& d) {
  for (const Value* input : d.inputs) {
    if (input != nullptr && is_new(input->fact.dtype)) fail("{} is new", name_of(input->fact.dtype));
  }
}

bool is_narrow_integer(DType dtype) { return is_integer(dtype) && bits_of(dtype) < 32; }
bool is_no_number(DType dtype) { return dtype == DType::kBool || dtype == DType::kString; }
bool is_string(DType dtype) { return dtype == DType::kString; }
bool is_half(DType dtype) { return dtype == DType::kF16; }
bool is_not_single(DType dtype) { return dtype != DType::kF32; }

void int64_indices(Draft& d) {
  if (d.node.input(1)->fact.dtype == DType::kI32) fail("int32 indices are new");
}

struct Step {
  int opset;
  /// With a space on each side of each.
  std::string_view op_types;
  void (*undo)(Draft&);
};

/// The newest first.
constexpr Step kSteps[] = {
    {29, " GatherND ScatterND ", int64_indices},
    {28, " Celu ", new_types<is_not_single>},
    {28, " BitShift ", new_types<is_signed>},
    {27, " Range ", new_types<is_half>},
    {24, " Attention ", attention_24},
    {21, " GroupNormalization ", group_norm_21},
    {21, " DequantizeLinear QuantizeLinear ", quantize_21},
    {21, " QLinearMatMul ", new_types<is_half>},
    {20, " DFT ", dft_20},
    {20, " GridSample ", grid_sample_20},
    {20, " IsInf ", new_types<is_half>},
    {20, " ReduceMax ReduceMin ", new_types<is_no_number>},
    {19, " AveragePool ", no_dilations},
    {19, " DequantizeLinear QuantizeLinear ", quantize_19},
    {19, " Equal ", new_types<is_string>},
    {19, " Pad ", pad_19},
    {19, " Resize ", resize_19},
    {18, " LpPool ", no_dilations},
    {18, " Pad ", pad_18},
    {18, " ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ", axes_to_attribute},
    {18, " ReduceMin ReduceProd ReduceSumSquare ", axes_to_attribute},
    {18, " Resize ", resize_18},
    {18, " ScatterElements ScatterND ", scatter_18},
    {18, " Split ", split_18},
    {16, " RoiAlign ", roi_align_16},
    {14, " Add Div Mul Sub ", new_types<is_narrow_integer>},
    {14, " CumSum ", new_types<is_half>},
    {14, " Relu ", new_types<is_integer>},
    {14, " Reshape ", reshape_14},
    {13, " DequantizeLinear QuantizeLinear ", quantize_13},
    {13, " Hardmax LogSoftmax Softmax ", softmax_13},
    {13, " Pad ", new_types<is_no_number>},
    {13, " ReduceSum Squeeze Unsqueeze ", axes_to_attribute},
    {13, " Resize ", resize_13},
    {13, " Split ", split_13},
    {12, " Clip Max MaxPool Min Pow ", new_types<is_integer>},
    {12, " Dropout ", dropout_12},
    {12, " ReduceMax ReduceMin ", new_types<is_narrow_integer>},
};

/// An attribute that an opset added. It can go if it has the value that means what the operator did before.
struct Addition {
  int opset;
  std::string_view op_types;
  std::string_view name;
  /// Empty where no value does.
  std::string_view harmless;
};

constexpr Addition kAdditions[] = {
    {29, " CausalConvWithState ", "dilation", "1"},
    {29, " HammingWindow ", "alpha", ""},
    {29, " HammingWindow ", "beta", ""},
    {29, " LinearAttention ", "v_num_heads", "0"},
    {29, " MeanVarianceNormalization ", "epsilon", ""},
    {28, " SpaceToDepth ", "mode", "DCR"},
    {27, " Range ", "stash_type", "1"},
    {25, " Attention ", "left_window_size", "-1"},
    {25, " Attention ", "right_window_size", "-1"},
    {24, " Cast CastLike ", "round_mode", "up"},
    {23, " DequantizeLinear ", "output_dtype", "0"},
    {23, " QuantizeLinear ", "precision", "0"},
    {21, " DequantizeLinear QuantizeLinear ", "block_size", "0"},
    {21, " QuantizeLinear ", "output_dtype", "0"},
    {19, " Cast CastLike QuantizeLinear ", "saturate", "1"},
    {18, " LpPool ", "ceil_mode", "0"},
    {18, " Resize ", "antialias", "0"},
    {18, " Resize ", "keep_aspect_ratio_policy", "stretch"},
    {16, " ScatterElements ScatterND ", "reduction", "none"},
    {15, " Shape ", "start", "0"},
    {15, " Shape ", "end", ""},
    {14, " BatchNormalization ", "training_mode", "0"},
    {14, " GRU LSTM RNN ", "layout", "0"},
    {12, " ArgMax ArgMin ", "select_last_index", "0"},
    {12, " GatherND ", "batch_dims", "0"},
};

void remove(const Addition& addition, Attributes& attributes) {
  const Attribute* attribute = attributes.find(addition.name);
  if (attribute == nullptr) return;
  const auto* integer = std::get_if<int64_t>(&attribute->value);
  const auto* text = std::get_if<std::string>(&attribute->value);
  if (integer != nullptr ? std::to_string(*integer) != addition.harmless
                         : text == nullptr || *text != addition.harmless) {
    fail("its attribute {} is new", addition.name);
  }
  attributes.erase(addition.name);
}

/// The opset from which operators take the type. Many took bfloat16 only from 22, so no node takes it below that.
int first_opset_of(DType dtype) {
  if (dtype == DType::kBF16) return 22;
  if (dtype >= DType::kF8E4M3FN && dtype <= DType::kF8E5M2FNUZ) return 19;
  if (dtype == DType::kU4 || dtype == DType::kI4) return 21;
  if (dtype == DType::kF4E2M1) return 23;
  if (dtype == DType::kF8E8M0) return 24;
  if (dtype == DType::kU2 || dtype == DType::kI2) return 25;
  return dtype == DType::kF6E2M3 || dtype == DType::kF6E3M2 ? 28 : 0;
}

void require_operator_and_types(const Node& node, int target) {
  // The registry has LayerNormalization in every opset, for the sake of ONNX Runtime's files.
  if (Registry::standard().find("", node.op_type, target) == nullptr ||
      (node.is("LayerNormalization") && target < 17)) {
    fail("that opset has no such operator");
  }
  for (const auto& operands : {node.inputs(), node.outputs()}) {
    for (const Value* value : operands) {
      if (value == nullptr) continue;
      const int first = first_opset_of(value->fact.dtype);
      if (target < first && first <= node.version) fail("{} is new", name_of(value->fact.dtype));
      const bool may_hold_sequences = node.is("Identity") || !node.subgraphs().empty();
      if (may_hold_sequences && is_container(value->fact.dtype) && target < (node.is("Identity") ? 14 : 13)) {
        fail("sequences are new there");
      }
    }
  }
}

}  // namespace

Node& respell_lower(Node& node, int target) {
  require_operator_and_types(node, target);
  if (!node.subgraphs().empty()) {
    node.version = target;
    return node;
  }
  if (!node.op || node.output() == nullptr) fail("its meaning is not known");
  Draft draft{node, node.attributes, {node.inputs().begin(), node.inputs().end()}};
  const auto applies = [&, name = fmt::format(" {} ", node.op_type)](const auto& change) {
    return target < change.opset && change.opset <= node.version && change.op_types.find(name) != std::string::npos;
  };
  Builder builder(node.graph(), &node, target);
  try {
    for (const Addition& addition : kAdditions) {
      if (applies(addition)) remove(addition, draft.attributes);
    }
    for (const Step& step : kSteps) {
      if (applies(step)) step.undo(draft);
    }
    builder.add_node({.op_type = node.op_type, .attributes = std::move(draft.attributes), .name = node.name},
                     draft.inputs, node.outputs().size());
  } catch (const Unknown&) {
    fail("that opset needs a size or a value that is not known before the run");
  } catch (const Error&) {
    builder.roll_back();
    throw;
  }
  Node& lower = *builder.nodes().back();
  for (size_t i = 0; i < node.outputs().size(); ++i) {
    if (node.output(i) == nullptr) {
      lower.drop_output(i);
      continue;
    }
    lower.output(i)->name = node.output(i)->name;
    node.output(i)->replace_uses_with(lower.output(i));
  }
  node.graph().erase(node);
  return lower;
}

}  // namespace strop
