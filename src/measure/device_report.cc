#include "measure/device_report.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "measure/json.h"
#include "ops/infer.h"
#include "plugins/plugins.h"
#include "rewrite/prepare.h"
#include "runtime/partition.h"

namespace strop {
namespace {

/// Takes what the device leaves, and packs no weights for it.
class Remainder : public Backend {
 public:
  std::string_view name() const override { return "cpu"; }
  std::optional<std::string> refusal(const Node& /*node*/) const override { return std::nullopt; }
  std::unique_ptr<Program> compile(const Region& /*region*/) override { return nullptr; }
};

double bytes_of(const std::vector<const Value*>& values) {
  double bytes = 0;
  for (const Value* value : values) {
    if (value->fact.has_static_shape())
      bytes += static_cast<double>(value->fact.size().value()) * static_cast<double>(size_of(value->fact.dtype));
  }
  return bytes;
}

/// A session places nodes before it knows the free sizes, so they come only afterwards, to count FLOPs and bytes.
void bind_sizes(Graph& graph, const Inputs& inputs) {
  for (size_t i = 0; i < inputs.tensors.size(); ++i) {
    if (inputs.tensors[i]) graph.inputs()[i]->fact = Fact::of(inputs.tensors[i]).type();
  }
  infer(graph);
}

void add_fallback(DeviceReport& report, const Model& model, const Node& node, const std::string& reason) {
  auto found = std::ranges::find_if(report.fallbacks, [&](const DeviceReport::Fallback& fallback) {
    return fallback.op == node.op_type && fallback.reason == reason;
  });
  if (found == report.fallbacks.end()) found = report.fallbacks.insert(found, {node.op_type, reason});
  const auto own =
      std::ranges::find(node.origins, node.op_type, [&](uint32_t i) { return model.source_nodes[i].op_type; });
  if (node.origins.empty()) return found->nodes.push_back(node.name);
  found->nodes.push_back(model.source_nodes[own != node.origins.end() ? *own : node.origins.back()].name);
}

struct Totals {
  size_t regions = 0;
  double flop_share = 0;
  double copied_bytes = 0;
};

Totals totals_of(const DeviceReport& report) {
  Totals totals;
  double all_flops = 0;
  for (const DeviceReport::Part& region : report.regions) {
    all_flops += region.flops;
    if (region.device != report.device) continue;
    ++totals.regions;
    totals.flop_share += region.flops;
    if (region.device != "cpu") totals.copied_bytes += region.input_bytes + region.output_bytes;
  }
  if (all_flops > 0) totals.flop_share /= all_flops;
  return totals;
}

}  // namespace

DeviceReport place_on_device(const ModelSource& source, const SizeOptions& sizes, const SessionOptions& options) {
  const std::unique_ptr<Backend> device =
      open_plugin_backend(options.device, options.threads > 0 ? options.threads : available_cores(), options.precision);
  if (!device && options.device != "cpu")
    fail("device '{}' is not available: choose cpu, or load its plug-in with --plugin", options.device);
  Model model = source.read();
  const Inputs inputs = make_inputs(model, {.sizes = sizes});
  prepare_for_engine(model, options.simplify);

  Remainder cpu;
  std::vector<Backend*> backends{&cpu};
  if (device) backends.insert(backends.begin(), device.get());
  DeviceReport report{.device = std::string(backends[0]->name())};
  std::vector<Placement> placements = partition(*model.graph, backends);
  for (Placement& placement : placements) {
    const Region& region = placement.region;
    std::string failure;
    if (placement.backend != nullptr) compile_region(region, placement.backend, backends, &failure);
    DeviceReport::Part part{.device = std::string(placement.backend != nullptr ? placement.backend->name() : "cpu")};
    std::set<uint32_t> origins;
    for (const Node* node : region.nodes) {
      origins.insert(node->origins.begin(), node->origins.end());
      if (part.device == report.device) continue;
      add_fallback(report, model, *node,
                   placement.backend == nullptr
                       ? "control flow, containers, strings and sizes from data stay on the host"
                   : !failure.empty() ? failure
                                      : device->refusal(*node).value_or(""));
    }
    for (const uint32_t origin : origins) part.nodes.push_back(model.source_nodes[origin]);
    report.regions.push_back(std::move(part));
  }
  bind_sizes(*model.graph, inputs);
  for (size_t i = 0; i < placements.size(); ++i) {
    const Region& region = placements[i].region;
    for (const Node* node : region.nodes) report.regions[i].flops += cost_of(*node).flops;
    report.regions[i].input_bytes = bytes_of(region.inputs);
    report.regions[i].output_bytes = bytes_of(region.outputs);
  }
  std::ranges::stable_sort(report.fallbacks, std::greater(), [](const auto& each) { return each.nodes.size(); });
  return report;
}

std::string to_text(const DeviceReport& report) {
  const Totals totals = totals_of(report);
  std::string text = fmt::format("\nOn {}: {:.1f}% of the FLOPs, in {} of {}", printable(report.device),
                                 100 * totals.flop_share, totals.regions, plural(report.regions.size(), "region"));
  if (totals.copied_bytes > 0) text += fmt::format(". {} go in and out on each run", format_bytes(totals.copied_bytes));
  text += ".\n";
  if (report.fallbacks.empty()) return text;
  Table table("<><<");
  table.add_row({"On the CPU", "Nodes", "First", "Why"});
  for (const auto& [op, reason, nodes] : report.fallbacks)
    table.add_row({op, std::to_string(nodes.size()), nodes[0], reason});
  return text + "\n" + table.str();
}

std::string with_placement(std::string_view json, const DeviceReport& report) {
  const auto node_json = [](const SourceNode& node) { return Json{{"name", node.name}, {"op", node.op_type}}; };
  const auto region_json = [&](const DeviceReport::Part& region) {
    return Json{{"device", region.device},
                {"nodes", array_of(region.nodes, node_json)},
                {"flops", region.flops},
                {"input_bytes", region.input_bytes},
                {"output_bytes", region.output_bytes}};
  };
  const auto fallback_json = [](const DeviceReport::Fallback& fallback) {
    return Json{{"op", fallback.op}, {"reason", fallback.reason}, {"nodes", fallback.nodes}};
  };
  const Totals totals = totals_of(report);
  Json whole = parse_json(json);
  whole["placement"] = {{"device", report.device},
                        {"flop_share", totals.flop_share},
                        {"copied_bytes", totals.copied_bytes},
                        {"regions", array_of(report.regions, region_json)},
                        {"fallbacks", array_of(report.fallbacks, fallback_json)}};
  return dump(whole);
}

}  // namespace strop
