#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/depthwise.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace strop::cpu::HWY_NAMESPACE {
namespace {

// Output pixels in registers at once. With seven weights and an input, that fills AVX2's sixteen.
constexpr int kPixels = 7;

/// Up to `kPixels` outputs from `first`, for one vector of channels. A `kWidth` of 0 takes any window.
template <int kWidth, int kStride, bool kAtEdge, typename Access>
HWY_INLINE void convolve(const DepthwiseRow& row, const InRegisters& quick, int64_t first, int64_t channel,
                         Access access) {
  const int64_t count = kAtEdge ? std::min<int64_t>(kPixels, row.output_width - first) : kPixels;
  const int64_t left = first * row.stride - row.pad;
  const int64_t pixel_stride = row.input_pixel_stride;
  const auto is_inside = [width = static_cast<uint64_t>(row.input_width)](int64_t x) {
    return static_cast<uint64_t>(x) < width;
  };

  Vec sums[kPixels];
  STROP_UNROLL
  for (Vec& sum : sums) sum = row.epilogue.bias != nullptr ? access.load(row.epilogue.bias + channel) : zero();

  const float* weight = row.weights + channel;
  for (int64_t y = 0; y < row.kernel_rows; ++y) {
    const float* input = row.input + y * row.input_row_step + channel;
    if constexpr (kWidth == 0) {
      for (int64_t k = 0; k < row.kernel_width; ++k, weight += row.tap_stride) {
        const Vec w = access.load(weight);
        STROP_UNROLL
        for (int i = 0; i < kPixels; ++i) {
          const int64_t x = left + i * row.stride + k * row.dilation;
          if (!kAtEdge || is_inside(x)) sums[i] = hn::MulAdd(access.load(input + x * pixel_stride), w, sums[i]);
        }
      }
    } else {
      Vec weights[kWidth];
      STROP_UNROLL
      for (int k = 0; k < kWidth; ++k, weight += row.tap_stride) weights[k] = access.load(weight);
      // Each input pixel is loaded once, and goes to every output whose window holds it.
      int64_t offset = left * pixel_stride;
      STROP_UNROLL
      for (int j = 0; j < (kPixels - 1) * kStride + kWidth; ++j, offset += pixel_stride) {
        asm("" : "+r"(offset));  // Or GCC keeps a pointer for each pixel, on the stack.
        if (kAtEdge && !is_inside(left + j)) continue;
        const Vec pixel = access.load(input + offset);
        STROP_UNROLL
        for (int i = 0; i < kPixels; ++i) {
          const int k = j - i * kStride;
          if (k >= 0 && k < kWidth) sums[i] = hn::MulAdd(pixel, weights[k], sums[i]);
        }
      }
    }
  }

  const bool clamps = quick.clamps && quick.complete;
  const int64_t output_stride = row.output_pixel_stride;
  float* output = row.output + first * output_stride + channel;
  STROP_UNROLL
  for (int i = 0; i < kPixels; ++i) {
    if (i < count) access.store(clamps ? clamp(sums[i], quick.low, quick.high) : sums[i], output + i * output_stride);
  }
}

template <int kWidth, int kStride>
void convolve_row(const DepthwiseRow& shared) {
  const DepthwiseRow row = shared;  // A copy, which stores to the output cannot alias.
  InRegisters quick(row.epilogue);
  quick.complete &= row.epilogue.residual == nullptr;
  const int64_t reach = (kPixels - 1) * row.stride + (row.kernel_width - 1) * row.dilation;
  for (int64_t first = 0; first < row.output_width; first += kPixels) {
    const int64_t left = first * row.stride - row.pad;
    const bool at_edge = left < 0 || left + reach >= row.input_width || first + kPixels > row.output_width;
    if (row.channels < kLanes) {
      convolve<0, 0, true>(row, quick, first, 0, Part(row.channels));
    } else {
      for (int64_t next = 0; next < row.channels; next += kLanes) {
        const int64_t channel = std::min(next, row.channels - kLanes);  // The last vector overlaps the one before.
        at_edge ? convolve<kWidth, kStride, true>(row, quick, first, channel, Whole())
                : convolve<kWidth, kStride, false>(row, quick, first, channel, Whole());
      }
    }
  }
  if (!quick.complete) finish(row.epilogue, row.output, row.output_pixel_stride, row.output_width, row.channels);
}

void depthwise(const DepthwiseRow& row) {
  const auto is = [&](int width, int stride) {
    return row.kernel_width == width && row.stride == stride && row.dilation == 1;
  };
  if (is(3, 1)) return convolve_row<3, 1>(row);
  if (is(3, 2)) return convolve_row<3, 2>(row);
  if (is(5, 1)) return convolve_row<5, 1>(row);
  if (is(5, 2)) return convolve_row<5, 2>(row);
  if (is(7, 1)) return convolve_row<7, 1>(row);
  convolve_row<0, 0>(row);
}

void fill_depthwise(Kernels& kernels) { kernels.depthwise = depthwise; }

}  // namespace

}  // namespace strop::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace strop::cpu {

HWY_EXPORT(fill_depthwise);
void install_depthwise(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(fill_depthwise)(kernels); }

}  // namespace strop::cpu
#endif
