#include "ops/ml/predictor.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "base/cancel.h"
#include "base/convert.h"
#include "base/memory.h"
#include "ops/ml/tables.h"

namespace strop {
namespace {

PostTransform read_post_transform(const Node& node) {
  const int64_t number =
      node.op_type == "TreeEnsemble"
          ? node.attributes.integer("post_transform", 0)
          : node.attributes.choice("post_transform", {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"});
  if (number < 0 || number > 4) fail("post_transform is {}, but must be from 0 to 4", number);
  return static_cast<PostTransform>(number);
}

/// By Winitzki's approximation of the inverse error function, which is what ONNX's reference defines it to be.
double probit(double p) {
  constexpr double kA = 0.147;
  const double log = std::log(4 * p * (1 - p));
  const double middle = 2 / (std::numbers::pi * kA) + log / 2;
  return std::copysign(std::sqrt(2 * (std::sqrt(middle * middle - log / kA) - middle)), p - 0.5);
}

void softmax(std::span<double> scores, bool keep_zeros) {
  const double largest = scores[position_of_largest(scores)];
  double sum = 0;
  for (double& score : scores) sum += score = keep_zeros && std::abs(score) <= 1e-7 ? 0 : std::exp(score - largest);
  if (sum == 0) return;
  for (double& score : scores) score /= sum;
}

}  // namespace

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

double dot(std::span<const double> a, const double* b) {
  // Independent sums, which compilers put in vectors.
  constexpr size_t kChains = 8;
  double sums[kChains] = {};
  size_t i = 0;
  for (; i + kChains <= a.size(); i += kChains) {
    for (size_t j = 0; j < kChains; ++j) sums[j] += a[i + j] * b[i + j];
  }
  return std::inner_product(a.data() + i, a.data() + a.size(), b + i, std::accumulate(sums, sums + kChains, 0.0));
}

int64_t position_of_largest(std::span<const double> values) {
  return std::max_element(values.begin(), values.end()) - values.begin();
}

Predictor::Predictor(const Node& node, bool classifies) : post_transform_(read_post_transform(node)) {
  if (classifies) labels_ = required_list(node, {"classlabels_strings", "classlabels_int64s", "classlabels_ints"});
}

void Predictor::infer(Facts in, std::span<Fact> out) const {
  const Fact& x = in[0];
  require_numeric(x);
  const size_t outputs = labels_ ? 2 : 1;
  if (out.size() != outputs) fail("it must have {} outputs", outputs);
  if (labels_) out[0].dtype = labels_.dtype();
  out.back().dtype = score_dtype_ != DType::kUndefined ? score_dtype_ : x.dtype;
  require_float(out.back());
  if (x.rank() != 1 && x.rank() != 2) fail("the input must have rank 1 or 2, but is {}", describe(x));
  if (allows_more_features_ ? x.dim(-1).upper_bound() < feature_count_ : !may_equal(x.dim(-1), feature_count_)) {
    fail("the model reads {} features, but the input is {}", feature_count_, describe(x));
  }
  const Dim rows = x.rank() == 2 ? x.dim(0) : 1;
  if (labels_) out[0].shape = Dims{rows};
  out.back().shape = Dims{rows, score_count_};
}

void Predictor::reference(const Call& call) const {
  const Tensor& x = call.in[0];
  Tensor& y = call.out.back();
  const size_t rows = y.dim(0), width = x.dim(-1), count = score_count_;
  const size_t step = std::min<size_t>(rows, 128);  // Enough rows to reuse a tree while it is in the cache.
  check_memory(step * (width + count), sizeof(double));
  std::vector<double> features, scores;
  Ints classes;
  for (size_t first = 0; first < rows; first += step) {
    check_cancelled();
    const size_t size = std::min(step, rows - first);
    features.resize(size * width);
    scores.assign(size * count, 0);
    classes.assign(size, 0);
    if (width > 0) widen(x.dtype(), x.bytes() + first * width * size_of(x.dtype()), features.size(), features.data());
    predict({features, width, scores, count, classes});
    narrow(scores.data(), scores.size(), y.dtype(), y.mutable_bytes() + first * count * size_of(y.dtype()));
    for (size_t row = 0; labels_ && row < size; ++row) {
      copy_element(labels_, classes[row], call.out[0], static_cast<int64_t>(first + row));
    }
  }
}

Cost Predictor::cost(Facts in, std::span<const Fact> out) const {
  Cost cost = Operator::cost(in, out);
  cost.flops = flops_per_row_ * static_cast<double>(in[0].rank() == 2 ? in[0].dim(0).value() : 1);
  return cost;
}

void Predictor::transform(std::span<double> scores) const {
  switch (post_transform_) {
    case PostTransform::kNone:
      return;
    case PostTransform::kSoftmax:
    case PostTransform::kSoftmaxZero:
      return softmax(scores, post_transform_ == PostTransform::kSoftmaxZero);
    case PostTransform::kLogistic:
    case PostTransform::kProbit:
      for (double& score : scores) score = post_transform_ == PostTransform::kProbit ? probit(score) : logistic(score);
  }
}

void Predictor::transform_binary(double score, bool is_probability, std::span<double> scores) const {
  const bool complement =
      post_transform_ == PostTransform::kProbit || (is_probability && post_transform_ == PostTransform::kNone);
  scores[0] = complement ? 1 - score : -score;
  scores[1] = score;
  transform(scores);
}

}  // namespace strop
