// Shape arithmetic that is not constant, rebuilt from what it is known to compute.

#include "rewrite/queries.h"
#include "rewrite/rules/rules.h"
#include "rewrite/scope.h"
#include "rewrite/sizes.h"

namespace strop {
namespace {

bool is_symbolic(const Value* value) {
  return is_read(value) && value->fact.symbolic && value->fact.shape && !all_constant(*value->fact.symbolic);
}

Rule reuse_sizes() {
  return Rule("reuse-sizes", Level::kBasic, "Replaces shape arithmetic with an earlier value that is provably equal")
      .rewrite([](const Match& m, Patch& p) {
        for (Value* output : m.root().outputs()) {
          Value* earlier = is_symbolic(output) ? p.scope().find_sizes(output->fact) : nullptr;
          if (earlier != nullptr) p.replace(output, earlier);
        }
      });
}

Rule settle_reshape_target() {
  Var x, target;
  return Rule("settle-reshape-target", Level::kBasic, "Gives a Reshape a constant target, with 0 and -1 where sound")
      .match(op("Reshape", {x, target}).knowing({"allowzero"}))
      .replace([=](const Match& m, Patch& p) -> Value* {
        if (m[target]->is_constant()) return nullptr;
        return reshape_in_one_node(p, m[x], m.root().output()->fact.dims(), nonzero_sizes(m.root()));
      });
}

/// Expand keeps a size where its target has 1, so only the sizes that change need to be computed.
Rule settle_expand_target() {
  Var x, target;
  return Rule("settle-expand-target", Level::kBasic, "Gives an Expand a constant target where only known sizes change")
      .match(op("Expand", {x, target}))
      .replace([=](const Match& m, Patch& p) -> Value* {
        if (m[target]->is_constant()) return nullptr;
        Dims dims = m.root().output()->fact.dims();
        for (size_t i = 1; i <= m.fact(x).rank(); ++i) {
          if (dims[dims.size() - i] == m.fact(x).dims()[m.fact(x).rank() - i]) dims[dims.size() - i] = 1;
        }
        return all_constant(dims) ? p.copy(m.root(), 1, p.ints(to_shape(dims))).output() : nullptr;
      });
}

Rule rebuild_sizes() {
  return Rule("rebuild-sizes", Level::kExtended, "Computes sizes in fewer nodes")
      .only_for(Consumer::kFile)
      .only_if_it_saves(1)
      .replace([](const Match& m, Patch& p) -> Value* {
        const Value* sizes = m.root().output();
        if (!is_symbolic(sizes) || sizes->fact.dtype != DType::kI64 || m.root().is("Identity")) return nullptr;
        if (sizes->fact.rank() > 0) return sizes->fact.rank() == 1 ? build_sizes(p, *sizes->fact.symbolic) : nullptr;
        for (const auto& [vector, index] : p.scope().elements_equal_to(sizes->fact.symbolic->front())) {
          if (vector->fact.rank() == 1)
            return p.add("Gather", {vector, p.scalar_like(vector, static_cast<double>(index))});
        }
        return nullptr;
      });
}

}  // namespace

void add_shapes(Rules& rules) {
  rules.insert(rules.end(), {reuse_sizes(), settle_reshape_target(), settle_expand_target(), rebuild_sizes()});
}

}  // namespace strop
