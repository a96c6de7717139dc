#include "base/dim.h"

#include <algorithm>
#include <atomic>
#include <limits>
#include <numeric>

#include "base/error.h"

namespace strop {
namespace {

constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();
constexpr int64_t kHighest = std::numeric_limits<int64_t>::max();
// No tensor that fits in memory has a longer axis. It lets a slice to INT64_MAX be seen to reach the end.
constexpr int64_t kLargestSize = int64_t{1} << 48;
// Counted in atoms. It bounds the time of every operation, whatever the graph.
constexpr size_t kLargestExpression = 256;

/// What a polynomial cannot take apart.
struct Atom {
  enum class Kind { kSymbol, kUnknown, kFloorDiv, kMin, kMax, kBroadcast };

  Kind kind;
  std::string name;
  uint64_t serial = 0;
  Dim a;
  Dim b;
  int64_t lower = 0;
  int64_t upper = kLargestSize;
  size_t weight = 1;
};

using Factors = std::vector<std::shared_ptr<const Atom>>;

struct Term {
  int64_t coefficient;
  Factors factors;
};

using Polynomial = std::vector<Term>;

struct Interval {
  int64_t lower;
  int64_t upper;
};

bool is_infinite(int64_t bound) { return bound == kLowest || bound == kHighest; }

int64_t saturating_mul(int64_t a, int64_t b) {
  if (a == 0 || b == 0) return 0;
  int64_t result = 0;
  if (is_infinite(a) || is_infinite(b) || __builtin_mul_overflow(a, b, &result)) {
    return (a < 0) == (b < 0) ? kHighest : kLowest;
  }
  return result;
}

/// `none` is the extreme that this side of an interval falls back to.
int64_t add_bounds(int64_t a, int64_t b, int64_t none) {
  int64_t result = 0;
  if (a == none || b == none) return none;
  if (__builtin_add_overflow(a, b, &result)) return a < 0 ? kLowest : kHighest;
  return result;
}

Interval multiply(Interval a, Interval b) {
  const auto [lower, upper] = std::minmax({saturating_mul(a.lower, b.lower), saturating_mul(a.lower, b.upper),
                                           saturating_mul(a.upper, b.lower), saturating_mul(a.upper, b.upper)});
  return {lower, upper};
}

int64_t floor_quotient(int64_t a, int64_t b) {
  if (b == 0) fail("a size is divided by zero");
  if (b == -1) return checked_mul(a, -1);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

}  // namespace

struct Dim::Terms {
  Polynomial list;  // Sorted, with no constant term and no zero coefficient.
  size_t weight;
};

struct DimAlgebra {
  /// All terms, the constant one included.
  static Polynomial expand(const Dim& dim) {
    Polynomial terms = dim.terms_ ? dim.terms_->list : Polynomial{};
    if (dim.constant_ != 0) terms.push_back({dim.constant_, {}});
    return terms;
  }

  static std::span<const Term> variable_terms(const Dim& dim) {
    return dim.terms_ ? std::span<const Term>(dim.terms_->list) : std::span<const Term>();
  }
  static int64_t constant_term(const Dim& dim) { return dim.constant_; }
  static size_t weight(const Dim& dim) { return dim.terms_ ? dim.terms_->weight : 0; }

  static std::strong_ordering compare(const Atom& x, const Atom& y) {
    if (&x == &y) return std::strong_ordering::equal;
    if (const auto order = std::tie(x.kind, x.name, x.serial) <=> std::tie(y.kind, y.name, y.serial); order != 0) {
      return order;
    }
    const auto order = compare(x.a, y.a);
    return order != 0 ? order : compare(x.b, y.b);
  }

  static std::strong_ordering compare(const Factors& x, const Factors& y) {
    return std::lexicographical_compare_three_way(x.begin(), x.end(), y.begin(), y.end(),
                                                  [](const auto& p, const auto& q) { return compare(*p, *q); });
  }

  static std::strong_ordering compare(const Dim& x, const Dim& y) {
    if (x.constant_ != y.constant_ || x.terms_ == y.terms_) return x.constant_ <=> y.constant_;
    const auto p = variable_terms(x);
    const auto q = variable_terms(y);
    return std::lexicographical_compare_three_way(
        p.begin(), p.end(), q.begin(), q.end(), [](const Term& s, const Term& t) {
          return s.coefficient != t.coefficient ? s.coefficient <=> t.coefficient : compare(s.factors, t.factors);
        });
  }

  static bool precedes(const std::shared_ptr<const Atom>& x, const std::shared_ptr<const Atom>& y) {
    return compare(*x, *y) < 0;
  }

  static Dim normalise(Polynomial terms) {
    std::sort(terms.begin(), terms.end(),
              [](const Term& s, const Term& t) { return compare(s.factors, t.factors) < 0; });
    Dim result;
    Dim::Terms kept{{}, 0};
    for (Term& term : terms) {
      if (term.factors.empty()) {
        result.constant_ = checked_add(result.constant_, term.coefficient);
      } else if (!kept.list.empty() && compare(kept.list.back().factors, term.factors) == 0) {
        kept.list.back().coefficient = checked_add(kept.list.back().coefficient, term.coefficient);
      } else {
        kept.list.push_back(std::move(term));
      }
    }
    std::erase_if(kept.list, [](const Term& term) { return term.coefficient == 0; });
    if (kept.list.empty()) return result;
    for (const Term& term : kept.list) {
      for (const auto& factor : term.factors) kept.weight += factor->weight;
    }
    result.terms_ = std::make_shared<Dim::Terms>(std::move(kept));
    return weight(result) > kLargestExpression ? unknown_in(bounds(result)) : result;
  }

  static Dim of(Atom atom) {
    atom.weight = 1 + weight(atom.a) + weight(atom.b);
    return normalise({{1, {std::make_shared<Atom>(std::move(atom))}}});
  }

  static Dim unknown_in(Interval range) {
    static std::atomic<uint64_t> serial = 0;
    return of({.kind = Atom::Kind::kUnknown, .serial = ++serial, .lower = range.lower, .upper = range.upper});
  }

  /// The atom that `dim` consists of, if it is nothing else.
  static const Atom* sole_atom(const Dim& dim) {
    const auto terms = variable_terms(dim);
    const bool sole =
        dim.constant_ == 0 && terms.size() == 1 && terms[0].coefficient == 1 && terms[0].factors.size() == 1;
    return sole ? terms[0].factors[0].get() : nullptr;
  }

  static Interval bounds(const Dim& dim) {
    Interval total{dim.constant_, dim.constant_};
    for (const Term& term : variable_terms(dim)) {
      Interval range{term.coefficient, term.coefficient};
      for (const auto& factor : term.factors) range = multiply(range, {factor->lower, factor->upper});
      total = {add_bounds(total.lower, range.lower, kLowest), add_bounds(total.upper, range.upper, kHighest)};
    }
    return total;
  }

  static std::optional<Term> divide(const Term& a, const Term& b) {
    const bool divides =
        (b.coefficient == -1 || a.coefficient % b.coefficient == 0) &&
        std::includes(a.factors.begin(), a.factors.end(), b.factors.begin(), b.factors.end(), precedes);
    if (!divides) return std::nullopt;
    Term quotient{floor_quotient(a.coefficient, b.coefficient), {}};
    std::set_difference(a.factors.begin(), a.factors.end(), b.factors.begin(), b.factors.end(),
                        std::back_inserter(quotient.factors), precedes);
    return quotient;
  }

  /// By degree, then by factors: an order that multiplication keeps, as long division needs.
  static Term leading_term(const Dim& dim) {
    const Polynomial terms = expand(dim);
    return *std::max_element(terms.begin(), terms.end(), [](const Term& s, const Term& t) {
      return s.factors.size() != t.factors.size() ? s.factors.size() < t.factors.size()
                                                  : compare(s.factors, t.factors) < 0;
    });
  }

  static std::optional<Dim> exact_quotient(Dim rest, const Dim& divisor) {
    const Term lead = leading_term(divisor);
    Dim quotient;
    for (size_t step = 0; rest != 0; ++step) {
      const std::optional<Term> term = divide(leading_term(rest), lead);
      if (!term || step == kLargestExpression) return std::nullopt;
      const Dim part = normalise({*term});
      quotient = quotient + part;
      rest = rest - part * divisor;
    }
    return quotient;
  }

  static Dim divide_by_constant(const Dim& a, int64_t divisor) {
    // a = divisor * whole + rest, with every coefficient of rest in [0, divisor).
    Polynomial whole = expand(a);
    for (Term& term : whole) term.coefficient = floor_quotient(term.coefficient, divisor);
    const Dim quotient = normalise(std::move(whole));
    Dim rest = a - quotient * divisor;
    if (rest.is_constant()) return quotient;

    int64_t common = divisor;
    for (const Term& term : variable_terms(rest)) common = std::gcd(common, term.coefficient % divisor);
    if (common > 1) return quotient + floor_div(floor_div_terms(rest, common), divisor / common);
    // (x / m + c) / n is (x + c * m) / (m * n), so a stack of strided layers stays one division.
    const Atom* inner = sole_atom(rest - rest.constant_);
    if (inner != nullptr && inner->kind == Atom::Kind::kFloorDiv && inner->b.is_constant() &&
        !is_infinite(saturating_mul(inner->b.constant_, divisor))) {
      return quotient + floor_div(inner->a + inner->b * rest.constant_, inner->b * divisor);
    }
    const Interval range = bounds(rest);
    const auto scaled = [&](int64_t bound) { return is_infinite(bound) ? bound : floor_quotient(bound, divisor); };
    if (scaled(range.lower) == scaled(range.upper)) return quotient + scaled(range.lower);
    return quotient + of({.kind = Atom::Kind::kFloorDiv,
                          .a = std::move(rest),
                          .b = divisor,
                          .lower = scaled(range.lower),
                          .upper = scaled(range.upper)});
  }

  /// `factor` divides every coefficient but the constant.
  static Dim floor_div_terms(const Dim& dim, int64_t factor) {
    Polynomial terms = expand(dim);
    for (Term& term : terms) term.coefficient = floor_quotient(term.coefficient, factor);
    return normalise(std::move(terms));
  }

  /// Whether `dim` is `part`, or is built from it by `kind` alone.
  static bool absorbs(Atom::Kind kind, const Dim& dim, const Dim& part) {
    if (dim == part) return true;
    if (const Atom* parts = sole_atom(part); parts != nullptr && parts->kind == kind) {
      return absorbs(kind, dim, parts->a) && absorbs(kind, dim, parts->b);
    }
    const Atom* atom = sole_atom(dim);
    return atom != nullptr && atom->kind == kind && (absorbs(kind, atom->a, part) || absorbs(kind, atom->b, part));
  }

  /// For the operations that commute, associate and are idempotent.
  static Dim lattice(Atom::Kind kind, const Dim& a, const Dim& b, Interval range) {
    if (absorbs(kind, a, b)) return a;
    if (absorbs(kind, b, a)) return b;
    const bool swap = compare(b, a) < 0;
    return of({.kind = kind, .a = swap ? b : a, .b = swap ? a : b, .lower = range.lower, .upper = range.upper});
  }

  static bool provably_at_most(const Dim& a, const Dim& b) {
    const auto moderate = [](const Dim& dim) { return dim.constant_ > kLowest / 4 && dim.constant_ < kHighest / 4; };
    if (a.is_constant() || b.is_constant()) return a.upper_bound() <= b.lower_bound();
    if (moderate(a) && moderate(b) && (b - a).lower_bound() >= 0) return true;
    return absorbs(Atom::Kind::kMin, a, b) || absorbs(Atom::Kind::kMax, b, a);
  }

  /// Whether `dim` is `min(size, c)` for a constant above 1, as a slice of a table of positions is.
  static bool is_capped(const Dim& dim, const Dim& size) {
    const Atom* atom = sole_atom(dim);
    if (atom == nullptr || atom->kind != Atom::Kind::kMin) return false;
    return (atom->a == size && atom->b.lower_bound() > 1) || (atom->b == size && atom->a.lower_bound() > 1);
  }

  static std::string print(const Atom& atom) {
    const auto operand = [](const Dim& dim) {
      const Atom* sole = sole_atom(dim);
      const bool bare = dim.is_constant() || (sole != nullptr && sole->kind != Atom::Kind::kFloorDiv);
      return bare ? to_string(dim) : "(" + to_string(dim) + ")";
    };
    switch (atom.kind) {
      case Atom::Kind::kSymbol:
        return atom.name;
      case Atom::Kind::kUnknown:
        return "?";
      case Atom::Kind::kFloorDiv:
        return operand(atom.a) + " / " + operand(atom.b);
      case Atom::Kind::kMin:
        return fmt::format("min({}, {})", to_string(atom.a), to_string(atom.b));
      case Atom::Kind::kMax:
        return fmt::format("max({}, {})", to_string(atom.a), to_string(atom.b));
      default:
        return fmt::format("broadcast({}, {})", to_string(atom.a), to_string(atom.b));
    }
  }
};

Dim Dim::symbol(std::string name) { return DimAlgebra::of({.kind = Atom::Kind::kSymbol, .name = std::move(name)}); }
Dim Dim::unknown() { return DimAlgebra::unknown_in({0, kLargestSize}); }
Dim Dim::unknown_integer() { return DimAlgebra::unknown_in({kLowest, kHighest}); }

int64_t Dim::value() const {
  if (!is_constant()) throw Unknown{};
  return constant_;
}

std::string_view Dim::name() const {
  const Atom* atom = DimAlgebra::sole_atom(*this);
  return atom != nullptr ? atom->name : std::string_view();
}

int64_t Dim::lower_bound() const { return DimAlgebra::bounds(*this).lower; }
int64_t Dim::upper_bound() const { return DimAlgebra::bounds(*this).upper; }

Dim Dim::substitute(const std::function<std::optional<Dim>(std::string_view)>& lookup) const {
  const auto replace = [&](const std::shared_ptr<const Atom>& atom) {
    const Dim a = atom->a.substitute(lookup);
    const Dim b = atom->b.substitute(lookup);
    switch (atom->kind) {
      case Atom::Kind::kFloorDiv:
        return floor_div(a, b);
      case Atom::Kind::kMin:
        return min(a, b);
      case Atom::Kind::kMax:
        return max(a, b);
      case Atom::Kind::kBroadcast:
        return broadcast(a, b);
      default:
        const std::optional<Dim> bound = atom->kind == Atom::Kind::kSymbol ? lookup(atom->name) : std::nullopt;
        return bound ? *bound : DimAlgebra::normalise({{1, {atom}}});
    }
  };
  Dim sum = constant_;
  for (const Term& term : DimAlgebra::variable_terms(*this)) {
    Dim part = term.coefficient;
    for (const auto& factor : term.factors) part = part * replace(factor);
    sum = sum + part;
  }
  return sum;
}

size_t Dim::hash() const {
  auto hash = static_cast<size_t>(constant_);
  const auto mix = [&](size_t value) { hash = (hash ^ value) * 0x9E3779B97F4A7C15U + 1; };
  for (const Term& term : DimAlgebra::variable_terms(*this)) {
    mix(term.coefficient);
    for (const auto& atom : term.factors) {
      for (const size_t part : {std::hash<std::string>{}(atom->name), atom->serial, atom->a.hash(), atom->b.hash()})
        mix(part);
    }
  }
  return hash;
}

bool operator==(const Dim& a, const Dim& b) { return DimAlgebra::compare(a, b) == 0; }

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_constant() || b.is_constant()) {
    Dim sum = a.is_constant() ? b : a;
    sum.constant_ = checked_add(a.constant_, b.constant_);
    return sum;
  }
  Polynomial terms = DimAlgebra::expand(a);
  for (Term& term : DimAlgebra::expand(b)) terms.push_back(std::move(term));
  return DimAlgebra::normalise(std::move(terms));
}

Dim operator-(const Dim& a, const Dim& b) { return a + b * -1; }

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return checked_mul(a.constant_, b.constant_);
  if (a == 1 || b == 1) return a == 1 ? b : a;
  Polynomial terms;
  const Polynomial right = DimAlgebra::expand(b);
  for (const Term& s : DimAlgebra::expand(a)) {
    for (const Term& t : right) {
      terms.push_back({checked_mul(s.coefficient, t.coefficient), {}});
      std::merge(s.factors.begin(), s.factors.end(), t.factors.begin(), t.factors.end(),
                 std::back_inserter(terms.back().factors), DimAlgebra::precedes);
    }
  }
  return DimAlgebra::normalise(std::move(terms));
}

Dim floor_div(const Dim& a, const Dim& b) {
  if (b == 0 || (a.is_constant() && b.is_constant())) return floor_quotient(DimAlgebra::constant_term(a), b.value());
  if (b.is_constant()) return b.value() < 0 ? floor_div(a * -1, b * -1) : DimAlgebra::divide_by_constant(a, b.value());
  if (std::optional<Dim> quotient = DimAlgebra::exact_quotient(a, b)) return *quotient;
  const bool natural = a.lower_bound() >= 0 && b.lower_bound() >= 0;
  return DimAlgebra::of({.kind = Atom::Kind::kFloorDiv,
                         .a = a,
                         .b = b,
                         .lower = natural ? 0 : kLowest,
                         .upper = natural ? a.upper_bound() : kHighest});
}

Dim floor_mod(const Dim& a, const Dim& b) { return a - floor_div(a, b) * b; }
Dim ceil_div(const Dim& a, const Dim& b) {
  return b.lower_bound() >= 0 ? floor_div(a + b - 1, b) : floor_div(a * -1, b) * -1;
}

Dim min(const Dim& a, const Dim& b) {
  if (DimAlgebra::provably_at_most(a, b)) return a;
  if (DimAlgebra::provably_at_most(b, a)) return b;
  return DimAlgebra::lattice(Atom::Kind::kMin, a, b,
                             {std::min(a.lower_bound(), b.lower_bound()), std::min(a.upper_bound(), b.upper_bound())});
}

Dim max(const Dim& a, const Dim& b) {
  if (DimAlgebra::provably_at_most(a, b)) return b;
  if (DimAlgebra::provably_at_most(b, a)) return a;
  return DimAlgebra::lattice(Atom::Kind::kMax, a, b,
                             {std::max(a.lower_bound(), b.lower_bound()), std::max(a.upper_bound(), b.upper_bound())});
}

Dim broadcast(const Dim& a, const Dim& b) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  if (a.is_constant() && b.is_constant()) fail("sizes {} and {} do not broadcast", a.value(), b.value());
  // A size that cannot be 1 is the result, or else the run fails.
  if (a.is_constant()) return a;
  if (b.is_constant() || b.lower_bound() > 1) return b;
  if (a.lower_bound() > 1) return a;
  // Where the cap bites, the two differ and neither is 1.
  if (DimAlgebra::is_capped(b, a)) return a;
  if (DimAlgebra::is_capped(a, b)) return b;
  return DimAlgebra::lattice(Atom::Kind::kBroadcast, a, b,
                             {std::clamp<int64_t>(std::min(a.lower_bound(), b.lower_bound()), 0, 1), kLargestSize});
}

bool may_equal(const Dim& a, const Dim& b) {
  return a.lower_bound() <= b.upper_bound() && b.lower_bound() <= a.upper_bound();
}

std::string to_string(const Dim& dim) {
  if (dim.is_constant()) return std::to_string(dim.value());
  std::string text;
  for (const Term& term : DimAlgebra::expand(dim)) {
    const bool negative = term.coefficient < 0;
    text += text.empty() ? (negative ? "-" : "") : (negative ? " - " : " + ");
    std::string part = std::to_string(term.coefficient).substr(negative ? 1 : 0);
    if (part == "1" && !term.factors.empty()) part.clear();
    const bool alone = part.empty() && term.factors.size() == 1 && !negative;
    for (const auto& factor : term.factors) {
      const std::string atom = DimAlgebra::print(*factor);
      part += (part.empty() ? "" : " * ") + (factor->kind == Atom::Kind::kFloorDiv && !alone ? "(" + atom + ")" : atom);
    }
    text += part;
  }
  return text;
}

}  // namespace strop
