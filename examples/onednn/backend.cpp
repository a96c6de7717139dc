// An example back end on oneDNN 2 or 3. It claims two-dimensional Conv, Relu and Add, and Strop runs the rest.
// Inside a region, tensors stay in the layouts that oneDNN prefers.

#include <omp.h>
#include <strop/plugin.h>

#include <algorithm>
#include <map>
#include <memory>
#include <oneapi/dnnl/dnnl.hpp>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

using dnnl::memory;

constexpr auto kFloat = memory::data_type::f32;
constexpr auto kInference = dnnl::prop_kind::forward_inference;

struct Device {
  int threads;
  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream{engine};
};

/// No exception may leave a plug-in.
template <typename Work>
int guarded(strop_error* error, Work work) {
  try {
    work();
    return 0;
  } catch (const std::exception& problem) {
    return strop_fail(error, problem.what());
  }
}

void require(bool condition, const char* otherwise) {
  if (!condition) throw std::runtime_error(otherwise);
}

memory::dims dims_of(const strop_tensor& tensor) { return {tensor.shape, tensor.shape + tensor.rank}; }

memory::desc dense(const memory::dims& dims) {
  memory::dims strides(dims.size(), 1);
  for (size_t i = dims.size() - 1; i > 0; --i) strides[i - 1] = strides[i] * dims[i];
  return {dims, kFloat, strides};
}

memory::dims ints(const strop_node& node, const char* name, const memory::dims& absent) {
  const strop_attribute* found = strop_find_attribute(&node, name);
  return found != nullptr && found->count > 0 ? memory::dims(found->ints, found->ints + found->count) : absent;
}

bool has_bias(const strop_node& node) { return node.input_count > 2 && node.inputs[2].id != STROP_UNKNOWN; }

/// oneDNN 2 describes an operation first, and oneDNN 3 does not.
template <typename Primitive, typename... Arguments>
typename Primitive::primitive_desc describe(const dnnl::engine& engine, const Arguments&... arguments) {
#if DNNL_VERSION_MAJOR < 3
  return {typename Primitive::desc(arguments...), engine};
#else
  return {engine, arguments...};
#endif
}

class Program {
 public:
  Program(Device& device, const strop_region& region) : device_(device) {
    for (size_t i = 0; i < region.input_count; ++i)
      values_[region.inputs[i].id] = inputs_.emplace_back(port(region.inputs[i].tensor));
    for (size_t i = 0; i < region.node_count; ++i) {
      const strop_node& node = region.nodes[i];
      const std::string op = node.op_type;
      values_[node.outputs[0].id] = op == "Conv" ? convolve(node) : op == "Relu" ? relu(node) : add(node);
    }
    for (size_t i = 0; i < region.output_count; ++i)
      copy(values_.at(region.outputs[i].id), outputs_.emplace_back(port(region.outputs[i].tensor)));
  }

  void submit(void* const* inputs, void* const* outputs) {
    for (size_t i = 0; i < inputs_.size(); ++i) inputs_[i].set_data_handle(inputs[i]);
    for (size_t i = 0; i < outputs_.size(); ++i) outputs_[i].set_data_handle(outputs[i]);
    for (const auto& [primitive, arguments] : steps_) primitive.execute(device_.stream, arguments);
  }

 private:
  memory port(const strop_tensor& tensor) const { return {dense(dims_of(tensor)), device_.engine, nullptr}; }

  void copy(const memory& from, const memory& to) {
    steps_.push_back({dnnl::reorder(from, to), {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}}});
  }

  /// A value in the given layout. A constant is converted now, and anything else on each run.
  memory operand(const strop_value& value, const memory::desc& layout, const memory::dims& dims) {
    if (value.tensor.data == nullptr && values_.at(value.id).get_desc() == layout) return values_.at(value.id);
    memory converted(layout, device_.engine);
    if (value.tensor.data == nullptr) {
      copy(values_.at(value.id), converted);
    } else {
      memory constant(dense(dims), device_.engine, value.tensor.data);
      dnnl::reorder(constant, converted).execute(device_.stream, constant, converted);
      device_.stream.wait();
    }
    return converted;
  }

  memory operand(const strop_value& value, const memory::desc& layout) {
    return operand(value, layout, dims_of(value.tensor));
  }

  memory::desc layout_of(const strop_value& value) const {
    return value.tensor.data != nullptr ? dense(dims_of(value.tensor)) : values_.at(value.id).get_desc();
  }

  memory emit(const dnnl::primitive& primitive, std::unordered_map<int, memory> arguments, const memory::desc& layout) {
    memory result(layout, device_.engine);
    arguments[DNNL_ARG_DST] = result;
    steps_.emplace_back(primitive, std::move(arguments));
    return result;
  }

  memory convolve(const strop_node& node) {
    const auto any = [](const memory::dims& dims) { return memory::desc(dims, kFloat, memory::format_tag::any); };
    const strop_value &x = node.inputs[0], &w = node.inputs[1];
    memory::dims weights = dims_of(w.tensor), gaps = ints(node, "dilations", {1, 1});
    const memory::dims pads = ints(node, "pads", {0, 0, 0, 0});
    for (memory::dim& gap : gaps) --gap;
    if (const memory::dim groups = ints(node, "group", {1})[0]; groups > 1) {
      weights[0] /= groups;
      weights.insert(weights.begin(), groups);
    }
    const auto chosen = describe<dnnl::convolution_forward>(
        device_.engine, kInference, dnnl::algorithm::convolution_direct, any(dims_of(x.tensor)), any(weights),
        has_bias(node) ? dense(dims_of(node.inputs[2].tensor)) : memory::desc(), any(dims_of(node.outputs[0].tensor)),
        ints(node, "strides", {1, 1}), gaps, memory::dims{pads[0], pads[1]}, memory::dims{pads[2], pads[3]});
    std::unordered_map<int, memory> arguments{{DNNL_ARG_SRC, operand(x, chosen.src_desc())},
                                              {DNNL_ARG_WEIGHTS, operand(w, chosen.weights_desc(), weights)}};
    if (has_bias(node)) arguments[DNNL_ARG_BIAS] = operand(node.inputs[2], chosen.bias_desc());
    return emit(dnnl::convolution_forward(chosen), arguments, chosen.dst_desc());
  }

  memory relu(const strop_node& node) {
    const memory::desc layout = layout_of(node.inputs[0]);
    const auto chosen = describe<dnnl::eltwise_forward>(device_.engine, kInference, dnnl::algorithm::eltwise_relu,
#if DNNL_VERSION_MAJOR >= 3
                                                        layout,
#endif
                                                        layout, 0.F, 0.F);
    return emit(dnnl::eltwise_forward(chosen), {{DNNL_ARG_SRC, operand(node.inputs[0], layout)}}, layout);
  }

  memory add(const strop_node& node) {
    const strop_value &a = node.inputs[0], &b = node.inputs[1];
    require(dims_of(a.tensor) == dims_of(b.tensor), "the operands of an Add have different shapes");
    const memory::desc layout = layout_of(a);
    const auto chosen = describe<dnnl::binary>(device_.engine, dnnl::algorithm::binary_add, layout, layout, layout);
    return emit(dnnl::binary(chosen), {{DNNL_ARG_SRC_0, operand(a, layout)}, {DNNL_ARG_SRC_1, operand(b, layout)}},
                layout);
  }

  Device& device_;
  std::map<int64_t, memory> values_;
  std::vector<memory> inputs_, outputs_;
  std::vector<std::pair<dnnl::primitive, std::unordered_map<int, memory>>> steps_;
};

/// Strop may call from any thread, and OpenMP keeps a count for each.
Device& enter(void* handle) {
  Device& device = *static_cast<Device*>(handle);
  omp_set_num_threads(device.threads);
  return device;
}

int open(const strop_device_options* options, void** device, strop_error* error) {
  return guarded(error, [&] {
    require(options->index == 0, "there is only onednn:0");
    require(std::string(options->precision) == "f32", "it computes only in f32");
    *device = new Device{options->threads};
  });
}

void close(void* device) { delete static_cast<Device*>(device); }

int claim(void* /*device*/, const strop_node* node, strop_error* error) {
  return guarded(error, [&] {
    const std::string op = node->op_type;
    require(*node->domain == 0 && (op == "Conv" || op == "Relu" || op == "Add"), "it has only Conv, Relu and Add");
    const strop_tensor& x = node->inputs[0].tensor;
    require(x.dtype == STROP_FLOAT32 && x.rank == 4, "it takes only float32 tensors of four axes");
    if (op == "Add") {
      // A batch size that is not known yet is checked in `compile`.
      const strop_tensor& y = node->inputs[1].tensor;
      require(y.rank == 4 && dims_of(x) == dims_of(y) && *std::min_element(x.shape + 1, x.shape + 4) > 0,
              "its operands may have different shapes");
    } else if (op == "Conv") {
      const strop_attribute* padding = strop_find_attribute(node, "auto_pad");
      require(padding == nullptr || std::string(padding->texts[0]) == "NOTSET", "it has no automatic padding");
      require(node->inputs[1].tensor.data != nullptr, "its weights must be constant");
    }
  });
}

int compile(void* device, const strop_region* region, void** program, strop_error* error) {
  return guarded(error, [&] { *program = new Program(enter(device), *region); });
}

void release(void* /*device*/, void* program) { delete static_cast<Program*>(program); }

int submit(void* device, void* program, void* const* inputs, void* const* outputs, strop_error* error) {
  enter(device);
  return guarded(error, [&] { static_cast<Program*>(program)->submit(inputs, outputs); });
}

int wait(void* device, void* /*program*/, strop_error* error) {
  return guarded(error, [&] { enter(device).stream.wait(); });
}

}  // namespace

const strop_plugin* strop_plugin_entry(uint32_t /*version*/, strop_error* /*error*/) {
  // oneDNN reads and writes the host's memory, so it needs no buffers of its own.
  static const strop_backend backend{"onednn", open, close,   claim,   compile, release,
                                     submit,   wait, nullptr, nullptr, nullptr, nullptr};
  static const strop_plugin plugin{STROP_PLUGIN_VERSION, 1, &backend, 0, nullptr};
  return &plugin;
}
