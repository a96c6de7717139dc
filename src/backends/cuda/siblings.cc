#include "backends/cuda/siblings.h"

#include <algorithm>
#include <map>

#include "backends/cuda/lower/lowerings.h"
#include "ops/builder.h"
#include "ops/matrix.h"
#include "rewrite/weights.h"

namespace strop::cuda {
namespace {

/// `x @ weights + bias`, as a Gemm, or as a MatMul and perhaps an Add.
struct Projection {
  Value* weights() const { return product->input(1); }
  int64_t columns() const { return weights()->fact.value.dim(is_transposed ? 0 : 1); }

  Node* product;
  /// The product, or the Add.
  Node* last;
  Value* bias = nullptr;
  bool is_transposed = false;
};

bool is_bias(const Value* value, int64_t columns) {
  return value->is_constant() && value->fact.value.shape() == Shape{columns};
}

std::optional<Projection> projection_at(Node& node) {
  const Gemm* gemm = node.as<Gemm>();
  if (gemm != nullptr ? gemm->transpose_a || gemm->alpha != 1 || gemm->beta != 1 : !node.as<MatMul>())
    return std::nullopt;
  const Tensor& weights = node.input(1)->fact.value;
  if (!weights || weights.rank() != 2 || weights.size() == 0 || !is_float(weights.dtype()) ||
      !node.input(0)->fact.shape || node.output() == nullptr)
    return std::nullopt;
  Projection found{&node, &node, node.input(2), gemm != nullptr && gemm->transpose_b};
  if (found.bias != nullptr && !is_bias(found.bias, found.columns())) return std::nullopt;
  if (found.bias == nullptr && node.output()->uses().size() == 1) {
    const auto [reader, index] = node.output()->uses()[0];
    if (reader->is("Add") && reader->version >= 7 && &reader->graph() == &node.graph() &&
        is_bias(reader->input(1 - index), found.columns())) {
      found.last = reader;
      found.bias = reader->input(1 - index);
    }
  }
  // Alone, the product's kernel would do such a reader's work too.
  const auto would_fuse = [](const Use& use) { return use.node->is_sink() || joins_chains(*use.node); };
  if (found.last->output() == nullptr || std::ranges::any_of(found.last->output()->uses(), would_fuse))
    return std::nullopt;
  return found;
}

class Merger {
 public:
  explicit Merger(Graph& graph) : graph_(graph) {}

  void merge(const std::vector<Projection>& siblings) {
    Node& first = *siblings[0].product;
    Builder builder(graph_, &first, first.version);
    Ints sizes;
    std::vector<Tensor> biases;
    for (const Projection& sibling : siblings) {
      sizes.push_back(sibling.columns());
      biases.push_back(sibling.bias != nullptr ? sibling.bias->fact.value
                                               : Tensor::zeros(first.input(1)->fact.dtype, {sizes.back()}));
    }
    Value* merged = builder.add("MatMul", {first.input(0), joined_weights(siblings)});
    if (std::ranges::any_of(siblings, [](const Projection& sibling) { return sibling.bias != nullptr; }))
      merged = builder.add("Add", {merged, builder.constant(join(biases, 0))});
    const std::vector<Value*> parts = builder.split(merged, static_cast<int64_t>(merged->fact.rank()) - 1, sizes);

    builder.nodes()[0]->name = first.name;
    for (size_t i = 0; i < siblings.size(); ++i) {
      Node& product = *siblings[i].product;
      Node& last = *siblings[i].last;
      for (Node* node : builder.nodes()) {
        node->add_origins(product.origins);
        node->add_origins(last.origins);
      }
      parts[i]->name = last.output()->name;
      last.output()->replace_uses_with(parts[i]);
      if (&last != &product) graph_.erase(last);
      graph_.erase(product);
    }
  }

 private:
  /// Layers that share their weights go on sharing them.
  Value* joined_weights(const std::vector<Projection>& siblings) {
    std::vector<std::pair<const Value*, bool>> key;
    for (const Projection& sibling : siblings) key.emplace_back(sibling.weights(), sibling.is_transposed);
    Value*& joined = joined_[key];
    if (joined != nullptr) return joined;
    std::vector<Tensor> parts;
    for (const auto& [weights, is_transposed] : key)
      parts.push_back(is_transposed ? weights->fact.value.transposed(Ints{1, 0}) : weights->fact.value);
    return joined = graph_.add_constant(join(parts, 1));
  }

  Graph& graph_;
  std::map<std::vector<std::pair<const Value*, bool>>, Value*> joined_;
};

}  // namespace

void merge_sibling_products(Graph& graph, const std::function<std::string_view(const Node&)>& precision_of) {
  std::vector<std::vector<Projection>> families;
  std::map<std::tuple<const Value*, int64_t, std::string_view>, size_t> places;
  for (Node& node : graph.nodes()) {
    for (Graph* subgraph : node.subgraphs()) merge_sibling_products(*subgraph, precision_of);
    const std::optional<Projection> found = node.version >= 7 ? projection_at(node) : std::nullopt;
    if (!found || precision_of(*found->last) != precision_of(node)) continue;
    const int64_t depth = found->weights()->fact.value.size() / found->columns();
    const auto [place, is_new] = places.try_emplace({node.input(0), depth, precision_of(node)}, families.size());
    if (is_new) families.emplace_back();
    families[place->second].push_back(*found);
  }
  Merger merger(graph);
  for (const std::vector<Projection>& siblings : families) {
    if (siblings.size() > 1) merger.merge(siblings);
  }
}

}  // namespace strop::cuda
