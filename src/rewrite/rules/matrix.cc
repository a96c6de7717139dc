// Gemm, and the nodes round it that it can take in or do without.

#include "ops/matrix.h"

#include <algorithm>

#include "rewrite/queries.h"
#include "rewrite/rules/rules.h"
#include "rewrite/sizes.h"

namespace strop {
namespace {

/// Runtimes have Gemm for fewer types than MatMul, and not all of them add the bias to a product of nothing.
bool suits_gemm(const Fact& a, const Fact& b) {
  return a.rank() == 2 && b.rank() == 2 && (a.dtype == DType::kF32 || a.dtype == DType::kF16) &&
         std::max(a.dim(1).lower_bound(), b.dim(0).lower_bound()) > 0;
}

Rule fuse_gemm() {
  Var a, b, bias;
  const Pattern product = op("MatMul", {a, b});
  return Rule("fuse-gemm", Level::kExtended, "Turns a MatMul of matrices and an Add into Gemm")
      .match(op("Add", {product, bias}))
      .only_for(Consumer::kFile)
      .in_stage(Stage::kFinish)
      .require("both operands are float matrices", [=](const Match& m) { return suits_gemm(m.fact(a), m.fact(b)); })
      .require("the bias does not widen the product",
               [=](const Match& m) { return m[bias] != m[product] && never_widens(m[bias], m[product]); })
      .replace([=](const Match& m, Patch& p) {
        return p.add("Gemm", {m[a], m[b], m[bias]});
      });
}

Rule fold_transpose_into_gemm() {
  Var a, b;
  Optional bias;
  return Rule("fold-transpose-into-gemm", Level::kExtended, "Lets Gemm transpose its operands itself")
      .match(op({"Gemm", "MatMul"}, {a, b, bias}).any_attributes())
      .only_for(Consumer::kFile)
      .in_stage(Stage::kFinish)
      .replace([=](const Match& m, Patch& p) -> Value* {
        constexpr int kOpsetWithOptionalBias = 11;
        const Node& node = m.root();
        for (size_t side = 0; side < 2; ++side) {
          const Node* transpose = private_producer(node.input(side));
          if (transpose == nullptr || !transpose->is("Transpose") || permutation_of(*transpose) != Ints{1, 0}) continue;
          if (node.is("MatMul") && (p.opset() < kOpsetWithOptionalBias || !suits_gemm(m.fact(a), m.fact(b)))) break;
          const char* flag = side == 0 ? "transA" : "transB";
          Attributes attributes = node.attributes;
          attributes.set(flag, int64_t{!node.attributes.flag(flag)});
          Value* x = transpose->input(0);
          return p.add("Gemm", {side == 0 ? x : m[a], side == 1 ? x : m[b], m[bias]}, std::move(attributes));
        }
        return nullptr;
      });
}

/// Exporters flatten the rows for a Gemm and restore them afterwards, which MatMul does not need.
Rule unflatten_gemm() {
  Var x;
  Const weights;
  Optional bias(Pattern::Kind::kConstant);
  const Pattern rows = whole(kReshapingTypes, {x}).shared();
  const Pattern product = op({"Gemm", "MatMul"}, {rows, weights, bias}).any_attributes();
  return Rule("unflatten-gemm", Level::kExtended, "Turns a Gemm between two reshapes into a MatMul and an Add")
      .match(whole(kReshapingTypes, {product}))
      .only_for(Consumer::kFile)
      .only_if_it_saves(0)
      .require("the operands are matrices, and the bias is one row",
               [=](const Match& m) {
                 return m.fact(rows).rank() == 2 && m.fact(weights).rank() == 2 &&
                        (m[bias] == nullptr || m.fact(bias).rank() < 2 || m.fact(bias).dim(0) == 1);
               })
      .replace([=](const Match& m, Patch& p) -> Value* {
        const Gemm* gemm = m.node(product).as<Gemm>();
        if (gemm != nullptr && (gemm->alpha != 1 || gemm->beta != 1 || gemm->transpose_a)) return nullptr;
        Dims dims = m.root().output()->fact.dims();
        if (dims.size() < 3 || dims.back() != m.fact(product).dim(1)) return nullptr;
        dims.back() = m.fact(rows).dim(1);
        if (m.fact(x).dims() != dims && m.root().input(1) != nullptr && m.root().input(1)->is_constant())
          return nullptr;
        Value* batched = reshape_in_one_node(p, m[x], dims);
        if (batched == nullptr) return nullptr;
        Value* matrix = m[weights];
        if (gemm != nullptr && gemm->transpose_b) {
          if (!p.can_afford(stored_bytes(matrix), {&matrix, 1})) return p.refuse("the weights are shared");
          matrix = p.constant_like(matrix, matrix->fact.value.transposed(Ints{1, 0}));
        }
        Value* result = p.add("MatMul", {batched, matrix});
        return m[bias] != nullptr ? p.add("Add", {result, m[bias]}) : result;
      });
}

}  // namespace

void add_matrix(Rules& rules) {
  rules.insert(rules.end(), {fuse_gemm(), fold_transpose_into_gemm(), unflatten_gemm()});
}

}  // namespace strop
