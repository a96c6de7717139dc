// What each operator does to rows. One that is not named here is taken to mix them.

#include <algorithm>
#include <initializer_list>

#include "ops/elementwise.h"
#include "ops/infer.h"
#include "ops/matrix.h"
#include "ops/movement.h"
#include "ops/normalization.h"
#include "ops/quantization.h"
#include "ops/recurrent.h"
#include "ops/reduction.h"
#include "serve/rows/flow.h"

namespace strop::serve {
namespace {

using Kind = Flow::Kind;
using Positions = std::initializer_list<size_t>;

void require(bool holds, const char* how = "works across the rows") {
  if (!holds) throw Coupling{how};
}

Dim exact_quotient(const Dim& a, const Dim& b) {
  require(b != 0);
  Dim quotient = floor_div(a, b);
  require(quotient * b == a && !depends_on_row_count(quotient), "does not keep the rows apart");
  return quotient;
}

class Rules {
 public:
  Rules(const Node& node, const std::vector<Flow>& inputs) : node_(node), in_(inputs), facts_(input_facts(node)) {}

  std::vector<Flow> apply() const {
    require(node_.output() != nullptr || node_.as<Recurrent>() != nullptr, "lacks its first output");
    if (node_.as<Recurrent>() != nullptr) return recurrent();
    return std::vector<Flow>(node_.outputs().size(), flow());
  }

 private:
  const Fact& fact(size_t i) const { return Facts(facts_)[i]; }
  const Fact& result() const { return node_.output()->fact; }
  Kind kind(size_t i) const { return i < in_.size() ? in_[i].kind : Kind::kShared; }
  bool shared(size_t i) const { return kind(i) == Kind::kShared; }
  bool is(std::initializer_list<std::string_view> types, std::string_view domain = {}) const {
    return node_.domain == domain && std::ranges::find(types, node_.op_type) != types.end();
  }

  /// Inputs at `rows` may hold rows, and those at `sizes` sizes. The rest must be shared.
  void allow(Positions rows, Positions sizes = {}) const {
    for (size_t i = 0; i < in_.size(); ++i) {
      if (kind(i) != Kind::kSizes || std::ranges::find(sizes, i) == sizes.end())
        check_operand(i, std::ranges::find(rows, i) != rows.end());
    }
  }

  void check_operand(size_t i, bool may_hold_rows) const {
    require(kind(i) != Kind::kSizes, "computes with the number of rows");
    require(kind(i) != Kind::kOffsets && kind(i) != Kind::kCoordinates, "computes with a row's position");
    require(shared(i) || may_hold_rows, "takes rows where it needs what all rows share");
  }

  /// The rows of input `i` arrive on `axis` of the output.
  Flow moved(size_t i, size_t axis) const {
    require(axis < result().rank() && result().dims()[axis] == fact(i).dims()[in_[i].axis], "changes the rows' number");
    return {.kind = Kind::kRows, .axis = axis, .inner = in_[i].inner};
  }

  Flow kept() const { return moved(0, in_[0].axis); }

  /// Checks that input `i`, aligned at its last axis, lines up with `out`: row with row, or one value for all rows.
  void check_aligned(size_t i, const Flow& out) const {
    if (node_.input(i) == nullptr) return;
    const int64_t axis = static_cast<int64_t>(out.axis + fact(i).rank()) - std::ssize(result().dims());
    if (shared(i)) return require(axis < 0 || fact(i).dim(axis) == 1, "gives each row a constant of its own");
    require(axis == static_cast<int64_t>(in_[i].axis) && in_[i].inner == out.inner &&
            fact(i).dim(axis) == result().dims()[out.axis]);
  }

  Flow aligned(size_t operands) const {
    size_t first = 0;
    while (shared(first)) ++first;
    const Flow out = moved(first, in_[first].axis + result().rank() - fact(first).rank());
    for (size_t i = 0; i < operands; ++i) check_aligned(i, out);
    return out;
  }

  Flow broadcasting() const {
    for (size_t i = 0; i < in_.size(); ++i) check_operand(i, true);
    require(!node_.attributes.has("axis"), "broadcasts in an old way");
    return aligned(in_.size());
  }

  /// Scales a row's number by a size, or adds positions within the row to it.
  Flow offset_arithmetic(size_t offsets) const {
    const size_t other = 1 - offsets;
    require(in_.size() == 2 && shared(other) && !node_.attributes.has("axis"), "computes with a row's position");
    Flow out = aligned(2);
    out.kind = Kind::kOffsets;
    if (is({"Mul"}) && in_[offsets].bound == Dim(1) && fact(other).has_elements() && fact(other).size() == 1) {
      out.step = in_[offsets].step * fact(other).elements()[0];
      out.bound = 1;
    } else {
      require(is({"Add"}) && in_[other].bound, "computes with a row's position");
      out.step = in_[offsets].step;
      out.bound = in_[offsets].bound.value_or(0) + in_[other].bound.value_or(0) - 1;
    }
    return out;
  }

  /// The operator works along `axis` of its first input.
  Flow along(int64_t axis, bool keeps_axis = true) const {
    allow({0});
    const size_t worked = resolve_axis(axis, fact(0).rank());
    require(worked != in_[0].axis);
    return moved(0, in_[0].axis - (!keeps_axis && worked < in_[0].axis ? 1 : 0));
  }

  /// The operator works on all axes from `axis` on.
  Flow from(int64_t axis) const {
    allow({0});
    require(in_[0].axis < resolve_axis(axis, fact(0).rank()));
    return kept();
  }

  Flow reduce(const Reduce& op) const {
    allow({0});
    const Ints axes = op.axes(facts_);
    const auto axis = static_cast<int64_t>(in_[0].axis);
    require(std::ranges::find(axes, axis) == axes.end());
    return moved(0, op.keep_dims ? axis : axis - (std::ranges::lower_bound(axes, axis) - axes.begin()));
  }

  size_t axis_of_row_count() const {
    const auto found = std::ranges::find_if(result().dims(), depends_on_row_count);
    require(found != result().dims().end(), "does not keep the rows apart");
    return found - result().dims().begin();
  }

  /// Input `i` lists sizes for the output's last axes. Only the rows' axis may get one that depends on their number.
  Flow sized_by(size_t i, Flow out) const {
    const Dims sizes = kind(i) == Kind::kSizes ? fact(i).elements() : Dims();
    for (size_t k = 0; k < sizes.size(); ++k) {
      require(!depends_on_row_count(sizes[k]) || k + result().rank() == out.axis + sizes.size(),
              "does not keep the rows on one axis");
    }
    return out;
  }

  /// The elements keep their order, so the distance from one row to the next stays.
  Flow reshape() const {
    require(!shared(0) && kind(0) != Kind::kSizes, "gives a constant a shape that depends on the number of rows");
    require(kind(0) != Kind::kCoordinates && (shared(1) || kind(1) == Kind::kSizes), "has no fixed shape");
    require(!is({"Squeeze"}) || node_.input(1) != nullptr || node_.attributes.has("axes"),
            "drops the rows' axis when there is one row");
    Flow out = in_[0];
    const Dim distance = out.inner * product(std::span(fact(0).dims()).subspan(out.axis + 1));
    out.axis = axis_of_row_count();
    out.inner = exact_quotient(distance, product(std::span(result().dims()).subspan(out.axis + 1)));
    exact_quotient(result().dims()[out.axis], out.inner * row_count());
    return out;
  }

  /// Expand, Tile and ConstantOfShape, which make equal rows of what is shared.
  Flow repeat() const {
    const bool has_source = !is({"ConstantOfShape"});
    require(kind(has_source ? 1 : 0) == Kind::kSizes || (has_source && shared(1)), "takes a shape from the rows");
    if (has_source && !shared(0)) {
      require(kind(0) == Kind::kRows || kind(0) == Kind::kOffsets, "computes with the number of rows");
      Flow out = in_[0];
      out.axis = moved(0, out.axis + result().rank() - fact(0).rank()).axis;
      return out;
    }
    Flow out = {.kind = Kind::kRows, .axis = axis_of_row_count()};
    out.inner = exact_quotient(result().dims()[out.axis], row_count());
    if (has_source) check_aligned(0, out);
    return out;
  }

  Flow range() const {
    const auto is_just = [&](size_t i, const Dim& value) {
      return fact(i).has_elements() && fact(i).elements() == Dims{value};
    };
    require(is_just(0, 0) && is_just(1, row_count()) && is_just(2, 1), "computes with the number of rows");
    return {.kind = Kind::kOffsets, .bound = 1};
  }

  Flow slice(const Slice& op) const {
    allow({0}, {1, 2});
    require(!shared(0), "takes a part that depends on the number of rows");
    const std::vector<Slice::Range> ranges = op.ranges(facts_);
    for (size_t axis = 0; axis < ranges.size(); ++axis) {
      const auto& [start, count, step] = ranges[axis];
      if (axis == in_[0].axis) {
        require(start == 0 && step == 1);
      } else if (!shared(1) || !shared(2)) {
        require(is_explicit(start) && is_explicit(count) && !depends_on_row_count(start),
                "takes a part that depends on the number of rows");
      }
    }
    return kept();
  }

  Flow concat(const Concat& op) const {
    const size_t axis = resolve_axis(op.axis, result().rank());
    const bool coordinates = kind(0) == Kind::kOffsets && in_[0].step == 1 && in_[0].bound == Dim(1) &&
                             axis + 1 == result().rank() && fact(0).dim(-1) == 1;
    for (size_t i = coordinates ? 1 : 0; i < in_.size(); ++i) {
      check_operand(i, true);
      require(!shared(i), "joins rows to a constant");
    }
    Flow out = aligned(in_.size());
    require(out.axis != axis);
    if (coordinates) out.kind = Kind::kCoordinates;
    return out;
  }

  Flow gather(const Gather& op) const {
    const size_t axis = resolve_axis(op.axis, fact(0).rank());
    if (kind(0) == Kind::kRows && kind(1) == Kind::kOffsets) {
      const Dim& length = in_[0].inner;
      require(in_[0].axis == axis && fact(0).dims()[axis] == length * row_count() && in_[1].step == length &&
              (in_[1].bound == Dim(1) || (length - in_[1].bound.value_or(length + 1)).lower_bound() >= 0));
      return moved(1, axis + in_[1].axis);
    }
    allow({0, 1});
    if (shared(0)) return moved(1, axis + in_[1].axis);
    require(shared(1) && in_[0].axis != axis);
    return moved(0, in_[0].axis < axis ? in_[0].axis : in_[0].axis + fact(1).rank() - 1);
  }

  Flow gather_nd() const {
    require(node_.attributes.integer("batch_dims", 0) == 0, "has batch_dims, which the analysis does not follow");
    if (kind(0) == Kind::kRows && kind(1) == Kind::kCoordinates) {
      require(in_[0].axis == 0 && fact(0).dim(0) == row_count());
    } else {
      allow({1});
    }
    require(in_[1].axis + 1 < fact(1).rank());
    return moved(1, in_[1].axis);
  }

  /// `b` is the position of the second matrix. Before it and after it come scales and zero points.
  Flow matmul(size_t b) const {
    allow({0, b});
    const size_t rank = result().rank();
    if (!shared(0) && shared(b) && in_[0].axis + 2 == fact(0).rank()) {
      if (is({"MatMulInteger"}) && node_.input(2) != nullptr) require(fact(2).size() == 1);
      if (is({"QLinearMatMul"})) require(fact(1).size() == 1 && fact(6).size() == 1);
      return moved(0, rank - std::min<size_t>(fact(b).rank(), 2));
    }
    require(fact(0).rank() >= 2 && fact(b).rank() >= 2);
    const size_t first = shared(0) ? b : 0;
    const Flow out = moved(first, in_[first].axis + rank - fact(first).rank());
    require(out.axis + 2 < rank || (shared(0) && out.axis + 1 == rank && in_.size() == 2));
    if (out.axis + 2 < rank) {
      for (size_t i = 0; i < in_.size(); ++i) check_aligned(i, out);
    }
    return out;
  }

  Flow gemm(const Gemm& op) const {
    allow({0, 2});
    require(!shared(0) && fact(0).rank() == 2 && in_[0].axis == (op.transpose_a ? 1 : 0));
    Flow out = moved(0, 0);
    check_aligned(2, out);
    return out;
  }

  Flow resize() const {
    allow({0}, {3});
    const std::string mode = node_.attributes.text("coordinate_transformation_mode", "half_pixel");
    require(!shared(0) && !mode.starts_with("tf_") &&
            node_.attributes.text("keep_aspect_ratio_policy", "stretch") == "stretch");
    return kept();
  }

  std::vector<Flow> recurrent() const {
    constexpr size_t kLengths = 4;
    allow({0, kLengths, 5, 6});
    const size_t axis = node_.attributes.flag("layout") ? 0 : 1;
    for (const size_t i : Positions{0, kLengths, 5, 6}) {
      if (node_.input(i) == nullptr) continue;
      const size_t expected = i == kLengths ? 0 : axis;
      require(!shared(i) && in_[i].axis == expected && fact(i).dims()[expected] == row_count());
    }
    std::vector<Flow> out(node_.outputs().size(), {.kind = Kind::kRows, .axis = axis});
    out[0].axis = 2 * axis;
    return out;
  }

  /// Operators whose first axis is a batch by definition.
  bool takes_a_batch() const {
    if (const auto* norm = node_.as<BatchNorm>()) return !norm->training;
    if (is({"MaxPool"})) return node_.output(1) == nullptr;  // Its indices count through the rows.
    return node_.as<GroupNorm>() != nullptr ||
           is({"Conv", "ConvTranspose", "ConvInteger", "QLinearConv", "AveragePool", "LpPool", "GlobalLpPool", "LRN",
               "DepthToSpace", "SpaceToDepth", "TfIdfVectorizer"}) ||
           is({"LinearClassifier", "LinearRegressor", "SVMClassifier", "SVMRegressor", "TreeEnsemble",
               "TreeEnsembleClassifier", "TreeEnsembleRegressor", "Normalizer", "Scaler", "Imputer",
               "ArrayFeatureExtractor"},
              kMlDomain);
  }

  Flow flow() const {
    const Attributes& attributes = node_.attributes;
    if (node_.as<Reshaping>() != nullptr) return sized_by(1, reshape());
    if (is({"Expand", "Tile"}) && in_.size() == 2) return sized_by(1, repeat());
    if (is({"ConstantOfShape"})) return sized_by(0, repeat());
    if (is({"Range"})) return range();
    if (is({"Cast"}) && kind(0) == Kind::kOffsets && result().dtype == DType::kI64) return in_[0];
    if (is({"Add", "Mul"}) && (kind(0) == Kind::kOffsets || kind(1) == Kind::kOffsets))
      return offset_arithmetic(kind(0) == Kind::kOffsets ? 0 : 1);
    if (node_.as<Unary>() != nullptr || node_.as<Binary>() != nullptr ||
        is({"Where", "Cast", "Clip", "Dropout", "StringConcat", "RegexFullMatch"}) ||
        is({"Binarizer", "LabelEncoder", "CategoryMapper"}, kMlDomain)) {
      return broadcasting();
    }
    if (is({"CastLike"}) || is({"OneHotEncoder"}, kMlDomain) || node_.as<Lookup>() != nullptr) {
      allow({0, is({"CastLike"}) ? 1U : 0U});
      return shared(0) ? Flow() : kept();
    }
    if (takes_a_batch()) return from(1);
    if (is({"GridSample"})) {
      allow({0, 1});
      require(!shared(0) && !shared(1) && in_[0].axis == 0);
      return aligned(2);
    }
    if (const auto* op = node_.as<Reduce>()) return reduce(*op);
    if (const auto* op = node_.as<Softmax>()) return op->through_last_axis ? from(op->axis) : along(op->axis);
    if (const auto* op = node_.as<LayerNorm>()) {
      from(op->axis);
      return aligned(in_.size());
    }
    if (is({"ArgMax", "ArgMin"})) return along(attributes.integer("axis", 0), attributes.flag("keepdims", true));
    if (is({"TopK", "LpNormalization"})) return along(attributes.integer("axis", -1));
    if (is({"CumSum", "CumProd"})) return along(fact(1).ints().at(0));
    if (is({"Trilu"})) return from(-2);
    if (const auto* op = node_.as<Split>()) return along(op->axis);
    if (const auto* op = node_.as<Transpose>()) {
      allow({0});
      const Ints order = op->permutation(fact(0).rank());
      return moved(0, std::ranges::find(order, in_[0].axis) - order.begin());
    }
    if (const auto* op = node_.as<Pad>()) {
      allow({0});
      require(op->amounts(facts_).at(in_[0].axis) == 0);
      return kept();
    }
    if (const auto* op = node_.as<Slice>()) return slice(*op);
    if (const auto* op = node_.as<Concat>()) return concat(*op);
    if (const auto* op = node_.as<Gather>()) return gather(*op);
    if (is({"GatherND"})) return gather_nd();
    if (is({"GatherElements"})) {
      allow({0, 1});
      require(!shared(0) && !shared(1) && in_[0].axis != resolve_axis(attributes.integer("axis", 0), fact(0).rank()));
      return aligned(2);
    }
    if (is({"MatMul", "MatMulInteger"})) return matmul(1);
    if (is({"QLinearMatMul"})) return matmul(3);
    if (node_.as<CodedMatMul>() != nullptr) return from(-1);
    if (const auto* op = node_.as<Gemm>()) return gemm(*op);
    if (node_.as<ScaledAttention>() != nullptr) {
      Flow out = broadcasting();
      require(out.axis + 2 < result().rank());
      return out;
    }
    if (is({"Resize", "Upsample"})) return sized_by(3, resize());
    if (const auto* op = node_.as<LinearQuantization>()) {
      allow({0});
      require(op->block_size == 0 || fact(1).size() == 1, "has scales by blocks");
      return fact(1).size() == 1 ? kept() : along(op->axis);
    }
    require(node_.as<DynamicQuantizeLinear>() == nullptr, "takes one scale from all the rows");
    throw Coupling{"is not known to keep rows apart"};
  }

  const Node& node_;
  const std::vector<Flow>& in_;
  std::vector<const Fact*> facts_;
};

}  // namespace

std::vector<Flow> follow_rows(const Node& node, const std::vector<Flow>& inputs) { return Rules(node, inputs).apply(); }

}  // namespace strop::serve
