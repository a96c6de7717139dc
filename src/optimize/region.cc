#include "optimize/region.h"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "graph/copy.h"
#include "ops/operator.h"
#include "targets/placement.h"
#include "verify/baseline.h"
#include "verify/sizes.h"

namespace strop {
namespace {

constexpr size_t kMaxRegionNodes = 4096;
constexpr size_t kMaxGuesses = 40;

/// What stands in for the sizes that the facts leave open.
struct Guess {
  /// For a value of unknown rank.
  size_t rank;
  /// Axis 1 has this size, or the last axis if `channels_last` is set.
  int64_t channels;
  bool channels_last;
  /// Any other axis but the first.
  int64_t side;
};

/// The nodes of a rewrite, and the values that they read from the rest of the graph.
class Region {
 public:
  /// `context` is how many of the nodes that lead up to the rewrite to take in as well.
  Region(const Application& application, size_t context) : application_(application) {
    std::unordered_set<const Node*> inside(application.old_nodes.begin(), application.old_nodes.end()), expanded;
    inside.insert(application.new_nodes.begin(), application.new_nodes.end());
    std::vector<Value*> pending;
    for (const auto& [from, to] : application.replacements) pending.insert(pending.end(), {from, to});
    std::unordered_set<const Value*> seen;
    for (size_t i = 0; i < pending.size(); ++i) {
      Value* value = pending[i];
      if (!seen.insert(value).second) continue;
      const Node* node = value->producer();
      const bool can_add = node != nullptr && node->op && !node->op->random && !value->is_constant();
      if (can_add && context > 0 && inside.insert(node).second) --context;
      if (!inside.contains(node)) {
        (value->is_constant() ? constants_ : leaves_).push_back(value);
      } else if (expanded.insert(node).second) {
        for (Value* operand : tensors_read_by(*node)) pending.push_back(operand);
      }
    }
  }

  /// Likely sizes first. A leaf of unknown size most often has to match a constant's.
  std::vector<Guess> guesses() const {
    std::vector<Guess> found = {{3, 6, false, 6}};
    if (std::ranges::all_of(leaves_, [](const Value* leaf) { return leaf->fact.has_static_shape(); })) return found;
    found.insert(found.end(), {{4, 32, false, 32}, {2, 1, false, 1}});
    std::set<int64_t> sizes;
    for (const Value* constant : constants_) {
      sizes.insert(constant->fact.value.shape().begin(), constant->fact.value.shape().end());
    }
    for (auto size = sizes.rbegin(); size != sizes.rend() && found.size() < kMaxGuesses; ++size) {
      for (const size_t rank : {4, 3, 2, 5}) found.push_back({rank, *size, false, 8});
      found.push_back({3, *size, true, 8});
    }
    return found;
  }

  /// The old nodes or the new as a model. Both have the same inputs. Throws `Unknown` where a leaf's elements depend on
  /// a size that no leaf has.
  Model to_model(Value* Replacement::*side, const Guess& guess, const CheckOptions& options) const {
    Model model;
    model.opsets.push_back({"", application_.root.domain.empty() ? application_.root.version : kNewestOpset});
    Graph& graph = *model.graph;
    ValueMap map;
    for (const Value* constant : constants_) map[constant] = graph.add_constant(constant->fact.value);
    add_leaves(graph, map, guess, options);
    for (const Replacement& replacement : application_.replacements) {
      Value* output = copy(replacement.*side, graph, map);
      graph.add_output({.name = fmt::format("{}#{}", replacement.from->name, graph.outputs().size())}, output);
    }
    return model;
  }

 private:
  /// The sizes given so far. An unnamed size can only be found by comparing.
  using Valuation = std::vector<std::pair<Dim, int64_t>>;

  static std::optional<int64_t> value_of(const Dim& dim, const Valuation& valuation, const Guess& guess,
                                         const CheckOptions& options) {
    const Dim known = dim.substitute([&](std::string_view name) -> std::optional<Dim> {
      const auto fixed = options.sizes.dims.find(std::string(name));
      if (fixed != options.sizes.dims.end()) return fixed->second;
      return mentions(name, {"batch"}) ? std::min<int64_t>(2, guess.side) : guess.side;
    });
    if (known.is_constant()) return known.value();
    const auto found = std::ranges::find(valuation, dim, &Valuation::value_type::first);
    return found != valuation.end() ? std::optional(found->second) : std::nullopt;
  }

  DType likely_float() const {
    const auto found = std::ranges::find_if(constants_, [](const Value* value) { return is_float(value->fact.dtype); });
    return found != constants_.end() ? (*found)->fact.dtype : DType::kF32;
  }

  void add_leaves(Graph& graph, ValueMap& map, const Guess& guess, const CheckOptions& options) const {
    Valuation valuation;
    for (const Value* leaf : leaves_) {
      if (leaf->fact.symbolic) continue;
      Dims dims = leaf->fact.shape.value_or(unknown_dims(guess.rank));
      for (size_t axis = 0; axis < dims.size(); ++axis) {
        const bool is_channel = axis == (guess.channels_last ? dims.size() - 1 : 1);
        const int64_t open = is_channel ? guess.channels : axis == 0 ? std::min<int64_t>(2, guess.side) : guess.side;
        const int64_t size = value_of(dims[axis], valuation, guess, options).value_or(open);
        if (size < 0 || (size == 0 && !dims[axis].is_constant())) throw Unknown{};
        valuation.emplace_back(dims[axis], size);
        dims[axis] = size;
      }
      const DType dtype = leaf->fact.dtype == DType::kUndefined ? likely_float() : leaf->fact.dtype;
      map[leaf] = graph.add_input({.name = fmt::format("#{}", graph.inputs().size()), .declared = {dtype, dims}});
    }
    for (const Value* leaf : leaves_) {
      if (!leaf->fact.symbolic) continue;
      Ints elements;
      for (const Dim& element : *leaf->fact.symbolic) {
        const std::optional<int64_t> value = value_of(element, valuation, guess, options);
        if (!value) throw Unknown{};
        elements.push_back(*value);
      }
      map[leaf] = graph.add_constant(Tensor::from_ints(leaf->fact.dtype, to_shape(leaf->fact.dims()), elements));
    }
  }

  static Value* copy(const Value* value, Graph& graph, ValueMap& map) {
    if (!map.contains(value)) {
      for (const Value* operand : tensors_read_by(*value->producer())) copy(operand, graph, map);
      const Node& node =
          copy_node(*value->producer(), graph, nullptr, map, [](NodeInfo& info) { info.origins.clear(); });
      // A fact may hold the very value that the node is meant to compute.
      for (Value* output : node.outputs()) {
        if (output != nullptr) output->fact = Fact();
      }
    }
    return map.at(value);
  }

  const Application& application_;
  std::vector<const Value*> leaves_;
  std::vector<const Value*> constants_;
};

Verification check(const Region& region, const CheckOptions& options) {
  for (const Guess& guess : region.guesses()) {
    try {
      Baseline baseline(region.to_model(&Replacement::from, guess, options),
                        {.tolerance = options.tolerance, .seed = options.seed, .threads = 1});
      if (baseline.is_complete()) return baseline.compare(region.to_model(&Replacement::to, guess, options));
    } catch (const Unknown&) {
    } catch (const Error&) {  // The guess does not fit these facts.
    }
  }
  return {.verdict = Verdict::kInconclusive};
}

}  // namespace

Verification check_region(const Application& application, const CheckOptions& options) {
  Verification result{.verdict = Verdict::kInconclusive};
  const bool is_known =
      std::ranges::all_of(application.old_nodes, [](const Node* node) { return node->op != nullptr; });
  if (!is_known || application.old_nodes.size() + application.new_nodes.size() > kMaxRegionNodes) return result;
  // A rule may rely on where its operands come from: on their range, or on two of them being equal.
  for (const size_t context : {0, 4, 64}) {
    Verification wider = check(Region(application, context), options);
    if (wider.verdict != Verdict::kInconclusive) result = std::move(wider);
    if (result.verdict == Verdict::kSame) break;
  }
  return result;
}

}  // namespace strop
