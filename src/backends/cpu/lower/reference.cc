#include <cstring>

#include "backends/cpu/lower/lowerings.h"
#include "ops/infer.h"

namespace strop::cpu {
namespace {

/// A constant, a dense view, or neither where the operand is left out.
struct Operand {
  Tensor in(const Frame& frame) const {
    return view ? Tensor::borrow(view->dtype, view->shape, frame.at<std::byte>(view->address()), nullptr) : constant;
  }

  Tensor constant;
  std::optional<View> view;
};

void run(const Node& node, const std::vector<Operand>& inputs, const std::vector<Operand>& outputs,
         const Frame& frame) {
  std::vector<Tensor> in(inputs.size());
  std::vector<const Tensor*> present(inputs.size());
  for (size_t i = 0; i < in.size(); ++i) {
    if ((in[i] = inputs[i].in(frame))) present[i] = &in[i];
  }
  std::vector<Tensor> out(outputs.size());
  for (size_t i = 0; i < out.size(); ++i) out[i] = outputs[i].in(frame);
  naming_faults(node, [&] { node.op->reference({present, out}); });
  for (size_t i = 0; i < out.size(); ++i) {
    if (!outputs[i].view) continue;
    const View& view = *outputs[i].view;
    if (out[i].dtype() != view.dtype || out[i].shape() != view.shape)
      fail("{}: output {} is not as inferred", describe(node), i);
    auto* place = frame.at<std::byte>(view.address());
    if (out[i].bytes() != place) std::memcpy(place, out[i].bytes(), out[i].byte_size());
  }
}

}  // namespace

void lower_to_reference(Planner& planner) {
  const Node& node = planner.node();
  std::vector<uint32_t> buffers;
  std::vector<Operand> inputs(node.inputs().size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Value* input = node.input(i);
    if (input == nullptr) continue;
    if (planner.fact(input).is_constant()) {
      inputs[i].constant = planner.fact(input).value.aligned();
    } else {
      buffers.push_back(inputs[i].view.emplace(planner.exact(input)).buffer);
    }
  }
  // A kernel may fill outputs that the node leaves out, so they get memory too.
  const std::vector<Fact> facts = infer_outputs(node, planner.facts());
  std::vector<Operand> outputs(facts.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!facts[i].has_static_shape() || size_of(facts[i].dtype) == 0) continue;
    const View& view = outputs[i].view.emplace(
        planner.allocate(facts[i].dtype, to_shape(facts[i].dims()), row_major(facts[i].rank())));
    buffers.push_back(view.buffer);
    planner.define(node.output(i), view);
  }
  planner.emit(planner.info("reference"), buffers,
               [=, &node](const Frame& frame) { run(node, inputs, outputs, frame); });
}

}  // namespace strop::cpu
