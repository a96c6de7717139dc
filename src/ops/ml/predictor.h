#pragma once

#include "ops/operator.h"

namespace strop {

/// Numbered as TreeEnsemble's `post_transform`.
enum class PostTransform { kNone, kSoftmax, kLogistic, kSoftmaxZero, kProbit };

double logistic(double x);
double dot(std::span<const double> a, const double* b);
/// The position of the first of the largest.
int64_t position_of_largest(std::span<const double> values);

/// A model that scores each row of `[rows, features]`, or one row of `[features]`. A classifier gives labels first.
class Predictor : public Operator {
 public:
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;
  Cost cost(Facts in, std::span<const Fact> out) const override;

 protected:
  /// Some rows of the input, with their scores and the positions of their labels. Both start as zeros.
  struct Batch {
    size_t size() const { return classes.size(); }
    std::span<const double> features_of(size_t row) const { return features.subspan(row * width, width); }
    std::span<double> scores_of(size_t row) const { return scores.subspan(row * score_count, score_count); }

    std::span<const double> features;
    size_t width;
    std::span<double> scores;
    size_t score_count;
    std::span<int64_t> classes;
  };

  /// Reads `post_transform`, and a classifier's labels.
  Predictor(const Node& node, bool classifies);

  virtual void predict(const Batch& batch) const = 0;

  void transform(std::span<double> scores) const;
  /// Gives two classes their scores, from the one that a model has for the second: a probability or else a margin.
  void transform_binary(double score, bool is_probability, std::span<double> scores) const;

  PostTransform post_transform_;
  /// No tensor for a regressor.
  Tensor labels_;
  int64_t score_count_ = 1;
  int64_t feature_count_ = 0;
  /// Whether a row may be wider than `feature_count_`.
  bool allows_more_features_ = false;
  /// Undefined for the input's type.
  DType score_dtype_ = DType::kF32;
  double flops_per_row_ = 0;
};

}  // namespace strop
