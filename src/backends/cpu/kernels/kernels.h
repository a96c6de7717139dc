#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/dtype.h"

namespace strop::cpu {

// The vectorised inner loops, each compiled once for every instruction set. They know nothing of shapes or threads.
// Sizes and strides count elements.

// clang-format off
/// A step of an element-wise chain over f32 lanes. Truth values are 0 and 1.
enum class Op : uint8_t {
  kCopy, kAbs, kNeg, kFloor, kCeil, kRound, kTruncate, kReciprocal, kSqrt, kExp, kLog, kErf, kSin, kCos, kTanh,
  kClamp, kLeakyRelu, kElu, kSigmoid, kHardSigmoid, kHardSwish, kSwish, kMish, kSoftplus, kGelu, kGeluTanh,
  kNot, kIsNaN, kSaturate, kToCode, kFromCode,
  kAdd, kSub, kMul, kDiv, kPow, kMin, kMax, kPRelu, kEqual, kLess, kLessOrEqual,
  kSelect,
};
// clang-format on

struct Function {
  Op op = Op::kCopy;
  /// The bounds of kClamp and kSaturate, or an activation's attributes. kSaturate sends NaN to the low bound.
  /// For kToCode and kFromCode, which go to and from uint8, the scale and the zero point.
  float alpha = 0;
  float beta = 0;
};

inline bool is_at_most_a_clamp(const Function& f) { return f.op == Op::kCopy || f.op == Op::kClamp; }

/// What follows a product: `activation(sum + bias + residual)`, or `activation(sum + bias) + residual`.
struct Epilogue {
  const float* bias = nullptr;
  const float* residual = nullptr;
  int64_t residual_stride = 0;
  bool residual_last = false;
  Function activation;
};

/// Whether an epilogue is cheap enough to do on accumulators: at most a first residual, and a clamp.
inline bool fits_registers(const Epilogue& epilogue) {
  return is_at_most_a_clamp(epilogue.activation) && !epilogue.residual_last;
}

/// The values `(code - zero) * scale`, for the codes from `low` to `high`.
struct Grid {
  float scale = 1;
  float zero = 0;
  float low = 0;
  float high = 255;
};

/// What follows a product in a quantised model, in this order, but that the residual may come after the activation.
struct Rescaling {
  /// The same, from that row and column on.
  Rescaling at(int64_t row, int64_t column) const;
  void* output_at(int64_t row, int64_t column) const {
    return static_cast<std::byte*>(output) + (row * output_stride + column) * (writes_codes() ? 1 : 4);
  }
  bool writes_codes() const { return output_grid && !table_grid; }

  /// int32 sums become `sum * scales + bias`. Both may be null.
  bool from_integers = false;
  const float* scales = nullptr;
  const float* bias = nullptr;
  /// They become `(code - zero) * rounded_step`, for their codes on this grid.
  std::optional<Grid> rounding;
  float rounded_step = 1;
  /// Floats, or uint8 if there is a grid. So is the output.
  const void* residual = nullptr;
  int64_t residual_stride = 0;
  std::optional<Grid> residual_grid;
  bool residual_last = false;
  Function activation;
  void* output = nullptr;
  int64_t output_stride = 0;
  std::optional<Grid> output_grid;
  /// What each of the output's codes is replaced with, or null.
  const uint8_t* table = nullptr;
  /// If set, those codes are then dequantised, and the output is floats after all.
  std::optional<Grid> table_grid;
};

inline Rescaling Rescaling::at(int64_t row, int64_t column) const {
  Rescaling moved = *this;
  if (scales != nullptr) moved.scales += column;
  if (bias != nullptr) moved.bias += column;
  if (residual != nullptr)
    moved.residual =
        static_cast<const std::byte*>(residual) + (row * residual_stride + column) * (residual_grid ? 1 : 4);
  moved.output = output_at(row, column);
  return moved;
}

/// How float weights are kept as unsigned codes. In a panel, each block of rows is a row of scales, perhaps a row of
/// zero points, and then rows of words, each with consecutive codes of one column from the low bits up.
struct Codebook {
  int64_t header_rows() const { return zero ? 1 : 2; }
  int64_t packed_rows(int64_t depth) const { return depth / block_size * header_rows() + depth * bits / 32; }

  int bits;
  int64_t block_size;
  /// The zero point, if all blocks have the same.
  std::optional<float> zero;
};

inline constexpr int kTileRows = 6;
inline constexpr int kMaxPanelVectors = 4;
inline constexpr int kMaxLanes = 16;
/// The most pairs that share a scale. The error of int16 grows as the square root of it.
inline constexpr int64_t kLongestNarrowRun = 192;

/// What a 32-bit lane of the microkernel's operands holds.
enum class Arithmetic : uint8_t {
  kF32,
  /// Two int16, whose products add to an int32 sum. Its only epilogue is an int32 bias.
  kI16Pairs,
  /// Likewise, but each run of A and of B is followed by its f32 scale, and the scaled sums are f32.
  kScaledI16Pairs,
  /// Two bf16, whose products add to an f32 sum.
  kBF16Pairs,
  /// f32, for `thin_tile`.
  kThinF32,
  /// Four uint8 of A and four int8 of B, whose products add to an int32 sum. No step saturates.
  kBytes,
  /// f32 in A, and in B what a `Codebook` describes.
  kCodedWeights,
};
inline constexpr size_t kArithmetics = 7;

/// A few rows of `C = A B`, for one panel of columns.
struct Tile {
  /// Row `i` of A is the runs `rows[t * row_pitch + i][0, depth)` for each `t < taps`, end to end.
  const float* const* rows;
  int64_t row_pitch;
  int64_t taps;
  int64_t depth;
  /// `taps * depth` rows of whole vectors.
  const float* b;
  float* c;
  int64_t c_stride;
  int columns;
  /// For `kScaledI16Pairs`: each run is followed by one more word of A and one more row of B.
  bool scaled;
  /// Adds to what C holds, in place of the bias.
  bool accumulate;
  /// Applies the rest of the epilogue, which must fit the registers.
  bool last;
  /// Positioned at this tile.
  Epilogue epilogue;
  /// Weights that will be needed soon, fetched at `prefetch_step` bytes for each row of B. The address is an integer,
  /// since it may run past the end of them.
  uintptr_t prefetch;
  int64_t prefetch_step;
};

/// Rounds one run of each of some rows or columns to pairs. Word `i` holds values `i` and `words + i`, or zero past the
/// `count` that there are.
struct Narrowing {
  /// To int16, with the scale after the words, or else to bf16.
  bool scaled;
  int64_t lines;
  int64_t count;
  int64_t words;
  /// The strides are those between rows.
  const float* from;
  int64_t from_stride;
  float* to;
  int64_t to_stride;
};

/// One output row of a channels-last depthwise convolution.
struct DepthwiseRow {
  /// The first input row that the window covers, and the weights from there, a tap at every `tap_stride`.
  const float* input;
  const float* weights;
  int64_t tap_stride;
  int64_t kernel_rows;
  int64_t input_row_step;
  int64_t input_pixel_stride;
  int64_t input_width;
  int64_t kernel_width;
  int64_t stride;
  int64_t dilation;
  int64_t pad;
  float* output;
  int64_t output_pixel_stride;
  int64_t output_width;
  int64_t channels;
  Epilogue epilogue;
};

/// One tile of a Winograd convolution, whose transform has `side` x `side` planes: 4 for F(2, 3) and 6 for F(4, 3).
struct WinogradTile {
  int side;
  int64_t channels;
  float* planes;
  int64_t plane_stride;
};

/// Where the output of a Winograd tile goes.
struct WinogradOutput {
  float* pixels;
  int64_t pixel_stride;
  /// In pixels; it serves the residual too.
  int64_t row_pitch;
  int rows;
  int columns;
  Epilogue epilogue;
};

enum class Fold : uint8_t { kSum, kMax, kMin };

struct Moments {
  float mean;
  float variance;
};

using Conversion = void (*)(const void* from, void* to, int64_t count);

struct Kernels {
  const char* name;
  int lanes;
  /// The widest panel that leaves the accumulators in registers.
  int panel_vectors;

  /// By arithmetic, vectors - 1 and rows - 1. Those for bf16 are null without instructions for it.
  void (*tile[kArithmetics][kMaxPanelVectors][kTileRows])(const Tile&);
  /// For a B of so few columns that they would leave most lanes idle: vectors run along the rows of A instead. Column
  /// `j` of B lies contiguous from `tile.b + j * column_stride`.
  void (*thin_tile)(const Tile& tile, int64_t rows, int64_t column_stride);
  void (*narrow_rows)(const Narrowing& narrowing);
  /// It fills whole vectors of columns.
  void (*narrow_columns)(const Narrowing& narrowing);
  /// For one panel of coded weights, `depth` rows deep. By bits / 8 and vectors - 1.
  struct {
    /// Gives the whole vectors of one row of the product.
    void (*row)(const Codebook& book, const float* panel, const float* a, int64_t depth, float* out);
    void (*decode)(const Codebook& book, const float* panel, int64_t depth, float* out);
  } coded[2][kMaxPanelVectors];
  /// Runs `steps` rounds of independent multiply-adds, and returns the FLOPs done.
  double (*multiply_add_loop)(int64_t steps);

  /// `out = f(operands...)`; `out` may be an operand.
  void (*apply)(const Function& f, const float* const* operands, float* out, int64_t count);
  /// A sum, difference, product, minimum, maximum or comparison of int32 or int64. It wraps.
  void (*apply_to_integers)(Op op, DType dtype, const void* a, const void* b, void* out, int64_t count);
  /// Applies an epilogue's residual and activation in place.
  void (*finish)(const Epilogue& epilogue, float* c, int64_t stride, int64_t rows, int64_t columns);
  /// Between f32 and bool or the integers of up to 32 bits. `store` takes values that the type can hold.
  void (*load)(DType dtype, const std::byte* from, float* to, int64_t count);
  void (*store)(DType dtype, const float* from, std::byte* to, int64_t count);

  /// Null for all but the common pairs of types.
  Conversion (*conversion)(DType from, DType to);

  /// It may overwrite `sums`.
  void (*rescale)(const Rescaling& rescaling, float* sums, int64_t stride, int64_t rows, int64_t columns);
  /// As QuantizeLinear does, with a true division.
  void (*quantize)(const float* x, int64_t count, const Grid& grid, uint8_t* out);
  /// Widens a range to hold 0 and every number in `x`.
  void (*widen_range)(const float* x, int64_t count, float& low, float& high);
  /// `to` may be `from`.
  void (*look_up)(const uint8_t* table, const uint8_t* from, uint8_t* to, int64_t count);
  void (*max_of_codes)(const uint8_t* const* rows, int64_t count, uint8_t* out, int64_t width);

  /// Steps an LSTM. `x` and `recurrent` are the two parts of its gates i, o, f and c.
  void (*lstm_cell)(const float* x, const float* recurrent, float* cell, float* hidden, int64_t size);
  /// Steps a GRU, given its update gate and the two parts of its candidate.
  void (*gru_cell)(const float* update, const float* x, const float* recurrent, float* hidden, int64_t size);

  void (*depthwise)(const DepthwiseRow& row);
  /// `pixels` are `side * side` pointers.
  void (*winograd_input)(const WinogradTile& tile, const float* const* pixels);
  void (*winograd_output)(const WinogradTile& tile, const WinogradOutput& output);

  /// `to[c * to_stride + r] = from[r * from_stride + c]`.
  void (*transpose)(const float* from, int64_t from_stride, float* to, int64_t to_stride, int64_t rows,
                    int64_t columns);
  /// `to[r * to_stride + c] = from[r * from_stride]`.
  void (*spread)(const float* from, int64_t from_stride, float* to, int64_t to_stride, int64_t rows, int64_t columns);
  /// `out` is the weighted sum of `count` rows, or zero if there are none.
  void (*blend)(const float* const* rows, const float* weights, int64_t count, float* out, int64_t width);
  /// Folds one or more rows into `out`, which may be the first of them. NaN wins over any number.
  void (*fold_rows)(Fold fold, const float* const* rows, int64_t count, float* out, int64_t width);
  float (*fold)(Fold fold, const float* x, int64_t count);
  /// `out[i]` is the dot product of `x` and row `i`.
  void (*dots)(const float* x, const float* rows, int64_t stride, int64_t count, int64_t depth, float* out);

  /// Uncentred, the mean is 0 and the variance is the mean square.
  Moments (*moments)(const float* x, int64_t count, bool centred);
  /// `out = (x - mean) * factor * gain + bias`, where `gain` and `bias` may be null.
  void (*normalise)(const float* x, float mean, float factor, const float* gain, const float* bias, float* out,
                    int64_t count);
  /// `out = exp(x - max(x))`. Returns the sum and sets `peak` to the maximum.
  float (*exponentiate)(const float* x, float* out, int64_t count, float& peak);
  /// Likewise for `x * scale + mask`, in place, on rows that are padded to whole vectors. `mask` may be null.
  void (*exponentiate_rows)(float* x, int64_t stride, int64_t rows, int64_t count, float scale, const float* mask,
                            int64_t mask_stride, float* sums);
  /// Divides each row by its divisor, in place.
  void (*divide_rows)(float* x, int64_t stride, int64_t rows, int64_t count, const float* divisors);
};

/// One table for each instruction set that this processor has, the best first.
const std::vector<Kernels>& available_kernels();
/// The best of them, or the one that `STROP_ISA` names.
const Kernels& default_kernels();

}  // namespace strop::cpu
