// Work that can be done before the run, or that has been done already.

#include <algorithm>

#include "ops/evaluate.h"
#include "ops/movement.h"
#include "rewrite/queries.h"
#include "rewrite/rules/rules.h"
#include "rewrite/scope.h"
#include "rewrite/sizes.h"

namespace strop {
namespace {

bool is_plain_tensor(const Fact& fact) { return fact.dtype != DType::kUndefined && !is_container(fact.dtype); }

/// A loop is never run here, since nothing bounds its time.
bool has_constant_result(const Node& node) {
  const auto is_settled = [](const Value* input) { return input == nullptr || input->is_constant(); };
  return node.op && std::ranges::all_of(node.inputs(), is_settled) && !node.op->random && node.subgraphs().empty();
}

/// An initializer cannot hold a sequence or an optional.
bool yields_tensors(const Node& node) {
  return !node.is("Optional") && std::ranges::all_of(node.outputs(), [](const Value* output) {
    return !is_read(output) || is_plain_tensor(output->fact);
  });
}

/// A kernel would first copy a mapped weight to align it, which moving elements does not need.
std::vector<Tensor> compute(const Node& node) {
  if (node.outputs().size() != 1 || !node.output()->fact.has_static_shape()) return evaluate_constant(node);
  const Fact& result = node.output()->fact;
  if (result.is_constant()) return {result.value};
  if (node.as<Reshaping>() != nullptr) return {node.input(0)->fact.value.reshaped(to_shape(result.dims()))};
  if (node.is("Transpose") && is_numeric(result.dtype))
    return {node.input(0)->fact.value.transposed(permutation_of(node))};
  return evaluate_constant(node);
}

/// The engine has kernels for codes, and the rules that lead to those need to see them first.
bool holds_coded_weights(const Node& node) {
  return node.op_type == "DequantizeLinear" && node.input(0) != nullptr && node.input(0)->is_constant() &&
         node.input(0)->fact.rank() > 1;
}

void fold(const Match& m, Patch& p) {
  const Node& node = m.root();
  if (!has_constant_result(node)) return;
  const auto fits = [&](const std::function<size_t(const Value&)>& bytes_of) {
    size_t bytes = 0;
    for (const Value* output : node.outputs()) bytes += is_read(output) ? bytes_of(*output) : 0;
    if (node.is("Constant") || p.can_afford(bytes, node.inputs())) return true;
    p.refuse("the result is past the growth budget");
    return false;
  };
  if (p.is_for_file() && node.op_type == "DequantizeLinear") {
    p.refuse("quantised weights stay quantised");
    return;
  }
  const auto expected = [](const Value& output) {
    return output.fact.has_static_shape() ? stored_bytes(output.fact.dtype, output.fact.size().value()) : 0;
  };
  if (!yields_tensors(node) || !fits(expected)) return;

  const std::vector<Tensor> results = compute(node);
  if (!fits([&](const Value& out) { return stored_bytes(out.fact.dtype, results[out.index()].size()); })) return;
  for (Value* output : node.outputs()) {
    if (is_read(output)) p.replace(output, results[output->index()] ? p.constant(results[output->index()]) : nullptr);
  }
}

Rule fold_constants() {
  return Rule("fold-constants", Level::kBasic, "Computes nodes whose inputs are constants, within the growth budget")
      .rewrite([](const Match& m, Patch& p) {
        if (p.is_for_file() || !holds_coded_weights(m.root())) fold(m, p);
      });
}

Rule fold_coded_weights() {
  return Rule("fold-coded-weights", Level::kBasic, "Dequantises the weights that no kernel takes as codes")
      .only_for(Consumer::kEngine)
      .in_stage(Stage::kFormulas)
      .rewrite([](const Match& m, Patch& p) {
        if (holds_coded_weights(m.root())) fold(m, p);
      });
}

Rule fold_shapes() {
  return Rule("fold-shapes", Level::kBasic, "Turns shape arithmetic whose result is known into a constant")
      .rewrite([](const Match& m, Patch& p) {
        for (Value* output : m.root().outputs()) {
          if (!is_read(output) || !output->fact.symbolic) continue;
          if (Tensor known = output->fact.known_value()) p.replace(output, p.constant(std::move(known)));
        }
      });
}

/// A language model's last product is often with its embedding table, transposed. Gemm reads that where it lies.
Rule share_transposed_weights() {
  Const weights;
  return Rule("share-transposed-weights", Level::kBasic, "Multiplies by shared weights without a transposed copy")
      .match(op("Transpose", {weights}).knowing({"perm"}))
      .only_for(Consumer::kEngine)
      .rewrite([=](const Match& m, Patch& p) {
        Value* transposed = m.root().output();
        Node* product = sole_reader(transposed);
        if (m[weights]->uses().size() == 1 || product == nullptr || !product->is("MatMul") ||
            !is_read(product->output()) || product->input(0) == transposed || permutation_of(m.root()) != Ints{1, 0} ||
            !is_float(m.fact(weights).dtype)) {
          return;
        }
        Value* x = product->input(0);
        if (x->is_constant() || x->fact.rank() < 2 || m.fact(weights).size() == 0) return;
        Value* rows = p.reshape(x, {-1, m.fact(weights).dim(1).value()});
        Value* flat = p.add("Gemm", {rows, m[weights]}, {{"transB", int64_t{1}}});
        Value* target = build_sizes(p, product->output()->fact.dims(), x);
        if (target == nullptr) return;
        p.replace(product->output(), p.add("Reshape", {flat, target}, {{"allowzero", int64_t{1}}}));
        for (Node* node : p.nodes()) p.put_before(*node, *product);
      });
}

Rule transpose_quantized_weights() {
  Const weights, scale;
  Optional zero_point(Pattern::Kind::kConstant);
  const Pattern dequantized = op("DequantizeLinear", {weights, scale, zero_point}).knowing({"axis"});
  return Rule("transpose-quantized-weights", Level::kExtended,
              "Transposes quantised weights before they are dequantised")
      .in_stage(Stage::kClean)
      .match(op("Transpose", {dequantized}).knowing({"perm"}))
      .replace([=](const Match& m, Patch& p) -> Value* {
        if (!p.can_afford(stored_bytes(m[weights]), m.node(dequantized).inputs().first(1))) return nullptr;
        const Ints permutation = permutation_of(m.root());
        Attributes changes;
        if (m.fact(scale).size() != 1) {
          const size_t axis = resolve_axis(m.node(dequantized).attributes.integer("axis", 1), permutation.size());
          changes.set("axis", inverse_permutation(permutation)[axis]);
        }
        Value* moved = p.constant_like(m[weights], m.fact(weights).value.transposed(permutation));
        return p.copy(m.node(dequantized), 0, moved, changes).output();
      });
}

Rule merge_constants() {
  return Rule("merge-constants", Level::kBasic, "Keeps one copy of constants that have the same bits")
      .rewrite([](const Match& m, Patch& p) {
        std::vector<const Value*> merged;
        for (Value* input : m.root().inputs()) {
          if (input == nullptr || !input->is_constant() || input->producer() != nullptr) continue;
          Value* first = p.scope().first_equal(input);
          if (first == input || std::ranges::count(merged, input) != 0) continue;
          merged.push_back(input);
          p.replace(input, first);
        }
      });
}

Rule merge_twins() {
  return Rule("merge-twins", Level::kBasic, "Keeps one of two nodes that compute the same from the same inputs")
      .rewrite([](const Match& m, Patch& p) {
        const Node* twin = p.scope().twin_of(m.root());
        if (twin == nullptr) return;
        for (size_t i = 0; i < twin->outputs().size(); ++i) p.replace(m.root().output(i), twin->output(i));
      });
}

}  // namespace

void add_folding(Rules& rules) {
  rules.insert(rules.end(), {fold_shapes(), share_transposed_weights(), fold_constants(), fold_coded_weights(),
                             transpose_quantized_weights(), merge_constants(), merge_twins()});
}

}  // namespace strop
