#include "verify/demands.h"

#include <algorithm>
#include <unordered_set>

#include "ops/operator.h"

namespace strop {
namespace {

bool is_any(const Node& node, std::initializer_list<std::string_view> types) {
  return std::ranges::any_of(types, [&](std::string_view type) { return node.is(type); });
}

bool passes_through(const Node& node, size_t index) {
  if (is_any(node, {"Concat", "Max", "Min"}) || (node.is("Where") && index > 0)) return true;
  return index == 0 &&
         is_any(node, {"Identity",       "Reshape",  "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Cast",
                       "CastLike",       "Slice",    "Split",   "Expand",  "Tile",      "Pad",       "Gather",
                       "GatherElements", "GatherND", "TopK",    "Clip",    "Abs",       "Floor",     "Round"});
}

/// Throws `Unknown` if the operand was left out.
const Fact& operand(const Node& node, size_t index) {
  if (node.input(index) == nullptr) throw Unknown{};
  return node.input(index)->fact;
}

/// The size of the table that input `index` of `node` looks up in, if it does.
std::optional<int64_t> table_size(const Node& node, size_t index) {
  if (node.is("OneHot") && index == 0) return operand(node, 1).constant().to_int();
  if (node.is("RotaryEmbedding") && index == 3) return operand(node, 1).dim(0).value();
  if (index != 1) return std::nullopt;
  const Fact& table = operand(node, 0);
  if (is_any(node, {"Gather", "GatherElements", "Scatter", "ScatterElements"})) {
    return table.dim(node.attributes.integer("axis", 0)).value();
  }
  if (is_any(node, {"NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"})) return table.dim(1).value();
  if (node.op_type == "GatherBlockQuantized") return table.dim(node.attributes.integer("gather_axis", 0)).value();
  if (!is_any(node, {"GatherND", "ScatterND"})) return std::nullopt;
  const int64_t first = node.attributes.integer("batch_dims", 0);
  int64_t size = table.dim(first).value();
  for (int64_t i = 1; i < operand(node, 1).dim(-1).value(); ++i) size = std::min(size, table.dim(first + i).value());
  return size;
}

std::optional<int64_t> sequence_length(const Node& node, size_t index) {
  if (is_any(node, {"RNN", "GRU", "LSTM"}) && index == 4) {
    return operand(node, 0).dim(node.attributes.integer("layout", 0)).value();
  }
  if (node.is("ReverseSequence") && index == 1) {
    return operand(node, 0).dim(node.attributes.integer("time_axis", 0)).value();
  }
  return std::nullopt;
}

/// The largest element of the other operand of a binary node, if that is a small constant.
std::optional<double> largest_partner(const Node& node, size_t index) {
  constexpr int64_t kMaxElements = 4096;
  const Value* partner = index < 2 ? node.input(1 - index) : nullptr;
  if (partner == nullptr || !partner->is_constant()) return std::nullopt;
  const Tensor& constant = partner->fact.value;
  if (!is_numeric(constant.dtype()) || constant.size() == 0 || constant.size() > kMaxElements) return std::nullopt;
  return std::ranges::max(constant.to_doubles());
}

void tighten(std::optional<int64_t>& bound, int64_t value) { bound = std::min(bound.value_or(value), value); }

/// `offset` is the most that has been added to the input's elements on the way here.
void note_use(const Node& node, size_t index, double offset, Demands& demands) {
  demands.positive |= is_any(node, {"Sqrt", "Log", "Loop"}) || (node.is("Pow") && index == 0) ||
                      (node.is("BatchNormalization") && index == 4) ||
                      (node.op && index < 32 && (node.op->sizing_inputs >> index & 1) != 0);
  if (node.is("Equal") && !demands.compared_with) demands.compared_with = largest_partner(node, index);
  try {
    if (const auto size = table_size(node, index)) {
      tighten(demands.index_limit, offset < static_cast<double>(*size) ? *size - static_cast<int64_t>(offset) : 1);
    }
    if (const auto length = sequence_length(node, index)) tighten(demands.length, *length);
  } catch (const Unknown&) {
    demands.positive = true;
  } catch (const Error&) {  // A wrong node is the run's to report.
  }
}

}  // namespace

Demands demands_on(const Value& input) {
  Demands demands;
  std::unordered_set<const Value*> seen = {&input};
  std::vector<std::pair<const Value*, double>> pending = {{&input, 0}};
  while (!pending.empty()) {
    const auto [value, offset] = pending.back();
    pending.pop_back();
    for (const auto [node, index] : value->uses()) {
      note_use(*node, index, offset, demands);
      const std::optional<double> added = node->is("Add") ? largest_partner(*node, index) : std::nullopt;
      if (!added && !passes_through(*node, index)) continue;
      for (const Value* output : node->outputs().first(node->is("TopK") ? 1 : node->outputs().size())) {
        if (output == nullptr || !seen.insert(output).second) continue;
        pending.emplace_back(output, offset + std::max(0.0, added.value_or(0)));
      }
    }
  }
  return demands;
}

}  // namespace strop
