#include "measure/device_report.h"

#include <algorithm>
#include <set>

#include "backends/cuda/backend.h"
#include "base/text.h"
#include "measure/copies.h"
#include "measure/json.h"
#include "ops/infer.h"
#include "plugins/plugins.h"
#include "rewrite/prepare.h"
#include "runtime/fallback.h"
#include "session/defaults.h"

namespace strop {
namespace {

/// Takes what the device leaves, and packs no weights for it.
class Remainder : public Backend {
 public:
  std::string_view name() const override { return "cpu"; }
  std::optional<std::string> refusal(const Node& /*node*/) const override { return std::nullopt; }
  std::unique_ptr<Program> compile(const Region& /*region*/) override { return nullptr; }
};

std::unique_ptr<Backend> open_device(const SessionOptions& options) {
  if (cuda::ordinal_of(options.device)) {
    return std::make_unique<cuda::CudaBackend>(
        cuda::BackendOptions{.precision = options.precision, .imagined = cuda::Chip()});
  }
  std::unique_ptr<Backend> device =
      open_plugin_backend(options.device, options.threads > 0 ? options.threads : available_cores(), options.precision);
  if (!device && options.device != "cpu")
    fail("device '{}' is not available: choose cpu or cuda, or load its plug-in with --plugin", options.device);
  return device;
}

/// The nodes of a region that does not compile become fallbacks.
void compile_regions(std::vector<Placement>& placements, std::span<Backend* const> backends) {
  for (Placement& placement : placements) {
    for (Placement::Body& body : placement.bodies) compile_regions(body.placements, backends);
    std::string failure;
    if (placement.backend != nullptr) compile_region(placement.region, placement.backend, backends, &failure);
    if (failure.empty()) continue;
    for (const Node* node : placement.region.nodes) placement.fallbacks.push_back({node, placement.backend, failure});
  }
}

double total_bytes(const std::vector<const Value*>& values) {
  double bytes = 0;
  for (const Value* value : values) bytes += static_bytes_of(*value).value_or(0);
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
  found->nodes.push_back(users_name(model, node));
}

void add_regions(DeviceReport& report, const Model& model, const std::vector<Placement>& placements,
                 const std::string& inside) {
  for (const Placement& placement : placements) {
    const Region& region = placement.region;
    DeviceReport::Part part{.device = std::string(placement.backend != nullptr ? placement.backend->name() : "cpu"),
                            .input_bytes = total_bytes(region.inputs),
                            .output_bytes = total_bytes(region.outputs),
                            .inside = inside};
    std::set<uint32_t> origins;
    for (const Node* node : region.nodes) {
      origins.insert(node->origins.begin(), node->origins.end());
      if (placement.bodies.empty()) part.flops += cost_of(*node).flops;
    }
    for (const uint32_t origin : origins) part.nodes.push_back(model.source_nodes[origin]);
    for (const Assignment& fallback : placement.fallbacks) {
      if (part.device != report.device) add_fallback(report, model, *fallback.node, fallback.reason);
    }
    report.regions.push_back(std::move(part));
    for (const Placement::Body& body : placement.bodies)
      add_regions(report, model, body.placements, users_name(model, *region.nodes[0]));
  }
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
    if (region.device != "cpu" && !report.copies) totals.copied_bytes += region.input_bytes + region.output_bytes;
  }
  if (report.copies) {
    for (const DeviceReport::Copy& copy : *report.copies) totals.copied_bytes += copy.bytes.value_or(0);
  }
  if (all_flops > 0) totals.flop_share /= all_flops;
  return totals;
}

std::string describe_nodes(const std::vector<SourceNode>& nodes) {
  if (nodes.empty()) return "";
  const std::string more = nodes.size() > 1 ? fmt::format(" and {} more", nodes.size() - 1) : "";
  return fmt::format("{} '{}'{}", nodes[0].op_type, nodes[0].name, more);
}

/// The regions and the copies, in the order of a run.
std::string describe_steps(const DeviceReport& report) {
  const auto where = [](const std::string& inside) { return inside.empty() ? "" : fmt::format("in '{}'", inside); };
  Table table("<<><");
  table.add_row({"Step", "What", "Size", ""});
  auto copy = report.copies->begin();
  for (size_t position = 0; position <= report.regions.size(); ++position) {
    for (; copy != report.copies->end() && copy->position == position; ++copy) {
      table.add_row({"copy to " + (copy->to_device ? report.device : "cpu"), copy->tensor,
                     copy->bytes ? format_bytes(*copy->bytes) : "?", where(copy->inside)});
    }
    if (position == report.regions.size()) break;
    const DeviceReport::Part& region = report.regions[position];
    table.add_row({"run on " + region.device, describe_nodes(region.nodes),
                   region.flops > 0 ? format_count(region.flops, "FLOP") : "", where(region.inside)});
  }
  return table.str();
}

}  // namespace

DeviceReport place_on_device(const ModelSource& source, const SizeOptions& sizes, const SessionOptions& options) {
  const std::unique_ptr<Backend> device = open_device(options);
  Model model = source.read();
  const Inputs inputs = make_inputs(model, {.sizes = sizes});
  if (options.simplify && keeps_weights_as_inputs(*model.graph)) make_defaults_constant(*model.graph);
  prepare_for_engine(model, options.simplify, cuda::rules_to_skip(options.device));
  if (device && options.simplify) device->prepare(*model.graph);

  Remainder cpu;
  std::vector<Backend*> backends{&cpu};
  if (device) backends.insert(backends.begin(), device.get());
  std::vector<Placement> placements = partition(*model.graph, backends, options.fallback);
  compile_regions(placements, backends);
  bind_sizes(*model.graph, inputs);

  DeviceReport report{.device = std::string(backends[0]->name())};
  add_regions(report, model, placements, {});
  if (is_device(device.get())) report.copies = list_copies(model, placements);
  std::ranges::stable_sort(report.fallbacks, std::greater(), [](const auto& each) { return each.nodes.size(); });
  return report;
}

std::string to_text(const DeviceReport& report) {
  const Totals totals = totals_of(report);
  std::string text = fmt::format("\nOn {}: {:.1f}% of the FLOPs, in {} of {}", printable(report.device),
                                 100 * totals.flop_share, totals.regions, plural(report.regions.size(), "region"));
  if (totals.copied_bytes > 0) text += fmt::format(". {} go in and out on each run", format_bytes(totals.copied_bytes));
  text += ".\n";
  if (report.copies) text += "\n" + describe_steps(report);
  if (report.fallbacks.empty()) return text;
  Table table("<><<");
  table.add_row({"On the CPU", "Nodes", "First", "Why"});
  for (const auto& [op, reason, nodes] : report.fallbacks)
    table.add_row({op, std::to_string(nodes.size()), nodes[0], reason});
  return text + "\n" + table.str();
}

std::string with_placement(std::string_view json, const DeviceReport& report) {
  const auto node_json = [](const SourceNode& node) { return Json{{"name", node.name}, {"op", node.op_type}}; };
  const auto name_or_null = [](const std::string& name) { return name.empty() ? Json() : Json(name); };
  const auto copy_json = [&](const DeviceReport::Copy& copy) {
    return Json{{"tensor", copy.tensor},
                {"to", copy.to_device ? report.device : "cpu"},
                {"bytes", or_null(copy.bytes)},
                {"before_region", copy.position},
                {"inside", name_or_null(copy.inside)}};
  };
  const auto region_json = [&](const DeviceReport::Part& region) {
    return Json{{"device", region.device},
                {"nodes", array_of(region.nodes, node_json)},
                {"flops", region.flops},
                {"input_bytes", region.input_bytes},
                {"output_bytes", region.output_bytes},
                {"inside", name_or_null(region.inside)}};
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
                        {"copies", report.copies ? array_of(*report.copies, copy_json) : Json()},
                        {"fallbacks", array_of(report.fallbacks, fallback_json)}};
  return dump(whole);
}

}  // namespace strop
