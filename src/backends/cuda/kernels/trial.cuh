// The tuner's two kernels. They take the element type as a number, so that each is compiled once.
#pragma once

/// Calls `body.as<T>(i)` for the type that ONNX gives this number. Wide integers count as signed, and a bool as a byte.
template <typename Body>
INLINE auto with_type(i64 dtype, const Body& body, i64 i) {
  if (dtype == 1) return body.template as<float>(i);
  if (dtype == 10) return body.template as<f16>(i);
  if (dtype == 16) return body.template as<bf16>(i);
  if (dtype == 11) return body.template as<double>(i);
  if (dtype == 3) return body.template as<i8>(i);
  if (dtype == 2 || dtype == 9) return body.template as<u8>(i);
  if (dtype == 4 || dtype == 5) return body.template as<i16>(i);
  if (dtype == 6 || dtype == 12) return body.template as<i32>(i);
  return body.template as<i64>(i);
}

INLINE i64 first_of_thread() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }
INLINE i64 threads_in_grid() { return i64(gridDim.x) * blockDim.x; }

/// Fills a buffer with values from `low` up to `high`, which follow from `seed`.
struct Seed {
  void* to;
  i64 dtype, count, seed;
  float low, high;

  template <typename T>
  INLINE void as(i64 i) const {
    u32 bits = u32(i) + u32(seed) * 0x9e3779b9u;
    bits = (bits ^ bits >> 16) * 0x85ebca6bu;
    bits = (bits ^ bits >> 13) * 0xc2b2ae35u;
    static_cast<T*>(to)[i] = convert<T>(low + (high - low) * (float(bits >> 8) * 0x1p-24f));
  }

  INLINE void run() const {
#pragma unroll 1
    for (i64 i = first_of_thread(); i < count; i += threads_in_grid()) with_type(dtype, *this, i);
  }
};

/// Each warp writes four floats: the sum and the largest of the differences, and the same of the expected magnitudes.
struct Compare {
  const void* actual;
  const void* expected;
  float* figures;
  i64 dtype, count;

  template <typename T>
  INLINE double2 as(i64 i) const {
    return {double(widen(static_cast<const T*>(actual)[i])), double(widen(static_cast<const T*>(expected)[i]))};
  }

  INLINE void run() const {
    float own[4] = {};
#pragma unroll 1
    for (i64 i = first_of_thread(); i < count; i += threads_in_grid()) {
      const auto [a, b] = with_type(dtype, *this, i);
      float difference = a == b || (a != a && b != b) ? 0.0f : fabsf(float(a - b));
      if (difference != difference) difference = infinity();
      const float magnitude = fabsf(float(b)) < infinity() ? fabsf(float(b)) : 0.0f;
      own[0] += difference;
      own[1] = fmaxf(own[1], difference);
      own[2] += magnitude;
      own[3] = fmaxf(own[3], magnitude);
    }
    for (int distance = 16; distance > 0; distance /= 2) {
      for (int i = 0; i < 4; ++i) {
        const float other = __shfl_xor_sync(~0u, own[i], distance);
        own[i] = i % 2 == 0 ? own[i] + other : fmaxf(own[i], other);
      }
    }
    if (threadIdx.x % 32 == 0) store(figures + first_of_thread() / 32 * 4, own[0], own[1], own[2], own[3]);
  }
};
