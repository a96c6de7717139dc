// A stand-in for cuDNN's back end, for a convolution and the element-wise steps after it. Its heuristics put first the
// engines that a caller should pass over, and those refuse to run.

#include <cudnn.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <set>
#include <span>

#include "stand_in.h"

using namespace emulator;

struct cudnnContext {
  cudaStream_t stream = nullptr;
};

namespace {

using Ints = std::vector<int64_t>;
using Key = cudnnBackendAttributeName_t;

struct Rule {
  cudnnBackendAttributeType_t type;
  bool is_needed = true;
};

const std::map<cudnnBackendDescriptorType_t, std::map<Key, Rule>> kRules = {
    {CUDNN_BACKEND_TENSOR_DESCRIPTOR,
     {{CUDNN_ATTR_TENSOR_DATA_TYPE, {CUDNN_TYPE_DATA_TYPE}},
      {CUDNN_ATTR_TENSOR_DIMENSIONS, {CUDNN_TYPE_INT64}},
      {CUDNN_ATTR_TENSOR_STRIDES, {CUDNN_TYPE_INT64}},
      {CUDNN_ATTR_TENSOR_UNIQUE_ID, {CUDNN_TYPE_INT64}},
      {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {CUDNN_TYPE_INT64}},
      {CUDNN_ATTR_TENSOR_IS_VIRTUAL, {CUDNN_TYPE_BOOLEAN}}}},
    {CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
     {{CUDNN_ATTR_CONVOLUTION_COMP_TYPE, {CUDNN_TYPE_DATA_TYPE}},
      {CUDNN_ATTR_CONVOLUTION_CONV_MODE, {CUDNN_TYPE_CONVOLUTION_MODE}},
      {CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {CUDNN_TYPE_INT64}},
      {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, {CUDNN_TYPE_INT64}},
      {CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, {CUDNN_TYPE_INT64}},
      {CUDNN_ATTR_CONVOLUTION_DILATIONS, {CUDNN_TYPE_INT64}},
      {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, {CUDNN_TYPE_INT64}}}},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     {{CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, {CUDNN_TYPE_BACKEND_DESCRIPTOR}},
      {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, {CUDNN_TYPE_BACKEND_DESCRIPTOR}},
      {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, {CUDNN_TYPE_BACKEND_DESCRIPTOR}},
      {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, {CUDNN_TYPE_BACKEND_DESCRIPTOR}},
      {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, {CUDNN_TYPE_FLOAT}},
      {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, {CUDNN_TYPE_FLOAT}}}},
    {CUDNN_BACKEND_POINTWISE_DESCRIPTOR,
     {{CUDNN_ATTR_POINTWISE_MODE, {CUDNN_TYPE_POINTWISE_MODE}},
      {CUDNN_ATTR_POINTWISE_MATH_PREC, {CUDNN_TYPE_DATA_TYPE}}}},
    {CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR,
     {{CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, {CUDNN_TYPE_BACKEND_DESCRIPTOR}},
      {CUDNN_ATTR_OPERATION_POINTWISE_XDESC, {CUDNN_TYPE_BACKEND_DESCRIPTOR}},
      {CUDNN_ATTR_OPERATION_POINTWISE_BDESC, {CUDNN_TYPE_BACKEND_DESCRIPTOR, false}},
      {CUDNN_ATTR_OPERATION_POINTWISE_YDESC, {CUDNN_TYPE_BACKEND_DESCRIPTOR}}}},
    {CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
     {{CUDNN_ATTR_OPERATIONGRAPH_OPS, {CUDNN_TYPE_BACKEND_DESCRIPTOR}},
      {CUDNN_ATTR_OPERATIONGRAPH_HANDLE, {CUDNN_TYPE_HANDLE}}}},
    {CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
     {{CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, {CUDNN_TYPE_BACKEND_DESCRIPTOR}},
      {CUDNN_ATTR_ENGINEHEUR_MODE, {CUDNN_TYPE_HEUR_MODE}}}},
    {CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, {}},
    {CUDNN_BACKEND_ENGINE_DESCRIPTOR, {}},
    {CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
     {{CUDNN_ATTR_EXECUTION_PLAN_HANDLE, {CUDNN_TYPE_HANDLE}},
      {CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, {CUDNN_TYPE_BACKEND_DESCRIPTOR}}}},
    {CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
     {{CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, {CUDNN_TYPE_INT64}},
      {CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, {CUDNN_TYPE_VOID_PTR}},
      {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, {CUDNN_TYPE_VOID_PTR}}}},
};

struct Engine {
  std::vector<cudnnBackendNumericalNote_t> numerical = {};
  std::vector<cudnnBackendBehaviorNote_t> behaviour = {};
  int64_t workspace_bytes = 0;
  /// Its place among those that a caller may take, or -1.
  int suggestion = -1;
};

/// The one with tensor cores rounds f32 to tf32, so a caller that takes it unasked gets other results.
const std::vector<Engine> kEngines = {
    {{CUDNN_NUMERICAL_NOTE_TENSOR_CORE, CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS}},
    {{CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION}},
    {{CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC}},
    {{CUDNN_NUMERICAL_NOTE_FFT}},
    {{}, {CUDNN_BEHAVIOR_NOTE_SUPPORTS_CUDA_GRAPH_NATIVE_API, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION}},
    {{}, {}, int64_t{1} << 33},
    {{CUDNN_NUMERICAL_NOTE_TENSOR_CORE}, {}, 0, 0},
    {{CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP}, {CUDNN_BEHAVIOR_NOTE_SUPPORTS_CUDA_GRAPH_NATIVE_API}, 5000, 1},
};

/// It holds copies of the descriptors that it is given.
struct Descriptor {
  int64_t number(Key key) const { return numbers.at(key).at(0); }
  float real(Key key) const { return std::bit_cast<float>(static_cast<uint32_t>(number(key))); }
  const Descriptor& part(Key key) const { return parts.at(key).at(0); }

  cudnnBackendDescriptorType_t kind;
  std::map<Key, Ints> numbers = {};
  std::map<Key, std::vector<Descriptor>> parts = {};
  const Engine* engine = nullptr;
  bool is_final = false;
};

Descriptor& descriptor_at(void* pointer) { return *static_cast<Descriptor*>(pointer); }

size_t size_of(cudnnBackendAttributeType_t type) {
  if (type == CUDNN_TYPE_BOOLEAN) return sizeof(bool);
  return type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_HANDLE ? 8 : 4;
}

struct Tensor {
  explicit Tensor(const Descriptor& own)
      : shape(own.numbers.at(CUDNN_ATTR_TENSOR_DIMENSIONS)),
        strides(own.numbers.at(CUDNN_ATTR_TENSOR_STRIDES)),
        id(own.number(CUDNN_ATTR_TENSOR_UNIQUE_ID)),
        alignment(own.number(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)),
        declared(own.number(CUDNN_ATTR_TENSOR_DATA_TYPE)),
        is_virtual(own.number(CUDNN_ATTR_TENSOR_IS_VIRTUAL) != 0) {}

  Element type() const {
    return declared == CUDNN_DATA_FLOAT ? Element::kF32
                                        : (declared == CUDNN_DATA_HALF ? Element::kF16 : Element::kBF16);
  }

  /// It also asks for channels-last strides, even along axes with one element.
  bool is_valid() const {
    if (shape.size() < 4 || shape.size() > 5 || strides.size() != shape.size() || strides[1] != 1) return false;
    int64_t reach = shape[1];
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (axis == 1) continue;
      if (shape[axis] < 1 || strides[axis] < reach) return false;
      reach = strides[axis] * shape[axis];
    }
    return declared == CUDNN_DATA_FLOAT || declared == CUDNN_DATA_HALF || declared == CUDNN_DATA_BFLOAT16;
  }

  /// An axis with one element is broadcast.
  int64_t offset(const Ints& at) const {
    int64_t sum = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis) sum += shape[axis] > 1 ? at[axis] * strides[axis] : 0;
    return sum;
  }

  size_t bytes() const {
    return std::inner_product(shape.begin(), shape.end(), strides.begin(), int64_t{1}, std::plus(),
                              [](int64_t size, int64_t stride) { return (size - 1) * stride; }) *
           emulator::size_of(type());
  }

  Ints shape, strides;
  int64_t id, alignment, declared;
  bool is_virtual;
};

/// Counts through the positions in `shape` along the axes from `first` on.
bool advance(Ints& at, const Ints& shape, size_t first) {
  for (size_t axis = shape.size(); axis-- > first; at[axis] = 0) {
    if (++at[axis] < shape[axis]) return true;
  }
  return false;
}

/// An operation graph, if it is a convolution and then a chain of additions and ReLUs.
struct Chain {
  explicit Chain(const Descriptor& graph)
      : steps(graph.parts.at(CUDNN_ATTR_OPERATIONGRAPH_OPS)),
        window(steps.at(0).part(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC)),
        x(steps[0].part(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X)),
        w(steps[0].part(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W)),
        y(steps[0].part(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y)) {
    is_valid = is_sound_convolution();
    std::set ids = {x.id, w.id, y.id};
    for (size_t i = 1; i < steps.size(); ++i) {
      const Descriptor& function = steps[i].part(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
      const Tensor result(steps[i].part(CUDNN_ATTR_OPERATION_POINTWISE_YDESC));
      std::optional<Tensor>& addend = addends.emplace_back();
      if (steps[i].parts.contains(CUDNN_ATTR_OPERATION_POINTWISE_BDESC)) {
        addend.emplace(steps[i].part(CUDNN_ATTR_OPERATION_POINTWISE_BDESC));
        is_valid &= addend->type() == x.type() && ids.insert(addend->id).second &&
                    std::ranges::equal(addend->shape, y.shape, [](int64_t a, int64_t b) { return a == 1 || a == b; });
      }
      is_valid &=
          y.is_virtual && Tensor(steps[i].part(CUDNN_ATTR_OPERATION_POINTWISE_XDESC)).id == y.id &&
          result.shape == y.shape && ids.insert(result.id).second &&
          function.number(CUDNN_ATTR_POINTWISE_MATH_PREC) == CUDNN_DATA_FLOAT &&
          function.number(CUDNN_ATTR_POINTWISE_MODE) == (addend ? CUDNN_POINTWISE_ADD : CUDNN_POINTWISE_RELU_FWD);
      y = result;
    }
    is_valid &= !y.is_virtual && y.type() == x.type();
  }

  int64_t along(Key key, size_t axis) const { return window.numbers.at(key).at(axis - 2); }

  bool is_sound_convolution() const {
    for (size_t axis = 2; axis < x.shape.size(); ++axis) {
      const int64_t padded = x.shape[axis] + along(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, axis) +
                             along(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, axis);
      const int64_t span = (w.shape.at(axis) - 1) * along(CUDNN_ATTR_CONVOLUTION_DILATIONS, axis) + 1;
      if (y.shape.at(axis) != (padded - span) / along(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, axis) + 1) return false;
    }
    return window.number(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS) + 2 == std::ssize(x.shape) &&
           window.number(CUDNN_ATTR_CONVOLUTION_COMP_TYPE) == CUDNN_DATA_FLOAT &&
           window.number(CUDNN_ATTR_CONVOLUTION_CONV_MODE) == CUDNN_CROSS_CORRELATION &&
           steps[0].real(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA) == 1 &&
           steps[0].real(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA) == 0 && x.type() == w.type() &&
           x.shape[0] == y.shape[0] && w.shape[0] == y.shape[1] && x.shape[1] % w.shape[1] == 0 &&
           w.shape[0] % (x.shape[1] / w.shape[1]) == 0;
  }

  std::vector<Tensor> real_tensors() const {
    std::vector<Tensor> tensors = {x, w, y};
    for (const std::optional<Tensor>& addend : addends) {
      if (addend) tensors.push_back(*addend);
    }
    return tensors;
  }

  /// `factors` holds all of `x` and of `w`, at their offsets.
  float convolved(const Ints& at, const std::map<int64_t, std::vector<float>>& factors) const {
    const int64_t inputs = w.shape[1];
    Ints tap(at.size());
    tap[0] = at[1];
    Ints pixel = at;
    pixel[1] = at[1] / (w.shape[0] * inputs / x.shape[1]) * inputs;
    float sum = 0;
    do {
      bool is_inside = true;
      for (size_t axis = 2; axis < at.size(); ++axis) {
        pixel[axis] = at[axis] * along(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, axis) +
                      tap[axis] * along(CUDNN_ATTR_CONVOLUTION_DILATIONS, axis) -
                      along(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, axis);
        is_inside &= pixel[axis] >= 0 && pixel[axis] < x.shape[axis];
      }
      if (!is_inside) continue;
      const float* const weights = &factors.at(w.id)[w.offset(tap)];
      sum = std::inner_product(weights, weights + inputs, &factors.at(x.id)[x.offset(pixel)], sum);
    } while (advance(tap, w.shape, 2));
    return sum;
  }

  void run(const std::map<int64_t, Elements>& memory, bool rounds_to_tf32, float error) const {
    std::map<int64_t, std::vector<float>> factors;
    for (const Tensor* tensor : {&x, &w}) {
      for (size_t i = 0; i < tensor->bytes() / emulator::size_of(x.type()); ++i)
        factors[tensor->id].push_back(
            rounded(memory.at(tensor->id).load(static_cast<int64_t>(i)), rounds_to_tf32 ? 10 : 23));
    }
    Ints at(y.shape.size());
    do {
      float value = convolved(at, factors);
      for (const std::optional<Tensor>& addend : addends)
        value = addend ? value + memory.at(addend->id).load(addend->offset(at)) : std::max(value, 0.0F);
      memory.at(y.id).store(y.offset(at), value * (1 + error));
    } while (advance(at, y.shape, 0));
  }

  std::vector<Descriptor> steps;
  Descriptor window;
  Tensor x, w, y;
  /// For each later step. A ReLU has none.
  std::vector<std::optional<Tensor>> addends;
  bool is_valid;
};

template <typename T>
cudnnStatus_t give(const std::vector<T>& values, int64_t wanted, int64_t* count, void* to) {
  *count = std::min(wanted, std::ssize(values));
  std::copy_n(values.begin(), *count, static_cast<T*>(to));
  return CUDNN_STATUS_SUCCESS;
}

/// Fills descriptors that the caller has made, one for each engine.
cudnnStatus_t give_engines(const Descriptor& source, std::span<const Engine> engines, cudnnBackendDescriptorType_t kind,
                           int64_t wanted, int64_t* count, void* to) {
  *count = std::min(wanted, std::ssize(engines));
  for (int64_t i = 0; i < *count; ++i) {
    Descriptor& filled = descriptor_at(static_cast<void**>(to)[i]);
    if (filled.kind != kind || filled.is_final) return CUDNN_STATUS_BAD_PARAM_DESCRIPTOR_TYPE;
    filled = {kind, {}, source.parts, &engines[i], true};
  }
  return CUDNN_STATUS_SUCCESS;
}

}  // namespace

size_t cudnnGetVersion() { return CUDNN_VERSION; }
size_t cudnnGetCudartVersion() { return CUDART_VERSION; }

const char* cudnnGetErrorString(cudnnStatus_t status) {
  return status == CUDNN_STATUS_EXECUTION_FAILED ? "CUDNN_STATUS_EXECUTION_FAILED" : "CUDNN_STATUS_BAD_PARAM";
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  *handle = new cudnnContext;
  return hooks().enter(__func__) ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_INITIALIZED;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t kind, cudnnBackendDescriptor_t* descriptor) {
  if (!kRules.contains(kind)) return CUDNN_STATUS_BAD_PARAM;
  *descriptor = new Descriptor{kind};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  delete &descriptor_at(descriptor);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor, Key key, cudnnBackendAttributeType_t type,
                                       int64_t count, const void* values) {
  Descriptor& own = descriptor_at(descriptor);
  const auto rule = kRules.at(own.kind).find(key);
  if (own.is_final || rule == kRules.at(own.kind).end() || rule->second.type != type) return CUDNN_STATUS_BAD_PARAM;
  Ints& numbers = own.numbers[key] = Ints(count);
  for (int64_t i = 0; i < count; ++i) {
    if (type != CUDNN_TYPE_BACKEND_DESCRIPTOR) {
      std::memcpy(&numbers[i], static_cast<const std::byte*>(values) + i * size_of(type), size_of(type));
    } else if (!own.parts[key].emplace_back(descriptor_at(static_cast<void* const*>(values)[i])).is_final) {
      return CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED;
    }
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  Descriptor& own = descriptor_at(descriptor);
  for (const auto& [key, rule] : kRules.at(own.kind)) {
    if (rule.is_needed && !own.numbers.contains(key)) return CUDNN_STATUS_BAD_PARAM;
  }
  if (own.kind == CUDNN_BACKEND_TENSOR_DESCRIPTOR && !Tensor(own).is_valid()) return CUDNN_STATUS_BAD_PARAM;
  if (own.kind == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR && !Chain(own).is_valid) return CUDNN_STATUS_BAD_PARAM;
  if (own.kind == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) {
    if (!hooks().enter("cuDNN heuristics") || own.number(CUDNN_ATTR_ENGINEHEUR_MODE) != CUDNN_HEUR_MODE_A)
      return CUDNN_STATUS_BAD_PARAM;
    if (conduct_of("CUDNN") == Conduct::kSuggestsNothing) return CUDNN_STATUS_NOT_SUPPORTED_GRAPH_PATTERN;
  }
  if (own.kind == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
    own.engine = own.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).engine;
  own.is_final = true;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor, Key key, cudnnBackendAttributeType_t type,
                                       int64_t wanted, int64_t* count, void* to) {
  const Descriptor& own = descriptor_at(descriptor);
  const auto asks = [&](cudnnBackendDescriptorType_t its_kind, Key its_key, cudnnBackendAttributeType_t its_type) {
    return own.is_final && own.kind == its_kind && key == its_key && type == its_type;
  };
  if (asks(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR))
    return give_engines(own, kEngines, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, wanted, count, to);
  if (asks(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR))
    return give_engines(own, {own.engine, 1}, CUDNN_BACKEND_ENGINE_DESCRIPTOR, wanted, count, to);
  if (asks(CUDNN_BACKEND_ENGINE_DESCRIPTOR, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE))
    return give(own.engine->numerical, wanted, count, to);
  if (asks(CUDNN_BACKEND_ENGINE_DESCRIPTOR, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE))
    return give(own.engine->behaviour, wanted, count, to);
  if (asks(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64))
    return give(Ints{own.engine->workspace_bytes}, wanted, count, to);
  return CUDNN_STATUS_BAD_PARAM;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan_descriptor,
                                  cudnnBackendDescriptor_t pack_descriptor) {
  const Descriptor& plan = descriptor_at(plan_descriptor);
  const Descriptor& pack = descriptor_at(pack_descriptor);
  if (!plan.is_final || !pack.is_final) return CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED;
  const Engine& engine = *plan.engine;
  const Conduct conduct = conduct_of("CUDNN");
  if (engine.suggestion < 0 || conduct == Conduct::kFailing) return CUDNN_STATUS_EXECUTION_FAILED;

  const Chain chain(plan.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH));
  std::map<int64_t, uint64_t> starts;
  const Ints& ids = pack.numbers.at(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  for (size_t i = 0; i < ids.size(); ++i) starts[ids[i]] = pack.numbers.at(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS).at(i);
  const auto* workspace = reinterpret_cast<const void*>(pack.number(CUDNN_ATTR_VARIANT_PACK_WORKSPACE));
  if (ids.size() != chain.real_tensors().size() || !is_aligned(workspace, 128)) return CUDNN_STATUS_BAD_PARAM;
  for (const Tensor& tensor : chain.real_tensors()) {
    if (!is_aligned(reinterpret_cast<void*>(starts[tensor.id]), tensor.alignment))
      return CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER;
  }
  const auto work = [=, &engine](const Reach& reach) {
    scribble(reach, workspace, engine.workspace_bytes);
    std::map<int64_t, Elements> memory;
    for (const Tensor& tensor : chain.real_tensors())
      memory[tensor.id] = {reach(starts.at(tensor.id), tensor.bytes()), tensor.type()};
    chain.run(memory, std::ranges::count(engine.numerical, CUDNN_NUMERICAL_NOTE_TENSOR_CORE) > 0,
              conduct == Conduct::kWrong ? 1e-3F : 0);
  };
  return hooks().enqueue(handle->stream, "cuDNN convolutions", microseconds_for(conduct, engine.suggestion), work)
             ? CUDNN_STATUS_SUCCESS
             : CUDNN_STATUS_EXECUTION_FAILED;
}
