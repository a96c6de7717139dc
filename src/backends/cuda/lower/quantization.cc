// Operators that turn floats into codes, and back.

#include "ops/quantization.h"

#include <algorithm>
#include <cmath>

#include "backends/cuda/lower/lowerings.h"
#include "backends/cuda/lower/positions.h"
#include "ops/elementwise.h"
#include "ops/evaluate.h"

namespace strop::cuda {
namespace {

using Combine = std::function<Scalar(Code&, const Scalar& x, const Position& at)>;

/// Defines the output as `combine` of each element of input 0, whose anchor it keeps. That reads `others`.
void define_recoded(Planner& p, std::vector<Expr> others, const Combine& combine) {
  const Expr x = p.chained(p.input(0));
  others.push_back(x);
  Formula result = derived_from(others, x->shape, p.fact(p.output()).dtype);
  result.order = x->order;
  result.anchor = x->anchor;
  if (result.anchor) result.anchor->tail.reset();
  result.at = [=](Code& code, const Position& at) { return combine(code, x->at(code, at), at); };
  p.define(p.output(), std::move(result));
}

/// Gives the number that an element of a type stands for, in a type that kernels compute with.
class Decoder {
 public:
  Decoder(Planner& p, DType dtype) : dtype_(dtype) {
    if (!is_opaque(dtype) || !is_float(dtype)) return;
    Tensor codes(dtype, {int64_t{1} << bits_of(dtype)});
    for (int64_t i = 0; i < codes.size(); ++i) codes.mutable_bytes()[i] = static_cast<std::byte>(i);
    table_ = p.constant(codes.cast(DType::kF32));
  }

  Scalar operator()(Code& code, const Scalar& bits) const {
    if (!is_opaque(dtype_)) return bits;
    const std::string own = fmt::format("({} & {})", bits.text, (1 << bits_of(dtype_)) - 1);
    if (table_) return code.load(*table_, {code.index(own, table_->size())});
    const int sign = is_signed(dtype_) ? 1 << (bits_of(dtype_) - 1) : 0;
    return code.let(DType::kI8, fmt::format("({0} ^ {1}) - {1}", own, sign));
  }

 private:
  DType dtype_;
  std::optional<View> table_;
};

/// The scale and the zero point of each element of input 0.
class Parameters {
 public:
  Parameters(Planner& p, const LinearQuantization& op, DType code_type)
      : formulas{p.reusable(p.input(1))}, decode(p, code_type), decode_scale_(p, formulas[0]->dtype) {
    const Shape x = p.shape(p.input(0));
    const Shape scale = formulas[0]->shape;
    if (p.input(2) != nullptr) formulas.push_back(share(*reshaped(p.reusable(p.input(2)), scale)));
    layout_ = op.layout(x, scale);
    if (layout_.kind != ScaleLayout::Kind::kTensor) axis_ = x.size() == 1 ? 0 : resolve_axis(op.axis, x.size());
  }

  Scalar scale(Code& code, const Position& at) const { return decode_scale_(code, formulas[0]->at(code, source(at))); }
  Scalar zero_point(Code& code, const Position& at) const {
    return formulas.size() > 1 ? decode(code, formulas[1]->at(code, source(at))) : literal(0, DType::kI8);
  }

  std::vector<Expr> formulas;
  Decoder decode;

 private:
  Position source(const Position& at) const {
    if (layout_.kind == ScaleLayout::Kind::kTensor) return Position(formulas[0]->shape.size());
    return layout_.kind == ScaleLayout::Kind::kAxis ? Position{at[axis_]}
                                                    : with(at, axis_, at[axis_] / layout_.block_size);
  }

  Decoder decode_scale_;
  ScaleLayout layout_;
  size_t axis_ = 0;
};

/// `saturate(round(quotient) + zero_point)` in an integer type.
Scalar encode(Code& code, const Scalar& quotient, const Scalar& zero_point, DType dtype) {
  const DType wide = bits_of(dtype) > 16 ? DType::kF64 : DType::kF32;
  const double span = std::ldexp(1.0, bits_of(dtype));
  const double low = is_signed(dtype) ? -span / 2 : 0;
  const Scalar rounded = code.let(wide, fmt::format("rint({})", quotient.text));
  // Unlike `larger`, fmax turns NaN into the bound.
  const Scalar clamped = code.let(wide, fmt::format("fmin(fmax({} + {}, {}), {})", rounded.text, zero_point.text,
                                                    literal(low, wide).text, literal(low + span - 1, wide).text));
  const std::string whole = fmt::format("{}({})", wide == DType::kF64 ? "i64" : "i32", clamped.text);
  return code.let(dtype, is_opaque(dtype) ? fmt::format("{} & {}", whole, (1 << bits_of(dtype)) - 1) : whole);
}

void lower_quantize(Planner& p, const QuantizeLinear& op) {
  const DType from = p.fact(p.input(0)).dtype;
  const DType to = p.fact(p.output()).dtype;
  DType division = op.precision;
  if (division == DType::kUndefined) division = is_float(from) && from == p.fact(p.input(1)).dtype ? from : DType::kF32;
  const Parameters parameters(p, op, to);
  define_recoded(p, parameters.formulas, [=](Code& code, const Scalar& x, const Position& at) {
    const Scalar scale = code.convert(parameters.scale(code, at), division);
    const Scalar quotient = code.let(division, fmt::format("{} / {}", code.convert(x, division).text, scale.text));
    return encode(code, code.convert(quotient, division), parameters.zero_point(code, at), to);
  });
}

/// Weights become a constant, so that a product can pack them once.
void define_dequantized_constant(Planner& p) {
  const auto convert = [node = &p.node()](const Tensor& codes) {
    std::vector<Tensor> operands = {codes};
    for (const Value* input : node->inputs().subspan(1))
      operands.push_back(input != nullptr ? input->fact.value : Tensor());
    return evaluate(*node, operands)[0];
  };
  const View codes = p.stored(p.input(0));
  const std::string key = fmt::format("dequantized by {}", static_cast<const void*>(&p.node()));
  const auto weights = p.constant_of(codes)->derived(key, p.fact(p.output()).dtype, codes.size(), convert);
  p.define(p.output(), p.constant(weights, codes.shape), false);
}

void lower_dequantize(Planner& p, const DequantizeLinear& op) {
  if (std::ranges::all_of(p.node().inputs(), [](const Value* v) { return v == nullptr || v->is_constant(); }))
    return define_dequantized_constant(p);
  const DType from = p.fact(p.input(0)).dtype;
  const DType to = p.fact(p.output()).dtype;
  const Parameters parameters(p, op, from);
  define_recoded(p, parameters.formulas, [=](Code& code, const Scalar& x, const Position& at) {
    const char* exact = is_float(from) ? "float" : (bits_of(from) > 16 ? "i64" : "i32");
    const Scalar value = parameters.decode(code, x);
    const Scalar zero = parameters.zero_point(code, at);
    // Not fused with a sum that follows, since the next rounding to codes may hang on the last bit.
    const std::string product = fmt::format("__fmul_rn(float({0}({1}) - {0}({2})), float({3}))", exact, value.text,
                                            zero.text, parameters.scale(code, at).text);
    return code.convert(code.let(DType::kF32, product), to);
  });
}

void lower_decoding_cast(Planner& p, const Cast& /*op*/) {
  define_recoded(p, {},
                 [decode = Decoder(p, p.fact(p.input(0)).dtype), to = p.fact(p.output()).dtype](
                     Code& code, const Scalar& x, const Position&) { return code.convert(decode(code, x), to); });
}

void lower_lookup(Planner& p, const Lookup& /*op*/) {
  const Expr table = p.reusable(p.input(1));
  define_recoded(p, {table}, [=](Code& code, const Scalar& x, const Position&) {
    return table->at(code, {code.index(fmt::format("u8({})", x.text), table->shape[0])});
  });
}

/// The least and the greatest of zero and the elements of `x` that are not NaN.
View range_of(Planner& p, const Expr& x) {
  constexpr int64_t kShare = 64;
  // The first round reads each element as both bounds.
  Expr pairs = share(broadcast_to(share(*reshaped(x, {element_count(x->shape), 1})), {element_count(x->shape), 2}));
  do {
    const int64_t count = pairs->shape[0];
    const int64_t threads = std::max<int64_t>(ceil_div(count, kShare), 1);
    const View fewer = p.allocate(DType::kF32, {threads, 2});
    emit_for_each(p, "range", {threads}, {&pairs, 1}, [&](Code& code, const Position& at) {
      const std::string low = code.variable(DType::kF32, "0");
      const std::string high = code.variable(DType::kF32, "0");
      code.loop(std::min(count, kShare), [&](const Index& turn) {
        const Index i = turn * threads + at[0];
        const auto bound = [&](int which) {
          return code
              .when(
                  code.within(i, count),
                  [&] {
                    return pairs->at(code, {i, which});
                  },
                  literal(0))
              .text;
        };
        code.line("{0} = fminf({0}, {1});", low, bound(0));
        code.line("{0} = fmaxf({0}, {1});", high, bound(1));
      });
      code.store(fewer, {at[0], 0}, {low});
      code.store(fewer, {at[0], 1}, {high});
    });
    pairs = share(formula_of(fewer));
  } while (pairs->shape[0] > 1);
  return *pairs->view;
}

void lower_dynamic_quantize(Planner& p, const DynamicQuantizeLinear& /*op*/) {
  const Expr x = p.reusable(p.input(0));
  const View range = element_count(x->shape) != 0 ? range_of(p, x) : p.constant(Tensor::zeros(DType::kF32, {1, 2}));
  Formula scale = derived_from({}, {}, DType::kF32);
  scale.at = [=](Code& code, const Position&) {
    const Scalar low = code.load(range, {0, 0});
    return code.let(DType::kF32,
                    fmt::format("{0} == {1} ? 1 : ({1} - {0}) / 255", low.text, code.load(range, {0, 1}).text));
  };
  const auto over_scale = [=](Code& code, const std::string& value) {
    return code.let(DType::kF32, fmt::format("{} / {}", value, scale.at(code, {}).text));
  };
  Formula zero_point = derived_from({}, {}, DType::kU8);
  zero_point.at = [=](Code& code, const Position&) {
    return encode(code, over_scale(code, "-" + code.load(range, {0, 0}).text), literal(0), DType::kU8);
  };
  if (p.is_wanted(p.output())) {
    define_recoded(p, {share(scale), share(zero_point)}, [=](Code& code, const Scalar& value, const Position&) {
      const Scalar quotient = over_scale(code, value.text);
      return encode(code, quotient, zero_point.at(code, {}), DType::kU8);
    });
  }
  p.define(p.output(1), scale);
  p.define(p.output(2), zero_point);
}

DType dtype_or_undefined(const Value* value) { return value != nullptr ? value->fact.dtype : DType::kUndefined; }

}  // namespace

Offer find_quantization(const Node& node) {
  const DType from = dtype_or_undefined(node.input(0));
  const DType to = dtype_or_undefined(node.output());
  if (node.as<Cast>()) return is_opaque(from) && !is_opaque(to) ? offer_for(node, lower_decoding_cast) : Offer();
  if (const auto* op = node.as<QuantizeLinear>()) {
    if (is_float(to)) return refuse(fmt::format("there is no kernel that rounds to {}", name_of(to)));
    if (is_opaque(from) || is_opaque(op->precision)) return refuse("it divides in a type that kernels only decode");
  }
  if (node.as<DequantizeLinear>() && is_opaque(to))
    return refuse(fmt::format("there is no kernel that rounds to {}", name_of(to)));
  return first_of({offer_for(node, lower_quantize), offer_for(node, lower_dequantize), offer_for(node, lower_lookup),
                   offer_for(node, lower_dynamic_quantize)});
}

}  // namespace strop::cuda
