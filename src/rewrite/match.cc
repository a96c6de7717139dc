#include "rewrite/match.h"

#include <algorithm>
#include <cmath>

#include "base/log.h"
#include "rewrite/queries.h"

namespace strop {
namespace {

using Kind = Pattern::Kind;
using Spec = Pattern::Spec;

// Reciprocals add no factor, so without a bound a long run of them would be followed to its end.
constexpr size_t kMostCoveredNodes = 48;

/// One operand of a sum or product in the graph.
struct Term {
  Value* value;
  bool inverted;
};

double invert(double number, Kind chain) {
  return chain == Kind::kSum ? -number : chain == Kind::kProduct ? 1 / number : number;
}

/// Exporters round a formula's constants to their type, and some write them with only seven digits.
bool is_close(double found, double wanted, DType dtype) {
  const double tolerance = !is_float(dtype) ? 0 : dtype == DType::kF64 ? 1e-14 : dtype == DType::kF32 ? 1e-6 : 1e-3;
  const bool is_exact_in_any_type = wanted * 16 == std::round(wanted * 16);
  return std::abs(found - wanted) <= (is_exact_in_any_type ? 0 : tolerance * std::abs(wanted));
}

/// The terms that `node` contributes to a sum or product, or none if it is no part of one.
std::vector<Term> terms_of(const Node& node, Kind chain) {
  if (!node.op || node.attributes.size() != 0 || node.outputs().size() != 1) return {};
  Value* a = node.input(0);
  Value* b = node.input(1);
  if (a == nullptr) return {};
  const bool floats = is_float(a->fact.dtype);
  if (chain == Kind::kProduct && floats && node.is("Reciprocal")) return {{a, true}};
  if (b == nullptr || node.inputs().size() != 2) return {};
  if (node.is(chain == Kind::kSum ? "Add" : "Mul")) return {{a, false}, {b, false}};
  if (chain == Kind::kSum) return node.is("Sub") ? std::vector<Term>{{a, false}, {b, true}} : std::vector<Term>();
  if (!floats) return {};
  if (node.is("Div")) {
    if (scalar_of(a) == 1 && never_widens(a, b)) return {{b, true}};
    return {{a, false}, {b, true}};
  }
  const std::optional<double> power = node.is("Pow") && never_widens(b, a) ? scalar_of(b) : std::nullopt;
  return power == 2 || power == 3 ? std::vector<Term>(static_cast<size_t>(*power), {a, false}) : std::vector<Term>();
}

}  // namespace

/// A depth-first search. Each step leaves the state as it found it, unless the match is accepted.
class Matcher {
 public:
  Matcher(Node& root, std::string_view rule, const std::function<bool(const Match&)>& accept)
      : rule_(rule), accept_(accept) {
    match_.root_ = &root;
  }

  bool run(const Pattern& pattern) {
    const auto outputs = match_.root_->outputs();
    const auto first = std::find_if(outputs.begin(), outputs.end(), [](const Value* v) { return v != nullptr; });
    return first != outputs.end() && step({&pattern.spec(), *first, Kind::kValue});
  }

 private:
  using Goal = Match::Binding;

  bool solve() {
    if (goals_.empty()) return is_closed() && accept_(match_);
    const Goal goal = goals_.back();
    goals_.pop_back();
    if (step(goal)) return true;
    goals_.push_back(goal);
    return false;
  }

  bool step(const Goal& goal) {
    if (const Goal* bound = match_.find(*goal.spec)) {
      return bound->value == goal.value && bound->inverted_in == goal.inverted_in && solve();
    }
    match_.bindings_.push_back(goal);
    if (descend(goal)) return true;
    match_.bindings_.pop_back();
    return false;
  }

  bool descend(const Goal& goal) {
    const Spec& spec = *goal.spec;
    if (goal.value == nullptr) return spec.optional && solve();
    switch (spec.kind) {
      case Kind::kValue:
        return solve();
      case Kind::kConstant:
        return goal.value->is_constant() && solve();
      case Kind::kScalar:
      case Kind::kNumber:
        return is_number(goal) && solve();
      case Kind::kEither:
        return std::any_of(spec.operands.begin(), spec.operands.end(), [&](const Spec::Operand& alternative) {
          return step({&alternative.pattern.spec(), goal.value, goal.inverted_in});
        });
      default:
        break;
    }
    Node* node = goal.value->producer();
    if (node == nullptr || &node->graph() != &match_.root_->graph()) return false;
    match_.covered_.push_back({node, spec.shared});
    if (spec.kind == Kind::kOperator ? match_operator(spec, *node, goal.value)
                                     : regroup(spec, terms_of(*node, spec.kind), 0)) {
      return true;
    }
    match_.covered_.pop_back();
    return false;
  }

  bool is_number(const Goal& goal) const {
    const std::optional<double> number = scalar_of(goal.value);
    if (!number) return false;
    // Its axes could raise the result's rank, which the driver sees only where ranks are known.
    const Value* result = match_.root_->output();
    if (goal.value->fact.rank() > 0 && (result == nullptr || !result->fact.shape)) return false;
    return goal.spec->kind == Kind::kScalar ||
           is_close(*number, invert(goal.spec->number, goal.inverted_in), goal.value->fact.dtype);
  }

  bool match_operator(const Spec& spec, const Node& node, const Value* value) {
    if (spec.op_types.empty()) return solve();
    if (!node.op || !is_one_of(node, spec.op_types) || !is_accounted_for(spec, node, value)) return false;
    const size_t count = spec.operands.size();
    const size_t orders = count == 2 && commutes(node) && node.input(0) != node.input(1) ? 2 : 1;
    for (size_t swap = 0; swap < orders; ++swap) {
      for (size_t i = count; i-- > 0;) {
        goals_.push_back({&spec.operands[i].pattern.spec(), node.input(i ^ swap), Kind::kValue});
      }
      if (solve()) return true;
      goals_.resize(goals_.size() - count);
    }
    return false;
  }

  bool is_accounted_for(const Spec& spec, const Node& node, const Value* value) const {
    for (const Attribute& attribute : node.attributes) {
      if (!spec.any_attributes && std::count(spec.attributes.begin(), spec.attributes.end(), attribute.name) == 0) {
        return refuse(node, "has an attribute that the pattern lacks");
      }
    }
    for (size_t i = spec.operands.size(); !spec.more_inputs && i < node.inputs().size(); ++i) {
      if (node.input(i) != nullptr) return refuse(node, "has an input that the pattern lacks");
    }
    for (size_t i = 1; !spec.any_outputs && i < node.outputs().size(); ++i) {
      if (node.output(i) == value || is_read(node.output(i))) return refuse(node, "has a further output in use");
    }
    return true;
  }

  /// Tries each way to take the terms from `next` on whole or apart, so that there are as many as the pattern has.
  bool regroup(const Spec& spec, const std::vector<Term>& terms, size_t next) {
    if (terms.size() > spec.operands.size()) return false;
    if (next == terms.size()) return terms.size() == spec.operands.size() && pair_up(spec, terms, 0, 0);
    if (regroup(spec, terms, next + 1)) return true;

    const Term term = terms[next];
    Node* node = term.value->producer();
    if (node == nullptr || &node->graph() != &match_.root_->graph() || sole_reader(term.value) == nullptr ||
        match_.covered_.size() >= kMostCoveredNodes) {
      return false;
    }
    const std::vector<Term> parts = terms_of(*node, spec.kind);
    if (parts.empty()) return false;
    std::vector<Term> finer(terms.begin(), terms.begin() + static_cast<ptrdiff_t>(next));
    for (const Term& part : parts) finer.push_back({part.value, part.inverted != term.inverted});
    finer.insert(finer.end(), terms.begin() + static_cast<ptrdiff_t>(next) + 1, terms.end());
    match_.covered_.push_back({node, false});
    if (regroup(spec, finer, next)) return true;
    match_.covered_.pop_back();
    return false;
  }

  /// Gives the pattern's operands from `next` on each a term whose bit in `taken` is clear.
  bool pair_up(const Spec& spec, const std::vector<Term>& terms, size_t next, unsigned taken) {
    if (next == terms.size()) return solve();
    const Spec& wanted = spec.operands[next].pattern.spec();
    for (size_t i = 0; i < terms.size(); ++i) {
      const bool inverted = terms[i].inverted != spec.operands[next].inverted;
      const Goal goal{&wanted, terms[i].value, inverted ? spec.kind : Kind::kValue};
      if ((taken >> i & 1U) != 0 || !is_plausible(goal)) continue;
      goals_.push_back(goal);
      if (pair_up(spec, terms, next + 1, taken | 1U << i)) return true;
      goals_.pop_back();
    }
    return false;
  }

  /// Rules out most pairings before the search goes deeper.
  bool is_plausible(const Goal& goal) const {
    const Spec& spec = *goal.spec;
    if (spec.kind == Kind::kScalar || spec.kind == Kind::kNumber) return is_number(goal);
    if (goal.inverted_in != Kind::kValue) return false;
    const Node* node = goal.value->producer();
    return spec.kind != Kind::kOperator ||
           (node != nullptr && (spec.op_types.empty() || is_one_of(*node, spec.op_types)));
  }

  bool is_closed() const {
    const auto& covered = match_.covered_;
    const auto is_covered = [&](const Use& use) {
      return std::any_of(covered.begin(), covered.end(), [&](const auto& other) { return other.node == use.node; });
    };
    for (const auto& [node, may_be_shared] : covered) {
      if (node == match_.root_ || may_be_shared) continue;
      for (const Value* output : node->outputs()) {
        if (output != nullptr && !std::all_of(output->uses().begin(), output->uses().end(), is_covered)) {
          return refuse(*node, "is read elsewhere");
        }
      }
    }
    return true;
  }

  bool refuse(const Node& culprit, std::string_view reason) const {
    if (log_enabled(LogLevel::kDebug)) {
      log_refusal(rule_, *match_.root_, fmt::format("{} {}", describe(culprit), reason));
    }
    return false;
  }

  std::string_view rule_;
  const std::function<bool(const Match&)>& accept_;
  Match match_;
  std::vector<Goal> goals_;
};

const Match::Binding* Match::find(const Spec& spec) const {
  const auto found = std::find_if(bindings_.begin(), bindings_.end(), [&](const auto& b) { return b.spec == &spec; });
  return found == bindings_.end() ? nullptr : &*found;
}

Value* Match::operator[](const Pattern& part) const {
  const Binding* binding = find(part.spec());
  return binding != nullptr ? binding->value : nullptr;
}

double Match::number(const Pattern& scalar, double absent) const {
  const Binding* binding = find(scalar.spec());
  if (binding == nullptr || binding->value == nullptr) return absent;
  return invert(binding->value->fact.value.to_double(), binding->inverted_in);
}

std::vector<Node*> Match::nodes() const {
  std::vector<Node*> nodes;
  for (const Covered& covered : covered_) nodes.push_back(covered.node);
  return nodes;
}

bool find_match(const Pattern& pattern, Node& root, std::string_view rule,
                const std::function<bool(const Match&)>& accept) {
  return Matcher(root, rule, accept).run(pattern);
}

void log_refusal(std::string_view rule, const Node& node, std::string_view reason) {
  if (log_enabled(LogLevel::kDebug)) log(LogLevel::kDebug, "{} leaves {} alone: {}", rule, describe(node), reason);
}

}  // namespace strop
