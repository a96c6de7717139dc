#include "rewrite/opset.h"

#include <algorithm>

#include "graph/walk.h"
#include "ops/builder.h"
#include "ops/infer.h"
#include "rewrite/functions.h"

namespace strop {
namespace {

// Each step changes a node in place, from its spelling before some opset to its spelling in that opset. Other nodes
// that it needs are added before it, in the target's spelling. It throws `Unknown` where it needs a function's caller.

/// Puts `wrap(output)` between an output and its readers.
void wrap_output(Node& node, size_t index, Builder& b, const std::function<Value*(Value*)>& wrap) {
  Value* output = node.output(index);
  const std::vector<Use> readers(output->uses().begin(), output->uses().end());
  const size_t first = b.nodes().size();
  Value* wrapped = wrap(output);
  if (wrapped == output) return;
  node.graph().move_before(node, b.nodes()[first]);
  wrapped->name = output->name;
  output->name += "_inner";
  for (const Use& use : readers) use.node->set_input(use.index, wrapped);
}

void ints_to_input(Node& node, Builder& b, std::string_view name, size_t index) {
  if (const Ints values = node.attributes.integers(name); !values.empty()) node.set_input(index, b.ints(values));
  node.attributes.erase(name);
}

void number_to_input(Node& node, Builder& b, std::string_view name, size_t index) {
  if (!node.attributes.has(name)) return;
  node.set_input(index, b.scalar_like(node.input(0), node.attributes.number(name, 0)));
  node.attributes.erase(name);
}

Value* floats(Builder& b, const std::vector<double>& values) {
  return b.constant(Tensor::from_doubles(DType::kF32, {std::ssize(values)}, values));
}

void axes_to_input(Node& node, Builder& b) { ints_to_input(node, b, "axes", 1); }

void batch_norm_9(Node& node, Builder& /*b*/) {
  if (!node.attributes.flag("spatial", true)) fail("spatial=0 is gone");
  node.attributes.erase("spatial");
}

void batch_norm_14(Node& node, Builder& /*b*/) {
  for (size_t i = 1; i < node.outputs().size(); ++i) {
    if (node.output(i) != nullptr) fail("its training outputs have another meaning");
  }
}

void scan_9(Node& /*node*/, Builder& /*b*/) { fail("the batch axis of Scan is gone"); }

void upsample_9(Node& node, Builder& b) {
  const std::vector<float> scales = node.attributes.numbers("scales");
  node.set_input(1, floats(b, {scales.begin(), scales.end()}));
  node.attributes.erase("scales");
}

void upsample_10(Node& node, Builder& /*b*/) {
  node.op_type = "Resize";
  if (node.attributes.text("mode", "nearest") == "bilinear") node.attributes.set("mode", std::string("linear"));
}

/// In opset 10, nearest mode rounds up on an axis that shrinks and down on one that grows.
void resize_11(Node& node, Builder& b) {
  Value* scales = node.input(1);
  Value* no_crop = b.opset() < 13 ? floats(b, {}) : nullptr;
  node.attributes.set("coordinate_transformation_mode", std::string("asymmetric"));
  if (node.attributes.text("mode", "nearest") == "nearest") {
    const std::vector<double> known =
        scales->is_constant() ? scales->fact.value.to_doubles() : std::vector<double>{0, 2};
    const bool shrinks = std::ranges::any_of(known, [](double scale) { return scale < 1; });
    const bool grows = std::ranges::any_of(known, [](double scale) { return scale > 1; });
    if (shrinks) node.attributes.set("nearest_mode", std::string("ceil"));
    if (shrinks && grows) {
      Value* one = floats(b, {1});
      node.set_input(0, b.add("Resize", {node.input(0), no_crop, b.add("Min", {scales, one})}, node.attributes));
      scales = b.add("Max", {scales, one});
    }
    if (grows || !shrinks) node.attributes.set("nearest_mode", std::string("floor"));
  }
  node.set_input(2, scales);
  node.set_input(1, no_crop);
}

void resize_13(Node& node, Builder& /*b*/) {
  const std::string mapping = node.attributes.text("coordinate_transformation_mode", "");
  if (mapping == "tf_half_pixel_for_nn") fail("the mode tf_half_pixel_for_nn is gone");
  if (mapping != "tf_crop_and_resize") node.set_input(1, nullptr);
  const Value* sizes = node.input(3);
  if (sizes != nullptr) node.set_input(sizes->fact.shape && sizes->fact.size() == 0 ? 3 : 2, nullptr);
}

void slice_10(Node& node, Builder& b) {
  ints_to_input(node, b, "starts", 1);
  ints_to_input(node, b, "ends", 2);
  ints_to_input(node, b, "axes", 3);
}

void top_k_10(Node& node, Builder& b) {
  node.set_input(1, b.ints({node.attributes.get<int64_t>("k")}));
  node.attributes.erase("k");
}

/// The mask had the data's type, and becomes bool.
void dropout_10(Node& node, Builder& b) {
  if (node.output(1) == nullptr) return;
  node.output(1)->fact = Fact();
  if (node.output(1)->uses().empty()) return node.drop_output(1);
  wrap_output(node, 1, b, [&](Value* mask) { return b.cast(mask, node.input(0)->fact.dtype); });
}

/// Without the training input that comes with opset 12, the ratio has no effect.
void dropout_12(Node& node, Builder& /*b*/) { node.attributes.erase("ratio"); }

void clip_11(Node& node, Builder& b) {
  number_to_input(node, b, "min", 1);
  number_to_input(node, b, "max", 2);
}

void pad_11(Node& node, Builder& b) {
  ints_to_input(node, b, "pads", 1);
  number_to_input(node, b, "value", 2);
}

void scatter_11(Node& node, Builder& /*b*/) { node.op_type = "ScatterElements"; }

/// All axes from `axis` on were normalised together, and now only one is.
void softmax_13(Node& node, Builder& b) {
  Value* x = node.input(0);
  const int64_t axis = node.attributes.integer("axis", 1);
  const auto is_alone = [&](const Dims& dims) {
    const auto rest = static_cast<ptrdiff_t>(resolve_axis(axis, dims.size()) + 1);
    return std::all_of(dims.begin() + rest, dims.end(), [](const Dim& dim) { return dim == 1; });
  };
  node.attributes.set("axis", axis);
  if (axis == -1 || (x->fact.shape && is_alone(*x->fact.shape))) return;
  Value* shape = b.add("Shape", {x});
  node.set_input(0, b.add("Flatten", {x}, {{"axis", axis}}));
  node.attributes.set("axis", int64_t{1});
  node.output()->fact = node.input(0)->fact.type();
  const Attributes keep_zeros = b.opset() >= 14 ? Attributes{{"allowzero", int64_t{1}}} : Attributes();
  wrap_output(node, 0, b, [&](Value* rows) { return b.add("Reshape", {rows, shape}, keep_zeros); });
}

void split_13(Node& node, Builder& b) { ints_to_input(node, b, "split", 1); }

void split_18(Node& node, Builder& /*b*/) {
  if (node.input(1) == nullptr) node.attributes.set("num_outputs", std::ssize(node.outputs()));
}

void roi_align_16(Node& node, Builder& /*b*/) {
  node.attributes.set("coordinate_transformation_mode", std::string("output_half_pixel"));
}

void dft_20(Node& node, Builder& b) {
  node.set_input(2, b.constant(Tensor::from_ints(DType::kI64, {}, Ints{node.attributes.integer("axis", 1)})));
  node.attributes.erase("axis");
}

void grid_sample_20(Node& node, Builder& /*b*/) {
  const std::string mode = node.attributes.text("mode", "bilinear");
  if (mode.starts_with("bi")) node.attributes.set("mode", mode.substr(2));
}

/// The scale and bias were for each group, and now are for each channel.
void group_norm_21(Node& node, Builder& b) {
  const int64_t groups = node.attributes.get<int64_t>("num_groups");
  Value* repeats = b.add("Div", {b.size_of_axis(node.input(0), 1), b.ints({groups})});
  Value* shape = b.concat({b.ints({groups}), repeats}, 0);
  for (const size_t i : {1, 2}) {
    node.set_input(i, b.reshape(b.add("Expand", {b.unsqueeze(node.input(i), {1}), shape}), {-1}));
  }
}

struct Step {
  int opset;
  std::string_view op_type;
  void (*apply)(Node&, Builder&);
  /// The step reads this many inputs without checking that they are there.
  size_t inputs = 1;
};

/// The steps start from this opset.
constexpr int kFirstOpset = 7;

/// In order of opset. Every other change to an operator only adds to what it takes.
constexpr Step kSteps[] = {
    {9, "BatchNormalization", batch_norm_9},
    {9, "Scan", scan_9, 0},
    {9, "Upsample", upsample_9},
    {10, "Dropout", dropout_10},
    {10, "Slice", slice_10},
    {10, "TopK", top_k_10},
    {10, "Upsample", upsample_10},
    {11, "Clip", clip_11},
    {11, "Pad", pad_11},
    {11, "Resize", resize_11, 2},
    {11, "Scatter", scatter_11},
    {12, "Dropout", dropout_12},
    {13, "Hardmax", softmax_13},
    {13, "LogSoftmax", softmax_13},
    {13, "ReduceSum", axes_to_input},
    {13, "Resize", resize_13},
    {13, "Softmax", softmax_13},
    {13, "Split", split_13},
    {13, "Squeeze", axes_to_input},
    {13, "Unsqueeze", axes_to_input},
    {14, "BatchNormalization", batch_norm_14},
    {16, "RoiAlign", roi_align_16},
    {18, "ReduceL1", axes_to_input},
    {18, "ReduceL2", axes_to_input},
    {18, "ReduceLogSum", axes_to_input},
    {18, "ReduceLogSumExp", axes_to_input},
    {18, "ReduceMax", axes_to_input},
    {18, "ReduceMean", axes_to_input},
    {18, "ReduceMin", axes_to_input},
    {18, "ReduceProd", axes_to_input},
    {18, "ReduceSumSquare", axes_to_input},
    {18, "Split", split_18},
    {20, "DFT", dft_20},
    {20, "GridSample", grid_sample_20},
    {21, "GroupNormalization", group_norm_21, 3},
};

/// The first IR version that allows `opset`.
int64_t ir_version_for(int opset) {
  constexpr int kFirstOpsets[] = {1, 9, 10, 11, 12, 15, 19, 21, 23, 24, 25, 28};  // Of IR 3, 4, 5...
  return 2 + (std::ranges::upper_bound(kFirstOpsets, opset) - std::begin(kFirstOpsets));
}

void apply(const Step& step, Node& node, int target) {
  for (const Attribute& attribute : node.attributes) {
    if (std::holds_alternative<AttributeReference>(attribute.value)) throw Unknown{};
  }
  try {
    for (size_t i = 0; i < step.inputs; ++i) {
      if (node.input(i) == nullptr) fail("input {} is required", i);
    }
    if (node.output() == nullptr) return;
    Builder builder(node.graph(), &node, target);
    step.apply(node, builder);
  } catch (const Error& error) {
    fail("{} cannot move to opset {}: {}", describe(node), step.opset, error.what());
  }
}

void raise_nodes(Model& model, int target) {
  infer(*model.graph);
  std::vector<Node*> nodes;
  for_each_node(model, [&](Node& node) {
    if (node.domain.empty() && node.version != target) nodes.push_back(&node);
  });
  for (Node* node : nodes) {
    if (node->version < kFirstOpset || node->version > target) {
      fail("{} has opset {}, but only opsets from {} on can be raised to {}", describe(*node), node->version,
           kFirstOpset, target);
    }
    for (const Step& step : kSteps) {
      if (node->op_type == step.op_type && node->version < step.opset && step.opset <= target)
        apply(step, *node, target);
    }
    node->version = target;
  }
  for_each_node(model, [](Node& node) { node.op = nullptr; });
}

}  // namespace

void import_opset(Model& model, int target) {
  const auto import = [&](std::vector<OpsetImport>& opsets) {
    for (OpsetImport& opset : opsets) {
      if (opset.domain.empty()) opset.version = target;
    }
  };
  const bool is_lower = target < model.opset();
  import(model.opsets);
  for (Function& function : model.functions) import(function.opsets);
  // A tool that is too old for an opset is also too old for the IR version that came with it.
  if (is_lower == (ir_version_for(target) < model.ir_version)) model.ir_version = ir_version_for(target);
}

void raise_opset(Model& model, int target) {
  if (target > kNewestOpset) fail("Strop knows opsets up to {}, not {}", kNewestOpset, target);
  Model raised = model.clone();
  try {
    try {
      raise_nodes(raised, target);
    } catch (const Unknown&) {  // A node in a function can be spelled only once its caller is known.
      raised = model.clone();
      inline_functions(raised, Consumer::kEngine);
      raise_nodes(raised, target);
    }
  } catch (const Unknown&) {
    fail("a node cannot move to opset {}, since the type of its input is not known", target);
  }
  import_opset(raised, target);
  raised.graph->collect();
  infer(*raised.graph);
  model = std::move(raised);
}

}  // namespace strop
