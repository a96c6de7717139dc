#include "ops/ml/forest.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "ops/ml/tables.h"

namespace strop {
namespace {

/// In the order of TreeEnsemble's numbers for them.
constexpr std::array<std::string_view, 6> kComparisons = {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                                                          "BRANCH_GT",  "BRANCH_EQ", "BRANCH_NEQ"};
constexpr int64_t kMembership = 6;
constexpr std::array<uint32_t, 7> kOutcomes = {0b1010, 0b0010, 0b1100, 0b0100, 0b1000, 0b0111, 0};
/// So that every index fits its field.
constexpr size_t kMaxNodes = (1 << 28) - 1;

void require_length(size_t length, size_t expected, std::string_view name) {
  if (length != expected) fail("{} has {} elements, but must have {}", name, length, expected);
  if (length > kMaxNodes) fail("{} has {} elements, which is past the limit of {}", name, length, kMaxNodes);
}

Ints column(const Node& node, const std::string& name, size_t length) {
  Ints values = node.attributes.integers(name);
  require_length(values.size(), length, name);
  return values;
}

/// A list of floats, or a tensor under the same name or one that says so.
std::vector<double> number_column(const Node& node, const std::string& name, size_t length) {
  std::vector<double> values = find_numbers(node, {name, name + "_as_tensor"});
  require_length(values.size(), length, name);
  return values;
}

Ints nan_rules(const Node& node, size_t length) {
  const std::string name = "nodes_missing_value_tracks_true";
  return node.attributes.integers(name).empty() ? Ints(length) : column(node, name, length);
}

std::vector<std::vector<double>> read_sets(const Node& node) {
  std::vector<std::vector<double>> sets(1);
  for (const double value : find_numbers(node, {"membership_values"})) {
    if (std::isnan(value)) {
      sets.emplace_back();
    } else {
      sets.back().push_back(value);
    }
  }
  if (sets.back().empty()) sets.pop_back();
  for (std::vector<double>& set : sets) std::sort(set.begin(), set.end());
  return sets;
}

}  // namespace

Forest Forest::from_arrays(const Node& node, int64_t targets) {
  Forest forest;
  const size_t leaves = node.attributes.integers("leaf_targetids").size();
  const Ints leaf_targets = column(node, "leaf_targetids", leaves);
  const std::vector<double> weights = number_column(node, "leaf_weights", leaves);
  for (size_t i = 0; i < leaves; ++i) forest.add_leaf(std::array{Vote{leaf_targets[i], weights[i]}}, targets);

  const Ints modes = required_list(node, {"nodes_modes"}).to_ints();
  const size_t count = modes.size();
  const auto link = [&](int64_t index, bool is_leaf) {
    if (index < 0 || index >= static_cast<int64_t>(is_leaf ? leaves : count)) fail("there is no node {}", index);
    return static_cast<Link>(is_leaf ? ~index : index);
  };
  const Ints features = column(node, "nodes_featureids", count), nan_holds = nan_rules(node, count);
  const Ints if_true = column(node, "nodes_truenodeids", count), true_leaf = column(node, "nodes_trueleafs", count);
  const Ints if_false = column(node, "nodes_falsenodeids", count), false_leaf = column(node, "nodes_falseleafs", count);
  const std::vector<double> thresholds = number_column(node, "nodes_splits", count);
  forest.sets_ = read_sets(node);
  uint32_t sets = 0;
  for (size_t i = 0; i < count; ++i) {
    if (modes[i] < 0 || modes[i] > kMembership) fail("there is no node mode {}", modes[i]);
    forest.add_branch(modes[i], features[i], modes[i] == kMembership ? 0 : thresholds[i], nan_holds[i] != 0,
                      link(if_true[i], true_leaf[i] != 0), link(if_false[i], false_leaf[i] != 0));
    if (modes[i] == kMembership) forest.branches_.back().set = ++sets;
  }
  if (sets != forest.sets_.size()) fail("{} nodes test membership, but there are {} sets", sets, forest.sets_.size());
  for (const int64_t root : node.attributes.get<Ints>("tree_roots")) forest.roots_.push_back(link(root, false));
  forest.check_for_cycles();
  return forest;
}

Forest Forest::from_ids(const Node& node, const std::string& prefix, int64_t targets) {
  Forest forest;
  const std::vector<std::string> modes = node.attributes.texts("nodes_modes");
  const size_t count = modes.size();
  const Ints trees = column(node, "nodes_treeids", count), ids = column(node, "nodes_nodeids", count);
  std::map<std::pair<int64_t, int64_t>, Link> links;
  Link branches = 0, leaves = 0;
  for (size_t i = 0; i < count; ++i) {
    const Link link = modes[i] == "LEAF" ? ~leaves++ : branches++;
    const auto same_tree = links.lower_bound({trees[i], INT64_MIN});
    if (same_tree == links.end() || same_tree->first.first != trees[i]) forest.roots_.push_back(link);
    if (!links.insert({{trees[i], ids[i]}, link}).second) fail("tree {} has two nodes {}", trees[i], ids[i]);
  }
  const auto find = [&](int64_t tree, int64_t id) {
    const auto found = links.find({tree, id});
    if (found == links.end()) fail("tree {} has no node {}", tree, id);
    return found->second;
  };

  const Ints features = column(node, "nodes_featureids", count), nan_holds = nan_rules(node, count);
  const Ints if_true = column(node, "nodes_truenodeids", count), if_false = column(node, "nodes_falsenodeids", count);
  const std::vector<double> thresholds = number_column(node, "nodes_values", count);
  for (size_t i = 0; i < count; ++i) {
    if (modes[i] == "LEAF") continue;
    const int64_t mode = std::find(kComparisons.begin(), kComparisons.end(), modes[i]) - kComparisons.begin();
    if (mode == std::ssize(kComparisons)) fail("there is no node mode '{}'", modes[i]);
    forest.add_branch(mode, features[i], thresholds[i], nan_holds[i] != 0, find(trees[i], if_true[i]),
                      find(trees[i], if_false[i]));
  }

  const Ints vote_targets = node.attributes.integers(prefix + "_ids");
  const Ints vote_trees = column(node, prefix + "_treeids", vote_targets.size());
  const Ints vote_ids = column(node, prefix + "_nodeids", vote_targets.size());
  const std::vector<double> weights = number_column(node, prefix + "_weights", vote_targets.size());
  std::vector<std::vector<Vote>> votes(leaves);
  for (size_t i = 0; i < vote_targets.size(); ++i) {
    // Old converters also gave weights to branches, where they never count.
    if (const Link link = find(vote_trees[i], vote_ids[i]); link < 0)
      votes[~link].push_back({vote_targets[i], weights[i]});
  }
  for (const std::vector<Vote>& leaf : votes) forest.add_leaf(leaf, targets);
  forest.check_for_cycles();
  return forest;
}

void Forest::add_branch(int64_t mode, int64_t feature, double threshold, bool nan_holds, Link if_true, Link if_false) {
  if (feature < 0 || feature > INT32_MAX) fail("there is no feature {}", feature);
  feature_count_ = std::max(feature_count_, feature + 1);
  uint32_t outcomes = kOutcomes[mode];
  if (std::isnan(threshold)) {  // No number compares with it, so only the test for inequality holds.
    outcomes = (outcomes & 1) != 0 ? 0b1111 : 0;
    threshold = 0;
  }
  branches_.push_back(
      {threshold, {if_false, if_true}, static_cast<uint32_t>(feature), outcomes | uint32_t{nan_holds}, 0});
}

void Forest::add_leaf(std::span<const Vote> votes, int64_t targets) {
  for (const Vote& vote : votes) {
    if (vote.target < 0 || vote.target >= targets) fail("a leaf is for output {} of {}", vote.target, targets);
    votes_.push_back(vote);
  }
  vote_starts_.push_back(votes_.size());
}

/// Removes branches that nothing leads to until none is left, or only cycles are.
void Forest::check_for_cycles() const {
  std::vector<uint32_t> parents(branches_.size());
  for (const Branch& branch : branches_) {
    for (const Link next : branch.next) {
      if (next >= 0) ++parents[next];
    }
  }
  std::vector<Link> removed;
  for (size_t i = 0; i < parents.size(); ++i) {
    if (parents[i] == 0) removed.push_back(static_cast<Link>(i));
  }
  for (size_t i = 0; i < removed.size(); ++i) {
    for (const Link next : branches_[removed[i]].next) {
      if (next >= 0 && --parents[next] == 0) removed.push_back(next);
    }
  }
  if (removed.size() != branches_.size()) fail("the nodes of a tree form a cycle");
}

std::array<std::span<const Forest::Vote>, Forest::kWalks> Forest::walk(size_t first, const double* features) const {
  std::array<Link, kWalks> links;
  Link all = -1;
  for (size_t i = 0; i < kWalks; ++i) all &= links[i] = roots_[std::min(first + i, size() - 1)];
  while (all >= 0) {
    all = -1;
#pragma GCC unroll 8
    for (Link& link : links) {
      // A walk that has reached its leaf idles on the first branch.
      const Link at_leaf = link >> 31;
      const Branch& branch = branches_[link & ~at_leaf];
      const double x = features[branch.feature];
      const int outcome = int{x <= branch.threshold} + 2 * int{x >= branch.threshold};
      const bool taken = branch.set != 0 && outcome != 0 ? is_member(branch, x) : (branch.outcomes >> outcome) & 1;
      all &= link = (link & at_leaf) | (branch.next[taken] & ~at_leaf);
    }
  }
  std::array<std::span<const Vote>, kWalks> votes;
  for (size_t i = 0; i < std::min(kWalks, size() - first); ++i)
    votes[i] = {votes_.data() + vote_starts_[~links[i]], votes_.data() + vote_starts_[~links[i] + 1]};
  return votes;
}

bool Forest::is_member(const Branch& branch, double x) const {
  const std::vector<double>& set = sets_[branch.set - 1];
  return std::binary_search(set.begin(), set.end(), x);
}

}  // namespace strop
