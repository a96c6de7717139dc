#include "targets/formulas/formula.h"

#include "ops/composite.h"
#include "ops/evaluate.h"
#include "rewrite/queries.h"

namespace strop {
namespace {

constexpr size_t kMaxFoldedBytes = size_t{256} << 20;

std::vector<Value*> fold(Builder& b, const Node& node) {
  if (node.op->random) fail("it is random");
  for (const Value* input : node.inputs()) {
    if (input != nullptr && !input->is_constant()) throw Unknown{};
  }
  for (const Value* output : node.outputs()) {
    if (output != nullptr && stored_bytes(output->fact.dtype, output->fact.size().value()) > kMaxFoldedBytes) {
      fail("the result is too large");
    }
  }
  std::vector<Value*> outputs;
  for (const Tensor& tensor : evaluate_constant(node)) outputs.push_back(tensor ? b.constant(tensor) : nullptr);
  return outputs;
}

std::vector<Value*> expand(Builder& b, const Node& node) {
  const auto* composite = node.as<Composite>();
  if (composite == nullptr) throw Unknown{};
  return composite->expand(b, Arguments(node.inputs()));
}

Formulas make_formulas() {
  Formulas formulas = {
      {"lower-constants", "Computes a node whose inputs are constants, past the growth budget", {}, fold},
      {"lower-einsum", "Turns Einsum into MatMul, Transpose and ReduceSum", {"Einsum"}, expand},
      {"lower-attention",
       "Turns attention into MatMul and Softmax",
       {"Attention", "MultiHeadAttention", "GroupQueryAttention"},
       expand},
  };
  add_layout_formulas(formulas);
  add_elementwise_formulas(formulas);
  add_layer_formulas(formulas);
  add_grid_sample_formulas(formulas);
  formulas.push_back({"lower-composite", "Spells out any other fused or quantised operator", {}, expand});
  return formulas;
}

}  // namespace

const Formulas& all_formulas() {
  static const Formulas formulas = make_formulas();
  return formulas;
}

Expr Expr::op(std::string_view type, Attributes attributes) const {
  return with(b->add(type, {value}, std::move(attributes)));
}

Expr Expr::reduce(std::string_view type, const Ints& axes, bool keep_dims) const {
  return axes.empty() ? *this : with(b->reduce(type, value, axes, keep_dims));
}

Formula::Build of_first_input(Expr (*compute)(Expr, const Node&)) {
  return [compute](Builder& b, const Node& node) -> std::vector<Value*> {
    if (node.input(0) == nullptr || node.output() == nullptr) throw Unknown{};
    return {compute({&b, node.input(0)}, node).as(node.output()->fact.dtype).value};
  };
}

Expr widened(Expr x) {
  if (!is_float(x.fact().dtype)) fail("it is not a float");
  return x.fact().dtype == DType::kF64 ? x : x.as(DType::kF32);
}

}  // namespace strop
