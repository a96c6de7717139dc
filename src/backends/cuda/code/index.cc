#include "backends/cuda/code/index.h"

#include <xxhash.h>

#include <algorithm>
#include <numeric>

#include "backends/view.h"

namespace strop::cuda {
namespace {

using Kind = Index::Atom::Kind;

int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

std::shared_ptr<const Index::Atom> division(Kind kind, const Index& dividend, int64_t divisor) {
  Ints words = {static_cast<int64_t>(kind), divisor, dividend.constant()};
  for (const auto& [atom, factor] : dividend.terms())
    words.insert(words.end(), {static_cast<int64_t>(atom->hash), factor});
  const int64_t max = kind == Kind::kQuotient ? dividend.max() / divisor : divisor - 1;
  const uint64_t hash = XXH3_64bits(words.data(), words.size() * sizeof(int64_t));
  return std::make_shared<Index::Atom>(Index::Atom{kind, max, hash, {}, dividend, divisor});
}

}  // namespace

Index Index::variable(std::string name, int64_t count) {
  if (count <= 1) return 0;
  // Not as a seed, which a short name can cancel: `v12` of 6 would be `v13` of 5.
  const std::string key = name + ' ' + std::to_string(count);
  const uint64_t hash = XXH3_64bits(key.data(), key.size());
  return Index(std::make_shared<Atom>(Atom{Kind::kVariable, count - 1, hash, std::move(name)}));
}

int64_t Index::min() const {
  int64_t least = constant_;
  for (const auto& [atom, factor] : terms_) least += std::min<int64_t>(factor, 0) * atom->max;
  return least;
}

int64_t Index::max() const { return -(*this * -1).min(); }

bool Index::steps_by(int64_t step) const {
  return std::ranges::all_of(terms_, [&](const Term& term) { return term.factor % step == 0; });
}

bool Index::operator==(const Index& other) const {
  const Index difference = *this - other;
  return difference.is_constant() && difference.constant_ == 0;
}

Index operator+(const Index& a, const Index& b) {
  Index sum = a;
  sum.constant_ += b.constant_;
  if (b.is_constant()) return sum;
  for (const Index::Term& term : b.terms_) {
    const auto same = std::ranges::find(sum.terms_, term.atom->hash, [](const auto& own) { return own.atom->hash; });
    if (same == sum.terms_.end()) {
      sum.terms_.push_back(term);
    } else if ((same->factor += term.factor) == 0) {
      sum.terms_.erase(same);
    }
  }
  return sum.rejoined();
}

Index operator*(const Index& a, int64_t factor) {
  if (factor == 0) return 0;
  Index product = a;
  product.constant_ *= factor;
  for (Index::Term& term : product.terms_) term.factor *= factor;
  return product;
}

Index Index::rejoined() const {
  for (const Term& low : terms_) {
    if (low.atom->kind != Kind::kRemainder) continue;
    for (const Term& high : terms_) {
      const int64_t divisor = low.atom->divisor;
      if (high.atom->kind != Kind::kQuotient || high.atom->divisor != divisor || high.factor != low.factor * divisor ||
          high.atom->dividend != low.atom->dividend) {
        continue;
      }
      Index rest = *this;
      std::erase_if(rest.terms_, [&](const Term& term) { return term.atom == low.atom || term.atom == high.atom; });
      return (rest + low.atom->dividend * low.factor).rejoined();
    }
  }
  return *this;
}

std::pair<Index, Index> Index::split(int64_t step) const {
  Index multiples;
  Index rest = constant_;
  for (const auto& [atom, factor] : terms_) {
    if (factor % step == 0) multiples.terms_.push_back({atom, factor / step});
    if (factor % step != 0) rest.terms_.push_back({atom, factor});
  }
  multiples.constant_ = floor_div(rest.min(), step);
  rest.constant_ -= multiples.constant_ * step;
  return {multiples, rest};
}

std::pair<Index, Index> Index::divide(int64_t divisor) const {
  const auto [whole, rest] = split(divisor);
  if (rest.max() < divisor) return {whole, rest};

  // With 8a + b, where b is under 8, dividing by 64 is dividing a by 8.
  Ints steps;
  for (const Term& term : rest.terms_) steps.push_back(std::gcd(term.factor, divisor));
  std::ranges::sort(steps, std::greater());
  for (const int64_t step : steps) {
    const auto [high, low] = rest.split(step);
    if (step == 1 || low.max() >= step) continue;
    const auto [quotient, remainder] = high.divide(divisor / step);
    return {whole + quotient, remainder * step + low};
  }
  return {whole + Index(division(Kind::kQuotient, rest, divisor)), Index(division(Kind::kRemainder, rest, divisor))};
}

Position position_of(const Index& flat, const Shape& shape, std::span<const int64_t> order) {
  Position position(shape.size());
  Index rest = flat;
  // The outermost axis needs no remainder.
  const auto first = std::ranges::find_if(order, [&](int64_t axis) { return shape[axis] > 1; });
  if (first == order.end()) return position;
  for (auto axis = order.end(); --axis != first;) std::tie(rest, position[*axis]) = rest.divide(shape[*axis]);
  position[*first] = rest;
  return position;
}

Position position_of(const Index& flat, const Shape& shape) {
  return position_of(flat, shape, row_major(shape.size()));
}

Index offset_at(const Position& position, std::span<const int64_t> strides) {
  Index offset;
  for (size_t axis = 0; axis < position.size(); ++axis) offset = offset + position[axis] * strides[axis];
  return offset;
}

Position broadcast_position(const Position& position, const Shape& shape) {
  Position own(position.end() - std::ssize(shape), position.end());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) own[axis] = 0;
  }
  return own;
}

}  // namespace strop::cuda
