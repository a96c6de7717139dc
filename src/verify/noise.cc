#include "verify/noise.h"

#include <algorithm>
#include <cmath>

#include "base/convert.h"
#include "graph/walk.h"
#include "ops/operator.h"

namespace strop {
namespace {

/// Neighbouring floats have neighbouring bit patterns.
template <typename Bits>
void jitter_bits(Tensor& tensor, Random& random) {
  constexpr int64_t kChunk = 1024;
  double values[kChunk];
  auto* bits = reinterpret_cast<Bits*>(tensor.mutable_bytes());
  for (int64_t start = 0; start < tensor.size(); start += kChunk) {
    const int64_t count = std::min(kChunk, tensor.size() - start);
    widen(tensor.dtype(), bits + start, count, values);
    for (int64_t i = 0; i < count; ++i) {
      const double steps = values[i] * 16;
      const bool is_round = !(std::abs(steps) < 0x1p62) || steps == static_cast<double>(static_cast<int64_t>(steps));
      if (!is_round) bits[start + i] += static_cast<Bits>(random.below(3) - 1);
    }
  }
}

bool decides_shape(const Use& use) {
  return use.node->op && use.index < 32 && (use.node->op->sizing_inputs >> use.index & 1) != 0;
}

bool is_random(const Node& node) {
  if (node.is("Dropout")) return node.input(2) != nullptr;
  return node.domain.empty() && (node.op_type.starts_with("Random") || node.is("Bernoulli") || node.is("Multinomial"));
}

}  // namespace

Tensor jitter(const Tensor& tensor, Random& random) {
  if (!is_float(tensor.dtype()) || bits_of(tensor.dtype()) < 16) return tensor;
  Tensor copy = tensor.clone();
  if (bits_of(copy.dtype()) == 16) jitter_bits<uint16_t>(copy, random);
  if (bits_of(copy.dtype()) == 32) jitter_bits<uint32_t>(copy, random);
  if (bits_of(copy.dtype()) == 64) jitter_bits<uint64_t>(copy, random);
  return copy;
}

void jitter_constants(Graph& graph, Random& random) {
  for (Port& port : graph.input_ports) port.default_value = jitter(port.default_value, random);
  for_each_graph(graph, [&](Graph& part) {
    for (Value* constant : part.constants()) {
      if (!std::ranges::any_of(constant->uses(), decides_shape))
        constant->fact.value = jitter(constant->fact.value, random);
    }
  });
}

bool seed_random_operators(Model& model) {
  bool found = false;
  for_each_node(model, [&](Node& node) {
    if (!is_random(node)) return;
    found = true;
    if (node.attributes.has("seed")) return;
    const std::string& name = node.origins.empty() ? node.name : model.source_nodes[node.origins.front()].name;
    const auto seed = static_cast<int64_t>(std::hash<std::string>()(name) % (1 << 24));  // Exact in a float.
    node.attributes.set("seed", node.is("Dropout") ? Attribute::Payload(seed) : static_cast<float>(seed));
  });
  return found;
}

}  // namespace strop
