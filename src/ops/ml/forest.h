#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace strop {

/// Decision trees, with every index in range and no cycle.
class Forest {
 public:
  /// What a leaf adds to one score.
  struct Vote {
    int64_t target;
    double weight;
  };

  /// From TreeEnsemble's attributes.
  static Forest from_arrays(const Node& node, int64_t targets);
  /// From those of the older operators, whose nodes have ids. The leaves' attributes start with `prefix`.
  static Forest from_ids(const Node& node, const std::string& prefix, int64_t targets);

  size_t size() const { return roots_.size(); }
  /// One more than the highest feature that is read.
  int64_t feature_count() const { return feature_count_; }
  std::span<const Vote> all_votes() const { return votes_; }

  static constexpr size_t kWalks = 8;

  /// The votes of the leaves that `features` reach in up to `kWalks` trees from `first` on. The walks go in step and
  /// without jumps, so that one's loads overlap the others'.
  std::array<std::span<const Vote>, kWalks> walk(size_t first, const double* features) const;

 private:
  /// The index of a branch, or the complement of that of a leaf.
  using Link = int32_t;

  struct Branch {
    double threshold;
    /// Where the test fails, and where it holds.
    std::array<Link, 2> next;
    uint32_t feature;
    /// When the test holds. From the lowest bit: the feature is NaN, less than, greater than, equal to the threshold.
    uint32_t outcomes : 4;
    /// For a test of membership, one more than the set's index.
    uint32_t set : 28;
  };

  void add_branch(int64_t mode, int64_t feature, double threshold, bool nan_holds, Link if_true, Link if_false);
  void add_leaf(std::span<const Vote> votes, int64_t targets);
  void check_for_cycles() const;
  bool is_member(const Branch& branch, double x) const;

  std::vector<Link> roots_;
  std::vector<Branch> branches_;
  std::vector<size_t> vote_starts_ = {0};
  std::vector<Vote> votes_;
  /// Each is sorted.
  std::vector<std::vector<double>> sets_;
  int64_t feature_count_ = 0;
};

}  // namespace strop
