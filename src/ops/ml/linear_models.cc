#include "ops/ml/parts.h"
#include "ops/ml/predictor.h"
#include "ops/ml/tables.h"

namespace strop {
namespace {

/// LinearClassifier and LinearRegressor. `multi_class` only records how a classifier was trained.
class LinearModel : public Predictor {
 public:
  LinearModel(const Node& node, bool classifies)
      : Predictor(node, classifies),
        coefficients_(required_list(node, {"coefficients"}).to_doubles()),
        intercepts_(find_numbers(node, {"intercepts"})) {
    score_count_ = classifies ? labels_.size() : node.attributes.integer("targets", 1);
    binary_ = classifies && score_count_ == 2 && intercepts_.size() == 1;
    const int64_t functions = binary_ ? 1 : score_count_;
    if (functions < 1 || std::ssize(coefficients_) % functions != 0) {
      fail("{} coefficients do not divide among {} scores", coefficients_.size(), functions);
    }
    if (intercepts_.empty()) intercepts_.resize(functions);
    if (std::ssize(intercepts_) != functions)
      fail("{} intercepts do not suit {} scores", intercepts_.size(), functions);
    feature_count_ = std::ssize(coefficients_) / functions;
    flops_per_row_ = 2 * static_cast<double>(coefficients_.size());
  }

 private:
  void predict(const Batch& batch) const override {
    for (size_t row = 0; row < batch.size(); ++row) {
      const std::span<double> scores = batch.scores_of(row);
      for (size_t i = 0; i < intercepts_.size(); ++i) {
        scores[i] = dot(batch.features_of(row), &coefficients_[i * batch.width]) + intercepts_[i];
      }
      if (binary_) {
        batch.classes[row] = scores[0] > 0 ? 1 : 0;
        transform_binary(scores[0], true, scores);
      } else {
        batch.classes[row] = position_of_largest(scores);
        transform(scores);
      }
    }
  }

  std::vector<double> coefficients_;
  std::vector<double> intercepts_;
  /// Two classes share one function.
  bool binary_;
};

}  // namespace

void register_linear_models(Registry& registry) {
  registry.add<LinearModel, true>("LinearClassifier", 1, kMlDomain);
  registry.add<LinearModel, false>("LinearRegressor", 1, kMlDomain);
}

}  // namespace strop
