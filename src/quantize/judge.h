#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "quantize/effort.h"
#include "quantize/samples.h"

namespace strop::quant {

/// Scores the outputs for some samples, given with their positions in the data. Higher is better.
using Metric =
    std::function<double(std::span<const std::vector<NamedTensor>> outputs, std::span<const size_t> indices)>;

struct Score {
  size_t samples = 0;
  /// Each output's relative L2 error over all the samples. For other types than floats, the share that differs.
  std::vector<std::pair<std::string, double>> errors;
  /// The largest of them, and what as many new samples are unlikely to exceed.
  double error = 0;
  double error_bound = 0;
  /// The share of the first output's rows whose largest element stays the largest.
  std::optional<double> agreement;
  /// What the rows' margins and the size of the error predict, which varies less.
  std::optional<double> expected_agreement;
  /// How many were compared.
  double rows = 0;
  /// The accuracy against the labels or the user's metric, and the same for the float model.
  std::optional<double> metric;
  std::optional<double> float_metric;
};

/// Every limit that is set must hold.
struct Budget {
  bool is_set() const { return max_error || min_agreement || max_drop; }
  bool counts_rows() const { return min_agreement || (max_drop && !labels.empty()); }
  /// Fails on limits that are out of range or lack what they need.
  void check(size_t samples) const;
  /// What `score` misses, or nothing.
  std::string shortfall(const Score& score) const;
  /// Whether it is met with enough to spare that new samples should meet it too.
  bool is_safely_met(const Score& score) const;
  std::string describe() const;

  std::optional<double> max_error;
  std::optional<double> min_agreement;
  /// How far the accuracy or the metric may fall.
  std::optional<double> max_drop;
  /// The classes of all the samples' rows, in order.
  Ints labels;
  Metric metric;
};

/// Compares candidates with a reference on some samples. All that it is given must outlive it.
class Judge {
 public:
  /// With `remembers`, the reference runs each sample once.
  Judge(const Session& reference, const Samples& samples, std::vector<size_t> indices, const Budget& budget,
        bool remembers);

  size_t size() const { return indices_.size(); }
  /// Leaves out all but the first samples from now on.
  void shorten(size_t count);
  /// Stops early, with fewer samples, when the effort is spent.
  Score score(const Session& candidate, const Effort& effort = Effort());
  /// The largest error on the first samples.
  double error(const Session& candidate, size_t count);

 private:
  Score compare(const Session& candidate, size_t count, bool with_metric, const Effort& effort);
  std::vector<Tensor> expected(size_t position);

  const Session& reference_;
  const Samples& samples_;
  std::vector<size_t> indices_;
  const Budget& budget_;
  bool remembers_;
  std::vector<std::vector<Tensor>> expected_;
};

}  // namespace strop::quant
