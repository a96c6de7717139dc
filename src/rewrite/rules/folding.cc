// Work that can be done before the run, or that has been done already.

#include <algorithm>

#include "ops/evaluate.h"
#include "rewrite/queries.h"
#include "rewrite/rules/rules.h"
#include "rewrite/scope.h"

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

  const bool is_known = node.outputs().size() == 1 && node.output()->is_constant();
  const std::vector<Tensor> results = is_known ? std::vector{node.output()->fact.value} : evaluate_constant(node);
  if (!fits([&](const Value& out) { return stored_bytes(out.fact.dtype, results[out.index()].size()); })) return;
  for (Value* output : node.outputs()) {
    if (is_read(output)) p.replace(output, results[output->index()] ? p.constant(results[output->index()]) : nullptr);
  }
}

Rule fold_constants() {
  return Rule("fold-constants", Level::kBasic, "Computes nodes whose inputs are constants, within the growth budget")
      .rewrite(fold);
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

Rule inline_branch() {
  return Rule("inline-branches", Level::kBasic, "Replaces an If whose condition is known with the branch that it takes")
      .match(whole("If"))
      .rewrite([](const Match& m, Patch& p) {
        const Node& node = m.root();
        const std::optional<double> condition = scalar_of(node.input(0));
        if (!condition) return;
        const Graph& branch = node.attributes.graph(*condition != 0 ? "then_branch" : "else_branch");
        if (!branch.inputs().empty() || branch.outputs().size() != node.outputs().size()) return;
        const std::vector<Value*> results = p.inline_graph(branch);
        for (size_t i = 0; i < results.size(); ++i) p.replace(node.output(i), results[i]);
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
        // A file needs a node for each further name of an output, so these would only be written again.
        const Node* twin = m.root().is("Identity") ? nullptr : p.scope().twin_of(m.root());
        if (twin == nullptr) return;
        for (size_t i = 0; i < twin->outputs().size(); ++i) p.replace(m.root().output(i), twin->output(i));
      });
}

}  // namespace

void add_folding(Rules& rules) {
  rules.insert(rules.end(), {fold_shapes(), fold_constants(), inline_branch(), merge_constants(), merge_twins()});
}

}  // namespace strop
