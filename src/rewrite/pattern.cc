#include "rewrite/pattern.h"

#include <algorithm>

namespace strop {
namespace {

using Kind = Pattern::Kind;
using Spec = Pattern::Spec;

Pattern with_flag(const Pattern& pattern, bool Spec::*flag) {
  Spec spec = pattern.spec();
  spec.*flag = true;
  return Pattern(std::move(spec));
}

std::vector<Spec::Operand> operands_of(std::initializer_list<Pattern> patterns) {
  std::vector<Spec::Operand> operands;
  for (const Pattern& pattern : patterns) operands.push_back({pattern});
  return operands;
}

void add_terms(Spec& chain, const Pattern& part, bool inverted) {
  if (part.spec().kind != chain.kind || !part.is_anonymous()) {
    chain.operands.push_back({part, inverted});
    return;
  }
  for (const Spec::Operand& term : part.spec().operands) {
    chain.operands.push_back({term.pattern, term.inverted != inverted});
  }
}

Pattern chain(Kind kind, const Pattern& a, const Pattern& b, bool invert_b) {
  Spec spec{.kind = kind};
  add_terms(spec, a, false);
  add_terms(spec, b, invert_b);
  return Pattern(std::move(spec));
}

}  // namespace

Pattern::Pattern(Spec spec) : spec_(std::make_shared<Spec>(std::move(spec))) {}
Pattern::Pattern(double number) : Pattern(Spec{.kind = Kind::kNumber, .number = number}) {}

Pattern Pattern::knowing(std::initializer_list<std::string_view> attributes) const {
  Spec spec = *spec_;
  spec.attributes.insert(spec.attributes.end(), attributes);
  return Pattern(std::move(spec));
}

Pattern Pattern::any_attributes() const { return with_flag(*this, &Spec::any_attributes); }
Pattern Pattern::more_inputs() const { return with_flag(*this, &Spec::more_inputs); }
Pattern Pattern::any_outputs() const { return with_flag(*this, &Spec::any_outputs); }
Pattern Pattern::shared() const { return with_flag(*this, &Spec::shared); }

Pattern op(std::vector<std::string_view> op_types, std::initializer_list<Pattern> inputs) {
  return Pattern(Spec{.kind = Kind::kOperator, .op_types = std::move(op_types), .operands = operands_of(inputs)});
}

Pattern whole(std::vector<std::string_view> op_types, std::initializer_list<Pattern> inputs) {
  return op(std::move(op_types), inputs).any_attributes().more_inputs().any_outputs();
}

Pattern any_node() { return whole(std::vector<std::string_view>()); }

Pattern either(std::initializer_list<Pattern> alternatives) {
  return Pattern(Spec{.kind = Kind::kEither, .operands = operands_of(alternatives)});
}

Pattern operator+(Pattern a, Pattern b) { return chain(Kind::kSum, a, b, false); }
Pattern operator-(Pattern a, Pattern b) { return chain(Kind::kSum, a, b, true); }
Pattern operator*(Pattern a, Pattern b) { return chain(Kind::kProduct, a, b, false); }
Pattern operator/(Pattern a, Pattern b) { return chain(Kind::kProduct, a, b, true); }

std::vector<std::string_view> root_types(const Pattern& pattern) {
  const Spec& spec = pattern.spec();
  if (spec.kind == Kind::kSum) return {"Add", "Sub"};
  if (spec.kind == Kind::kProduct) return {"Div", "Mul", "Pow"};
  if (spec.kind != Kind::kEither) return spec.op_types;
  std::vector<std::string_view> all;
  for (const Spec::Operand& alternative : spec.operands) {
    const std::vector<std::string_view> types = root_types(alternative.pattern);
    if (types.empty()) return {};
    for (const std::string_view type : types) {
      if (std::find(all.begin(), all.end(), type) == all.end()) all.push_back(type);
    }
  }
  return all;
}

}  // namespace strop
