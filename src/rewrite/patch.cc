#include "rewrite/patch.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "graph/copy.h"
#include "io/files.h"
#include "ops/infer.h"
#include "rewrite/queries.h"
#include "rewrite/scope.h"

namespace strop {
namespace {

bool may_replace(const Fact& from, const Fact& to) {
  if (from.dtype != to.dtype && from.dtype != DType::kUndefined && to.dtype != DType::kUndefined) return false;
  return !from.shape || !to.shape || may_equal(*from.shape, *to.shape);
}

/// A long chain that collapses link by link grows one list, so the usual case must not copy it.
void merge_origins(std::vector<uint32_t>& into, const std::vector<uint32_t>& more) {
  if (more.empty()) return;
  const ptrdiff_t size = std::ssize(into);
  const ptrdiff_t first = std::lower_bound(into.begin(), into.end(), more.front()) - into.begin();
  into.insert(into.end(), more.begin(), more.end());
  std::inplace_merge(into.begin() + first, into.begin() + size, into.end());
  into.erase(std::unique(into.begin() + first, into.end()), into.end());
}

void release_if_unread(Value* value) {
  constexpr size_t kWorthASystemCall = size_t{256} << 10;
  if (value == nullptr || !value->uses().empty() || value->is_input()) return;
  const size_t bytes = stored_bytes(value);
  const Tensor old = std::exchange(value->fact.value, {});
  // The other weights keep the file mapped, and with it the pages that a rule has read.
  if (bytes >= kWorthASystemCall && is_numeric(old.dtype())) {
    release_pages({reinterpret_cast<const char*>(old.bytes()), old.byte_size()});
  }
}

}  // namespace

void erase_and_release(Node& node) {
  const std::vector<Value*> inputs(node.inputs().begin(), node.inputs().end());
  node.graph().erase(node);
  for (Value* input : inputs) release_if_unread(input);
}

Patch::Patch(Node& root, int opset, Scope& scope, const SimplifyOptions& options)
    : Builder(root.graph(), &root, opset), root_(root), scope_(scope), options_(options) {}

Patch::~Patch() {
  if (is_applied_) return;
  for (Node* node : added_) graph().erase(*node);
  roll_back();
}

Node& Patch::copy(const Node& original, const std::vector<Value*>& inputs, const Attributes& changes) {
  NodeInfo info{.op_type = original.op_type,
                .domain = original.domain,
                .version = original.version,
                .attributes = original.attributes,
                .extra_fields = original.extra_fields};
  for (const Attribute& change : changes) info.attributes.set(change.name, change.value);
  Node& node = add_node(std::move(info), inputs, original.outputs().size());
  for (size_t i = 0; i < original.outputs().size(); ++i) {
    if (original.output(i) == nullptr) node.drop_output(i);
  }
  return node;
}

Node& Patch::copy(const Node& original, size_t index, Value* input, const Attributes& changes) {
  std::vector<Value*> inputs(original.inputs().begin(), original.inputs().end());
  inputs.resize(std::max(inputs.size(), index + 1));
  inputs[index] = input;
  return copy(original, inputs, changes);
}

Node& Patch::put_before(Node& added, Node& place) {
  graph().move_before(added, &place);
  if (&place != &root_) moves_.emplace_back(&added, &place);
  return added;
}

Value* Patch::constant_like(const Value* original, Tensor tensor) {
  return graph().add_constant(std::move(tensor), original != nullptr ? original->name : std::string());
}

std::vector<Value*> Patch::inline_graph(const Graph& body) {
  is_inlining_ = true;
  ValueMap map;
  for (const Value* constant : body.constants()) map[constant] = constant_like(constant, constant->fact.value);
  for (const Node& node : body.nodes()) infer(*added_.emplace_back(&copy_node(node, graph(), &root_, map)));
  std::vector<Value*> outputs;
  for (Value* output : body.outputs()) outputs.push_back(map.contains(output) ? map[output] : output);
  return outputs;
}

void Patch::replace(Value* from, Value* to) {
  if (is_read(from) && from != to) replacements_.push_back({from, to});
}

std::nullptr_t Patch::refuse(std::string_view reason) {
  refusal_ = reason;
  replacements_.clear();
  return nullptr;
}

bool Patch::can_afford(size_t bytes, std::span<Value* const> sources) const {
  size_t freed = 0;
  for (const Value* source : sources) {
    if (source != nullptr && source->uses().size() == 1) freed += stored_bytes(source);
  }
  return bytes <= freed || bytes - freed <= options_.growth_budget;
}

bool Patch::finish() {
  if (replacements_.empty()) return false;
  std::unordered_set<const Value*> results;
  for (const auto& [from, to] : replacements_) {
    if (to == nullptr || !may_replace(from->fact, to->fact)) {
      refuse("the replacement has another type or shape");
      return false;
    }
    results.insert(to);
  }
  added_.insert(added_.end(), nodes().begin(), nodes().end());
  const auto is_needed = [&](const Value* value) { return is_read(value) || results.contains(value); };
  for (auto node = added_.rbegin(); node != added_.rend(); ++node) {
    if (std::none_of((*node)->outputs().begin(), (*node)->outputs().end(), is_needed)) graph().erase(**node);
  }
  std::erase_if(added_, [](const Node* node) { return node->is_erased(); });
  find_dying_nodes();
  return true;
}

void Patch::find_dying_nodes() {
  // How many of each value's readers would be lost, and how many of each node's outputs would still be read.
  std::unordered_map<const Value*, ptrdiff_t> lost;
  std::unordered_map<const Node*, ptrdiff_t> live_outputs;
  const auto lose = [&](const Value* value, ptrdiff_t readers) {
    if (value == nullptr || value->producer() == nullptr) return;
    if ((lost[value] += readers) != std::ssize(value->uses())) return;
    Node* node = value->producer();
    const auto [entry, is_new] = live_outputs.try_emplace(node);
    if (is_new) entry->second = std::count_if(node->outputs().begin(), node->outputs().end(), is_read);
    if (--entry->second == 0) dying_.push_back(node);
  };
  for (const auto& [from, to] : replacements_) {
    lost[to] -= std::ssize(from->uses());
    if (to->producer() != nullptr) live_outputs[to->producer()] = -1;
  }
  for (const auto& [from, to] : replacements_) lose(from, std::ssize(from->uses()));
  for (size_t i = 0; i < dying_.size(); ++i) {
    for (const Value* input : dying_[i]->inputs()) lose(input, 1);
  }
}

std::vector<Node*> Patch::old_region() const {
  std::unordered_set<Node*> pending(dying_.begin(), dying_.end());
  pending.insert(context_.begin(), context_.end());
  std::vector<Node*> region;
  const auto place = [&](const auto& self, Node* node) -> void {
    if (pending.erase(node) == 0) return;
    for (const Value* input : node->inputs()) {
      if (input != nullptr) self(self, input->producer());
    }
    region.push_back(node);
  };
  for (auto node = dying_.rbegin(); node != dying_.rend(); ++node) place(place, *node);
  for (Node* node : context_) place(place, node);
  return region;
}

bool Patch::is_approved(std::string_view rule) const {
  return !options_.observer || options_.observer({rule, root_, old_region(), added_, replacements_});
}

void Patch::hand_over_identity() {
  for (const auto& [from, to] : replacements_) {
    if (to->name.empty()) to->name = from->name;
  }
  if (is_inlining_) return;  // Those nodes have their own.
  if (added_.empty()) {
    // A node that takes over the work of its twin stands for both.
    Node* twin = replacements_.front().to->producer();
    if (twin != nullptr && twin->op_type == root_.op_type) merge_origins(twin->origins, root_.origins);
    return;
  }
  // A node keeps the identity of the one that it is a new version of, and the rest goes to the last.
  std::unordered_map<std::string_view, std::vector<Node*>> by_type;
  for (Node* node : dying_) by_type[node->op_type].push_back(node);
  for (Node* node : added_) {
    std::vector<Node*>& candidates = by_type[node->op_type];
    if (candidates.empty()) continue;
    node->name = std::exchange(candidates.back()->name, {});
    node->origins = std::exchange(candidates.back()->origins, {});
    candidates.pop_back();
  }
  Node& last = *added_.back();
  if (last.name.empty() && std::count(dying_.begin(), dying_.end(), &root_) != 0) last.name = root_.name;
  std::vector<uint32_t> rest;
  for (Node* node : dying_) {
    if (node->origins.size() > last.origins.size()) std::swap(node->origins, last.origins);
    rest.insert(rest.end(), node->origins.begin(), node->origins.end());
  }
  std::sort(rest.begin(), rest.end());
  merge_origins(last.origins, rest);
}

void Patch::apply() {
  is_applied_ = true;
  hand_over_identity();
  for (Node* node : added_) scope_.note_added(*node, root_);
  for (const auto& [node, place] : moves_) scope_.note_added(*node, *place);
  for (const auto& [from, to] : replacements_) from->replace_uses_with(to);
  for (const auto& [from, to] : replacements_) release_if_unread(from);
  for (Node* node : dying_) erase_and_release(*node);
}

std::vector<Node*> Patch::nodes_at_root() const {
  std::unordered_set<const Node*> moved;
  for (const auto& [node, place] : moves_) moved.insert(node);
  std::vector<Node*> nodes = added_;
  std::erase_if(nodes, [&](const Node* node) { return moved.contains(node); });
  return nodes;
}

}  // namespace strop
