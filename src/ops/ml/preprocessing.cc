// The operators that prepare numeric features.

#include <cmath>

#include "ops/composite.h"
#include "ops/ml/parts.h"
#include "ops/ml/tables.h"

namespace strop {
namespace {

/// A list with one element, or one for each feature of `x`, in the type of `x`.
Value* per_feature(Builder& b, const Tensor& list, const Value* x, std::string_view what) {
  Value* values = b.constant(list.size() == 1 ? list.reshaped({}) : list);
  if (x->fact.shape) require_broadcasts_to(values->fact, x->fact.dims(), what);
  return b.cast(values, x->fact.dtype);
}

Value* numbers(Value* x) {
  require_numeric(x->fact);
  return x;
}

struct Scaler : Composite {
  explicit Scaler(const Node& node) : offset(find_list(node, {"offset"})), scale(find_list(node, {"scale"})) {}

  std::vector<Value*> expand(Builder& b, Arguments in) const override {
    Value* y = in[0]->fact.dtype == DType::kF64 ? in[0] : b.cast(numbers(in[0]), DType::kF32);
    if (offset) y = b.add("Sub", {y, per_feature(b, offset, y, "offset")});
    if (scale) y = b.add("Mul", {y, per_feature(b, scale, y, "scale")});
    return {b.cast(y, DType::kF32)};
  }

  Tensor offset;
  Tensor scale;
};

struct Binarizer : Composite {
  explicit Binarizer(const Node& node) : threshold(node.attributes.number("threshold", 0)) {}

  std::vector<Value*> expand(Builder& b, Arguments in) const override {
    Value* x = in[0]->fact.dtype == DType::kF32 ? in[0] : b.cast(numbers(in[0]), DType::kF64);
    return {b.cast(b.add("Greater", {x, b.scalar_like(x, threshold)}), in[0]->fact.dtype)};
  }

  float threshold;
};

struct Imputer : Composite {
  explicit Imputer(const Node& node)
      : values(required_list(node, {"imputed_value_floats", "imputed_value_int64s"})),
        missing(is_float(values.dtype())
                    ? Tensor::scalar(DType::kF32, node.attributes.number("replaced_value_float", 0))
                    : Tensor::vector(Ints{node.attributes.integer("replaced_value_int64", 0)})) {}

  std::vector<Value*> expand(Builder& b, Arguments in) const override {
    Value* x = numbers(in[0]);
    Value* absent = std::isnan(missing.to_double()) ? b.add("IsNaN", {x})
                                                    : b.add("Equal", {x, per_feature(b, missing, x, "the marker")});
    return {b.add("Where", {absent, per_feature(b, values, x, "the imputed values"), x})};
  }

  Tensor values;
  Tensor missing;
};

struct Normalizer : Composite {
  explicit Normalizer(const Node& node) : norm(node.attributes.choice("norm", {"MAX", "L1", "L2"})) {}

  std::vector<Value*> expand(Builder& b, Arguments in) const override {
    constexpr std::string_view kReductions[] = {"ReduceMax", "ReduceL1", "ReduceL2"};
    Value* x = b.cast(numbers(in[0]), DType::kF32);
    Value* size = b.reduce(kReductions[norm], x, {-1}, true);
    Value* divisor = b.add("Where", {b.add("Equal", {size, b.scalar_like(x, 0)}), b.scalar_like(x, 1), size});
    return {b.add("Div", {x, divisor})};
  }

  int norm;
};

/// A vector is one row.
Value* with_rows(Builder& b, Value* x) { return x->fact.rank() == 1 ? b.unsqueeze(x, {0}) : x; }

struct ArrayFeatureExtractor : Composite {
  explicit ArrayFeatureExtractor(const Node& /*node*/) {}

  std::vector<Value*> expand(Builder& b, Arguments in) const override {
    return {b.add("Gather", {with_rows(b, in[0]), b.reshape(in[1], {-1})}, {{"axis", int64_t{-1}}})};
  }
};

/// Joins the inputs' rows, each cut or padded with zeros to its stated width.
struct FeatureVectorizer : Composite {
  explicit FeatureVectorizer(const Node& node) : widths(node.attributes.integers("inputdimensions")) {
    for (const int64_t width : widths) {
      if (width < 0) fail("inputdimensions holds {}, which is negative", width);
    }
  }

  std::vector<Value*> expand(Builder& b, Arguments in) const override {
    if (in.size() != widths.size()) fail("inputdimensions must have one element for each input");
    std::vector<Value*> parts;
    for (size_t i = 0; i < in.size(); ++i) {
      Value* rows = b.cast(b.add("Flatten", {with_rows(b, numbers(in[i]))}), DType::kF32);
      Value* lacking = b.add("Sub", {b.ints({widths[i]}), b.size_of_axis(rows, 1)});
      parts.push_back(b.add("Pad", {rows, b.concat({b.ints({0, 0, 0}), lacking}, 0)}));
    }
    return {b.concat(parts, 1)};
  }

  Ints widths;
};

}  // namespace

void register_preprocessing(Registry& registry) {
  registry.add<Scaler>("Scaler", 1, kMlDomain);
  registry.add<Binarizer>("Binarizer", 1, kMlDomain);
  registry.add<Imputer>("Imputer", 1, kMlDomain);
  registry.add<Normalizer>("Normalizer", 1, kMlDomain);
  registry.add<ArrayFeatureExtractor>("ArrayFeatureExtractor", 1, kMlDomain);
  registry.add<FeatureVectorizer>("FeatureVectorizer", 1, kMlDomain);
}

}  // namespace strop
