#include "backends/cuda/lower/library_options.h"

#include <algorithm>
#include <numeric>

#include "backends/cuda/vendor/request.h"

namespace strop::cuda {
namespace {

/// A kernel with fewer multiply-adds takes no longer than its launch, so loading a library would gain nothing.
constexpr int64_t kLeastWork = 1 << 20;
constexpr int kSuggestions = 3;

bool suits_libraries(const View& view) {
  const auto is_small = [](int64_t number) { return number >= 0 && number <= INT32_MAX; };
  return (view.dtype == DType::kF32 || is_half(view.dtype)) && is_small(view.size()) &&
         std::ranges::all_of(view.strides, is_small);
}

/// A request's results as rows of columns or channels, which is how a producer numbers them.
class Rows {
 public:
  explicit Rows(const Request& request)
      : shape_(request.y.shape),
        order_(request.vendor == Vendor::kCudnn ? channels_last(shape_.size()) : row_major(shape_.size())) {}

  const Ints& order() const { return order_; }
  int64_t length() const { return shape_[order_.back()]; }
  int64_t count() const { return element_count(shape_) / length(); }

  /// A view with the axes of the formula as one with those of the results, if its rows step evenly and lie apart.
  std::optional<View> whole(View view, const Anchor& anchor) const {
    const std::optional<int64_t> stride = row_stride_into(anchor.layout, length(), view);
    if (!stride || *stride < length()) return std::nullopt;
    Shape padded = shape_;
    padded[order_.back()] = *stride;
    view.shape = shape_;
    view.strides = strides_in_order(padded, order_);
    return suits_libraries(view) ? std::optional(view) : std::nullopt;
  }

  /// Likewise as a single row, if all its rows are the same.
  std::optional<View> single(View view, const Anchor& anchor) const {
    const std::optional<int64_t> stride = row_stride_into(anchor.layout, length(), view);
    if (!stride || (*stride != 0 && count() > 1)) return std::nullopt;
    view.shape = Shape(shape_.size(), 1);
    view.shape[order_.back()] = length();
    view.strides = strides_in_order(view.shape, order_);
    return view;
  }

 private:
  Shape shape_;
  Ints order_;
};

/// The request with the whole epilogue in it, if a library can do that. Its bias may still be a constant of another
/// type.
std::optional<Request> fused(const Planner& p, Request request, const Epilogue& epilogue) {
  const Anchor& anchor = epilogue.anchor();
  const Rows rows(request);
  const std::optional<View> y = anchor.tail ? rows.whole(epilogue.destination(), anchor) : std::nullopt;
  const bool widens = request.vendor == Vendor::kCublasLt && y && y->dtype == DType::kF32;
  if (!y || (y->dtype != request.x.dtype && !widens)) return std::nullopt;
  request.y = *y;
  request.relu = anchor.tail->relu;
  if (const std::optional<View>& bias = anchor.tail->bias) {
    request.bias = rows.single(*bias, anchor);
    if (!request.bias || (bias->dtype != y->dtype && !p.constant_of(*bias))) return std::nullopt;
  }
  if (const std::optional<View>& residual = anchor.tail->residual) {
    request.residual = rows.whole(*residual, anchor);
    if (!request.residual || residual->dtype != y->dtype) return std::nullopt;
  }
  return request;
}

Candidate calling(Request request, int suggestion) {
  request.suggestion = suggestion;
  const auto shared = std::make_shared<const Request>(std::move(request));
  return {.call = LibraryCall{shared, shared->accesses()}};
}

/// The kernel that takes dense `results`, in rows of `length`, through the epilogue.
Launch epilogue_kernel(const Planner& p, const View& results, int64_t length, const Epilogue& epilogue) {
  const View flat{results.buffer, 0, results.dtype, {results.size()}, {1}};
  Code code = p.code();
  code.lanes = static_cast<int>(std::gcd(length, is_half(results.dtype) ? 8 : 4));
  const Geometry geometry = code.for_each_thread(results.size() / code.lanes, [&](const Index& thread) {
    std::vector<Scalar> values;
    for (int lane = 0; lane < code.lanes; ++lane) values.push_back(code.load(flat, {thread * code.lanes + lane}));
    epilogue.write(code, thread * code.lanes, values);
  });
  return std::move(code).finish(geometry);
}

/// `request` has no epilogue yet, and of `y` only the shape.
void add_options(std::vector<Option>& options, Planner& p, const Request& request, const Epilogue& epilogue) {
  const Rows rows(request);
  const bool is_cudnn = request.vendor == Vendor::kCudnn;
  const int64_t depth = is_cudnn ? request.w.size() / rows.length() : request.w.shape[1];
  if (!suits_libraries(request.x) || !suits_libraries(request.w) || request.y.size() > INT32_MAX ||
      request.y.size() * depth < kLeastWork)
    return;
  const char* library = is_cudnn ? "cuDNN" : "cuBLASLt";
  const std::optional<Request> whole = fused(p, request, epilogue);
  for (int i = 0; whole && i < kSuggestions; ++i) {
    options.push_back({fmt::format("{} {}", library, i), [&p, rows, own = *whole, i]() mutable {
                         if (own.bias) own.bias = p.arranged(*own.bias, own.y.dtype, rows.order());
                         return calling(own, i);
                       }});
  }
  // A library has fewer kernels with an epilogue than without, and may have none.
  const int apart = !whole ? kSuggestions : (whole->bias || whole->residual || whole->relu ? 1 : 0);
  for (int i = 0; i < apart; ++i) {
    options.push_back(
        {fmt::format("{} {} + chain", library, i), [&p, &epilogue, rows, is_cudnn, own = request, i]() mutable {
           // The results are narrowed only where they would be anyway, or where cuDNN has no other way.
           const bool narrows = is_cudnn || is_half(epilogue.destination().dtype);
           own.y = p.allocate(narrows ? own.x.dtype : DType::kF32, own.y.shape, rows.order());
           Candidate candidate = calling(own, i);
           candidate.launches = {epilogue_kernel(p, own.y, rows.length(), epilogue)};
           return candidate;
         }});
  }
}

/// Whether one axis is contiguous, and the other steps past it.
bool is_plain_matrix(const View& matrices) {
  const auto is_inner = [&](size_t inner, size_t outer) {
    return (matrices.shape[inner] == 1 || matrices.strides[inner] == 1) &&
           (matrices.shape[outer] == 1 || matrices.strides[outer] >= matrices.shape[inner]);
  };
  return matrices.shape[2] == 1 || matrices.strides[2] == 1 ? is_inner(2, 1) : is_inner(1, 2);
}

void add_product(std::vector<Option>& options, Planner& p, const ProductProblem& problem, const Epilogue& epilogue) {
  const int64_t depth = problem.a.shape.back();
  const int64_t rows = problem.a.shape[problem.a.rank() - 2];
  const int64_t columns = problem.b.shape.back();
  const int64_t batches = problem.b.size() / (depth * columns);
  std::optional<View> x = problem.a.reshaped({batches, rows, depth});
  std::optional<View> w = problem.b.reshaped({batches, depth, columns});
  if (!x || !w) return;
  if (const std::optional<View> joined = x->reshaped({1, batches * rows, depth}); joined && w->strides[0] == 0) {
    x = joined;
    w->shape[0] = 1;
  }
  if (!is_plain_matrix(*x) || !is_plain_matrix(*w)) return;
  add_options(
      options, p,
      {.x = *x, .w = *w, .y = {.shape = {x->shape[0], x->shape[1], columns}}, .allows_tf32 = problem.allows_tf32},
      epilogue);
}

/// The product that a convolution is, if each output pixel reads just its own input pixel.
std::optional<ProductProblem> as_product(const ConvolutionProblem& problem) {
  const Window& window = problem.window;
  const auto all_are = [](const Ints& numbers, int64_t value) {
    return std::ranges::count(numbers, value) == std::ssize(numbers);
  };
  if (problem.groups != 1 || !all_are(window.kernel, 1) || !all_are(window.strides, 1) ||
      !all_are(window.pads_begin, 0) || !all_are(window.pads_end, 0))
    return std::nullopt;
  const int64_t depth = problem.inputs();
  const std::optional<View> pixels =
      problem.x.permuted(channels_last(problem.x.rank())).reshaped({problem.x.size() / depth, depth});
  if (!pixels) return std::nullopt;
  return ProductProblem{*pixels, problem.weights.reshaped({problem.outputs(), depth})->permuted(Ints{1, 0}),
                        problem.allows_tf32};
}

void add_convolution(std::vector<Option>& options, Planner& p, const ConvolutionProblem& problem,
                     const Epilogue& epilogue) {
  constexpr size_t kMostSpatialAxes = 3;
  const Window& window = problem.window;
  const Ints order = channels_last(problem.x.rank());
  if (window.kernel.size() > kMostSpatialAxes || problem.x.is_broadcast() ||
      (!problem.weights.is_dense(order) && !p.constant_of(problem.weights)))
    return;
  Request request{.vendor = Vendor::kCudnn,
                  .x = problem.x,
                  .w = p.arranged(problem.weights, problem.weights.dtype, order),
                  .y = {.shape = problem.output_shape()},
                  .allows_tf32 = problem.allows_tf32,
                  .strides = window.strides,
                  .dilations = window.dilations,
                  .pads_begin = window.pads_begin,
                  .pads_end = window.pads_end};
  // cuDNN takes a line as an image that is one pixel wide.
  if (window.kernel.size() == 1) {
    for (Ints* ones : {&request.x.shape, &request.x.strides, &request.w.shape, &request.w.strides, &request.y.shape,
                       &request.strides, &request.dilations})
      ones->push_back(1);
    request.pads_begin.push_back(0);
    request.pads_end.push_back(0);
  }
  add_options(options, p, request, epilogue);
}

}  // namespace

std::vector<Option> with_libraries(std::vector<Option> own, Planner& p, const ProductProblem& problem,
                                   const Epilogue& epilogue) {
  add_product(own, p, problem, epilogue);
  return own;
}

std::vector<Option> with_libraries(std::vector<Option> own, Planner& p, const ConvolutionProblem& problem,
                                   const Epilogue& epilogue) {
  if (problem.is_transposed) return own;
  if (const std::optional<ProductProblem> product = as_product(problem)) add_product(own, p, *product, epilogue);
  add_convolution(own, p, problem, epilogue);
  return own;
}

}  // namespace strop::cuda
