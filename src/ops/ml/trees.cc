// The tree ensembles. Their `nodes_hitrates` are hints with no effect on the result.

#include <algorithm>

#include "base/cancel.h"
#include "ops/ml/forest.h"
#include "ops/ml/parts.h"
#include "ops/ml/predictor.h"
#include "ops/ml/tables.h"

namespace strop {
namespace {

class Trees : public Predictor {
 protected:
  /// Numbered as TreeEnsemble's `aggregate_function`.
  enum class Aggregate { kAverage, kSum, kMin, kMax };

  Trees(const Node& node, bool classifies)
      : Predictor(node, classifies), base_(find_numbers(node, {"base_values", "base_values_as_tensor"})) {
    score_count_ = classifies ? labels_.size() : node.attributes.get<int64_t>("n_targets");
    if (score_count_ < 1) fail("n_targets is {}, but must be positive", score_count_);
    forest_ = node.op_type == "TreeEnsemble" ? Forest::from_arrays(node, score_count_)
                                             : Forest::from_ids(node, classifies ? "class" : "target", score_count_);
    if (!base_.empty() && std::ssize(base_) != score_count_ &&
        !(classifies && score_count_ == 2 && base_.size() == 1)) {
      fail("{} base values do not suit {} scores", base_.size(), score_count_);
    }
    feature_count_ = forest_.feature_count();
    allows_more_features_ = true;
    flops_per_row_ = static_cast<double>(forest_.size());
  }

  /// Combines the trees' votes, and returns which scores had any.
  std::vector<uint8_t> collect_votes(const Batch& batch) const {
    std::vector<uint8_t> voted(batch.scores.size());
    for (size_t tree = 0; tree < forest_.size(); tree += Forest::kWalks) {
      if (tree % 64 == 56) check_cancelled();
      for (size_t row = 0; row < batch.size(); ++row) {
        for (const auto& leaf : forest_.walk(tree, batch.features_of(row).data())) {
          for (const auto& [target, weight] : leaf) {
            const size_t i = row * batch.score_count + target;
            double& score = batch.scores[i];
            if (aggregate_ <= Aggregate::kSum) {
              score += weight;
            } else if (voted[i] == 0 || (aggregate_ == Aggregate::kMin ? weight < score : weight > score)) {
              score = weight;
            }
            voted[i] = 1;
          }
        }
      }
    }
    return voted;
  }

  void add_base(std::span<double> scores) const {
    for (size_t i = 0; i < base_.size(); ++i) scores[i] += base_[i];
  }

  Forest forest_;
  std::vector<double> base_;
  Aggregate aggregate_ = Aggregate::kSum;
};

/// TreeEnsemble and TreeEnsembleRegressor.
class TreeRegressor : public Trees {
 public:
  explicit TreeRegressor(const Node& node) : Trees(node, false) {
    if (node.op_type == "TreeEnsemble") {
      const int64_t number = node.attributes.integer("aggregate_function", 1);
      if (number < 0 || number > 3) fail("aggregate_function is {}, but must be from 0 to 3", number);
      aggregate_ = static_cast<Aggregate>(number);
      score_dtype_ = DType::kUndefined;
    } else {
      constexpr std::array kByName = {Aggregate::kSum, Aggregate::kAverage, Aggregate::kMin, Aggregate::kMax};
      aggregate_ = kByName[node.attributes.choice("aggregate_function", {"SUM", "AVERAGE", "MIN", "MAX"})];
    }
  }

 private:
  void predict(const Batch& batch) const override {
    collect_votes(batch);
    if (aggregate_ == Aggregate::kAverage) {
      for (double& score : batch.scores) score /= static_cast<double>(forest_.size());
    }
    for (size_t row = 0; row < batch.size(); ++row) {
      add_base(batch.scores_of(row));
      transform(batch.scores_of(row));
    }
  }
};

class TreeClassifier : public Trees {
 public:
  explicit TreeClassifier(const Node& node) : Trees(node, true) {
    const auto votes = forest_.all_votes();
    binary_ = score_count_ == 2 && base_.size() < 2 &&
              std::ranges::all_of(votes, [&](const Forest::Vote& vote) { return vote.target == votes[0].target; });
    probabilities_ = std::ranges::all_of(votes, [](const Forest::Vote& vote) { return vote.weight >= 0; }) &&
                     (post_transform_ == PostTransform::kNone || post_transform_ == PostTransform::kProbit);
  }

 private:
  void predict(const Batch& batch) const override {
    const std::vector<uint8_t> voted = collect_votes(batch);
    for (size_t row = 0; row < batch.size(); ++row) {
      const std::span<double> scores = batch.scores_of(row);
      add_base(scores);
      if (binary_) {
        const double score = static_cast<float>(scores[0] + scores[1]);  // So that an even vote is exactly a half.
        batch.classes[row] = score > (probabilities_ ? 0.5 : 0) ? 1 : 0;
        transform_binary(score, probabilities_, scores);
        continue;
      }
      // A class with neither a vote nor a base value cannot win, even over negative scores.
      int64_t best = -1;
      for (size_t i = 0; i < scores.size(); ++i) {
        const bool stands = voted[row * scores.size() + i] != 0 || i < base_.size();
        if (stands && (best < 0 || scores[i] > scores[best])) best = static_cast<int64_t>(i);
      }
      batch.classes[row] = std::max<int64_t>(best, 0);
      transform(scores);
    }
  }

  /// Two classes share one score, which is that of the second whichever id the leaves give it.
  bool binary_;
  bool probabilities_;
};

}  // namespace

void register_trees(Registry& registry) {
  registry.add<TreeRegressor>("TreeEnsemble", 5, kMlDomain);
  registry.add<TreeRegressor>("TreeEnsembleRegressor", 1, kMlDomain);
  registry.add<TreeClassifier>("TreeEnsembleClassifier", 1, kMlDomain);
}

}  // namespace strop
