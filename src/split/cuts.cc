#include "split/cuts.h"

#include <algorithm>

#include "ops/operator.h"
#include "rewrite/queries.h"
#include "targets/placement.h"

namespace strop {
namespace {

/// While a piece loads, its weights are resident twice: as pages of the file, and packed.
constexpr size_t kCopiesOfWeights = 2;

const Value* find_result(const Graph& graph, std::string_view name) {
  for (const Node& node : graph.nodes()) {
    for (const Value* output : node.outputs()) {
      if (output != nullptr && output->name == name) return output;
    }
  }
  return nullptr;
}

}  // namespace

/// What runs of the nodes, in the groups' order, take of memory.
class Cuts::Footprint {
 public:
  explicit Footprint(const Cuts& cuts) : cuts_(cuts) {
    for (const Group& group : cuts.groups_) order_.insert(order_.end(), group.begin(), group.end());
    std::unordered_map<const Value*, size_t> last_read;
    for (size_t i = 0; i < order_.size(); ++i) {
      for (const Value* input : cuts.activations_of(*order_[i])) last_read[input] = i;
    }
    for (const Value* output : cuts.graph_.outputs()) last_read[output] = order_.size();
    std::vector<size_t> freed(order_.size() + 1);
    for (const auto& [value, i] : last_read) {
      if (cuts.is_weight(value) || is_default(value)) continue;
      freed[i] += bytes(value);
      if (value->is_input()) waiting_[0] += bytes(value);
    }
    for (size_t i = 0; i < order_.size(); ++i) {
      size_t made = 0;
      for (const Value* output : order_[i]->outputs()) made += last_read.contains(output) ? bytes(output) : 0;
      running_.push_back(waiting_[i] + made);
      waiting_.push_back(running_[i] - freed[i]);
    }
  }

  /// The bytes that pass a cut just before node `i`.
  size_t waiting(size_t i) const { return waiting_[i]; }

  /// The estimates of the pieces that start at node `first` and have 1, 2... nodes, up to `end` or until one passes
  /// `limit`. A piece's inputs stay until it ends, and its outputs are copies.
  std::vector<size_t> estimates(size_t first, size_t end, size_t limit = SIZE_MAX) const {
    std::vector<size_t> result;
    std::unordered_set<const Value*> seen;
    size_t weights = 0, running = 0;
    for (size_t i = first; i < end && (result.empty() || result.back() <= limit); ++i) {
      weights += new_weights(*order_[i], seen);
      running = std::max(running, running_[i]);
      result.push_back(kCopiesOfWeights * weights + waiting_[first] + running + waiting_[i + 1]);
    }
    return result;
  }

 private:
  size_t bytes(const Value* value) const {
    const auto found = cuts_.bytes_.find(value);
    return found != cuts_.bytes_.end() ? found->second : bytes_of(*value);
  }

  bool is_default(const Value* value) const {
    const Graph& graph = cuts_.graph_;
    if (!value->is_input() || &value->graph() != &graph) return false;
    return static_cast<bool>(
        graph.input_ports[std::ranges::find(graph.inputs(), value) - graph.inputs().begin()].default_value);
  }

  size_t new_weights(const Node& node, std::unordered_set<const Value*>& seen) const {
    size_t total = 0;
    for (const Value* input : tensors_read_by(node)) {
      if ((cuts_.is_weight(input) || is_default(input)) && seen.insert(input).second) total += bytes(input);
    }
    for (const Graph* subgraph : node.subgraphs()) {
      for (const Node& inner : subgraph->nodes()) total += new_weights(inner, seen);
    }
    return total;
  }

  const Cuts& cuts_;
  Group order_;
  /// Live bytes before each node, and while it runs.
  std::vector<size_t> waiting_ = {0};
  std::vector<size_t> running_;
};

Cuts::Cuts(const Graph& graph, const Graph& sized) : graph_(graph), groups_(1) {
  for (size_t i = 0; i < graph.inputs().size(); ++i) bytes_[graph.inputs()[i]] = bytes_of(*sized.inputs()[i]);
  std::unordered_set<const Node*> needed = {&graph.sink()};
  for (const Value* output : graph.outputs()) needed.insert(output->producer());
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    if (!needed.contains(&*node)) continue;
    for (const Value* input : tensors_read_by(*node)) needed.insert(input->producer());
  }
  auto twin = sized.nodes().begin();
  for (const Node& node : graph.nodes()) {
    const Node& sized_node = *(sized_[&node] = &*twin++);
    for (size_t i = 0; i < node.outputs().size(); ++i) {
      if (node.output(i) != nullptr) bytes_[node.output(i)] = bytes_of(*sized_node.output(i));
    }
    if (node.op && !node.op->random && node.subgraphs().empty() && activations_of(node).empty()) {
      weights_.insert(node.outputs().begin(), node.outputs().end());
    } else if (needed.contains(&node)) {
      groups_[0].push_back(&node);
    }
  }
}

std::vector<const Value*> Cuts::activations_of(const Node& node) const {
  std::vector<const Value*> values;
  for (const Value* input : tensors_read_by(node)) {
    if (!is_weight(input)) values.push_back(input);
  }
  return values;
}

std::unordered_set<const Node*> Cuts::ancestors_of(const std::string& entry) const {
  std::vector<const Value*> pending;
  const bool is_one_name = find_result(graph_, entry) != nullptr;  // A name may hold commas itself.
  for (size_t start = 0; start <= entry.size();) {
    const size_t end = is_one_name ? entry.size() : std::min(entry.find(',', start), entry.size());
    const std::string name = entry.substr(start, end - start);
    const Value* value = pending.emplace_back(find_result(graph_, name));
    if (value == nullptr) fail("no node of the main graph makes a tensor '{}'", name);
    if (is_weight(value)) fail("'{}' is a constant, so there is nothing to cut there", name);
    if (!is_read(value)) fail("nothing reads '{}', so there is nothing to cut there", name);
    start = end + 1;
  }
  std::unordered_set<const Node*> ancestors;
  while (!pending.empty()) {
    const Node* node = pending.back()->producer();
    pending.pop_back();
    if (node != nullptr && ancestors.insert(node).second)
      std::ranges::copy(activations_of(*node), std::back_inserter(pending));
  }
  return ancestors;
}

void Cuts::at_tensors(const std::vector<std::string>& entries) {
  std::vector<std::unordered_set<const Node*>> cuts;
  for (const std::string& entry : entries) cuts.push_back(ancestors_of(entry));
  // A cut that lies before another has fewer ancestors.
  std::ranges::stable_sort(cuts, {}, [](const auto& cut) { return cut.size(); });
  std::vector<Group> divided;
  for (const Group& group : groups_) {
    std::vector<Group> parts(cuts.size() + 1);
    for (const Node* node : group) {
      parts[std::ranges::find_if(cuts, [&](const auto& cut) { return cut.contains(node); }) - cuts.begin()].push_back(
          node);
    }
    std::ranges::copy_if(parts, std::back_inserter(divided), [](const Group& part) { return !part.empty(); });
  }
  groups_ = std::move(divided);
}

void Cuts::between_sides(const Target& target) {
  for (const Group& group : std::exchange(groups_, {})) {
    std::ranges::move(take_turns(group, [&](const Node& node) { return is_accelerated({&node}, target); }),
                      std::back_inserter(groups_));
  }
}

void Cuts::within_memory(size_t bytes) {
  const Footprint footprint(*this);
  size_t first = 0;
  for (const Group& group : std::exchange(groups_, {})) {
    for (auto start = group.begin(); start != group.end();) {
      const size_t left = group.end() - start;
      const std::vector<size_t> estimates = footprint.estimates(first, first + left, bytes);
      size_t count = estimates.size();
      if (estimates.back() > bytes) {
        // Of the later places that fit, the one that the fewest bytes pass.
        const size_t most = count = std::max<size_t>(count - 1, 1);
        for (size_t shorter = most; shorter > 0 && estimates[shorter - 1] > bytes / 4 * 3; --shorter) {
          if (footprint.waiting(first + shorter) < footprint.waiting(first + count)) count = shorter;
        }
      }
      groups_.emplace_back(start, start + static_cast<ptrdiff_t>(count));
      start += static_cast<ptrdiff_t>(count);
      first += count;
    }
  }
}

bool Cuts::is_accelerated(const Group& group, const Target& target) const {
  return std::ranges::all_of(group, [&](const Node* node) { return strop::is_accelerated(*sized_.at(node), target); });
}

std::vector<size_t> Cuts::memory_estimates() const {
  const Footprint footprint(*this);
  std::vector<size_t> estimates;
  size_t first = 0;
  for (const Group& group : groups_) {
    estimates.push_back(footprint.estimates(first, first + group.size()).back());
    first += group.size();
  }
  return estimates;
}

}  // namespace strop
