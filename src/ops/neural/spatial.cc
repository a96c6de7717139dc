#include <algorithm>

#include "ops/indexing.h"
#include "ops/math/facts.h"
#include "ops/math/wide.h"
#include "ops/neural/parts.h"
#include "ops/neural/stencil.h"
#include "ops/neural/taps.h"
#include "ops/patterns.h"

namespace strop {
namespace {

Dims sizes_from(const Fact& list, std::string_view what) {
  Dims sizes = list_elements(list, what);
  for (Dim& size : sizes) size = as_size(size);
  return sizes;
}

class Col2Im : public Operator {
 public:
  explicit Col2Im(const Node& node) : attributes_(node) { sizing_inputs = inputs_at(1, 2); }

  void infer(Facts in, std::span<Fact> out) const override {
    require_at_most_inputs(in, 3);
    const Fact& x = in[0];
    require_numeric(x);
    out[0].dtype = x.dtype;
    require_rank(x, 3, "the input");
    const Dims image = sizes_from(in[1], "image_shape");
    out[0].shape = image_dims(x.dim(0), Dim::unknown(), image);
    const Ints block = to_shape(list_elements(in[2], "block_shape"));
    const Dim positions = product(attributes_.output_dims(image, block));
    const int64_t taps = element_count(block);
    if (!may_equal(floor_mod(x.dim(1), taps), 0) || !may_equal(x.dim(2), positions)) {
      fail("the input {} does not hold {} blocks of {}", to_string(x.dims()), to_string(positions), to_string(block));
    }
    out[0].shape = image_dims(x.dim(0), floor_div(x.dim(1), taps), image);
  }

  void reference(const Call& call) const override {
    Tensor& y = call.out[0];
    const std::span<const int64_t> image = spatial(y.shape());
    const Window window = attributes_.resolve(image, call.in[2].to_ints());
    const int64_t area = element_count(image);
    const int64_t taps = element_count(window.kernel);
    const int64_t positions = call.in[0].dim(2);
    const std::vector<double> x = call.in[0].to_doubles();
    std::vector<double> sums = buffer<double>(y.size());
    Ints index(image.size());
    for (int64_t tap = 0; tap < taps && positions > 0; ++tap, next_index(index, window.kernel)) {
      const std::vector<TapRun> runs = tap_runs(window, index, window.output, image);
      for (int64_t plane = 0; plane < y.size() / area; ++plane) {
        scatter_runs(runs, window.strides.back(), &x[(plane * taps + tap) * positions], &sums[plane * area]);
      }
    }
    y.assign(sums);
  }

 private:
  WindowAttributes attributes_;
};

class DeformConv : public Operator {
 public:
  explicit DeformConv(const Node& node)
      : attributes_(node),
        groups_(read_group_count(node, "group")),
        offset_groups_(read_group_count(node, "offset_group")) {}

  void infer(Facts in, std::span<Fact> out) const override {
    require_at_most_inputs(in, 5);
    out[0].dtype = common_float_dtype(in);
    const Fact& x = in[kX];
    Stencil::check_image(x);
    out[0].shape = conv_dims(attributes_, groups_, x, in[kWeights], in.has(kBias) ? &in[kBias] : nullptr);
    if (!may_equal(floor_mod(x.dim(1), offset_groups_), 0)) {
      fail("{} channels do not divide into {} offset groups", to_string(x.dim(1)), offset_groups_);
    }
    Dims per_tap = out[0].dims();
    per_tap[1] = product(spatial(in[kWeights].dims())) * offset_groups_;
    if (in.has(kMask)) require_shape(in[kMask], per_tap, "the mask");
    per_tap[1] = per_tap[1] * static_cast<int64_t>(x.rank() - 2);
    require_shape(in[kOffsets], per_tap, "the offsets");
  }

  void reference(const Call& call) const override {
    std::vector<double> sums = bias_over(call.out[0].shape(), call.in.has(kBias) ? &call.in[kBias] : nullptr);
    if (call.in[kX].size() != 0) convolve(call, sums);
    call.out[0].assign(sums);
  }

  Cost cost(Facts in, std::span<const Fact> out) const override {
    return with_multiply_adds(Operator::cost(in, out), element_total(out[0]) * filter_size(in[kWeights]));
  }

 private:
  enum Input : size_t { kX, kWeights, kOffsets, kBias, kMask };

  void convolve(const Call& call, std::vector<double>& sums) const {
    const Shape& shape = call.in[kX].shape();
    const std::span<const int64_t> kernel = spatial(call.in[kWeights].shape());
    const Window window = attributes_.resolve(spatial(shape), {kernel.begin(), kernel.end()});
    const int64_t positions = element_count(window.output);
    const int64_t taps = element_count(kernel);
    const int64_t inputs = shape[1] / groups_;
    const int64_t outputs = call.out[0].dim(1) / groups_;
    const std::vector<double> weights = call.in[kWeights].to_doubles();
    std::vector<double> columns = buffer<double>(checked_mul(shape[1], positions));
    std::vector<double> x = buffer<double>(call.in[kX].size() / shape[0]);
    CancelPoller poller;
    for (int64_t n = 0; n < shape[0]; ++n) {
      load<double>(call.in[kX], n * std::ssize(x), x);
      Ints index(kernel.size());
      for (int64_t tap = 0; tap < taps; ++tap, next_index(index, kernel)) {
        for (int64_t group = 0; group < offset_groups_; ++group) {
          sample(call, window, index, (n * offset_groups_ + group) * taps + tap,
                 std::span(x).subspan(group * (x.size() / offset_groups_), x.size() / offset_groups_),
                 &columns[group * (columns.size() / offset_groups_)]);
        }
        for (int64_t group = 0; group < groups_; ++group) {
          multiply_add<double>({&weights[group * outputs * inputs * taps + tap], inputs * taps, taps},
                               &columns[group * inputs * positions], &sums[(n * groups_ + group) * outputs * positions],
                               outputs, inputs, positions, poller);
        }
      }
    }
  }

  /// Reads the channels of one offset group under one tap, at every position. `field` numbers its offsets and mask.
  static void sample(const Call& call, const Window& window, const Ints& tap, int64_t field,
                     std::span<const double> channels, double* columns) {
    const std::span<const int64_t> image = spatial(call.in[kX].shape());
    const int64_t area = element_count(image);
    const int64_t positions = element_count(window.output);
    std::vector<double> offsets = buffer<double>(positions * std::ssize(image));
    load<double>(call.in[kOffsets], field * std::ssize(offsets), offsets);
    std::vector<double> mask(positions, 1);
    if (call.in.has(kMask)) load<double>(call.in[kMask], field * positions, mask);
    Stencil stencil(image, Stencil::Mode::kLinear, Stencil::Padding::kZeros, true);
    std::vector<double> point(image.size());
    Ints index(image.size());
    for (int64_t position = 0; position < positions; ++position, next_index(index, window.output)) {
      for (size_t i = 0; i < image.size(); ++i) {
        const int64_t regular = index[i] * window.strides[i] + tap[i] * window.dilations[i] - window.pads_begin[i];
        point[i] = static_cast<double>(regular) + offsets[i * positions + position];
      }
      stencil.move_to(point);
      for (int64_t c = 0; c * area < std::ssize(channels); ++c) {
        columns[c * positions + position] = mask[position] * stencil.sample(&channels[c * area]);
      }
    }
  }

  WindowAttributes attributes_;
  int64_t groups_;
  int64_t offset_groups_;
};

}  // namespace

AffineGrid::AffineGrid(const Node& node) : align_corners(node.attributes.flag("align_corners")) {
  sizing_inputs = inputs_at(1);
}

void AffineGrid::infer(Facts in, std::span<Fact> out) const {
  require_at_most_inputs(in, 2);
  require_float(in[0]);
  out[0].dtype = in[0].dtype;
  Dims dims = sizes_from(in[1], "the size");
  if (dims.size() != 4 && dims.size() != 5) fail("the size must have 4 or 5 elements, but has {}", dims.size());
  const int64_t rank = std::ssize(dims) - 2;
  require_shape(in[0], {dims[0], rank, rank + 1}, "theta");
  dims.erase(dims.begin() + 1);
  dims.emplace_back(rank);
  out[0].shape = std::move(dims);
}

void AffineGrid::reference(const Call& call) const {
  Tensor& y = call.out[0];
  const size_t rank = y.dim(-1);
  const Shape points(y.shape().begin(), y.shape().end() - 1);
  const std::vector<double> theta = call.in[0].to_doubles();
  std::vector<double> grid = buffer<double>(y.size());
  Ints index(points.size());
  for (size_t first = 0; first < grid.size(); first += rank, next_index(index, points)) {
    for (size_t row = 0; row < rank; ++row) {
      const double* factors = &theta[(index[0] * rank + row) * (rank + 1)];
      double sum = factors[rank];
      // The factors start with the last axis.
      for (size_t i = 0; i < rank; ++i) sum += factors[i] * unit_coordinate(index[rank - i], points[rank - i]);
      grid[first + row] = sum;
    }
  }
  y.assign(grid);
}

double AffineGrid::unit_coordinate(int64_t i, int64_t size) const {
  if (!align_corners) return static_cast<double>(2 * i + 1) / static_cast<double>(size) - 1;
  return size == 1 ? -1 : static_cast<double>(2 * i) / static_cast<double>(size - 1) - 1;
}

MaxUnpool::MaxUnpool(const Node& node) : attributes_(node) { sizing_inputs = inputs_at(2); }

void MaxUnpool::infer(Facts in, std::span<Fact> out) const {
  require_at_most_inputs(in, 3);
  const Fact& x = in[0];
  require_numeric(x);
  require_dtype(in[1], DType::kI64);
  out[0].dtype = x.dtype;
  require_min_rank(x, 3, "the input");
  require_shape(in[1], x.dims(), "the indices");
  const size_t rank = x.rank() - 2;
  const Ints spans = window_spans(attributes_, attributes_.kernel, rank);
  Dims dims = x.dims();
  for (size_t i = 0; i < rank; ++i) {
    dims[i + 2] = (dims[i + 2] - 1) * entry_or(attributes_.strides, i, 1) + spans[i] -
                  entry_or(attributes_.pads, i, 0) - entry_or(attributes_.pads, rank + i, 0);
  }
  if (in.has(2)) require_shape(in[2], {std::ssize(dims)}, "output_shape");
  out[0].shape = in.has(2) ? sizes_from(in[2], "output_shape") : dims;
}

void MaxUnpool::fail_on_index(int64_t index, const Fact& y) {
  fail("index {} is out of range for {}", index, describe(y));
}

void MaxUnpool::reference(const Call& call) const {
  Tensor& y = call.out[0];
  y = Tensor::zeros(y.dtype(), y.shape());
  const std::span<const int64_t> indices = call.in[1].data<int64_t>();
  for (int64_t i = 0; i < std::ssize(indices); ++i) {
    if (indices[i] < 0 || indices[i] >= y.size()) fail_on_index(indices[i], Fact::of(y));
    copy_run(call.in[0], i, y, indices[i], 1);
  }
}

void register_spatial(Registry& registry) {
  registry.add<MaxUnpool>("MaxUnpool", 9);
  registry.add<Col2Im>("Col2Im", 18);
  registry.add<AffineGrid>("AffineGrid", 20);
  registry.add<DeformConv>("DeformConv", 19);
}

}  // namespace strop
