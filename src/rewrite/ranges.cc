#include "rewrite/ranges.h"

#include <algorithm>
#include <cmath>

#include "ops/elementwise.h"
#include "ops/infer.h"
#include "ops/movement.h"
#include "rewrite/queries.h"

namespace strop {
namespace {

// These keep each question's cost constant, whatever the graph.
constexpr int kMostNodesAsked = 24;
constexpr int64_t kMostElementsScanned = 4096;

Interval hull(Interval a, Interval b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }

class RangeFinder {
 public:
  explicit RangeFinder(Patch& p) : patch_(p) {}

  Interval of(const Value* value) {
    if (value == nullptr) return {};
    if (value->is_constant()) return of_constant(value->fact.value);
    Node* node = value->producer();
    if (node == nullptr || !node->op || value->index() != 0 || &node->graph() != &patch_.graph() || budget_-- <= 0) {
      return {};
    }
    patch_.rely_on(*node);
    try {
      return of_node(*node);
    } catch (const Unknown&) {
      return {};
    }
  }

 private:
  static Interval of_constant(const Tensor& tensor) {
    if (!is_numeric(tensor.dtype()) || tensor.size() == 0 || tensor.size() > kMostElementsScanned) return {};
    const std::vector<double> values = tensor.to_doubles();
    if (std::ranges::any_of(values, [](double value) { return std::isnan(value); })) return {};
    return {std::ranges::min(values), std::ranges::max(values)};
  }

  Interval of_node(const Node& node) {
    if (is_one_of(node, {"Sigmoid", "HardSigmoid", "Softmax"})) return {0, 1};
    if (node.is("Tanh")) return {-1, 1};
    if (is_one_of(node, {"Exp", "Sqrt", "Softplus"})) return {.low = 0};
    if (node.is("Abs") && is_float(node.output()->fact.dtype)) return {.low = 0};  // The lowest integer stays negative.
    if (node.is("Cast") && node.input(0)->fact.dtype == DType::kBool) return {0, 1};
    if (is_one_of(node, {"Relu", "Clip"})) {
      const Interval x = of(node.input(0));
      const auto [low, high] = clip_bounds(node);
      return {std::clamp(x.low, low, high), std::clamp(x.high, low, high)};
    }
    if (node.as<Reshaping>() != nullptr || is_one_of(node, {"Transpose", "Slice", "Gather", "Expand", "Tile"})) {
      return of(node.input(0));
    }
    if (node.is("ConstantOfShape")) {
      return node.attributes.has("value") ? of_constant(node.attributes.get<Tensor>("value")) : Interval{0, 0};
    }
    if (node.is("Where")) return hull(of(node.input(1)), of(node.input(2)));
    if (!node.is("Concat")) return {};
    Interval all = of(node.input(0));
    for (const Value* part : node.inputs().subspan(1)) all = hull(all, of(part));
    return all;
  }

  Patch& patch_;
  int budget_ = kMostNodesAsked;
};

bool is_step(const Use& use) {
  const Node& node = *use.node;
  if (node.is("Cast")) return !is_float(node.output()->fact.dtype);
  if (is_one_of(node, {"Resize", "Upsample"})) return use.index > 0;
  return is_one_of(node, {"Floor", "Ceil", "Round", "Sign", "Mod", "Range", "Equal", "Less", "LessOrEqual", "Greater",
                          "GreaterOrEqual"});
}

}  // namespace

Interval range_of(Patch& p, const Value* value) { return RangeFinder(p).of(value); }

Interval clip_bounds(const Node& node) {
  if (node.is("Relu")) return {.low = 0};
  const auto [low, high] = node.as<Clip>()->bounds(input_facts(node));
  if (!(low <= high)) fail("the bounds are out of order");
  return {low, high};
}

bool feeds_a_step(const Value* value) {
  std::vector<const Value*> pending = {value};
  int budget = kMostNodesAsked;
  for (size_t i = 0; i < pending.size(); ++i) {
    for (const Use& use : pending[i]->uses()) {
      const Node& reader = *use.node;
      if (budget-- == 0) return false;
      if (reader.output() == nullptr) continue;
      if (is_step(use)) return true;
      if (is_elementwise(reader) || reader.as<Reshaping>() != nullptr || reader.is("Concat")) {
        pending.push_back(reader.output());
      }
    }
  }
  return false;
}

}  // namespace strop
