// A plug-in's back end, as one of Strop's.

#include <algorithm>
#include <mutex>

#include "ops/infer.h"
#include "plugins/views.h"
#include "runtime/partition.h"

namespace strop::plugins {
namespace {

struct Device {
  Device(const strop_backend& backend, const strop_device_options& options) : table(backend) {
    call(fmt::format("the device '{}' did not open", table.name),
         [&](strop_error* error) { return table.open(&options, &handle, error); });
  }
  ~Device() { table.close(handle); }

  const strop_backend& table;
  void* handle = nullptr;
  /// Held through every call. Whatever frees a handle takes it too, and may do so while a plan is being made.
  std::recursive_mutex mutex;
};

/// A program or a buffer.
using Handle = std::shared_ptr<void>;

Handle own(Device& device, void* handle, void (*free)(void*, void*)) {
  return {handle, [&device, free](void* freed) {
            const std::lock_guard lock(device.mutex);
            free(device.handle, freed);
          }};
}

class PluginPlan : public Plan {
 public:
  PluginPlan(Device& device, const Region& region, std::vector<Fact> inputs)
      : device_(device), failure_(fmt::format("{} failed to run {}", device.table.name, describe(region))) {
    std::unordered_map<const Value*, Fact> facts;
    for (size_t i = 0; i < inputs.size(); ++i) facts[region.inputs[i]] = std::move(inputs[i]);
    const auto fact_of = [&](const Value* value) -> const Fact& {
      return value->is_constant() ? value->fact : facts.at(value);
    };
    KernelInfo kernel{.kernel = device.table.name};
    Views views;
    std::vector<strop_node> nodes;
    double most_flops = -1;
    for (const Node* node : region.nodes) {
      std::vector<const Fact*> operands;
      for (const Value* input : node->inputs()) operands.push_back(input != nullptr ? &fact_of(input) : nullptr);
      const std::vector<Fact> results = infer_outputs(*node, operands);
      for (size_t i = 0; i < results.size(); ++i) facts[node->output(i)] = results[i];
      nodes.push_back(views.node(*node, fact_of));
      const Cost cost = node->op->cost(operands, results);
      if (cost.flops > most_flops) kernel.op = node->op_type;
      most_flops = std::max(most_flops, cost.flops);
      kernel.cost += cost;
      kernel.origins.insert(kernel.origins.end(), node->origins.begin(), node->origins.end());
    }
    std::vector<strop_value> ports;
    for (const Value* input : region.inputs) ports.push_back(views.value(input, fact_of(input)));
    for (const Value* output : region.outputs) {
      ports.push_back(views.value(output, fact_of(output)));
      outputs_.emplace_back(fact_of(output).dtype, to_shape(fact_of(output).dims()));
    }
    compile({nodes.size(), nodes.data(), inputs.size(), ports.data(), outputs_.size(), ports.data() + inputs.size()},
            ports, fmt::format("{} cannot compile {}", device.table.name, describe(region)));
    describe_kernels(std::move(kernel));
  }

  void run(std::span<const Tensor* const> inputs, std::span<Tensor> outputs, Trace* trace) const override {
    const strop_backend& table = device_.table;
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = Tensor(outputs_[i].first, outputs_[i].second);
    std::vector<void*> buffers;
    for (const Handle& buffer : buffers_) buffers.push_back(buffer.get());
    if (buffers_.empty()) {
      for (const Tensor* input : inputs) buffers.push_back(const_cast<std::byte*>(input->bytes()));
      for (Tensor& output : outputs) buffers.push_back(output.mutable_bytes());
    }
    void* const* const results = buffers.data() + inputs.size();

    const std::lock_guard lock(device_.mutex);
    const auto phase = [&](const std::shared_ptr<const KernelInfo>& info,
                           const std::function<int(strop_error*)>& work) {
      if (info == nullptr) return;
      const int64_t start = trace != nullptr ? now_ns() : 0;
      call(failure_, work);
      if (trace != nullptr) trace->push_back({info, start, now_ns()});
    };
    phase(upload_, [&](strop_error* error) {
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (table.upload(device_.handle, buffers[i], inputs[i]->bytes(), inputs[i]->byte_size(), error) != 0) return 1;
      }
      return 0;
    });
    phase(kernel_, [&](strop_error* error) {
      if (table.submit(device_.handle, program_.get(), buffers.data(), results, error) != 0) return 1;
      return table.wait != nullptr ? table.wait(device_.handle, program_.get(), error) : 0;
    });
    phase(download_, [&](strop_error* error) {
      for (size_t i = 0; i < outputs.size(); ++i) {
        if (table.download(device_.handle, results[i], outputs[i].mutable_bytes(), outputs[i].byte_size(), error) != 0)
          return 1;
      }
      return 0;
    });
  }

 private:
  void compile(const strop_region& region, const std::vector<strop_value>& ports, const std::string& failure) {
    const strop_backend& table = device_.table;
    const std::lock_guard lock(device_.mutex);
    void* made = nullptr;
    call(failure, [&](strop_error* error) { return table.compile(device_.handle, &region, &made, error); });
    program_ = own(device_, made, table.release);
    if (table.allocate == nullptr) return;
    for (const auto& [id, tensor] : ports) {
      const size_t bytes = element_count({tensor.shape, tensor.shape + tensor.rank}) * size_of(DType(tensor.dtype));
      call(failure, [&, &view = tensor](strop_error* error) {
        return table.allocate(device_.handle, &view, bytes, &made, error);
      });
      buffers_.push_back(own(device_, made, table.deallocate));
    }
  }

  void describe_kernels(KernelInfo kernel) {
    std::ranges::sort(kernel.origins);
    kernel.origins.erase(std::unique(kernel.origins.begin(), kernel.origins.end()), kernel.origins.end());
    if (!outputs_.empty()) kernel.output_shape = outputs_[0].second;
    if (!buffers_.empty()) {
      upload_ = std::make_shared<KernelInfo>(KernelInfo{"Upload", "copy", kernel.origins});
      download_ = std::make_shared<KernelInfo>(KernelInfo{"Download", "copy", kernel.origins, kernel.output_shape});
    }
    kernel_ = std::make_shared<KernelInfo>(std::move(kernel));
  }

  Device& device_;
  std::string failure_;
  Handle program_;
  /// For the inputs and then the outputs, if the device has its own.
  std::vector<Handle> buffers_;
  std::vector<std::pair<DType, Shape>> outputs_;
  std::shared_ptr<const KernelInfo> upload_, kernel_, download_;
};

/// Where the sizes are fixed it compiles at once, so that a failure comes while the region can still go elsewhere.
class PluginProgram : public Program {
 public:
  PluginProgram(Device& device, const Region& region) : device_(device), region_(region) {
    std::vector<Fact> inputs;
    for (const Value* input : region.inputs) inputs.push_back(input->fact.type());
    if (std::ranges::all_of(inputs, &Fact::has_static_shape))
      early_ = std::make_unique<PluginPlan>(device, region, std::move(inputs));
  }

  std::unique_ptr<Plan> specialise(std::vector<Fact> inputs) const override {
    const auto is_as_declared = [](const Fact& fact, const Value* input) { return fact.shape == input->fact.shape; };
    const std::lock_guard lock(device_.mutex);
    if (early_ && std::ranges::equal(inputs, region_.inputs, is_as_declared)) return std::move(early_);
    return std::make_unique<PluginPlan>(device_, region_, std::move(inputs));
  }

 private:
  Device& device_;
  const Region& region_;
  mutable std::unique_ptr<Plan> early_;
};

class PluginBackend : public Backend {
 public:
  PluginBackend(const strop_backend& table, const strop_device_options& options) : device_(table, options) {}

  std::string_view name() const override { return device_.table.name; }

  std::optional<std::string> refusal(const Node& node) const override {
    if (!std::ranges::all_of(sizing_operands(node), &Value::is_constant))
      return "the size of its result depends on an input that is not a constant";
    const auto lacks_type = [](const Value* v) { return v != nullptr && v->fact.dtype == DType::kUndefined; };
    if (std::ranges::any_of(node.inputs(), lacks_type)) return "the type of an input is not known before the run";
    try {
      Views views;
      const strop_node view = views.node(node, [](const Value* value) -> const Fact& { return value->fact; });
      const std::lock_guard lock(device_.mutex);
      call({}, [&](strop_error* error) { return device_.table.claim(device_.handle, &view, error); });
      return std::nullopt;
    } catch (const Error& error) {
      return error.what();
    }
  }

  std::unique_ptr<Program> compile(const Region& region) override {
    return std::make_unique<PluginProgram>(device_, region);
  }

 private:
  mutable Device device_;
};

}  // namespace

std::unique_ptr<Backend> open_backend(const strop_backend& table, const strop_device_options& options) {
  return std::make_unique<PluginBackend>(table, options);
}

}  // namespace strop::plugins
