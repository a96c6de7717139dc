#include "measure/copies.h"

#include <algorithm>

#include "runtime/control.h"
#include "runtime/folding.h"

namespace strop {
namespace {

/// The outputs that a device's plan leaves on the device. It has the others on the host, where it computed them.
std::vector<const Value*> device_outputs(const Placement& placement) {
  if (!is_device(placement.backend)) return {};
  const Region& region = placement.region;
  std::vector<Fact> inputs, outputs(region.outputs.size());
  for (const Value* input : region.inputs) {
    inputs.push_back(input->fact.type());
    if (region.sizing.contains(input)) inputs.back().value = input->fact.known_value();
  }
  infer_region(region, inputs, outputs);
  std::vector<const Value*> left;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].is_constant() && !region.sizing.contains(region.outputs[i])) left.push_back(region.outputs[i]);
  }
  return left;
}

/// Follows each value from side to side, as the executor moves it.
class CopyLister {
 public:
  explicit CopyLister(const Model& model) : model_(model) {}

  std::vector<DeviceReport::Copy> list(const std::vector<Placement>& placements) && {
    follow(placements, {});
    for (const Value* output : model_.graph->outputs()) move(output, false, {});
    return std::move(copies_);
  }

 private:
  enum class Side { kHost, kDevice, kBoth };

  Side side_of(const Value* value) const { return sides_.contains(value) ? sides_.at(value) : Side::kHost; }

  void move(const Value* value, bool to_device, const std::string& inside) {
    if (side_of(value) != (to_device ? Side::kHost : Side::kDevice)) return;
    sides_[value] = Side::kBoth;
    if (static_bytes_of(*value) != 0)
      copies_.push_back({value->name, to_device, static_bytes_of(*value), position_, inside});
  }

  void follow(const std::vector<Placement>& placements, const std::string& inside) {
    for (const Placement& placement : placements) {
      for (size_t i = 0; i < placement.needs.size(); ++i) {
        if (placement.needs[i].on_host) move(placement.region.inputs[i], false, inside);
        // A branch that alone reads it copies it only when it is taken.
        if (placement.needs[i].device_reads > (placement.bodies.empty() ? 0 : 1))
          move(placement.region.inputs[i], true, inside);
      }
      for (const Value* output : device_outputs(placement)) sides_[output] = Side::kDevice;
      for (const Placement::Body& body : placement.bodies) settle_carried(body, inside);
      ++position_;
      for (const Placement::Body& body : placement.bodies) follow_body(body);
    }
  }

  /// From the second iteration on, a carried value lies where the body leaves it. The first may have to copy it there.
  void settle_carried(const Placement::Body& body, const std::string& inside) {
    const Node& owner = *body.graph->owner();
    const std::unordered_map<const Value*, Need> needs = total_needs(*body.graph, body.placements);
    std::unordered_set<const Value*> on_device;
    for (const Placement& placement : body.placements) {
      for (const Value* output : device_outputs(placement)) on_device.insert(output);
    }
    for (size_t i = 0; i < body.graph->outputs().size(); ++i) {
      const size_t input = owner.is("Loop") ? i + 1 : i;
      if (!carries_input(owner, input) || input >= body.graph->inputs().size()) continue;
      const Value* carried = body.graph->inputs()[input];
      const bool stays = on_device.contains(body.graph->outputs()[i]);
      sides_[carried] = stays ? Side::kDevice : Side::kHost;
      const Need need = needs.contains(carried) ? needs.at(carried) : Need();
      if (owner.input(input) != nullptr && (stays ? need.device_reads > 0 : need.on_host))
        move(owner.input(input), stays, inside);
    }
  }

  void follow_body(const Placement::Body& body) {
    const Node& owner = *body.graph->owner();
    const std::string name = users_name(model_, owner);
    // What a body copies goes with its run.
    std::vector<std::pair<const Value*, Side>> captured;
    for (const Value* capture : owner.captures()) captured.emplace_back(capture, side_of(capture));
    follow(body.placements, name);
    for (size_t i = 0; i < body.graph->outputs().size(); ++i) {
      const Value* output = body.graph->outputs()[i];
      const std::optional<size_t> result = carried_output(owner, i);
      if (!result) move(output, false, name);
      if (result && owner.output(*result) != nullptr && side_of(output) != Side::kHost)
        sides_[owner.output(*result)] = Side::kDevice;
    }
    for (const auto& [capture, side] : captured) sides_[capture] = side;
  }

  const Model& model_;
  std::unordered_map<const Value*, Side> sides_;
  std::vector<DeviceReport::Copy> copies_;
  size_t position_ = 0;
};

}  // namespace

std::vector<DeviceReport::Copy> list_copies(const Model& model, const std::vector<Placement>& placements) {
  return CopyLister(model).list(placements);
}

std::optional<double> static_bytes_of(const Value& value) {
  if (!value.fact.has_static_shape()) return std::nullopt;
  return static_cast<double>(value.fact.size().value()) * static_cast<double>(size_of(value.fact.dtype));
}

std::string users_name(const Model& model, const Node& node) {
  if (node.origins.empty()) return node.name;
  const auto own =
      std::ranges::find(node.origins, node.op_type, [&](uint32_t i) { return model.source_nodes[i].op_type; });
  return model.source_nodes[own != node.origins.end() ? *own : node.origins.back()].name;
}

}  // namespace strop
