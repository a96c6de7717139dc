// Parallel branches that are one operator and a Split. The engine has no use for these: its slices are views.

#include <algorithm>

#include "ops/movement.h"
#include "rewrite/queries.h"
#include "rewrite/rules/rules.h"
#include "rewrite/scope.h"
#include "rewrite/selection.h"
#include "rewrite/sizes.h"
#include "rewrite/weights.h"

namespace strop {
namespace {

constexpr size_t kMostBranches = 256;

Rule branch_rule(std::string_view name, std::string_view description) {
  return Rule(name, Level::kExtended, description)
      .only_for(Consumer::kFile)
      .in_stage(Stage::kFinish)
      .only_if_it_saves(1);
}

/// The nodes of these types in the patch's graph whose first input is `x`, in the graph's order.
std::vector<Node*> branches_of(const Patch& p, const Value* x, std::initializer_list<std::string_view> types) {
  std::vector<Node*> nodes;
  if (x->uses().size() > kMostBranches) return nodes;
  for (const auto& [node, index] : x->uses()) {
    if (index == 0 && node->op && is_one_of(*node, types) && &node->graph() == &p.graph()) nodes.push_back(node);
  }
  std::ranges::stable_sort(nodes, {}, [&](const Node* node) { return p.scope().position(*node); });
  return nodes;
}

/// Moves all of the patch's nodes to before the first of two or more branches.
void put_before_branches(Patch& p, std::span<Node* const> branches) {
  if (p.scope().position(*branches[0]) == p.scope().position(*branches[1])) {
    fail("the branches come from one patch, so their order is known only in the next sweep");
  }
  for (Node* node : p.nodes()) p.put_before(*node, *branches[0]);
}

/// Each position of `axis` as a tensor without that axis. The axis is merged with the next one in memory, so that a
/// Split's parts need no Squeeze.
std::vector<Value*> unstack(Patch& p, Value* x, int64_t axis) {
  Ints order = identity_permutation(x->fact.rank());
  if (Node* transpose = x->producer(); transpose != nullptr && transpose->is("Transpose")) {
    p.rely_on(*transpose);
    order = permutation_of(*transpose);
    x = transpose->input(0);
  }
  const int64_t source = order[axis];
  Dims dims = x->fact.dims();
  if (source + 1 == std::ssize(dims)) fail("no axis follows the one that is dropped");
  const Ints sizes(dims[source].value(), dims[source + 1].value());
  dims[source + 1] = dims[source + 1] * dims[source];
  dims.erase(dims.begin() + source);
  order.erase(order.begin() + axis);
  for (int64_t& other : order) other -= other > source ? 1 : 0;

  x = reshape_in_one_node(p, x, dims);
  if (x == nullptr) fail("the axes cannot be merged by a constant target");
  if (!std::ranges::is_sorted(order)) x = p.transpose(x, order);
  return p.split(x, inverse_permutation(order)[source], sizes);
}

Rule selections_to_split() {
  Var x;
  return branch_rule("selections-to-split", "Turns Slices or Gathers that cover an axis between them into a Split")
      .match(whole({"Slice", "Gather"}, {x}))
      .rewrite([=](const Match& m, Patch& p) {
        const std::optional<Selection> first = selection_of(m.root().output());
        if (!first || first->start != 0 || m.fact(x).symbolic) return;
        std::vector<Node*> branches = branches_of(p, m[x], {"Slice", "Gather"});
        std::vector<Node*> chain;
        Ints sizes;
        for (int64_t next = 0; next < m.fact(x).dim(first->axis).value(); next += sizes.back()) {
          const auto found = std::ranges::find_if(branches, [&](const Node* node) {
            const std::optional<Selection> piece = selection_of(node->output());
            return piece && piece->axis == first->axis && piece->start == next && piece->count > 0 &&
                   piece->step == 1 && piece->drops_axis == first->drops_axis;
          });
          if (found == branches.end()) return;
          chain.push_back(*found);
          sizes.push_back(selection_of((*found)->output())->count);
        }
        if (chain.size() < 2) return;
        const std::vector<Value*> parts =
            first->drops_axis ? unstack(p, m[x], first->axis) : p.split(m[x], first->axis, sizes);
        std::erase_if(branches, [&](Node* node) { return std::ranges::count(chain, node) == 0; });
        put_before_branches(p, branches);
        for (size_t i = 0; i < parts.size(); ++i) p.replace(chain[i]->output(), parts[i]);
      });
}

/// The one reader of each of a Split's outputs, if all are of these types. Otherwise none.
std::vector<Node*> readers_of_parts(const Node& split, std::span<const std::string_view> types) {
  std::vector<Node*> readers;
  for (const Value* part : split.outputs()) {
    Node* reader = readers.emplace_back(sole_reader(part));
    if (reader == nullptr || !reader->op || !is_one_of(*reader, types) || reader->input(0) != part) return {};
  }
  return readers;
}

int64_t axis_of(const Node& split) {
  return static_cast<int64_t>(resolve_axis(split.as<Split>()->axis, split.input(0)->fact.rank()));
}

Rule remove_squeezes_after_split() {
  Var x;
  return branch_rule("remove-squeezes-after-split", "Splits a merged axis, so that the parts need no Squeeze")
      .match(whole("Split", {x}))
      .rewrite([=](const Match& m, Patch& p) {
        const std::vector<Node*> readers = readers_of_parts(m.root(), kReshapingTypes);
        const int64_t axis = axis_of(m.root());
        Dims dims = m.fact(x).dims();
        if (readers.empty() || dims[axis] != std::ssize(readers)) return;
        dims.erase(dims.begin() + axis);
        for (const Node* reader : readers) {
          if (reader->input(0)->fact.dim(axis) != 1 || reader->output()->fact.dims() != dims) return;
        }
        const std::vector<Value*> parts = unstack(p, m[x], axis);
        for (size_t i = 0; i < parts.size(); ++i) p.replace(readers[i]->output(), parts[i]);
      });
}

/// Each part keeps the axes before the Split's, and is some number of blocks of one shape after them. Since the parts
/// follow each other in memory, so do the blocks.
Rule reshape_before_split() {
  Var x;
  return branch_rule("reshape-before-split", "Reshapes once before a Split, in place of once for each part")
      .match(whole("Split", {x}))
      .rewrite([=](const Match& m, Patch& p) {
        const std::vector<Node*> readers = readers_of_parts(m.root(), kReshapingTypes);
        if (readers.empty()) return;
        const int64_t axis = axis_of(m.root());
        Dims dims = readers.front()->output()->fact.dims();
        if (std::ssize(dims) <= axis || !std::equal(dims.begin(), dims.begin() + axis, m.fact(x).dims().begin()))
          return;
        Ints sizes;
        Dim total = 0;
        for (const Node* reader : readers) {
          const Dims& part = reader->output()->fact.dims();
          if (part.size() != dims.size()) return;
          dims[axis] = part[axis];
          if (part != dims) return;
          total = total + sizes.emplace_back(part[axis].value());
        }
        dims[axis] = total;
        Value* reshaped = reshape_to(p, m[x], dims, nonzero_sizes(*readers.front()));
        if (reshaped == nullptr) return;
        const std::vector<Value*> parts = p.split(reshaped, axis, sizes);
        for (size_t i = 0; i < parts.size(); ++i) p.replace(readers[i]->output(), parts[i]);
      });
}

/// A part that is transposed in another way keeps a Transpose, but only of its last two axes, which ONNX Runtime merges
/// into a MatMul.
Rule transpose_before_split() {
  Var x;
  return branch_rule("transpose-before-split", "Transposes once before a Split, in place of once for each part")
      .match(whole("Split", {x}))
      .rewrite([=](const Match& m, Patch& p) {
        constexpr std::string_view kTranspose[] = {"Transpose"};
        const std::vector<Node*> readers = readers_of_parts(m.root(), kTranspose);
        if (readers.empty()) return;
        std::vector<Ints> permutations;
        for (const Node* reader : readers) permutations.push_back(permutation_of(*reader));
        const Ints common = *std::ranges::max_element(
            permutations, {}, [&](const Ints& permutation) { return std::ranges::count(permutations, permutation); });
        const Ints back = inverse_permutation(common);
        const Node& split = p.copy(m.root(), 0, p.transpose(m[x], common), {{"axis", back[axis_of(m.root())]}});
        for (size_t i = 0; i < readers.size(); ++i) {
          const Ints rest = permuted(back, permutations[i]);
          if (permutations[i] != common && rest != matrix_transposition(rest.size())) {
            p.refuse("a part would be moved twice");
            return;
          }
          p.replace(readers[i]->output(),
                    permutations[i] == common ? split.output(i) : p.transpose(split.output(i), rest));
        }
      });
}

/// A product with constant weights, and the Add of its bias if it has one.
struct Projection {
  Node* product;
  Value* bias = nullptr;
  Value* result;
};

std::optional<Projection> read_projection(Node& product) {
  const Value* weights = product.input(1);
  if (!weights->is_constant() || weights->fact.rank() != 2 || !is_float(weights->fact.dtype)) return std::nullopt;
  Projection projection{.product = &product, .result = product.output()};
  if (const Node* add = sole_reader(product.output()); add != nullptr && add->is("Add")) {
    Value* bias = add->input(add->input(0) == product.output() ? 1 : 0);
    if (bias->is_constant() && bias->fact.dims() == Dims{weights->fact.dim(1)})
      projection = {&product, bias, add->output()};
  }
  // A runtime would fuse that reader with the product or the bias, which a Split between them prevents.
  const auto is_fused = [](const Use& use) { return is_elementwise(*use.node); };
  if (!is_read(projection.result) || std::ranges::any_of(projection.result->uses(), is_fused)) return std::nullopt;
  return projection;
}

Rule merge_parallel_matmuls() {
  Var x;
  Const weights;
  return branch_rule("merge-parallel-matmuls", "Merges MatMuls of one input with constant weights, and their biases")
      .match(op("MatMul", {x, weights}))
      .rewrite([=](const Match& m, Patch& p) {
        std::vector<Projection> projections;
        std::vector<Node*> branches;
        for (Node* node : branches_of(p, m[x], {"MatMul"})) {
          const std::optional<Projection> projection = read_projection(*node);
          if (!projection || node->output()->fact.dtype != m.fact(weights).dtype ||
              node->input(1)->fact.dim(0) != m.fact(weights).dim(0)) {
            continue;
          }
          projections.push_back(*projection);
          branches.push_back(node);
        }
        const bool has_bias = std::ranges::any_of(projections, [](const Projection& one) { return one.bias; });
        if (branches.size() < (has_bias ? 2 : 3) || branches.front() != &m.root()) return;

        std::vector<Value*> sources;
        std::vector<Tensor> matrices;
        std::vector<Tensor> biases;
        Ints sizes;
        size_t bytes = 0;
        for (const Projection& one : projections) {
          const Tensor& matrix = matrices.emplace_back(sources.emplace_back(one.product->input(1))->fact.value);
          sizes.push_back(matrix.dim(1));
          biases.push_back(one.bias != nullptr ? one.bias->fact.value : Tensor::zeros(matrix.dtype(), {matrix.dim(1)}));
          bytes += stored_bytes(sources.back());
        }
        if (!p.can_afford(bytes, sources)) {
          p.refuse("the weights are shared, and a copy is too large");
          return;
        }
        Value* all = p.add("MatMul", {m[x], p.constant_like(m[weights], join(matrices, 1))});
        if (has_bias) all = p.add("Add", {all, p.constant_like(projections.front().bias, join(biases, 0))});
        const std::vector<Value*> parts = p.split(all, static_cast<int64_t>(all->fact.rank()) - 1, sizes);
        put_before_branches(p, branches);
        for (size_t i = 0; i < parts.size(); ++i) p.replace(projections[i].result, parts[i]);
      });
}

}  // namespace

void add_splitting(Rules& rules) {
  rules.insert(rules.end(), {selections_to_split(), remove_squeezes_after_split(), reshape_before_split(),
                             transpose_before_split(), merge_parallel_matmuls()});
}

}  // namespace strop
