// A piece's time = its groups + half of the cut at each end + the overhead - what it gains from being small.

#include "blackbox/fit.h"

#include <algorithm>
#include <cmath>

#include "blackbox/least_squares.h"

namespace strop::blackbox {
namespace {

constexpr double kSmallestCacheBytes = 1 << 20;
// Before any timing, each kind of gain is expected to be within about this share of the model's time.
constexpr double kExpectedGain = 0.1;
// No timing can say which side of a cut pays for it. This is the deviation of a share that is anywhere from 0 to 1.
constexpr double kShareError = 0.29;

double square(double x) { return x * x; }

/// The unknowns are the groups, the cuts, the machine's speed during each split, a cut's cost for a byte, and the
/// gains.
class System {
 public:
  System(const Timings& timings, const Overhead& overhead)
      : timings_(timings), groups_(timings.groups), splits_(timings.splits), overhead_(overhead) {
    for (const Observation& group : groups_) total_seconds_ += group.time.seconds;
    // A gain from a cache shows only beside pieces that are too large for it.
    double largest = 0;
    for (const Observation& half : timings.halves) largest = std::max(largest, half.traffic.weight_bytes);
    while (cache_bytes(caches_) < largest) ++caches_;
  }

  size_t cut_unknown(size_t split) const { return groups_.size() + split; }
  size_t speed_unknown(size_t split) const { return cut_unknown(splits_.size()) + split; }
  size_t rate_unknown() const { return speed_unknown(splits_.size()); }
  size_t gain_unknown(size_t kind) const { return rate_unknown() + 1 + kind; }
  size_t gain_kinds() const { return caches_ + 1; }

  /// A piece that runs again and again keeps its weights in any cache that holds them. The last kind stands for all
  /// else that stays warm, such as buffers and predicted branches, and grows with each halving of the piece.
  double exposure(const Observation& piece, size_t kind) const {
    if (kind == caches_) return piece.time.seconds * std::max(std::log2(total_seconds_ / piece.time.seconds), 0.0);
    const double bytes = piece.traffic.weight_bytes, capacity = cache_bytes(kind);
    return bytes <= capacity ? bytes : capacity * square(capacity / bytes);
  }

  /// Of all groups together.
  double exposure(size_t kind) const {
    double sum = 0;
    for (const Observation& group : groups_) sum += exposure(group, kind);
    return sum;
  }

  Solution solve() const {
    std::vector<Equation> equations;
    for (const std::vector<Observation>* pieces : {&groups_, &timings_.halves}) {
      for (const Observation& piece : *pieces) equations.emplace_back(explain(piece)).value += piece.time.seconds;
    }
    const double rate = cut_seconds_per_byte();
    for (size_t i = 0; i < splits_.size(); ++i) {
      const Split& split = splits_[i];
      for (const Observation* piece : {&split.parent, &split.left, &split.right}) {
        if (piece->range == Range{0, groups_.back().range.end}) continue;
        equations.emplace_back(explain(*piece)).terms.emplace_back(speed_unknown(i), -piece->time.seconds);
      }
      equations.push_back(expect_cut(i, rate));
    }
    // Where few splits say little, these keep the unknowns that all pieces share from drifting.
    double crossing_bytes = 1;
    for (const Split& split : splits_) crossing_bytes += split.crossing_bytes;
    equations.push_back({{{rate_unknown(), 1}}, rate, rate / 2 + kExpectedGain * total_seconds_ / crossing_bytes / 10});
    for (size_t kind = 0; kind < gain_kinds(); ++kind) {
      const double error = kExpectedGain * total_seconds_ / (timings_.halves.empty() ? 100 : 1);
      equations.push_back({{{gain_unknown(kind), std::max(exposure(kind), error)}}, 0, error});
    }
    return solve_non_negative(equations, gain_unknown(gain_kinds()));
  }

 private:
  static double cache_bytes(size_t kind) { return std::ldexp(kSmallestCacheBytes, 2 * static_cast<int>(kind)); }

  Equation explain(const Observation& piece) const {
    Equation equation{.value = -overhead_.of(piece.traffic), .error = piece.time.error};
    for (size_t i = 0; i < groups_.size(); ++i) {
      if (piece.range.holds(groups_[i].range)) equation.terms.emplace_back(i, 1);
    }
    for (size_t i = 0; i < splits_.size(); ++i) {
      if (piece.range.touches(splits_[i].cut())) equation.terms.emplace_back(cut_unknown(i), 0.5);
    }
    for (size_t kind = 0; kind < gain_kinds(); ++kind)
      equation.terms.emplace_back(gain_unknown(kind), -exposure(piece, kind));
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
    double error = rate * split.crossing_bytes / 2, beside = 0;
    for (const Observation& group : groups_) {
      if (!group.range.touches(split.cut())) continue;
      error += group.time.error / 2;
      beside += group.time.seconds;
    }
    if (own.seconds > 3 * own.error && own.seconds < beside) error = std::max(error, own.seconds);
    return {{{cut_unknown(i), 1}, {rate_unknown(), -split.crossing_bytes}}, 0, error};
  }

  const Timings& timings_;
  const std::vector<Observation>& groups_;
  const std::vector<Split>& splits_;
  const Overhead& overhead_;
  double total_seconds_ = 0;
  size_t caches_ = 0;
};

}  // namespace

Estimate Split::cost(const Overhead& overhead) const {
  const auto net = [&](const Observation& piece) { return piece.time.seconds - overhead.of(piece.traffic); };
  return {net(left) + net(right) - net(parent), std::hypot(left.time.error, right.time.error, parent.time.error)};
}

Estimate Fit::time_of(Range range) const {
  Estimate sum;
  for (const auto& [own, time] : groups) {
    if (range.holds(own)) sum = {sum.seconds + time.seconds, std::hypot(sum.error, time.error)};
  }
  for (const auto& [cut, seconds] : cuts) {
    if (range.touches(cut)) sum.error = std::hypot(sum.error, kShareError * seconds);
  }
  return sum;
}

Fit fit(const Timings& timings, const Overhead& overhead) {
  const System system(timings, overhead);
  const Solution solution = system.solve();
  Fit result;
  const auto freedom = static_cast<double>(std::max<size_t>(timings.splits.size(), 1) * 2);
  const double underestimate = std::sqrt(std::max(1.0, solution.misfit / freedom));
  for (size_t i = 0; i < timings.groups.size(); ++i)
    result.groups.emplace_back(timings.groups[i].range,
                               Estimate{solution.values[i], underestimate * solution.errors[i]});
  for (size_t i = 0; i < timings.splits.size(); ++i)
    result.cuts.emplace_back(timings.splits[i].cut(), solution.values[system.cut_unknown(i)]);
  for (size_t kind = 0; kind < system.gain_kinds(); ++kind)
    result.cache_seconds += solution.values[system.gain_unknown(kind)] * system.exposure(kind);
  return result;
}

}  // namespace strop::blackbox
