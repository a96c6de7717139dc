#include <algorithm>
#include <cmath>

#include "ops/math/facts.h"
#include "ops/math/wide.h"
#include "ops/neural/taps.h"
#include "ops/window.h"

namespace strop {
namespace {

/// The pixels under the window at one position.
class Footprint {
 public:
  Footprint(const Window& window, std::span<const int64_t> image) : window_(window), image_(image) {}

  void move_to(const Ints& position) {
    pixels.assign(1, 0);
    padded_count = 1;
    for (size_t i = 0; i < position.size(); ++i) {
      const int64_t step = window_.dilations[i];
      const int64_t padded_start = position[i] * window_.strides[i];
      const int64_t padded_size = image_[i] + window_.pads_begin[i] + window_.pads_end[i];
      padded_count *= StepRange(padded_start, step, window_.kernel[i], padded_size).length;
      const int64_t start = padded_start - window_.pads_begin[i];
      const StepRange inside(start, step, window_.kernel[i], image_[i]);
      previous_.swap(pixels);
      pixels.clear();
      for (int64_t outer : previous_) {
        for (int64_t k = 0; k < inside.length; ++k)
          pixels.push_back(outer * image_[i] + start + (inside.first + k) * step);
      }
    }
  }

  Ints pixels;
  /// The taps that lie in the image or its stated padding.
  int64_t padded_count = 0;

 private:
  const Window& window_;
  std::span<const int64_t> image_;
  Ints previous_;
};

/// The pixel that holds the first largest value, or -1 if there is none.
int64_t largest_pixel(const double* plane, const Ints& pixels) {
  const Less less(DType::kF64);
  int64_t best = -1;
  for (int64_t pixel : pixels) {
    if (best < 0 || less(plane[best], plane[pixel])) best = pixel;
  }
  return best;
}

double summarise(const Pool& pool, const double* plane, const Footprint& footprint) {
  double sum = 0;
  if (pool.kind == Pool::Kind::kLp) {
    for (int64_t pixel : footprint.pixels) sum += std::pow(std::abs(plane[pixel]), pool.p);
    return std::pow(sum, 1 / pool.p);
  }
  for (int64_t pixel : footprint.pixels) sum += plane[pixel];
  const int64_t count = pool.count_padding ? footprint.padded_count : std::ssize(footprint.pixels);
  return count == 0 ? 0 : sum / static_cast<double>(count);
}

int64_t to_column_major(int64_t pixel, std::span<const int64_t> image) {
  int64_t result = 0;
  for (size_t i = image.size(); i-- > 0; pixel /= image[i]) result = result * image[i] + pixel % image[i];
  return result;
}

}  // namespace

Pool::Pool(const Node& node, Kind pool_kind) : kind(pool_kind), attributes(node) {
  const Attributes& a = node.attributes;
  if (attributes.kernel.empty()) fail("the attribute 'kernel_shape' is required");
  if (kind == Kind::kAverage) count_padding = a.flag("count_include_pad");
  if (kind == Kind::kMax) column_major_indices = a.flag("storage_order");
  if (kind == Kind::kLp) p = static_cast<double>(a.integer("p", 2));
  if (!(p > 0)) fail("'p' must be positive, but is {}", p);
}

void Pool::infer(Facts in, std::span<Fact> out) const {
  require_at_most_inputs(in, 1);
  const Fact& x = in[0];
  if (kind != Kind::kMax || (x.dtype != DType::kI8 && x.dtype != DType::kU8)) require_float(x);
  if (out.size() > (kind == Kind::kMax ? 2 : 1)) fail("it has too many outputs");
  out[0].dtype = x.dtype;
  if (out.size() > 1) out[1].dtype = DType::kI64;
  const size_t rank = attributes.kernel.size();
  const Ints spans = window_spans(attributes, attributes.kernel, rank);
  for (size_t i = 0; i < attributes.pads.size(); ++i) {
    if (attributes.pads[i] >= spans[i % rank]) {
      fail("the padding {} must be smaller than the kernel {}", to_string(attributes.pads), to_string(spans));
    }
  }
  require_rank(x, rank + 2, "the input");
  const Dims dims = image_dims(x.dim(0), x.dim(1), attributes.output_dims(spatial(x.dims()), attributes.kernel));
  if (x.size() == 0 && product(dims).lower_bound() > 0) fail("the input {} has nothing to pool", describe(x));
  for (Fact& fact : out) fact.shape = dims;
}

Window Pool::window(const Shape& x) const { return attributes.resolve(spatial(x), attributes.kernel); }

void Pool::reference(const Call& call) const {
  const Window resolved = window(call.in[0].shape());
  const std::span<const int64_t> image = spatial(call.in[0].shape());
  const int64_t area = element_count(image);
  const int64_t positions = element_count(resolved.output);
  const int64_t planes = call.out[0].size() / positions;
  const std::vector<double> x = call.in[0].to_doubles();
  std::vector<double> y = buffer<double>(call.out[0].size());
  const std::span<int64_t> indices = call.out.size() > 1 ? call.out[1].mutable_data<int64_t>() : std::span<int64_t>();
  const double lowest = is_float(call.in[0].dtype()) ? -INFINITY : static_cast<double>(lowest_of(call.in[0].dtype()));
  Footprint footprint(resolved, image);
  CancelPoller poller;
  Ints index(image.size());
  for (int64_t position = 0; position < positions; ++position, next_index(index, resolved.output)) {
    footprint.move_to(index);
    for (int64_t plane = 0; plane < planes; ++plane) {
      const double* pixels = &x[plane * area];
      const int64_t at = plane * positions + position;
      if (kind != Kind::kMax) {
        y[at] = summarise(*this, pixels, footprint);
        continue;
      }
      const int64_t best = largest_pixel(pixels, footprint.pixels);
      y[at] = best < 0 ? lowest : pixels[best];
      if (indices.empty()) continue;
      indices[at] = best < 0 ? -1 : plane * area + (column_major_indices ? to_column_major(best, image) : best);
    }
    poller.advance(planes * std::ssize(footprint.pixels));
  }
  call.out[0].assign(y);
}

Cost Pool::cost(Facts in, std::span<const Fact> out) const {
  Cost total = Operator::cost(in, out);
  total.flops = element_total(out[0]) * static_cast<double>(element_count(attributes.kernel));
  return total;
}

}  // namespace strop
