#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/elementwise.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace strop::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Vec truth(hn::Mask<F32> mask) { return hn::IfThenElseZero(mask, splat(1)); }

/// A function of each element of some rows. `out` may be `in`.
struct Sweep {
  const float* in;
  float* out;
  int64_t stride;
  int64_t rows;
  int64_t columns;

  template <typename F>
  HWY_INLINE void operator()(const F& f) const {
    for (int64_t r = 0; r < rows; ++r) {
      const float* from = in + r * stride;
      float* to = out + r * stride;
      for_each_vector(columns,
                      [&](int64_t i, auto access) STROP_LAMBDA { access.store(f(access.load(from + i)), to + i); });
    }
  }
};

/// Without vector instructions, Highway rounds by way of an integer, which NaN has none of.
constexpr bool kIsPortable = HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128;
/// Highway's sine and cosine hold up to this.
constexpr float kLargestAngle = 39000;

HWY_NOINLINE Vec lane_by_lane(float (*f)(float), Vec x) {
  float lanes[kLanes];
  Whole().store(x, lanes);
  for (float& lane : lanes) lane = f(lane);
  return Whole().load(lanes);
}

HWY_INLINE bool is_small_angle(Vec x) { return hn::AllTrue(F32(), hn::Le(hn::Abs(x), splat(kLargestAngle))); }

HWY_NOINLINE void apply_unary(const Function& f, const Sweep sweep) {
  const Vec alpha = splat(f.alpha);
  const Vec beta = splat(f.beta);
  const auto hard_sigmoid = [=](Vec x) STROP_LAMBDA { return clamp(hn::MulAdd(x, alpha, beta), zero(), splat(1)); };
#define STROP_CASE(op, expression) \
  case Op::op:                     \
    return sweep([=](Vec x) STROP_LAMBDA { return expression; })
  switch (f.op) {
    STROP_CASE(kAbs, hn::Abs(x));
    STROP_CASE(kNeg, hn::Neg(x));
    STROP_CASE(kFloor, kIsPortable ? lane_by_lane(floorf, x) : hn::Floor(x));
    STROP_CASE(kCeil, kIsPortable ? lane_by_lane(ceilf, x) : hn::Ceil(x));
    STROP_CASE(kRound, kIsPortable ? lane_by_lane(nearbyintf, x) : hn::Round(x));
    STROP_CASE(kTruncate, kIsPortable ? lane_by_lane(truncf, x) : hn::Trunc(x));
    STROP_CASE(kReciprocal, splat(1) / x);
    STROP_CASE(kSqrt, hn::Sqrt(x));
    STROP_CASE(kExp, exp(x));
    STROP_CASE(kLog, log(x));
    STROP_CASE(kErf, erf(x));
    STROP_CASE(kSin, is_small_angle(x) ? hn::Sin(F32(), x) : lane_by_lane(sinf, x));
    STROP_CASE(kCos, is_small_angle(x) ? hn::Cos(F32(), x) : lane_by_lane(cosf, x));
    STROP_CASE(kTanh, tanh(x));
    STROP_CASE(kClamp, clamp(x, alpha, beta));
    STROP_CASE(kLeakyRelu, hn::IfThenElse(hn::Lt(x, zero()), x * alpha, x));
    STROP_CASE(kElu, hn::IfThenElse(
                         hn::Lt(x, zero()),
                         alpha * hn::Expm1(F32(), hn::IfThenElseZero(hn::Lt(x, zero()), at_least(splat(-80), x))), x));
    STROP_CASE(kSigmoid, sigmoid(x));
    STROP_CASE(kHardSigmoid, hard_sigmoid(x));
    STROP_CASE(kHardSwish, x * hard_sigmoid(x));
    STROP_CASE(kSwish, logistic(x, x * (alpha * splat(-kLog2E))));
    STROP_CASE(kMish, x * tanh(softplus(x)));
    STROP_CASE(kSoftplus, softplus(x));
    STROP_CASE(kGelu, gelu(x));
    STROP_CASE(kGeluTanh, gelu_tanh(x));
    STROP_CASE(kNot, truth(hn::Eq(x, zero())));
    STROP_CASE(kIsNaN, truth(hn::IsNaN(x)));
    STROP_CASE(kSaturate, hn::IfThenElse(hn::Ge(x, alpha), at_most(beta, x), alpha));
    STROP_CASE(kToCode, hn::IfThenElseZero(hn::Eq(x, x), clamp(x / alpha + splat(kRounder) - (splat(kRounder) - beta),
                                                               zero(), splat(255))));
    STROP_CASE(kFromCode, (x - beta) * alpha);
    default:
      return sweep([](Vec x) STROP_LAMBDA { return x; });
  }
#undef STROP_CASE
}

void apply(const Function& f, const float* const* operands, float* out, int64_t count) {
  const float* const first = operands[0];
  if (f.op < Op::kAdd) return apply_unary(f, {first, out, 0, 1, count});
  const float* const second = operands[1];
#define STROP_CASE(op, expression)                                           \
  case Op::op:                                                               \
    return for_each_vector(count, [=](int64_t i, auto access) STROP_LAMBDA { \
      const Vec x = access.load(first + i);                                  \
      const Vec y = access.load(second + i);                                 \
      access.store(expression, out + i);                                     \
    })
  switch (f.op) {
    STROP_CASE(kAdd, x + y);
    STROP_CASE(kSub, x - y);
    STROP_CASE(kMul, x * y);
    STROP_CASE(kDiv, x / y);
    STROP_CASE(kMin, minimum(x, y));
    STROP_CASE(kMax, maximum(x, y));
    STROP_CASE(kPRelu, hn::IfThenElse(hn::Lt(x, zero()), x * y, x));
    STROP_CASE(kEqual, truth(hn::Eq(x, y)));
    STROP_CASE(kLess, truth(hn::Lt(x, y)));
    STROP_CASE(kLessOrEqual, truth(hn::Le(x, y)));
    STROP_CASE(kSelect, hn::IfThenElse(hn::Eq(x, zero()), access.load(operands[2] + i), y));
    default:
      for (int64_t i = 0; i < count; ++i) out[i] = powf(first[i], second[i]);
  }
#undef STROP_CASE
}

template <typename T>
void load_as(const std::byte* bytes, float* to, int64_t count) {
  const auto* from = reinterpret_cast<const T*>(bytes);
  const hn::Rebind<T, F32> narrow;
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    if constexpr (sizeof(T) == 4) {
      Whole().store(hn::ConvertTo(F32(), hn::LoadU(narrow, from + i)), to + i);
    } else {
      Whole().store(hn::ConvertTo(F32(), hn::PromoteTo(I32(), hn::LoadU(narrow, from + i))), to + i);
    }
  }
  for (; i < count; ++i) to[i] = static_cast<float>(from[i]);
}

template <typename T>
void store_as(const float* from, std::byte* bytes, int64_t count) {
  auto* to = reinterpret_cast<T*>(bytes);
  const hn::Rebind<T, F32> narrow;
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const auto integers = hn::ConvertTo(I32(), Whole().load(from + i));
    if constexpr (sizeof(T) == 4) {
      hn::StoreU(integers, narrow, to + i);
    } else {
      hn::StoreU(hn::DemoteTo(narrow, integers), narrow, to + i);
    }
  }
  for (; i < count; ++i) to[i] = static_cast<T>(from[i]);
}

template <typename Visitor>
HWY_INLINE void visit_integer(DType dtype, const Visitor& visit) {
  switch (dtype) {
    case DType::kI8:
      return visit(int8_t{});
    case DType::kI16:
      return visit(int16_t{});
    case DType::kU16:
      return visit(uint16_t{});
    case DType::kI32:
      return visit(int32_t{});
    default:
      return visit(uint8_t{});
  }
}

void load(DType dtype, const std::byte* from, float* to, int64_t count) {
  visit_integer(dtype, [&](auto type) STROP_LAMBDA { load_as<decltype(type)>(from, to, count); });
}

void store(DType dtype, const float* from, std::byte* to, int64_t count) {
  visit_integer(dtype, [&](auto type) STROP_LAMBDA { store_as<decltype(type)>(from, to, count); });
}

/// Batches of a fixed size, in arrays that alias nothing, are what compilers vectorise at -O2.
template <typename T, typename F>
HWY_INLINE void map_pairs(const T* a, const T* b, void* result, int64_t count, const F& f) {
  constexpr int kBatch = 64;
  auto* out = static_cast<decltype(f(*a, *b))*>(result);
  int64_t i = 0;
  for (; i + kBatch <= count; i += kBatch) {
    decltype(f(*a, *b)) batch[kBatch];
    for (int j = 0; j < kBatch; ++j) batch[j] = f(a[i + j], b[i + j]);
    std::memcpy(out + i, batch, sizeof batch);
  }
  for (; i < count; ++i) out[i] = f(a[i], b[i]);
}

template <typename T>
void apply_to(Op op, const void* a, const void* b, void* out, int64_t count) {
  using Bits = std::make_unsigned_t<T>;
#define STROP_CASE(op, Operand, expression)                                                      \
  case Op::op:                                                                                   \
    return map_pairs(static_cast<const Operand*>(a), static_cast<const Operand*>(b), out, count, \
                     [](Operand x, Operand y) STROP_LAMBDA { return expression; })
  switch (op) {
    STROP_CASE(kAdd, Bits, x + y);
    STROP_CASE(kSub, Bits, x - y);
    STROP_CASE(kMul, Bits, x * y);
    STROP_CASE(kMin, T, x < y ? x : y);
    STROP_CASE(kMax, T, x < y ? y : x);
    STROP_CASE(kLess, T, static_cast<uint8_t>(x < y));
    STROP_CASE(kLessOrEqual, T, static_cast<uint8_t>(x <= y));
    default:
      STROP_CASE(kEqual, T, static_cast<uint8_t>(x == y));
  }
#undef STROP_CASE
}

void apply_to_integers(Op op, DType dtype, const void* a, const void* b, void* out, int64_t count) {
  (dtype == DType::kI32 ? apply_to<int32_t> : apply_to<int64_t>)(op, a, b, out, count);
}

template <typename From, typename To>
void convert_as(const void* from, void* to, int64_t count) {
  const auto* values = static_cast<const From*>(from);
  map_pairs(values, values, to, count, [](From x, From) STROP_LAMBDA { return static_cast<To>(x); });
}

#if HWY_TARGET <= HWY_AVX2
// Only with these instructions does Highway round to nearest and keep infinities.
template <bool kWidens>
void convert_halves(const void* from, void* to, int64_t count) {
  const hn::Rebind<hwy::float16_t, F32> halves;
  for_each_vector(count, [&](int64_t i, auto access) STROP_LAMBDA {
    hwy::float16_t lanes[kLanes] = {};
    const size_t bytes = std::is_same_v<decltype(access), Whole> ? sizeof lanes : 2 * (count - i);
    if constexpr (kWidens) {
      std::memcpy(lanes, static_cast<const hwy::float16_t*>(from) + i, bytes);
      access.store(hn::PromoteTo(F32(), hn::LoadU(halves, lanes)), static_cast<float*>(to) + i);
    } else {
      hn::StoreU(hn::DemoteTo(halves, access.load(static_cast<const float*>(from) + i)), halves, lanes);
      std::memcpy(static_cast<hwy::float16_t*>(to) + i, lanes, bytes);
    }
  });
}
#endif

Conversion conversion(DType from, DType to) {
  using enum DType;
  const auto is = [=](DType a, DType b) { return from == a && to == b; };
#if HWY_TARGET <= HWY_AVX2
  if (is(kF16, kF32)) return convert_halves<true>;
  if (is(kF32, kF16)) return convert_halves<false>;
#endif
  if (is(kI64, kF32)) return convert_as<int64_t, float>;
  if (is(kI64, kI32)) return convert_as<int64_t, int32_t>;
  if (is(kI32, kI64)) return convert_as<int32_t, int64_t>;
  if (is(kBool, kI64)) return convert_as<uint8_t, int64_t>;
  if (is(kBool, kI32)) return convert_as<uint8_t, int32_t>;
  if (is(kF32, kF64)) return convert_as<float, double>;
  if (is(kF64, kF32)) return convert_as<double, float>;
  return nullptr;
}

void lstm_cell(const float* x, const float* recurrent, float* cell, float* hidden, int64_t size) {
  for_each_vector(size, [=](int64_t i, auto access) STROP_LAMBDA {
    const auto gate = [&](int64_t index) STROP_LAMBDA {
      return access.load(x + index * size + i) + access.load(recurrent + index * size + i);
    };
    const Vec state = hn::MulAdd(sigmoid(gate(2)), access.load(cell + i), sigmoid(gate(0)) * tanh(gate(3)));
    access.store(state, cell + i);
    access.store(sigmoid(gate(1)) * tanh(state), hidden + i);
  });
}

void gru_cell(const float* update, const float* x, const float* recurrent, float* hidden, int64_t size) {
  for_each_vector(size, [=](int64_t i, auto access) STROP_LAMBDA {
    const Vec candidate = tanh(access.load(x + i) + access.load(recurrent + i));
    access.store(hn::MulAdd(access.load(update + i), access.load(hidden + i) - candidate, candidate), hidden + i);
  });
}

void fill_elementwise(Kernels& kernels) {
  kernels.lstm_cell = lstm_cell;
  kernels.gru_cell = gru_cell;
  kernels.apply = apply;
  kernels.apply_to_integers = apply_to_integers;
  kernels.finish = finish;
  kernels.conversion = conversion;
  kernels.load = load;
  kernels.store = store;
}

}  // namespace

void finish(const Epilogue& epilogue, float* c, int64_t stride, int64_t rows, int64_t columns) {
  const auto add_residual = [&]() STROP_LAMBDA {
    for (int64_t r = 0; r < rows; ++r) {
      float* row = c + r * stride;
      const float* residual = epilogue.residual + r * epilogue.residual_stride;
      for_each_vector(columns, [=](int64_t i, auto access) STROP_LAMBDA {
        access.store(access.load(row + i) + access.load(residual + i), row + i);
      });
    }
  };
  if (epilogue.residual != nullptr && !epilogue.residual_last) add_residual();
  if (epilogue.activation.op != Op::kCopy) {
    apply_unary(epilogue.activation,
                stride == columns ? Sweep{c, c, 0, 1, rows * columns} : Sweep{c, c, stride, rows, columns});
  }
  if (epilogue.residual != nullptr && epilogue.residual_last) add_residual();
}

}  // namespace strop::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace strop::cpu {

HWY_EXPORT(fill_elementwise);
void install_elementwise(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(fill_elementwise)(kernels); }

}  // namespace strop::cpu
#endif
