#include "quantize/judge.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "verify/difference.h"

namespace strop::quant {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// What the search keeps in hand for samples that it has not seen.
constexpr double kLeastErrorMargin = 0.1;
constexpr double kUsableShareOfLoss = 0.5;
constexpr double kNegligibleLoss = 1e-3;
// A share of rows is rarely a round binary fraction.
constexpr double kRounding = 1e-12;

class OutputError {
 public:
  void add(const Tensor& actual, const Tensor& expected) {
    double difference = 0, energy = 0;
    if (!is_float(expected.dtype()) || actual.shape() != expected.shape()) {
      difference = std::pow(measure_difference(actual, expected).error, is_container(expected.dtype()) ? 2 : 1);
      energy = 1;
      is_share_ = !is_float(expected.dtype()) && !is_container(expected.dtype());
    } else {
      const std::vector<double> a = actual.to_doubles(), b = expected.to_doubles();
      for (size_t i = 0; i < a.size(); ++i) {
        if (std::isfinite(a[i]) && std::isfinite(b[i])) {
          difference += (a[i] - b[i]) * (a[i] - b[i]);
          energy += b[i] * b[i];
        } else if (a[i] != b[i] && !(std::isnan(a[i]) && std::isnan(b[i]))) {
          difference = kInfinity;
        }
      }
    }
    parts_.emplace_back(difference, energy);
    difference_ += difference;
    energy_ += energy;
  }

  double error() const { return root(ratio()); }

  /// Two standard errors of the difference between two such sets of samples.
  double bound() const {
    if (ratio() == 0 || std::isinf(ratio())) return ratio();
    double variance = 0;
    for (const auto& [difference, energy] : parts_) variance += std::pow((difference - ratio() * energy) / energy_, 2);
    return std::max(root(ratio() + 2 * std::sqrt(2 * variance)), error() * (1 + kLeastErrorMargin));
  }

 private:
  double ratio() const { return difference_ == 0 ? 0 : energy_ > 0 ? difference_ / energy_ : kInfinity; }
  double root(double ratio) const { return is_share_ ? ratio : std::sqrt(ratio); }

  std::vector<std::pair<double, double>> parts_;
  double difference_ = 0;
  double energy_ = 0;
  bool is_share_ = false;
};

bool holds_classes(const Tensor& output) {
  return is_integer(output.dtype()) || (is_float(output.dtype()) && output.rank() > 0 && output.dim(-1) > 1);
}

/// The position of each row's largest score. Integers are classes already.
Ints classes_of(const Tensor& output) {
  if (is_integer(output.dtype())) return output.to_ints();
  const std::vector<double> scores = output.to_doubles();
  Ints classes;
  for (auto row = scores.begin(); row != scores.end(); row += output.dim(-1))
    classes.push_back(std::max_element(row, row + output.dim(-1)) - row);
  return classes;
}

double matches(const Ints& classes, std::span<const int64_t> others) {
  double count = 0;
  for (size_t i = 0; i < std::min(classes.size(), others.size()); ++i) count += classes[i] == others[i];
  return count;
}

/// How far each row's best score leads the next, and how much the candidate moves such leads.
class Margins {
 public:
  void add(const Tensor& actual, const Tensor& expected) {
    if (!is_float(expected.dtype()) || actual.shape() != expected.shape()) return;
    const std::vector<double> a = actual.to_doubles(), b = expected.to_doubles();
    const size_t width = expected.dim(-1);
    for (size_t row = 0; row < b.size() && rows_.size() < kMostRows; row += width) {
      size_t best = row, next = row + 1;
      if (b[next] > b[best]) std::swap(best, next);
      for (size_t i = row + 2; i < row + width; ++i) {
        if (b[i] > b[next]) next = b[i] > b[best] ? std::exchange(best, i) : i;
      }
      if (!std::isfinite(b[best] - b[next])) continue;
      const double lead = b[best] - b[next];
      rows_.emplace_back(lead, std::pow(a[best] - a[next] - lead, 2));
    }
  }

  /// If the movements are normal. A classifier that saturates moves most where it is least sure, so the closest rows
  /// may set their size. Whether a few samples hold a near tie is luck, so leads are taken to be spread evenly below
  /// the closest tenth, or below the median if that is worse.
  std::optional<double> expected_agreement() {
    constexpr size_t kMostClosest = 32;
    constexpr size_t kFewestClosest = 3;
    std::ranges::sort(rows_, {}, &std::pair<double, double>::first);
    double sum = 0, deviation = 0;
    for (size_t i = 1; i <= rows_.size(); ++i) {
      sum += rows_[i - 1].second;
      if (i >= std::min(std::max(kFewestClosest, rows_.size() / 20), rows_.size()))
        deviation = std::max(deviation, std::sqrt(sum / static_cast<double>(i)));
    }
    if (deviation == 0) return std::nullopt;
    const auto flips_if_even_up_to = [&](size_t row) {
      const double share = static_cast<double>(row + 1) / static_cast<double>(rows_.size());
      return std::min(share * deviation / std::sqrt(2 * std::numbers::pi) / rows_[row].first, 0.5);
    };
    return 1 - std::max(flips_if_even_up_to(std::min(rows_.size() / 10, kMostClosest)),
                        flips_if_even_up_to(rows_.size() / 2));
  }

 private:
  static constexpr size_t kMostRows = 1 << 16;
  /// Each row's lead, and the square of its movement.
  std::vector<std::pair<double, double>> rows_;
};

std::vector<NamedTensor> named(const std::vector<Tensor>& outputs, const Session& session) {
  std::vector<NamedTensor> list;
  for (const Tensor& output : outputs) list.push_back({session.outputs()[list.size()].name, output});
  return list;
}

}  // namespace

void Budget::check(size_t samples) const {
  if (!(max_error.value_or(0) >= 0 && max_drop.value_or(0) >= 0)) fail("a budget cannot be negative");
  if (!(min_agreement.value_or(0) >= 0 && min_agreement.value_or(0) <= 1))
    fail("the least agreement is a share from 0 to 1, not {}", *min_agreement);
  if (!labels.empty() && metric) fail("give labels or a metric, not both");
  if (max_drop && labels.empty() && !metric) fail("a largest drop needs labels or a metric to measure it by");
  if (!labels.empty() && (samples == 0 || labels.size() % samples != 0))
    fail("there are {} for {}", plural(labels.size(), "label"), plural(samples, "sample"));
}

std::string Budget::shortfall(const Score& score) const {
  if (max_error && !(score.error <= *max_error))
    return fmt::format("the error is {:.3g}, and {} is allowed", score.error, *max_error);
  if (min_agreement && *score.agreement + kRounding < *min_agreement)
    return fmt::format("top-1 agreement is {:.4g}, and {} is needed", *score.agreement, *min_agreement);
  if (max_drop && !(*score.float_metric - *score.metric <= *max_drop + kRounding))
    return fmt::format("the score falls by {:.4g}, and {} is allowed", *score.float_metric - *score.metric, *max_drop);
  return {};
}

bool Budget::is_safely_met(const Score& score) const {
  if (max_error && !(score.error_bound <= *max_error)) return false;
  if (min_agreement) {
    const double usable = (1 - *min_agreement) * kUsableShareOfLoss;
    // With a forecast to go by, one unlucky tie is no reason to refuse.
    const double luck = score.expected_agreement ? 1 / score.rows : 0;
    if (1 - *score.agreement > std::min(usable + luck, 1 - *min_agreement + kRounding) ||
        !(1 - score.expected_agreement.value_or(1) <= std::max(usable, kNegligibleLoss)))
      return false;
  }
  return !max_drop || *score.float_metric - *score.metric <= *max_drop * kUsableShareOfLoss;
}

std::string Budget::describe() const {
  std::string text;
  const auto add = [&](const std::optional<double>& limit, std::string_view what) {
    if (limit) text += fmt::format("{}{} {}", text.empty() ? "" : ", ", what, *limit);
  };
  add(max_error, "error at most");
  add(min_agreement, "top-1 agreement at least");
  add(max_drop, metric ? "metric down by at most" : "accuracy down by at most");
  return text;
}

Judge::Judge(const Session& reference, const Samples& samples, std::vector<size_t> indices, const Budget& budget,
             bool remembers)
    : reference_(reference), samples_(samples), indices_(std::move(indices)), budget_(budget), remembers_(remembers) {}

void Judge::shorten(size_t count) { indices_.resize(std::min(indices_.size(), count)); }

Score Judge::score(const Session& candidate, const Effort& effort) { return compare(candidate, size(), true, effort); }

double Judge::error(const Session& candidate, size_t count) {
  return compare(candidate, std::min(count, size()), false, Effort()).error;
}

std::vector<Tensor> Judge::expected(size_t position) {
  if (position < expected_.size()) return expected_[position];
  std::vector<Tensor> outputs = samples_.run(reference_, indices_[position]);
  if (remembers_) expected_.push_back(outputs);
  return outputs;
}

Score Judge::compare(const Session& candidate, size_t count, bool with_metric, const Effort& effort) {
  constexpr size_t kFewestSamples = 4;
  std::vector<OutputError> errors(reference_.outputs().size());
  std::vector<std::vector<NamedTensor>> all_actual, all_expected;
  Margins margins;
  double rows = 0, agreed = 0, right = 0, float_right = 0;
  Score score;
  for (size_t& done = score.samples; done < count && (done < kFewestSamples || !effort.is_spent()); ++done) {
    effort.report(fmt::format("checking: sample {} of {}", done + 1, count));
    const size_t index = indices_[done];
    const std::vector<Tensor> wanted = expected(done), actual = samples_.run(candidate, index);
    for (size_t i = 0; i < errors.size(); ++i) errors[i].add(actual[i], wanted[i]);
    if (with_metric && budget_.metric) {
      all_actual.push_back(named(actual, reference_));
      all_expected.push_back(named(wanted, reference_));
    }
    if (wanted.empty() || !holds_classes(wanted[0])) continue;
    const Ints classes = classes_of(wanted[0]), found = holds_classes(actual[0]) ? classes_of(actual[0]) : Ints();
    rows += static_cast<double>(classes.size());
    agreed += matches(found, classes);
    margins.add(actual[0], wanted[0]);
    if (budget_.labels.empty()) continue;
    const size_t each = budget_.labels.size() / samples_.count;
    if (each != classes.size())
      samples_.blame(index, fmt::format("it has {}, but the first output has {}", plural(each, "label"),
                                        plural(classes.size(), "row")));
    right += matches(found, std::span(budget_.labels).subspan(index * each, each));
    float_right += matches(classes, std::span(budget_.labels).subspan(index * each, each));
  }

  for (size_t i = 0; i < errors.size(); ++i) {
    score.errors.emplace_back(reference_.outputs()[i].name, errors[i].error());
    score.error = std::max(score.error, errors[i].error());
    score.error_bound = std::max(score.error_bound, errors[i].bound());
  }
  if (rows > 0) {
    score.rows = rows;
    score.agreement = agreed / rows;
    score.expected_agreement = margins.expected_agreement();
  } else if (budget_.min_agreement || !budget_.labels.empty()) {
    fail("top-1 needs a first output that holds classes, or their scores along its last axis");
  }
  if (!budget_.labels.empty()) {
    score.metric = right / rows;
    score.float_metric = float_right / rows;
  } else if (!all_actual.empty()) {
    score.metric = budget_.metric(all_actual, std::span(indices_).first(score.samples));
    score.float_metric = budget_.metric(all_expected, std::span(indices_).first(score.samples));
  }
  return score;
}

}  // namespace strop::quant
