// Chains of reshapes and transposes.

#include <algorithm>
#include <utility>

#include "rewrite/queries.h"
#include "rewrite/rules/rules.h"
#include "rewrite/sizes.h"

namespace strop {
namespace {

constexpr size_t kLongestChain = 8;

Rule merge_transposes() {
  Var x;
  const Pattern inner = op("Transpose", {x}).knowing({"perm"}).shared();
  return Rule("merge-transposes", Level::kExtended, "Merges two Transposes in a row, or removes both")
      .match(op("Transpose", {inner}).knowing({"perm"}))
      .replace([=](const Match& m, Patch& p) -> Value* {
        const Ints first = permutation_of(m.node(inner));
        const Ints second = permutation_of(m.root());
        if (first.size() != second.size()) return nullptr;
        const Ints both = permuted(first, second);
        return std::ranges::is_sorted(both) ? m[x] : p.transpose(m[x], both);
      });
}

/// Whether the target of `reshape` means the same for `x`. A 0 in it, stated or not, copies a size of the input.
bool target_suits(const Node& reshape, const Value* x) {
  if (!reshape.is("Reshape")) return false;
  if (reshape.attributes.flag("allowzero")) return true;
  const Fact& between = reshape.input(0)->fact;
  if (!reshape.input(1)->fact.has_elements()) return false;
  const Dims target = reshape.input(1)->fact.elements();
  for (size_t i = 0; i < target.size(); ++i) {
    if (!may_equal(target[i], 0)) continue;
    if (i < between.rank() && (i >= x->fact.rank() || x->fact.dims()[i] != between.dims()[i])) return false;
  }
  return true;
}

Rule merge_reshapes() {
  Var x;
  const Pattern inner = whole(kReshapingTypes, {x}).shared();
  return Rule("merge-reshapes", Level::kExtended, "Merges Reshape, Flatten, Squeeze and Unsqueeze in a row")
      .match(whole(kReshapingTypes, {inner}))
      .only_if_it_saves(0)
      .replace([=](const Match& m, Patch& p) {
        const Dims& dims = m.root().output()->fact.dims();
        const Dim nonzero = nonzero_sizes(m.root()) * nonzero_sizes(m.node(inner));
        if (Value* result = reshape_in_one_node(p, m[x], dims, nonzero)) return result;
        return target_suits(m.root(), m[x]) ? p.copy(m.root(), 0, m[x]).output() : reshape_to(p, m[x], dims, nonzero);
      });
}

Rule transpose_to_reshape() {
  Var x;
  return Rule("transpose-to-reshape", Level::kExtended,
              "Turns a Transpose that moves only axes of size 1 into a reshape")
      .match(op("Transpose", {x}).knowing({"perm"}))
      .in_stage(Stage::kFinish)  // Until then it may cancel against another Transpose.
      .replace([=](const Match& m, Patch& p) -> Value* {
        Ints moved = permutation_of(m.root());
        std::erase_if(moved, [&](int64_t axis) { return m.fact(x).dim(axis) == 1; });
        return std::ranges::is_sorted(moved) ? reshape_in_one_node(p, m[x], m.root().output()->fact.dims()) : nullptr;
      });
}

/// Follows a tensor through reshapes and transposes. Its axes are cut into factors so fine that every later axis is a
/// list of them, and so the whole chain is one permutation of the factors.
class Factoring {
 public:
  using Axis = Ints;
  using Axes = std::vector<Axis>;

  explicit Factoring(const Dims& dims) {
    for (const Dim& size : dims) {
      first_.push_back(size == 1 ? Axis() : Axis{std::ssize(sizes_)});
      if (size != 1) sizes_.push_back(size);
    }
    now_ = first_;
  }

  /// Returns false where a reshape cuts across factors.
  bool follow(const Node& node) {
    if (!node.is("Transpose")) return reshape(node.output()->fact.dims());
    now_ = permuted(now_, permutation_of(node));
    return true;
  }

  const Axes& first() const { return first_; }
  const Axes& now() const { return now_; }

  Dims dims_of(const Axes& axes) const {
    Dims dims;
    for (const Axis& axis : axes) dims.push_back(product(permuted(sizes_, axis)));
    return dims;
  }

  static Axis flatten(const Axes& axes) {
    Axis all;
    for (const Axis& axis : axes) all.insert(all.end(), axis.begin(), axis.end());
    return all;
  }

 private:
  bool reshape(const Dims& dims) {
    Axis factors = flatten(now_);
    size_t next = 0;
    now_.clear();
    for (Dim rest : dims) {
      Axis& axis = now_.emplace_back();
      for (; rest != 1; ++next) {
        if (next == factors.size() || rest == 0) return false;
        const int64_t factor = axis.emplace_back(factors[next]);
        if (const std::optional<Dim> quotient = exact_quotient(rest, sizes_[factor])) {
          rest = *quotient;
          continue;
        }
        const std::optional<Dim> remainder = exact_quotient(sizes_[factor], rest);
        if (!remainder) return false;
        const auto insert_after = [&](Axis& list) {
          if (const auto at = std::ranges::find(list, factor); at != list.end())
            list.insert(at + 1, std::ssize(sizes_));
        };
        insert_after(factors);
        std::ranges::for_each(first_, insert_after);
        sizes_[factor] = std::exchange(rest, 1);
        sizes_.push_back(*remainder);
      }
    }
    return next == factors.size();
  }

  Dims sizes_;
  Axes first_;
  Axes now_;
};

using Axis = Factoring::Axis;
using Axes = Factoring::Axes;

/// The permutation of `axes` that lists their factors as `order` does, if there is one. Axes of size 1 go where
/// `wanted` has its own, or else stay with the axis before them, so that they break no block that moves whole.
std::optional<Ints> arrangement(const Axes& axes, const Axes& wanted) {
  const Axis order = Factoring::flatten(wanted);
  Ints units;
  Ints others;
  for (int64_t i = 0; i < std::ssize(axes); ++i) (axes[i].empty() ? units : others).push_back(i);
  std::ranges::sort(others, {}, [&](int64_t i) { return std::ranges::find(order, axes[i].front()); });
  if (Factoring::flatten(permuted(axes, others)) != order) return std::nullopt;
  for (const int64_t unit : units) {
    const auto is_open = [&](size_t i) {
      return i < wanted.size() && wanted[i].empty() && (i == others.size() || !axes[others[i]].empty());
    };
    size_t place = 0;
    while (place <= others.size() && !is_open(place)) ++place;
    if (place > others.size()) place = unit == 0 ? 0 : std::ranges::find(others, unit - 1) - others.begin() + 1;
    others.insert(others.begin() + static_cast<ptrdiff_t>(place), unit);
  }
  return others;
}

/// The longest runs of factors that stay together.
Axes unbroken_runs(const Factoring& factoring) {
  const Axis before = Factoring::flatten(factoring.first());
  const Ints place = inverse_permutation(Factoring::flatten(factoring.now()));
  Axes runs;
  for (size_t i = 0; i < before.size(); ++i) {
    if (i == 0 || place[before[i]] != place[before[i - 1]] + 1) runs.emplace_back();
    runs.back().push_back(before[i]);
  }
  return runs;
}

/// A reshape to `before`, a transpose and a reshape, any of which may be idle.
struct Route {
  Dims before;
  Ints permutation;
};

Route shortest_route(const Factoring& f) {
  if (Factoring::flatten(f.first()) == Factoring::flatten(f.now())) {
    return {f.dims_of(f.now()), identity_permutation(f.now().size())};
  }
  // Where either will do, the reshape goes first, as exporters have it and as other rules expect.
  if (const auto back = arrangement(f.now(), f.first())) {
    return {f.dims_of(permuted(f.now(), *back)), inverse_permutation(*back)};
  }
  if (const auto permutation = arrangement(f.first(), f.now())) return {f.dims_of(f.first()), *permutation};
  const Axes runs = unbroken_runs(f);
  return {f.dims_of(runs), *arrangement(runs, f.now())};
}

/// `chain` goes from the last node to the first.
Value* collapse(Patch& p, std::span<Node* const> chain) {
  Value* x = chain.back()->input(0);
  if (!x->fact.shape) return nullptr;
  Factoring factoring(x->fact.dims());
  Dim nonzero = 1;
  for (auto node = chain.rbegin(); node != chain.rend(); ++node) {
    if (!factoring.follow(**node)) return nullptr;
    nonzero = nonzero * nonzero_sizes(**node);
  }
  const Route route = shortest_route(factoring);
  const Dims& dims = chain.front()->output()->fact.dims();
  const bool transposes = !std::ranges::is_sorted(route.permutation);
  const size_t length =
      (route.before != x->fact.dims()) + transposes + (permuted(route.before, route.permutation) != dims);
  if (length >= chain.size()) return nullptr;
  x = reshape_to(p, x, route.before, nonzero);
  if (x == nullptr) return nullptr;
  return reshape_to(p, transposes ? p.transpose(x, route.permutation) : x, dims, nonzero);
}

Rule collapse_layout() {
  std::vector<std::string_view> types = kReshapingTypes;
  types.emplace_back("Transpose");
  return Rule("collapse-layout", Level::kExtended, "Shortens a chain of reshapes and Transposes")
      .match(whole(types, {whole(types)}))
      .only_if_it_saves(1)
      .replace([=](const Match& m, Patch& p) -> Value* {
        std::vector<Node*> chain;
        for (Node* node = &m.root(); node != nullptr && is_one_of(*node, types) && chain.size() < kLongestChain;
             node = private_producer(node->input(0))) {
          chain.push_back(node);
        }
        for (; chain.size() >= 2; chain.pop_back()) {
          if (Value* result = collapse(p, chain)) return result;
        }
        return nullptr;
      });
}

}  // namespace

void add_layout(Rules& rules) {
  rules.insert(rules.end(), {merge_transposes(), merge_reshapes(), collapse_layout(), transpose_to_reshape()});
}

}  // namespace strop
