// Transposes that are carried past the operators between them until they cancel, as converters from channels-last
// frameworks leave them round every convolution.

#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "ops/infer.h"
#include "ops/movement.h"
#include "ops/reduction.h"
#include "rewrite/queries.h"
#include "rewrite/rules/rules.h"
#include "rewrite/scope.h"
#include "rewrite/selection.h"

namespace strop {
namespace {

constexpr size_t kLargestRegion = 128;
constexpr size_t kMostReaders = 64;

bool is_transpose(const Node* node) { return node != nullptr && node->op && node->is("Transpose"); }

/// The inputs that have the layout of the node's outputs, if it can work in any layout. Otherwise none.
std::span<Value* const> data_inputs(const Node& node) {
  if (is_elementwise(node) || (node.op && node.is("Concat"))) return node.inputs();
  if (!node.op || !node.domain.empty() || node.inputs().empty()) return {};
  const auto* reduce = node.as<Reduce>();
  const auto* softmax = node.as<Softmax>();
  const bool has_axes = is_one_of(node, {"Split", "Pad", "Slice"}) ||
                        (reduce != nullptr && reduce->keep_dims && node.op_type.starts_with("Reduce")) ||
                        (softmax != nullptr && !softmax->through_last_axis);
  const auto is_settled = [](const Value* input) { return input == nullptr || input->is_constant(); };
  if (!has_axes || !std::ranges::all_of(node.inputs().subspan(1), is_settled)) return {};
  return node.inputs().first(1);
}

/// Plans how far one Transpose is best carried, and then carries it.
class Sinker {
 public:
  Sinker(Patch& p, Node& transpose) : p_(p), permutation_(permutation_of(transpose)) { enter(transpose.output()); }

  void run() {
    // Nodes join in topological order, and the region ends where the most Transposes are gone.
    size_t best_size = 0;
    int best_change = 0;
    while (!frontier_.empty() && region_.size() < kLargestRegion) {
      Node& node = *candidates_[frontier_.begin()->second];
      frontier_.erase(frontier_.begin());
      if (!can_join(node)) continue;
      join(node);
      if (change_ < best_change) std::tie(best_size, best_change) = std::pair(region_.size(), change_);
    }
    region_.resize(best_size);
    members_ = {region_.begin(), region_.end()};
    for (Node* node : region_) rebuild(*node);
  }

 private:
  size_t rank() const { return permutation_.size(); }
  bool cancels(const Node& transpose) const {
    return std::ranges::is_sorted(permuted(permutation_, permutation_of(transpose)));
  }
  bool is_entry(const Value* value) const {
    return is_transpose(value->producer()) && permutation_of(*value->producer()) == permutation_;
  }
  bool is_local_transpose(const Node* node) const { return is_transpose(node) && &node->graph() == &p_.graph(); }
  /// Broadcasting a single element gives the same in every layout.
  static bool is_single(const Value* value) { return value == nullptr || value->fact.size() == 1; }

  void offer_readers(const Value* value) {
    if (value->uses().size() > kMostReaders) return;
    for (const Use& use : value->uses()) {
      if (use.node->is_sink() || &use.node->graph() != &p_.graph() || !offered_.insert(use.node).second) continue;
      frontier_.emplace(p_.scope().position(*use.node), candidates_.size());
      candidates_.push_back(use.node);
    }
  }

  /// The result of a Transpose like the first, which goes once its last reader has joined.
  void enter(const Value* value) {
    readers_left_[value] = value->uses().size();
    offer_readers(value);
  }

  bool can_join(const Node& node) const {
    const auto inputs = data_inputs(node);
    const auto has_rank = [&](const Value* v) { return v != nullptr && v->fact.shape && v->fact.rank() == rank(); };
    const auto fits = [&](const Value* input) {
      if (input == nullptr) return true;
      return input->fact.shape &&
             (is_single(input) || has_rank(input) || (input->is_constant() && p_.can_afford(stored_bytes(input), {})));
    };
    const auto is_carried = [&](const Value* input) { return readers_left_.contains(input); };
    return std::ranges::any_of(inputs, is_carried) && std::ranges::all_of(inputs, fits) &&
           std::ranges::all_of(node.outputs(), has_rank);
  }

  void join(Node& node) {
    region_.push_back(&node);
    for (const Value* input : data_inputs(node)) {
      if (input == nullptr || input->is_constant()) continue;
      if (!readers_left_.contains(input) && is_entry(input)) enter(input);
      if (readers_left_.contains(input)) {
        change_ -= --readers_left_[input] == 0 ? 1 : 0;
      } else if (!is_single(input) && !is_transpose(private_producer(input))) {
        ++change_;
      }
    }
    for (const Value* output : node.outputs()) {
      size_t& readers = readers_left_[output];
      for (const Use& use : output->uses()) {
        if (!is_local_transpose(use.node)) {
          ++readers;
        } else if (cancels(*use.node)) {
          --change_;
        }
      }
      change_ += readers > 0 ? 1 : 0;
      offer_readers(output);
    }
  }

  Value* transpose_before(Node& place, Value* x, const Ints& permutation) {
    if (std::ranges::is_sorted(permutation)) return x;
    return p_.put_before(*p_.transpose(x, permutation)->producer(), place).output();
  }

  /// `value` in the layout that the first Transpose started from.
  Value* untransposed(Value* value, Node& reader) {
    if (const auto found = rebuilt_.find(value); found != rebuilt_.end()) return found->second;
    if (is_single(value)) return value;
    const Ints back = inverse_permutation(permutation_);
    if (value->is_constant()) return p_.constant_like(value, with_rank(value->fact.value, rank()).transposed(back));
    Node* producer = value->producer();
    if (!is_transpose(producer)) return transpose_before(reader, value, back);
    p_.rely_on(*producer);
    return transpose_before(reader, producer->input(0), permuted(permutation_of(*producer), back));
  }

  Ints moved(Ints axes) const {
    for (int64_t& axis : axes) axis = permutation_[resolve_axis(axis, rank())];
    return axes;
  }

  /// Sets a list that is attribute `name` before opset `input_since`, and input `index` from then on.
  Node& copy_with_list(const Node& node, std::vector<Value*> inputs, const char* name, size_t index, int input_since,
                       const Ints& list) {
    if (node.version < input_since) return p_.copy(node, inputs, {{name, list}});
    inputs.resize(std::max(inputs.size(), index + 1));
    inputs[index] = p_.ints(list);
    return p_.copy(node, inputs);
  }

  Node& copy_in_new_layout(const Node& node, std::vector<Value*> inputs) {
    const auto with_axis = [&](int64_t axis) -> Node& { return p_.copy(node, inputs, {{"axis", moved({axis})[0]}}); };
    if (const auto* concat = node.as<Concat>()) return with_axis(concat->axis);
    if (const auto* split = node.as<Split>()) return with_axis(split->axis);
    if (const auto* softmax = node.as<Softmax>()) return with_axis(softmax->axis);
    if (const auto* reduce = node.as<Reduce>()) {
      const int since = node.is("ReduceSum") ? 13 : 18;
      return copy_with_list(node, inputs, "axes", 1, since, moved(reduce->axes(input_facts(node))));
    }
    if (const auto* pad = node.as<Pad>()) {
      const Ints amounts = to_shape(pad->amounts(input_facts(node)));
      Ints list(amounts.size());
      for (size_t i = 0; i < amounts.size(); ++i) list[i / rank() * rank() + permutation_[i % rank()]] = amounts[i];
      inputs.resize(std::min<size_t>(inputs.size(), 3));
      return copy_with_list(node, inputs, "pads", 1, 11, list);
    }
    if (!node.is("Slice")) return p_.copy(node, inputs);
    Ints axes;
    for (const SliceBounds& bounds : slice_bounds(node)) axes.push_back(bounds.axis);
    if (node.version < 10) return p_.copy(node, inputs, {{"axes", moved(axes)}});
    inputs.resize(std::max<size_t>(inputs.size(), 4));
    inputs[3] = p_.constant(Tensor::vector(moved(axes)).cast(node.input(1)->fact.dtype));
    return p_.copy(node, inputs);
  }

  void rebuild(Node& node) {
    std::vector<Value*> inputs(node.inputs().begin(), node.inputs().end());
    for (size_t i = 0; i < data_inputs(node).size(); ++i) inputs[i] = untransposed(inputs[i], node);
    const Node& copy = p_.put_before(copy_in_new_layout(node, inputs), node);
    for (Value* output : node.outputs()) {
      Value* result = rebuilt_[output] = copy.output(output->index());
      bool is_read_outside = false;
      const std::vector<Use> uses(output->uses().begin(), output->uses().end());
      for (const Use& use : uses) {
        Node& reader = *use.node;
        if (is_local_transpose(&reader)) {
          p_.replace(reader.output(), transpose_before(reader, result, permuted(permutation_, permutation_of(reader))));
        } else {
          is_read_outside |= !members_.contains(&reader);
        }
      }
      if (is_read_outside) p_.replace(output, transpose_before(node, result, permutation_));
    }
  }

  Patch& p_;
  Ints permutation_;
  std::vector<Node*> candidates_;
  std::unordered_set<const Node*> offered_;
  /// Positions in the graph, with indices into `candidates_`.
  std::set<std::pair<size_t, size_t>> frontier_;
  /// For each value in the transposed layout, the readers that still need it in that layout.
  std::unordered_map<const Value*, size_t> readers_left_;
  std::vector<Node*> region_;
  /// In the number of Transposes, if the region were to end here.
  int change_ = 0;
  std::unordered_set<const Node*> members_;
  std::unordered_map<const Value*, Value*> rebuilt_;
};

Rule sink_transposes() {
  return Rule("sink-transposes", Level::kExtended, "Carries Transposes past layout-blind operators until they cancel")
      .match(op("Transpose", {Var()}).knowing({"perm"}))
      .only_if_it_saves(1)
      .rewrite([](const Match& m, Patch& p) { Sinker(p, m.root()).run(); });
}

Rule reduce_before_transpose() {
  Var x;
  const Pattern transposed = op("Transpose", {x}).knowing({"perm"}).shared();
  return Rule("reduce-before-transpose", Level::kExtended, "Removes a Transpose whose moved axes are all reduced away")
      .match(whole({"ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin"}, {transposed}))
      .replace([=](const Match& m, Patch& p) -> Value* {
        const Reduce& reduce = *m.root().as<Reduce>();
        const Ints permutation = permutation_of(m.node(transposed));
        if (m.fact(transposed).rank() != permutation.size()) return nullptr;
        Ints axes = permuted(permutation, reduce.axes(input_facts(m.root())));
        std::ranges::sort(axes);
        for (int64_t i = 0, last = -1; i < std::ssize(permutation); ++i) {
          if (std::ranges::binary_search(axes, permutation[i])) continue;
          if (reduce.keep_dims ? permutation[i] != i : permutation[i] < std::exchange(last, permutation[i]))
            return nullptr;
        }
        return axes.empty() ? nullptr : p.reduce(m.root().op_type, m[x], axes, reduce.keep_dims);
      });
}

}  // namespace

void add_sinking(Rules& rules) { rules.insert(rules.end(), {sink_transposes(), reduce_before_transpose()}); }

}  // namespace strop
