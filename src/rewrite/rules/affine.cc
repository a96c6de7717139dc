// A constant scale and shift, such as a BatchNormalization, pushed back until weights take it in.

#include <algorithm>
#include <cmath>

#include "ops/matrix.h"
#include "ops/movement.h"
#include "ops/normalization.h"
#include "ops/window.h"
#include "rewrite/queries.h"
#include "rewrite/ranges.h"
#include "rewrite/rules/rules.h"
#include "rewrite/weights.h"

namespace strop {
namespace {

constexpr int kMostSteps = 8;
constexpr int64_t kLargestFactor = int64_t{1} << 16;

/// `x * scale + shift`. Both are float64, have the rank of `x` and one shape, and do not widen `x`.
struct Affine {
  Tensor scale;
  Tensor shift;

  static Affine of(const Tensor& scale, const Tensor& shift, size_t rank) {
    const Shape shape = to_shape(broadcast(to_dims(scale.shape()), to_dims(shift.shape())));
    const auto spread = [&](const Tensor& part) {
      return with_rank(round_to(DType::kF64, part).broadcast_to(shape).aligned(), rank);
    };
    return {spread(scale), spread(shift)};
  }

  static bool all_are(const Tensor& tensor, double wanted) {
    return std::ranges::all_of(tensor.data<double>(), [=](double value) { return value == wanted; });
  }
  bool scales() const { return !all_are(scale, 1); }
  bool shifts() const { return !all_are(shift, 0); }
  const Shape& shape() const { return scale.shape(); }

  Affine map(const std::function<Tensor(const Tensor&)>& change) const { return {change(scale), change(shift)}; }
  Tensor times(const Tensor& x) const { return combine(x, scale, std::multiplies()); }
  Tensor operator()(const Tensor& x) const { return combine(times(x), shift, std::plus()); }

  /// The same as vectors of `count`, if it varies along no axis but `axis`.
  std::optional<Affine> along(size_t axis, int64_t count) const {
    if (axis >= scale.rank() || (scale.size() != 1 && (scale.size() != count || shape()[axis] != count))) return {};
    return map([&](const Tensor& t) { return t.reshaped({t.size()}).broadcast_to({count}); });
  }
};

Tensor number(double value) { return Tensor::scalar(DType::kF64, value); }

/// Without the axes of size 1 in front, as exporters write a bias.
Tensor trimmed(const Tensor& tensor) {
  const Shape& shape = tensor.shape();
  return tensor.reshaped({std::ranges::find_if(shape, [](int64_t size) { return size != 1; }), shape.end()});
}

/// Shifts in a row may be meant to cancel exactly: `1 - p + 1e-10` must not become `1 - p`, and adding 2^23 and taking
/// it away again rounds to a whole number.
bool shifts_may_merge(const Tensor& first, const Tensor& second) {
  constexpr double kLargestRatio = 1024;
  const Tensor verdicts = combine(first, second, [](double a, double b) {
    const auto [smaller, larger] = std::minmax({std::abs(a), std::abs(b)});
    return larger <= kLargestRatio && (smaller == 0 || larger <= smaller * kLargestRatio) ? 1 : 0;
  });
  return Affine::all_are(verdicts, 1);
}

/// A node that is an affine function of one operand.
struct AffineNode {
  Value* x;
  Affine f;
  /// The constant operand of an arithmetic node.
  Value* operand = nullptr;
};

std::optional<AffineNode> read_batch_norm(const Node& node) {
  const BatchNorm& norm = *node.as<BatchNorm>();
  const auto is_vector = [&](const Value* v) { return v != nullptr && v->is_constant() && v->fact.rank() == 1; };
  if (norm.training || node.inputs().size() != 5 || !std::ranges::all_of(node.inputs().subspan(1), is_vector) ||
      std::ranges::any_of(node.outputs().subspan(1), is_read) || node.input(0)->fact.rank() < 2) {
    return std::nullopt;
  }
  const auto parameter = [&](size_t i) { return node.input(i)->fact.value; };
  const Tensor scale = combine(parameter(1), parameter(4),
                               [&](double gain, double variance) { return gain / std::sqrt(variance + norm.epsilon); });
  const Tensor shift = combine(parameter(2), combine(parameter(3), scale, std::multiplies()), std::minus());
  Shape shape(node.input(0)->fact.rank(), 1);
  shape[1] = scale.size();
  return AffineNode{node.input(0), {scale.reshaped(shape), shift.reshaped(shape)}};
}

std::optional<AffineNode> read_affine(const Node& node) {
  if (node.is("BatchNormalization")) return read_batch_norm(node);
  if (!is_one_of(node, {"Add", "Sub", "Mul", "Div"}) || node.input(0) == nullptr || node.input(1) == nullptr) return {};
  const size_t side = node.input(1)->is_constant() ? 1 : 0;
  Value* x = node.input(1 - side);
  Value* operand = node.input(side);
  const Tensor& c = operand->fact.value;
  if (!c || !is_float(c.dtype()) || c.size() == 0 || c.size() > kLargestFactor || !x->fact.shape ||
      !never_widens(operand, x) || (node.is("Div") && side == 0)) {
    return std::nullopt;
  }
  const auto result = [&](const Tensor& scale, const Tensor& shift) {
    return AffineNode{x, Affine::of(scale, shift, x->fact.rank()), operand};
  };
  if (node.is("Mul")) return result(c, number(0));
  if (node.is("Div")) return result(combine(number(1), c, std::divides()), number(0));
  if (node.is("Add")) return result(number(1), c);
  return side == 0 ? result(number(-1), c) : result(number(1), combine(number(0), c, std::minus()));
}

/// Rebuilds the nodes that lead to a value, so that they yield an affine function of it. Each new node stands where
/// the old one does. A method returns null where it cannot, before it has built anything.
class Absorber {
 public:
  explicit Absorber(Patch& p) : p_(p) {}

  Value* absorb(Value* value, const Affine& f) {
    Node* node = private_producer(value);
    if (node == nullptr || value->uses().size() != 1 || ++steps_ > kMostSteps) return nullptr;
    if (node->is("Split")) return through_split(*node, value->index(), f);
    if (value->index() != 0 || std::ranges::any_of(node->outputs().subspan(1), is_read)) return nullptr;
    if (is_one_of(*node, {"Conv", "ConvTranspose"})) return into_convolution(*node, f);
    if (is_one_of(*node, {"MatMul", "Gemm"})) return into_product(*node, f);
    if (is_one_of(*node, {"BatchNormalization", "InstanceNormalization"})) return into_channel_norm(*node, f);
    if (is_one_of(*node, {"LayerNormalization", "RMSNormalization"})) return into_layer_norm(*node, f);
    if (is_one_of(*node, {"Add", "Sub", "Mul", "Div"})) return into_arithmetic(*node, f);
    if (is_one_of(*node, kReshapingTypes)) return through_reshape(*node, f);
    if (!node->is("Transpose")) return nullptr;
    const Ints back = inverse_permutation(permutation_of(*node));
    return through(*node, f.map([&](const Tensor& t) { return t.transposed(back); }));
  }

 private:
  Value* rebuild(Node& node, const std::vector<Value*>& inputs, const Attributes& changes = {}) {
    return p_.put_before(p_.copy(node, inputs, changes), node).output();
  }

  Value* parameter(const Value* original, DType dtype, const Tensor& values) {
    return p_.constant_like(original, round_to(dtype, values));
  }

  Value* scaled(Value* weights, std::span<const double> factors, int64_t run) {
    if (std::ranges::all_of(factors, [](double factor) { return factor == 1; })) return weights;
    if (!p_.can_afford(stored_bytes(weights), {&weights, 1})) fail("the weights are shared, and a copy is too large");
    return p_.constant_like(weights, scale_runs(weights->fact.value, factors, run));
  }

  /// `f` of an optional bias, which stays absent if it would be zero.
  Value* bias_after(const Value* bias, DType dtype, const Affine& f, double factor = 1) {
    if (bias == nullptr) return f.shifts() ? parameter(nullptr, dtype, f.shift) : nullptr;
    return parameter(bias, dtype, f(combine(bias->fact.value, number(factor), std::multiplies())));
  }

  static bool has_constant_parameters(const Node& node) {
    const auto is_settled = [](const Value* input) { return input == nullptr || input->is_constant(); };
    return node.input(1) != nullptr && std::ranges::all_of(node.inputs().subspan(1), is_settled) &&
           is_float(node.input(1)->fact.dtype) && node.input(1)->fact.value.size() > 0;
  }

  Value* into_convolution(Node& node, const Affine& f) {
    if (!has_constant_parameters(node)) return nullptr;
    const Tensor& w = node.input(1)->fact.value;
    const int64_t groups = node.is("Conv") ? 1 : node.as<ConvTranspose>()->groups;
    const auto channels = f.along(1, node.is("Conv") ? w.dim(0) : checked_mul(w.dim(1), groups));
    if (!channels || groups < 1 || w.dim(0) % groups != 0) return nullptr;
    // ConvTranspose has its weights as [group, input in the group, output in the group, taps].
    const Tensor factors =
        node.is("Conv")
            ? channels->scale
            : channels->scale.reshaped({groups, 1, w.dim(1)}).broadcast_to({groups, w.dim(0) / groups, w.dim(1)});
    Value* weights = scaled(node.input(1), factors.data<double>(), w.size() / factors.size());
    return rebuild(node, {node.input(0), weights, bias_after(node.input(2), w.dtype(), *channels)});
  }

  Value* into_product(Node& node, const Affine& f) {
    if (node.is("MatMul") && !node.input(1)->is_constant() && f.scale.size() == 1 && !f.shifts()) {
      return through(node, Affine::of(f.scale.reshaped({}), number(0), node.input(0)->fact.rank()));
    }
    if (!has_constant_parameters(node) || node.input(1)->fact.rank() != 2 || f.shape().empty()) return nullptr;
    const Tensor& w = node.input(1)->fact.value;
    const Gemm* gemm = node.as<Gemm>();
    const bool by_rows = gemm != nullptr && gemm->transpose_b;
    const auto columns = f.along(f.shape().size() - 1, w.dim(by_rows ? 0 : 1));
    if (!columns || (gemm == nullptr && !f.scales())) return nullptr;
    Value* weights = scaled(node.input(1), columns->scale.data<double>(), by_rows ? w.dim(1) : 1);
    Value* bias = bias_after(node.input(2), w.dtype(), *columns, gemm != nullptr ? gemm->beta : 1);
    if (gemm != nullptr) return rebuild(node, {node.input(0), weights, bias}, {{"beta", 1.0F}});
    Value* product = rebuild(node, {node.input(0), weights});
    return bias != nullptr ? add_before(node, "Add", product, bias) : product;
  }

  Value* into_channel_norm(Node& node, const Affine& f) {
    if (!has_constant_parameters(node) || node.input(1)->fact.rank() != 1) return nullptr;
    const auto channels = f.along(1, node.input(1)->fact.value.size());
    return channels ? with_gain_and_bias(node, *channels) : nullptr;
  }

  Value* into_layer_norm(Node& node, const Affine& f) {
    const LayerNorm& norm = *node.as<LayerNorm>();
    if (!has_constant_parameters(node) || (!norm.centred && f.shifts())) return nullptr;
    const Dims& dims = node.input(0)->fact.dims();
    const size_t first = resolve_axis(norm.axis, dims.size());
    if (element_count(std::span(f.shape()).first(first)) != 1) return nullptr;
    const Shape shape = to_shape(std::span(dims).subspan(first));
    return with_gain_and_bias(node, f.map([&](const Tensor& t) { return trimmed(t).broadcast_to(shape); }));
  }

  Value* with_gain_and_bias(Node& node, const Affine& f) {
    std::vector<Value*> inputs(node.inputs().begin(), node.inputs().end());
    inputs.resize(std::max<size_t>(inputs.size(), 3));
    const DType dtype = inputs[1]->fact.dtype;
    inputs[2] = bias_after(inputs[2], dtype, f);
    inputs[1] = parameter(inputs[1], dtype, f.times(inputs[1]->fact.value));
    return rebuild(node, inputs);
  }

  Value* add_before(Node& place, std::string_view op_type, Value* a, Value* b) {
    return p_.put_before(*p_.add(op_type, {a, b})->producer(), place).output();
  }

  /// Two steps become one, if what stands before them takes the scale, or if they only scale.
  Value* into_arithmetic(Node& node, const Affine& f) {
    const std::optional<AffineNode> inner = read_affine(node);
    if (!inner) return nullptr;
    const Affine both = Affine::of(f.times(inner->f.scale), f(inner->f.shift), f.shape().size());
    const int64_t size = inner->f.scale.size();
    if (both.scale.size() > (size == 1 ? f.scale.size() : size)) return nullptr;
    const DType dtype = inner->operand->fact.dtype;
    if (!p_.can_afford(stored_bytes(dtype, both.scale.size()), {&inner->operand, 1})) return nullptr;
    if (!both.shifts()) {
      const Tensor factor = round_to(dtype, trimmed(both.scale));
      const auto is_normal = [](double value) { return std::isnormal(static_cast<float>(value)); };
      if (dtype != DType::kF32 || inner->f.shifts() || !std::ranges::all_of(factor.to_doubles(), is_normal)) {
        return nullptr;
      }
      return add_before(node, "Mul", inner->x, p_.constant_like(inner->operand, factor));
    }
    if (!inner->f.shifts()) return nullptr;
    const Node* producer = inner->x->producer();
    const bool is_bias = producer != nullptr && producer->is("MatMul");
    if (!is_bias && !shifts_may_merge(f.times(inner->f.shift), f.shift))
      return p_.refuse("a shift would be lost in rounding");
    Value* x = both.scales() ? absorb(inner->x, Affine::of(both.scale, number(0), f.shape().size())) : inner->x;
    return x != nullptr ? add_before(node, "Add", x, parameter(inner->operand, dtype, trimmed(both.shift))) : nullptr;
  }

  Value* through(Node& node, const Affine& before) {
    Value* x = absorb(node.input(0), before);
    return x != nullptr ? p_.put_before(p_.copy(node, 0, x), node).output() : nullptr;
  }

  /// Looks for a run of axes on each side that hold the same elements, and that `f` does not vary outside of.
  Value* through_reshape(Node& node, const Affine& f) {
    const std::span<const Dim> from = node.input(0)->fact.dims();
    const std::span<const Dim> to = node.output()->fact.dims();
    Shape shape(from.size(), 1);
    if (f.scale.size() == 1) return through(node, f.map([&](const Tensor& t) { return t.reshaped(shape); }));

    // The axis of `from` that starts where axis `cut` of `to` does.
    const auto matching_cut = [&](size_t cut) -> std::optional<size_t> {
      const Dim rest = product(to.subspan(cut));
      for (size_t axis = from.size() + 1; axis-- > 0;) {
        if (product(from.subspan(axis)) == rest) return axis;
      }
      return std::nullopt;
    };
    size_t first = 0;
    size_t end = to.size();
    while (f.shape()[first] == 1) ++first;
    while (f.shape()[end - 1] == 1) --end;
    while (first > 0 && !matching_cut(first)) --first;
    while (!matching_cut(end)) ++end;
    const std::span<const Dim> group = to.subspan(first, end - first);
    if (!matching_cut(first) || !all_constant(group) || product(group).value() > kLargestFactor) return nullptr;
    Shape spread(to.size(), 1);
    for (size_t axis = first; axis < end; ++axis) spread[axis] = to[axis].value();
    for (size_t axis = *matching_cut(first); axis < *matching_cut(end); ++axis) shape[axis] = from[axis].value();
    return through(node, f.map([&](const Tensor& t) { return t.broadcast_to(spread).reshaped(shape); }));
  }

  Value* through_split(Node& node, size_t index, const Affine& f) {
    const size_t axis = resolve_axis(node.as<Split>()->axis, f.shape().size());
    if (node.input(0)->fact.dims()[axis].value() > kLargestFactor / f.scale.size()) return nullptr;
    std::vector<Tensor> scales;
    std::vector<Tensor> shifts;
    for (const Value* part : node.outputs()) {
      if (part == nullptr) return nullptr;
      Shape shape = f.shape();
      shape[axis] = part->fact.dims()[axis].value();
      scales.push_back((part->index() == index ? f.scale : number(1)).broadcast_to(shape));
      shifts.push_back((part->index() == index ? f.shift : number(0)).broadcast_to(shape));
    }
    const Value* first = through(node, {join(scales, axis), join(shifts, axis)});
    if (first == nullptr) return nullptr;
    for (Value* part : node.outputs()) {
      if (part->index() != index) p_.replace(part, first->producer()->output(part->index()));
    }
    return first->producer()->output(index);
  }

  Patch& p_;
  int steps_ = 0;
};

Value* fold_into_producer(const Match& m, Patch& p) {
  // Most arithmetic has nothing to fold into, and reading its constant would be wasted.
  const auto has_taker = [](const Value* input) { return private_producer(input) != nullptr; };
  if (std::ranges::none_of(m.root().inputs(), has_taker)) return nullptr;
  const std::optional<AffineNode> node = read_affine(m.root());
  if (!node) return nullptr;
  if (feeds_a_step(m.root().output())) return p.refuse("a step follows, which would magnify the rounding");
  return Absorber(p).absorb(node->x, node->f);
}

/// Attention scales its keys, which come from a cache, as often as its queries, whose weights can take the factor.
Rule fold_scale_across_product() {
  Var a, b;
  Scalar factor;
  const Pattern scaled = b * factor;
  return Rule("fold-scale-and-shift", Level::kExtended, "")
      .match(op("MatMul", {a, scaled}))
      .require("the factor adds no axes", [=](const Match& m) { return same_shape(m[b], m[scaled]); })
      .require("they are floats", [=](const Match& m) { return is_float(m.fact(b).dtype); })
      .only_if_it_saves(1)
      .replace([=](const Match& m, Patch& p) -> Value* {
        Value* left = Absorber(p).absorb(m[a], Affine::of(number(m.number(factor)), number(0), m.fact(a).rank()));
        return left != nullptr ? p.add("MatMul", {left, m[b]}) : nullptr;
      });
}

}  // namespace

void add_affine(Rules& rules) {
  rules.push_back(Rule("fold-batch-norm", Level::kExtended, "Folds BatchNormalization into the weights before it")
                      .match(op("BatchNormalization", {}).any_attributes().more_inputs())
                      .replace(fold_into_producer));
  rules.push_back(Rule("fold-scale-and-shift", Level::kExtended,
                       "Folds a constant Mul, Div, Add or Sub into the weights or constants before it")
                      .match(op({"Add", "Sub", "Mul", "Div"}, {}).more_inputs())
                      .replace(fold_into_producer));
  rules.push_back(fold_scale_across_product());
}

}  // namespace strop
