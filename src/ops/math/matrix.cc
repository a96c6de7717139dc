#include "ops/matrix.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/math/facts.h"
#include "ops/math/wide.h"

namespace strop {
namespace {

/// The axes before the last two.
template <typename T>
std::vector<T> batch_of(const std::vector<T>& dims) {
  return {dims.begin(), dims.end() - std::min<size_t>(dims.size(), 2)};
}

/// For each matrix of a broadcast `batch`, the offset of the one in a tensor of `shape`.
Ints matrix_offsets(const Shape& shape, const Shape& batch) {
  const Ints strides = broadcast_strides(batch_of(shape), batch_of(dense_strides(shape)), batch.size());
  Ints offsets = buffer<int64_t>(element_count(batch));
  Ints index(batch.size());
  for (int64_t& offset : offsets) {
    offset = element_count(shape) == 0 ? 0 : offset_of(index, strides);
    next_index(index, batch);
  }
  return offsets;
}

/// The elements of `a @ b`, of which there must be some.
template <typename T>
std::vector<T> wide_product(const Tensor& a, const Tensor& b) {
  const int64_t m = a.rank() > 1 ? a.dim(-2) : 1;
  const int64_t k = a.dim(-1);
  const int64_t n = b.rank() > 1 ? b.dim(-1) : 1;
  const Shape batch = to_shape(broadcast(to_dims(batch_of(a.shape())), to_dims(batch_of(b.shape()))));
  std::vector<T> result = buffer<T>(element_count(batch) * m * n);
  const Ints a_offsets = matrix_offsets(a.shape(), batch);
  const Ints b_offsets = matrix_offsets(b.shape(), batch);
  const std::vector<T> left = widened<T>(a);
  const std::vector<T> right = widened<T>(b);
  CancelPoller poller;
  for (size_t i = 0; i < a_offsets.size(); ++i) {
    multiply_add<T>({left.data() + a_offsets[i], k}, right.data() + b_offsets[i], &result[i * m * n], m, k, n, poller);
  }
  return result;
}

void multiply_into(const Tensor& a, const Tensor& b, Tensor& y) {
  if (y.size() == 0) return;
  if (is_float(y.dtype())) {
    y.assign(wide_product<double>(a, b));
  } else {
    y.assign(wide_product<int64_t>(a, b));
  }
}

Dims swap_last_two(Dims dims, bool swap) {
  if (swap && dims.size() > 1) std::swap(dims.back(), dims[dims.size() - 2]);
  return dims;
}

Tensor swap_last_two(const Tensor& x, bool swap) {
  if (!swap || x.rank() < 2) return x;
  Ints permutation(x.rank());
  std::iota(permutation.begin(), permutation.end(), 0);
  std::swap(permutation.back(), permutation[x.rank() - 2]);
  return x.transposed(permutation);
}

template <typename T>
void run_gemm(const Gemm& gemm, const Call& call) {
  Tensor& y = call.out[0];
  std::vector<T> sums =
      wide_product<T>(swap_last_two(call.in[0], gemm.transpose_a), swap_last_two(call.in[1], gemm.transpose_b));
  for (T& sum : sums) sum = times(static_cast<T>(gemm.alpha), sum);
  if (call.in.has(2) && gemm.beta != 0) {
    const std::vector<T> c = widened<T>(call.in[2].broadcast_to(y.shape()));
    for (size_t i = 0; i < c.size(); ++i) sums[i] = plus(sums[i], times(static_cast<T>(gemm.beta), c[i]));
  }
  y.assign(sums);
}

bool is_small_integer(float value) { return std::abs(value) < 0x1p31F && value == std::trunc(value); }

Dims score_dims(Facts in) {
  const Dims scores = matmul_dims(in[0].dims(), in[1].dims());
  if (!in.has(3)) return scores;
  const Dims& mask = in[3].dims();
  for (size_t back = 1; back <= std::min<size_t>(mask.size(), 2); ++back) {
    const Dim& size = mask[mask.size() - back];
    if (!may_equal(size, 1) && !may_equal(size, scores[scores.size() - back])) {
      fail("the mask is {}, but the scores are {}", to_string(mask), to_string(scores));
    }
  }
  Dims result = broadcast(batch_of(scores), batch_of(mask));
  result.insert(result.end(), scores.end() - 2, scores.end());
  return result;
}

}  // namespace

Dims matmul_dims(const Dims& a, const Dims& b) {
  if (a.empty() || b.empty() || !may_equal(a.back(), b[b.size() - std::min<size_t>(b.size(), 2)])) {
    fail("matrices of shapes {} and {} cannot be multiplied", to_string(a), to_string(b));
  }
  Dims result = broadcast(batch_of(a), batch_of(b));
  if (a.size() > 1) result.push_back(a[a.size() - 2]);
  if (b.size() > 1) result.push_back(b.back());
  return result;
}

Tensor matmul(const Tensor& a, const Tensor& b) {
  Tensor y(a.dtype(), to_shape(matmul_dims(to_dims(a.shape()), to_dims(b.shape()))));
  multiply_into(a, b, y);
  return y;
}

void MatMul::infer(Facts in, std::span<Fact> out) const {
  require_at_most_inputs(in, 2);
  out[0].dtype = common_dtype(in);
  require_numeric(out[0]);
  out[0].shape = matmul_dims(in[0].dims(), in[1].dims());
}

void MatMul::reference(const Call& call) const { multiply_into(call.in[0], call.in[1], call.out[0]); }

Cost MatMul::cost(Facts in, std::span<const Fact> out) const {
  return with_multiply_adds(Operator::cost(in, out), element_total(out[0]) * in[0].dim(-1).value());
}

Gemm::Gemm(const Node& node)
    : alpha(node.attributes.number("alpha", 1)),
      beta(node.attributes.number("beta", 1)),
      transpose_a(node.attributes.flag("transA")),
      transpose_b(node.attributes.flag("transB")),
      any_rank_(node.version >= 29) {}

void Gemm::infer(Facts in, std::span<Fact> out) const {
  require_at_most_inputs(in, 3);
  out[0].dtype = common_dtype(in);
  require_numeric(out[0]);
  if (!any_rank_) {
    out[0].shape = unknown_dims(2);
    require_rank(in[0], 2, "A");
  }
  require_rank(in[1], 2, "B");
  out[0].shape = matmul_dims(swap_last_two(in[0].dims(), transpose_a), swap_last_two(in[1].dims(), transpose_b));
  if (in.has(2)) require_broadcasts_to(in[2], out[0].dims(), "C");
}

void Gemm::reference(const Call& call) const {
  if (!is_float(call.out[0].dtype()) && is_small_integer(alpha) && is_small_integer(beta)) {
    run_gemm<int64_t>(*this, call);
  } else {
    run_gemm<double>(*this, call);
  }
}

Cost Gemm::cost(Facts in, std::span<const Fact> out) const {
  return with_multiply_adds(Operator::cost(in, out), element_total(out[0]) * in[1].dim(transpose_b ? 1 : 0).value());
}

ScaledAttention::ScaledAttention(const Node& node)
    : scale(node.attributes.number("scale", 1)), nan_to_zero(node.attributes.flag("nan_to_zero")) {}

void ScaledAttention::infer(Facts in, std::span<Fact> out) const {
  require_at_most_inputs(in, 4);
  out[0].dtype = common_float_dtype(in);
  require_min_rank(in[0], 2, "q");
  require_min_rank(in[1], 2, "kt");
  require_min_rank(in[2], 2, "v");
  out[0].shape = matmul_dims(score_dims(in), in[2].dims());
}

void ScaledAttention::reference(const Call& call) const {
  Tensor& y = call.out[0];
  const int64_t rows = y.dim(-2);
  const int64_t depth = call.in[0].dim(-1);
  const int64_t keys = call.in[1].dim(-1);
  const int64_t width = y.dim(-1);
  if (keys == 0) {
    y = Tensor::zeros(y.dtype(), y.shape());
    return;
  }
  Shape scores_shape = y.shape();
  scores_shape.back() = keys;
  element_count(scores_shape);  // Fails on overflow.
  const Tensor mask = call.in.has(3) ? call.in[3] : Tensor::scalar(y.dtype(), 0);
  BroadcastReader mask_reader(mask, scores_shape);

  const Shape batch = batch_of(y.shape());
  const std::vector<double> q = call.in[0].to_doubles();
  const std::vector<double> kt = call.in[1].to_doubles();
  const std::vector<double> v = call.in[2].to_doubles();
  const Ints q_offsets = matrix_offsets(call.in[0].shape(), batch);
  const Ints kt_offsets = matrix_offsets(call.in[1].shape(), batch);
  const Ints v_offsets = matrix_offsets(call.in[2].shape(), batch);
  std::vector<double> scores = buffer<double>(keys);
  std::vector<double> bias = buffer<double>(keys);
  std::vector<double> result = buffer<double>(width);
  CancelPoller poller;
  for (size_t i = 0; i < q_offsets.size(); ++i) {
    for (int64_t row = 0; row < rows; ++row) {
      std::ranges::fill(scores, 0);
      multiply_add<double>({q.data() + q_offsets[i] + row * depth, depth}, kt.data() + kt_offsets[i], scores.data(), 1,
                           depth, keys, poller);
      mask_reader.read<double>(bias);
      for (int64_t key = 0; key < keys; ++key) scores[key] = scores[key] * scale + bias[key];
      // In the formula, a mask as low as the type allows absorbs the scores, so they are rounded as they are there.
      if (y.dtype() != DType::kF64) {
        for (double& score : scores) score = static_cast<float>(score);
      }
      softmax_in_place(scores);
      if (nan_to_zero && std::isnan(scores[0])) std::ranges::fill(scores, 0);
      std::ranges::fill(result, 0);
      multiply_add<double>({scores.data(), keys}, v.data() + v_offsets[i], result.data(), 1, keys, width, poller);
      store<double>(result, y, (i * rows + row) * width);
    }
  }
}

Cost ScaledAttention::cost(Facts in, std::span<const Fact> out) const {
  const Dims& dims = out[0].dims();
  const double rows = static_cast<double>(product(std::span(dims).first(dims.size() - 1)).value());
  const double scores = rows * in[1].dim(-1).value();
  Cost total =
      with_multiply_adds(Operator::cost(in, out), scores * in[0].dim(-1).value() + scores * dims.back().value());
  total.flops += 5 * scores;
  return total;
}

}  // namespace strop
