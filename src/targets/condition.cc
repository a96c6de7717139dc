#include "targets/condition.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <functional>

#include "ops/operator.h"
#include "optimize/interface.h"
#include "targets/properties.h"

namespace strop {

/// A test gives 1 or 0 for each item that it looks at, and holds if none is 0.
struct Condition::Term {
  TermKind kind;
  /// A comparison that fails leaves the value of its left side in the string.
  std::function<Items(const Node&, std::string&)> evaluate;
  std::string word;
};

namespace {

using Term = Condition::Term;
using Kind = TermKind;

/// Bounds the depth of the parser, and of the terms.
constexpr size_t kMaxTokens = 256;

bool is_word_character(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '.'; }

std::vector<std::string_view> tokenize(std::string_view text) {
  std::vector<std::string_view> tokens;
  for (size_t start = 0, end = 0; (start = text.find_first_not_of(" \t", end)) != std::string_view::npos;) {
    end = start + 1;
    if (is_word_character(text[start])) {
      while (end < text.size() && is_word_character(text[end])) ++end;
    } else if (text[start] == '"') {
      end = text.find('"', end);
      if (end++ == std::string_view::npos) fail("a quotation is not closed");
    } else if (std::string_view("<>=!").find(text[start]) != std::string_view::npos) {
      if (end < text.size() && text[end] == '=') ++end;
    } else if (std::string_view("+-*/%(),").find(text[start]) == std::string_view::npos) {
      fail("a condition cannot hold '{}'", text.substr(start, text.find(' ', start) - start));
    }
    tokens.push_back(text.substr(start, end - start));
  }
  if (tokens.size() > kMaxTokens) fail("the condition has more than {} words and signs", kMaxTokens);
  return tokens;
}

Items truth(bool value) { return {value ? 1.0 : 0.0}; }

/// Nothing where it is not known before the run.
std::optional<bool> holds(const Term& term, const Node& node, std::string& found) {
  try {
    return std::ranges::count(term.evaluate(node, found), Item(0.0)) == 0;
  } catch (const Unknown&) {
    return std::nullopt;
  }
}

/// `or` is settled by one side that holds, and `and` by one that does not.
Term connect(Term a, Term b, bool settled_by) {
  return {Kind::kTest, [a = std::move(a), b = std::move(b), settled_by](const Node& node, std::string& found) {
            const std::optional<bool> first = holds(a, node, found);
            const std::optional<bool> second = first == settled_by ? first : holds(b, node, found);
            if (second != settled_by && !(first && second)) throw Unknown{};
            return truth(*second);
          }};
}

/// Pairs the items of two lists of one length, and otherwise each with each.
void for_each_pair(const Items& a, const Items& b, const std::function<void(const Item&, const Item&)>& visit) {
  for (size_t i = 0; i < a.size(); ++i) {
    if (a.size() == b.size()) {
      visit(a[i], b[i]);
    } else {
      for (const Item& other : b) visit(a[i], other);
    }
  }
}

double number_in(const Item& item) {
  if (!std::holds_alternative<double>(item)) throw Unknown{};
  return std::get<double>(item);
}

double calculate(char sign, double a, double b) {
  if (sign == '+') return a + b;
  if (sign == '-') return a - b;
  if (sign == '*') return a * b;
  return sign == '/' ? a / b : std::fmod(a, b);
}

bool compare(std::string_view sign, const Item& a, const Item& b) {
  if (sign == "==" || sign == "!=") return (a == b) == (sign == "==");
  if (sign.size() == 2 && a == b) return true;
  return sign[0] == '<' ? number_in(a) < number_in(b) : number_in(a) > number_in(b);
}

Term literal(Kind kind, Item item, std::string word = {}) {
  return {kind, [item = std::move(item)](const Node&, std::string&) { return Items{item}; }, std::move(word)};
}

void require_number(const Term& term) {
  if (term.kind == Kind::kWord) fail("'{}' is not a number", term.word);
  if (term.kind != Kind::kNumber && term.kind != Kind::kAttribute) fail("a number is needed, not a name or a test");
}

/// A misspelt type or operator would otherwise just never be equal.
Term to_compare_with(const Term& left, Term right) {
  if (left.kind == Kind::kWord) fail("'{}' is not a number or a property, such as rank(in0)", left.word);
  if (left.kind == Kind::kNumber || left.kind == Kind::kTest) {
    require_number(left);
    require_number(right);
  } else if (left.kind != Kind::kAttribute && right.kind != Kind::kWord && right.kind != left.kind) {
    fail("a type or an operator can only be compared with a name");
  } else if (left.kind == Kind::kOperator && right.kind == Kind::kWord && right.word != "none") {
    check_operator_name(right.word);
  } else if (left.kind == Kind::kType && right.kind == Kind::kWord) {
    const std::optional<DType> dtype = parse_dtype(right.word);
    if (!dtype) fail("'{}' is not an element type, such as float32 or int8", right.word);
    return literal(Kind::kType, std::string(name_of(*dtype)));
  }
  return right;
}

class Parser {
 public:
  explicit Parser(std::string_view text) : tokens_(tokenize(text)) {}

  Term parse() {
    Term term = alternatives();
    if (position_ < tokens_.size()) fail("the condition should end before '{}'", tokens_[position_]);
    return require_test(std::move(term));
  }

 private:
  static Term require_test(Term term) {
    if (term.kind != Kind::kTest) fail("a comparison is needed, such as rank(in0) <= 4");
    return term;
  }

  std::string_view next() {
    if (position_ == tokens_.size()) fail("the condition ends too early");
    return tokens_[position_++];
  }

  std::string_view accept(std::initializer_list<std::string_view> choices) {
    return position_ < tokens_.size() && std::ranges::count(choices, tokens_[position_]) > 0 ? next() : "";
  }

  void expect(std::string_view token) {
    if (const std::string_view found = next(); found != token) fail("'{}' is needed in place of '{}'", token, found);
  }

  Term alternatives() {
    Term left = conjunction();
    while (!accept({"or"}).empty()) left = connect(require_test(left), require_test(conjunction()), true);
    return left;
  }

  Term conjunction() {
    Term left = comparison();
    while (!accept({"and"}).empty()) left = connect(require_test(left), require_test(comparison()), false);
    return left;
  }

  Term comparison() {
    if (!accept({"not"}).empty()) {
      return {Kind::kTest, [test = require_test(comparison())](auto& node, auto& found) {
                const Items items = test.evaluate(node, found);
                return truth(items.empty() || std::ranges::count(items, Item(0.0)) > 0);
              }};
    }
    const size_t first = position_;
    Term left = arithmetic(/*of_sums=*/true);
    const std::string text(tokens_[first].begin(), tokens_[position_ - 1].end());
    std::string sign(accept({"==", "=", "!=", "<", "<=", ">", ">=", "in"}));
    if (sign.empty()) return left;
    std::vector<Term> choices;
    do {
      choices.push_back(to_compare_with(left, arithmetic(/*of_sums=*/true)));
    } while (sign == "in" && !accept({","}).empty());
    if (sign[0] == '<' || sign[0] == '>') {
      require_number(left);
      require_number(choices[0]);
    }
    if (sign == "=") sign = "==";
    return {Kind::kTest, [=](const Node& node, std::string& found) {
              const Items items = left.evaluate(node, found);
              Items others, results;
              for (const Term& choice : choices) {
                std::ranges::copy(choice.evaluate(node, found), std::back_inserter(others));
              }
              if (sign == "in") {
                for (const Item& item : items) results.push_back(truth(std::ranges::count(others, item) > 0)[0]);
              } else {
                for_each_pair(items, others,
                              [&](auto& a, auto& b) { results.push_back(truth(compare(sign, a, b))[0]); });
              }
              if (std::ranges::count(results, Item(0.0)) > 0) found = fmt::format("{} is {}", text, describe(items));
              return results;
            }};
  }

  Term arithmetic(bool of_sums) {
    const auto operand = [&] { return of_sums ? arithmetic(false) : factor(); };
    Term left = operand();
    for (std::string_view sign; !(sign = of_sums ? accept({"+", "-"}) : accept({"*", "/", "%"})).empty();) {
      left = combine(sign[0], left, operand());
    }
    return left;
  }

  static Term combine(char sign, const Term& left, const Term& right) {
    require_number(left);
    require_number(right);
    return {Kind::kNumber, [=](const Node& node, std::string& found) {
              Items results;
              for_each_pair(left.evaluate(node, found), right.evaluate(node, found), [&](auto& a, auto& b) {
                results.emplace_back(calculate(sign, number_in(a), number_in(b)));
              });
              return results;
            }};
  }

  Term factor() {
    std::string_view token = next();
    if (token == "-") return combine('-', literal(Kind::kNumber, 0.0), factor());
    if (token == "(") {
      Term inner = alternatives();
      expect(")");
      return inner;
    }
    if (token[0] == '"') {
      token = token.substr(1, token.size() - 2);
    } else if (!is_word_character(token[0])) {
      fail("a value is needed in place of '{}'", token);
    } else if (std::isalpha(static_cast<unsigned char>(token[0])) == 0) {
      double number = 0;
      const auto [end, error] = std::from_chars(token.data(), token.data() + token.size(), number);
      if (error != std::errc() || end != token.data() + token.size()) fail("'{}' is not a number", token);
      return literal(Kind::kNumber, number);
    } else if (!accept({"("}).empty()) {
      Term call = token == "attr" ? attribute() : token == "dim" ? dimension() : property(token);
      expect(")");
      return call;
    }
    return literal(Kind::kWord, std::string(token), std::string(token));
  }

  Term attribute() {
    const std::string name(next());
    const std::optional<Term> absent = accept({","}).empty() ? std::nullopt : std::optional(factor());
    return {Kind::kAttribute, [=](const Node& node, std::string& found) {
              return absent && !node.attributes.has(name) ? absent->evaluate(node, found) : attribute_items(node, name);
            }};
  }

  Term dimension() {
    const OperandChoice operands(next());
    expect(",");
    const Term axes = arithmetic(/*of_sums=*/true);
    require_number(axes);
    return {Kind::kNumber, [=](const Node& node, std::string& found) {
              Items items;
              for (const Value* value : operands.of(node)) {
                const auto rank = static_cast<double>(value->fact.rank());
                for (const Item& item : axes.evaluate(node, found)) {
                  const double axis = number_in(item);
                  if (!(axis >= -rank && axis < rank)) continue;
                  items.emplace_back(static_cast<double>(value->fact.dim(static_cast<int64_t>(axis)).value()));
                }
              }
              return items;
            }};
  }

  Term property(std::string_view name) {
    const Property& asked = find_property(name);
    const OperandChoice operands(next());
    return {asked.kind, [&asked, operands](const Node& node, std::string& /*found*/) {
              Items items;
              for (const Value* value : operands.of(node)) asked.read(*value, items);
              return items.empty() && asked.name == "present" ? truth(false) : items;
            }};
  }

  std::vector<std::string_view> tokens_;
  size_t position_ = 0;
};

}  // namespace

Condition::Condition(std::string_view text) : text_(text), root_(std::make_shared<Term>(Parser(text).parse())) {}

std::optional<std::string> Condition::breach(const Node& node) const {
  std::string found;
  if (holds(*root_, node, found) != false) return std::nullopt;
  return fmt::format("needs {}{}{}", text_, found.empty() ? "" : ", but ", found);
}

std::string operator_name(const Node& node) {
  return node.domain.empty() ? node.op_type : node.domain + "." + node.op_type;
}

void check_operator_name(std::string_view name) {
  const bool has_domain = name.find('.') != std::string_view::npos && std::ranges::all_of(name, is_word_character);
  if (!has_domain && Registry::standard().find("", name, kNewestOpset) == nullptr) {
    fail("'{}' is not an ONNX operator: one of another domain is written like com.microsoft.FusedConv", name);
  }
}

}  // namespace strop
