// GridSample in linear and nearest mode, over any number of spatial axes whose sizes are known.

#include "ops/sampling.h"
#include "rewrite/queries.h"
#include "targets/formulas/formula.h"

namespace strop {
namespace {

/// The product does this many multiplications for each sample, where a gather does four.
constexpr int64_t kMaxPixelsOfProduct = 1024;

class Sampling {
 public:
  Sampling(Expr x, const Node& node) : op_(node.as<GridSample>()), grid_(x.with(node.input(1))), pixels_(x) {
    if (op_ == nullptr || op_->mode == GridSample::Mode::kCubic) fail("it is cubic");
    if (x.fact().dtype != grid_.fact().dtype) fail("the grid has another type");
    sizes_ = to_shape(std::span(x.fact().dims()).subspan(2));
    pixels_ = widened(x).reshape({0, 0, element_count(sizes_)});
    const Expr points = widened(grid_).reshape({0, -1, std::ssize(sizes_)});
    const std::vector<Value*> units = x.b->split(points.value, 2, Ints(sizes_.size(), 1));
    for (size_t axis = 0; axis < sizes_.size(); ++axis) {
      const Expr unit = x.with(units[sizes_.size() - 1 - axis]).reshape({0, 1, -1});
      coordinates_.push_back(locate(unit, static_cast<double>(sizes_[axis])));
    }
  }

  /// Each pixel has a weight for each sample, which falls from 1 to 0 over the distance of one pixel.
  Expr by_product() const {
    if (element_count(sizes_) > kMaxPixelsOfProduct) fail("the image is too large");
    Builder& b = *pixels_.b;
    // Everything has rank 4, with the axes so far on axis 1 and the next on axis 2, since NPUs move axes slowly.
    const auto tent = [&](size_t axis) {
      const int64_t size = sizes_[axis];
      const Shape shape = axis == 0 ? Shape{1, size, 1, 1} : Shape{1, 1, size, 1};
      Value* positions = b.constant(Tensor::from_ints(pixels_.fact().dtype, shape, identity_permutation(size)));
      return (1 - (coordinates_[axis].reshape({0, 1, 1, -1}) - pixels_.with(positions)).op("Abs")).op("Relu");
    };
    Expr weights = tent(0);
    int64_t count = sizes_[0];
    for (size_t axis = 1; axis < sizes_.size(); ++axis) {
      weights = (weights * tent(axis)).reshape({0, count *= sizes_[axis], 1, -1});
    }
    return arranged(pixels_.op("MatMul", weights.reshape({0, count, -1})));
  }

  Expr by_gather() const {
    std::vector<Tap> taps = taps_along(0);
    for (size_t axis = 1; axis < sizes_.size(); ++axis) {
      const std::vector<Tap> inner = taps_along(axis);
      for (const Tap& outer : std::exchange(taps, {})) {
        const Expr row = outer.index * static_cast<double>(sizes_[axis]);
        for (const Tap& tap : inner) taps.push_back({row + tap.index, outer.weight * tap.weight});
      }
    }
    Builder& b = *pixels_.b;
    Value* channels = b.concat({b.ints({1}), b.size_of_axis(pixels_.value, 1), b.ints({1})}, 0);
    std::optional<Expr> sum;
    for (const auto& [index, weight] : taps) {
      Value* indices = b.add("Expand", {index.value, channels});
      const Expr term =
          pixels_.with(b.add("GatherElements", {pixels_.value, indices}, {{"axis", int64_t{2}}})) * weight;
      sum = sum ? *sum + term : term;
    }
    return arranged(*sum);
  }

 private:
  struct Tap {
    Expr index;
    Expr weight;
  };

  /// From [-1, 1] to pixels. Only with zeros for padding may the result lie outside the image.
  Expr locate(Expr unit, double size) const {
    Expr x = op_->align_corners ? (unit + 1) / 2 * (size - 1) : ((unit + 1) * size - 1) / 2;
    if (op_->mode == GridSample::Mode::kNearest) x = x.op("Round");
    if (op_->padding == GridSample::Padding::kZeros) return x;
    if (op_->padding == GridSample::Padding::kReflection && size > 1) {
      const double edge = op_->align_corners ? 0 : -0.5;
      const double period = 2 * (size - 1 - 2 * edge);
      const Expr offset = x - edge;
      x = (offset - (offset / period + 0.5).op("Floor") * period).op("Abs") + edge;
    }
    return x.clip(0, size - 1);
  }

  /// A tap outside the image reads the edge, with a weight of 0.
  std::vector<Tap> taps_along(size_t axis) const {
    const auto size = static_cast<double>(sizes_[axis]);
    const Expr x = coordinates_[axis].clip(-1, size);
    const Expr first = x.op("Floor");
    const auto tap = [&](Expr position) -> Tap {
      const Expr inside = position.clip(0, size - 1);
      const Expr weight = (1 - (x - position).op("Abs")) * (1 - (position - inside).op("Abs")).op("Relu");
      return {inside.as(DType::kI64), weight};
    };
    if (op_->mode == GridSample::Mode::kNearest) return {tap(first)};
    return {tap(first), tap(first + 1)};
  }

  /// From `[batch, channel, sample]` to the grid's axes.
  Expr arranged(Expr samples) const {
    Builder& b = *samples.b;
    std::vector<Value*> shape = {b.ints({0, 0})};
    for (int64_t axis = 1; axis <= std::ssize(sizes_); ++axis) shape.push_back(b.size_of_axis(grid_.value, axis));
    return samples.op("Reshape", samples.with(b.concat(shape, 0)));
  }

  const GridSample* op_;
  Expr grid_;
  /// `[batch, channel, pixel]`.
  Expr pixels_;
  Shape sizes_;
  /// For each spatial axis, `[batch, 1, sample]`.
  std::vector<Expr> coordinates_;
};

}  // namespace

void add_grid_sample_formulas(Formulas& formulas) {
  formulas.push_back({"lower-grid-sample",
                      "Turns GridSample on at most 1024 pixels into a MatMul by the pixels' weights",
                      {"GridSample"},
                      of_first_input([](Expr x, const Node& node) { return Sampling(x, node).by_product(); })});
  formulas.push_back({"lower-grid-sample-to-gather",
                      "Turns GridSample into a weighted sum of GatherElements",
                      {"GridSample"},
                      of_first_input([](Expr x, const Node& node) { return Sampling(x, node).by_gather(); })});
}

}  // namespace strop
