#include "runtime/arrangement.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <unordered_map>

#include "ops/infer.h"

namespace strop {
namespace {

using Role = Assignment::Role;

// Those of one slow core, so that work leaves the device only where that clearly pays.
constexpr DeviceRates kHostRates{.seconds_per_kernel = 1e-6, .flops_per_second = 5e9, .bytes_per_second = 5e9};

double seconds_for(const Cost& cost, const DeviceRates& rates) {
  return rates.seconds_per_kernel + std::max(cost.flops / rates.flops_per_second, cost.bytes / rates.bytes_per_second);
}

/// For each node, the turn in which it runs. The device has the even turns, and the host the odd ones.
using Turns = std::vector<size_t>;

class Arranger {
 public:
  Arranger(std::vector<Assignment> assignments, std::span<Backend* const> backends)
      : nodes_(std::move(assignments)), device_(backends[0]), host_(backends.back()), rates_(*device_->rates()) {
    for (size_t i = 0; i < nodes_.size(); ++i) {
      for (const Value* operand : operands_.emplace_back(all_operands(*nodes_[i].node))) readers_[operand].push_back(i);
      for (const Value* output : nodes_[i].node->outputs()) producers_[output] = i;
    }
  }

  void move_islands() {
    if (std::ranges::none_of(nodes_, &Assignment::is_fallback) || host_ == device_) return;
    std::vector<size_t> moved;
    for (const auto& [root, island] : islands(best_turns())) {
      if (is_cheaper_on_host(island)) moved.insert(moved.end(), island.begin(), island.end());
    }
    for (const size_t i : moved) nodes_[i] = {nodes_[i].node, host_, "it is too little work to be worth its copies"};
  }

  std::vector<Assignment> in_order() && {
    const Turns turns = best_turns();
    const std::set<size_t> busy = device_turns(turns);
    std::multimap<size_t, size_t> order;
    for (size_t i = 0; i < nodes_.size(); ++i) order.emplace(turns[i], i);
    std::vector<Assignment> ordered;
    for (const auto& [turn, i] : order) {
      if (nodes_[i].is_folded() && busy.contains(turn)) nodes_[i].backend = device_;
      ordered.push_back(std::move(nodes_[i]));
    }
    return ordered;
  }

 private:
  bool is_on_device(size_t i) const { return nodes_[i].backend == device_; }

  std::optional<size_t> producer_of(const Value* value) const {
    const auto found = producers_.find(value);
    return found != producers_.end() && !value->is_constant() ? std::optional(found->second) : std::nullopt;
  }

  std::span<const size_t> readers_of(const Value* value) const {
    const auto found = readers_.find(value);
    return found != readers_.end() ? found->second : std::span<const size_t>();
  }

  /// Each node takes the first turn that it can, which gives the fewest turns from a given start.
  Turns earliest_turns(size_t start) const {
    Turns turns(nodes_.size(), start);
    for (size_t i = 0; i < nodes_.size(); ++i) {
      const std::vector<const Value*> for_planning =
          nodes_[i].role == Role::kSizes ? operands_[i] : sizing_operands(*nodes_[i].node);
      for (const Value* operand : operands_[i]) {
        const std::optional<size_t> producer = producer_of(operand);
        if (!producer) continue;
        const bool is_fetched = is_on_device(*producer) && std::ranges::count(for_planning, operand) > 0;
        turns[i] = std::max(turns[i], turns[*producer] + is_fetched);
      }
      if (!nodes_[i].is_folded() && (turns[i] % 2 == 0) != is_on_device(i)) ++turns[i];
    }
    // A plan is keyed by what its sizes are computed from, so they wait for the plan that needs them.
    for (size_t i = nodes_.size(); i-- > 0;) {
      if (nodes_[i].role != Role::kSizes) continue;
      std::set<size_t> read_in;
      for (const Value* output : nodes_[i].node->outputs()) {
        for (const size_t reader : readers_of(output)) read_in.insert(turns[reader]);
      }
      if (!read_in.empty()) turns[i] = *read_in.begin();
    }
    return turns;
  }

  std::set<size_t> device_turns(const Turns& turns) const {
    std::set<size_t> busy;
    for (size_t i = 0; i < nodes_.size(); ++i) {
      if (is_on_device(i)) busy.insert(turns[i]);
    }
    return busy;
  }

  Turns best_turns() const {
    const auto price = [&](const Turns& turns) {
      return std::pair(device_turns(turns).size(), std::set(turns.begin(), turns.end()).size());
    };
    return std::ranges::min(earliest_turns(0), earliest_turns(1), {}, price);
  }

  /// The sets of the device's nodes that are connected within one turn, each by one of its nodes.
  std::map<size_t, std::set<size_t>> islands(const Turns& turns) const {
    std::vector<size_t> parents(nodes_.size());
    std::iota(parents.begin(), parents.end(), 0);
    const auto root_of = [&](size_t i) {
      while (parents[i] != i) i = parents[i] = parents[parents[i]];
      return i;
    };
    for (size_t i = 0; i < nodes_.size(); ++i) {
      for (const Value* operand : operands_[i]) {
        const std::optional<size_t> producer = producer_of(operand);
        if (producer && is_on_device(i) && is_on_device(*producer) && turns[*producer] == turns[i])
          parents[root_of(i)] = root_of(*producer);
      }
    }
    std::map<size_t, std::set<size_t>> found;
    for (size_t i = 0; i < nodes_.size(); ++i) {
      if (is_on_device(i)) found[root_of(i)].insert(i);
    }
    return found;
  }

  /// A graph's inputs and outputs may be on either side, so their copies count for neither. A free size may be large.
  bool is_cheaper_on_host(const std::set<size_t>& island) const {
    std::set<const Value*> values;
    Cost work;
    double saved_seconds = 0;
    for (const size_t i : island) {
      const Node& node = *nodes_[i].node;
      if (host_->refusal(node)) return false;
      values.insert(node.inputs().begin(), node.inputs().end());
      values.insert(node.outputs().begin(), node.outputs().end());
      work += cost_of(node);
      saved_seconds -= seconds_for(cost_of(node), kHostRates);
    }
    values.erase(nullptr);
    saved_seconds += seconds_for(work, rates_);
    bool follows_fallback = false, feeds_fallback = false;
    for (const Value* value : values) {
      if (!value->fact.has_static_shape()) return false;
      const std::optional<size_t> producer = producer_of(value);
      if (!producer) continue;
      const std::span<const size_t> readers = readers_of(value);
      const bool host_reads = std::ranges::any_of(readers, [&](size_t i) { return nodes_[i].is_fallback(); });
      const bool device_reads =
          std::ranges::any_of(readers, [&](size_t i) { return is_on_device(i) && !island.contains(i); });
      int saved_copies = 0;
      if (island.contains(*producer)) {
        feeds_fallback |= host_reads;
        saved_copies = host_reads - device_reads;
      } else if (nodes_[*producer].is_fallback()) {
        follows_fallback = true;
        saved_copies = !device_reads;
      } else if (is_on_device(*producer)) {
        saved_copies = -static_cast<int>(!host_reads);
      }
      const double bytes =
          static_cast<double>(value->fact.size().value()) * static_cast<double>(size_of(value->fact.dtype));
      saved_seconds += saved_copies * (rates_.seconds_per_copy + bytes / rates_.copied_bytes_per_second);
    }
    return follows_fallback && feeds_fallback && saved_seconds > 0;
  }

  std::vector<Assignment> nodes_;
  Backend* device_;
  Backend* host_;
  DeviceRates rates_;
  std::vector<std::vector<const Value*>> operands_;
  std::unordered_map<const Value*, size_t> producers_;
  std::unordered_map<const Value*, std::vector<size_t>> readers_;
};

}  // namespace

std::vector<Assignment> arrange(std::vector<Assignment> assignments, std::span<Backend* const> backends,
                                bool moves_islands) {
  Arranger arranger(std::move(assignments), backends);
  if (moves_islands) arranger.move_islands();
  return std::move(arranger).in_order();
}

}  // namespace strop
