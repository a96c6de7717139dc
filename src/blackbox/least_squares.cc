#include "blackbox/least_squares.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace strop::blackbox {
namespace {

using Vector = std::vector<double>;
using Matrix = std::vector<Vector>;

// Added to a unit diagonal, so that an unknown which nothing decides gets a huge error and no NaN.
constexpr double kRidge = 1e-12;
constexpr double kFlatGradient = 1e-7;

/// The factor of the rows and columns `chosen` of a positive definite matrix.
class Cholesky {
 public:
  Cholesky(const Matrix& matrix, std::vector<size_t> chosen) : chosen_(std::move(chosen)), lower_(chosen_.size()) {
    for (size_t i = 0; i < chosen_.size(); ++i) {
      for (size_t j = 0; j <= i; ++j) {
        const double rest = matrix[chosen_[i]][chosen_[j]] -
                            std::inner_product(lower_[i].begin(), lower_[i].end(), lower_[j].begin(), 0.0);
        lower_[i].push_back(i == j ? std::sqrt(std::max(rest, kRidge)) : rest / lower_[j][j]);
      }
    }
  }

  /// The other unknowns are zero.
  Vector solve(const Vector& right) const {
    Vector y;
    for (size_t i = 0; i < chosen_.size(); ++i)
      y.push_back((right[chosen_[i]] - std::inner_product(y.begin(), y.end(), lower_[i].begin(), 0.0)) / lower_[i][i]);
    Vector x(right.size());
    for (size_t i = chosen_.size(); i-- > 0;) {
      const double value = x[chosen_[i]] = y[i] / lower_[i][i];
      for (size_t j = 0; j < i; ++j) y[j] -= lower_[i][j] * value;
    }
    return x;
  }

 private:
  std::vector<size_t> chosen_;
  Matrix lower_;
};

/// Moves the feasible `x` to the best point that uses only the `free` unknowns, dropping those that reach zero.
void descend(const Matrix& normal, const Vector& right, std::vector<size_t>& free, Vector& x) {
  for (;;) {
    const Vector goal = Cholesky(normal, free).solve(right);
    double step = 1;
    size_t blocking = x.size();
    for (const size_t i : free) {
      if (goal[i] < 0 && x[i] / (x[i] - goal[i]) < step) {
        step = x[i] / (x[i] - goal[i]);
        blocking = i;
      }
    }
    for (const size_t i : free) x[i] = std::max(x[i] + step * (goal[i] - x[i]), 0.0);
    if (blocking == x.size()) return;
    x[blocking] = 0;
    std::erase_if(free, [&](size_t i) { return x[i] == 0 && (goal[i] < 0 || i == blocking); });
  }
}

}  // namespace

Solution solve_non_negative(const std::vector<Equation>& equations, size_t unknowns) {
  Matrix normal(unknowns, Vector(unknowns));
  Vector right(unknowns);
  for (const auto& [terms, value, error] : equations) {
    for (const auto& [i, a] : terms) {
      right[i] += a * value / (error * error);
      for (const auto& [j, b] : terms) normal[i][j] += a * b / (error * error);
    }
  }
  // Unknowns of any size get a unit diagonal.
  Vector scale(unknowns);
  for (size_t i = 0; i < unknowns; ++i) scale[i] = normal[i][i] > 0 ? 1 / std::sqrt(normal[i][i]) : 1;
  for (size_t i = 0; i < unknowns; ++i) {
    for (size_t j = 0; j < unknowns; ++j) normal[i][j] *= scale[i] * scale[j];
    normal[i][i] += kRidge;
    right[i] *= scale[i];
  }

  std::vector<size_t> free(unknowns);
  std::iota(free.begin(), free.end(), 0);
  const Cholesky unbounded(normal, free);
  Vector x(unknowns);
  for (size_t round = 0; round <= 3 * unknowns; ++round) {
    descend(normal, right, free, x);
    size_t best = unknowns;
    double steepest = kFlatGradient;
    for (size_t i = 0; i < unknowns; ++i) {
      const double gradient = right[i] - std::inner_product(x.begin(), x.end(), normal[i].begin(), 0.0);
      if (gradient > steepest && std::ranges::count(free, i) == 0) {
        steepest = gradient;
        best = i;
      }
    }
    if (best == unknowns) break;
    free.push_back(best);
  }

  Solution solution;
  for (size_t i = 0; i < unknowns; ++i) {
    Vector unit(unknowns);
    unit[i] = 1;
    solution.values.push_back(x[i] * scale[i]);
    solution.errors.push_back(std::sqrt(std::max(unbounded.solve(unit)[i], 0.0)) * scale[i]);
  }
  for (const auto& [terms, value, error] : equations) {
    double residual = value;
    for (const auto& [i, a] : terms) residual -= a * solution.values[i];
    solution.misfit += residual * residual / (error * error);
  }
  return solution;
}

}  // namespace strop::blackbox
