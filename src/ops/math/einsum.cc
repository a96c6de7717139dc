#include <algorithm>
#include <string>

#include "base/limits.h"
#include "ops/composite.h"
#include "ops/math/facts.h"
#include "ops/math/parts.h"

namespace strop {
namespace {

/// One character for each axis. The axes of an ellipsis get the characters from 1 up, counted from its end.
using Labels = std::string;

constexpr std::string_view kEllipsis = "...";

/// One side of a comma or of the arrow.
struct Term {
  explicit Term(std::string_view text) : letters(text), ellipsis(text.find(kEllipsis)) {
    if (has_ellipsis()) letters.erase(ellipsis, kEllipsis.size());
    const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
    if (!std::ranges::all_of(letters, is_letter) || letters.size() > kMaxRank) fail("'{}' is not a valid term", text);
  }

  bool has_ellipsis() const { return ellipsis != std::string_view::npos; }

  Labels labels(size_t ellipsis_axes) const {
    Labels result = letters;
    for (size_t i = 1; has_ellipsis() && i <= ellipsis_axes; ++i) result.insert(ellipsis, 1, static_cast<char>(i));
    return result;
  }

  std::string letters;
  size_t ellipsis;
};

bool holds(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

/// Those of `labels` that are, or are not, in `others`.
Labels filtered(Labels labels, const Labels& others, bool present) {
  std::erase_if(labels, [&](char label) { return holds(others, label) != present; });
  return labels;
}

struct Operand {
  int64_t axis_of(char label) const { return static_cast<int64_t>(labels.find(label)); }
  const Dim& size_of(char label) const { return value->fact.dim(axis_of(label)); }
  Ints axes_of(const Labels& some) const {
    Ints axes;
    for (char label : some) axes.push_back(axis_of(label));
    return axes;
  }

  Value* value;
  Labels labels;
};

/// The steps of a contraction, as nodes.
class Contraction {
 public:
  explicit Contraction(Builder& builder) : b_(builder) {}

  Value* arranged(const Operand& x, const Labels& order) {
    return order == x.labels ? x.value : b_.transpose(x.value, x.axes_of(order));
  }

  /// Leaves each label once. The axes of a repeated one are flattened together, where its diagonal is a strided slice.
  void take_diagonals(Operand& x) {
    for (char label : Labels(x.labels)) {
      if (std::ranges::count(x.labels, label) < 2) continue;
      Labels copies;
      int64_t step = 0;
      const Dim size = x.size_of(label);
      for (size_t axis = 0; axis < x.labels.size(); ++axis) {
        if (x.labels[axis] != label) continue;
        const int64_t own = common_size(size, x.value->fact.dims()[axis], "the sizes of a repeated label").value();
        step = checked_add(checked_mul(step, own), 1);
        copies += static_cast<char>(axis);
      }
      // Other labels may repeat too, so the axes are told apart by position while they move.
      Operand by_position{x.value, {}};
      for (size_t axis = 0; axis < x.labels.size(); ++axis) by_position.labels += static_cast<char>(axis);
      Value* flat = grouped(by_position, filtered(by_position.labels, copies, false), {copies});
      x = {b_.slice(flat, {0}, {INT64_MAX}, {-1}, {step}), filtered(x.labels, {label}, false) + label};
    }
  }

  /// Sums over the labels that `wanted` lacks.
  void keep_only(Operand& x, const Labels& wanted) {
    const Ints axes = x.axes_of(filtered(x.labels, wanted, false));
    if (!axes.empty()) x = {b_.reduce("ReduceSum", x.value, axes, false), filtered(x.labels, wanted, true)};
  }

  /// Multiplies two operands, and sums over the labels that `wanted` lacks.
  Operand contract(Operand left, Operand right, const Labels& wanted) {
    drop_broadcast_axes(left, right);
    drop_broadcast_axes(right, left);
    keep_only(left, wanted + right.labels);
    keep_only(right, wanted + left.labels);
    const Labels shared = filtered(left.labels, right.labels, true);
    const Labels batch = filtered(shared, wanted, true);
    const Labels summed = filtered(shared, wanted, false);
    const Labels rows = filtered(left.labels, shared, false);
    const Labels columns = filtered(right.labels, shared, false);
    const Labels result = batch + rows + columns;
    if (summed.empty()) return {b_.add("Mul", {aligned(left, result), aligned(right, result)}), result};
    for (char label : summed) common_size(left.size_of(label), right.size_of(label), "the sizes of a summed label");

    Value* product = b_.add("MatMul", {grouped(left, batch, {rows, summed}), grouped(right, batch, {summed, columns})});
    if (rows.size() == 1 && columns.size() == 1) return {product, result};
    std::vector<Size> sizes;
    for (char label : batch) sizes.push_back(size_of({product, batch}, {label}));
    for (char label : rows) sizes.push_back(size_of(left, {label}));
    for (char label : columns) sizes.push_back(size_of(right, {label}));
    return {reshaped(product, sizes), result};
  }

 private:
  /// A constant, times a vector of one element if there is one. Constants stay out of the graph, so that a static
  /// shape is known without folding.
  struct Size {
    int64_t constant = 1;
    Value* variable = nullptr;
  };

  Size size_of(const Operand& x, const Labels& labels) {
    Size size;
    for (char label : labels) {
      if (x.size_of(label).is_constant()) {
        size.constant = checked_mul(size.constant, x.size_of(label).value());
      } else {
        Value* factor = b_.size_of_axis(x.value, x.axis_of(label));
        size.variable = size.variable != nullptr ? b_.add("Mul", {size.variable, factor}) : factor;
      }
    }
    return size;
  }

  Value* reshaped(Value* x, const std::vector<Size>& sizes) {
    Ints constants;
    for (const Size& size : sizes) constants.push_back(size.constant);
    Value* shape = b_.ints(constants);
    if (std::ranges::any_of(sizes, [](const Size& size) { return size.variable != nullptr; })) {
      std::vector<Value*> variables;
      for (const Size& size : sizes) variables.push_back(size.variable != nullptr ? size.variable : b_.ints({1}));
      shape = b_.add("Mul", {shape, b_.concat(variables, 0)});
    }
    return b_.add("Reshape", {x, shape}, {{"allowzero", int64_t{1}}});
  }

  /// `x` with an axis for each of `leading`, then one for each whole group.
  Value* grouped(const Operand& x, const Labels& leading, const std::vector<Labels>& groups) {
    Labels order = leading;
    for (const Labels& group : groups) order += group;
    Value* result = arranged(x, order);
    if (std::ranges::all_of(groups, [](const Labels& group) { return group.size() == 1; })) return result;
    std::vector<Size> sizes;
    for (char label : leading) sizes.push_back(size_of(x, {label}));
    for (const Labels& group : groups) sizes.push_back(size_of(x, group));
    return reshaped(result, sizes);
  }

  /// `x` with the axes of `order`, of size 1 where it has no such label.
  Value* aligned(const Operand& x, const Labels& order) {
    const Ints missing = Operand{nullptr, order}.axes_of(filtered(order, x.labels, false));
    return b_.unsqueeze(arranged(x, filtered(order, x.labels, true)), missing);
  }

  void drop_broadcast_axes(Operand& x, const Operand& other) {
    Labels dropped = filtered(x.labels, other.labels, true);
    std::erase_if(dropped, [&](char label) { return x.size_of(label) != 1 || other.size_of(label) == 1; });
    x = {b_.squeeze(x.value, x.axes_of(dropped)), filtered(x.labels, dropped, false)};
  }

  Builder& b_;
};

class Einsum : public Composite {
 public:
  explicit Einsum(const Node& node) {
    std::string equation = node.attributes.get<std::string>("equation");
    std::erase(equation, ' ');
    const size_t arrow = equation.find("->");
    const std::string_view left = std::string_view(equation).substr(0, arrow);
    for (size_t start = 0; start <= left.size();) {
      const size_t comma = std::min(left.find(',', start), left.size());
      inputs_.emplace_back(left.substr(start, comma - start));
      start = comma + 1;
    }
    if (inputs_.size() > kMaxOperands) fail("it has {} operands, over the limit of {}", inputs_.size(), kMaxOperands);
    output_ = Term(arrow != std::string::npos ? equation.substr(arrow + 2) : implicit_output(left));
    for (char label : output_.letters) {
      if (std::ranges::count(output_.letters, label) != 1 || left.find(label) == std::string_view::npos) {
        fail("the output label '{}' must occur once there, and in an input", label);
      }
    }
  }

  void infer(Facts in, std::span<Fact> out) const override {
    out[0].dtype = common_dtype(in);
    require_numeric(out[0]);
    Composite::infer(in, out);
  }

  std::vector<Value*> expand(Builder& b, Arguments in) const override {
    if (in.size() != inputs_.size()) fail("the equation has {} operands, but the node {}", inputs_.size(), in.size());
    Contraction steps(b);
    std::vector<Operand> operands;
    size_t ellipsis_axes = 0;
    for (size_t i = 0; i < in.size(); ++i) {
      const Term& term = inputs_[i];
      const size_t rank = in[i]->fact.rank();
      if (term.has_ellipsis() ? rank < term.letters.size() : rank != term.letters.size()) {
        fail("the term '{}' does not fit {}", term.letters, describe(in[i]->fact));
      }
      ellipsis_axes = std::max(ellipsis_axes, rank - term.letters.size());
      operands.push_back({in[i], term.labels(rank - term.letters.size())});
      steps.take_diagonals(operands.back());
    }
    const Labels output = output_.labels(ellipsis_axes);
    Operand result = operands[0];
    for (size_t i = 1; i < operands.size(); ++i) {
      Labels wanted = output;
      for (size_t later = i + 1; later < operands.size(); ++later) wanted += operands[later].labels;
      result = steps.contract(result, operands[i], wanted);
    }
    steps.keep_only(result, output);
    return {b.add("Identity", {steps.arranged(result, output)})};
  }

 private:
  static constexpr size_t kMaxOperands = 256;

  static std::string implicit_output(std::string_view inputs) {
    std::string output(kEllipsis);
    for (char letter = 'A'; letter <= 'z'; ++letter) {
      if (std::ranges::count(inputs, letter) == 1) output += letter;
    }
    return output;
  }

  std::vector<Term> inputs_;
  Term output_{""};
};

}  // namespace

void register_einsum(Registry& registry) { registry.add<Einsum>("Einsum", 12); }

}  // namespace strop
