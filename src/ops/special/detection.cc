// Operators on boxes. Coordinates are worked out in float, as in ONNX Runtime: a decision such as whether an overlap
// is above the threshold would otherwise differ.

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/cancel.h"
#include "base/convert.h"
#include "base/memory.h"
#include "ops/special/shared.h"
#include "ops/tensor/shared.h"

namespace strop {
namespace {

constexpr double kLowest = -std::numeric_limits<double>::infinity();

struct Box {
  /// Takes two opposite corners, or a centre and a size.
  Box(const float* values, bool centred) {
    for (int axis = 0; axis < 2; ++axis) {
      const float a = values[axis];
      const float b = values[axis + 2];
      low[axis] = centred ? a - b / 2 : std::min(a, b);
      high[axis] = centred ? a + b / 2 : std::max(a, b);
    }
  }

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

  float intersection_over_union(const Box& other) const {
    float common = 1;
    for (int axis = 0; axis < 2; ++axis) {
      common *= std::max(std::min(high[axis], other.high[axis]) - std::max(low[axis], other.low[axis]), 0.0F);
    }
    return common > 0 ? common / (area() + other.area() - common) : 0;
  }

  float low[2];
  float high[2];
};

/// The inputs are boxes, scores, the most boxes for a class, and thresholds for the overlap and the score.
struct NonMaxSuppression : Operator {
  explicit NonMaxSuppression(const Node& node) : centred(node.attributes.flag("center_point_box")) {
    data_dependent = true;
  }

  void infer(Facts in, std::span<Fact> out) const override {
    out[0] = Fact(DType::kI64, {Dim::unknown(), 3});
    require_float(in[0]);
    require_float(in[1]);
    for (size_t i = 2; i < 5; ++i) {
      if (!in.has(i)) continue;
      require_numeric(in[i]);
      require_one_element(in[i], "a limit or a threshold");
    }
    require_rank(in[1], 3, "the scores");
    require_shape(in[0], {in[1].dim(0), in[1].dim(2), 4}, "the boxes");
  }

  void reference(const Call& call) const override {
    const Tensor boxes = call.in[0].cast(DType::kF32);
    const Tensor all_scores = call.in[1].cast(DType::kF32);
    const int64_t most = call.in.has(2) ? call.in[2].to_int() : 0;
    const double most_overlap = call.in.has(3) ? call.in[3].to_double() : 0;
    const double least_score = call.in.has(4) ? call.in[4].to_double() : kLowest;
    const int64_t classes = all_scores.dim(1);
    const int64_t count = all_scores.dim(2);

    Ints selected;
    Ints candidates;
    std::vector<Box> kept;
    for (int64_t row = 0; row * count < all_scores.size(); ++row) {
      const std::span<const float> scores = all_scores.data<float>().subspan(row * count, count);
      candidates.clear();
      for (int64_t i = 0; i < count; ++i) {
        if (call.in.has(4) ? scores[i] > least_score : !std::isnan(scores[i])) candidates.push_back(i);
      }
      std::ranges::stable_sort(candidates, [&](int64_t a, int64_t b) { return scores[a] > scores[b]; });
      kept.clear();
      for (const int64_t i : candidates) {
        if (std::ssize(kept) >= most) break;
        check_cancelled();
        const Box box(&boxes.data<float>()[(row / classes * count + i) * 4], centred);
        const auto suppresses = [&](const Box& better) { return box.intersection_over_union(better) > most_overlap; };
        if (std::ranges::any_of(kept, suppresses)) continue;
        kept.push_back(box);
        selected.insert(selected.end(), {row / classes, row % classes, i});
      }
    }
    call.out[0] = Tensor::from_ints(DType::kI64, {std::ssize(selected) / 3, 3}, selected);
  }

  bool centred;
};

/// Pools regions of a feature map to one size. A bin's rows and columns are independent, so each axis has its own taps.
struct RegionPool : Operator {
  /// One or two neighbouring positions of an axis, with their weights.
  struct Sample {
    int64_t positions[2];
    double weights[2];
  };
  /// The samples of one bin that lie on the map, of `total`.
  struct Bin {
    std::vector<Sample> samples;
    int64_t total = 0;
  };

  RegionPool(const Node& node, Ints size) : pooled(std::move(size)), scale(node.attributes.number("spatial_scale", 1)) {
    if (pooled.size() != 2 || pooled[0] < 1 || pooled[1] < 1) {
      fail("the output's height and width must be positive, but are {}", to_string(pooled));
    }
  }

  void infer_pooled(Facts in, int64_t region_width, Fact& y) const {
    require_float(in[0]);
    require_same_dtype(in[0], in[1]);
    y = Fact(in[0].dtype, {Dim::unknown(), Dim::unknown(), pooled[0], pooled[1]});
    require_rank(in[0], 4, "the input");
    require_shape(in[1], {Dim::unknown(), region_width}, "the regions");
    y.shape = Dims{in[1].dim(0), in[0].dim(1), pooled[0], pooled[1]};
  }

  /// Divides the part of an axis of `size` between two coordinates into `count` bins.
  virtual std::vector<Bin> divide(float from, float to, int64_t count, int64_t size) const = 0;
  virtual double pool(const double* plane, int64_t width, const Bin& rows, const Bin& columns) const = 0;

  /// Each region ends with its corners: x1, y1, x2, y2.
  void pool_regions(const Call& call, const Ints& samples) const {
    const Shape& shape = call.in[0].shape();
    const std::vector<double> x = call.in[0].to_doubles();
    const Tensor regions = call.in[1].cast(DType::kF32);
    Tensor& y = call.out[0];
    std::byte* target = y.mutable_bytes();
    check_memory(pooled[0] + pooled[1], sizeof(Bin));
    // An empty map may be of any height, and has nothing to sample.
    const int64_t height = x.empty() ? 0 : shape[2];
    const int64_t width = x.empty() ? 0 : shape[3];
    for (int64_t r = 0; r < regions.dim(0); ++r) {
      if (samples[r] < 0 || samples[r] >= shape[0]) fail("a region is in sample {} of {}", samples[r], shape[0]);
      const std::span<const float> corners = regions.data<float>().first((r + 1) * regions.dim(1)).last(4);
      for (const float corner : corners) {
        if (!(std::abs(corner * scale) < 0x1p30F)) fail("a region has the coordinate {}", corner);
      }
      const std::vector<Bin> columns = divide(corners[0] * scale, corners[2] * scale, pooled[1], width);
      const std::vector<Bin> rows = divide(corners[1] * scale, corners[3] * scale, pooled[0], height);
      for (int64_t channel = 0; channel < shape[1]; ++channel) {
        const double* plane = x.data() + (samples[r] * shape[1] + channel) * height * width;
        for (const Bin& row : rows) {
          check_cancelled();
          for (const Bin& column : columns) {
            const double value = pool(plane, width, row, column);
            narrow(&value, 1, y.dtype(), target);
            target += size_of(y.dtype());
          }
        }
      }
    }
  }

  Ints pooled;
  float scale;
};

struct RoiAlign : RegionPool {
  static constexpr int64_t kMostSamples = 1 << 14;

  explicit RoiAlign(const Node& node)
      : RegionPool(node, {node.attributes.integer("output_height", 1), node.attributes.integer("output_width", 1)}),
        takes_max(node.attributes.choice("mode", {"avg", "max"}) == 1),
        half_pixel(node.version >= 16 &&
                   node.attributes.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == 0),
        sampling_ratio(node.attributes.integer("sampling_ratio", 0)) {}

  void infer(Facts in, std::span<Fact> out) const override {
    require_indices(in[2]);
    infer_pooled(in, 4, out[0]);
    require_shape(in[2], {in[1].dim(0)}, "the batch indices");
  }

  void reference(const Call& call) const override { pool_regions(call, call.in[2].to_ints()); }

  std::vector<Bin> divide(float from, float to, int64_t count, int64_t size) const override {
    const float shift = half_pixel ? 0.5F : 0;
    const float start = from - shift;
    const float extent = half_pixel ? (to - shift) - start : std::max(to - start, 1.0F);
    const float pitch = extent / static_cast<float>(count);
    const int64_t total =
        sampling_ratio > 0 ? sampling_ratio : std::max<int64_t>(static_cast<int64_t>(std::ceil(pitch)), 0);
    if (total > kMostSamples) fail("a bin has {} samples along an axis, past the limit of {}", total, kMostSamples);
    check_memory(count, total * sizeof(Sample) + 1);

    std::vector<Bin> bins(count, {.total = total});
    for (int64_t b = 0; b < count && size > 0; ++b) {
      for (int64_t i = 0; i < total; ++i) {
        const float at =
            start + static_cast<float>(b) * pitch + (static_cast<float>(i) + 0.5F) * pitch / static_cast<float>(total);
        if (at < -1 || at > static_cast<float>(size)) continue;
        const double inside = std::clamp<double>(at, 0, static_cast<double>(size - 1));
        const auto low = static_cast<int64_t>(inside);
        const double fraction = inside - static_cast<double>(low);
        bins[b].samples.push_back({{low, std::min(low + 1, size - 1)}, {1 - fraction, fraction}});
      }
    }
    return bins;
  }

  /// ONNX takes the maximum over the weighted neighbours, not over the interpolated values. Off the map, a sample is 0.
  double pool(const double* plane, int64_t width, const Bin& rows, const Bin& columns) const override {
    const int64_t total = rows.total * columns.total;
    if (total == 0) return 0;
    double sum = 0;
    double largest = std::ssize(rows.samples) * std::ssize(columns.samples) < total ? 0 : kLowest;
    for (const Sample& row : rows.samples) {
      for (const Sample& column : columns.samples) {
        for (int corner = 0; corner < 4; ++corner) {
          const double term = plane[row.positions[corner / 2] * width + column.positions[corner % 2]] *
                              row.weights[corner / 2] * column.weights[corner % 2];
          sum += term;
          largest = std::max(largest, term);
        }
      }
    }
    return takes_max ? largest : sum / static_cast<double>(total);
  }

  bool takes_max;
  bool half_pixel;
  int64_t sampling_ratio;
};

/// A region starts with the index of its sample.
struct MaxRoiPool : RegionPool {
  explicit MaxRoiPool(const Node& node) : RegionPool(node, node.attributes.get<Ints>("pooled_shape")) {}

  void infer(Facts in, std::span<Fact> out) const override { infer_pooled(in, 5, out[0]); }

  void reference(const Call& call) const override { pool_regions(call, take(call.in[1], 1, Ints{0}).to_ints()); }

  std::vector<Bin> divide(float from, float to, int64_t count, int64_t size) const override {
    const int64_t start = std::lround(from);
    const float pitch =
        static_cast<float>(std::max<int64_t>(std::lround(to) - start + 1, 1)) / static_cast<float>(count);
    std::vector<Bin> bins(count);
    for (int64_t b = 0; b < count; ++b) {
      const int64_t first = start + static_cast<int64_t>(std::floor(static_cast<float>(b) * pitch));
      const int64_t end = start + static_cast<int64_t>(std::ceil(static_cast<float>(b + 1) * pitch));
      for (int64_t i = std::max<int64_t>(first, 0); i < std::min(end, size); ++i) bins[b].samples.push_back({{i}, {1}});
    }
    return bins;
  }

  double pool(const double* plane, int64_t width, const Bin& rows, const Bin& columns) const override {
    double largest = rows.samples.empty() || columns.samples.empty() ? 0 : kLowest;
    for (const Sample& row : rows.samples) {
      for (const Sample& column : columns.samples) {
        largest = std::max(largest, plane[row.positions[0] * width + column.positions[0]]);
      }
    }
    return largest;
  }
};

}  // namespace

void register_detection(Registry& registry) {
  registry.add<NonMaxSuppression>("NonMaxSuppression", 10);
  registry.add<RoiAlign>("RoiAlign", 10);
  registry.add<MaxRoiPool>("MaxRoiPool");
}

}  // namespace strop
