// A piece's time = its groups + half of the cut at each end + the overhead - what the cache saves on its weights.

#include "blackbox/fit.h"

#include <algorithm>
#include <cmath>

#include "blackbox/least_squares.h"

namespace strop::blackbox {
namespace {

// How much better a fit with a cache must be to be believed: four standard errors.
constexpr double kCacheEvidence = 16;
constexpr double kSmallestCacheBytes = 1 << 20;
// No timing can say which side of a cut pays for it. This is the deviation of a share that is anywhere from 0 to 1.
constexpr double kShareError = 0.29;

double square(double x) { return x * x; }

/// The unknowns are the groups, the cuts, the machine's speed during each split, and the cache's gain for a byte.
class System {
 public:
  System(const std::vector<Observation>& groups, const std::vector<Split>& splits, const Overhead& overhead)
      : groups_(groups), splits_(splits), overhead_(overhead) {}

  size_t cut_unknown(size_t split) const { return groups_.size() + split; }
  size_t cache_unknown() const { return groups_.size() + 2 * splits_.size(); }

  static double cached_bytes(const Observation& piece, double capacity) {
    const double bytes = piece.traffic.weight_bytes;
    return bytes <= capacity ? bytes : capacity * square(capacity / bytes);
  }

  Solution solve(double cache_bytes) const {
    std::vector<Equation> equations;
    for (const Observation& group : groups_) {
      equations.push_back(explain(group, cache_bytes));
      equations.back().value += group.time.seconds;
    }
    const double rate = cut_seconds_per_byte();
    for (size_t i = 0; i < splits_.size(); ++i) {
      const Split& split = splits_[i];
      for (const Observation* piece : {&split.parent, &split.left, &split.right}) {
        if (piece->range == Range{0, groups_.back().range.end}) continue;
        equations.push_back(explain(*piece, cache_bytes));
        equations.back().terms.emplace_back(cut_unknown(i) + splits_.size(), -piece->time.seconds);
      }
      equations.push_back(expect_cut(i, rate));
    }
    return solve_non_negative(equations, cache_unknown() + 1);
  }

 private:
  Equation explain(const Observation& piece, double cache_bytes) const {
    Equation equation{.value = -overhead_.of(piece.traffic), .error = piece.time.error};
    for (size_t i = 0; i < groups_.size(); ++i) {
      if (piece.range.holds(groups_[i].range)) equation.terms.emplace_back(i, 1);
    }
    for (size_t i = 0; i < splits_.size(); ++i) {
      if (piece.range.touches(splits_[i].cut())) equation.terms.emplace_back(cut_unknown(i), 0.5);
    }
    equation.terms.emplace_back(cache_unknown(), -cached_bytes(piece, cache_bytes));
    return equation;
  }

  /// Over all splits. Those of small pieces are the precise ones, and decide it.
  double cut_seconds_per_byte() const {
    double moment = 0, weight = 0;
    for (const Split& split : splits_) {
      const Estimate cost = split.cost(overhead_);
      moment += split.crossing_bytes * cost.seconds / square(cost.error);
      weight += square(split.crossing_bytes / cost.error);
    }
    return weight > 0 ? std::max(moment / weight, 0.0) : 0;
  }

  /// The cost of a cut between two large pieces is lost in their noise, which would then fall on the two small groups
  /// beside it. So a cut is expected to cost what others do for as many bytes, unless its own split shows more.
  Equation expect_cut(size_t i, double rate) const {
    const Split& split = splits_[i];
    const Estimate own = split.cost(overhead_);
    const double expected = rate * split.crossing_bytes;
    double error = expected, beside = 0;
    for (const Observation& group : groups_) {
      if (!group.range.touches(split.cut())) continue;
      error += group.time.error / 2;
      beside += group.time.seconds;
    }
    const bool is_clear = own.seconds > 3 * own.error && own.seconds < beside;
    return {{{cut_unknown(i), 1}}, expected, is_clear ? std::max(error, own.seconds) : error};
  }

  const std::vector<Observation>& groups_;
  const std::vector<Split>& splits_;
  const Overhead& overhead_;
};

}  // namespace

Estimate Split::cost(const Overhead& overhead) const {
  const auto net = [&](const Observation& piece) { return piece.time.seconds - overhead.of(piece.traffic); };
  return {net(left) + net(right) - net(parent), std::hypot(left.time.error, right.time.error, parent.time.error)};
}

Fit fit(const std::vector<Observation>& groups, const std::vector<Split>& splits, const Overhead& overhead) {
  const System system(groups, splits, overhead);
  Solution best = system.solve(0);
  const auto freedom = static_cast<double>(std::max<size_t>(splits.size(), 1) * 2);
  const double convincing = best.misfit - kCacheEvidence * std::max(1.0, best.misfit / freedom / 4);

  // The gain shows only beside pieces that are too large for the cache, and the largest are halves.
  double weight_bytes = 0, cache_bytes = 0;
  for (const Observation& group : groups) weight_bytes += group.traffic.weight_bytes;
  for (int doublings = 0; std::ldexp(kSmallestCacheBytes, doublings) < weight_bytes / 3; ++doublings) {
    const double capacity = std::ldexp(kSmallestCacheBytes, doublings);
    if (Solution other = system.solve(capacity); other.misfit < std::min(best.misfit, convincing)) {
      best = std::move(other);
      cache_bytes = capacity;
    }
  }

  Fit result;
  for (size_t i = 0; i < splits.size(); ++i) result.cut_seconds.push_back(best.values[system.cut_unknown(i)]);
  const double underestimate = std::sqrt(std::max(1.0, best.misfit / freedom));
  for (size_t i = 0; i < groups.size(); ++i) {
    double error = underestimate * best.errors[i];
    for (size_t j = 0; j < splits.size(); ++j) {
      if (groups[i].range.touches(splits[j].cut())) error = std::hypot(error, kShareError * result.cut_seconds[j]);
    }
    result.groups.push_back({best.values[i], error});
    result.cache_seconds += best.values[system.cache_unknown()] * System::cached_bytes(groups[i], cache_bytes);
  }
  return result;
}

}  // namespace strop::blackbox
