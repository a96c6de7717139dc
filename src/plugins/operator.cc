// A plug-in's operator, as one of Strop's.

#include "plugins/views.h"

namespace strop::plugins {
namespace {

Fact fact_of(const strop_tensor& view, size_t index) {
  if (view.dtype == STROP_UNDEFINED) fail("its plug-in gave no type for output {}", index);
  if (view.rank < 0 || view.rank > STROP_MAX_RANK) fail("its plug-in gave output {} the rank {}", index, view.rank);
  Fact fact(dtype_from_onnx(view.dtype), {});
  if (fact.dtype == DType::kString) fail("a plug-in cannot make strings");
  for (const int64_t size : std::span(view.shape, view.rank))
    fact.shape->push_back(size == STROP_UNKNOWN ? Dim::unknown() : Dim(size));
  return fact;
}

class PluginOperator : public Operator {
 public:
  PluginOperator(const strop_operator& table, const Node& node) : table_(table), info_(node) {
    for (const Attribute& attribute : node.attributes) {
      if (const auto* tensor = std::get_if<Tensor>(&attribute.value))
        info_.attributes.set(attribute.name, tensor->owned());
    }
    node_ = views_.bare_node(info_);
  }

  void infer(Facts in, std::span<Fact> out) const override {
    Views views;
    std::vector<strop_value> inputs(in.size(), {.id = STROP_UNKNOWN}), outputs(out.size());
    bool is_sized = true;
    for (size_t i = 0; i < in.size(); ++i) {
      if (!in.has(i)) continue;
      if (in[i].dtype == DType::kUndefined || !in[i].shape) throw Unknown();
      inputs[i] = {static_cast<int64_t>(i), views.tensor(in[i])};
      is_sized &= in[i].has_static_shape();
    }
    const strop_node node = wired(inputs, outputs);
    std::vector<strop_tensor> results(out.size());
    call({}, [&](strop_error* error) { return table_.infer(&node, results.data(), error); });
    for (size_t i = 0; i < out.size(); ++i) {
      out[i] = fact_of(results[i], i);
      if (is_sized && !out[i].has_static_shape()) fail("its plug-in left a size of output {} unknown", i);
    }
  }

  void reference(const Call& run) const override {
    std::vector<strop_value> inputs(run.in.size(), {.id = STROP_UNKNOWN}), outputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (run.in.has(i)) inputs[i] = {static_cast<int64_t>(i), view_of(run.in[i])};
    }
    for (const Tensor& output : run.out) outputs.push_back({0, view_of(output)});
    const strop_node node = wired(inputs, outputs);
    call({}, [&](strop_error* error) { return table_.compute(&node, error); });
  }

 private:
  strop_node wired(const std::vector<strop_value>& inputs, std::vector<strop_value>& outputs) const {
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i].id = static_cast<int64_t>(inputs.size() + i);
    strop_node node = node_;
    node.input_count = inputs.size();
    node.inputs = inputs.data();
    node.output_count = outputs.size();
    node.outputs = outputs.data();
    return node;
  }

  const strop_operator& table_;
  NodeInfo info_;
  Views views_;
  strop_node node_{};
};

}  // namespace

std::shared_ptr<const Operator> make_operator(const strop_operator& table, const Node& node) {
  return std::make_shared<PluginOperator>(table, node);
}

}  // namespace strop::plugins
