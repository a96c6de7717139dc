#include <algorithm>
#include <cmath>

#include "base/cancel.h"
#include "ops/ml/parts.h"
#include "ops/ml/predictor.h"
#include "ops/ml/tables.h"

namespace strop {
namespace {

/// The probabilities of the classes, from `wins[i * count + j]`, the probability of class `i` given that it is `i` or
/// `j`. This is the second method of Wu, Lin and Weng (2004), stopped where LIBSVM stops it.
void couple_pairs(const std::vector<double>& wins, std::span<double> p) {
  const size_t count = p.size();
  std::vector<double> form(count * count);
  for (size_t i = 0; i < count; ++i) {
    for (size_t j = 0; j < count; ++j) {
      if (i == j) continue;
      form[i * count + i] += wins[j * count + i] * wins[j * count + i];
      form[i * count + j] = -wins[j * count + i] * wins[i * count + j];
    }
  }
  std::fill(p.begin(), p.end(), 1 / static_cast<double>(count));
  std::vector<double> gradient(count);
  for (int sweep = 0; sweep < 100; ++sweep) {
    for (size_t i = 0; i < count; ++i) gradient[i] = dot(p, &form[i * count]);
    const double level = dot(p, gradient.data());
    const auto settled = [&](double g) { return std::abs(g - level) < 0.005 / static_cast<double>(count); };
    if (std::all_of(gradient.begin(), gradient.end(), settled)) return;
    for (size_t i = 0; i < count; ++i) {
      const double step = (dot(p, gradient.data()) - gradient[i]) / form[i * count + i];
      p[i] += step;
      for (size_t j = 0; j < count; ++j) {
        gradient[j] = (gradient[j] + step * form[i * count + j]) / (1 + step);
        p[j] /= 1 + step;
      }
    }
  }
}

/// Without support vectors, the coefficients are those of a linear model.
class Svm : public Predictor {
 protected:
  Svm(const Node& node, bool classifies)
      : Predictor(node, classifies),
        coefficients_(required_list(node, {"coefficients"}).to_doubles()),
        offsets_(required_list(node, {"rho"}).to_doubles()),
        vectors_(find_numbers(node, {"support_vectors"})),
        kernel_(static_cast<Kernel>(node.attributes.choice("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"}))),
        parameters_(find_numbers(node, {"kernel_params"})) {
    if (!parameters_.empty() && parameters_.size() != 3) fail("kernel_params must have 3 elements");
    parameters_.resize(3);
    flops_per_row_ = 2 * static_cast<double>(vectors_.size() + coefficients_.size());
  }

  void set_sizes(int64_t vector_count, int64_t linear_functions) {
    vector_count_ = vector_count;
    const int64_t rows = vector_count != 0 ? vector_count : linear_functions;
    const int64_t total = std::ssize(vector_count != 0 ? vectors_ : coefficients_);
    if (rows < 1 || total < rows || total % rows != 0) fail("{} numbers do not make {} vectors", total, rows);
    feature_count_ = total / rows;
  }

  /// The kernel of `x` with each support vector.
  std::vector<double> similarities(std::span<const double> x) const {
    check_cancelled();
    const double gamma = parameters_[0], bias = parameters_[1], degree = parameters_[2];
    std::vector<double> values(vector_count_);
    for (size_t i = 0; i < values.size(); ++i) {
      const double* vector = &vectors_[i * x.size()];
      if (kernel_ == Kernel::kRbf) {
        double distance = 0;
        for (size_t k = 0; k < x.size(); ++k) distance += (x[k] - vector[k]) * (x[k] - vector[k]);
        values[i] = std::exp(-gamma * distance);
        continue;
      }
      values[i] = dot(x, vector);
      if (kernel_ == Kernel::kPolynomial) values[i] = std::pow(gamma * values[i] + bias, degree);
      if (kernel_ == Kernel::kSigmoid) values[i] = std::tanh(gamma * values[i] + bias);
    }
    return values;
  }

  std::vector<double> coefficients_;
  std::vector<double> offsets_;
  int64_t vector_count_ = 0;

 private:
  enum class Kernel { kLinear, kPolynomial, kRbf, kSigmoid };

  std::vector<double> vectors_;
  Kernel kernel_;
  std::vector<double> parameters_;
};

class SvmRegressor : public Svm {
 public:
  explicit SvmRegressor(const Node& node) : Svm(node, false), one_class_(node.attributes.flag("one_class")) {
    set_sizes(node.attributes.integer("n_supports", 0), 1);
    if (std::ssize(coefficients_) < vector_count_) fail("each support vector needs a coefficient");
  }

 private:
  void predict(const Batch& batch) const override {
    for (size_t row = 0; row < batch.size(); ++row) {
      const std::span<const double> x = batch.features_of(row);
      const double sum = vector_count_ > 0 ? dot(similarities(x), coefficients_.data()) : dot(x, coefficients_.data());
      const double score = sum + offsets_[0];
      batch.scores[row] = !one_class_ ? score : score > 0 ? 1 : -1;
      transform(batch.scores_of(row));
    }
  }

  bool one_class_;
};

/// Each pair of classes has a decision function, and the class that wins most pairs gives the label.
class SvmClassifier : public Svm {
 public:
  explicit SvmClassifier(const Node& node)
      : Svm(node, true), slopes_(find_numbers(node, {"prob_a"})), shifts_(find_numbers(node, {"prob_b"})) {
    for (const int64_t count : node.attributes.integers("vectors_per_class")) {
      if (count < 0) fail("vectors_per_class holds {}, which is negative", count);
      starts_.push_back(checked_add(starts_.back(), count));
    }
    const int64_t classes = score_count_ = labels_.size();
    set_sizes(starts_.back(), classes);
    if (vector_count_ == 0) return;
    const int64_t pairs = checked_mul(classes, classes - 1) / 2;
    if (classes < 2 || std::ssize(starts_) != classes + 1) fail("vectors_per_class must have 2 or more, one a class");
    if (std::ssize(coefficients_) != checked_mul(classes - 1, vector_count_) || std::ssize(offsets_) != pairs) {
      fail("coefficients and rho do not suit {} classes and {} support vectors", classes, vector_count_);
    }
    if (slopes_.size() != shifts_.size() || (!slopes_.empty() && std::ssize(slopes_) != pairs)) {
      fail("prob_a and prob_b must have one element for each pair of classes");
    }
    if (slopes_.empty() && classes > 2) score_count_ = pairs;
  }

 private:
  void predict(const Batch& batch) const override {
    for (size_t row = 0; row < batch.size(); ++row) {
      const auto method = vector_count_ > 0 ? &SvmClassifier::by_pairs : &SvmClassifier::by_linear_model;
      batch.classes[row] = (this->*method)(batch.features_of(row), batch.scores_of(row));
    }
  }

  int64_t by_linear_model(std::span<const double> x, std::span<double> scores) const {
    for (size_t i = 0; i < scores.size(); ++i) scores[i] = dot(x, &coefficients_[i * x.size()]) + offsets_[0];
    const int64_t best = position_of_largest(scores);
    transform(scores);
    return best;
  }

  int64_t by_pairs(std::span<const double> x, std::span<double> scores) const {
    const std::vector<double> kernel = similarities(x);
    const auto share = [&](size_t own, size_t coefficient_row) {
      return dot(std::span(kernel).subspan(starts_[own], starts_[own + 1] - starts_[own]),
                 coefficients_.data() + coefficient_row * vector_count_ + starts_[own]);
    };
    const size_t classes = labels_.size();
    std::vector<double> votes(classes), wins(slopes_.empty() ? 0 : classes * classes);
    for (size_t i = 0, pair = 0; i < classes; ++i) {
      for (size_t j = i + 1; j < classes; ++j, ++pair) {
        const double decision = share(i, j - 1) + share(j, i) + offsets_[pair];
        ++votes[decision > 0 ? i : j];
        if (wins.empty()) {
          scores[pair] = decision;
          continue;
        }
        wins[i * classes + j] = std::clamp(logistic(-decision * slopes_[pair] - shifts_[pair]), 1e-7, 1 - 1e-7);
        wins[j * classes + i] = 1 - wins[i * classes + j];
      }
    }
    if (!wins.empty()) couple_pairs(wins, scores);
    if (wins.empty() && classes == 2) {
      transform_binary(scores[0], false, scores);
    } else {
      transform(scores);
    }
    return position_of_largest(votes);
  }

  /// Where each class's support vectors start, and then where they all end.
  Ints starts_ = {0};
  /// Platt's scaling of each pair's decision to a probability, if the model has it.
  std::vector<double> slopes_;
  std::vector<double> shifts_;
};

}  // namespace

void register_svms(Registry& registry) {
  registry.add<SvmClassifier>("SVMClassifier", 1, kMlDomain);
  registry.add<SvmRegressor>("SVMRegressor", 1, kMlDomain);
}

}  // namespace strop
